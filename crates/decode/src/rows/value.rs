//! A column's value from its JSON, in waybill's own forms and in Debezium's.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use num_bigint::BigInt;
use serde_json::value::RawValue;
use waybill_core::calendar::MICROS_PER_DAY;
use waybill_core::{Decimal, Interval, Type, Value, Values};
use waybill_format::plain::element_of;
use waybill_format::{Binary, DebeziumOptions, Decimals};

use super::text;
use crate::cells::{Object, Text, without_exponent};

/// Bounds the recursion into arrays. PostgreSQL's have at most six dimensions.
const MAX_DEPTH: usize = 32;
/// Bounds a decimal's scale, and its length in bytes.
const MAX_DECIMAL: usize = 1 << 17;

/// The rules by which values were written.
#[derive(Clone, Copy)]
pub enum Forms {
    Json,
    /// As `Json`, but a document is a string.
    Avro,
    Debezium(DebeziumOptions),
}

/// Appends values to a row. Each method returns `None` if the JSON is not of the type.
pub struct ValueReader<'a> {
    pub values: &'a mut Values,
    pub forms: Forms,
    pub depth: usize,
}

pub fn string(json: &str) -> Option<Cow<'_, str>> {
    match json.strip_prefix('"')?.strip_suffix('"')? {
        plain if memchr::memchr(b'\\', plain.as_bytes()).is_none() => Some(plain.into()),
        _ => serde_json::from_str(json).ok().map(|Text(text)| text),
    }
}

fn bytes(json: &str) -> Option<Vec<u8>> {
    STANDARD.decode(&*string(json)?).ok()
}

