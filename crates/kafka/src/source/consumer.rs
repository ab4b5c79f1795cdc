//! One consumer: its settings, its questions to the brokers, and its place in the group.
//!
//! A rebalance is not answered where librdkafka announces it. Partitions must not be given up while
//! records from them are on their way to the sink, and the group waits for the answer. Only the
//! eager protocol asks before every new generation, so that is the one in use.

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

pub enum Rebalance {
    Assign(Vec<Partition>),
    Revoke,
}

#[derive(Default)]
pub struct GroupCallbacks {
    connections: ConnectionMonitor,
    pending_rebalance: Mutex<Option<Rebalance>>,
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

pub struct Consumer {
    pub inner: Arc<BaseConsumer<GroupCallbacks>>,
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
            // So that a restart after a crash need not wait for the old session to expire.
            config.set("group.instance.id", &settings.member);
        }
        let inner = settings.client.create(&config, GroupCallbacks::default())?;
        Ok(Self { inner, joins_group, stop: stop.clone() })
    }

    /// A member with a fixed id leaves only if told to. Otherwise its partitions would lie idle until
    /// its session expired.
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

    /// The number of partitions of this topic or of all, for those that exist.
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

    /// The group's offsets with their notes, once no open transaction holds any of them.
    pub fn committed(&self, partitions: &[Partition]) -> Result<Vec<Option<(i64, String)>>> {
        const MAX_TRANSACTION_WAIT: Duration = Duration::from_secs(90);
        self.query_offsets(partitions, Offset::Invalid, MAX_TRANSACTION_WAIT, |list| {
            self.inner.committed_offsets(list, REQUEST_TIMEOUT / 2)
        })
        .map_err(|error| error.context("the group's offsets cannot be read"))
    }

    /// The offset of the beginning, the end or a time. None if no record is that late.
    pub fn offsets(&self, partitions: &[Partition], at: Offset) -> Result<Vec<Option<i64>>> {
        let found = self.query_offsets(partitions, at, REQUEST_TIMEOUT, |list| {
            self.inner.offsets_for_times(list, REQUEST_TIMEOUT / 2)
        })?;
        Ok(found.into_iter().map(|found| Some(found?.0)).collect())
    }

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

    /// Returns the error unless librdkafka mends it by itself. After some it would pass over records.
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

pub fn describe((topic, partition): &Partition) -> String {
    format!("partition {partition} of topic `{topic}`")
}
