//! A pipeline's checkpoint, seen from outside.

use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_core::{Diagnostic, Result, Stop};
use waybill_engine::{Checkpoint, Merged};
use waybill_kafka::KafkaSink;

use crate::config::Pipeline;
use crate::report::{self, Failure};
use waybill_database::Database;

/// The number of commits, and this source's position.
pub fn position(
    pipeline: &Pipeline,
    source: usize,
    stop: &Stop,
) -> Result<Option<(u64, Box<RawValue>)>> {
    let Some(bytes) =
        pipeline.kafka.clone().map_or(Ok(None), |settings| KafkaSink::new(settings).peek(stop))?
    else {
        return Ok(None);
    };
    let Checkpoint { batch, source: position, .. } = Checkpoint::parse(&bytes)?;
    if pipeline.sources().count() == 1 {
        return Ok(Some((batch, position)));
    }
    Ok(Merged::position_of(&position, &pipeline.vertices[source].name)
        .map(|position| (batch, position)))
}

/// The database's index among the sources, the database, and the sink.
pub fn ends(pipeline: &Pipeline) -> Result<(usize, Arc<dyn Database>, KafkaSink), Failure> {
    let both = pipeline
        .database()
        .zip(pipeline.kafka.clone())
        .map(|((index, database), kafka)| (index, database.clone(), KafkaSink::new(kafka)));
    both.ok_or_else(|| {
        report::mistake(Diagnostic::error(
            "this command is for a pipeline from a database to Kafka",
        ))
    })
}
