//! Reads a pipeline's topics as whole transactions, in the source's order.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use waybill_core::{Error, Header, MessageBuffer, Recovery, Result, Stop};
use waybill_kafka_client::{classify, ffi};

use super::assignment::Assignment;
use super::cut::{CUT_ENTRY, Cut, Upstream};
use super::merge::{Merge, OrderedRecord, Step};
use super::numbering;
use super::position::{Offsets, ReadPosition};
use crate::Client;
use crate::checkpoint::topic_name;
use crate::topics::Admin;
use crate::written_topics::TOPIC_ENTRY_PREFIX;

/// The memory for records that wait for their turn.
const MAX_HELD_BYTES: usize = 32 << 20;
const POLL: Duration = Duration::from_millis(20);
const RECORDS_PER_FETCH: usize = 500;
/// How long the next record may be on its way, before end offsets are asked whether it is gone.
const PATIENCE: Duration = Duration::from_millis(100);
/// How long a partition may stay short of its end offset, before it is checked for an empty end.
const EMPTY_END_AFTER: Duration = Duration::from_secs(2);
/// How long no cut may come, before the checkpoint topic is checked for having been replaced.
const RESET_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A position's offsets are renewed after this many bytes for each partition.
const OFFSETS_LAG_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub struct ReaderSettings {
    pub client: Client,
    /// The name of the pipeline whose records are read.
    pub pipeline: String,
    /// The topics whose records are given out, or none for all. Every topic is read regardless,
    /// since only the whole sequence of numbers shows whether a record is gone.
    pub topics: HashSet<String>,
    /// With no position, start after the newest transaction.
    pub starts_at_end: bool,
    /// Stay at the cut that is the newest when the reader is opened.
    pub until_caught_up: bool,
}

/// It joins no group and commits no offsets, and it waits out the brokers' faults.
pub struct OrderedReader {
    settings: ReaderSettings,
    assignment: Assignment,
    merge: Merge,
    suffix: String,
    checkpoint_topic: String,
    checkpoint_topic_id: Option<String>,
    /// The changes to the pipeline's other state entries, until the caller takes them.
    pub state_entries: Vec<(String, Vec<u8>)>,
    /// A cut that must wait until the topics listed before it are found.
    next_cut: Option<Cut>,
    has_new_topics: bool,
    /// The `first` of the cuts in the checkpoint topic that is being read.
    first: u64,
    last_transaction: Option<Arc<str>>,
    position: ReadPosition,
    /// How many bytes the position's offsets lag behind.
    offsets_lag: usize,
    blocked_since: Option<Instant>,
    next_check: Instant,
    next_reset_check: Instant,
    last_warning: Option<Instant>,
}

impl OrderedReader {
    /// `upstream` must have been read just now.
    pub fn open(
        settings: &ReaderSettings,
        mut upstream: Upstream,
        position: Option<ReadPosition>,
        stop: &Stop,
    ) -> Result<Self> {
        let ReaderSettings { client, pipeline, .. } = settings;
        let starts_at_end = settings.starts_at_end && position.is_none();
        let position = position.unwrap_or_else(|| ReadPosition {
            pipeline: pipeline.as_str().into(),
            order: 0,
            catch_up_until: 0,
            topics: Arc::default(),
        });
        if position.order > upstream.cut.last {
            return Err(Error::stop(format!(
                "pipeline `{pipeline}` has committed fewer records than have been read from it"
            ))
            .fix("check the brokers' address; if they lost records, run `waybill reset`"));
        }
        let mut assignment =
            Assignment::new(client, upstream.state.with_prefix(TOPIC_ENTRY_PREFIX).len())?;
        assignment.resume = Offsets::clone(&position.topics);
        let checkpoint_topic = topic_name(pipeline);
        let ids = assignment.admin.topic_ids([&*checkpoint_topic])?;
        let mut reader = Self {
            settings: settings.clone(),
            assignment,
            merge: Merge::new(
                upstream.cut,
                position.order,
                position.catch_up_until,
                MAX_HELD_BYTES,
            ),
            suffix: numbering::suffix_of(pipeline),
            checkpoint_topic,
            checkpoint_topic_id: ids.into_values().next(),
            state_entries: Vec::new(),
            next_cut: None,
            has_new_topics: false,
            first: upstream.cut.first,
            last_transaction: None,
            position,
            offsets_lag: usize::MAX,
            blocked_since: None,
            next_check: Instant::now(),
            next_reset_check: Instant::now() + RESET_CHECK_INTERVAL,
            last_warning: None,
        };
        for (name, value) in std::mem::take(&mut upstream.state.entries) {
            reader.note_entry(name, value)?;
        }
        let added = reader.assignment.discover(&mut reader.merge)?;
        reader.has_new_topics = false;
        if starts_at_end {
            reader.assignment.skip_to_end(&added, &mut reader.merge)?;
            // Only a cut that is read after those offsets covers every record before them.
            let Upstream { cut, .. } = Upstream::read(client, pipeline, stop)??;
            reader.merge.start_after(cut);
        }
        reader.assignment.fetch(&added, &reader.merge)?;
        reader.follow_checkpoints(Offset::Offset(upstream.offset))?;
        Ok(reader)
    }

