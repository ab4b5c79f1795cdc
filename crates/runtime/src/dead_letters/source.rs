//! The dead-letter topic as a source. Each dead letter is one transaction.

use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_core::{
    Batch, Error, Flow, Header, Lease, Message, Position, Record, RecordLocation, Result, Resume,
    Source, Stop, Unit,
};
use waybill_kafka::{Extent, TopicScanner};

use super::remedy::{Remedies, Remedy};
use super::{Offsets, letter};

pub struct LetterSource {
    scanner: TopicScanner,
    extents: Vec<Extent>,
    /// With `None`, the dead letters are only passed over.
    remedies: Option<Remedies>,
    next: Offsets,
    stop: Stop,
}

struct LetterPosition(Offsets);

impl Position for LetterPosition {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        serde_json::value::to_raw_value(&self.0)
    }

    fn confirm(self: Arc<Self>) {}
}

pub fn parse(position: &RawValue) -> Result<Offsets> {
    serde_json::from_str(position.get())
        .map_err(|error| Error::foreign_checkpoint(format!("`waybill dead-letters`: {error}")))
}

/// The parts of `extents` from `offsets` on. An offset past its partition's end is that of a topic
/// that has been deleted since.
pub fn after(extents: &[Extent], offsets: &Offsets) -> Vec<Extent> {
    let mut rest = extents.to_vec();
    for Extent { partition, offsets: range, .. } in &mut rest {
        let next = offsets.get(partition).filter(|&&next| next <= range.end);
        range.start = range.start.max(next.copied().unwrap_or_default());
    }
    rest
}

impl LetterSource {
    pub fn new(scanner: TopicScanner, extents: Vec<Extent>, remedies: Option<Remedies>) -> Self {
        Self { scanner, extents, remedies, next: Offsets::new(), stop: Stop::default() }
    }
}

impl Source for LetterSource {
    fn lease(&mut self, stop: &Stop) -> Result<Lease> {
        self.stop = stop.clone();
        Ok(Lease::NotOffered)
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        self.next =
            if let Resume::From(position) = resume { parse(position)? } else { Offsets::new() };
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        let Self { scanner, extents, remedies, next, stop } = self;
        let pause = stop.child();
        let read = letter::read(scanner, &after(extents, next), &pause, &mut |letter| {
            let Some(remedies) = remedies else { return Ok(()) };
            match (remedies.remedy(&letter), &remedies.source_cluster) {
                (Ok(Remedy::Message(message)), _) => batch.push(Record::Message(message)),
                (Ok(Remedy::KafkaRecord(extent)), Some(client)) => {
                    batch.push(Record::Message(fetch(&TopicScanner::new(client)?, extent, stop)?));
                }
                _ => {}
            }
            let (partition, offset) = letter.place;
            next.insert(partition, offset + 1);
            batch.commit(Arc::new(LetterPosition(next.clone())));
            if batch.is_full() {
                pause.request();
            }
            Ok(())
        });
        if read.is_err() && batch.is_full() {
            return Ok(Flow::Backlog);
        }
        read?;
        next.extend(extents.iter().map(|extent| (extent.partition, extent.offsets.end)));
        batch.commit(Arc::new(LetterPosition(next.clone())));
        Ok(Flow::Finished)
    }

    fn close(&mut self) {}
}

/// Reads the one record of `extent` from the source's topic.
fn fetch(scanner: &TopicScanner, extent: Extent, stop: &Stop) -> Result<Message> {
    let Extent { topic, partition, offsets, .. } = extent.clone();
    let is_kept = |it: &Extent| it.partition == partition && it.offsets.contains(&offsets.start);
    let mut found = None;
    if scanner.extents(std::slice::from_ref(&topic))?.iter().any(is_kept) {
        scanner.read(&[extent], stop, &mut |_, record| {
            let unit = Unit::Kafka { partition, timestamp_millis: record.timestamp_millis };
            let header = |&(key, value): &(&str, Option<&[u8]>)| Header {
                key: key.into(),
                value: value.map(Vec::from),
            };
            found = Some(Message {
                key: record.key.map(Vec::from),
                value: record.value.map(Vec::from),
                time: record.timestamp_millis.unwrap_or_default().saturating_mul(1000),
                headers: record.headers.iter().map(header).collect(),
                location: Some(RecordLocation::new(
                    &record.topic.into(),
                    unit,
                    record.offset as u64,
                )),
                extensions: None,
            });
            Ok(())
        })?;
    }
    found.ok_or_else(|| {
        Error::stop(format!(
            "partition {partition} of `{topic}` no longer has offset {}",
            offsets.start
        ))
        .fix("pass over the dead letters that are left with --discard alone")
    })
}
