//! A message's JSON, prepared once for a table whose columns a script sends as they are.
//!
//! It gives the same bytes as [`Writer`], without that one's lookups for each field.

use waybill_core::{Op, Type, Value};
use waybill_format::json::JsonBuffer;

use super::image::{ImageData, RowImage};
use super::mapping::{MappedImage, PairedImage};
use super::message::{FIRST_OCCURRENCE, Writer, write_sent};
use crate::description::Kind;
use crate::program::{KeyField, Metadata};

/// Each piece is some fixed text, and then a value.
pub struct Template {
    metadata: Vec<(Vec<u8>, Metadata)>,
    /// The members of `key`, and those of an image, each with its column's index.
    key: Vec<(Vec<u8>, usize)>,
    image: Vec<(Vec<u8>, usize)>,
}

impl Template {
    /// `None` if some field is nested, converted, or not supplied by a column.
    pub fn new(writer: &Writer<'_, '_>) -> Option<Self> {
        let Writer { current, labels, layout, options, .. } = writer;
        let ImageData::Row(RowImage { binding, .. }) = current.sources.first()?.image.data else {
            return None;
        };
        let member = |(position, field): (usize, usize)| {
            let own = &current.description.fields[field];
            let (source, other) = current.supplier(field, &FIRST_OCCURRENCE)?;
            let kinds = (own.kind, source.image.description.fields[other].kind);
            let is_copied = own.dimensions.is_empty()
                && matches!(
                    kinds,
                    (Kind::AsSent, Kind::AsSent | Kind::Bool) | (Kind::Bool, Kind::Bool)
                );
            let label = format!("{}{}", if position == 0 { '{' } else { ',' }, labels[field]);
            Some((label.into_bytes(), binding.columns[other].filter(|_| is_copied)?))
        };
        let key_field = |part: &KeyField| match *part {
            KeyField::Field(field) => Some(field),
            KeyField::Missing(_) => None,
        };
        let key = layout.key.iter().map(key_field).collect::<Option<Vec<_>>>()?;
        let fields = current.description.fields[0].members.iter().map(|member| member.item);
        let mut template = Self {
            metadata: Vec::new(),
            key: key.into_iter().enumerate().map(member).collect::<Option<_>>()?,
            image: fields.enumerate().map(member).collect::<Option<_>>()?,
        };
        let mut text = vec![b'{'];
        for &(kind, _, ref label) in &options.metadata {
            let mut value = Vec::new();
            writer.metadata(&mut value, kind).ok()?;
            if kind == Metadata::Key && value.is_empty() && !template.key.is_empty() {
                return None;
            } else if value.is_empty() {
                continue;
            }
            text.raw(label);
            match kind {
                Metadata::ObjectName | Metadata::Alias => text.append(&mut value),
                _ => template.metadata.push((std::mem::take(&mut text), kind)),
            }
            text.push(b',');
        }
        // A parent's key adds nothing here, so it can stand for the text after the last value.
        template.metadata.push((text, Metadata::ParentKey));
        (writer.segment().is_none() && !template.image.is_empty()).then_some(template)
    }

    /// Writes the message. Returns `None`, having written part of it, if a value is missing or
    /// must be converted.
    pub fn write(
        &self,
        writer: &Writer<'_, '_>,
        out: &mut Vec<u8>,
        before: Option<&MappedImage<'_, '_>>,
    ) -> Option<()> {
        for (text, kind) in &self.metadata {
            out.extend_from_slice(text);
            match kind {
                Metadata::Key => write_object(writer, out, &self.key, &writer.current)?,
                Metadata::ParentKey => {}
                _ => writer.metadata(out, *kind).ok()?,
            }
        }
        let is_delete = writer.run.change.op == Op::Delete;
        out.raw(if is_delete { r#""before_image":"# } else { r#""after_image":"# });
        write_object(writer, out, &self.image, &writer.current)?;
        if let Some(before) = before {
            out.raw(r#","before_image":"#);
            write_object(writer, out, &self.image, before)?;
        }
        out.push(b'}');
        Some(())
    }
}

#[inline]
fn write_object(
    writer: &Writer<'_, '_>,
    out: &mut Vec<u8>,
    members: &[(Vec<u8>, usize)],
    image: &MappedImage<'_, '_>,
) -> Option<()> {
    let [PairedImage { image, .. }] = image.sources else { return None };
    let ImageData::Row(RowImage { row, binding, is_key_only: false, .. }) = image.data else {
        return None;
    };
    for (label, column) in members {
        out.extend_from_slice(label);
        let ty = &binding.table.columns[*column].ty;
        match row.get(*column) {
            Value::Absent | Value::Unchanged => return None,
            // A journal can put any value in a column, which the description then converts.
            Value::Int(_) | Value::Text(_) | Value::Decimal(_) if matches!(ty, Type::Bool) => {
                return None;
            }
            Value::Int(number) => out.int(number),
            Value::Text(text) if matches!(ty, Type::Text) => writer.text(out, text),
            value => write_sent(out, ty, value),
        }
    }
    out.push(b'}');
    Some(())
}
