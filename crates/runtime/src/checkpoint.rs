//! Reading a pipeline's checkpoint without disturbing an instance that may be running.

use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_config::Pipeline;
use waybill_core::{Diagnostic, Result, Stop};
use waybill_database::Database;
use waybill_engine::{Checkpoint, Merged};
use waybill_kafka::{KafkaSink, SinkSettings};

/// One source's part of the checkpoint.
pub struct StoredPosition {
    /// The number of commits that the pipeline has made.
    pub commits: u64,
    pub position: Box<RawValue>,
}

/// The stored position of the source with this index, or None if it has none.
pub fn read(pipeline: &Pipeline, source: usize, stop: &Stop) -> Result<Option<StoredPosition>> {
    let Some(settings) = pipeline.kafka.clone() else { return Ok(None) };
    let Some(bytes) = KafkaSink::new(settings).read_checkpoint(stop)? else { return Ok(None) };
    let Checkpoint { batch: commits, source: whole, .. } = Checkpoint::parse(&bytes)?;
    let position = if pipeline.sources().count() == 1 {
        Some(whole)
    } else {
        Merged::position_of(&whole, &pipeline.vertices[source].name)
    };
    Ok(position.map(|position| StoredPosition { commits, position }))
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
