//! A column as it is written to a key or a value.

use waybill_core::{Column, Table};

use crate::json;

#[derive(Clone)]
pub struct Field {
    pub index: usize,
    pub column: Column,
    /// `"name":`
    pub label: String,
    pub as_string: bool,
}

impl Field {
    pub fn of(table: &Table, index: usize) -> Self {
        let column = table.columns[index].clone();
        Self { index, label: json::label(&column.name), column, as_string: false }
    }
}
