//! What the servers say of a pipeline before it starts.

use std::collections::HashSet;
use std::sync::Arc;

use waybill_core::{Problem, Result, Stop, Table};
use waybill_file::FileSource;
use waybill_kafka::source::KafkaSource;

use crate::config::{Pipeline, Source};

#[derive(Default)]
pub struct Inspection {
    /// As far as they can be known beforehand.
    pub tables: Vec<Arc<Table>>,
    /// What is amiss in the sources, and between their tables and the scripts or the sinks.
    pub problems: Vec<Problem>,
}

pub fn inspect(pipeline: &mut Pipeline, stop: &Stop) -> Result<Inspection> {
    let mut problems = Vec::new();
    let known = pipeline
        .sources()
        .map(|source| tables_of(source, stop, &mut problems))
        .collect::<Result<Vec<_>>>()?;
    let tables = Vec::from_iter(known.iter().flatten().flatten().cloned());
    for writing in pipeline.writings().filter(|writing| writing.takes_rows) {
        if known.iter().all(Option::is_some) {
            problems.extend(writing.layout.check(&tables));
        }
        if let Some((script, source)) = &mut writing.script
            && let Some(tables) = &known[*source]
        {
            problems.extend(script.adopt(tables));
        }
    }
    // One sink's settings can be at work in several places.
    let mut seen = HashSet::new();
    problems.retain(|problem| {
        seen.insert((
            problem.message.clone(),
            problem.place.as_ref().map(|place| place.bytes.clone()),
        ))
    });
    Ok(Inspection { tables, problems })
}

/// None if only its records will tell.
fn tables_of(
    source: &Source,
    stop: &Stop,
    problems: &mut Vec<Problem>,
) -> Result<Option<Vec<Arc<Table>>>> {
    match source {
        Source::Database(database, outbox) => {
            let (mut tables, found) = database.inspect(stop)?;
            if let Some(outbox) = outbox {
                problems.extend(
                    tables
                        .extract_if(.., |table| outbox.is(table))
                        .flat_map(|table| outbox.check(&table)),
                );
            }
            problems.extend(found);
            return Ok(Some(tables));
        }
        Source::File(settings) if let Some(table) = FileSource::inspect(settings)? => {
            return Ok(Some(vec![table]));
        }
        Source::Kafka { settings, .. } => problems.extend(KafkaSource::inspect(settings)?),
        _ => {}
    }
    Ok(source.rows().is_none().then(Vec::new))
}
