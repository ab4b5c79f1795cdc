//! One librdkafka producer. Every call but `send` blocks.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientContext, Message as _};
use tokio::sync::oneshot;
use waybill_core::{Error, Result};
use waybill_kafka_client::{
    Acl, Client, Init, LoggingContext, ProducerLog, REQUEST_TIMEOUT, Resource, Transactions,
    implicit_ack,
};

use crate::Message;

const DEFAULT_TIME_LIMIT_MILLIS: usize = 10_000;
/// The prefix of every transactional id. A part unique to the process, a dot and a small number
/// follow it. Grant Write and Describe on it with a prefixed ACL.
pub const TRANSACTIONAL_ID_PREFIX: &str = "waybill-sender.";

pub struct Producer {
    inner: Arc<ThreadedProducer<Callbacks>>,
    pub transactions: Transactions<Callbacks>,
}

/// Called with the outcome of a message's delivery, usually on the producer's own thread.
pub type DeliveryCallback = Box<dyn FnOnce(Result<()>) + Send + Sync>;

impl Producer {
    /// Creates a producer. With an `id` it is transactional, and fences any earlier producer with
    /// that id.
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
        let callbacks = Callbacks { client: client.clone(), log: ProducerLog::default() };
        let inner: Arc<ThreadedProducer<_>> = client.create(&config, callbacks)?;
        let transactions = Transactions::new(inner.clone(), Duration::from_millis(millis as u64));
        let ids = Resource::TransactionalIds(TRANSACTIONAL_ID_PREFIX);
        if id.is_some()
            && let Init::TimeoutTooLong(error) = transactions.init(client, ids, || Ok(()))?
        {
            return Err(error);
        }
        Ok(Self { inner, transactions })
    }

    /// Queues a message, with `parent` as its `waybill.txn` header. `on_delivery` is called exactly
    /// once, possibly before this returns, and always before the receiver gets the outcome.
    pub fn send(
        &self,
        message: &Message,
        parent: Option<&str>,
        on_delivery: impl FnOnce(&Result<()>) + Send + Sync + 'static,
    ) -> oneshot::Receiver<Result<()>> {
        let (reply, outcome) = oneshot::channel();
        let on_delivery: DeliveryCallback = Box::new(move |result| {
            on_delivery(&result);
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
            delivery_opaque: Box::new(on_delivery),
        };
        if let Err((error, record)) = self.inner.send(record) {
            (record.delivery_opaque)(Err(self.inner.context().explain(&error, &message.topic)));
        }
        outcome
    }

    /// Aborts the open transaction. If the request fails, the brokers abort it at its timeout.
    pub fn abort(&self) {
        self.transactions.abort(self.transactions.timeout.min(REQUEST_TIMEOUT));
    }

    /// Whether the producer has had a fatal error, and must be replaced.
    pub fn is_broken(&self) -> bool {
        self.inner.client().fatal_error().is_some()
    }
}

/// Receives librdkafka's log lines, errors and delivery reports.
pub struct Callbacks {
    client: Arc<Client>,
    log: ProducerLog,
}

impl Callbacks {
    fn explain(&self, error: &KafkaError, topic: &str) -> Error {
        let cause = match (error.rdkafka_error_code(), self.log.connections.last_failure()) {
            (Some(Code::TopicAuthorizationFailed), _) => {
                return self.client.missing_acl_error(Acl {
                    resource: Resource::Topic(topic),
                    operations: Acl::WRITE,
                });
            }
            (Some(Code::MessageTimedOut), Some(cause)) => cause,
            _ => Error::retry(error.to_string()),
        };
        cause.context(format!("Kafka did not take a message for topic `{topic}`"))
    }
}

impl LoggingContext for Callbacks {
    fn producer_log(&self) -> &ProducerLog {
        &self.log
    }
}

impl ClientContext for Callbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.log.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.log.error(error, reason);
    }
}

impl ProducerContext for Callbacks {
    type DeliveryOpaque = Box<DeliveryCallback>;

    fn delivery(&self, result: &DeliveryResult<'_>, on_delivery: Box<DeliveryCallback>) {
        on_delivery(match result {
            Ok(record) if record.offset() < 0 => {
                Err(implicit_ack::error().context(format!("topic `{}`", record.topic())))
            }
            Ok(_) => Ok(()),
            Err((error, record)) => Err(self.explain(error, record.topic())),
        });
    }
}
