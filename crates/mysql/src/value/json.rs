//! Converts MySQL's binary JSON to exactly the text that a `SELECT` returns for it.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::packed::{self, CivilDateTime};
use crate::field_type;
use crate::wire::Bytes;

/// The limit on nesting, with a margin over the server's own limit of 100.
const MAX_DEPTH: usize = 150;

// Value types, named as in MySQL's `json_binary` without the `JSONB_TYPE_`.
const SMALL_OBJECT: u8 = 0;
const LARGE_OBJECT: u8 = 1;
const SMALL_ARRAY: u8 = 2;
const LARGE_ARRAY: u8 = 3;
const LITERAL: u8 = 4;
const INT16: u8 = 5;
const UINT16: u8 = 6;
const INT32: u8 = 7;
const UINT32: u8 = 8;
const INT64: u8 = 9;
const UINT64: u8 = 10;
const DOUBLE: u8 = 11;
const STRING: u8 = 12;
const OPAQUE: u8 = 15;

/// Appends a binary document's text to `out`. Returns `None` if the document is malformed.
pub fn write(binary: &[u8], out: &mut String) -> Option<()> {
    // A null that was forced into a `NOT NULL` column has no bytes.
    let (&kind, body) = binary.split_first().unwrap_or((&LITERAL, &[0]));
    Writer { limit: out.len() + 64 + 16 * binary.len(), out }.value(kind, Bytes(body), 0)
}

struct Writer<'a> {
    out: &'a mut String,
    /// A length that no valid document's text exceeds. Without it, a document whose offsets overlap
    /// could expand without bound.
    limit: usize,
}

impl Writer<'_> {
    fn value(&mut self, kind: u8, mut body: Bytes<'_>, depth: usize) -> Option<()> {
        if depth > MAX_DEPTH || self.out.len() > self.limit {
            return None;
        }
        match kind {
            SMALL_OBJECT | LARGE_OBJECT | SMALL_ARRAY | LARGE_ARRAY => {
                return self.container(kind, body, depth);
            }
            LITERAL => self.out.write_str(["null", "true", "false"].get(usize::from(body.u8()?))?),
            INT16 => write!(self.out, "{}", body.u16_le()? as i16),
            UINT16 => write!(self.out, "{}", body.u16_le()?),
            INT32 => write!(self.out, "{}", body.u32_le()? as i32),
            UINT32 => write!(self.out, "{}", body.u32_le()?),
            INT64 => write!(self.out, "{}", body.uint_le(8)? as i64),
            UINT64 => write!(self.out, "{}", body.uint_le(8)?),
            DOUBLE => return self.double(f64::from_le_bytes(body.array()?)),
            STRING => return self.string(sized(&mut body)?),
            OPAQUE => return self.opaque(body.u8()?, Bytes(sized(&mut body)?)),
            _ => return None,
        }
        .ok()
    }

    fn container(&mut self, kind: u8, whole: Bytes<'_>, depth: usize) -> Option<()> {
        let is_object = matches!(kind, SMALL_OBJECT | LARGE_OBJECT);
        let width = if matches!(kind, SMALL_OBJECT | SMALL_ARRAY) { 2 } else { 4 };
        let mut entries = whole;
        let (count, _size) = (entries.uint_le(width)? as usize, entries.uint_le(width)?);
        let mut keys = Bytes(entries.take(if is_object { count * (width + 2) } else { 0 })?);
        let at = |offset: u64| whole.0.get(offset as usize..).map(Bytes);
        self.out.push(if is_object { '{' } else { '[' });
        for index in 0..count {
            self.out.push_str(if index > 0 { ", " } else { "" });
            if is_object {
                self.string(at(keys.uint_le(width)?)?.take(keys.u16_le()?.into())?)?;
                self.out.push_str(": ");
            }
            let (kind, mut entry) = (entries.u8()?, Bytes(entries.take(width)?));
            let is_inline = matches!(kind, LITERAL | INT16 | UINT16)
                || (width == 4 && matches!(kind, INT32 | UINT32));
            self.value(
                kind,
                if is_inline { entry } else { at(entry.uint_le(width)?)? },
                depth + 1,
            )?;
        }
        self.out.push(if is_object { '}' } else { ']' });
        Some(())
    }

    fn string(&mut self, bytes: &[u8]) -> Option<()> {
        self.out.push_str(&serde_json::to_string(str::from_utf8(bytes).ok()?).ok()?);
        Some(())
    }

    /// Writes a double as the server does, which uses an exponent only for very large or small
    /// numbers.
    fn double(&mut self, number: f64) -> Option<()> {
        let scientific = format!("{number:e}");
        let (digits, exponent) = scientific.split_once('e')?;
        let count = digits.bytes().filter(u8::is_ascii_digit).count() as i32;
        let point = exponent.parse::<i32>().ok()? + 1;
        if point < -14 || (point > 15 && count <= point) {
            return self.out.write_str(&scientific).ok();
        }
        write!(self.out, "{number}{}", if count <= point { ".0" } else { "" }).ok()
    }

    /// Writes an opaque value, which is one of an SQL type that JSON lacks.
    fn opaque(&mut self, ty: u8, mut data: Bytes<'_>) -> Option<()> {
        let text = match ty {
            field_type::NEWDECIMAL => {
                let [precision, scale] = data.array()?;
                return packed::decimal(&mut data, precision, scale, self.out);
            }
            field_type::VAR_STRING => return self.string(data.0),
            field_type::DATE => CivilDateTime::unpack(data.uint_le(8)? as i64).text(None),
            field_type::TIME => packed::clock(packed::duration(data.uint_le(8)? as i64), 6),
            field_type::TIMESTAMP | field_type::DATETIME => {
                CivilDateTime::unpack(data.uint_le(8)? as i64).text(Some(6))
            }
            _ => format!(
                "base64:type{ty}:{}",
                Vec::from_iter(data.0.chunks(57).map(|line| STANDARD.encode(line))).join("\n")
            ),
        };
        self.string(text.as_bytes())
    }
}

/// Takes bytes that follow their length, which is a varint with seven bits in each byte.
fn sized<'a>(body: &mut Bytes<'a>) -> Option<&'a [u8]> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = body.u8()?;
        length |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return body.take(length);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_array_that_holds_itself_is_refused() {
        assert_eq!(write(&[2, 2, 0, 10, 0, 2, 0, 0, 2, 0, 0], &mut String::new()), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5000))]

        #[test]
        fn any_bytes_give_json_or_nothing(
            binary in proptest::collection::vec(
                prop_oneof![4 => 0..16u8, 1 => any::<u8>()],
                0..32,
            ),
        ) {
            let mut text = String::new();
            if write(&binary, &mut text).is_some() {
                let parsed = serde_json::from_str::<&serde_json::value::RawValue>(&text);
                prop_assert!(parsed.is_ok(), "{}", text);
            }
        }
    }
}
