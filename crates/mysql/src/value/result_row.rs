//! Decodes a value in a binary result row, as a prepared `SELECT` returns it. Text arrives in the
//! column's own character set.

use waybill_core::Value;
use waybill_core::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND};

use super::packed::CivilDateTime;
use super::{Charset, Kind, RowWriter};
use crate::wire::{Bytes, MysqlFields};

/// Takes one non-null value off `row`, and appends it to `writer`.
#[inline]
pub fn push(writer: &mut RowWriter<'_>, kind: &Kind, row: &mut Bytes<'_>) -> Option<()> {
    let values = &mut *writer.values;
    match *kind {
        Kind::Int { width, is_unsigned } => {
            let width = width.next_power_of_two();
            writer.int(row.uint_le(width)?, width, is_unsigned);
        }
        Kind::Float => values.push(Value::Float32(f32::from_le_bytes(row.array()?))),
        Kind::Double => values.push(Value::Float64(f64::from_le_bytes(row.array()?))),
        Kind::Decimal { .. } => {
            let digits = str::from_utf8(row.lenenc_bytes()?).ok()?;
            // `ZEROFILL` adds leading zeros, which the binlog does not have.
            let zeros = digits
                .as_bytes()
                .windows(2)
                .take_while(|pair| pair[0] == b'0' && pair[1] != b'.')
                .count();
            values.push(Value::Decimal(&digits[zeros..]));
        }
        Kind::Year => values.push(Value::Int(row.u16_le()?.into())),
        Kind::Date => civil(Bytes(row.lenenc_bytes()?)).push(None, values),
        Kind::DateTime(digits) | Kind::Timestamp(digits) => {
            civil(Bytes(row.lenenc_bytes()?)).push(Some(digits), values)
        }
        Kind::Time(_) => {
            let mut time = Bytes(row.lenenc_bytes()?);
            let sign = if time.u8() == Some(1) { -1 } else { 1 };
            let days = time.u32_le().unwrap_or_default() as u16;
            values.push(Value::Time(sign * (i64::from(days) * MICROS_PER_DAY + time_of_day(time))));
        }
        Kind::Enum(_, charset) | Kind::Set(_, charset) => {
            writer.text(charset, row.lenenc_bytes()?)?
        }
        Kind::Json => {
            let text = row.lenenc_bytes()?;
            // The server breaks long Base64 with bare line ends, which JSON does not allow.
            if text.contains(&b'\n') {
                let lines = Vec::from_iter(text.split(|&byte| byte == b'\n'));
                writer.text(Charset::Utf8, &lines.join(&br"\n"[..]))?;
            } else {
                writer.text(Charset::Utf8, text)?;
            }
        }
        Kind::Text(_)
        | Kind::Bytes
        | Kind::Bits(_)
        | Kind::Geometry { .. }
        | Kind::Uuid
        | Kind::Address => writer.raw(kind, row.lenenc_bytes()?)?,
    }
    Some(())
}

/// Reads a date and time. The server omits trailing fields that are zero.
#[inline]
fn civil(mut fields: Bytes<'_>) -> CivilDateTime {
    let date = [2, 1, 1].map(|width| fields.uint_le(width).unwrap_or_default() as i64).into();
    CivilDateTime { date, micros: time_of_day(fields) }
}

#[inline]
fn time_of_day(mut fields: Bytes<'_>) -> i64 {
    let [hours, minutes, seconds, micros] =
        [1, 1, 1, 4].map(|width| fields.uint_le(width).unwrap_or_default() as i64);
    (hours * 3600 + minutes * 60 + seconds) * MICROS_PER_SECOND + micros
}
