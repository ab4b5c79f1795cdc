//! Column values. The binlog and a `SELECT` encode them differently, and both decoders write to
//! [`RowWriter`].

pub mod binlog_row;
mod charset;
mod json;
pub mod packed;
pub mod result_row;

use std::net::{Ipv4Addr, Ipv6Addr};

use waybill_core::{Error, Type, Value, Values};

pub use self::charset::{Charset, TextDecoder};
use crate::wire::{Connection, hex};

/// A column's type, with the details that decoding its values needs.
#[derive(Debug, Clone, PartialEq)]
pub enum Kind {
    Int {
        width: usize,
        is_unsigned: bool,
    },
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bits(usize),
    Year,
    Date,
    /// `TIME`, with its number of fractional digits. The next two variants hold the same number.
    Time(u8),
    DateTime(u8),
    Timestamp(u8),
    Text(Charset),
    Bytes,
    Enum(Vec<String>, Charset),
    Set(Vec<String>, Charset),
    Json,
    Geometry {
        is_point: bool,
    },
    /// MariaDB's `UUID`, which the binlog describes as `BINARY`.
    Uuid,
    /// MariaDB's `INET4` or `INET6`, which the binlog also describes as `BINARY`.
    Address,
}

impl Kind {
    /// The kind of a string column with this character set.
    pub fn string(charset: Charset) -> Self {
        if charset == Charset::Binary { Self::Bytes } else { Self::Text(charset) }
    }

    /// The type's name, if [`Kind::ty`] does not cover all its values.
    pub fn declared_type(&self) -> Option<std::sync::Arc<str>> {
        match self {
            Self::Int { width: 8, is_unsigned: true } => Some("bigint unsigned".into()),
            _ => None,
        }
    }

    /// The corresponding type in waybill's data model.
    pub fn ty(&self) -> Type {
        match *self {
            Self::Int { width, is_unsigned } => match width * 8 + usize::from(is_unsigned) {
                ..=16 => Type::Int16,
                17..=32 => Type::Int32,
                _ => Type::Int64,
            },
            Self::Float => Type::Float32,
            Self::Double => Type::Float64,
            Self::Decimal { precision, scale } => {
                Type::Decimal { precision: Some(precision.into()), scale: Some(scale.into()) }
            }
            Self::Bits(length) => Type::Bits { length: Some(length as u32), varying: false },
            Self::Year => Type::Year,
            Self::Date => Type::Date,
            // `TIME` spans ±838 hours, which is too wide for Debezium's coarser time types.
            Self::Time(_) => Type::Time { precision: 6 },
            Self::DateTime(precision) => Type::Timestamp { precision },
            Self::Timestamp(precision) => Type::TimestampTz { precision },
            Self::Text(_) | Self::Address => Type::Text,
            Self::Bytes => Type::Bytes,
            Self::Enum(ref members, _) => Type::Enum(members.clone()),
            Self::Set(ref members, _) => Type::Set(members.clone()),
            Self::Json => Type::Json,
            Self::Geometry { is_point } => Type::Geometry { is_point },
            Self::Uuid => Type::Uuid,
        }
    }
}

/// Appends decoded values to a batch, and holds what decoding needs. A method returns `None` for
/// malformed input, or after storing an error in `failure`.
pub struct RowWriter<'a> {
    pub values: &'a mut Values,
    text_decoder: &'a mut TextDecoder,
    control: &'a mut Connection,
    scratch: String,
    /// The last value was not valid text, so a null was appended in its place.
    was_invalid_text: bool,
    /// The indexes of the row's columns that were not valid text.
    pub invalid_text_columns: Vec<usize>,
    /// The error from the server, if one ended the decoding.
    pub failure: Option<Error>,
}

impl<'a> RowWriter<'a> {
    pub fn new(
        values: &'a mut Values,
        text_decoder: &'a mut TextDecoder,
        control: &'a mut Connection,
    ) -> Self {
        Self {
            values,
            text_decoder,
            control,
            scratch: String::new(),
            was_invalid_text: false,
            invalid_text_columns: Vec::new(),
            failure: None,
        }
    }

    /// Call after each value with its column's index, so that invalid text is traced to its column.
    #[inline]
    pub fn note_column(&mut self, index: usize) {
        if std::mem::take(&mut self.was_invalid_text) {
            self.invalid_text_columns.push(index);
        }
    }

    #[inline]
    fn int(&mut self, bits: u64, width: usize, is_unsigned: bool) {
        let unused = 64 - 8 * width;
        match i64::try_from(bits) {
            _ if !is_unsigned => self.values.push(Value::Int((bits << unused) as i64 >> unused)),
            Ok(number) => self.values.push(Value::Int(number)),
            Err(_) => self.values.push(Value::Decimal(&bits.to_string())),
        }
    }

    #[inline]
    fn text(&mut self, charset: Charset, bytes: &[u8]) -> Option<()> {
        let text = match self.text_decoder.decode(charset, bytes, self.control) {
            Ok(text) => text,
            Err(error) => {
                self.failure = Some(error);
                return None;
            }
        };
        self.was_invalid_text = text.is_none();
        self.values.push(text.map_or(Value::Null, Value::Text));
        Some(())
    }

    /// Appends a value that has the same bytes in the binlog and in a `SELECT`.
    #[inline]
    fn raw(&mut self, kind: &Kind, bytes: &[u8]) -> Option<()> {
        match *kind {
            Kind::Text(charset) => return self.text(charset, bytes),
            Kind::Bits(length) => {
                let bits = String::from_iter(bytes.iter().map(|byte| format!("{byte:08b}")));
                self.values.push(Value::Text(bits.get(bits.len().checked_sub(length)?..)?));
            }
            Kind::Geometry { .. } => self.values.push(Value::Bytes(&ewkb(bytes)?)),
            Kind::Uuid => {
                let digits = hex(&<[u8; 16]>::try_from(bytes).ok()?);
                self.values.push(Value::Text(
                    &[0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"),
                ));
            }
            Kind::Address => self.values.push(Value::Text(&match <[u8; 4]>::try_from(bytes) {
                Ok(short) => Ipv4Addr::from(short).to_string(),
                Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_string(),
            })),
            _ => self.values.push(Value::Bytes(bytes)),
        }
        Some(())
    }
}

/// Converts a geometry to EWKB. The server stores the SRID before the WKB, where no other program
/// looks for it.
fn ewkb(geometry: &[u8]) -> Option<Vec<u8>> {
    const HAS_SRID: u8 = 0x20;
    let Some((srid, wkb)) = geometry.split_first_chunk::<4>() else {
        return geometry.is_empty().then(Vec::new);
    };
    if *srid == [0; 4] {
        return Some(wkb.into());
    }
    let (&(mut header), body) = wkb.split_first_chunk::<5>()?;
    header[4] |= HAS_SRID;
    Some([&header[..], srid, body].concat())
}