impl ValueReader<'_> {
    #[inline]
    pub fn read(&mut self, ty: &Type, json: &str) -> Option<()> {
        match (json.as_bytes().first()?, self.forms) {
            (b'n', _) => self.push(Value::Null),
            (_, Forms::Json) if *ty == Type::Document => self.push(Value::Text(json)),
            (b'"', Forms::Debezium(options)) => self.debezium_string(ty, &string(json)?, options),
            (b'"', _) => self.read_text(ty, &string(json)?),
            (b'[' | b'{', _) if self.depth > MAX_DEPTH => None,
            (b'[', _) => self.array(ty, json),
            (b'{', _) => self.object(ty, json),
            (b't' | b'f', _) if matches!(ty, Type::Bits { .. }) => {
                self.push(Value::Text(if json == "true" { "1" } else { "0" }))
            }
            (b't' | b'f', _) => self.push(Value::Bool(json == "true")),
            _ => self.number(ty, json),
        }
    }

    /// Reads a value that was written as a string, whatever its type.
    pub fn read_text(&mut self, ty: &Type, text: &str) -> Option<()> {
        match ty {
            Type::Bytes | Type::Geometry { .. } => {
                self.push(Value::Bytes(&STANDARD.decode(text).ok()?))
            }
            Type::Array(_) | Type::Map | Type::Composite(_)
                if text.starts_with(['[', '{'])
                    && serde_json::from_str::<&RawValue>(text).is_ok() =>
            {
                ValueReader { values: self.values, forms: Forms::Json, depth: self.depth + 1 }
                    .read(ty, text)
            }
            _ => self.push(text::parse(ty, text)),
        }
    }

    /// Reads what Kafka Connect's string converter wrote: text as it is, a decimal's digits, and
    /// any other value's JSON with no quotes.
    pub fn read_bare(&mut self, ty: &Type, text: &str) -> Option<()> {
        match (ty, self.forms) {
            (Type::Date | Type::Time { .. } | Type::Timestamp { .. } | Type::Interval, _)
                if text.parse::<i64>().is_ok() =>
            {
                self.number(ty, text)
            }
            (Type::Bytes, Forms::Debezium(options)) => self.debezium_string(ty, text, options),
            _ => self.read_text(ty, text),
        }
    }

    #[inline]
    fn push(&mut self, value: Value<'_>) -> Option<()> {
        self.values.push(value);
        Some(())
    }

    fn number(&mut self, ty: &Type, digits: &str) -> Option<()> {
        match (ty, self.forms) {
            (Type::Float32 | Type::Float64, _) => self.push(text::parse(ty, digits)),
            (Type::Decimal { .. }, _) => self.push(Value::Decimal(&without_exponent(digits)?)),
            (Type::Interval, _) => self.push(Value::Interval(Interval {
                micros: digits.parse().ok()?,
                months: 0,
                days: 0,
            })),
            (Type::Date, _) => self.push(Value::Date(digits.parse().ok()?)),
            (Type::Time { .. } | Type::Timestamp { .. }, Forms::Debezium(options)) => {
                let count = i128::from(digits.parse::<i64>().ok()?);
                let micros = count * options.times.nanos_per_unit(ty) / 1000;
                let day = i128::from(MICROS_PER_DAY);
                self.push(match ty {
                    Type::Time { .. } => Value::Time(micros.try_into().ok()?),
                    _ => Value::Timestamp {
                        days: micros.div_euclid(day).try_into().ok()?,
                        micros: micros.rem_euclid(day) as i64,
                    },
                })
            }
            _ => match digits.parse() {
                Ok(number) => self.push(Value::Int(number)),
                Err(_) => self.push(Value::Decimal(&without_exponent(digits)?)),
            },
        }
    }

    fn debezium_string(&mut self, ty: &Type, text: &str, options: DebeziumOptions) -> Option<()> {
        match (ty, options.binary) {
            (&Type::Decimal { scale: Some(scale), .. }, _)
                if options.decimals == Decimals::Precise
                    && let Ok(unscaled) = STANDARD.decode(text) =>
            {
                self.unscaled(&unscaled, scale)
            }
            (&Type::Bits { length, varying }, _) if length != Some(1) => {
                let bytes = STANDARD.decode(text).ok()?;
                let bits = String::from_iter(bytes.iter().rev().map(|byte| format!("{byte:08b}")));
                let bits = bits.trim_start_matches('0');
                let width = length.filter(|_| !varying).unwrap_or_default() as usize;
                self.push(Value::Text(&("0".repeat(width.saturating_sub(bits.len())) + bits)))
            }
            (Type::Bytes, Binary::Base64UrlSafe) => {
                self.push(Value::Bytes(&URL_SAFE.decode(text).ok()?))
            }
            (Type::Bytes, Binary::Hex) => {
                let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
                let bytes = (0..text.len()).step_by(2).map(byte).collect::<Option<Vec<_>>>()?;
                self.push(Value::Bytes(&bytes))
            }
            _ => self.read_text(ty, text),
        }
    }

    /// Appends the decimal whose unscaled value `bytes` hold, in two's complement.
    fn unscaled(&mut self, bytes: &[u8], scale: i32) -> Option<()> {
        if (1..=16).contains(&bytes.len()) {
            let sign = i128::from(bytes[0] as i8 >> 7);
            let number = bytes.iter().fold(sign, |number, &byte| number << 8 | i128::from(byte));
            if let Some(decimal) = Decimal::new(number, scale) {
                self.values.push_decimal(decimal);
                return Some(());
            }
        }
        let places = scale.unsigned_abs() as usize;
        if places.max(bytes.len()) > MAX_DECIMAL {
            return None;
        }
        let number = BigInt::from_signed_bytes_be(bytes);
        let mut digits = number.magnitude().to_string();
        if scale < 0 {
            digits += &"0".repeat(places);
        } else if scale > 0 {
            digits.insert_str(0, &"0".repeat((places + 1).saturating_sub(digits.len())));
            digits.insert(digits.len() - places, '.');
        }
        let sign = if number < BigInt::ZERO { "-" } else { "" };
        self.push(Value::Decimal(&[sign, &digits].concat()))
    }

    fn list(&mut self, read: impl FnOnce(&mut ValueReader<'_>) -> Option<()>) -> Option<()> {
        let mark = self.values.begin_list();
        let outcome = read(&mut ValueReader {
            values: self.values,
            forms: self.forms,
            depth: self.depth + 1,
        });
        self.values.end_list(mark);
        outcome
    }

    fn array(&mut self, ty: &Type, json: &str) -> Option<()> {
        let element = element_of(ty);
        let items = serde_json::from_str::<Vec<&RawValue>>(json).ok()?;
        self.list(|reader| {
            items.iter().try_for_each(|item| {
                let is_dimension = item.get().starts_with('[')
                    && !matches!(element, Type::Array(_) | Type::Document);
                reader.read(if is_dimension { ty } else { element }, item.get())
            })
        })
    }

    fn object(&mut self, ty: &Type, json: &str) -> Option<()> {
        let object = Object::parse(json).ok()?;
        let member = |name| Some(object.get(name).ok()??.get());
        match ty {
            Type::Map => self.list(|reader| {
                object.0.iter().try_for_each(|(key, value)| {
                    reader.push(Value::Text(key))?;
                    reader.read(&Type::Text, value.get())
                })
            }),
            Type::Composite(members) if members.len() == object.0.len() => self.list(|reader| {
                let mut pairs = members.iter().zip(&object.0);
                pairs.try_for_each(|((_, ty), (_, value))| reader.read(ty, value.get()))
            }),
            Type::Decimal { .. } => {
                self.unscaled(&bytes(member("value")?)?, member("scale")?.parse().ok()?)
            }
            Type::Point => {
                let coordinate = |name| {
                    let number = member(name)?.trim_matches('"');
                    Some(number.strip_suffix(".0").unwrap_or(number))
                };
                self.push(Value::Text(&format!("({},{})", coordinate("x")?, coordinate("y")?)))
            }
            Type::Geometry { .. } => {
                const HAS_SRID: u8 = 0x20;
                let mut ewkb = bytes(member("wkb")?)?;
                if let Some(srid) = member("srid") {
                    *ewkb.get_mut(4)? |= HAS_SRID;
                    ewkb.splice(5..5, srid.parse::<i32>().ok()?.to_le_bytes());
                }
                self.push(Value::Bytes(&ewkb))
            }
            _ => None,
        }
    }
}
