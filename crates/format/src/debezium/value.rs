//! Values as Debezium writes them.
//!
//! Where Debezium's type cannot hold a value (NaN in a decimal, an infinite date, a nested array),
//! the value is *unfit*: it is written exactly, in its `json` form, and never clamped or nulled.

use waybill_core::calendar::MICROS_PER_DAY;
use waybill_core::{Interval, Type, Value};

use super::connector::Connector;
use super::geometry;
use super::options::{Decimals, Style};
use crate::datetime::{self, Fraction};
use crate::decimal;
use crate::json::{JsonBuffer, render};
use crate::placeholder::UNAVAILABLE;
use crate::plain::{self, element_of, is_dimension};

/// Debezium's average month: 30.4375 days.
const MICROS_PER_MONTH: i128 = 2_629_800_000_000;

/// Writes the value, and returns whether it fits Debezium's type for `ty`.
pub fn write(out: &mut Vec<u8>, ty: &Type, value: Value<'_>, style: Style) -> bool {
    match (ty, value) {
        (_, Value::Null | Value::Absent) => out.raw("null"),
        (_, Value::Int(number)) => out.int(number),
        (_, Value::Unchanged) => return write_placeholder(out, ty, style),
        (Type::Bits { length: Some(1), .. }, Value::Text(bit)) if !bit.is_empty() => {
            out.raw(if bit == "1" { "true" } else { "false" });
        }
        (Type::Bits { length: Some(1), .. }, _) => return write_unfit(out, ty, value),
        (Type::Bits { .. }, Value::Text(bits)) => out.base64(&little_endian(bits, style.connector)),
        (Type::Point, Value::Text(point)) => {
            return geometry::write_point(out, point).is_some() || write_unfit(out, ty, value);
        }
        (&Type::Geometry { is_point }, Value::Bytes(ewkb)) => {
            return geometry::write(out, ewkb, is_point).is_some() || write_unfit(out, ty, value);
        }
        (Type::Date | Type::Timestamp { .. }, Value::Text(_))
        | (Type::Int64, Value::Decimal(_)) => return write_unfit(out, ty, value),
        (_, Value::Text(text)) => out.string(text),
        (&Type::Decimal { scale, .. }, Value::Decimal(digits)) => {
            return write_decimal(out, digits, scale, style.decimals)
                || write_unfit(out, ty, value);
        }
        // Java writes at least two digits, which shows only in the smallest floats.
        (_, Value::Float32(float)) if float.is_subnormal() && float.abs() < 1e-43 => {
            out.raw(&format!("{float:.1E}"));
        }
        (_, Value::Date(days)) => out.int(days),
        (&Type::Time { precision }, Value::Time(micros)) => {
            return write_micros(out, micros.into(), precision) || write_unfit(out, ty, value);
        }
        (_, Value::TimeTz { micros, offset }) => {
            out.quoted(|out| {
                datetime::time(out, micros, Fraction::Shortest);
                datetime::zone(out, offset);
            });
        }
        (&Type::Timestamp { precision }, Value::Timestamp { days, micros }) => {
            let micros = i128::from(days) * i128::from(MICROS_PER_DAY) + i128::from(micros);
            return write_micros(out, micros, precision) || write_unfit(out, ty, value);
        }
        (&Type::TimestampTz { precision }, Value::Timestamp { days, micros }) => {
            out.quoted(|out| {
                datetime::timestamp(out, days, micros, precision);
                out.push(b'Z');
            });
        }
        (_, Value::Interval(Interval { months, days, micros })) => {
            let micros = i128::from(months) * MICROS_PER_MONTH
                + i128::from(days) * i128::from(MICROS_PER_DAY)
                + i128::from(micros);
            return write_micros(out, micros, 6) || write_unfit(out, ty, value);
        }
        (Type::Date | Type::Timestamp { .. } | Type::Interval, Value::Infinite { .. }) => {
            return write_unfit(out, ty, value);
        }
        (Type::Map | Type::Composite(_), Value::List(_)) => write_as_string(out, ty, value),
        (_, Value::List(list)) => {
            let mut fits = true;
            out.separated(*b"[]", list, |out, element| {
                let is_dimension = is_dimension(ty, element);
                let ty = if is_dimension { ty } else { element_of(ty) };
                fits &= write(out, ty, element, style) && !is_dimension;
            });
            return fits;
        }
        _ => plain::write_value(out, ty, value),
    }
    true
}

