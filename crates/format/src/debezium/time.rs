//! Dates, times and intervals in each of Debezium's modes.

use waybill_core::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND};
use waybill_core::{Interval, Type, Value};

use super::options::Times;
use crate::datetime::{self, Fraction};
use crate::json::JsonBuffer;

/// How a date, a time or a timestamp with no zone is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Days,
    Millis,
    /// Milliseconds, without the rest of the fraction.
    RoundedMillis,
    Micros,
    Nanos,
    Iso,
}

fn form(ty: &Type, times: Times) -> Form {
    match (ty, times) {
        (_, Times::IsoString) => Form::Iso,
        (Type::Date, _) => Form::Days,
        (_, Times::Connect) => Form::RoundedMillis,
        (_, Times::Nanoseconds) => Form::Nanos,
        (Type::Time { precision: ..=3 }, Times::Adaptive)
        | (
            Type::Timestamp { precision: ..=3 },
            Times::Adaptive | Times::AdaptiveTimeMicroseconds,
        ) => Form::Millis,
        _ => Form::Micros,
    }
}

impl Times {
    /// The unit in which this mode counts a time or a timestamp with no zone.
    pub fn nanos_per_unit(self, ty: &Type) -> i128 {
        match form(ty, self) {
            Form::Millis | Form::RoundedMillis => 1_000_000,
            Form::Nanos => 1,
            _ => 1000,
        }
    }
}

/// The Connect type and the logical name of a date, a time or a timestamp with no zone.
pub fn schema(ty: &Type, times: Times) -> (&'static str, String) {
    let kind = match ty {
        Type::Date => "Date",
        Type::Time { .. } => "Time",
        _ => "Timestamp",
    };
    let narrow = if kind == "Timestamp" { "int64" } else { "int32" };
    let (connect_type, prefix) = match form(ty, times) {
        _ if times == Times::Connect => (narrow, "org.apache.kafka.connect.data."),
        Form::Days | Form::Millis | Form::RoundedMillis => (narrow, "io.debezium.time."),
        Form::Micros => ("int64", "io.debezium.time.Micro"),
        Form::Nanos => ("int64", "io.debezium.time.Nano"),
        Form::Iso => ("string", "io.debezium.time.Iso"),
    };
    (connect_type, format!("{prefix}{kind}"))
}

/// Writes a date, a time or a timestamp with no zone. Returns false, having written nothing, if the
/// mode's number cannot hold it.
pub fn write(out: &mut Vec<u8>, ty: &Type, value: Value<'_>, times: Times) -> bool {
    let (days, micros) = match value {
        Value::Date(days) => (days, 0),
        Value::Time(micros) => (0, micros),
        Value::Timestamp { days, micros } => (days, micros),
        _ => return false,
    };
    let total = i128::from(days) * i128::from(MICROS_PER_DAY) + i128::from(micros);
    let count = match form(ty, times) {
        Form::Days => days.into(),
        Form::Millis if total % 1000 != 0 => return false,
        Form::Millis | Form::RoundedMillis => total.div_euclid(1000),
        Form::Micros => total,
        Form::Nanos => total * 1000,
        Form::Iso => {
            out.quoted(|out| write_iso(out, value, days, micros));
            return true;
        }
    };
    let fits = match value {
        Value::Time(_) if times == Times::Connect => i32::try_from(count).is_ok(),
        _ => i64::try_from(count).is_ok(),
    };
    if fits {
        out.int(count as i64);
    }
    fits
}

fn write_iso(out: &mut Vec<u8>, value: Value<'_>, days: i32, micros: i64) {
    if !matches!(value, Value::Time(_)) {
        datetime::date(out, days.into());
    }
    if matches!(value, Value::Timestamp { .. }) {
        out.push(b'T');
    }
    if !matches!(value, Value::Date(_)) {
        datetime::time(out, micros, Fraction::Shortest);
    }
    out.push(b'Z');
}

/// Writes an interval as microseconds, in which a month has 30.4375 days. Returns false, having
/// written nothing, if the count is too large.
pub fn write_interval_micros(
    out: &mut Vec<u8>,
    Interval { months, days, micros }: Interval,
) -> bool {
    const MICROS_PER_MONTH: i128 = 2_629_800_000_000;
    let total = i128::from(months) * MICROS_PER_MONTH
        + i128::from(days) * i128::from(MICROS_PER_DAY)
        + i128::from(micros);
    i64::try_from(total).map(|count| out.int(count)).is_ok()
}

/// Writes an interval as Debezium's text, which has every field even if it is zero.
pub fn write_interval_text(out: &mut Vec<u8>, Interval { months, days, micros }: Interval) {
    let minutes = micros / (60 * MICROS_PER_SECOND);
    let rest = micros % (60 * MICROS_PER_SECOND);
    let fraction = format!(".{:06}", rest.abs() % MICROS_PER_SECOND);
    out.string(&format!(
        "P{}Y{}M{days}DT{}H{}M{}{}{}S",
        months / 12,
        months % 12,
        minutes / 60,
        minutes % 60,
        if rest < 0 { "-" } else { "" },
        rest.abs() / MICROS_PER_SECOND,
        fraction.trim_end_matches('0').trim_end_matches('.'),
    ));
}
