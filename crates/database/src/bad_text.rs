//! Rows that hold bytes which cannot be converted to Unicode.

use serde_json::Value as Json;
use waybill_core::{BadRecord, Change, Error, Record, RecordLocation, Unit, Value, Values};

/// The record for `change`. It is a bad record if `bad_column` is the index of a column whose bytes
/// are not valid in its character set.
#[inline]
pub fn change_record(change: Change, bad_column: Option<usize>, values: &Values) -> Record {
    match bad_column {
        None => Record::Change(change),
        Some(column) => bad_record(change, column, values),
    }
}

#[cold]
fn bad_record(change: Change, column: usize, values: &Values) -> Record {
    let Change { table, transaction, op, ordinal, before, after, .. } = change;
    // The error message is logged, and a text key could be private, so it shows only integer keys,
    // and none of a table that has hidden columns.
    let mut integer_keys = String::new();
    let mut key = serde_json::Map::new();
    for &index in &table.key {
        let name = &table.columns[index].name;
        let value = match after.or(before).map(|row| values.row(row).get(index)) {
            Some(Value::Int(number)) => {
                if table.former_names.is_empty() {
                    integer_keys += &format!(", where `{name}` is {number}");
                }
                number.into()
            }
            Some(Value::Text(text) | Value::Decimal(text)) => text.into(),
            _ => Json::Null,
        };
        key.insert(name.clone(), value);
    }
    let reason = Error::bad_record(format!(
        "its column `{}` holds bytes that are no text in its character set{integer_keys}",
        table.columns[column].name
    ))
    .fix("correct the value");
    let location = RecordLocation::new(&table.to_string().into(), Unit::Row, ordinal);
    let transaction = if op.is_snapshot() { None } else { Some(transaction) };
    let mut record = BadRecord::new(location, reason, &[], transaction);
    if !key.is_empty() {
        record.key = Some(Json::Object(key).to_string().into());
    }
    Record::Bad(Box::new(record))
}
