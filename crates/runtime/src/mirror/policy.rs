//! What a repair may do to one sink's topic.

use waybill_database::RepairJob;
use waybill_database::tables::{Cause, TableName};
use waybill_format::OnTruncate;

use super::MirroredOutput;

#[derive(Clone, Copy)]
pub struct Policy {
    /// The topic is meant to equal the table, so a difference that is left is drift.
    pub is_mirrored: bool,
    pub sends_missing: bool,
    pub sends_different: bool,
    pub deletes: bool,
}

/// Whether the output's topic is meant to equal the table after `cause`. With `truncate: record`,
/// consumers empty their own copies.
pub fn follows(output: &MirroredOutput, table: &TableName, cause: Cause) -> bool {
    let is_announced = cause == Cause::Truncate && output.config.truncate == OnTruncate::Record;
    output.mirrors(table) && !is_announced
}

impl Policy {
    /// None if the repair does not concern the output. `is_mirrored_anywhere` says whether any
    /// sink's topic is meant to equal the table.
    pub fn of(
        job: &RepairJob,
        output: &MirroredOutput,
        is_mirrored_anywhere: bool,
    ) -> Option<Self> {
        let repair = job.repair;
        if repair.dead_letters_since.is_some() {
            let sends_different = !job.is_insert_only;
            return Some(Self {
                is_mirrored: false,
                sends_missing: true,
                sends_different,
                deletes: false,
            });
        }
        let is_mirrored = follows(output, &job.table, repair.cause) && !job.is_insert_only;
        // A sink that keeps history still gets the rows that it has never had.
        if !is_mirrored && !repair.is_requested && !repair.has_unsent_rows {
            return None;
        }
        let keeps_truncated_rows = job.was_truncated
            && matches!(output.config.truncate, OnTruncate::Log | OnTruncate::Halt)
            && !repair.is_named
            && repair.cause != Cause::Request;
        // Naming a table overrides `mirror: false`, unless the request may be meant for another sink.
        let is_overridden = repair.is_named && !is_mirrored_anywhere && !job.is_insert_only;
        Some(Self {
            is_mirrored,
            sends_missing: !job.lacks_old_rows || repair.is_named || repair.has_unsent_rows,
            sends_different: !job.is_insert_only,
            deletes: (is_mirrored && !keeps_truncated_rows) || is_overridden,
        })
    }
}
