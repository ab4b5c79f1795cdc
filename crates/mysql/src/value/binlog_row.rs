//! Decodes a value in a binlog row image.

use waybill_core::Value;
use waybill_core::calendar::MICROS_PER_SECOND;

use super::packed::{self, CivilDateTime};
use super::{Kind, RowWriter, json};
use crate::binlog::event::inflate;
use crate::wire::{Bytes, MysqlFields};

/// How the binlog stores a column's values, beyond what its [`Kind`] says.
#[derive(Debug, Clone, Copy, Default)]
pub struct Packing {
    /// The width in bytes of a string's length prefix, or of an enum or set value.
    pub width: usize,
    /// The length of a `BINARY` column, whose trailing zeros the binlog omits. 0 for other columns.
    pub padded_to: usize,
    /// The column is one of MariaDB's compressed columns.
    pub is_compressed: bool,
}

/// Takes one non-null value off `row`, and appends it to `writer`.
#[inline]
pub fn push(
    writer: &mut RowWriter<'_>,
    kind: &Kind,
    packing: Packing,
    row: &mut Bytes<'_>,
) -> Option<()> {
    let values = &mut *writer.values;
    match *kind {
        Kind::Int { width, is_unsigned } => writer.int(row.uint_le(width)?, width, is_unsigned),
        Kind::Float => values.push(Value::Float32(f32::from_le_bytes(row.array()?))),
        Kind::Double => values.push(Value::Float64(f64::from_le_bytes(row.array()?))),
        Kind::Decimal { precision, scale } => {
            writer.scratch.clear();
            packed::decimal(row, precision, scale, &mut writer.scratch)?;
            values.push(Value::Decimal(&writer.scratch));
        }
        Kind::Bits(length) => writer.raw(kind, row.take(length.div_ceil(8))?)?,
        Kind::Year => values.push(Value::Int(
            row.u8().map(|year| if year == 0 { 0 } else { 1900 + i64::from(year) })?,
        )),
        Kind::Date => {
            let date = row.uint_le(3)? as i64;
            CivilDateTime { date: (date >> 9, date >> 5 & 15, date & 31), micros: 0 }
                .push(None, values);
        }
        Kind::Time(digits) => {
            values.push(Value::Time(packed::duration(packed::temporal(row, 3, digits)?)))
        }
        Kind::DateTime(digits) => {
            CivilDateTime::unpack(packed::temporal(row, 5, digits)?).push(Some(digits), values)
        }
        Kind::Timestamp(digits) => {
            let seconds = row.uint_be(4)? as i64;
            let (bits, unit) = packed::fraction(digits)?;
            let micros =
                seconds % 86_400 * MICROS_PER_SECOND + row.uint_be(bits / 8)? as i64 * unit;
            match ((seconds / 86_400) as i32, micros) {
                (0, 0) => CivilDateTime::default().push(Some(digits), values),
                (days, micros) => values.push(Value::Timestamp { days, micros }),
            }
        }
        // The server stores an invalid enum value as 0, which reads as the empty string.
        Kind::Enum(ref members, _) => {
            values.push(Value::Text(match (row.uint_le(packing.width)? as usize).checked_sub(1) {
                Some(index) => members.get(index)?,
                None => "",
            }))
        }
        Kind::Set(ref members, _) => {
            let bits = row.uint_le(packing.width)?;
            writer.scratch.clear();
            for (member, _) in members.iter().zip(0..64).filter(|(_, bit)| bits >> bit & 1 == 1) {
                writer.scratch.extend([if writer.scratch.is_empty() { "" } else { "," }, member]);
            }
            values.push(Value::Text(&writer.scratch));
        }
        Kind::Json => {
            writer.scratch.clear();
            json::write(row.prefixed(packing.width)?, &mut writer.scratch)?;
            values.push(Value::Text(&writer.scratch));
        }
        Kind::Text(_) | Kind::Bytes | Kind::Geometry { .. } | Kind::Uuid | Kind::Address => {
            match row.prefixed(packing.width)? {
                [0, plain @ ..] if packing.is_compressed => writer.raw(kind, plain)?,
                packed @ [_, ..] if packing.is_compressed => {
                    writer.raw(kind, &inflate(Bytes(packed))?)?
                }
                short if short.len() < packing.padded_to => writer
                    .raw(kind, &[short, &vec![0; packing.padded_to - short.len()]].concat())?,
                bytes => writer.raw(kind, bytes)?,
            }
        }
    }
    Some(())
}
