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
use super::checkpoint::{Mark, Partition, SourceState};
use super::consumer::Consumer;
use super::position::{Assignment, Confirmed, Cursor, Run};
use super::session::Context;

const WAIT: Duration = Duration::from_millis(50);
/// Brokers forget the offsets of a group with no members, after a week by default.
const RECOMMIT_EVERY: Duration = Duration::from_secs(3600);
const PASS_MARKERS_EVERY: Duration = Duration::from_millis(200);

pub struct Feed {
    pub assignment: Arc<Assignment>,
    /// For each of the assignment's partitions.
    pub marks: Vec<Mark>,
    indexes: HashMap<Arc<str>, HashMap<i32, usize>>,
    /// Partitions that have been read to their end, by number alone: librdkafka says no more.
    ended: HashSet<i32>,
    pub confirmed: Arc<Confirmed>,
    /// Of the last position given out.
    pub serial: u64,
    moved: Instant,
    looked: Instant,
}

/// One read, while it lasts.
struct Reading {
    run: Arc<Run>,
    moves: Vec<(usize, Mark)>,
}

impl Feed {
    /// Every partition must have its mark in the ledger.
    pub fn new(assignment: Assignment) -> Self {
        let marks = assignment
            .partitions
            .iter()
            .filter_map(|partition| assignment.state.mark(partition))
            .collect();
        let mut indexes = HashMap::<_, HashMap<_, _>>::new();
        for (index, (topic, number)) in assignment.partitions.iter().enumerate() {
            indexes.entry(topic.as_str().into()).or_default().insert(*number, index);
        }
        let (ended, confirmed) = Default::default();
        Self {
            assignment: assignment.into(),
            marks,
            indexes,
            ended,
            confirmed,
            serial: 0,
            moved: Instant::now(),
            looked: Instant::now(),
        }
    }

    /// With no partition to read.
    pub fn idle(state: &SourceState) -> Self {
        Self::new(Assignment { state: state.clone(), ..Assignment::default() })
    }

    pub fn is_confirmed(&self, serial: u64) -> bool {
        self.confirmed.serial.load(Ordering::Acquire) >= serial
    }

    /// Has the present state committed.
    pub fn mark_time(&mut self, batch: &mut Batch) {
        let reading = self.begin();
        self.commit(&reading, batch);
    }

    pub fn has_reached(&self, ends: &HashMap<Partition, i64>) -> bool {
        let partitions = &self.assignment.partitions;
        partitions.iter().zip(&self.marks).all(|(partition, mark)| {
            // Compaction can take the last offsets away.
            ends.get(partition).is_none_or(|&end| mark.next >= end)
                || (self.indexes.len() == 1 && self.ended.contains(&partition.1))
        })
    }

    /// Reads until the batch is full, there is a lull, or the consumer has an error to report.
    pub fn read(
        &mut self,
        consumer: &Consumer,
        context: &mut Context,
        batch: &mut Batch,
    ) -> Result<Option<KafkaError>> {
        let mut reading = self.begin();
        let read = self.poll(&mut reading, consumer, context, batch);
        if reading.moves.is_empty()
            && matches!(read, Ok(None))
            && self.looked.elapsed() > PASS_MARKERS_EVERY
        {
            self.pass_markers(&mut reading, consumer, batch);
        }
        _ = reading.run.moves.set(reading.moves);
        read
    }

    fn poll(
        &mut self,
        reading: &mut Reading,
        consumer: &Consumer,
        context: &mut Context,
        batch: &mut Batch,
    ) -> Result<Option<KafkaError>> {
        let mut wait = WAIT;
        while !batch.is_full() {
            match consumer.inner.poll(std::mem::take(&mut wait)) {
                None => break,
                Some(Err(KafkaError::PartitionEOF(number))) => _ = self.ended.insert(number),
                Some(Err(error)) => return Ok(Some(error)),
                Some(Ok(record)) => self.take(&record, reading, context, batch)?,
            }
        }
        Ok(None)
    }

    fn take(
        &mut self,
        record: &BorrowedMessage<'_>,
        reading: &mut Reading,
        context: &mut Context,
        batch: &mut Batch,
    ) -> Result<()> {
        let (partition, offset) = (record.partition(), record.offset());
        let found = self.indexes.get_key_value(record.topic());
        // A topic that was just removed goes on arriving until the group has caught up.
        let Some((topic, &index)) =
            found.and_then(|(topic, indexes)| Some((topic, indexes.get(&partition)?)))
        else {
            return Ok(());
        };
        let unit = Unit::Kafka { partition, timestamp_millis: record.timestamp().to_millis() };
        let is_reread = offset < self.marks[index].next;
        match (
            convert(record, RecordLocation::new(topic, unit, offset as u64), &context.settings),
            &mut context.decoder,
        ) {
            (Record::Message(message), Some(decoder)) => {
                let mut delivered = Batch::default();
                let id = format!("{topic}:{partition}:{offset}");
                decoder.decode(
                    Some(index),
                    &id,
                    &message,
                    if is_reread { &mut delivered } else { batch },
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
            self.advance(reading, index, Mark { next: offset + 1, oldest_open });
            self.commit(reading, batch);
        }
        Ok(())
    }

    /// Moves past transaction markers and aborted records, which would otherwise show as lag.
    fn pass_markers(&mut self, reading: &mut Reading, consumer: &Consumer, batch: &mut Batch) {
        self.looked = Instant::now();
        for entry in consumer.inner.position().iter().flat_map(|list| list.elements()) {
            let index =
                self.indexes.get(entry.topic()).and_then(|indexes| indexes.get(&entry.partition()));
            if let (Some(&index), Offset::Offset(next)) = (index, entry.offset())
                && next > self.marks[index].next
            {
                self.advance(reading, index, Mark { next, ..self.marks[index] });
            }
        }
        if !reading.moves.is_empty() || self.moved.elapsed() > RECOMMIT_EVERY {
            self.moved = Instant::now();
            self.commit(reading, batch);
        }
    }

    fn begin(&self) -> Reading {
        let run = Run {
            assignment: self.assignment.clone(),
            confirmed: self.confirmed.clone(),
            marks: self.marks.clone(),
            moves: OnceLock::new(),
        };
        Reading { run: run.into(), moves: Vec::new() }
    }

    fn advance(&mut self, reading: &mut Reading, index: usize, mark: Mark) {
        self.marks[index] = mark;
        reading.moves.push((index, mark));
    }

    fn commit(&mut self, reading: &Reading, batch: &mut Batch) {
        self.serial += 1;
        batch.commit(Arc::new(Cursor {
            run: reading.run.clone(),
            moves: reading.moves.len(),
            serial: self.serial,
        }));
    }
}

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
            if settings.names_topic {
                const NAME: &str = "X-NF-Kafka-TopicName";
                headers.retain(|header| header.key != NAME);
                headers.push(Header::new(NAME, &*location.name));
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
