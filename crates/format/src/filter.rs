//! Row filters: comparisons of columns with fixed values. Anything computed needs a script.

use std::cmp::Ordering;

use jiff::tz::Offset;
use jiff::{Timestamp, civil};
use waybill_core::calendar::MICROS_PER_DAY;
use waybill_core::{Column, Decimal, Diagnostic, Located, Type, Value};

use crate::plain;

/// What one column's value must be for its row to be sent.
#[derive(Debug, Clone)]
pub struct Condition {
    pub column: Located<String>,
    /// All of these must hold.
    pub tests: Vec<Test<Located<String>>>,
}

/// A comparison with values of type `V`. In a list, `None` stands for null.
#[derive(Debug, Clone)]
pub enum Test<V> {
    OneOf(Vec<Option<V>>),
    NoneOf(Vec<Option<V>>),
    /// The column must be on this side of `bound`, or equal to it if `is_inclusive`.
    Bound {
        bound: V,
        side: Ordering,
        is_inclusive: bool,
    },
}

/// Whether a row passes a filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Inside,
    Outside,
    /// The source did not send the column with this index, and no other column rules the row out.
    Unknown(usize),
}

/// One table shape's conditions, each with its column's index.
#[derive(Default, Clone)]
pub struct RowFilter(Vec<(usize, Test<Literal>)>);

/// A value of the file, in each form that it can be read as.
#[derive(Clone)]
struct Literal {
    text: String,
    int: Option<i64>,
    /// The digits, with no exponent.
    decimal: Option<String>,
    /// Days since 1970, and microseconds since midnight in UTC.
    instant: Option<(i32, i64)>,
}

impl RowFilter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a condition on `column`, or says why its values do not suit the column's type.
    pub fn add(
        &mut self,
        index: usize,
        column: &Column,
        condition: &Condition,
    ) -> Result<(), Diagnostic> {
        let list = |values: &[Option<Located<String>>]| {
            let parse = |text| Literal::parse(text, column, false);
            values
                .iter()
                .map(|value| value.as_ref().map(parse).transpose())
                .collect::<Result<_, _>>()
        };
        for test in &condition.tests {
            let test = match test {
                Test::OneOf(values) => Test::OneOf(list(values)?),
                Test::NoneOf(values) => Test::NoneOf(list(values)?),
                &Test::Bound { ref bound, side, is_inclusive } => {
                    Test::Bound { bound: Literal::parse(bound, column, true)?, side, is_inclusive }
                }
            };
            self.0.push((index, test));
        }
        Ok(())
    }

    /// Tests the row whose columns `get` returns.
    pub fn test<'a>(&self, get: impl Fn(usize) -> Value<'a>) -> Verdict {
        let mut verdict = Verdict::Inside;
        for (index, test) in &self.0 {
            match get(*index) {
                value if !value.is_known() => verdict = Verdict::Unknown(*index),
                value if !test.holds(value) => return Verdict::Outside,
                _ => {}
            }
        }
        verdict
    }
}

impl Test<Literal> {
    fn holds(&self, value: Value<'_>) -> bool {
        let is_value = |listed: &Option<Literal>| match listed {
            Some(literal) => literal.compare(value) == Some(Ordering::Equal),
            None => matches!(value, Value::Null),
        };
        match self {
            Self::OneOf(listed) => listed.iter().any(is_value),
            Self::NoneOf(listed) => !listed.iter().any(is_value),
            Self::Bound { bound, side, is_inclusive } => bound
                .compare(value)
                .is_some_and(|found| found == *side || (*is_inclusive && found.is_eq())),
        }
    }
}

