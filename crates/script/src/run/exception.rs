//! What an exception datastore gets in place of a record with invalid data.

use waybill_core::calendar::now_micros;
use waybill_core::{Draft, Outbox, Record, Value, Values};
use waybill_format::json::{JsonBuffer, render};

use super::message::write_sent;
use crate::program::Target;

pub fn write<'a>(
    target: &Target,
    record: &Record,
    values: &Values,
    reason: &str,
    outbox: &'a mut Outbox,
) -> Draft<'a> {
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
    let mut draft = outbox.begin(&url.topic, now_micros() / 1000).in_partition(url.partition());
    draft.field(table.as_deref().map(str::as_bytes));
    if target.is_binary {
        draft.field(Some(&data));
    } else {
        draft.field_with(|out| {
            out.raw(r#"{"record":"#);
            out.string(&record.to_string());
            out.raw(r#","reason":"#);
            out.string(reason);
            out.raw(r#","data":"#);
            out.base64(&data);
            out.push(b'}');
        });
    }
    draft.header("waybill.exception", Some(format!("{record}: {reason}").as_bytes()));
    draft
}
