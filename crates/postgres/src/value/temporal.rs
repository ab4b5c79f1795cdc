//! Dates, times and intervals, as `DateStyle = ISO` and `IntervalStyle = iso_8601` spell them.

use waybill_core::calendar::{MICROS_PER_SECOND, days_from_date};
use waybill_core::{Interval, Value};

pub fn infinite(text: &str) -> Option<Value<'static>> {
    match text {
        "infinity" => Some(Value::Infinite { negative: false }),
        "-infinity" => Some(Value::Infinite { negative: true }),
        _ => None,
    }
}

pub fn date(text: &str) -> Option<Value<'static>> {
    let mut scanner = Scanner(text.as_bytes());
    let days = scanner.date(text.ends_with(" BC"))?;
    scanner.is_at_era().then_some(Value::Date(days))
}

pub fn time(text: &str) -> Option<Value<'static>> {
    let mut scanner = Scanner(text.as_bytes());
    let micros = scanner.time()?;
    if scanner.0.is_empty() {
        return Some(Value::Time(micros));
    }
    let offset = scanner.offset()?;
    scanner.0.is_empty().then_some(Value::TimeTz { micros, offset })
}

/// Parses a timestamp, with or without a zone. The session's zone is UTC, so any other offset is
/// rejected.
pub fn timestamp(text: &str) -> Option<Value<'static>> {
    let mut scanner = Scanner(text.as_bytes());
    let days = scanner.date(text.ends_with(" BC"))?;
    let micros = scanner.after(b' ')?.time()?;
    scanner.0 = scanner.0.strip_prefix(b"+00").unwrap_or(scanner.0);
    scanner.is_at_era().then_some(Value::Timestamp { days, micros })
}

pub fn interval(text: &str) -> Option<Value<'static>> {
    let mut scanner = Scanner(text.strip_prefix('P')?.as_bytes());
    let (mut months, mut days, mut micros) = (0i128, 0i128, 0i128);
    let mut in_time = false;
    while !scanner.0.is_empty() {
        in_time |= scanner.after(b'T').is_some();
        let sign = if scanner.after(b'-').is_some() { -1 } else { 1 };
        let count = sign * i128::from(scanner.number()?);
        micros += sign * i128::from(scanner.fraction()?);
        let seconds = count * i128::from(MICROS_PER_SECOND);
        match (scanner.0.split_off_first()?, in_time) {
            (b'Y', false) => months += count * 12,
            (b'M', false) => months += count,
            (b'D', false) => days += count,
            (b'H', true) => micros += seconds * 3600,
            (b'M', true) => micros += seconds * 60,
            (b'S', true) => micros += seconds,
            _ => return None,
        }
    }
    Some(Value::Interval(Interval {
        months: months.try_into().ok()?,
        days: days.try_into().ok()?,
        micros: micros.try_into().ok()?,
    }))
}

/// The unread part of a value's text.
struct Scanner<'a>(&'a [u8]);

impl Scanner<'_> {
    /// Consumes `byte`, or returns None if it is not next.
    #[inline]
    fn after(&mut self, byte: u8) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(&[byte])?;
        Some(self)
    }

    /// Whether nothing is left but an optional ` BC`.
    fn is_at_era(&self) -> bool {
        matches!(self.0, b"" | b" BC")
    }

    #[inline]
    fn number(&mut self) -> Option<u32> {
        let count = self.0.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let digits = self.0.split_off(..count).filter(|digits| !digits.is_empty())?;
        digits.iter().try_fold(0u32, |number, digit| {
            number.checked_mul(10)?.checked_add((digit - b'0').into())
        })
    }

    /// Reads a fraction of a second as microseconds, or returns zero if there is none.
    fn fraction(&mut self) -> Option<i64> {
        if self.after(b'.').is_none() {
            return Some(0);
        }
        let length = self.0.len();
        let number = i64::from(self.number()?);
        Some(number * 10i64.pow(6u32.checked_sub((length - self.0.len()) as u32)?))
    }

    /// Reads a date, as days since 1970.
    fn date(&mut self, before_christ: bool) -> Option<i32> {
        let year = i64::from(self.number()?);
        let (month, day) = (self.after(b'-')?.number()?, self.after(b'-')?.number()?);
        let year = if before_christ { 1 - year } else { year };
        days_from_date(year, month.into(), day.into()).try_into().ok()
    }

    /// Reads a time of day, as microseconds.
    fn time(&mut self) -> Option<i64> {
        let hours = i64::from(self.number().filter(|&hours| hours <= 24)?);
        let mut sixtieths =
            || self.after(b':')?.number().filter(|&count| count <= 60).map(i64::from);
        let (minutes, seconds) = (sixtieths()?, sixtieths()?);
        Some((hours * 3600 + minutes * 60 + seconds) * MICROS_PER_SECOND + self.fraction()?)
    }

    /// Reads a UTC offset, as seconds.
    fn offset(&mut self) -> Option<i32> {
        let sign = if self.after(b'-').is_some() { -1 } else { self.after(b'+').map(|_| 1)? };
        let mut seconds = i64::from(self.number()?) * 3600;
        for unit in [60, 1] {
            seconds += self.after(b':').map_or(Some(0), Self::number).map(i64::from)? * unit;
        }
        (sign * seconds).try_into().ok()
    }
}
