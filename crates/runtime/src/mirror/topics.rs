//! A pipeline's topics as the [`Mirror`] of its database: which sinks a repair concerns, and how.

use std::sync::Arc;

use waybill_config::{Pipeline, Source};
use waybill_core::{Result, Table, TablePattern};
use waybill_database::tables::{Cause, TableName};
use waybill_database::{Mirror, RepairJob, RepairOutcome, RepairSource};
use waybill_format::EncodingConfig;

use waybill_kafka::{Client, TopicScanner};

use super::MirroredOutput;
use super::policy::{Policy, follows};
use super::repair::{Repair, kept_truncated_rows};

pub struct Topics {
    client: Client,
    outputs: Vec<MirroredOutput>,
    outbox: Option<TablePattern>,
    fetches_large_values: bool,
    /// Rows also go somewhere else than to Kafka.
    has_other_sinks: bool,
    dead_letter_sink: EncodingConfig,
}

impl Topics {
    /// None unless the pipeline carries a database's rows to Kafka.
    pub fn of(pipeline: &Pipeline, tables: &[Arc<Table>]) -> Option<Self> {
        let (index, database) = pipeline.database()?;
        let Some(Source::Database(_, outbox)) = pipeline.sources().nth(index) else { return None };
        let outputs = MirroredOutput::all(pipeline, tables);
        Some(Self {
            client: pipeline.kafka.as_ref()?.client.clone(),
            has_other_sinks: outputs.len() < pipeline.vertices[index].edges.len(),
            outputs,
            outbox: outbox.as_ref().map(|outbox| outbox.table.value.clone()),
            fetches_large_values: database.sends_whole_rows(),
            dead_letter_sink: pipeline.outputs[pipeline.dead_letter_output()]
                .encoder
                .config
                .clone(),
        })
    }

    fn is_outbox(&self, schema: &str, table: &str) -> bool {
        self.outbox.as_ref().is_some_and(|outbox| outbox.matches(schema, table))
    }

    fn repair_output(
        &self,
        output: &MirroredOutput,
        job: &RepairJob,
        source: &mut dyn RepairSource,
    ) -> Result<RepairOutcome> {
        let is_mirrored_anywhere = self.outputs.iter().any(|output| output.mirrors(&job.table));
        let Some(policy) = Policy::of(job, output, is_mirrored_anywhere) else {
            return Ok(RepairOutcome::default());
        };
        if job.repair.cause == Cause::Truncate && !policy.deletes && !job.repair.is_requested {
            return Ok(RepairOutcome {
                drift: Some(kept_truncated_rows(&job.table)),
                skipped_rows: false,
            });
        }
        let index = match &output.index {
            Ok(index) => *index,
            Err(reason) => {
                let drift = policy.is_mirrored.then(|| format!("it cannot be repaired: {reason}"));
                return Ok(RepairOutcome { drift, skipped_rows: true });
            }
        };
        let scanner = &TopicScanner::new(&self.client)?;
        let needs_whole_records = self.fetches_large_values;
        let (output, dead_letter_sink) = (output.clone(), &self.dead_letter_sink);
        Repair {
            job,
            output,
            index,
            scanner,
            source,
            policy,
            needs_whole_records,
            dead_letter_sink,
        }
        .run()
    }
}

impl Mirror for Topics {
    fn is_mirrored(&self, table: &TableName, cause: Cause) -> bool {
        !self.is_outbox(&table.schema, &table.table)
            && self.outputs.iter().any(|output| follows(output, table, cause))
    }

    fn has_keys(&self, table: &Table) -> bool {
        !self.is_outbox(&table.schema, &table.name)
            && self.outputs.iter().any(|output| output.has_keys(table))
    }

    fn sends_column(&self, table: &Table, column: usize) -> bool {
        self.has_other_sinks
            || self.outputs.iter().any(|output| output.config.reads_column(table, column))
    }

    fn repair(&self, job: &RepairJob, source: &mut dyn RepairSource) -> Result<RepairOutcome> {
        let RepairJob { table, repair, .. } = job;
        if self.is_outbox(&table.schema, &table.table) {
            let is_gap = repair.cause == Cause::Gap;
            let lost = "the messages of an outbox cannot be compared (fix: `waybill snapshot` sends \
                        those that are still in it)";
            return Ok(RepairOutcome { drift: is_gap.then(|| lost.into()), skipped_rows: false });
        }
        if repair.cause != Cause::Cascade {
            tracing::info!(
                "comparing `{table}` with its topic, since {}",
                repair.cause.description()
            );
        }
        let mut outcome = RepairOutcome::default();
        for output in &self.outputs {
            let RepairOutcome { drift, skipped_rows } = self.repair_output(output, job, source)?;
            outcome.drift = outcome.drift.or(drift);
            outcome.skipped_rows |= skipped_rows;
        }
        Ok(outcome)
    }
}
