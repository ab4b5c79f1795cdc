//! Values. The log and a `SELECT` pack them differently, and both end in the same [`Cells`].

mod charset;
mod json;
pub mod logged;
pub mod packed;
pub mod selected;

use std::net::{Ipv4Addr, Ipv6Addr};

use waybill_core::{Error, Type, Value, Values};

pub use self::charset::{Charset, Texts};
use crate::wire::{Connection, hex};

/// What a column holds.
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
    /// These three have so many digits of a second.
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
    /// MariaDB's, which its log takes for bytes.
    Uuid,
    Address,
}

impl Kind {
    pub fn string(charset: Charset) -> Self {
        if charset == Charset::Binary { Self::Bytes } else { Self::Text(charset) }
    }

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
            // Its range is too wide for any coarser type of Debezium's.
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

/// Where values go, and what reading them needs. Each method gives None for malformed input, or
/// after noting a `failure`.
pub struct Cells<'a> {
    pub values: &'a mut Values,
    texts: &'a mut Texts,
    control: &'a mut Connection,
    scratch: String,
    /// The last value has no equal in Unicode, and a null stands in for it.
    was_no_text: bool,
    /// The columns of the row for which that was so.
    pub no_text: Vec<usize>,
    pub failure: Option<Error>,
}

impl<'a> Cells<'a> {
    pub fn new(values: &'a mut Values, texts: &'a mut Texts, control: &'a mut Connection) -> Self {
        Self {
            values,
            texts,
            control,
            scratch: String::new(),
            was_no_text: false,
            no_text: Vec::new(),
            failure: None,
        }
    }

    /// Says which column the last value was of.
    #[inline]
    pub fn note_column(&mut self, index: usize) {
        if std::mem::take(&mut self.was_no_text) {
            self.no_text.push(index);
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
        let text = self
            .texts
            .decode(charset, bytes, self.control)
            .map_err(|error| self.failure = Some(error))
            .ok()?;
        self.was_no_text = text.is_none();
        self.values.push(text.map_or(Value::Null, Value::Text));
        Some(())
    }

    /// A value that is the same string of bytes in the log and in a `SELECT`.
    #[inline]
    fn stored(&mut self, kind: &Kind, bytes: &[u8]) -> Option<()> {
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

/// The server puts the SRID ahead of the WKB, where no other program looks for it.
fn ewkb(stored: &[u8]) -> Option<Vec<u8>> {
    const HAS_SRID: u8 = 0x20;
    let Some((srid, wkb)) = stored.split_first_chunk::<4>() else {
        return stored.is_empty().then(Vec::new);
    };
    if *srid == [0; 4] {
        return Some(wkb.into());
    }
    let (&(mut header), body) = wkb.split_first_chunk::<5>()?;
    header[4] |= HAS_SRID;
    Some([&header[..], srid, body].concat())
}
