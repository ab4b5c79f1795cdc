//! One librdkafka producer. Every call but `send` blocks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientContext, Message as _};
use tokio::sync::oneshot;
use waybill_core::{Error, Recovery, Result};
use waybill_kafka_client::{
    Acl, Client, Connections, EndTxnLog, REQUEST_TIMEOUT, Resource, assumed, classify,
    is_retriable, unreachable,
};

use crate::{Message, TRANSACTIONAL_ID_PREFIX};

const DEFAULT_TIME_LIMIT_MILLIS: usize = 10_000;
const WRITING: &[&str] = &["Write", "Describe"];

pub struct Producer {
    inner: Arc<ThreadedProducer<Reports>>,
    pub time_limit: Duration,
}

/// Hears of a message's delivery, on the producer's own thread.
pub type Listener = Box<dyn FnOnce(Result<()>) + Send + Sync>;

impl Producer {
    /// With an id it is transactional, and fences any earlier producer of that id.
    pub fn start(client: &Arc<Client>, id: Option<&str>) -> Result<Self> {
        let millis = client.number("transaction.timeout.ms").unwrap_or(DEFAULT_TIME_LIMIT_MILLIS);
        let defaults = [
            ("client.id", "waybill-sender"),
            ("linger.ms", "0"),
            ("topic.metadata.propagation.max.ms", "3000"),
        ];
        let mut config = client.producer_config(&defaults, id.map(|id| (id, millis)), millis);
        config
            .set(
                "allow.auto.create.topics",
                client.get("allow.auto.create.topics").unwrap_or("true"),
            )
            .remove("delivery.report.only.error");
        let reports = Reports {
            client: client.clone(),
            connections: Connections::default(),
            end_txn_log: EndTxnLog::default(),
        };
        let producer = Self {
            inner: client.create(&config, reports)?,
            time_limit: Duration::from_millis(millis as u64),
        };
        id.map_or(Ok(()), |_| producer.initialise(client)).map(|()| producer)
    }

    fn initialise(&self, client: &Client) -> Result<()> {
        let start = Instant::now();
        while let Err(error) = self.inner.init_transactions(Duration::from_millis(200)) {
            let cause = self.inner.context().connections.last_failure();
            if error.rdkafka_error_code() == Some(Code::TransactionalIdAuthorizationFailed) {
                return Err(client.refusal(Acl {
                    resource: Resource::TransactionalIds(TRANSACTIONAL_ID_PREFIX),
                    operations: WRITING,
                }));
            } else if !is_retriable(&error)
                || start.elapsed() > REQUEST_TIMEOUT
                || cause.as_ref().is_some_and(|cause| cause.recovery() == Recovery::Stop)
            {
                return Err(unreachable(
                    client.brokers(),
                    cause.unwrap_or_else(|| classify(&error)),
                ));
            }
        }
        Ok(())
    }

    pub fn begin(&self) -> Result<()> {
        self.inner.begin_transaction().map_err(|error| classify(&error))
    }

    /// The listener hears once, be it at once, and ahead of the receiver.
    pub fn send(
        &self,
        message: &Message,
        parent: Option<&str>,
        listener: impl FnOnce(&Result<()>) + Send + Sync + 'static,
    ) -> oneshot::Receiver<Result<()>> {
        let (reply, outcome) = oneshot::channel();
        let listener: Listener = Box::new(move |result| {
            listener(&result);
            _ = reply.send(result);
        });
        let own = message.headers.iter().map(|(key, value)| (&**key, &**value));
        let headers = own.chain(parent.map(|id| ("waybill.txn", id.as_bytes())));
        let record = BaseRecord {
            topic: &message.topic,
            partition: message.partition,
            key: message.key.as_deref(),
            payload: message.value.as_deref(),
            timestamp: None,
            headers: Some(headers.fold(OwnedHeaders::new(), |all, (key, value)| {
                all.insert(Header { key, value: Some(value) })
            })),
            delivery_opaque: Box::new(listener),
        };
        if let Err((error, record)) = self.inner.send(record) {
            (record.delivery_opaque)(Err(self.inner.context().explain(&error, &message.topic)));
        }
        outcome
    }

    pub fn commit(&self) -> Result<()> {
        let start = Instant::now();
        loop {
            match self.inner.commit_transaction(self.time_limit) {
                Err(error) if is_retriable(&error) && start.elapsed() < self.time_limit => {}
                outcome => return outcome.map_err(|error| classify(&error)),
            }
        }
    }

    /// If this fails, the brokers abort the transaction at its time limit.
    pub fn abort(&self) {
        _ = self.inner.abort_transaction(self.time_limit.min(REQUEST_TIMEOUT));
    }

    pub fn has_ended_cleanly(&self, transactions: u64) -> bool {
        self.inner.context().end_txn_log.are_clean(transactions)
    }

    pub fn is_broken(&self) -> bool {
        self.inner.client().fatal_error().is_some()
    }
}

struct Reports {
    client: Arc<Client>,
    connections: Connections,
    end_txn_log: EndTxnLog,
}

impl Reports {
    fn explain(&self, error: &KafkaError, topic: &str) -> Error {
        let cause = match (error.rdkafka_error_code(), self.connections.last_failure()) {
            (Some(Code::TopicAuthorizationFailed), _) => {
                return self
                    .client
                    .refusal(Acl { resource: Resource::Topic(topic), operations: WRITING });
            }
            (Some(Code::MessageTimedOut), Some(cause)) => cause,
            _ => Error::retry(error.to_string()),
        };
        cause.context(format!("Kafka did not take a message for topic `{topic}`"))
    }
}

impl ClientContext for Reports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.connections.log(level, facility, message);
        self.end_txn_log.read(message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.connections.error(error, reason);
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = Box<Listener>;

    fn delivery(&self, result: &DeliveryResult<'_>, listener: Box<Listener>) {
        listener(match result {
            Ok(record) if record.offset() < 0 => {
                Err(assumed::error().context(format!("topic `{}`", record.topic())))
            }
            Ok(_) => Ok(()),
            Err((error, record)) => Err(self.explain(error, record.topic())),
        });
    }
}
