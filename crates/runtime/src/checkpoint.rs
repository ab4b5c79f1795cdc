//! Reading a pipeline's checkpoint without disturbing an instance that may be running.

use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_config::Pipeline;
use waybill_core::{Diagnostic, Error, Result, StateEntries, Stop};
use waybill_database::Database;
use waybill_database::tables::StoredState;
use waybill_engine::{Checkpoint, Merged};
use waybill_kafka::{KafkaSink, SinkSettings};

/// One source's part of the checkpoint.
pub struct StoredPosition {
    /// The number of commits that the pipeline has made.
    pub commits: u64,
    /// A large transaction after the position is partly committed.
    pub is_split: bool,
    pub position: Box<RawValue>,
    /// The state entries, if the source is a database.
    pub state: StoredState,
    /// The position of all the pipeline's sources.
    whole: Box<RawValue>,
}

impl StoredPosition {
    /// The next checkpoint, in which this source is at `position`.
    pub(crate) fn successor(
        &self,
        pipeline: &Pipeline,
        source: usize,
        position: Box<RawValue>,
    ) -> Result<Vec<u8>> {
        let whole = if pipeline.sources().count() == 1 {
            Ok(position)
        } else {
            Merged::with_position(&self.whole, &pipeline.vertices[source].name, position)
        };
        whole
            .and_then(|whole| serde_json::to_vec(&Checkpoint::new(self.commits + 1, whole, None)))
            .map_err(|error| {
                Error::stop(format!("the checkpoint cannot be written as JSON: {error}"))
            })
    }
}

/// The stored position of the source with this index, or None if it has none.
pub fn read(pipeline: &Pipeline, source: usize, stop: &Stop) -> Result<Option<StoredPosition>> {
    let is_database = pipeline.database().is_some_and(|(index, _)| index == source);
    let stored = match (pipeline.kafka.clone().map(KafkaSink::new), &pipeline.postgres) {
        (Some(sink), _) if is_database => sink.read_state(stop)?,
        (Some(sink), _) => {
            StateEntries { checkpoint: sink.read_checkpoint(stop)?, entries: Vec::new() }
        }
        (None, Some(target)) => target.read(stop)?,
        (None, None) => return Ok(None),
    };
    let state = StoredState::read(&mut |prefix| Ok(stored.with_prefix(prefix)))?;
    let Some(bytes) = stored.checkpoint else { return Ok(None) };
    let Checkpoint { batch: commits, source: whole, split, .. } = Checkpoint::parse(&bytes)?;
    let position = if pipeline.sources().count() == 1 {
        Some(whole.clone())
    } else {
        Merged::position_of(&whole, &pipeline.vertices[source].name)
    };
    Ok(position.map(|position| StoredPosition {
        commits,
        is_split: split.is_some(),
        position,
        state,
        whole,
    }))
}

/// The two ends of a pipeline from a database to Kafka, which some commands need.
pub struct Endpoints {
    /// The database's index among the sources.
    pub source: usize,
    pub database: Arc<dyn Database>,
    pub kafka: SinkSettings,
}

impl Endpoints {
    pub fn of(pipeline: &Pipeline) -> Result<Self, Diagnostic> {
        match (pipeline.database(), &pipeline.kafka) {
            (Some((source, database)), Some(kafka)) => {
                Ok(Self { source, database: database.clone(), kafka: kafka.clone() })
            }
            _ => Err(Diagnostic::error("this command is for a pipeline from a database to Kafka")),
        }
    }
}
