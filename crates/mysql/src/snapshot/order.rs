//! Reading a table in key order, from after a key.

use waybill_core::calendar::date_from_days;
use waybill_core::{Row, Value};
use waybill_database::snapshot::Cursor;

use crate::catalog::{Defined, Definition};

use crate::value::Kind;
use crate::value::packed::{Civil, clock};
use crate::wire::{hex, identifier, literal};

pub struct Order {
    columns: Vec<(usize, Defined)>,
    /// Changes if the order does.
    signature: String,
    pub index: String,
}

impl Order {
    /// None unless a key can be written down and compared as its index does.
    pub fn of(table: &Definition) -> Option<Self> {
        let columns =
            Vec::from_iter(table.key.iter().map(|&index| (index, table.columns[index].clone())));
        let compares = |(_, column): &(usize, Defined)| match column.kind {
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
        let describe = |(_, Defined { name, ty, collation, .. }): &(_, _)| {
            format!("{} {ty} {collation}", identifier(name))
        };
        let signature = Vec::from_iter(columns.iter().map(describe)).join(", ");
        let index = table.ordered_index.clone()?;
        columns.iter().all(compares).then_some(Self { columns, signature, index })
    }

    pub fn by(&self) -> String {
        // With the table's alias, since a bare name would mean the expression that is selected.
        Vec::from_iter(
            self.columns.iter().map(|(_, column)| format!("t.{}", identifier(&column.name))),
        )
        .join(", ")
    }

    /// None if a part of the key could not be read.
    pub fn cursor(&self, row: Row<'_>) -> Option<Cursor> {
        let civil = |days: i32, micros| Civil { date: date_from_days(days.into()), micros };
        let text = |&(index, _): &(usize, Defined)| {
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

    /// The test for the rows that follow, spelt out so that it uses the index. None if the cursor
    /// is of another order.
    pub fn after(&self, cursor: &Cursor) -> Option<String> {
        (cursor.order == self.signature && cursor.key.len() == self.columns.len()).then_some(())?;
        let mut test = "FALSE".to_owned();
        for ((_, column), text) in self.columns.iter().zip(&cursor.key).rev() {
            let (name, value) = (identifier(&column.name), constant(column, text)?);
            test = format!("({name} > {value} OR {name} = {value} AND {test})");
        }
        Some(test)
    }
}

fn constant(column: &Defined, text: &str) -> Option<String> {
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
