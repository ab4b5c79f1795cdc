//! One consumer: its settings, its requests to the brokers, and its group membership.
//!
//! A rebalance is not handled in librdkafka's callback, but recorded for the session to complete
//! later. Partitions must not be given up while their records are on the way to the sink, and the
//! group waits until the member responds. Only the eager protocol revokes partitions before every
//! new generation, so the source uses that protocol.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use waybill_core::{Recovery, Result, Stop, lock};
use waybill_kafka_client::{ConnectionMonitor, REQUEST_TIMEOUT, classify, from_code};

use super::Settings;
use super::checkpoint::Partition;

const POLL: Duration = Duration::from_millis(50);

/// A rebalance event that the group is waiting for this member to complete.
pub enum Rebalance {
    Assign(Vec<Partition>),
    Revoke,
}

/// The consumer's context. It records connection failures and the pending rebalance.
#[derive(Default)]
pub struct GroupCallbacks {
    connections: ConnectionMonitor,
    pending_rebalance: Mutex<Option<Rebalance>>,
    /// The consumer is leaving its group, so the callback completes a rebalance at once.
    is_leaving: AtomicBool,
}

impl ClientContext for GroupCallbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.connections.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.connections.error(error, reason);
    }
}

impl ConsumerContext for GroupCallbacks {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        kind: RDKafkaRespErr,
        list: &mut TopicPartitionList,
    ) {
        if self.is_leaving.load(Ordering::Relaxed) {
            _ = consumer.unassign();
            return;
        }
        let partitions =
            list.elements().into_iter().map(|entry| (entry.topic().into(), entry.partition()));
        *lock(&self.pending_rebalance) = Some(match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => {
                Rebalance::Assign(partitions.collect())
            }
            _ => Rebalance::Revoke,
        });
    }
}

/// A `read_committed` consumer that leaves its group when it is dropped.
pub struct Consumer {
    pub inner: Arc<BaseConsumer<GroupCallbacks>>,
    /// The consumer subscribes as a group member, and does not assign its own partitions.
    pub joins_group: bool,
    stop: Stop,
}

impl Consumer {
    pub fn new(settings: &Settings, joins_group: bool, stop: &Stop) -> Result<Self> {
        let mut config = settings.client.config(&[
            ("queued.max.messages.kbytes", "1024"),
            ("max.partition.fetch.bytes", "262144"),
            ("fetch.queue.backoff.ms", "1"),
            ("fetch.wait.max.ms", "100"),
            ("session.timeout.ms", "10000"),
            ("heartbeat.interval.ms", "1000"),
            ("topic.metadata.refresh.interval.ms", "10000"),
            ("socket.nagle.disable", "true"),
        ]);
        config
            .set("group.id", &settings.group)
            .set("group.protocol", "classic")
            .set("isolation.level", "read_committed")
            .set("enable.auto.commit", "false")
            .set("enable.auto.offset.store", "false")
            .set("enable.partition.eof", "true")
            .set("auto.offset.reset", "error")
            .remove("message.max.bytes");
        if joins_group {
            // With static membership, a restart need not wait for the old session to expire.
            config.set("group.instance.id", &settings.member);
        }
        let inner = settings.client.create(&config, GroupCallbacks::default())?;
        Ok(Self { inner, joins_group, stop: stop.clone() })
    }

    /// Leaves the group. A static member must unsubscribe explicitly, or its partitions would stay
    /// unread until its session expired.
    pub fn leave(&mut self) {
        self.inner.context().is_leaving.store(true, Ordering::Relaxed);
        if std::mem::take(&mut self.joins_group) {
            if self.take_rebalance().is_some() {
                _ = self.inner.unassign();
            }
            self.inner.unsubscribe();
            let start = Instant::now();
            while start.elapsed() < POLL * 3 {
                _ = self.inner.poll(POLL);
            }
        }
    }

    pub fn take_rebalance(&self) -> Option<Rebalance> {
        lock(&self.inner.context().pending_rebalance).take()
    }