    fn follow_checkpoints(&self, from: Offset) -> Result<()> {
        let mut list = TopicPartitionList::new();
        let added = list.add_partition_offset(&self.checkpoint_topic, 0, from);
        let consumer = &self.assignment.consumer;
        let unassigned = match from {
            Offset::Beginning => added.and_then(|()| consumer.incremental_unassign(&list)),
            _ => added,
        };
        unassigned.and_then(|()| consumer.incremental_assign(&list)).map_err(|it| classify(&it))
    }

    /// The next step, from what has been fetched. After `Blocked` or `Idle`, call `fetch`.
    pub fn step(&mut self) -> Step {
        loop {
            let step = self.merge.next();
            match &step {
                Step::Blocked | Step::Idle => return step,
                Step::Boundary { .. } => {}
                Step::Record(record) => {
                    // Only an offset can show that a record with no number has been given out.
                    let lag = record.order.map_or(usize::MAX, |_| record.buffer.capacity() + 64);
                    self.offsets_lag = self.offsets_lag.saturating_add(lag);
                }
            }
            self.blocked_since = None;
            if !matches!(&step, Step::Record(record) if record.buffer.as_bytes().is_empty()) {
                return step;
            }
        }
    }

    /// Whether `until_caught_up` is set, and nothing is left. Ask after `Idle`.
    pub fn is_finished(&mut self) -> bool {
        self.settings.until_caught_up
            && !self.merge.cut.split
            && self.merge.has_ends()
            && self.merge.unknown_partition().is_none()
    }

    pub fn is_catching_up(&self) -> bool {
        self.merge.is_catching_up()
    }

    /// The position after the last boundary. Ask before any further record.
    pub fn position(&mut self) -> ReadPosition {
        if self.offsets_lag > OFFSETS_LAG_BYTES * self.merge.partitions.len() {
            self.position.topics = self.assignment.released(&self.merge).into();
            self.offsets_lag = 0;
        }
        let Merge { last, catch_up_until, .. } = self.merge;
        ReadPosition { order: last, catch_up_until, ..self.position.clone() }
    }

    /// Waits briefly for more records.
    pub fn fetch(&mut self) -> Result<()> {
        match self.try_fetch() {
            Err(error) if error.recovery() == Recovery::Retry => {
                if self.last_warning.is_none_or(|last| last.elapsed() > RESET_CHECK_INTERVAL) {
                    self.last_warning = Some(Instant::now());
                    tracing::warn!("reading `{}`: {error}", self.settings.pipeline);
                }
                // An admin client keeps asking a controller that is gone.
                self.assignment.admin = Admin::new(&self.settings.client)?;
                Ok(())
            }
            other => other,
        }
    }

    fn try_fetch(&mut self) -> Result<()> {
        let resumed = self.merge.resume();
        self.assignment.fetch(&resumed, &self.merge)?;
        let is_drained = self.poll()?;
        if self.merge.is_full() {
            self.assignment.pause(&self.merge.evict())?;
        }
        if self.has_new_topics {
            let added = self.assignment.discover(&mut self.merge)?;
            self.assignment.fetch(&added, &self.merge)?;
            self.has_new_topics = false;
        }
        let may_move = !self.settings.until_caught_up || self.merge.cut.split;

        // The last part of a split transaction may hold no numbered record.
        let progress = |cut: &Cut| (cut.last, !cut.split);
        if let Some(cut) = self.next_cut.take()
            && may_move
            && progress(&cut) > progress(&self.merge.cut)
        {
            self.merge.cut = cut;
        }
        if self.merge.last < self.merge.cut.last || self.settings.until_caught_up {
            self.unblock(is_drained)?;
        }
        if Instant::now() >= self.next_reset_check {
            let ids = self.assignment.admin.topic_ids([&*self.checkpoint_topic]);
            self.next_reset_check = Instant::now() + RESET_CHECK_INTERVAL;
            let id = ids?.into_values().next();
            if id.is_some() && std::mem::replace(&mut self.checkpoint_topic_id, id.clone()) != id {
                self.follow_checkpoints(Offset::Beginning)?;
            }
        }
        Ok(())
    }

