//! The forms in which the server stores decimals, dates and times.

use waybill_core::calendar::{MICROS_PER_SECOND, date_from_days, days_from_date};
use waybill_core::{Value, Values};

use crate::wire::Bytes;

/// Appends a packed decimal to `out` as text. The server stores each group of nine digits in four
/// bytes, and inverts every bit of a negative number.
pub fn decimal(input: &mut Bytes<'_>, precision: u8, scale: u8, out: &mut String) -> Option<()> {
    const WIDTHS: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
    let (whole, scale) = (usize::from(precision.checked_sub(scale)?), usize::from(scale));
    let is_negative = input.0.first()? & 0x80 == 0;
    let groups = [whole % 9]
        .into_iter()
        .chain(std::iter::repeat_n(9, whole / 9 + scale / 9))
        .chain([scale % 9]);
    let mut all = [b'0'; 256];
    let mut end = 0;
    for count in groups.filter(|&count| count > 0) {
        let bits = 8 * WIDTHS[count];
        let sign = if end == 0 { 1 << (bits - 1) } else { 0 };
        let mut group =
            input.uint_be(WIDTHS[count])? ^ sign ^ if is_negative { (1 << bits) - 1 } else { 0 };
        for digit in all[end..end + count].iter_mut().rev() {
            *digit = b'0' + (group % 10) as u8;
            group /= 10;
        }
        if group != 0 {
            return None;
        }
        end += count;
    }
    let digits = str::from_utf8(&all[..end]).ok()?;
    if is_negative && digits.bytes().any(|digit| digit != b'0') {
        out.push('-');
    }
    let significant = digits[..whole].trim_start_matches('0');
    out.push_str(if significant.is_empty() { "0" } else { significant });
    if scale > 0 {
        out.push('.');
        out.push_str(&digits[whole..]);
    }
    Some(())
}

/// A date and time as the server stores it, which may be an invalid date such as `0000-00-00`.
#[derive(Debug, Clone, Copy, Default)]
pub struct CivilDateTime {
    /// The year, month and day.
    pub date: (i64, i64, i64),
    /// The time of day, in microseconds.
    pub micros: i64,
}

impl CivilDateTime {
    /// Unpacks the server's 64-bit form, whose lowest 24 bits are microseconds.
    pub fn unpack(packed: i64) -> Self {
        let (date, time) = (packed >> 41, packed & ((1 << 41) - 1));
        Self { date: ((date >> 5) / 13, (date >> 5) % 13, date & 31), micros: duration(time) }
    }

    /// Appends the value, as text if the date is invalid. `digits` is the number of fractional
    /// digits, or `None` for a date with no time.
    #[inline]
    pub fn push(self, digits: Option<u8>, values: &mut Values) {
        let (year, month, day) = self.date;
        let days = days_from_date(year, month, day);
        let is_real = (1..=12).contains(&month)
            && ((1..=28).contains(&day) || date_from_days(days) == self.date);
        match digits {
            _ if !is_real => values.push(Value::Text(&self.text(digits))),
            Some(_) => values.push(Value::Timestamp { days: days as i32, micros: self.micros }),
            None => values.push(Value::Date(days as i32)),
        }
    }

    /// Formats the value as the server does.
    pub fn text(self, digits: Option<u8>) -> String {
        let (year, month, day) = self.date;
        let time = digits.map(|digits| format!(" {}", clock(self.micros, digits)));
        format!("{year:04}-{month:02}-{day:02}{}", time.unwrap_or_default())
    }
}

/// Converts a packed time to microseconds.
pub fn duration(packed: i64) -> i64 {
    let magnitude = packed.saturating_abs();
    let clock = magnitude >> 24;
    let seconds = (clock >> 12 & 0x3FF) * 3600 + (clock >> 6 & 63) * 60 + (clock & 63);
    packed.signum() * (seconds * MICROS_PER_SECOND + (magnitude & 0xFF_FFFF))
}

/// Formats a time as `HH:MM:SS`, with `digits` fractional digits.
pub fn clock(micros: i64, digits: u8) -> String {
    let sign = if micros < 0 { "-" } else { "" };
    let seconds = micros.abs() / MICROS_PER_SECOND;
    let mut text = format!(
        "{sign}{:02}:{:02}:{:02}.{:06}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60,
        micros.abs() % MICROS_PER_SECOND
    );
    text.truncate(text.len() - usize::from(6 - digits.min(6)) - usize::from(digits == 0));
    text
}

/// Reads a `TIME` or `DATETIME` column into the 64-bit packed form. The column has `width` bytes
/// and then a fraction, biased so that values sort as bytes.
#[inline]
pub fn temporal(input: &mut Bytes<'_>, width: usize, digits: u8) -> Option<i64> {
    let (fraction_bits, unit) = fraction(digits)?;
    let bits = 8 * width + fraction_bits;
    let signed = input.uint_be(bits / 8)?.wrapping_sub(1 << (bits - 1)) as i64;
    let magnitude = signed.checked_abs()?;
    (magnitude >> fraction_bits << 24)
        .checked_add((magnitude & ((1 << fraction_bits) - 1)) * unit)?
        .checked_mul(signed.signum())
}

/// For a fraction of `digits` digits, returns its width in bits and its unit in microseconds.
#[inline]
pub fn fraction(digits: u8) -> Option<(usize, i64)> {
    [(0, 0), (8, 10_000), (16, 100), (24, 1)].get(usize::from(digits.div_ceil(2))).copied()
}