    /// The partition count of the topic `only`, or of every topic. Missing topics are left out.
    pub fn topics(&self, only: Option<&str>) -> Result<BTreeMap<String, i32>> {
        let metadata = self
            .inner
            .fetch_metadata(only, REQUEST_TIMEOUT / 2)
            .map_err(|error| classify(&error))?;
        let mut topics = BTreeMap::new();
        for topic in metadata.topics() {
            match topic.error().map(Code::from) {
                None => _ = topics.insert(topic.name().into(), topic.partitions().len() as i32),
                Some(Code::UnknownTopicOrPartition | Code::InvalidTopic) => {}
                Some(code) => {
                    return Err(from_code(code, format!("topic `{}`: {code}", topic.name())));
                }
            }
        }
        Ok(topics)
    }

    /// The group's committed offsets and their metadata. Waits while an open transaction holds any
    /// of them.
    pub fn committed(&self, partitions: &[Partition]) -> Result<Vec<Option<(i64, String)>>> {
        const MAX_TRANSACTION_WAIT: Duration = Duration::from_secs(90);
        self.query_offsets(partitions, Offset::Invalid, MAX_TRANSACTION_WAIT, |list| {
            self.inner.committed_offsets(list, REQUEST_TIMEOUT / 2)
        })
        .map_err(|error| error.context("the group's offsets cannot be read"))
    }

    /// Each partition's offset at the beginning, the end or a timestamp. An entry is `None` if no
    /// record is as late as the timestamp.
    pub fn offsets(&self, partitions: &[Partition], at: Offset) -> Result<Vec<Option<i64>>> {
        let found = self.query_offsets(partitions, at, REQUEST_TIMEOUT, |list| {
            self.inner.offsets_for_times(list, REQUEST_TIMEOUT / 2)
        })?;
        Ok(found.into_iter().map(|found| Some(found?.0)).collect())
    }

    /// Sends `request` for `partitions`, and retries transient errors until `timeout`. Returns each
    /// partition's offset and metadata, in order.
    fn query_offsets(
        &self,
        partitions: &[Partition],
        at: Offset,
        timeout: Duration,
        request: impl Fn(TopicPartitionList) -> Result<TopicPartitionList, KafkaError>,
    ) -> Result<Vec<Option<(i64, String)>>> {
        let once = || {
            let answer = request(list_of(partitions.iter().map(|partition| (partition, at)))?)?;
            let read = |(topic, partition): &Partition| {
                let entry = answer
                    .find_partition(topic, *partition)
                    .ok_or(KafkaError::OffsetFetch(Code::UnknownPartition))?;
                let offset = entry.offset().to_raw().filter(|&offset| offset >= 0);
                entry.error().map(|()| offset.map(|offset| (offset, entry.metadata().into())))
            };
            partitions.iter().map(read).collect::<Result<_, KafkaError>>()
        };
        let start = Instant::now();
        while !partitions.is_empty() {
            match once().map_err(|error| classify(&error)) {
                Err(error) if error.recovery() == Recovery::Retry && start.elapsed() < timeout => {
                    self.stop.sleep(POLL)?
                }
                outcome => return outcome,
            }
        }
        Ok(Vec::new())
    }

    /// Ignores an error from which librdkafka recovers by itself, and returns any other. After some
    /// errors librdkafka would continue by skipping records.
    pub fn tolerate(&self, error: &KafkaError) -> Result<()> {
        let detail =
            || self.inner.context().connections.last_failure().unwrap_or_else(|| classify(error));
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown | Code::UnknownTopicOrPartition | Code::UnknownPartition) => {
                Ok(())
            }
            Some(
                Code::BrokerTransportFailure
                | Code::Resolve
                | Code::OperationTimedOut
                | Code::PollExceeded,
            ) => {
                tracing::warn!("the Kafka source: {}", detail());
                Ok(())
            }
            Some(Code::GroupAuthorizationFailed) if !self.joins_group => Ok(()),
            _ => Err(match self.inner.client().fatal_error() {
                Some((code, text)) => from_code(code, text),
                None => classify(error),
            }),
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.leave();
    }
}

pub fn list_of<'a>(
    entries: impl Iterator<Item = (&'a Partition, Offset)>,
) -> Result<TopicPartitionList, KafkaError> {
    let mut list = TopicPartitionList::new();
    for ((topic, partition), offset) in entries {
        list.add_partition(topic, *partition).set_offset(offset)?;
    }
    Ok(list)
}

/// Names a partition in a message to the user.
pub fn describe((topic, partition): &Partition) -> String {
    format!("partition {partition} of topic `{topic}`")
}
