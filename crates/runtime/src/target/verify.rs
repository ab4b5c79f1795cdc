//! `waybill verify` for a PostgreSQL sink: comparing the source's tables with the target's.

use std::sync::Arc;

use waybill_config::Pipeline;
use waybill_core::{Batch, Diagnostic, Entry, Flow, Result, Resume, Stop, Table};
use waybill_postgres::sink::Difference;

use super::comparison::{Comparison, lasting_differences};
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
    let Some(((index, database), sink)) = pipeline.database().zip(pipeline.postgres.as_ref())
    else {
        return Err(
            Diagnostic::error("only a database's tables can be compared with the target").into()
        );
    };
    let mut summary = TargetSummary::default();
    // The target must first get any tables and columns that it lacks.
    wait_until_caught_up(pipeline, index, &**database, stop)?;
    let (differences, changing) = lasting_differences(|| {
        let mut comparison =
            Comparison::new(sink, &pipeline.outputs[0].encoder.config, tables, stop)?;
        let mut source = database.scan();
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
        wait_until_caught_up(pipeline, index, &**database, stop)?;
        summary.tables = comparison.scratch.table_count();
        (summary.rows, summary.not_compared) = (comparison.rows, comparison.bad_rows);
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
