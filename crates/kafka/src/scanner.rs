//! Reads topics between fixed offsets, for comparing them with their tables.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use waybill_core::{Error, Recovery, Result, Stop};
use waybill_kafka_client::{ConnectionMonitor, Reader, classify, probe_cluster};

use crate::acls::READ_OPERATIONS;
use crate::topics::Admin;
use crate::{Client, TailRecord, watermarks};

const POLL: Duration = Duration::from_millis(20);
const METADATA_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than the default timeout of a transaction that a dead producer has left open.
const MAX_SILENCE: Duration = Duration::from_secs(90);

/// Some offsets of one partition.
#[derive(Clone)]
pub struct Extent {
    pub topic: String,
    pub partition: i32,
    pub offsets: Range<i64>,
    /// Retention, or a request to delete records, has removed the start of the partition.
    pub is_cut: bool,
}

/// A reader of committed records. It joins no group and commits no offsets.
pub struct TopicScanner {
    admin: Admin,
    /// Sees the true end of a partition. The last stable offset can lie before records whose
    /// commit has just succeeded.
    uncommitted: Reader,
}

impl TopicScanner {
    pub fn new(client: &Client) -> Result<Self> {
        Ok(Self { admin: Admin::new(client)?, uncommitted: reader(client, "read_uncommitted")? })
    }

    /// The names of the topics that the client may describe.
    pub fn topic_names(&self) -> Result<Vec<String>> {
        let metadata = self
            .uncommitted
            .fetch_metadata(None, METADATA_TIMEOUT)
            .map_err(|error| classify(&error))?;
        Ok(metadata.topics().iter().map(|topic| topic.name().into()).collect())
    }

    /// Everything that is in each partition now, committed or not. A missing topic has none.
    pub fn extents(&self, topics: &[String]) -> Result<Vec<Extent>> {
        let mut extents = Vec::new();
        for name in topics {
            let in_context = |error: Error| error.context(format!("topic `{name}`"));
            probe_cluster(&self.uncommitted, self.admin.settings.brokers(), name)?;
            let Some(topic) = self.admin.find(name, READ_OPERATIONS).map_err(in_context)? else {
                continue;
            };
            for partition in 0..topic.partitions as i32 {
                let (start, end) = watermarks::of(&self.uncommitted, name, partition)
                    .map_err(|error| in_context(Error::retry(error.to_string())))?;
                let is_cut = start > 0 && topic.setting("cleanup.policy") != "compact";
                extents.push(Extent {
                    topic: name.clone(),
                    partition,
                    offsets: start..end,
                    is_cut,
                });
            }
        }
        Ok(extents)
    }

    /// Calls `visit` with each committed record in `extents`, and the index of its extent. Each
    /// partition's records come in order.
    pub fn read(
        &self,
        extents: &[Extent],
        stop: &Stop,
        visit: &mut dyn FnMut(usize, &TailRecord<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut unread = HashMap::new();
        let mut list = TopicPartitionList::new();
        for (index, extent) in extents.iter().enumerate().filter(|(_, it)| !it.offsets.is_empty()) {
            unread
                .entry(&*extent.topic)
                .or_insert_with(HashMap::new)
                .insert(extent.partition, index);
            let start = Offset::Offset(extent.offsets.start);
            list.add_partition_offset(&extent.topic, extent.partition, start)
                .map_err(|error| classify(&error))?;
        }
        if unread.is_empty() {
            return Ok(());
        }
        let reader = reader(&self.admin.settings, "read_committed")?;
        reader.assign(&list).map_err(|error| classify(&error))?;
        let mut silent_since = None;
        while !unread.is_empty() {
            stop.check()?;
            match reader.poll(POLL) {
                Some(Ok(record)) => {
                    let record = TailRecord::of(&record);
                    let index = unread.get(record.topic).and_then(|it| it.get(&record.partition));
                    if let Some(&index) = index
                        && record.offset < extents[index].offsets.end
                    {
                        silent_since = None;
                        visit(index, &record)?;
                        continue;
                    }
                }
                None
                | Some(Err(
                    KafkaError::PartitionEOF(_)
                    | KafkaError::MessageConsumption(Code::GroupAuthorizationFailed),
                )) => {}
                Some(Err(error)) if classify(&error).recovery() == Recovery::Retry => {}
                Some(Err(error)) => return Err(classify(&error)),
            }
            pause_finished(&reader, extents, &mut unread).map_err(|error| classify(&error))?;
            if silent_since.get_or_insert_with(Instant::now).elapsed() > MAX_SILENCE {
                return Err(Error::retry("Kafka has stopped sending a topic's records")
                    .fix("check the brokers, and end any open transaction on the topic"));
            }
        }
        Ok(())
    }
}

fn reader(client: &Client, isolation: &str) -> Result<Reader> {
    let mut config = client.reader_config("waybill.tail", isolation);
    // librdkafka's memory grows with the number of queued records more than with their bytes.
    config.set("queued.min.messages", "20000").set("fetch.max.bytes", "1048576");
    client.create(&config, ConnectionMonitor::default())
}

/// Removes from `unread`, and stops fetching, each partition that is read to its extent's end.
fn pause_finished(
    reader: &Reader,
    extents: &[Extent],
    unread: &mut HashMap<&str, HashMap<i32, usize>>,
) -> Result<(), KafkaError> {
    let mut finished = TopicPartitionList::new();
    for position in reader.position()?.elements() {
        let Some(partitions) = unread.get_mut(position.topic()) else { continue };
        if let Some(&index) = partitions.get(&position.partition())
            && position.offset().to_raw() >= Some(extents[index].offsets.end)
        {
            partitions.remove(&position.partition());
            finished.add_partition(position.topic(), position.partition());
        }
    }
    unread.retain(|_, partitions| !partitions.is_empty());
    if finished.count() > 0 { reader.pause(&finished) } else { Ok(()) }
}
