//! Kafka's transaction protocol, as the sink and the `sender` library both speak it.
//!
//! A producer is replaced after an error and never repaired, because an error from a commit does
//! not prove that the commit failed. A producer is also replaced after a commit whose request had
//! to be repeated: [`EndTxnLog`] says why.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::TopicPartitionList;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};
use waybill_core::{Recovery, Result};

use crate::end_txn_log::EndTxnLog;
use crate::errors::is_retriable;
use crate::{
    Acl, Client, ConnectionMonitor, REQUEST_TIMEOUT, Resource, classify, unreachable_error,
};

/// How often a wait for the coordinator checks whether it should end.
const INIT_POLL: Duration = Duration::from_millis(200);
/// How long to wait for a coordinator while the brokers are reachable, as during an election.
const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(30);

/// What a producer learns from librdkafka's log and error callbacks.
#[derive(Default)]
pub struct ProducerLog {
    pub connections: ConnectionMonitor,
    end_txn: EndTxnLog,
}

impl ClientContext for ProducerLog {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.connections.log(level, facility, message);
        self.end_txn.observe(message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.connections.error(error, reason);
    }
}

/// A producer's context. It must pass every log line and error on to its [`ProducerLog`].
pub trait LoggingContext: ProducerContext + 'static {
    fn producer_log(&self) -> &ProducerLog;
}

/// The result of [`Transactions::init`].
pub enum Init {
    Ready,
    /// The transaction timeout is over the brokers' limit. The producer cannot be used.
    TimeoutTooLong(waybill_core::Error),
}

/// The transactions of one producer.
///
/// Some methods take `check`, which they call between attempts. An error from `check` ends the
/// wait.
pub struct Transactions<C: LoggingContext> {
    producer: Arc<ThreadedProducer<C>>,
    /// The producer's `transaction.timeout.ms`.
    pub timeout: Duration,
    /// The number of commits that needed an `EndTxn` request.
    commits: AtomicU64,
}

impl<C: LoggingContext> Transactions<C> {
    pub fn new(producer: Arc<ThreadedProducer<C>>, timeout: Duration) -> Self {
        Self { producer, timeout, commits: AtomicU64::new(0) }
    }

    /// Fences every earlier producer with the same transactional id, and ends any transaction that
    /// such a producer left open. `id` is the resource to name if the ACL is missing.
    pub fn init(
        &self,
        client: &Client,
        id: Resource<'_>,
        check: impl Fn() -> Result<()>,
    ) -> Result<Init> {
        let start = Instant::now();
        loop {
            check()?;
            let Err(error) = self.producer.init_transactions(INIT_POLL) else {
                return Ok(Init::Ready);
            };
            let about_id = || classify(&error).context(id);
            match error.rdkafka_error_code() {
                Some(Code::InvalidTransactionTimeout) => {
                    return Ok(Init::TimeoutTooLong(about_id()));
                }
                Some(Code::TransactionalIdAuthorizationFailed) => {
                    return Err(
                        client.missing_acl_error(Acl { resource: id, operations: Acl::WRITE })
                    );
                }
                _ if !is_retriable(&error) => return Err(about_id()),
                _ => {}
            }
            let cause = match self.log().connections.last_failure() {
                Some(failure) if failure.recovery() == Recovery::Stop => failure,
                Some(failure) if start.elapsed() > REQUEST_TIMEOUT => failure,
                None if start.elapsed() > COORDINATOR_TIMEOUT => classify(&error),
                _ => continue,
            };
            return Err(unreachable_error(client.brokers(), cause));
        }
    }

    pub fn begin(&self) -> Result<()> {
        self.producer.begin_transaction().map_err(|error| classify(&error))
    }

    /// Adds a consumer group's offsets to the open transaction.
    pub fn send_offsets(
        &self,
        offsets: &TopicPartitionList,
        group: &ConsumerGroupMetadata,
        check: impl Fn() -> Result<()>,
    ) -> Result<()> {
        self.retry(check, || {
            self.producer.send_offsets_to_transaction(offsets, group, REQUEST_TIMEOUT)
        })
    }

    /// Commits the open transaction. `has_records` is false for an empty transaction, which
    /// librdkafka ends without a request.
    pub fn commit(&self, has_records: bool, check: impl Fn() -> Result<()>) -> Result<()> {
        // With no timeout, librdkafka would repeat its request for as long as the brokers are down.
        self.retry(check, || self.producer.commit_transaction(self.timeout))?;
        self.commits.fetch_add(has_records.into(), Ordering::Relaxed);
        Ok(())
    }

    /// Aborts the open transaction, which unblocks `read_committed` consumers at once if the
    /// brokers answer within `wait`. Otherwise the next producer or the transaction timeout aborts
    /// it. The producer must not be used afterwards.
    pub fn abort(&self, wait: Duration) {
        _ = self.producer.abort_transaction(wait);
    }

    /// Whether the producer may begin another transaction after its last commit.
    pub fn is_reusable(&self) -> bool {
        self.log().end_txn.are_clean(self.commits.load(Ordering::Relaxed))
    }

    /// Repeats `call` while its error is retriable, for no longer than the transaction timeout.
    fn retry(
        &self,
        check: impl Fn() -> Result<()>,
        call: impl Fn() -> KafkaResult<()>,
    ) -> Result<()> {
        let start = Instant::now();
        while let Err(error) = call() {
            if !is_retriable(&error) {
                return Err(classify(&error));
            }
            check()?;
            if start.elapsed() >= self.timeout {
                return Err(classify(&error));
            }
        }
        Ok(())
    }

    fn log(&self) -> &ProducerLog {
        self.producer.context().producer_log()
    }
}
