//! `waybill dead-letters`: listing a pipeline's dead letters, and sending them again.
//!
//! A row is not sent from its dead letter, which could overwrite a newer change. The pipeline reads
//! it from its table, by a repair of the dead letters' keys alone. A message goes through a second
//! instance of the pipeline, whose source is the dead-letter topic. That instance's checkpoint says
//! which dead letters have been dealt with, so each is sent once.

mod letter;
mod remedy;
mod source;

use std::collections::BTreeMap;
use std::sync::Arc;

use waybill_config::Pipeline;
use waybill_core::{Diagnostic, Error, Result, Stop, Table};
use waybill_database::tables::TableName;
use waybill_engine::{Checkpoint, Metrics, OnBadRecord};
use waybill_kafka::{Extent, KafkaSink, SinkSettings, TopicScanner};

pub use self::letter::Letter;
pub(crate) use self::letter::read as read_letters;
use self::remedy::{Remedies, Remedy};
use self::source::LetterSource;
use crate::assembly::assemble_with_source;
use crate::checkpoint::Endpoints;
use crate::request::Requester;
use crate::sinks::Print;

/// The name of the instance that sends dead letters again. `--instance` takes no such name.
const INSTANCE: &str = "_dead-letters";

/// By partition, the offset of the first dead letter that has not been dealt with. This is stored
/// data: every later release must read it.
type Offsets = BTreeMap<i32, i64>;

/// A pipeline's dead letters, as they were when it was made.
pub struct DeadLetters {
    /// The settings of the instance that sends them again.
    kafka: SinkSettings,
    scanner: TopicScanner,
    extents: Vec<Extent>,
    dealt_with: Offsets,
}

/// What [`DeadLetters::resend`] did.
#[derive(Default)]
pub struct Resent {
    /// The rows that the pipeline was asked to send.
    pub rows: u64,
    pub messages: u64,
    /// Of `messages`, those that became dead letters again.
    pub rejected: u64,
    pub discarded: u64,
}

/// Fails unless the pipeline keeps its dead letters in Kafka.
pub fn check_has_topic(pipeline: &Pipeline) -> Result<&SinkSettings, Diagnostic> {
    pipeline.kafka.as_ref().ok_or_else(|| Diagnostic::error("only a Kafka sink keeps dead letters"))
}

impl DeadLetters {
    pub fn of(pipeline: &Pipeline, stop: &Stop) -> Result<Self> {
        let kafka =
            SinkSettings { instance: Some(INSTANCE.into()), ..check_has_topic(pipeline)?.clone() };
        let scanner = TopicScanner::new(&kafka.client)?;
        let topic =
            &pipeline.outputs[pipeline.dead_letter_output()].encoder.config.dead_letter_topic;
        let extents = scanner.extents(std::slice::from_ref(topic))?;
        let dealt_with = match KafkaSink::new(kafka.clone()).read_checkpoint(stop)? {
            Some(stored) => source::parse(&Checkpoint::parse(&stored)?.source)?,
            None => Offsets::new(),
        };
        Ok(Self { kafka, scanner, extents, dealt_with })
    }

    /// Calls `visit` with each dead letter that has not been dealt with, or with `all` of them.
    pub fn list(
        &self,
        all: bool,
        stop: &Stop,
        visit: &mut dyn FnMut(Letter) -> Result<()>,
    ) -> Result<()> {
        let extents =
            if all { self.extents.clone() } else { source::after(&self.extents, &self.dealt_with) };
        letter::read(&self.scanner, &extents, stop, visit)
    }

    /// Deals with the dead letters: sends them again if `resends`, and passes over the rest if
    /// `discards`. `tables` are from the pipeline's preflight.
    pub fn resend(
        self,
        mut pipeline: Pipeline,
        tables: &[Arc<Table>],
        [resends, discards]: [bool; 2],
        print: Print,
        stop: &Stop,
    ) -> Result<Resent> {
        let remedies = resends.then(|| Remedies::of(&pipeline, tables));
        let mut resent = Resent::default();
        let mut row_tables = BTreeMap::<TableName, i64>::new();
        self.list(false, stop, &mut |letter| {
            match remedies.as_ref().map(|remedies| remedies.remedy(&letter)) {
                Some(Ok(Remedy::Row(table))) => {
                    let oldest = row_tables.entry(table).or_insert(i64::MAX);
                    *oldest = letter.time_millis.min(*oldest);
                    resent.rows += 1;
                }
                Some(Ok(Remedy::Message(_) | Remedy::KafkaRecord(_))) => resent.messages += 1,
                Some(Err(fix)) if !discards => {
                    let (partition, offset) = letter.place;
                    let message = format!(
                        "the dead letter at offset {offset} of partition {partition} cannot be \
                         sent again, so nothing was sent"
                    );
                    let fix = format!("{fix}; then add --discard, to pass over it");
                    return Err(Error::stop(message).fix(fix));
                }
                None | Some(Err(_)) => resent.discarded += 1,
            }
            Ok(())
        })?;
        if !row_tables.is_empty() {
            Requester::new(&pipeline, &Endpoints::of(&pipeline)?, stop)?
                .resend_rows(&row_tables)?;
        }
        if resent.rows + resent.messages + resent.discarded == 0 {
            return Ok(resent);
        }
        pipeline.kafka = Some(self.kafka);
        pipeline.policy.on_bad_record = OnBadRecord::DeadLetter;
        for encoder in pipeline.encoders() {
            encoder.config.heartbeat = None;
        }
        let source = Box::new(LetterSource::new(self.scanner, self.extents, remedies));
        let metrics = Metrics::default();
        assemble_with_source(pipeline, source, tables, print, stop)?.run(stop, &metrics)?;
        stop.check()?;
        Ok(Resent { rejected: metrics.dead_letters.get(), ..resent })
    }
}
