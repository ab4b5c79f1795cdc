//! The partitions that an ordered reader fetches, and what the brokers say of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use waybill_core::{Error, Result};
use waybill_kafka_client::{ConnectionMonitor, REQUEST_TIMEOUT, Reader, classify, from_code};

use super::merge::Merge;
use super::position::{Offsets, TopicOffsets};
use crate::describe::TOPICS_PER_REQUEST;
use crate::topics::Admin;
use crate::{Client, watermarks};

/// A broker may learn of a new topic late, so a topic counts as deleted only after this long.
const DELETED_AFTER: Duration = Duration::from_secs(5);
const GROUP: &str = "waybill.tail";

pub struct Assignment {
    pub consumer: Reader,
    /// Sees the true end of a partition, whose commit marker can lag behind the checkpoint topic's.
    uncommitted: Reader,
    pub admin: Admin,
    /// The topics that the pipeline lists, each with the time since which it cannot be found.
    pub listed: BTreeMap<String, Option<Instant>>,
    topics: HashMap<String, Topic>,
    /// The topic and number of each of the merge's partitions.
    places: Vec<(String, i32)>,
    /// Where to read the topics that have yet to be found.
    pub resume: Offsets,
    /// Partitions for which the consumer may still report its position from before a pause.
    resumed: HashSet<usize>,
}

struct Topic {
    id: String,
    /// The index of each partition in the merge.
    partitions: Vec<usize>,
}

fn failure(error: KafkaError) -> Error {
    classify(&error)
}

impl Assignment {
    pub fn new(client: &Client, topic_count: usize) -> Result<Self> {
        let create = |isolation| {
            let mut config = client.reader_config(GROUP, isolation);
            // Each partition must get its turn before the others have filled the merge.
            let share = ((1 << 20) / topic_count.max(1)).clamp(16 << 10, 128 << 10);
            config
                .set("max.partition.fetch.bytes", share.to_string())
                // A response is decompressed whole, and may grow a hundredfold.
                .set("fetch.max.bytes", "262144")
                // librdkafka wants this no larger. It does not limit the records that are read.
                .set("message.max.bytes", "262144")
                .set("queued.min.messages", "20000")
                .set("fetch.queue.backoff.ms", "2")
                .set("fetch.error.backoff.ms", "100")
                .set("socket.nagle.disable", "true")
                .set("topic.metadata.refresh.interval.ms", "10000");
            client.create(&config, ConnectionMonitor::default())
        };
        Ok(Self {
            consumer: create("read_committed")?,
            uncommitted: create("read_uncommitted")?,
            admin: Admin::new(client)?,
            listed: BTreeMap::new(),
            topics: HashMap::new(),
            places: Vec::new(),
            resume: Offsets::new(),
            resumed: HashSet::new(),
        })
    }

    pub fn index_of(&self, topic: &str, partition: i32) -> Option<usize> {
        self.topics.get(topic)?.partitions.get(usize::try_from(partition).ok()?).copied()
    }

    /// Notes that the consumer has given a record of this partition.
    pub fn note_record(&mut self, index: usize) {
        if !self.resumed.is_empty() {
            self.resumed.remove(&index);
        }
    }

    /// Finds new, recreated and deleted topics, and new partitions. The new partitions start paused.
    pub fn discover(&mut self, merge: &mut Merge) -> Result<Vec<usize>> {
        let mut described = Vec::new();
        let names = Vec::from_iter(self.listed.keys().map(String::as_str));
        for names in names.chunks(TOPICS_PER_REQUEST) {
            described.extend(self.admin.describe(names)?);
        }
        let mut found = Vec::new();
        for (name, description) in described {
            let since = self.listed.entry(name.clone()).or_default();
            match description {
                Ok(description) => {
                    *since = None;
                    found.push((name, description));
                }
                Err(Code::UnknownTopicOrPartition) => _ = since.get_or_insert_with(Instant::now),
                Err(code) => {
                    self.admin.require_reading([&*name])?;
                    return Err(from_code(code, format!("topic `{name}`: {code}")));
                }
            }
        }
        let ids = HashMap::<_, _>::from_iter(found.iter().map(|(name, it)| (name, &it.id)));
        let is_gone = |name: &String, topic: &mut Topic| match ids.get(name) {
            Some(&id) => *id != topic.id,
            None => self.listed.get(name).is_none_or(|since| is_deleted(*since)),
        };
        let gone = Vec::from_iter(self.topics.extract_if(is_gone).flat_map(|it| it.1.partitions));
        if !gone.is_empty() {
            let fetched = gone.iter().filter(|&&index| merge.partitions[index].paused_at.is_none());
            self.pause(&Vec::from_iter(fetched.copied()))?;
            merge.remove_partitions(&gone);
        }
        let mut added = Vec::new();
        for (name, description) in found {
            let stored = self.resume.remove(&name).filter(|stored| stored.id == description.id);
            let new = || Topic { id: description.id.clone(), partitions: Vec::new() };
            let topic = self.topics.entry(name.clone()).or_insert_with(new);
            for number in topic.partitions.len()..description.partitions {
                let offset = stored.as_ref().and_then(|stored| stored.offsets.get(number));
                let index = merge.add_partition(offset.map_or(0, |&offset| offset.max(0)));
                topic.partitions.push(index);
                self.places.push((name.clone(), number as i32));
                added.push(index);
            }
        }
        Ok(added)
    }

