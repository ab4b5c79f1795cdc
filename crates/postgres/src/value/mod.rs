//! Parsing PostgreSQL's text output into values, for both the snapshot and the stream.

mod nested;
mod temporal;

use waybill_core::{Decimal, Error, Table, Value, Values};

/// How to read one type's text.
#[derive(Debug, Clone, PartialEq)]
pub enum Codec {
    Bool,
    Int,
    Float32,
    Float64,
    Decimal,
    /// `money`, with the number of decimals that the database's currency has.
    Money(u8),
    Text,
    Bytea,
    Date,
    Time,
    Timestamp,
    Interval,
    Hstore,
    Array {
        element: Box<Codec>,
        delimiter: char,
    },
    /// A dropped type whose name suggests an array. It is read as an array of text if it parses as
    /// one, and otherwise as text.
    DroppedArray,
    Composite(Vec<Codec>),
}

impl Codec {
    /// Appends one value. Fails if the text is not of this type.
    #[inline]
    pub fn push(&self, text: &str, values: &mut Values) -> Option<()> {
        let value = match self {
            Self::Text => Value::Text(text),
            Self::Bool => Value::Bool(["f", "t"].iter().position(|&form| form == text)? == 1),
            Self::Int => Value::Int(text.parse().ok()?),
            Self::Float32 => Value::Float32(text.parse().ok()?),
            Self::Float64 => Value::Float64(text.parse().ok()?),
            Self::Decimal => decimal(text)?,
            Self::Date => temporal::date(text).or_else(|| temporal::infinite(text))?,
            Self::Time => temporal::time(text)?,
            Self::Timestamp => temporal::timestamp(text).or_else(|| temporal::infinite(text))?,
            Self::Interval => temporal::interval(text).or_else(|| temporal::infinite(text))?,
            &Self::Money(scale) => {
                values.push_decimal(money(text, scale)?);
                return Some(());
            }
            Self::Bytea => {
                values.push(Value::Bytes(&bytea(text)?));
                return Some(());
            }
            Self::Hstore => return nested::hstore(text, values),
            Self::Array { element, delimiter } => {
                return nested::array(text, element, *delimiter, values);
            }
            Self::DroppedArray => {
                if nested::array(text, &Self::Text, ',', &mut Values::default()).is_some() {
                    return nested::array(text, &Self::Text, ',', values);
                }
                Value::Text(text)
            }
            Self::Composite(members) => {
                let list = values.begin_list();
                if nested::members(text, members, values).is_some() {
                    values.end_list(list);
                    return Some(());
                }
                // The type was altered after this value was logged, so keep the logged text.
                values.abandon_list(list);
                Value::Text(text)
            }
        };
        values.push(value);
        Some(())
    }
}

/// The error for a value that its codec rejects. It omits the value, which may be private.
pub fn unreadable(table: &Table, column: usize) -> Error {
    let column = &table.columns[column];
    Error::stop(format!(
        "a value in `{}` of `{table}` cannot be read as {:?}",
        column.name, column.ty
    ))
    .fix("report this as a fault in waybill, with the column's type and the server's version")
}

fn decimal(text: &str) -> Option<Value<'_>> {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let magnitude = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, "0"));
    let valid =
        (is_digits(whole) && is_digits(fraction)) || matches!(magnitude, "NaN" | "Infinity");
    valid.then_some(Value::Decimal(text))
}

/// Parses `money`. The session's locale is C, which prints the stored count of minor units as if
/// they were cents.
fn money(text: &str, scale: u8) -> Option<Decimal> {
    let minor_units: i64 = text.replace(['$', ',', '.'], "").parse().ok()?;
    Decimal::new(minor_units.into(), scale.into())
}

fn bytea(text: &str) -> Option<Vec<u8>> {
    let (pairs, []) = text.strip_prefix("\\x")?.as_bytes().as_chunks() else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    pairs.iter().map(|&[high, low]| Some((digit(high)? << 4 | digit(low)?) as u8)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn read(codec: &Codec, text: &str) -> Option<String> {
        let mut values = Values::default();
        codec.push(text, &mut values)?;
        let row = values.end_row();
        assert_eq!(values.row(row).get(1), Value::Absent, "more than one value was pushed");
        Some(format!("{:?}", values.row(row).get(0)))
    }

    fn array_of(element: Codec) -> Codec {
        Codec::Array { element: Box::new(element), delimiter: ',' }
    }

    #[test]
    fn a_composite_that_does_not_fit_stays_text() {
        let pairs = array_of(Codec::Composite(vec![Codec::Int, Codec::Text]));
        assert_eq!(
            read(&pairs, r#"{"(1,)","(1,a,b)","(x,y)"}"#).unwrap(),
            r#"List([List([Int(1), Null]), Text("(1,a,b)"), Text("(x,y)")])"#
        );
    }

    #[test]
    fn an_array_has_at_most_six_dimensions() {
        let nest = |depth| "{".repeat(depth) + "1" + &"}".repeat(depth);
        assert!(read(&array_of(Codec::Int), &nest(6)).is_some());
        assert_eq!(read(&array_of(Codec::Int), &nest(7)), None);
    }

    proptest! {
        #[test]
        fn quoted_array_elements_round_trip(
            items in vec(proptest::option::of(r#"[a"\\,{} é]{0,4}|NULL"#), 0..5),
        ) {
            let spell = |item: &Option<String>| match item {
                Some(text) => format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"")),
                None => "NULL".into(),
            };
            let text = format!("{{{}}}", items.iter().map(spell).collect::<Vec<_>>().join(","));
            let expected: Vec<_> =
                items.iter().map(|item| item.as_deref().map_or(Value::Null, Value::Text)).collect();
            let found = read(&array_of(Codec::Text), &text);
            prop_assert_eq!(found, Some(format!("List({expected:?})")));
        }

        #[test]
        fn random_text_yields_one_value_or_none(
            text in r#"([-+:. ,{}()"\\=>PTYMHSxé]|[0-9]{1,11}| BC){0,12}"#,
        ) {
            use Codec::*;
            for codec in [
                Decimal, Money(2), DroppedArray, Bytea, Date, Time, Timestamp, Interval, Hstore,
                Composite(vec![Int, Date]),
            ] {
                read(&codec, &text);
                read(&array_of(codec), &format!("{{{text}}}"));
            }
        }
    }
}
