//! Converts JSON that waybill has just written to Avro, so that the structure of Debezium's
//! envelope and of a script's message is each defined in one place.
//!
//! That JSON has no white space, and its members are in the schema's order, so one pass with no
//! lookups is enough. A missing member is null.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::datum::{self, NULL, PRESENT};
use super::{EncodeError, IS_NULL, IS_UNREPRESENTABLE, Schema};

/// How the JSON input spells binary values.
#[derive(Clone, Copy)]
pub enum BytesAs {
    Base64,
    Hex,
}

/// Appends `json` to `out` as an Avro datum of `schema`.
pub fn transcode(
    out: &mut Vec<u8>,
    schema: &Schema,
    json: &[u8],
    bytes_as: BytesAs,
) -> Result<(), EncodeError> {
    Cursor { rest: json, bytes_as }.value(out, schema)
}

struct Cursor<'a> {
    rest: &'a [u8],
    bytes_as: BytesAs,
}

impl<'a> Cursor<'a> {
    /// Consumes `text` if the input starts with it, and returns whether it did.
    fn skip(&mut self, text: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(text.as_bytes()) else { return false };
        self.rest = rest;
        true
    }

    fn value(&mut self, out: &mut Vec<u8>, schema: &Schema) -> Result<(), EncodeError> {
        match schema {
            Schema::Annotated(inner, _) => return self.value(out, inner),
            Schema::Optional(_) if self.skip("null") => out.push(NULL),
            Schema::Optional(inner) => {
                out.push(PRESENT);
                return self.value(out, inner);
            }
            _ if self.skip("null") => return Err(IS_NULL.into()),
            Schema::Record(_, fields) if self.skip("{") => {
                for field in fields {
                    let written = if self.skip(&field.label) {
                        self.value(out, &field.schema)
                    } else {
                        Self { rest: b"null", ..*self }.value(out, &field.schema)
                    };
                    written.map_err(|unfit| unfit.within(field))?;
                    self.skip(",");
                }
                if !self.skip("}") {
                    return Err("has a member that its Avro type lacks".into());
                }
            }
            Schema::Array(items) if self.skip("[") => {
                let start = out.len();
                let mut count = 0;
                while !self.skip("]") {
                    self.value(out, items)?;
                    self.skip(",");
                    count += 1;
                }
                datum::end_items(out, start, count);
            }
            _ => self.scalar(out, schema).ok_or(IS_UNREPRESENTABLE)?,
        }
        Ok(())
    }

    fn scalar(&mut self, out: &mut Vec<u8>, schema: &Schema) -> Option<()> {
        let token = self.token()?;
        let text = || str::from_utf8(&token).ok();
        match schema {
            Schema::String => datum::bytes(out, &token),
            Schema::Boolean => out.push(text()?.parse::<bool>().ok()?.into()),
            Schema::Int => datum::long(out, text()?.parse::<i32>().ok()?.into()),
            Schema::Long => datum::long(out, text()?.parse().ok()?),
            Schema::Float => out.extend(text()?.parse::<f32>().ok()?.to_le_bytes()),
            Schema::Double => out.extend(text()?.parse::<f64>().ok()?.to_le_bytes()),
            &Schema::Decimal { precision, scale } => {
                if !datum::decimal(out, text()?, precision, scale) {
                    return None;
                }
            }
            Schema::Bytes => datum::bytes(out, &self.bytes_as.decode(&token)?),
            _ => return None,
        }
        Some(())
    }

    /// Consumes one JSON value. Returns the text of a string, or the raw JSON of anything else.
    fn token(&mut self) -> Option<Cow<'a, [u8]>> {
        let length = match self.rest {
            [b'"', inside @ ..] => match memchr::memchr2(b'"', b'\\', inside)? {
                length if inside[length] == b'"' => {
                    self.rest = &inside[length + 1..];
                    return Some(inside[..length].into());
                }
                _ => return self.parsed().map(|text: String| text.into_bytes().into()),
            },
            [b'{' | b'[', ..] => {
                return self
                    .parsed()
                    .map(|json: &serde_json::value::RawValue| json.get().as_bytes().into());
            }
            other => {
                other.iter().position(|byte| b",]}".contains(byte)).filter(|&length| length > 0)?
            }
        };
        self.rest.split_off(..length).map(Cow::from)
    }

    fn parsed<T: serde::Deserialize<'a>>(&mut self) -> Option<T> {
        let mut values = serde_json::Deserializer::from_slice(self.rest).into_iter();
        let value = values.next()?.ok()?;
        self.rest = &self.rest[values.byte_offset()..];
        Some(value)
    }
}

impl BytesAs {
    fn decode(self, text: &[u8]) -> Option<Vec<u8>> {
        match (self, text.as_chunks::<2>()) {
            (Self::Base64, _) => STANDARD.decode(text).ok(),
            (Self::Hex, (pairs, [])) => pairs
                .iter()
                .map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok())
                .collect(),
            (Self::Hex, _) => None,
        }
    }
}
