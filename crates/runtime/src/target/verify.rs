//! `waybill verify` for a PostgreSQL sink: comparing the source's tables or topics with the target's tables.

use std::sync::Arc;
use std::time::{Duration, Instant};

use waybill_config::{ConsistentSettings, Pipeline, Source};
use waybill_core::{Batch, Diagnostic, Entry, Flow, Result, Resume, Stop, Table};
use waybill_kafka::order::{ReadPosition, Upstream};
use waybill_postgres::sink::Difference;

use super::comparison::{Comparison, lasting_differences};
use crate::checkpoint;
use crate::consistent::ConsistentSource;
use crate::verify::wait_until_caught_up;

#[derive(Default)]
pub struct TargetSummary {
    pub tables: usize,
    pub rows: u64,
    /// A line for each row that differs.
    pub differences: Vec<String>,
    /// The rows that the sink cannot encode, or that changed during both comparisons.
    pub not_compared: u64,
}

pub fn verify(pipeline: &Pipeline, tables: &[Arc<Table>], stop: &Stop) -> Result<TargetSummary> {
    let (Some(sink), Some(origin)) = (&pipeline.postgres, pipeline.sources().next()) else {
        return Err(
            Diagnostic::error("this command is for a pipeline with a `postgres` sink").into()
        );
    };
    let mut summary = TargetSummary::default();
    // The target must first get any tables and columns that it lacks.
    wait_for_target(pipeline, origin, stop)?;
    let (differences, changing) = lasting_differences(|| {
        let mut source = scan(origin)?;
        let mut comparison =
            Comparison::new(sink, &pipeline.outputs[0].encoder.config, tables, stop)?;
        source.lease(stop)?;
        source.open(Resume::Untracked)?;
        let (mut batch, mut flow) = (Batch::default(), Flow::Backlog);
        while flow != Flow::Finished {
            batch.clear();
            flow = source.read(&mut batch)?;
            comparison.add(&batch)?;
            for entry in &batch.entries {
                if let Entry::Commit(position) = entry {
                    position.clone().confirm();
                }
            }
        }
        source.close();
        wait_for_target(pipeline, origin, stop)?;
        summary.tables = comparison.scratch.table_count();
        (summary.rows, summary.not_compared) =
            (comparison.scratch.row_count()?, comparison.bad_rows);
        comparison.scratch.differences()
    })?;
    let line = |Difference { table, key, sides }| {
        let kind = match sides {
            [Some(_), None] => "missing",
            [None, _] => "extra",
            _ => "different",
        };
        format!("{kind:10} {table} {key}").replace(char::is_control, "\u{FFFD}")
    };
    summary.differences = differences.into_iter().map(line).collect();
    summary.not_compared += changing;
    Ok(summary)
}

/// A source that gives all rows again, and then ends.
fn scan(source: &Source) -> Result<Box<dyn waybill_core::Source>> {
    match source {
        Source::Database(database, _) => Ok(database.scan()),
        Source::Consistent(settings) => {
            let mut settings = ConsistentSettings::clone(settings);
            (settings.reader.starts_at_end, settings.reader.until_caught_up) = (false, true);
            Ok(Box::new(ConsistentSource::new(settings)))
        }
        _ => Err(Diagnostic::error(
            "only a database or a pipeline's topics can be compared with the target",
        )
        .into()),
    }
}

/// Waits until the target has all that the source has now, or until its pipeline seems to be stopped.
fn wait_for_target(pipeline: &Pipeline, source: &Source, stop: &Stop) -> Result<()> {
    const POLL: Duration = Duration::from_millis(200);
    const MAX_STANDSTILL: Duration = Duration::from_secs(20);
    let settings = match source {
        Source::Database(database, _) => {
            return wait_until_caught_up(pipeline, 0, &**database, stop);
        }
        Source::Consistent(settings) => &settings.reader,
        _ => return Ok(()),
    };
    let upstream = Upstream::read(&settings.client, &settings.pipeline, stop)??;
    let (mut order, mut moved) = (0, Instant::now());
    while upstream.records_after(order) > 0 {
        let stored = checkpoint::read(pipeline, 0, stop)?;
        let position = stored.map(|it| ReadPosition::parse(&it.position, &settings.pipeline));
        let now = position.transpose()?.map_or(0, |position| position.order);
        if std::mem::replace(&mut order, now) != now {
            moved = Instant::now();
        } else if moved.elapsed() > MAX_STANDSTILL {
            tracing::warn!(
                "the pipeline is not moving, so what it has yet to apply shows as differences"
            );
            break;
        } else {
            stop.sleep(POLL)?;
        }
    }
    Ok(())
}