    fn list(&self, indexes: &[usize], at: impl Fn(usize) -> Offset) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::with_capacity(indexes.len());
        for &index in indexes {
            let (topic, number) = &self.places[index];
            list.add_partition(topic, *number).set_offset(at(index)).map_err(failure)?;
        }
        Ok(list)
    }

    /// Fetches these partitions, each from the merge's offset for it.
    pub fn fetch(&mut self, indexes: &[usize], merge: &Merge) -> Result<()> {
        if indexes.is_empty() {
            return Ok(());
        }
        let list =
            self.list(indexes, |index| offset_or_beginning(merge.partitions[index].fetched))?;
        self.consumer.incremental_assign(&list).map_err(failure)
    }

    pub fn pause(&mut self, indexes: &[usize]) -> Result<()> {
        if indexes.is_empty() {
            return Ok(());
        }
        self.resumed.extend(indexes);
        let list = self.list(indexes, |_| Offset::Invalid)?;
        self.consumer.incremental_unassign(&list).map_err(failure)
    }

    fn ask(&self, reader: &Reader, indexes: &[usize], side: Offset) -> Result<Vec<i64>> {
        if indexes.is_empty() {
            return Ok(Vec::new());
        }
        let answers = reader.offsets_for_times(self.list(indexes, |_| side)?, REQUEST_TIMEOUT / 2);
        let answers = answers.map_err(failure)?;
        let offset = |answer: rdkafka::topic_partition_list::TopicPartitionListElem<'_>| {
            match answer.error().map(|()| answer.offset()) {
                Ok(Offset::Offset(offset)) => Ok(offset),
                _ => {
                    // Each client's view of the topic's partitions may be stale.
                    for reader in [&self.consumer, &self.uncommitted] {
                        _ = reader.fetch_metadata(Some(answer.topic()), REQUEST_TIMEOUT / 2);
                    }
                    Err(Error::retry(format!("topic `{}` gives no offsets", answer.topic())))
                }
            }
        };
        answers.elements().into_iter().map(offset).collect()
    }

    /// Moves these partitions, which must be paused, past the records that are committed now.
    pub fn skip_to_end(&self, indexes: &[usize], merge: &mut Merge) -> Result<()> {
        for (&index, end) in indexes.iter().zip(self.ask(&self.consumer, indexes, Offset::End)?) {
            (merge.partitions[index].fetched, merge.partitions[index].released) = (end, end);
        }
        Ok(())
    }

    /// Gives the merge every partition's end offset, unless a topic may have yet to appear.
    pub fn find_ends(&mut self, merge: &mut Merge) -> Result<()> {
        let added = self.discover(merge)?;
        self.fetch(&added, merge)?;
        if self.listed.values().all(|&since| since.is_none() || is_deleted(since)) {
            let all = Vec::from_iter(self.topics.values().flat_map(|it| &it.partitions).copied());
            let starts = self.ask(&self.uncommitted, &all, Offset::Beginning)?;
            let ends = self.ask(&self.uncommitted, &all, Offset::End)?;
            merge.set_ends(all.into_iter().zip(starts.into_iter().zip(ends)));
        }
        Ok(())
    }

    /// Moves each partition past the commit markers and aborted records that the consumer has skipped.
    pub fn note_positions(&self, merge: &mut Merge) -> Result<()> {
        for position in self.consumer.position().map_err(failure)?.elements() {
            if let Some(index) = self.index_of(position.topic(), position.partition())
                && let Offset::Offset(offset) = position.offset()
                && !self.resumed.contains(&index)
            {
                let partition = &mut merge.partitions[index];
                partition.fetched = partition.fetched.max(offset);
            }
        }
        Ok(())
    }

    /// Moves the partition to its end if it has no more records, and returns whether it has none.
    /// Compaction can leave a partition with an empty end, which moves no consumer's position.
    pub fn skip_empty_end(&self, index: usize, merge: &mut Merge) -> Result<bool> {
        let client = &self.admin.settings;
        let config = client.reader_config(GROUP, "read_committed");
        let reader: Reader = client.create(&config, ConnectionMonitor::default())?;
        let (topic, number) = &self.places[index];
        let partition = &mut merge.partitions[index];
        if watermarks::of(&reader, topic, *number).map_err(failure)?.1 < partition.end {
            return Ok(false);
        }
        let list = self.list(&[index], |_| offset_or_beginning(partition.fetched))?;
        reader.assign(&list).map_err(failure)?;
        let first = std::iter::from_fn(|| reader.poll(Duration::from_secs(2))).take(3).find(|it| {
            !matches!(it, Err(KafkaError::MessageConsumption(Code::GroupAuthorizationFailed)))
        });
        let is_empty = matches!(first, Some(Err(KafkaError::PartitionEOF(_))));
        if is_empty {
            partition.fetched = partition.end;
        }
        Ok(is_empty)
    }

    /// The offsets before which every record has been given out.
    pub fn released(&self, merge: &Merge) -> Offsets {
        let of = |(name, Topic { id, partitions }): (&String, &Topic)| {
            let offsets = partitions.iter().map(|&index| merge.partitions[index].released);
            (name.clone(), TopicOffsets { id: id.clone(), offsets: offsets.collect() })
        };
        let unfound = self.resume.iter().filter(|(name, _)| self.listed.contains_key(*name));
        let unfound = unfound.map(|(name, offsets)| (name.clone(), offsets.clone()));
        self.topics.iter().map(of).chain(unfound).collect()
    }
}

fn is_deleted(missing_since: Option<Instant>) -> bool {
    missing_since.is_some_and(|since| since.elapsed() > DELETED_AFTER)
}

fn offset_or_beginning(offset: i64) -> Offset {
    if offset == 0 { Offset::Beginning } else { Offset::Offset(offset) }
}
