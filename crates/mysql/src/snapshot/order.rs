//! Scanning a table in key order, so that a snapshot can resume after the last key that it
//! delivered.

use waybill_core::calendar::date_from_days;
use waybill_core::{Row, Value};
use waybill_database::snapshot::Cursor;

use crate::catalog::{ColumnDefinition, TableDefinition};
use crate::value::Kind;
use crate::value::packed::{CivilDateTime, clock};
use crate::wire::{hex, identifier, literal};

/// The key by which a table's scan is ordered.
pub struct KeyOrder {
    /// The key's columns, each with its index in the table.
    columns: Vec<(usize, ColumnDefinition)>,
    /// The key's names, types and collations. A cursor is valid only while these stay the same.
    signature: String,
    /// The name of the index that has this order.
    pub index: String,
}

impl KeyOrder {
    /// Returns `None` unless the key can be written as SQL literals that compare as its index does.
    pub fn of(table: &TableDefinition) -> Option<Self> {
        let columns =
            Vec::from_iter(table.key.iter().map(|&index| (index, table.columns[index].clone())));
        let is_comparable = |(_, column): &(usize, ColumnDefinition)| match column.kind {
            Some(Kind::Text(charset)) => charset.is_reversible(),
            None
            | Some(
                Kind::Float
                | Kind::Double
                | Kind::Bits(_)
                | Kind::Enum(..)
                | Kind::Set(..)
                | Kind::Geometry { .. },
            ) => false,
            Some(_) => true,
        };
        let describe = |(_, ColumnDefinition { name, ty, collation, .. }): &(_, _)| {
            format!("{} {ty} {collation}", identifier(name))
        };
        let signature = Vec::from_iter(columns.iter().map(describe)).join(", ");
        let index = table.ordered_index.clone()?;
        columns.iter().all(is_comparable).then_some(Self { columns, signature, index })
    }

    /// The column list for `ORDER BY`.
    pub fn order_by(&self) -> String {
        // Use the table's alias, since a bare name would refer to the selected expression.
        Vec::from_iter(
            self.columns.iter().map(|(_, column)| format!("t.{}", identifier(&column.name))),
        )
        .join(", ")
    }

    /// The cursor for resuming after `row`. `None` if a part of the key could not be decoded.
    pub fn cursor(&self, row: Row<'_>) -> Option<Cursor> {
        let civil = |days: i32, micros| CivilDateTime { date: date_from_days(days.into()), micros };
        let text = |&(index, _): &(usize, ColumnDefinition)| {
            Some(match row.get(index) {
                Value::Int(number) => number.to_string(),
                Value::Decimal(text) | Value::Text(text) => text.into(),
                Value::Bytes(bytes) => hex(bytes),
                Value::Date(days) => civil(days, 0).text(None),
                Value::Timestamp { days, micros } => civil(days, micros).text(Some(6)),
                Value::Time(micros) => clock(micros, 6),
                _ => return None,
            })
        };
        Some(Cursor {
            order: self.signature.clone(),
            key: self.columns.iter().map(text).collect::<Option<_>>()?,
        })
    }

    /// The `WHERE` condition for the rows after `cursor`, expanded column by column so that the
    /// server uses the index. `None` if the cursor was saved for another order.
    pub fn after(&self, cursor: &Cursor) -> Option<String> {
        if cursor.order != self.signature || cursor.key.len() != self.columns.len() {
            return None;
        }
        let mut condition = "FALSE".to_owned();
        for ((_, column), text) in self.columns.iter().zip(&cursor.key).rev() {
            let (name, value) = (identifier(&column.name), key_literal(column, text)?);
            condition = format!("({name} > {value} OR {name} = {value} AND {condition})");
        }
        Some(condition)
    }
}

/// Writes one part of a cursor's key as an SQL literal. `None` if the text does not fit the
/// column's type.
fn key_literal(column: &ColumnDefinition, text: &str) -> Option<String> {
    match column.kind.as_ref()? {
        Kind::Int { .. } | Kind::Year | Kind::Decimal { .. } => text
            .trim_start_matches('-')
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
            .then(|| text.into()),
        Kind::Bytes => {
            text.bytes().all(|byte| byte.is_ascii_hexdigit()).then(|| format!("x'{text}'"))
        }
        Kind::Text(_) => Some(format!(
            "CONVERT({} USING {}) COLLATE {}",
            literal(text),
            column.charset,
            identifier(&column.collation)
        )),
        _ => Some(literal(text)),
    }
}
