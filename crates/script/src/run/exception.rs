//! What an exception datastore gets in place of a record with invalid data.

use waybill_core::calendar::now_micros;
use waybill_core::{MessageBuffer, MessageBuilder, Record, Value, Values};
use waybill_format::json::{JsonBuffer, render};

use super::message::write_sent;
use crate::program::Target;

/// Writes the exception message for `record`, and returns its builder for further headers.
pub fn write<'a>(
    target: &Target,
    record: &Record,
    values: &Values,
    reason: &str,
    buffer: &'a mut MessageBuffer,
) -> MessageBuilder<'a> {
    let (table, data) = match record {
        Record::Change(change) => {
            let row = change.after.or(change.before).map(|row| values.row(row));
            let data = match row.map(|row| row.get(0)) {
                Some(Value::Bytes(bytes)) if change.table.holds_records => bytes.into(),
                _ => render(|out| {
                    let cells = change
                        .table
                        .columns
                        .iter()
                        .enumerate()
                        .filter_map(|(index, column)| Some((column, row?.get(index))));
                    out.separated(
                        *b"{}",
                        cells.filter(|(_, value)| value.is_known()),
                        |out, (column, value)| {
                            out.string(&column.name);
                            out.push(b':');
                            write_sent(out, &column.ty, value);
                        },
                    );
                })
                .into_bytes(),
            };
            (Some(change.table.to_string()), data)
        }
        Record::Bad(bad) => (None, bad.data.clone()),
        Record::Message(message) => (None, message.value.clone().unwrap_or_default()),
    };

    let url = &target.url.value;
    let mut builder = buffer.begin(&url.topic, now_micros() / 1000).in_partition(url.partition());
    builder.field(table.as_deref().map(str::as_bytes));
    if target.is_binary {
        builder.field(Some(&data));
    } else {
        builder.field_with(|out| {
            out.raw(r#"{"record":"#);
            out.string(&record.to_string());
            out.raw(r#","reason":"#);
            out.string(reason);
            out.raw(r#","data":"#);
            out.base64(&data);
            out.push(b'}');
        });
    }
    builder.header("waybill.exception", Some(format!("{record}: {reason}").as_bytes()));
    builder
}
