//! What the servers say of a pipeline before it starts.

use std::collections::HashSet;
use std::sync::Arc;

use waybill_core::{Diagnostic, Result, Severity, Stop, Table, Withheld};
use waybill_database::Preflight;
use waybill_file::FileSource;
use waybill_kafka::source::KafkaSource;

use crate::commands::stored;
use crate::config::{Pipeline, Source};

#[derive(Default)]
pub struct Inspection {
    /// As far as they can be known beforehand.
    pub tables: Vec<Arc<Table>>,
    /// What is amiss in the sources, and between their tables and the scripts or the sinks.
    pub diagnostics: Vec<Diagnostic>,
}

/// What an earlier run has left, or none if the pipeline has not run.
type History = Option<Withheld>;

pub fn inspect(pipeline: &mut Pipeline, stop: &Stop) -> Result<Inspection> {
    inspect_with(pipeline, stop, |pipeline| history(pipeline, stop))
}

/// Goes on if the checkpoint cannot be read, so that a check lists the database's problems too.
pub fn inspect_for_check(pipeline: &mut Pipeline, stop: &Stop) -> Result<Inspection> {
    inspect_with(pipeline, stop, |pipeline| Ok(history(pipeline, stop).unwrap_or_default()))
}

fn history(pipeline: &Pipeline, stop: &Stop) -> Result<History> {
    let Some((index, database)) = pipeline.database() else { return Ok(None) };
    if pipeline.kafka.is_none() {
        // With no checkpoint, only a slot shows that the pipeline has run.
        return Ok(database.status(None, stop)?.retained_bytes.map(|_| Withheld::default()));
    }
    stored::position(pipeline, index, stop)?.map(|(_, json)| database.withheld(&json)).transpose()
}

fn inspect_with(
    pipeline: &mut Pipeline,
    stop: &Stop,
    read_history: impl Fn(&Pipeline) -> Result<History>,
) -> Result<Inspection> {
    let mut diagnostics = Vec::new();
    let mut known = pipeline
        .sources()
        .map(|source| tables_of(source, stop, &mut diagnostics))
        .collect::<Result<Vec<_>>>()?;
    // Reading the checkpoint takes time, so it is read only if it can matter.
    let depends_on_history =
        |diagnostics: &[Diagnostic]| diagnostics.iter().any(|it| it.is_error() && it.is_survivable);
    let has_exclusions = pipeline.encoders().any(|it| it.config.exclusions().next().is_some());
    let is_read = has_exclusions || depends_on_history(&diagnostics);
    let mut history = if is_read { read_history(pipeline)? } else { None };
    for Preflight { tables, uncaptured, .. } in known.iter_mut().flatten() {
        match &history {
            Some(withheld) => {
                for table in tables {
                    *table = withheld.with_former_names(Table::clone(table)).into();
                }
            }
            // Ahead of a first run, all that is amiss with these tables is listed at once.
            None => tables.append(uncaptured),
        }
    }
    let tables =
        Vec::from_iter(known.iter().flatten().flat_map(|found| found.tables.iter().cloned()));
    for encoder in pipeline.encoders().filter(|encoder| encoder.takes_rows) {
        encoder.config.withheld = history.clone().unwrap_or_default();
        if known.iter().all(Option::is_some) {
            diagnostics.extend(encoder.config.check(&tables));
        }
        if let Some((script, source)) = &mut encoder.script
            && let Some(found) = &known[*source]
        {
            diagnostics.extend(script.adopt(&found.tables));
        }
    }
    if !is_read && depends_on_history(&diagnostics) {
        history = read_history(pipeline)?;
    }
    if history.is_some() {
        for diagnostic in diagnostics.iter_mut().filter(|diagnostic| diagnostic.is_survivable) {
            diagnostic.severity = Severity::Warning;
        }
    }
    // One sink's settings can be at work in several places.
    let mut seen = HashSet::new();
    diagnostics.retain(|diagnostic| {
        seen.insert((
            diagnostic.message.clone(),
            diagnostic.span.as_ref().map(|span| span.bytes.clone()),
        ))
    });
    Ok(Inspection { tables, diagnostics })
}

/// None if only its records will tell.
fn tables_of(
    source: &Source,
    stop: &Stop,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Option<Preflight>> {
    match source {
        Source::Database(database, outbox) => {
            let mut found = database.preflight(stop)?;
            if let Some(outbox) = outbox {
                for tables in [&mut found.tables, &mut found.uncaptured] {
                    let outboxes = tables.extract_if(.., |table| outbox.is(table));
                    diagnostics.extend(outboxes.flat_map(|table| outbox.check(&table)));
                }
            }
            diagnostics.append(&mut found.diagnostics);
            return Ok(Some(found));
        }
        Source::File(settings) if let Some(table) = FileSource::inspect(settings)? => {
            return Ok(Some(Preflight { tables: vec![table], ..Preflight::default() }));
        }
        Source::Kafka { settings, .. } => diagnostics.extend(KafkaSource::inspect(settings)?),
        _ => {}
    }
    Ok(source.rows().is_none().then(Preflight::default))
}
