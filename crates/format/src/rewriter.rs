//! Copies a row with its masks applied and its added values appended.
//!
//! Keys, values, headers and dead letters are all written from the copy, so no format can let a
//! masked value through. A table with no masks and no added values is not copied.

use waybill_core::{Column, Row, RowRef, Table, Value, Values};

use crate::added::{Added, Context, Metadata};
use crate::debezium::Event;
use crate::field::Field;
use crate::mask::Mask;

/// One table shape's masks and added values.
pub struct Rewriter {
    /// For each of the table's columns, its mask.
    masks: Vec<Option<Mask>>,
    /// The values that follow the table's columns in a copy.
    added: Vec<Added>,
    context: Context,
}

/// Which parts of a row a copy has.
#[derive(Clone, Copy)]
pub enum Extent<'a> {
    Whole,
    /// Only these columns, because the row itself must not be sent.
    Only(&'a [Field]),
}

impl Rewriter {
    pub fn new(masks: Vec<Option<Mask>>, context: Context) -> Self {
        Self { masks, added: Vec::new(), context }
    }

    /// Whether a whole copy would equal its row.
    pub fn changes_nothing(&self) -> bool {
        self.added.is_empty() && self.masks.iter().all(Option::is_none)
    }

    pub fn mask(&self, index: usize) -> Option<&Mask> {
        self.masks.get(index)?.as_ref()
    }

    /// The column at `index` of `table`, as a copy holds it.
    pub fn column(&self, table: &Table, index: usize) -> Column {
        let column = &table.columns[index];
        self.mask(index).map_or_else(|| column.clone(), |mask| mask.column(column))
    }

    /// Appends a value to each copy, and returns its field. Returns `None` if this kind of database
    /// has no such value.
    pub fn add(&mut self, name: &str, value: &Added) -> Option<Field> {
        let column = Column::new(name, value.ty(self.context.connector)?);
        self.added.push(value.clone());
        Some(Field::new(self.masks.len() + self.added.len() - 1, column))
    }

    /// Whether the field at `index` describes a change, so that a tombstone has none. As in
    /// Debezium, a tombstone does have an operation.
    pub fn describes_change(&self, index: usize) -> bool {
        let added = index.checked_sub(self.masks.len()).map(|index| &self.added[index]);
        matches!(added, Some(Added::Metadata(metadata)) if *metadata != Metadata::Op)
    }

    /// Copies one of the event's rows into `out`. With no row, the copy has only the added values.
    pub fn copy(
        &self,
        out: &mut Values,
        row: Option<Row<'_>>,
        extent: Extent<'_>,
        event: &Event<'_>,
    ) -> RowRef {
        let mut buffer = Vec::new();
        for (index, (column, mask)) in
            event.change.table.columns.iter().zip(&self.masks).enumerate()
        {
            let value = match (row, extent) {
                (Some(row), Extent::Whole) => row.get(index),
                (Some(row), Extent::Only(kept)) if kept.iter().any(|it| it.index == index) => {
                    row.get(index)
                }
                _ => Value::Absent,
            };
            match mask {
                Some(mask) => mask.push(out, column, value, &mut buffer),
                None => out.push(value),
            }
        }
        for added in &self.added {
            added.push(out, event, &self.context);
        }
        out.end_row()
    }
}
