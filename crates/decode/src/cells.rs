//! Parses JSON objects into rows, keeping the order of members and every digit of a number.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use waybill_core::{Error, Result, Type, Value, Values};

/// The largest exponent that is expanded into digits. A double needs at most 324.
const MAX_EXPONENT: usize = 400;

/// A JSON object's members, in order, with their values still unparsed.
#[derive(Default)]
pub struct Object<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

/// A string that borrows from the input unless it has escapes.
#[derive(serde::Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object::default())
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Text(name), value)) = map.next_entry()? {
            self.0.push((name, value));
        }
        Ok(self)
    }
}

impl<'a> Object<'a> {
    pub fn parse(json: &'a str) -> Result<Self> {
        // In concatenated files, a line can start with a byte-order mark.
        serde_json::from_str(json.trim_start_matches('\u{FEFF}')).map_err(|error| {
            // The parser's message is not passed on, because it may quote the data.
            let fault = if error.is_data() { "is not a JSON object" } else { "is not valid JSON" };
            Error::bad_record(format!("it {fault}, at column {}", error.column()))
                .fix("write one JSON object per line")
        })
    }

    /// Finds a member by name, ignoring case. A null counts as missing, and a duplicate is an
    /// error.
    pub fn get(&self, name: &str) -> Result<Option<&'a RawValue>> {
        let mut found = self.0.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name));
        let first = found.next().map(|&(_, value)| value).filter(|value| value.get() != "null");
        if found.next().is_some() {
            return Err(Error::bad_record(format!("it has field `{name}` twice")));
        }
        Ok(first)
    }

    /// Parses the member `name`. `kind` describes the expected type, for the error message.
    pub fn member<T: Deserialize<'a>>(&self, name: &str, kind: &str) -> Result<Option<T>> {
        let parse =
            |value: &'a RawValue| serde_json::from_str(value.get()).map_err(|_| not_a(name, kind));
        self.get(name)?.map(parse).transpose()
    }

    pub fn text(&self, name: &str) -> Result<Option<Cow<'a, str>>> {
        Ok(self.member(name, "text")?.map(|Text(text)| text))
    }

    pub fn object(&self, name: &str) -> Result<Option<Self>> {
        self.member(name, "an object")
    }

    /// Decodes the member `name` from Base64.
    pub fn bytes(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.text(name)?.map(|text| base64(name, &text)).transpose()
    }

    pub fn into_cells(self) -> Result<Cells<'a>> {
        let cell =
            |(name, json): (Cow<'a, str>, _)| Cell::parse(&name, json).map(|cell| (name, cell));
        self.0.into_iter().map(cell).collect()
    }
}

/// The error for a field whose value is not of the expected `kind`.
pub fn not_a(name: &str, kind: &str) -> Error {
    Error::bad_record(format!("its field `{name}` is not {kind}"))
}

pub fn base64(name: &str, text: &str) -> Result<Vec<u8>> {
    STANDARD.decode(text).map_err(|_| not_a(name, "Base64"))
}

/// A row's cells, each with its column name.
pub type Cells<'a> = Vec<(Cow<'a, str>, Cell<'a>)>;

/// One column's value, typed by its JSON form.
pub enum Cell<'a> {
    /// A value that borrows nothing. Its type is `None` for a null or an unchanged value.
    Plain(Option<Type>, Value<'static>),
    /// The scale, if a schema declares one, and the digits.
    Decimal(Option<i32>, Cow<'a, str>),
    Text(Cow<'a, str>),
    Bytes(Vec<u8>),
    /// An object or an array.
    Document(&'a str),
}

impl<'a> Cell<'a> {
    pub fn parse(name: &str, json: &'a RawValue) -> Result<Self> {
        let json = json.get();
        Ok(match json.as_bytes().first() {
            None | Some(b'n') => Self::Plain(None, Value::Null),
            Some(b't' | b'f') => Self::Plain(Some(Type::Bool), Value::Bool(json == "true")),
            Some(b'{' | b'[') => Self::Document(json),
            Some(b'"') => Self::Text(
                serde_json::from_str::<Text<'_>>(json).map_err(|_| not_a(name, "valid text"))?.0,
            ),
            Some(_) => match json.parse() {
                Ok(number) => Self::Plain(Some(Type::Int64), Value::Int(number)),
                Err(_) => Self::Decimal(
                    None,
                    without_exponent(json)
                        .ok_or_else(|| not_a(name, "a number with an exponent up to 400"))?,
                ),
            },
        })
    }

    pub fn ty(&self) -> Option<Type> {
        Some(match self {
            Self::Plain(ty, _) => return ty.clone(),
            &Self::Decimal(scale, _) => Type::Decimal { precision: None, scale },
            Self::Text(_) => Type::Text,
            Self::Bytes(_) => Type::Bytes,
            Self::Document(_) => Type::Document,
        })
    }

    /// Appends the cell to the current row. `ty` is the column's type, which may be wider than the
    /// cell's.
    pub fn push(&self, ty: &Type, values: &mut Values) {
        match (self, ty) {
            (&Self::Plain(_, Value::Int(number)), Type::Decimal { .. }) => {
                values.push_decimal(number.into())
            }
            (&Self::Plain(_, value), _) => values.push(value),
            (Self::Decimal(_, digits), _) => values.push(Value::Decimal(digits)),
            (Self::Text(text), Type::Document) => {
                values.push(Value::Text(&serde_json::json!(text).to_string()))
            }
            (Self::Text(text), _) => values.push(Value::Text(text)),
            (Self::Bytes(bytes), _) => values.push(Value::Bytes(bytes)),
            (Self::Document(json), _) => values.push(Value::Text(json)),
        }
    }
}

/// Rewrites a JSON number as plain digits. Returns `None` if its exponent is too large.
pub fn without_exponent(number: &str) -> Option<Cow<'_, str>> {
    let Some((mantissa, exponent)) = number.split_once(['e', 'E']) else {
        return Some(number.into());
    };
    let exponent =
        exponent.parse().ok().filter(|exponent: &isize| exponent.unsigned_abs() <= MAX_EXPONENT)?;
    let magnitude = mantissa.trim_start_matches('-');
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let zeros = "0".repeat(exponent.unsigned_abs());
    let (digits, point) = match exponent {
        ..0 => (format!("{zeros}{whole}{fraction}"), whole.len()),
        _ => (format!("{whole}{fraction:0<0$}", zeros.len()), whole.len() + zeros.len()),
    };
    let (whole, fraction) = digits.split_at(point);
    let whole = &whole[whole.find(|digit| digit != '0').unwrap_or(point - 1)..];
    let sign = &mantissa[..mantissa.len() - magnitude.len()];
    let point = if fraction.is_empty() { "" } else { "." };
    Some(format!("{sign}{whole}{point}{fraction}").into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn an_exponent_only_moves_the_point(
            number in r"-?(0|[1-9][0-9]{0,4})(\.[0-9]{1,4})?[eE][-+]?[0-9]{1,2}",
        ) {
            let plain = without_exponent(&number).unwrap();
            let json = serde_json::from_str::<&RawValue>(&plain).unwrap();
            prop_assert_eq!(json.get().parse::<f64>(), number.parse());
        }
    }
}
