//! A column as it is written to a key or a value.

use waybill_core::Column;

use crate::json;

/// A column with the sink's settings applied.
#[derive(Clone)]
pub struct Field {
    /// The column's position in a row.
    pub index: usize,
    pub column: Column,
    /// The column's name as a JSON label: quoted, and followed by a colon.
    pub label: String,
    /// Whether the sink's `as_string` lists the column.
    pub as_string: bool,
}

impl Field {
    pub fn new(index: usize, column: Column) -> Self {
        Self { index, label: json::label(&column.name), column, as_string: false }
    }

    pub fn renamed(self, name: &str) -> Self {
        Self {
            label: json::label(name),
            column: Column { name: name.into(), ..self.column },
            ..self
        }
    }
}
