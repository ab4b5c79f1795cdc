//! Values from the text that the `json` format gives them.

use waybill_core::calendar::{MICROS_PER_SECOND, days_from_date};
use waybill_core::{Interval, Type, Value};

/// The value of a type that is not a list or bytes. Text that spells none stays text, as MySQL's
/// `0000-00-00` does.
pub fn parse<'a>(ty: &Type, text: &'a str) -> Value<'a> {
    let parsed = match ty {
        Type::Bool => text.parse().ok().map(Value::Bool),
        Type::Int16 | Type::Int32 | Type::Int64 | Type::Year => {
            text.parse().ok().map(Value::Int).or_else(|| decimal(text))
        }
        Type::Float32 => text.parse().ok().map(Value::Float32),
        Type::Float64 => text.parse().ok().map(Value::Float64),
        Type::Decimal { .. } => decimal(text),
        Type::Date | Type::Timestamp { .. } | Type::TimestampTz { .. } | Type::Interval
            if text.ends_with("infinity") =>
        {
            Some(Value::Infinite { negative: text.starts_with('-') })
        }
        Type::Date => date(text.trim_end_matches('Z')).map(Value::Date),
        Type::Time { .. } => time(text.trim_end_matches('Z')).map(Value::Time),
        Type::TimeTz => zoned_time(text),
        Type::Timestamp { .. } | Type::TimestampTz { .. } => timestamp(text),
        Type::Interval => interval(text).map(Value::Interval),
        _ => None,
    };
    parsed.unwrap_or(Value::Text(text))
}

fn decimal(text: &str) -> Option<Value<'_>> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    Some(Value::Decimal(match text {
        "NaN" | "NAN" => "NaN",
        "Infinity" | "POSITIVE_INFINITY" => "Infinity",
        "-Infinity" | "NEGATIVE_INFINITY" => "-Infinity",
        _ if is_digits(whole) && is_digits(fraction) => text,
        _ => return None,
    }))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn date(text: &str) -> Option<i32> {
    let (rest, day) = text.rsplit_once('-')?;
    let (year, month) = rest.rsplit_once('-')?;
    let (year, month, day) = (year.parse::<i32>().ok()?, month.parse().ok()?, day.parse().ok()?);
    let date = (year.into(), i64::from(u8::min(month, 13)), i64::from(u8::min(day, 32)));
    let days = days_from_date(date.0, date.1, date.2);
    (waybill_core::calendar::date_from_days(days) == date).then_some(days.try_into().ok()?)
}

/// Seconds with an optional sign and fraction, as microseconds.
fn seconds(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let scale = 10i64.pow(6u32.checked_sub(fraction.len().try_into().ok()?)?);
    let fraction = i64::from(fraction.parse::<u32>().ok()?) * scale;
    let micros = i64::from(whole.parse::<i32>().ok()?) * MICROS_PER_SECOND;
    Some(if whole.starts_with('-') { micros - fraction } else { micros + fraction })
}

/// `HH:MM`, with an optional sign and seconds, as microseconds.
fn time(text: &str) -> Option<i64> {
    let (hours, rest) = text.trim_start_matches(['-', '+']).split_once(':')?;
    let (minutes, rest) = rest.split_once(':').unwrap_or((rest, "0"));
    let minutes =
        i64::from(hours.parse::<u16>().ok()?) * 60 + i64::from(minutes.parse::<u8>().ok()?);
    let micros = minutes * 60 * MICROS_PER_SECOND + seconds(rest)?;
    Some(if text.starts_with('-') { -micros } else { micros })
}

fn zoned_time(text: &str) -> Option<Value<'static>> {
    let (clock, zone) = text.split_at(text.rfind(['Z', '+', '-'])?);
    let offset = if zone == "Z" { 0 } else { time(zone)? / MICROS_PER_SECOND };
    Some(Value::TimeTz { micros: time(clock)?, offset: offset.try_into().ok()? })
}

fn timestamp(text: &str) -> Option<Value<'static>> {
    let (day, clock) = text.trim_end_matches('Z').split_once('T')?;
    Some(Value::Timestamp { days: date(day)?, micros: time(clock)? })
}

fn interval(text: &str) -> Option<Interval> {
    let (calendar, clock) =
        text.strip_prefix('P').map(|it| it.split_once('T').unwrap_or((it, "")))?;
    let (mut months, mut days, mut micros) = (0i128, 0i128, 0i128);
    for (fields, is_clock) in [(calendar, false), (clock, true)] {
        for field in fields.split_inclusive(|c: char| c.is_ascii_uppercase()) {
            let (number, unit) = field.split_at_checked(field.len() - 1)?;
            let count = || number.parse::<i64>().ok().map(i128::from);
            match (unit, is_clock) {
                ("Y", false) => months += count()? * 12,
                ("M", false) => months += count()?,
                ("D", false) => days += count()?,
                ("H", true) => micros += count()? * 3600 * i128::from(MICROS_PER_SECOND),
                ("M", true) => micros += count()? * 60 * i128::from(MICROS_PER_SECOND),
                ("S", true) => micros += i128::from(seconds(number)?),
                _ => return None,
            }
        }
    }
    Some(Interval {
        months: months.try_into().ok()?,
        days: days.try_into().ok()?,
        micros: micros.try_into().ok()?,
    })
}
