//! Numaflow's generator: made-up messages at a steady rate, for trying a pipeline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use serde_json::value::RawValue;
use waybill_config::GeneratorSettings;
use waybill_core::calendar::now_micros;
use waybill_core::{
    Batch, Error, Flow, Lease, Message, Position, Record, RecordLocation, Result, Resume, Source,
    Stop, Unit,
};

/// The longest that a read blocks, so that a stop is noticed.
const MAX_WAIT: Duration = Duration::from_millis(20);
/// The generator's part of the checkpoint. It has no position.
const CHECKPOINT: &str = r#"{"generator":{}}"#;
/// The `msgSize` of a message with no padding.
const BARE_SIZE: usize = 8;

pub struct Generator {
    settings: GeneratorSettings,
    /// The number of messages made so far.
    made: u64,
    /// The number of messages that this period still needs.
    owed: u64,
    next_period: Instant,
    last_id: i64,
}

impl Generator {
    pub fn new(settings: GeneratorSettings) -> Self {
        Self {
            owed: settings.count,
            next_period: Instant::now() + settings.period,
            settings,
            made: 0,
            last_id: 0,
        }
    }

    fn message(&mut self) -> Message {
        let GeneratorSettings { name, keys, size, value, blob, jitter, .. } = &self.settings;
        let now = now_micros();
        let time = now - fastrand::i64(0..=jitter.as_micros() as i64);
        self.last_id = (self.last_id + 1).max(now * 1000);
        let payload = blob.clone().unwrap_or_else(|| {
            let value = value.unwrap_or(time as u64 * 1000);
            let mut object = json!({"id": format!("{}-0", self.last_id), "value": value});
            if *size > BARE_SIZE {
                object["padding"] = (BARE_SIZE..*size).map(|_| fastrand::u8(..)).collect();
            }
            object.to_string().into()
        });
        let key = self.made.checked_rem(*keys).map(|number| format!("key-{number}").into());
        self.made += 1;
        Message {
            key,
            value: Some(payload),
            time,
            location: Some(RecordLocation::new(name, Unit::Message, self.made)),
            ..Message::default()
        }
    }
}

impl Source for Generator {
    fn lease(&mut self, _: &Stop) -> Result<Lease> {
        Ok(Lease::NotOffered)
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        if matches!(resume, Resume::From(json) if json.get() != CHECKPOINT) {
            return Err(Error::foreign_checkpoint("a generator"));
        }
        self.next_period = Instant::now() + self.settings.period;
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        if self.owed == 0 && !self.settings.until_caught_up {
            std::thread::sleep(
                self.next_period.saturating_duration_since(Instant::now()).min(MAX_WAIT),
            );
            if self.next_period <= Instant::now() {
                // Periods that were missed because the sink was slow are skipped.
                self.next_period = (self.next_period + self.settings.period).max(Instant::now());
                self.owed = self.settings.count;
            }
        }
        while self.owed > 0 && !batch.is_full() {
            batch.push(Record::Message(self.message()));
            self.owed -= 1;
        }
        if !batch.entries.is_empty() {
            batch.commit(Arc::new(NoPosition));
        }
        Ok(match self.owed {
            0 if self.settings.until_caught_up => Flow::Finished,
            0 => Flow::Live,
            _ => Flow::Backlog,
        })
    }

    fn close(&mut self) {}
}

struct NoPosition;

impl Position for NoPosition {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        RawValue::from_string(CHECKPOINT.into())
    }

    fn confirm(self: Arc<Self>) {}
}
