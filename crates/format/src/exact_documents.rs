//! The exact text of JSON columns, where embedding it in a record loses something: JSON's `null`
//! looks like SQL's, and the space around a document is no part of it.

use waybill_core::{MessageBuilder, Row, Type, Value};

use crate::field::Field;
use crate::json::JsonBuffer;
use crate::plain;

/// The fields that hold JSON documents.
pub fn fields_of(fields: &[Field]) -> Vec<Field> {
    fields.iter().filter(|field| holds_document(&field.column.ty)).cloned().collect()
}

fn holds_document(ty: &Type) -> bool {
    match ty {
        Type::Array(element) => holds_document(element),
        Type::Composite(members) => members.iter().any(|(_, ty)| holds_document(ty)),
        ty => *ty == Type::Document,
    }
}

/// Adds the header `name` with those of `fields` that need it, each document as a string.
pub fn write_header(builder: &mut MessageBuilder<'_>, name: &str, fields: &[Field], row: Row<'_>) {
    let inexact = || fields.iter().filter(|field| is_inexact(row.get(field.index)));
    if inexact().next().is_some() {
        builder.header_with(name, |out| {
            out.separated(*b"{}", inexact(), |out, field| {
                out.raw(&field.label);
                write_quoted(out, &field.column.ty, row.get(field.index));
            })
        });
    }
}

fn is_inexact(value: Value<'_>) -> bool {
    match value {
        Value::Text(text) => text == "null" || text.trim_ascii().len() < text.len(),
        Value::List(mut list) => list.any(is_inexact),
        _ => false,
    }
}

fn write_quoted(out: &mut Vec<u8>, ty: &Type, value: Value<'_>) {
    match value {
        Value::Text(text) => out.string(text),
        Value::List(list) => plain::write_list(out, ty, list, write_quoted),
        _ => plain::write_value(out, ty, value),
    }
}
