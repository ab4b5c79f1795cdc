//! A pipeline's sinks as one. Kafka keeps the checkpoint; `log` and `blackhole` keep nothing.

use waybill_core::{Commit, Gate, Opened, Outgoing, Result, Resume, Sink, Stop};
use waybill_format::avro::Viewer;
use waybill_format::line::Shown;
use waybill_kafka::KafkaSink;

use crate::config::Destination;
use crate::terminal::print;

pub struct Sinks {
    pub kafka: Option<KafkaSink>,
    /// By outlet.
    pub ends: Vec<End>,
    pub viewer: Viewer,
}

pub struct End {
    pub destination: Destination,
    pub name: String,
    pub lines: u64,
}

impl End {
    fn show(&mut self, message: &Outgoing<'_>, viewer: &mut Viewer, text: &mut Vec<u8>) {
        if matches!(self.destination, Destination::Kafka | Destination::Blackhole) {
            return;
        }
        let headers = Vec::from_iter(message.headers());
        let [key, value] = viewer.show([message.key, message.value], &headers).unwrap_or_default();
        let shown = Shown {
            topic: message.topic,
            partition: message.partition,
            offset: None,
            timestamp_millis: Some(message.timestamp_millis),
            key: key.as_deref().or(message.key),
            value: value.as_deref().or(message.value),
            headers,
        };
        if self.destination == Destination::Log {
            shown.write_log_line(text, &format!("{}-{}-0", self.name, self.lines));
            self.lines += 1;
        } else {
            shown.write_record_line(text);
        }
    }
}

impl Sink for Sinks {
    fn open(&mut self, stop: &Stop, patient: bool) -> Result<Opened> {
        let Some(kafka) = &mut self.kafka else {
            return Ok(Opened { checkpoint: Resume::Untracked, gate: None, time_limit: None });
        };
        let mut opened = kafka.open(stop, patient)?;
        let is_kafka =
            Vec::from_iter(self.ends.iter().map(|end| end.destination == Destination::Kafka));
        if is_kafka.contains(&false) {
            opened.gate = opened.gate.map(|gate| Box::new(PartialGate { gate, is_kafka }) as _);
        }
        Ok(opened)
    }

    fn memos(&mut self, prefix: &str) -> Vec<Vec<u8>> {
        self.kafka.iter_mut().flat_map(|kafka| kafka.memos(prefix)).collect()
    }

    fn send(&mut self, messages: &mut dyn Iterator<Item = Outgoing<'_>>) -> Result<()> {
        let mut text = Vec::new();
        let mut for_kafka = messages.filter(|message| {
            let end = &mut self.ends[usize::from(message.outlet)];
            end.show(message, &mut self.viewer, &mut text);
            end.destination == Destination::Kafka
        });
        match &mut self.kafka {
            Some(kafka) => kafka.send(&mut for_kafka)?,
            None => for_kafka.for_each(drop),
        }
        if text.is_empty() { Ok(()) } else { print(&text) }
    }

    fn prepare(&mut self) -> Result<()> {
        self.kafka.as_mut().map_or(Ok(()), Sink::prepare)
    }

    fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.kafka.as_mut().map_or(Ok(()), |kafka| kafka.commit(commit))
    }

    fn close(&mut self) {
        self.kafka.iter_mut().for_each(Sink::close);
    }
}

/// Kafka's limits are for Kafka's outlets.
struct PartialGate {
    gate: Box<dyn Gate>,
    is_kafka: Vec<bool>,
}

impl Gate for PartialGate {
    fn admit(&mut self, message: &Outgoing<'_>) -> Result<()> {
        if self.is_kafka[usize::from(message.outlet)] { self.gate.admit(message) } else { Ok(()) }
    }
}
