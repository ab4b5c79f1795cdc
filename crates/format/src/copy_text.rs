//! Values as PostgreSQL reads them, in the text format of `COPY`.

use waybill_core::calendar::{date_from_days, days_from_date};
use waybill_core::row_messages::{NULL_CELL, UNKNOWN_CELL};
use waybill_core::{Column, List, Type, Value};

use crate::datetime::{self, Fraction};
use crate::json::JsonBuffer;
use crate::{hash, plain};

/// Writes one cell. With `as_json`, a list is written as JSON.
pub fn write_cell(out: &mut Vec<u8>, column: &Column, value: Value<'_>, as_json: bool) {
    let ty = &column.ty;
    match value {
        Value::Null => out.raw(NULL_CELL),
        Value::Absent | Value::Unchanged => out.raw(UNKNOWN_CELL),
        Value::Text(text) => escape(out, text.as_bytes()),
        Value::Bytes(_) | Value::List(_) => {
            let mut text = Vec::new();
            let write = if as_json { plain::write_value } else { write_text };
            write(&mut text, ty, value);
            if column.declared_type.as_deref() == Some("box[]") {
                delimit_boxes(&mut text);
            }
            escape(out, &text);
        }
        _ => write_text(out, ty, value),
    }
}

/// Changes the commas between an array's elements to semicolons, which `box` alone has there.
fn delimit_boxes(array: &mut [u8]) {
    for outside_quotes in array.split_mut(|&byte| byte == b'"').step_by(2) {
        outside_quotes.iter_mut().filter(|byte| **byte == b',').for_each(|byte| *byte = b';');
    }
}

fn escape(out: &mut Vec<u8>, text: &[u8]) {
    let is_special = |byte: &u8| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r');
    for piece in text.split_inclusive(is_special) {
        let Some((last, start)) = piece.split_last() else { continue };
        out.extend_from_slice(start);
        match last {
            b'\\' => out.raw(r"\\"),
            b'\t' => out.raw(r"\t"),
            b'\n' => out.raw(r"\n"),
            b'\r' => out.raw(r"\r"),
            &other => out.push(other),
        }
    }
}

fn write_text(out: &mut Vec<u8>, ty: &Type, value: Value<'_>) {
    match value {
        Value::Bytes(bytes) => {
            out.raw(r"\x");
            hash::write_hex(out, bytes);
        }
        Value::Date(days) => with_date(out, days, |_| {}),
        Value::Timestamp { days, micros } => with_date(out, days, |out| {
            out.push(b' ');
            datetime::time(out, micros, Fraction::Shortest);
            if matches!(ty, Type::TimestampTz { .. }) {
                out.raw("+00");
            }
        }),
        Value::List(list) => write_list(out, ty, list),
        _ => plain::write_text(out, ty, value),
    }
}

/// Writes a date, then `rest`, and then the era. PostgreSQL has no year 0, and no signed years.
fn with_date(out: &mut Vec<u8>, days: i32, rest: impl FnOnce(&mut Vec<u8>)) {
    const YEARS_1_TO_9999: std::ops::Range<i64> = -719_162..2_932_897;
    if YEARS_1_TO_9999.contains(&days.into()) {
        datetime::date(out, days.into());
        return rest(out);
    }
    let (year, month, day) = date_from_days(days.into());
    let is_bc = i64::from(days) < days_from_date(1, 1, 1);
    out.raw(&format!("{:04}-{month:02}-{day:02}", if is_bc { 1 - year } else { year }));
    rest(out);
    if is_bc {
        out.raw(" BC");
    }
}

/// Quotes as PostgreSQL itself does, since a column of `text` keeps this spelling.
fn write_list(out: &mut Vec<u8>, ty: &Type, mut list: List<'_>) {
    let is_record = matches!(ty, Type::Composite(_));
    let special: &[u8] =
        if is_record { b"(),\"\\ \t\n\r\x0B\x0C" } else { b"{},\"\\ \t\n\r\x0B\x0C" };
    let item = |out: &mut Vec<u8>, item_type: &Type, value: Value<'_>, null: &str| {
        if value == Value::Null {
            return out.raw(null);
        }
        let mut text = Vec::new();
        write_text(&mut text, item_type, value);
        let is_quoted = *ty == Type::Map
            || text.is_empty()
            || text.eq_ignore_ascii_case(null.as_bytes())
            || text.iter().any(|byte| special.contains(byte));
        out.extend(is_quoted.then_some(b'"'));
        for byte in text {
            out.extend(matches!(byte, b'"' | b'\\').then_some(if is_record {
                byte
            } else {
                b'\\'
            }));
            out.push(byte);
        }
        out.extend(is_quoted.then_some(b'"'));
    };
    match ty {
        Type::Composite(members) => {
            let members = members.iter().zip(list);
            out.separated(*b"()", members, |out, ((_, ty), value)| item(out, ty, value, ""));
        }
        Type::Map => {
            let mut separator = "";
            while let Some((key, value)) = list.next().zip(list.next()) {
                out.raw(std::mem::replace(&mut separator, ", "));
                item(out, &Type::Text, key, "");
                out.raw("=>");
                item(out, &Type::Text, value, "NULL");
            }
        }
        _ => out.separated(*b"{}", list, |out, element| match element {
            Value::List(inner) if plain::is_dimension(ty, element) => write_list(out, ty, inner),
            _ => item(out, plain::element_of(ty), element, "NULL"),
        }),
    }
}
