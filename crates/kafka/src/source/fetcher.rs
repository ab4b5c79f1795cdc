//! Reading the partitions of one assignment.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaError;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Offset};
use waybill_core::calendar::now_micros;
use waybill_core::{Batch, Error, Header, Message, Record, RecordLocation, Result, Unit};

use super::Settings;
use super::checkpoint::{Partition, PartitionPosition, SourceState};
use super::consumer::Consumer;
use super::context::Context;
use super::position::{Assignment, CommitAcks, ReadLog, RecordPosition};

const POLL_TIMEOUT: Duration = Duration::from_millis(50);
/// How often an idle source commits its offsets again. Brokers expire the offsets of a group with
/// no members, after a week by default.
const RECOMMIT_INTERVAL: Duration = Duration::from_secs(3600);
/// How often an idle source checks whether the consumer has moved past transaction markers.
const SKIP_MARKERS_INTERVAL: Duration = Duration::from_millis(200);

/// Reads one assignment's records into batches, and tracks each partition's position.
pub struct Fetcher {
    pub assignment: Arc<Assignment>,
    /// The position of each of the assignment's partitions, in the same order.
    pub positions: Vec<PartitionPosition>,
    /// Each partition's index in `positions`, by topic and partition number.
    indexes: HashMap<Arc<str>, HashMap<i32, usize>>,
    /// The numbers of the partitions that have been read to their end. librdkafka's EOF event does
    /// not name the topic.
    at_eof: HashSet<i32>,
    pub acks: Arc<CommitAcks>,
    /// The sequence number of the last position added to a batch. The first is 1.
    pub sequence: u64,
    last_idle_commit: Instant,
    last_marker_check: Instant,
}

/// A read in progress. Its updates move into `log` when the read ends.
struct CurrentRead {
    log: Arc<ReadLog>,
    updates: Vec<(usize, PartitionPosition)>,
}

impl Fetcher {
    /// `assignment.state` must have a position for every assigned partition.
    pub fn new(assignment: Assignment) -> Self {
        let positions = assignment
            .partitions
            .iter()
            .filter_map(|partition| assignment.state.position(partition))
            .collect();
        let mut indexes = HashMap::<_, HashMap<_, _>>::new();
        for (index, (topic, number)) in assignment.partitions.iter().enumerate() {
            indexes.entry(topic.as_str().into()).or_default().insert(*number, index);
        }

        Self {
            assignment: assignment.into(),
            positions,
            indexes,
            at_eof: HashSet::new(),
            acks: Arc::default(),
            sequence: 0,
            last_idle_commit: Instant::now(),
            last_marker_check: Instant::now(),
        }
    }

    /// A fetcher with no partitions.
    pub fn idle(state: &SourceState) -> Self {
        Self::new(Assignment { state: state.clone(), ..Assignment::default() })
    }

    /// Whether the sink has committed the position with this sequence number.
    pub fn is_confirmed(&self, sequence: u64) -> bool {
        self.acks.sequence.load(Ordering::Acquire) >= sequence
    }

    /// Adds the current position to `batch`, so that it is committed even if no record follows.
    pub fn request_commit(&mut self, batch: &mut Batch) {
        let current = self.begin();
        self.push_position(&current, batch);
    }

    /// Whether every assigned partition has been read up to its offset in `ends`.
    pub fn has_reached(&self, ends: &HashMap<Partition, i64>) -> bool {
        let partitions = &self.assignment.partitions;
        partitions.iter().zip(&self.positions).all(|(partition, position)| {
            // Compaction can remove the last records, so EOF counts too if it is unambiguous.
            ends.get(partition).is_none_or(|&end| position.next >= end)
                || (self.indexes.len() == 1 && self.at_eof.contains(&partition.1))
        })
    }

    /// Reads until the batch is full, no record is waiting, or the consumer reports an error. That
    /// error is returned in `Ok`, for the session to handle.
    pub fn read(
        &mut self,
        consumer: &Consumer,
        context: &mut Context,
        batch: &mut Batch,
    ) -> Result<Option<KafkaError>> {
        let mut current = self.begin();
        let read = self.poll(&mut current, consumer, context, batch);
        if current.updates.is_empty()
            && matches!(read, Ok(None))
            && self.last_marker_check.elapsed() > SKIP_MARKERS_INTERVAL
        {
            self.skip_markers(&mut current, consumer, batch);
        }
        _ = current.log.updates.set(current.updates);
        read
    }

    fn poll(
        &mut self,
        current: &mut CurrentRead,
        consumer: &Consumer,
        context: &mut Context,
        batch: &mut Batch,
    ) -> Result<Option<KafkaError>> {
        let mut wait = POLL_TIMEOUT;
        while !batch.is_full() {
            match consumer.inner.poll(std::mem::take(&mut wait)) {
                None => break,
                Some(Err(KafkaError::PartitionEOF(number))) => _ = self.at_eof.insert(number),
                Some(Err(error)) => return Ok(Some(error)),
                Some(Ok(record)) => self.push_record(&record, current, context, batch)?,
            }
        }
        Ok(None)
    }

