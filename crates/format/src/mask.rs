//! Masks, which hide a column's values.

use waybill_core::{Column, Type, Value, Values};

use crate::hash::Algorithm;
use crate::plain;

/// What takes the place of a column's values. It is not `Debug`, because a salt is a secret.
#[derive(Clone, PartialEq)]
pub enum Mask {
    /// The empty value of the column's type. A null stays null.
    Blank,
    /// A fixed text.
    Replace { text: String, keeps_nulls: bool },
    /// This many characters from the start, or bytes if the column is binary.
    Truncate(usize),
    /// The hash of the salt followed by the value.
    Hash { algorithm: Algorithm, salt: String, style: HashStyle },
}

/// What a hash is taken of, and how much of it is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HashStyle {
    /// The whole hash of the value's text.
    Plain,
    /// Debezium's `column.mask.hash`: the hash of the text as Java serialises it, cut to the
    /// column's length.
    Debezium,
    /// Debezium's `column.mask.hash.v2`: the hash of the text, cut to the column's length.
    DebeziumV2,
}

impl Mask {
    /// Whether different values stay different, as those of a key must.
    pub(crate) fn keeps_values_apart(&self, column: &Column) -> bool {
        const MIN_DIGITS: u32 = 24;
        let is_cut_short = column.max_length.is_some_and(|length| length < MIN_DIGITS);
        matches!(self, Self::Hash { style, .. } if *style == HashStyle::Plain || !is_cut_short)
    }

    /// The column as its masked values make it.
    pub(crate) fn column(&self, column: &Column) -> Column {
        let keeps_type = match self {
            Self::Blank => blank(&column.ty) != Value::Text(""),
            Self::Replace { text, .. } => number(&column.ty, text).is_some(),
            Self::Truncate(_) => column.ty == Type::Bytes,
            Self::Hash { .. } => false,
        };
        Column {
            ty: if keeps_type { column.ty.clone() } else { Type::Text },
            computed_default: false,
            declared_type: None,
            ..column.clone()
        }
    }

    /// Appends the masked `value` of `column` to `out`. `buffer` is reused between calls.
    pub(crate) fn push(
        &self,
        out: &mut Values,
        column: &Column,
        value: Value<'_>,
        buffer: &mut Vec<u8>,
    ) {
        let ty = &column.ty;
        match (self, value) {
            (Self::Replace { keeps_nulls: true, .. }, Value::Null | Value::Absent) => {
                out.push(value)
            }
            (Self::Replace { text, .. }, _) => {
                out.push(number(ty, text).unwrap_or(Value::Text(text)))
            }
            (_, Value::Null | Value::Absent) => out.push(value),
            (Self::Blank, _) => out.push(blank(ty)),
            (_, Value::Unchanged) => out.push(value),
            (&Self::Truncate(length), Value::Bytes(bytes)) if *ty == Type::Bytes => {
                out.push(Value::Bytes(&bytes[..length.min(bytes.len())]));
            }
            (&Self::Truncate(length), _) => {
                buffer.clear();
                plain::write_text(buffer, ty, value);
                let text = String::from_utf8_lossy(buffer);
                let end = text.char_indices().nth(length).map_or(text.len(), |(at, _)| at);
                out.push(Value::Text(&text[..end]));
            }
            (Self::Hash { algorithm, salt, style }, _) => {
                buffer.clear();
                plain::write_text(buffer, ty, value);
                if *style == HashStyle::Debezium {
                    *buffer = java_serialized(&String::from_utf8_lossy(buffer));
                }
                let mut digits = Vec::with_capacity(128);
                algorithm.write_hex(&mut digits, &[salt.as_bytes(), buffer]);
                if *style != HashStyle::Plain
                    && let Some(length @ 1..) = column.max_length
                {
                    digits.truncate(length as usize);
                }
                out.push(Value::Text(&String::from_utf8_lossy(&digits)));
            }
        }
    }
}

/// The empty value of a type. It is empty text for every type that has no other.
fn blank(ty: &Type) -> Value<'static> {
    match ty {
        Type::Bool => Value::Bool(false),
        Type::Int16 | Type::Int32 | Type::Int64 | Type::Year => Value::Int(0),
        Type::Float32 => Value::Float32(0.0),
        Type::Float64 => Value::Float64(0.0),
        Type::Decimal { .. } => Value::Decimal("0"),
        Type::Bytes => Value::Bytes(&[]),
        Type::Date => Value::Date(0),
        Type::Time { .. } => Value::Time(0),
        Type::Timestamp { .. } => Value::Timestamp { days: 0, micros: 0 },
        _ => Value::Text(""),
    }
}

/// `text` as a value of a numeric type, if it is one.
fn number(ty: &Type, text: &str) -> Option<Value<'static>> {
    match ty {
        Type::Int16 => text.parse::<i16>().ok().map(|number| Value::Int(number.into())),
        Type::Int32 => text.parse::<i32>().ok().map(|number| Value::Int(number.into())),
        Type::Int64 => text.parse().ok().map(Value::Int),
        Type::Float32 => text.parse().ok().map(Value::Float32),
        Type::Float64 => text.parse().ok().map(Value::Float64),
        _ => None,
    }
}

/// The bytes that Java's `ObjectOutputStream` writes for a string: a header, a length, and each
/// UTF-16 unit in "modified UTF-8".
fn java_serialized(text: &str) -> Vec<u8> {
    const STREAM_HEADER: [u8; 4] = [0xAC, 0xED, 0, 5];
    const TC_STRING: u8 = 0x74;
    const TC_LONGSTRING: u8 = 0x7C;
    let mut body = Vec::with_capacity(text.len());
    for unit in text.encode_utf16() {
        let [high, middle, low] = [12, 6, 0].map(|shift| (unit >> shift & 0x3F) as u8);
        match unit {
            1..0x80 => body.push(unit as u8),
            ..0x800 => body.extend([0xC0 | middle, 0x80 | low]),
            _ => body.extend([0xE0 | high, 0x80 | middle, 0x80 | low]),
        }
    }
    match u16::try_from(body.len()) {
        Ok(length) => [&STREAM_HEADER[..], &[TC_STRING], &length.to_be_bytes(), &body].concat(),
        Err(_) => {
            let length = (body.len() as u64).to_be_bytes();
            [&STREAM_HEADER[..], &[TC_LONGSTRING], &length, &body].concat()
        }
    }
}

#[test]
fn strings_are_serialised_as_java_does() {
    assert_eq!(
        java_serialized("a\0é😀"),
        b"\xAC\xED\x00\x05\x74\x00\x0Ba\xC0\x80\xC3\xA9\xED\xA0\xBD\xED\xB8\x80"
    );
    assert_eq!(java_serialized(&"a".repeat(1 << 16))[4..13], [0x7C, 0, 0, 0, 0, 0, 1, 0, 0]);
}
