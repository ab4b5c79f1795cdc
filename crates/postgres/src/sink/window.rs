//! Row changes that await their turn to be applied together.

use std::ops::Range;
use std::sync::Arc;

use waybill_core::row_messages::TRUNCATE;
use waybill_core::{Error, MessageRef, Result};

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
    /// Some rows are of a snapshot or a catch-up, which come in no order that a constraint accepts.
    pub is_unordered: bool,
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
    /// Adds a message's change. Returns the window as it was, if that must be applied first.
    pub fn add(&mut self, target: &Arc<Target>, message: &MessageRef<'_>) -> Result<Option<Self>> {
        let (&op, old) = message.key.and_then(<[u8]>::split_first).ok_or_else(malformed)?;
        let text = |row| Option::map(row, str::from_utf8).transpose().map_err(|_| malformed());
        let rows = [text(old.get(1..))?, text(message.value)?];
        rows[1].map(|new| target.check_fit(new)).transpose()?;
        let mut full = None;
        while !self.try_add(target, op, rows) {
            full = Some(std::mem::take(self));
        }
        self.is_unordered |= message.raw_headers().next().is_some();
        Ok(full)
    }

    fn try_add(&mut self, target: &Arc<Target>, op: u8, rows: [Option<&str>; 2]) -> bool {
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

    /// The indexes of all the changes.
    pub fn all(&self) -> Range<usize> {
        0..self.changes.len()
    }

    pub fn changes(&self, part: Range<usize>) -> impl Iterator<Item = Change<'_>> {
        self.changes[part].iter().map(|(table, op, rows)| {
            let [old, new] = rows.clone().map(|range| range.map(|range| &self.text[range]));
            Change { table: *table, op: *op, old, new }
        })
    }
}

pub fn malformed() -> Error {
    Error::stop("the PostgreSQL sink got a message that is no row change")
        .fix("report this as a bug in waybill")
}
