//! The checks against the servers that come before every run.

use std::collections::HashSet;
use std::sync::Arc;

use waybill_core::{Diagnostic, ExcludedColumns, Result, Severity, Stop, Table};
use waybill_database::Preflight;
use waybill_engine::OnBadRecord;
use waybill_engine::{Health, Retries};
use waybill_file::FileSource;
use waybill_kafka::source::KafkaSource;

use crate::checkpoint;
use crate::consistent::ConsistentSource;
use waybill_config::{Pipeline, Source};

#[derive(Default)]
pub struct Findings {
    /// The sources' tables, as far as they can be known before any record is read.
    pub tables: Vec<Arc<Table>>,
    /// The problems in the sources, and between their tables and the scripts or the sinks.
    pub diagnostics: Vec<Diagnostic>,
}

/// The excluded columns that earlier runs have tracked, or None if the pipeline has never run.
type History = Option<ExcludedColumns>;

/// Checks the sources, and their tables against the scripts and the sinks. It also tells the
/// encoders and scripts what it found, so it must be called before a pipeline is assembled.
pub fn run(pipeline: &mut Pipeline, stop: &Stop) -> Result<Findings> {
    run_with(pipeline, stop, |pipeline| history(pipeline, stop))
}

/// Like [`run`], but waits for servers that are unavailable, and reports each failure to `health`.
pub fn run_with_retries(pipeline: &mut Pipeline, health: &Health, stop: &Stop) -> Result<Findings> {
    let mut retries = Retries::default();
    loop {
        match run(pipeline, stop) {
            Ok(findings) => return Ok(findings),
            Err(error) => {
                health.failed(&error);
                retries.pause_after(error, stop)?;
            }
        }
    }
}

/// Like [`run`], but goes on if the checkpoint cannot be read, so that `waybill check` lists the
/// database's problems too.
pub fn run_for_check(pipeline: &mut Pipeline, stop: &Stop) -> Result<Findings> {
    run_with(pipeline, stop, |pipeline| Ok(history(pipeline, stop).unwrap_or_default()))
}

fn history(pipeline: &Pipeline, stop: &Stop) -> Result<History> {
    let Some((index, database)) = pipeline.database() else { return Ok(None) };
    if pipeline.kafka.is_none() && pipeline.postgres.is_none() {
        // With no checkpoint, only a slot shows that the pipeline has run.
        return Ok(database.status(None, stop)?.retained_bytes.map(|_| ExcludedColumns::default()));
    }
    checkpoint::read(pipeline, index, stop)?
        .map(|stored| stored.state.withheld.map_or_else(|| database.withheld(&stored.position), Ok))
        .transpose()
}

fn run_with(
    pipeline: &mut Pipeline,
    stop: &Stop,
    read_history: impl Fn(&Pipeline) -> Result<History>,
) -> Result<Findings> {
    let mut diagnostics = Vec::new();
    let mut outboxes = Vec::new();
    let mut known = pipeline
        .sources()
        .map(|source| {
            tables_of(source, pipeline.policy.on_bad_record, stop, &mut outboxes, &mut diagnostics)
        })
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
            // Before a first run these tables are checked too, to list all problems at once.
            None => tables.append(uncaptured),
        }
    }
    let tables =
        Vec::from_iter(known.iter().flatten().flat_map(|found| found.tables.iter().cloned()));
    for encoder in pipeline.encoders().filter(|encoder| encoder.takes_rows) {
        encoder.config.withheld = history.clone().unwrap_or_default();
        for table in outboxes.iter().filter(|table| encoder.config.masks_or_filters(table)) {
            let message = format!("masks and filters do not apply to the outbox table `{table}`");
            let fix =
                "narrow the entry of the sink's `tables`, and leave the column out of `outbox`";
            diagnostics.push(Diagnostic::error(message).fix(fix));
        }
        if known.iter().all(Option::is_some) {
            diagnostics.extend(encoder.config.check(&tables));
        }
        if let Some((script, source)) = &mut encoder.script
            && let Some(found) = &known[*source]
        {
            diagnostics.extend(script.bind_tables(&found.tables));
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
    // Several encoders can share one sink's settings, and so report the same problem.
    let mut seen = HashSet::new();
    diagnostics.retain(|diagnostic| {
        seen.insert((
            diagnostic.message.clone(),
            diagnostic.span.as_ref().map(|span| span.bytes.clone()),
        ))
    });
    Ok(Findings { tables, diagnostics })
}

/// The source's tables, or None if only its records will tell. An outbox table goes to `outboxes`.
fn tables_of(
    source: &Source,
    on_bad_record: OnBadRecord,
    stop: &Stop,
    outboxes: &mut Vec<Arc<Table>>,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<Option<Preflight>> {
    match source {
        Source::Database(database, outbox) => {
            let mut found = database.preflight(stop)?;
            if let Some(outbox) = outbox {
                for tables in [&mut found.tables, &mut found.uncaptured] {
                    outboxes.extend(tables.extract_if(.., |table| outbox.is(table)));
                }
                diagnostics.extend(outboxes.iter().flat_map(|table| outbox.check(table)));
            }
            diagnostics.append(&mut found.diagnostics);
            return Ok(Some(found));
        }
        Source::File(settings) => {
            let skips_bad_records = on_bad_record == OnBadRecord::DeadLetter;
            let tables = FileSource::preflight(settings, skips_bad_records, stop)?;
            return Ok(tables.map(|tables| Preflight { tables, ..Preflight::default() }));
        }
        Source::Consistent(settings) => {
            let tables = ConsistentSource::preflight(settings, stop, diagnostics)?;
            return Ok(tables.map(|tables| Preflight { tables, ..Preflight::default() }));
        }
        Source::Kafka { settings, .. } => diagnostics.extend(KafkaSource::preflight(settings)?),
        _ => {}
    }
    Ok(source.rows().is_none().then(Preflight::default))
}
