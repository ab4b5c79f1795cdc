//! MySQL's binary JSON, as the very text that a `SELECT` gives for it.

use std::fmt::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::packed::{self, Civil};
use crate::wire::Bytes;

/// The server allows 100.
const MAX_DEPTH: usize = 150;

pub fn write(binary: &[u8], out: &mut String) -> Option<()> {
    // A null that was forced into a `NOT NULL` column has no bytes.
    let (&kind, body) = binary.split_first().unwrap_or((&4, &[0]));
    Writer { limit: out.len() + 64 + 16 * binary.len(), out }.value(kind, Bytes(body), 0)
}

struct Writer<'a> {
    out: &'a mut String,
    /// No true document's text is longer, but one whose offsets overlap could have no end.
    limit: usize,
}

impl Writer<'_> {
    fn value(&mut self, kind: u8, mut body: Bytes<'_>, depth: usize) -> Option<()> {
        (depth <= MAX_DEPTH && self.out.len() <= self.limit).then_some(())?;
        match kind {
            0..=3 => return self.container(kind, body, depth),
            4 => self.out.write_str(["null", "true", "false"].get(usize::from(body.u8()?))?),
            5 => write!(self.out, "{}", body.u16_le()? as i16),
            6 => write!(self.out, "{}", body.u16_le()?),
            7 => write!(self.out, "{}", body.u32_le()? as i32),
            8 => write!(self.out, "{}", body.u32_le()?),
            9 => write!(self.out, "{}", body.uint_le(8)? as i64),
            10 => write!(self.out, "{}", body.uint_le(8)?),
            11 => return self.double(f64::from_le_bytes(body.array()?)),
            12 => return self.string(sized(&mut body)?),
            15 => return self.opaque(body.u8()?, Bytes(sized(&mut body)?)),
            _ => return None,
        }
        .ok()
    }

    fn container(&mut self, kind: u8, whole: Bytes<'_>, depth: usize) -> Option<()> {
        let (is_object, width) = (kind < 2, if kind & 1 == 0 { 2 } else { 4 });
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
            let is_inline = matches!(kind, 4..=6) || (width == 4 && matches!(kind, 7 | 8));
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

    fn double(&mut self, number: f64) -> Option<()> {
        let scientific = format!("{number:e}");
        let (digits, exponent) = scientific.split_once('e')?;
        let (count, point) = (
            digits.bytes().filter(u8::is_ascii_digit).count() as i32,
            exponent.parse::<i32>().ok()? + 1,
        );
        if point < -14 || (point > 15 && count <= point) {
            return self.out.write_str(&scientific).ok();
        }
        write!(self.out, "{number}{}", if count <= point { ".0" } else { "" }).ok()
    }

    /// A value of one of SQL's types.
    fn opaque(&mut self, ty: u8, mut data: Bytes<'_>) -> Option<()> {
        let text = match ty {
            246 => {
                let [precision, scale] = data.array()?;
                return packed::decimal(&mut data, precision, scale, self.out);
            }
            253 => return self.string(data.0),
            10 => Civil::unpack(data.uint_le(8)? as i64).text(None),
            11 => packed::clock(packed::duration(data.uint_le(8)? as i64), 6),
            7 | 12 => Civil::unpack(data.uint_le(8)? as i64).text(Some(6)),
            _ => format!(
                "base64:type{ty}:{}",
                Vec::from_iter(data.0.chunks(57).map(|line| STANDARD.encode(line))).join("\n")
            ),
        };
        self.string(text.as_bytes())
    }
}

/// Bytes that follow their length, which has seven bits in each byte.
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
        fn any_bytes_give_json_or_nothing(binary in proptest::collection::vec(prop_oneof![4 => 0..16u8, 1 => any::<u8>()], 0..32)) {
            let mut text = String::new();
            if write(&binary, &mut text).is_some() {
                prop_assert!(serde_json::from_str::<&serde_json::value::RawValue>(&text).is_ok(), "{}", text);
            }
        }
    }
}
