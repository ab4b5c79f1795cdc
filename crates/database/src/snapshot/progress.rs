//! How far a table's snapshot has come, and whether the next scan resumes or repeats it.

use serde::{Deserialize, Serialize};
use waybill_core::Table;

/// The key of the last row that was delivered. It is stored in checkpoints.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    /// Identifies the sort order: the key's columns, types and collations. In another order, the
    /// key says nothing about which rows were delivered.
    pub order: String,
    /// The key's values, as text.
    pub key: Vec<String>,
}

/// The state of a table whose snapshot is not complete. It is stored in checkpoints.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TableProgress {
    /// The stream has delivered changes to the table, which a later view includes too.
    pub streamed: bool,
    /// The rows that the next scan reads may have been delivered before.
    pub repeats: bool,
    /// Where the next scan can resume.
    pub after: Option<Cursor>,
}

/// How to scan a table.
pub struct ScanPlan<F> {
    /// Selects the rows that are still to be delivered. None means all rows.
    pub filter: Option<F>,
    /// The rows may have been delivered before, so they carry the header `waybill.repeat`.
    pub repeats: bool,
}

impl TableProgress {
    /// The state of a table that is to be sent again from its first row.
    pub fn send_again() -> Self {
        Self { repeats: true, ..Self::default() }
    }

    /// Decides how to scan `table`, and logs that. `filter_after` makes the database's filter for
    /// the rows after a cursor, or returns None if the table no longer has the cursor's order.
    pub fn plan<F>(
        &self,
        table: &Table,
        filter_after: impl FnOnce(&Cursor) -> Option<F>,
    ) -> ScanPlan<F> {
        let filter = self.after.as_ref().and_then(filter_after);
        let starts_over = self.after.is_some() && filter.is_none();
        // With a key, a row replaces the changes that were streamed. With none, it duplicates them.
        let duplicates_stream = self.streamed && table.key.is_empty();
        let repeats = self.repeats || starts_over || duplicates_stream;
        if repeats {
            tracing::warn!(
                "rows of `{table}` may be sent a second time; they carry the header \
                 `waybill.repeat`"
            );
        } else if filter.is_some() {
            tracing::info!("resuming the snapshot of `{table}`");
        }
        ScanPlan { filter, repeats }
    }

    /// Records that a scan has delivered the rows up to `last`. `repeats` is from the scan's plan.
    /// With no cursor, as in a table with no order, the next scan starts over.
    pub fn advance(&mut self, last: Option<Cursor>, repeats: bool) {
        self.repeats = repeats || last.is_none();
        self.after = last;
    }
}
