//! The schemas that waybill writes, and their JSON.

use std::collections::{HashMap, HashSet};

use crate::json::{JsonBuffer, label, render};

/// The subset of Avro's types that waybill writes.
#[derive(Debug, Clone)]
pub enum Schema {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Decimal {
        precision: u32,
        scale: u32,
    },
    Array(Box<Schema>),
    Map(Box<Schema>),
    /// A union with null, which comes first.
    Optional(Box<Schema>),
    /// A record's full name and its fields.
    Record(String, Vec<Field>),
    /// A type with extra JSON attributes, each written with a leading comma.
    Annotated(Box<Schema>, String),
}

/// A field of a record.
#[derive(Debug, Clone)]
pub struct Field {
    pub name: String,
    /// The field's name in the source table or in JSON, before it was made legal for Avro.
    pub source: String,
    /// `source` as a JSON label: quoted, and followed by a colon.
    pub(super) label: String,
    pub schema: Schema,
}

impl Field {
    pub fn new(source: &str, schema: Schema) -> Self {
        Self { name: legal_name(source), source: source.into(), label: label(source), schema }
    }
}

/// Replaces the characters that Avro does not allow in a name with `_`, and puts `_` before a
/// leading digit.
pub fn legal_name(name: &str) -> String {
    let lead = if name.starts_with(|c: char| !c.is_ascii_digit()) { "" } else { "_" };
    lead.chars()
        .chain(name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }))
        .collect()
}

impl Schema {
    /// Makes a record, with each part of its dotted name made legal.
    pub fn record(name: &str, fields: Vec<Field>) -> Self {
        Self::Record(
            Vec::from_iter(name.split('.').filter(|part| !part.is_empty()).map(legal_name))
                .join("."),
            fields,
        )
    }

    pub fn optional(self) -> Self {
        Self::Optional(self.into())
    }

    pub fn logical(self, name: &str) -> Self {
        Self::Annotated(self.into(), format!(r#","logicalType":"{name}""#))
    }

    /// A record's full name. Empty for any other type.
    pub fn name(&self) -> &str {
        match self {
            Self::Record(name, _) => name,
            Self::Annotated(inner, _) => inner.name(),
            _ => "",
        }
    }

    /// Describes the first two fields of one record that have the same legal name, if any do.
    pub fn name_collision(&self) -> Option<String> {
        match self {
            Self::Array(inner)
            | Self::Map(inner)
            | Self::Optional(inner)
            | Self::Annotated(inner, _) => inner.name_collision(),
            Self::Record(_, fields) => {
                let mut taken = HashMap::new();
                fields.iter().find_map(|Field { name, source, schema, .. }| {
                    match taken.insert(name, source) {
                        Some(other) => {
                            Some(format!("`{other}` and `{source}` would both be named `{name}`"))
                        }
                        None => schema.name_collision(),
                    }
                })
            }
            _ => None,
        }
    }

    pub fn to_json(&self) -> String {
        render(|out| self.write(out, "", &mut HashSet::new()))
    }

    /// Writes the schema's JSON. A record is defined on first use, and referred to by name after
    /// that.
    fn write<'a>(&'a self, out: &mut Vec<u8>, attributes: &str, defined: &mut HashSet<&'a str>) {
        let word = match self {
            Self::Annotated(inner, attributes) => return inner.write(out, attributes, defined),
            Self::Record(name, _) if !defined.insert(name) => return out.string(name),
            Self::Optional(inner) => {
                out.raw(r#"["null","#);
                inner.write(out, "", defined);
                return out.push(b']');
            }
            Self::Boolean => "boolean",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Bytes | Self::Decimal { .. } => "bytes",
            Self::String => "string",
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Record(..) => "record",
        };
        let start = out.len();
        out.raw(&format!(r#"{{"type":"{word}""#));
        match self {
            Self::Decimal { precision, scale } => out.raw(&format!(
                r#","logicalType":"decimal","precision":{precision},"scale":{scale}"#
            )),
            Self::Array(inner) | Self::Map(inner) => {
                out.raw(if word == "array" { r#","items":"# } else { r#","values":"# });
                inner.write(out, "", defined);
            }
            Self::Record(name, fields) => write_record(out, name, fields, defined),
            _ if attributes.is_empty() => {
                out.truncate(start);
                return out.string(word);
            }
            _ => {}
        }
        out.raw(attributes);
        out.push(b'}');
    }
}

fn write_record<'a>(
    out: &mut Vec<u8>,
    name: &str,
    fields: &'a [Field],
    defined: &mut HashSet<&'a str>,
) {
    match name.rsplit_once('.') {
        Some((namespace, name)) => {
            out.raw(&format!(r#","name":"{name}","namespace":"{namespace}","fields":"#))
        }
        None => out.raw(&format!(r#","name":"{name}","fields":"#)),
    }
    out.separated(*b"[]", fields, |out, field| {
        out.raw(&format!(r#"{{"name":"{}","type":"#, field.name));
        field.schema.write(out, "", defined);
        out.raw(if matches!(field.schema, Schema::Optional(_)) {
            r#","default":null}"#
        } else {
            "}"
        });
    });
}
