//! Turning a snapshot's rows into records.

use std::sync::Arc;

use waybill_core::{
    Batch, Change, Header, Op, ReadProgress, Reading, RowRef, SnapshotMark, Superseded, Table,
    Transaction,
};

use crate::change_record;

/// A row whose values are in the batch.
pub struct SnapshotRow<'a> {
    pub table: &'a Arc<Table>,
    pub values: RowRef,
    /// The row may have been delivered before, as the scan's [`ScanPlan`](super::ScanPlan) says.
    pub repeats: bool,
    /// The index of a column whose bytes are not valid text, if there is one.
    pub bad_column: Option<usize>,
}

/// Numbers and counts the rows of one snapshot, and marks the first and last of each table.
pub struct SnapshotRows {
    transaction: Arc<Transaction>,
    progress: ReadProgress,
    /// The next row's mark, unless that row turns out to be a last one.
    next_mark: SnapshotMark,
}

impl SnapshotRows {
    /// All the rows will belong to `transaction`.
    pub fn new(transaction: Transaction, estimated_rows: u64) -> Self {
        let progress = ReadProgress {
            reading: Reading::Snapshot,
            name: String::new(),
            done: 0,
            total: estimated_rows,
            finished: false,
        };
        Self { transaction: Arc::new(transaction), progress, next_mark: SnapshotMark::First }
    }

    /// Sets the table that the progress report names.
    pub fn set_current_table(&mut self, name: String) {
        self.progress.name = name;
    }

    /// Appends `row`. The caller must read one row ahead: `next` is the table of the row that
    /// follows, or None at the end of the snapshot.
    #[inline]
    pub fn push(&mut self, batch: &mut Batch, row: SnapshotRow<'_>, next: Option<&Table>) {
        let ends_table = next.is_none_or(|next| next.id != row.table.id);
        let mark = match next {
            None => SnapshotMark::Last,
            Some(_) if ends_table && self.next_mark != SnapshotMark::First => {
                SnapshotMark::LastOfTable
            }
            Some(_) => self.next_mark,
        };
        self.next_mark = if ends_table { SnapshotMark::FirstOfTable } else { SnapshotMark::Within };
        self.progress.done += 1;
        let change = Change {
            table: row.table.clone(),
            transaction: self.transaction.clone(),
            op: Op::Read(mark),
            ordinal: self.progress.done,
            log_position: self.transaction.log_position,
            log_row: 0,
            before: None,
            after: Some(row.values),
            superseded: Superseded::default(),
            headers: if row.repeats { vec![Header::repeat()] } else { Vec::new() },
            location: None,
        };
        batch.push(change_record(change, row.bad_column, &batch.values));
    }

    /// Adds a progress report to `batch`.
    pub fn report(&self, batch: &mut Batch, finished: bool) {
        batch.progress = Some(ReadProgress { finished, ..self.progress.clone() });
    }
}
