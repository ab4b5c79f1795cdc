//! Values as Debezium writes them.
//!
//! Where Debezium's type cannot hold a value (NaN in a decimal, an infinite date, a nested array),
//! the value is *unfit*: it is written exactly, in its `json` form, and never clamped or nulled.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use waybill_core::{Type, Value};

use super::connector::Connector;
use super::options::{Binary, Decimals, Intervals, Style};
use super::{geometry, time};
use crate::datetime::{self, Fraction};
use crate::json::{JsonBuffer, render};
use crate::placeholder::UNAVAILABLE;
use crate::plain::{self, element_of, is_dimension};
use crate::{decimal, hash};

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
            return write_decimal(out, digits, scale, style.options.decimals)
                || write_unfit(out, ty, value);
        }
        // Java writes at least two digits, which shows only in the smallest floats.
        (_, Value::Float32(float)) if float.is_subnormal() && float.abs() < 1e-43 => {
            out.raw(&format!("{float:.1E}"));
        }
        (Type::Bytes, Value::Bytes(bytes)) => write_bytes(out, bytes, style.options.binary),
        (_, Value::Date(_) | Value::Time(_))
        | (Type::Timestamp { .. }, Value::Timestamp { .. }) => {
            return time::write(out, ty, value, style.options.times) || write_unfit(out, ty, value);
        }
        (_, Value::TimeTz { micros, offset }) => {
            out.quoted(|out| {
                datetime::time(out, micros, Fraction::Shortest);
                datetime::zone(out, offset);
            });
        }
        (&Type::TimestampTz { precision }, Value::Timestamp { days, micros }) => {
            out.quoted(|out| {
                datetime::timestamp(out, days, micros, precision);
                out.push(b'Z');
            });
        }
        (_, Value::Interval(interval)) if style.options.intervals == Intervals::String => {
            time::write_interval_text(out, interval);
        }
        (_, Value::Interval(interval)) => {
            return time::write_interval_micros(out, interval) || write_unfit(out, ty, value);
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

/// Whether Debezium's form loses information: calendar months and days, or leading zero bits.
pub fn is_lossy(ty: &Type, value: Value<'_>) -> bool {
    match (ty, value) {
        (_, Value::Interval(interval)) => interval.months != 0 || interval.days != 0,
        (Type::Bits { varying: true, .. }, Value::Text(bits)) => bits.starts_with('0'),
        (Type::Array(element), Value::List(mut list)) => list.any(|value| is_lossy(element, value)),
        _ => false,
    }
}

/// Whether a value of this type can lose information.
pub fn can_be_lossy(ty: &Type, style: Style) -> bool {
    match ty {
        Type::Array(element) => can_be_lossy(element, style),
        Type::Interval => style.options.intervals == Intervals::Numeric,
        Type::Bits { varying, .. } => *varying,
        _ => false,
    }
}

/// Writes the value as Kafka Connect's string and header converters do: its JSON with no quotes,
/// but a decimal as its digits.
pub fn write_text(out: &mut Vec<u8>, ty: &Type, value: Value<'_>, style: Style) {
    match (ty, value) {
        (_, Value::Decimal(text) | Value::Text(text)) => out.raw(text),
        _ => {
            let json = render(|out| _ = write(out, ty, value, style));
            out.raw(&serde_json::from_str(&json).unwrap_or(json));
        }
    }
}

fn write_bytes(out: &mut Vec<u8>, bytes: &[u8], mode: Binary) {
    match mode {
        Binary::Bytes | Binary::Base64 => out.base64(bytes),
        Binary::Base64UrlSafe => out.string(&URL_SAFE.encode(bytes)),
        Binary::Hex => out.quoted(|out| hash::write_hex(out, bytes)),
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

fn write_decimal(out: &mut Vec<u8>, digits: &str, scale: Option<i32>, mode: Decimals) -> bool {
    match (mode, scale) {
        (Decimals::Precise | Decimals::Number, _) if !plain::is_finite(digits) => return false,
        (Decimals::Number, Some(_)) => out.raw(digits),
        (Decimals::Precise, Some(scale)) => return decimal::write_unscaled(out, digits, scale),
        (Decimals::Precise | Decimals::Number, None) => {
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
        Type::Bytes if style.options.binary != Binary::Bytes => out.string(UNAVAILABLE),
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
