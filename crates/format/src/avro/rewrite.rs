//! Turns an Avro envelope into a delete under the writer's own schema, so that nothing has to be
//! registered.

use serde_json::Value as Json;
use waybill_core::Result;

use super::datum;
use super::read::{AvroToJson, ParsedSchema};
use crate::envelope::{DeleteRewrite, Edit};

/// A record's field, with the bytes of its value.
struct StoredField<'a> {
    name: &'a str,
    schema: &'a Json,
    bytes: &'a [u8],
}

impl AvroToJson {
    /// Rewrites the envelope `data`, and keeps its framing. `schema` is as for
    /// [`AvroToJson::datum`]. Returns `None` if the schema is not that of such an envelope.
    pub fn rewrite(
        &mut self,
        data: &[u8],
        schema: Option<&[u8]>,
        rewrite: &DeleteRewrite,
    ) -> Result<Option<Vec<u8>>> {
        self.with_schema(data, schema, |schema, datum| {
            let mut out = data[..data.len() - datum.len()].to_vec();
            schema.write_delete(&mut out, datum, rewrite)?;
            Some(out)
        })
    }
}

impl ParsedSchema {
    fn write_delete(&self, out: &mut Vec<u8>, datum: &[u8], rewrite: &DeleteRewrite) -> Option<()> {
        let fields = self.fields(&self.root, datum)?;
        if !rewrite.has_images() {
            let write = |field: &StoredField<'_>| {
                self.write_field(out, field, Edit::of(&rewrite.edits, field.name))
            };
            return fields.iter().try_for_each(write);
        }
        let named = |name| fields.iter().find(|field| field.name == name);
        let after = named(rewrite.after)?;
        if named(rewrite.before)?.schema != after.schema {
            return None;
        }
        for field in &fields {
            if field.name == rewrite.before && !rewrite.withholds_row {
                out.extend_from_slice(after.bytes);
            } else if field.name == rewrite.before || field.name == rewrite.after {
                self.write_field(out, field, Some(&Edit::Null))?;
            } else {
                self.write_field(out, field, Edit::of(&rewrite.edits, field.name))?;
            }
        }
        Some(())
    }

    /// Splits `datum`, which must be exactly one value of the record type that `schema` names.
    fn fields<'a>(&'a self, schema: &Json, mut datum: &'a [u8]) -> Option<Vec<StoredField<'a>>> {
        let mut fields = Vec::new();
        for field in self.named.get(schema.as_str()?)?["fields"].as_array()? {
            let schema = &field["type"];
            let bytes = self.take(schema, &mut datum)?;
            fields.push(StoredField { name: field["name"].as_str()?, schema, bytes });
        }
        datum.is_empty().then_some(fields)
    }

    /// Returns `None` if the field's type cannot hold the edit.
    fn write_field(
        &self,
        out: &mut Vec<u8>,
        field: &StoredField<'_>,
        edit: Option<&Edit>,
    ) -> Option<()> {
        match edit {
            None => out.extend_from_slice(field.bytes),
            Some(Edit::Null) => write_branch(out, field.schema, &["null"])?,
            Some(Edit::Int(number)) => {
                write_branch(out, field.schema, &["long", "int"])?;
                datum::long(out, *number);
            }
            Some(Edit::Text(text)) => {
                write_branch(out, field.schema, &["string"])?;
                datum::bytes(out, text.as_bytes());
            }
            Some(Edit::Members(edits)) => {
                for inner in self.fields(field.schema, field.bytes)? {
                    self.write_field(out, &inner, Edit::of(edits, inner.name))?;
                }
            }
        }
        Some(())
    }
}

/// Checks that `schema` can hold one of `types`, and if it is a union writes that branch's index.
fn write_branch(out: &mut Vec<u8>, schema: &Json, types: &[&str]) -> Option<()> {
    let fits = |schema: &Json| {
        schema.get("type").unwrap_or(schema).as_str().is_some_and(|name| types.contains(&name))
    };
    match schema {
        Json::Array(branches) => datum::long(out, branches.iter().position(fits)? as i64),
        _ if fits(schema) => {}
        _ => return None,
    }
    Some(())
}