/// Whether Debezium's form loses information. It has no calendar months or days, and no leading
/// zero bits.
pub fn is_lossy(ty: &Type, value: Value<'_>) -> bool {
    match (ty, value) {
        (_, Value::Interval(interval)) => interval.months != 0 || interval.days != 0,
        (Type::Bits { varying: true, .. }, Value::Text(bits)) => bits.starts_with('0'),
        (Type::Array(element), Value::List(mut list)) => list.any(|value| is_lossy(element, value)),
        _ => false,
    }
}

/// Whether [`is_lossy`] can be true for a value of this type.
pub fn can_be_lossy(ty: &Type) -> bool {
    match ty {
        Type::Array(element) => can_be_lossy(element),
        _ => matches!(ty, Type::Interval | Type::Bits { varying: true, .. }),
    }
}

/// Writes the value as a JSON string: its text, or for a list its `json` form.
pub fn write_as_string(out: &mut Vec<u8>, ty: &Type, value: Value<'_>) {
    match value {
        Value::Null | Value::Absent => out.raw("null"),
        Value::Unchanged => out.string(UNAVAILABLE),
        Value::Bytes(bytes) => out.base64(bytes),
        _ => out.string(&render(|out| plain::write_text(out, ty, value))),
    }
}

/// Writes an unfit value as a string. Always returns false, for the caller to pass on.
fn write_unfit(out: &mut Vec<u8>, ty: &Type, value: Value<'_>) -> bool {
    write_as_string(out, ty, value);
    false
}

/// Writes a count of milliseconds if `precision` is at most 3, and otherwise of microseconds.
/// Returns false, having written nothing, if the count is inexact or too large.
fn write_micros(out: &mut Vec<u8>, micros: i128, precision: u8) -> bool {
    let unit = if precision <= 3 { 1000 } else { 1 };
    if micros % unit != 0 {
        return false;
    }
    let Ok(count) = i64::try_from(micros / unit) else { return false };
    out.int(count);
    true
}

fn write_decimal(out: &mut Vec<u8>, digits: &str, scale: Option<i32>, mode: Decimals) -> bool {
    match (mode, scale) {
        (Decimals::Precise, _) if !plain::is_finite(digits) => return false,
        (Decimals::Precise, Some(scale)) => return decimal::write_unscaled(out, digits, scale),
        (Decimals::Precise, None) => {
            let scale = decimal::scale_of(digits);
            out.raw(r#"{"scale":"#);
            out.int(scale);
            out.raw(r#","value":"#);
            decimal::write_unscaled(out, digits, scale);
            out.push(b'}');
        }
        (Decimals::String, _) => out.string(match digits {
            "NaN" => "NAN",
            "Infinity" => "POSITIVE_INFINITY",
            "-Infinity" => "NEGATIVE_INFINITY",
            _ => digits,
        }),
        (Decimals::Double, _) => match digits.parse::<f64>() {
            Ok(float) if float.is_finite() == plain::is_finite(digits) => {
                plain::write_value(out, &Type::Float64, Value::Float64(float));
            }
            _ => return false,
        },
    }
    true
}

fn write_placeholder(out: &mut Vec<u8>, ty: &Type, style: Style) -> bool {
    match ty {
        Type::Bits { length: Some(1), .. } => return write_unfit(out, ty, Value::Unchanged),
        Type::Bytes | Type::Bits { .. } => out.base64(UNAVAILABLE.as_bytes()),
        Type::Array(element) if matches!(**element, Type::Int16 | Type::Int32 | Type::Int64) => {
            out.separated(*b"[]", UNAVAILABLE.bytes(), |out, code| out.int(code));
        }
        Type::Array(element) => {
            out.push(b'[');
            let fits = write_placeholder(out, element, style);
            out.push(b']');
            return fits;
        }
        _ => {
            out.string(UNAVAILABLE);
            return super::schema::is_string(ty, style);
        }
    }
    true
}

/// Packs a string of binary digits into bytes, least significant first.
fn little_endian(bits: &str, connector: Connector) -> Vec<u8> {
    let significant =
        if connector == Connector::Postgres { bits.trim_start_matches('0') } else { bits }
            .as_bytes();
    let byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | bit & 1);
    significant.rchunks(8).map(byte).collect()
}
