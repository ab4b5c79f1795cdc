//! The `json` format: a row as a JSON object of its values.

use waybill_core::{List, Row, Type, Value};

use crate::json::JsonBuffer;
use crate::plan::Field;
use crate::text;

/// Leaves out the columns that the source did not send. With `unions`, a nullable column's value
/// is wrapped as Avro's JSON encoding wraps it.
pub(crate) fn write_row(out: &mut Vec<u8>, fields: &[Field], row: Row<'_>, unions: bool) {
    let values = fields.iter().map(|field| (field, row.get(field.index)));
    out.separated(*b"{}", values.filter(|(_, value)| value.is_known()), |out, (field, value)| {
        out.raw(&field.label);
        let ty = &field.column.ty;
        if unions && field.column.nullable && value != Value::Null {
            out.push(b'{');
            out.string(union_branch(ty));
            out.push(b':');
            write_value(out, ty, value);
            out.push(b'}');
        } else {
            write_value(out, ty, value);
        }
    });
}

fn union_branch(ty: &Type) -> &'static str {
    match ty {
        Type::Bool => "boolean",
        Type::Int16 | Type::Int32 => "int",
        Type::Int64 => "long",
        Type::Float32 => "float",
        Type::Float64 | Type::Decimal { .. } => "double",
        Type::Bytes => "bytes",
        Type::Array(_) => "array",
        Type::Map | Type::Composite(_) => "map",
        _ => "string",
    }
}

pub fn write_value(out: &mut Vec<u8>, ty: &Type, value: Value<'_>) {
    match value {
        Value::Null | Value::Absent | Value::Unchanged => out.raw("null"),
        Value::Bool(_) | Value::Int(_) => text::write(out, ty, value),
        Value::Float32(float) if float.is_finite() => {
            out.raw(zmij::Buffer::new().format_finite(float));
        }
        Value::Float64(float) if float.is_finite() => {
            out.raw(zmij::Buffer::new().format_finite(float));
        }
        Value::Decimal(digits) if is_finite(digits) => out.raw(digits),
        Value::Text(json) if matches!(ty, Type::Document) => out.raw(json),
        Value::Text(text) => out.string(text),
        Value::Bytes(bytes) => out.base64(bytes),
        Value::List(list) => write_list(out, ty, list, write_value),
        _ => out.quoted(|out| text::write(out, ty, value)),
    }
}

pub fn is_finite(decimal: &str) -> bool {
    decimal.as_bytes().last().is_some_and(u8::is_ascii_digit)
}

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

pub fn element_of(ty: &Type) -> &Type {
    match ty {
        Type::Array(element) => element,
        _ => &Type::Text,
    }
}