    /// Adds a record and the position after it to `batch`. A record that is read again after a
    /// restart only rebuilds the decoder's open transactions.
    fn push_record(
        &mut self,
        record: &BorrowedMessage<'_>,
        current: &mut CurrentRead,
        context: &mut Context,
        batch: &mut Batch,
    ) -> Result<()> {
        let (partition, offset) = (record.partition(), record.offset());
        let found = self.indexes.get_key_value(record.topic());
        // Records of a topic that was just removed keep arriving until the group has rebalanced.
        let Some((topic, &index)) =
            found.and_then(|(topic, indexes)| Some((topic, indexes.get(&partition)?)))
        else {
            return Ok(());
        };
        let unit = Unit::Kafka { partition, timestamp_millis: record.timestamp().to_millis() };
        let is_reread = offset < self.positions[index].next;
        let location = RecordLocation::new(topic, unit, offset as u64);
        match (convert(record, location, &context.settings), &mut context.decoder) {
            (Record::Message(message), Some(decoder)) => {
                let mut discarded = Batch::default();
                let id = format!("{topic}:{partition}:{offset}");
                decoder.decode(
                    Some(index),
                    &id,
                    &message,
                    if is_reread { &mut discarded } else { batch },
                )?;
            }
            (record, _) if !is_reread => batch.push(record),
            _ => {}
        }
        if !is_reread {
            let oldest_open = context
                .decoder
                .as_ref()
                .and_then(|decoder| Some(decoder.oldest_held(index)? as i64));
            self.advance(current, index, PartitionPosition { next: offset + 1, oldest_open });
            self.push_position(current, batch);
        }
        Ok(())
    }

    /// Moves past transaction markers and aborted records, which would otherwise show as lag.
    fn skip_markers(&mut self, current: &mut CurrentRead, consumer: &Consumer, batch: &mut Batch) {
        self.last_marker_check = Instant::now();
        if let Ok(list) = consumer.inner.position() {
            for entry in list.elements() {
                let index = self
                    .indexes
                    .get(entry.topic())
                    .and_then(|indexes| indexes.get(&entry.partition()));
                if let (Some(&index), Offset::Offset(next)) = (index, entry.offset())
                    && next > self.positions[index].next
                {
                    self.advance(
                        current,
                        index,
                        PartitionPosition { next, ..self.positions[index] },
                    );
                }
            }
        }
        if !current.updates.is_empty() || self.last_idle_commit.elapsed() > RECOMMIT_INTERVAL {
            self.last_idle_commit = Instant::now();
            self.push_position(current, batch);
        }
    }

    fn begin(&self) -> CurrentRead {
        let log = ReadLog {
            assignment: self.assignment.clone(),
            acks: self.acks.clone(),
            positions: self.positions.clone(),
            updates: OnceLock::new(),
        };
        CurrentRead { log: log.into(), updates: Vec::new() }
    }

    fn advance(&mut self, current: &mut CurrentRead, index: usize, position: PartitionPosition) {
        self.positions[index] = position;
        current.updates.push((index, position));
    }

    fn push_position(&mut self, current: &CurrentRead, batch: &mut Batch) {
        self.sequence += 1;
        batch.commit(Arc::new(RecordPosition {
            log: current.log.clone(),
            updates: current.updates.len(),
            sequence: self.sequence,
        }));
    }
}

/// Converts a Kafka record to a message, or to a bad record if its headers or text are invalid.
fn convert(record: &BorrowedMessage<'_>, location: RecordLocation, settings: &Settings) -> Record {
    let header = |(key, value): (&[u8], Option<&[u8]>)| {
        Some(Header { key: str::from_utf8(key).ok()?.into(), value: value.map(Vec::from) })
    };
    let headers = waybill_kafka_client::ffi::raw_headers(record)
        .and_then(|headers| headers.map(header).collect::<Option<Vec<_>>>());
    let is_not_text = |field: Option<&[u8]>| {
        settings.is_text && field.is_some_and(|bytes| str::from_utf8(bytes).is_err())
    };
    let error = match headers {
        None => Error::bad_record("its headers are malformed, or one has a name that is not UTF-8"),
        Some(_) if is_not_text(record.key()) || is_not_text(record.payload()) => {
            let part = if is_not_text(record.key()) { "key" } else { "value" };
            Error::bad_record(format!("its {part} is not UTF-8, and `message_type` is string"))
                .fix("set `message_type: blob`")
        }
        Some(mut headers) => {
            if settings.adds_topic_header {
                const TOPIC_HEADER: &str = "X-NF-Kafka-TopicName";
                headers.retain(|header| header.key != TOPIC_HEADER);
                headers.push(Header::new(TOPIC_HEADER, &*location.name));
            }
            return Record::Message(Message {
                key: record.key().map(Vec::from),
                value: record.payload().map(Vec::from),
                time: record
                    .timestamp()
                    .to_millis()
                    .map_or_else(now_micros, |millis| millis.saturating_mul(1000)),
                headers,
                location: Some(location),
                extensions: None,
            });
        }
    };
    Record::bad(location, error, record.payload().unwrap_or_default(), None)
}
