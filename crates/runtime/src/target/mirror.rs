//! What follows for a target table when its source changes in a way that the log leaves out.

use waybill_core::{BloomFilter, Entry, Record, Result, Table};
use waybill_database::backfill::row_hash;
use waybill_database::tables::{Cause, TableName};
use waybill_database::{Mirror, RepairJob, RepairOutcome, RepairSource};
use waybill_format::EncodingConfig;
use waybill_postgres::sink::SinkSettings;

use super::comparison::{Comparison, lasting_differences};

/// Sends a keyed table's rows again, and marks the table as drifted if its copy then still differs.
pub struct TargetMirror {
    pub sink: SinkSettings,
    pub config: EncodingConfig,
}

impl Mirror for TargetMirror {
    fn is_mirrored(&self, _: &TableName, cause: Cause) -> bool {
        cause != Cause::Truncate
    }

    fn has_keys(&self, table: &Table) -> bool {
        self.config.has_key(table)
    }

    fn sends_column(&self, table: &Table, column: usize) -> bool {
        self.config.reads_column(table, column)
    }

    fn repair(&self, job: &RepairJob, source: &mut dyn RepairSource) -> Result<RepairOutcome> {
        let cause = job.repair.cause;
        let table = source.describe(&job.table)?;
        let resends = self.has_keys(&table) && cause != Cause::Cascade && !job.lacks_old_rows;
        if resends {
            tracing::info!("sending `{table}` again, since {}", cause.description());
            let mut rows = BloomFilter::default();
            source.scan(&job.table, &mut |batch| {
                for entry in &batch.entries {
                    if let Entry::Record(Record::Change(change)) = entry
                        && let Some(row) = change.after
                    {
                        rows.insert(row_hash(&change.table, batch.values.row(row)));
                    }
                }
                Ok(())
            })?;
            source.send_rows(&rows, 0)?;
        }
        source.await_stream(None)?;
        let tables = [table];
        let (mut differences, _) = lasting_differences(|| {
            let mut comparison = Comparison::new(&self.sink, &self.config, &tables, source.stop())?;
            source.scan(&job.table, &mut |batch| comparison.add(batch))?;
            source.await_stream(None)?;
            comparison.scratch.differences()
        })?;
        let skipped_rows = !resends && job.repair.has_unsent_rows;
        differences.retain(|it| it.sides[1].is_some() || !(job.lacks_old_rows || skipped_rows));
        let drift = "its copy differs (fix: `waybill verify` lists the rows; to copy anew, empty the \
                     target's tables and run `waybill reset`)";
        Ok(RepairOutcome {
            drift: (!differences.is_empty()).then(|| drift.into()),
            skipped_rows: !resends,
        })
    }
}