impl Literal {
    fn parse(text: &Located<String>, column: &Column, is_bound: bool) -> Result<Self, Diagnostic> {
        let trimmed = text.value.trim();
        let number = match &*trimmed.to_ascii_lowercase() {
            "true" => Some(1.into()),
            "false" => Some(0.into()),
            other => Decimal::parse(other),
        };
        let mut literal = Self {
            text: text.value.trim_end_matches(' ').into(),
            int: number.and_then(Decimal::to_int),
            decimal: number.map(|number| number.to_string()),
            instant: instant(trimmed),
        };
        let expected = match &column.ty {
            Type::Int16
            | Type::Int32
            | Type::Int64
            | Type::Year
            | Type::Float32
            | Type::Float64
            | Type::Decimal { .. } => number.is_none().then_some("write a number"),
            Type::Date | Type::Timestamp { .. } | Type::TimestampTz { .. } => literal
                .instant
                .is_none()
                .then_some("write a date or a time, such as 2025-01-31 or 2025-01-31T08:00:00Z"),
            _ if is_bound => {
                Some("only numbers, dates and timestamps have bounds; list the values")
            }
            Type::Bool => (!matches!(literal.int, Some(0 | 1))).then_some("write true or false"),
            Type::Enum(labels) if !labels.is_empty() && !labels.contains(&text.value) => {
                let error = text.error(format!("column `{}` has no such label", column.name));
                return Err(error.suggest(&text.value, labels));
            }
            Type::Uuid => {
                literal.text.make_ascii_lowercase();
                None
            }
            Type::Text | Type::Enum(_) | Type::Set(_) | Type::Bits { .. } => None,
            _ => Some("test a column of this type only for null, or use a script"),
        };
        match expected {
            Some(fix) => {
                let message = format!("column `{}` cannot be compared with this", column.name);
                Err(text.error(message).fix(fix))
            }
            None => Ok(literal),
        }
    }

    /// How `value` compares with this literal. `None` for a null, a NaN or an invalid date.
    fn compare(&self, value: Value<'_>) -> Option<Ordering> {
        let infinite = |negative| Some(if negative { Ordering::Less } else { Ordering::Greater });
        let decimal = self.decimal.as_deref();
        match value {
            Value::Bool(value) => Some(i64::from(value).cmp(&self.int?)),
            Value::Int(value) if let Some(own) = self.int => Some(value.cmp(&own)),
            Value::Int(value) => {
                Some(compare_decimals(itoa::Buffer::new().format(value), decimal?))
            }
            Value::Float32(value) => value.partial_cmp(&decimal?.parse().ok()?),
            Value::Float64(value) => value.partial_cmp(&decimal?.parse().ok()?),
            Value::Decimal(digits) if plain::is_finite(digits) => {
                Some(compare_decimals(digits, decimal?))
            }
            Value::Decimal(word) if word != "NaN" => infinite(word.starts_with('-')),
            // `CHAR` columns are padded with spaces.
            Value::Text(text) => {
                (text.trim_end_matches(' ') == self.text).then_some(Ordering::Equal)
            }
            Value::Date(days) => Some((days, 0).cmp(&self.instant?)),
            Value::Timestamp { days, micros } => Some((days, micros).cmp(&self.instant?)),
            Value::Infinite { negative } => infinite(negative),
            _ => None,
        }
    }
}

/// Parses a date or a timestamp. One with no offset is taken as it stands.
fn instant(text: &str) -> Option<(i32, i64)> {
    let civil = || Offset::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
    let micros = text.parse::<Timestamp>().ok().or_else(civil)?.as_microsecond();
    Some((micros.div_euclid(MICROS_PER_DAY) as i32, micros.rem_euclid(MICROS_PER_DAY)))
}

/// Compares two numbers of any length, each written as digits with an optional sign and point.
fn compare_decimals(one: &str, other: &str) -> Ordering {
    fn split(number: &str) -> (bool, (usize, &str, &str)) {
        let digits = number.trim_start_matches('-');
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let is_zero = whole.is_empty() && fraction.is_empty();
        (number.starts_with('-') && !is_zero, (whole.len(), whole, fraction))
    }
    match (split(one), split(other)) {
        ((false, one), (false, other)) => one.cmp(&other),
        ((true, one), (true, other)) => other.cmp(&one),
        ((is_negative, _), (other_is_negative, _)) => other_is_negative.cmp(&is_negative),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn decimals_compare_as_their_numbers_do(
            one in r"-?[0-2]{1,3}(\.[0-2]{1,3})?",
            other in r"-?[0-2]{1,3}(\.[0-2]{1,3})?",
        ) {
            let expected = one.parse::<f64>().unwrap().partial_cmp(&other.parse().unwrap());
            prop_assert_eq!(Some(compare_decimals(&one, &other)), expected);
        }
    }

    #[test]
    fn a_time_is_read_with_or_without_an_offset() {
        let hour = 3_600_000_000;
        assert_eq!(instant("1970-01-02"), Some((1, 0)));
        assert_eq!(instant("1970-01-02 03:00:00"), Some((1, 3 * hour)));
        assert_eq!(instant("1970-01-01T01:00:00+02:00"), Some((-1, 23 * hour)));
        assert_eq!(instant("yesterday"), None);
    }
}
