//! Row changes that await their turn to be applied together.

use std::ops::Range;
use std::sync::Arc;

use waybill_core::row_messages::{READ, TRUNCATE};

use super::target::Target;

/// A window of this size is applied at once, which bounds the sink's memory.
const FULL_BYTES: usize = 2 << 20;
/// One statement holds a window's tables, and can have only 65,535 parameters.
const MAX_COLUMNS: usize = 10_000;

/// Where a change's old and new rows are in the window's text.
type Rows = [Option<Range<usize>>; 2];

/// Changes in the source's order. Each table has one shape in it, and either all of the changes are
/// truncates or none is.
#[derive(Default)]
pub struct Window {
    pub targets: Vec<Arc<Target>>,
    changes: Vec<(usize, u8, Rows)>,
    text: String,
}

#[derive(Clone, Copy)]
pub struct Change<'a> {
    /// The index of the table in [`Window::targets`].
    pub table: usize,
    /// One of the letters of [`waybill_core::row_messages`].
    pub op: u8,
    pub old: Option<&'a str>,
    pub new: Option<&'a str>,
}

impl Window {
    /// Adds a change, or returns false if the window must be applied first.
    pub fn try_add(&mut self, target: &Arc<Target>, op: u8, rows: [Option<&str>; 2]) -> bool {
        let size = self.text.len() + self.changes.len() * 64;
        let is_other_kind = |(_, first, _): &(_, u8, _)| (*first == TRUNCATE) != (op == TRUNCATE);
        if size >= FULL_BYTES || self.changes.first().is_some_and(is_other_kind) {
            return false;
        }
        let table = match self.targets.iter().rposition(|it| Arc::ptr_eq(it, target)) {
            Some(table) => table,
            None if self.targets.iter().any(|it| it.name == target.name)
                || self.targets.iter().map(|it| it.columns.len()).sum::<usize>() > MAX_COLUMNS =>
            {
                return false;
            }
            None => {
                self.targets.push(target.clone());
                self.targets.len() - 1
            }
        };
        let mut store = |row: &str| {
            self.text.push_str(row);
            self.text.len() - row.len()..self.text.len()
        };
        let rows = rows.map(|row| row.map(&mut store));
        self.changes.push((table, op, rows));
        true
    }

    pub fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        self.changes.iter().map(|(table, op, rows)| {
            let [old, new] = rows.clone().map(|range| range.map(|range| &self.text[range]));
            Change { table: *table, op: *op, old, new }
        })
    }

    /// Whether some rows are a snapshot's, which come in no order that a foreign key accepts.
    pub fn has_snapshot_rows(&self) -> bool {
        self.changes.iter().any(|(_, op, _)| *op == READ)
    }
}