    /// Takes records from the consumer, and returns whether it had no more.
    fn poll(&mut self) -> Result<bool> {
        let consumer = self.assignment.consumer.clone();
        for count in 0..RECORDS_PER_FETCH {
            match consumer.poll(if count == 0 { POLL } else { Duration::ZERO }) {
                None => return Ok(true),
                Some(Ok(record)) if record.topic() == self.checkpoint_topic => {
                    let key = record.key().and_then(|key| str::from_utf8(key).ok());
                    if let Some((owner, name)) = key.and_then(|key| key.split_once(' '))
                        && owner == self.settings.pipeline
                    {
                        self.note_entry(name.into(), record.payload().unwrap_or_default().into())?;
                    }
                }
                Some(Ok(record)) => self.hold(&record),
                Some(Err(
                    KafkaError::PartitionEOF(_)
                    | KafkaError::MessageConsumption(
                        Code::GroupAuthorizationFailed
                        | Code::UnknownTopicOrPartition
                        | Code::UnknownTopic
                        | Code::UnknownPartition,
                    ),
                )) => {}
                Some(Err(KafkaError::MessageConsumption(Code::TopicAuthorizationFailed))) => {
                    let listed = self.assignment.listed.keys().map(String::as_str);
                    self.assignment.admin.require_reading(listed)?;
                }
                Some(Err(error)) => return Err(classify(&error)),
            }
            if self.merge.is_full() {
                break;
            }
        }
        Ok(false)
    }

    fn note_entry(&mut self, name: String, value: Vec<u8>) -> Result<()> {
        if name == CUT_ENTRY {
            let cut = Cut::parse(&value)?;
            if std::mem::replace(&mut self.first, cut.first) != cut.first {
                // After a reset, the consumer may have entered the new topic in its middle.
                return self.follow_checkpoints(Offset::Beginning);
            }
            self.next_cut = Some(cut);
            self.next_reset_check = Instant::now() + RESET_CHECK_INTERVAL;
        } else if let Some(topic) = name.strip_prefix(TOPIC_ENTRY_PREFIX) {
            self.has_new_topics = true;
            if value.is_empty() {
                self.assignment.listed.remove(topic);
            } else {
                self.assignment.listed.insert(topic.into(), None);
            }
        } else {
            self.state_entries.push((name, value));
        }
        Ok(())
    }

    fn hold(&mut self, record: &BorrowedMessage<'_>) {
        let topic = record.topic();
        let Some(index) = self.assignment.index_of(topic, record.partition()) else { return };
        self.assignment.note_record(index);
        let headers = Vec::from_iter(ffi::raw_headers(record).into_iter().flatten());
        let header = |name: &str| headers.iter().rfind(|(key, _)| *key == name.as_bytes())?.1;
        let mut buffer = MessageBuffer::default();
        if self.settings.topics.is_empty() || self.settings.topics.contains(topic) {
            let size =
                |(name, value): &ffi::RawHeader<'_>| 8 + name.len() + value.map_or(0, <[_]>::len);
            let fields = topic.len() + record.key_len() + record.payload_len();
            let capacity = 32 + fields + headers.iter().map(size).sum::<usize>();
            buffer = MessageBuffer::from_bytes(Vec::with_capacity(capacity));
            let time = record.timestamp().to_millis().unwrap_or_default();
            let mut builder = buffer.begin(topic, time).in_partition(Some(record.partition()));
            builder.field(record.key());
            builder.field(record.payload());
            for &(name, value) in &headers {
                builder.header(&String::from_utf8_lossy(name), value);
            }
        }
        let id = header("waybill.txn");
        if id != self.last_transaction.as_deref().map(str::as_bytes) {
            self.last_transaction = id.map(|id| String::from_utf8_lossy(id).into());
        }
        let record = OrderedRecord {
            buffer,
            offset: record.offset(),
            order: header(Header::ORDER).and_then(|value| numbering::parse(value, &self.suffix)),
            transaction: self.last_transaction.clone(),
            is_catch_up: false,
            is_inside_split: header("waybill.split").is_some() && header("waybill.count").is_none(),
        };
        self.merge.push(index, record);
    }

    /// Finds out whether the next record is gone, if it is slow to come.
    fn unblock(&mut self, is_drained: bool) -> Result<()> {
        let waited = self.blocked_since.get_or_insert_with(Instant::now).elapsed();
        if waited > PATIENCE {
            self.merge.give_way();
        }
        let is_due = Instant::now() >= self.next_check;
        if !self.merge.has_ends() {
            if is_due && (waited > PATIENCE || self.merge.last == 0 || self.is_catching_up()) {
                self.next_check = Instant::now() + PATIENCE;
                self.assignment.find_ends(&mut self.merge)?;
            }
            return Ok(());
        }
        if is_drained || waited > PATIENCE {
            self.assignment.note_positions(&mut self.merge)?;
        }
        if waited > EMPTY_END_AFTER && is_due && is_drained {
            self.next_check = Instant::now() + EMPTY_END_AFTER;
            // A topic may have been deleted since its end offsets were found.
            self.has_new_topics = true;
            while let Some(index) = self.merge.unknown_partition()
                && self.assignment.skip_empty_end(index, &mut self.merge)?
            {}
        }
        Ok(())
    }
}
