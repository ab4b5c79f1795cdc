//! The `json` format, in which a row is a JSON object of its values, and the text forms of values.
//!
//! The two share a module because each uses the other: a list's text is its JSON, and a date's JSON
//! is its quoted text.

use std::fmt::Display;

use waybill_core::{List, Row, Type, Value};

use crate::datetime::{self, Fraction};
use crate::field::Field;
use crate::json::JsonBuffer;

/// Writes a row as an object, without the columns that the source did not send. With `unions`, which
/// only IBM's JSON format sets, a nullable column's value is wrapped as in Avro's JSON encoding.
pub(crate) fn write_row(out: &mut Vec<u8>, fields: &[Field], row: Row<'_>, unions: bool) {
    out.push(b'{');
    let start = out.len();
    for field in fields {
        let (ty, value) = (&field.column.ty, row.get(field.index));
        if !value.is_known() {
            continue;
        }
        if out.len() > start {
            out.push(b',');
        }
        out.raw(&field.label);
        if unions && field.column.nullable && !matches!(value, Value::Null) {
            out.push(b'{');
            out.string(union_branch(ty));
            out.push(b':');
            write_value(out, ty, value);
            out.push(b'}');
        } else {
            write_value(out, ty, value);
        }
    }
    out.push(b'}');
}

fn union_branch(ty: &Type) -> &'static str {
    match ty {
        Type::Bool => "boolean",
        Type::Int16 | Type::Int32 | Type::Year => "int",
        Type::Int64 => "long",
        Type::Float32 => "float",
        Type::Float64 | Type::Decimal { .. } => "double",
        Type::Bytes | Type::Geometry { .. } => "bytes",
        Type::Array(_) => "array",
        Type::Map | Type::Composite(_) => "map",
        _ => "string",
    }
}

/// Writes a value as JSON. The common cases are inlined, because a call costs more than writing
/// them.
#[inline(always)]
pub fn write_value(out: &mut Vec<u8>, ty: &Type, value: Value<'_>) {
    match value {
        Value::Int(number) => out.int(number),
        Value::Decimal(digits) if is_finite(digits) => out.raw(digits),
        Value::Text(text) if !matches!(ty, Type::Document) => out.string(text),
        _ => write_other(out, ty, &value),
    }
}

fn write_other(out: &mut Vec<u8>, ty: &Type, &value: &Value<'_>) {
    match value {
        Value::Null | Value::Absent | Value::Unchanged => out.raw("null"),
        Value::Bool(_) => write_text(out, ty, value),
        Value::Float32(float) if float.is_finite() => {
            out.raw(zmij::Buffer::new().format_finite(float));
        }
        Value::Float64(float) if float.is_finite() => {
            out.raw(zmij::Buffer::new().format_finite(float));
        }
        // Only the text of a JSON column reaches this arm, and it needs no quoting.
        Value::Text(json) => out.raw(json),
        Value::Bytes(bytes) => out.base64(bytes),
        Value::List(list) => write_list(out, ty, list, write_value),
        _ => out.quoted(|out| write_text(out, ty, value)),
    }
}

/// Whether a decimal's text is a number, and not NaN or an infinity.
#[inline]
pub fn is_finite(decimal: &str) -> bool {
    decimal.as_bytes().last().is_some_and(u8::is_ascii_digit)
}

/// Writes a composite or a map as an object, and any other list as an array. `write_value` writes
/// each item.
pub fn write_list(
    out: &mut Vec<u8>,
    ty: &Type,
    mut list: List<'_>,
    write_value: fn(&mut Vec<u8>, &Type, Value<'_>),
) {
    match ty {
        Type::Composite(members) => {
            out.separated(*b"{}", members.iter().zip(list), |out, ((name, ty), value)| {
                out.string(name);
                out.push(b':');
                write_value(out, ty, value);
            });
        }
        Type::Map => {
            let pairs = std::iter::from_fn(|| list.next().zip(list.next()));
            out.separated(*b"{}", pairs, |out, (key, value)| {
                write_value(out, &Type::Text, key);
                out.push(b':');
                write_value(out, &Type::Text, value);
            });
        }
        _ => out.separated(*b"[]", list, |out, value| write_value(out, element_of(ty), value)),
    }
}

/// An array's element type. For any other type, text.
pub fn element_of(ty: &Type) -> &Type {
    match ty {
        Type::Array(element) => element,
        _ => &Type::Text,
    }
}

/// Whether `element` is a nested dimension of the array: a list, where the array's element type is
/// a scalar.
pub fn is_dimension(array: &Type, element: Value<'_>) -> bool {
    matches!(element, Value::List(_))
        && !matches!(element_of(array), Type::Array(_) | Type::Map | Type::Composite(_))
}

/// Writes a value as unquoted text. Bytes stay bytes, a list becomes JSON, and a null writes
/// nothing.
pub fn write_text(out: &mut Vec<u8>, ty: &Type, value: Value<'_>) {
    match value {
        Value::Null | Value::Absent | Value::Unchanged => {}
        Value::Bool(value) => out.raw(if value { "true" } else { "false" }),
        Value::Int(value) => out.int(value),
        Value::Float32(value) => write_float(out, value),
        Value::Float64(value) => write_float(out, value),
        Value::Decimal(text) | Value::Text(text) => out.raw(text),
        Value::Bytes(bytes) => out.extend_from_slice(bytes),
        Value::Date(days) => datetime::date(out, days.into()),
        Value::Time(micros) => datetime::time(out, micros, Fraction::SixIfAny),
        Value::TimeTz { micros, offset } => {
            datetime::time(out, micros, Fraction::SixIfAny);
            datetime::zone(out, offset);
        }
        Value::Timestamp { days, micros } => {
            datetime::timestamp(out, days, micros, 6);
            if matches!(ty, Type::TimestampTz { .. }) {
                out.push(b'Z');
            }
        }
        Value::Interval(value) => datetime::interval(out, value),
        Value::Infinite { negative } => out.raw(if negative { "-infinity" } else { "infinity" }),
        Value::List(_) => write_value(out, ty, value),
    }
}

fn write_float(out: &mut Vec<u8>, value: impl Display) {
    out.raw(&value.to_string().replace("inf", "Infinity"));
}
