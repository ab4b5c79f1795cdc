//! The forms in which the server stores decimals, dates and times.

use waybill_core::calendar::{MICROS_PER_SECOND, date_from_days, days_from_date};
use waybill_core::{Value, Values};

use crate::wire::Bytes;

/// Appends the digits of a decimal: groups of nine in four bytes each, all inverted if it is negative.
pub fn decimal(input: &mut Bytes<'_>, precision: u8, scale: u8, out: &mut String) -> Option<()> {
    const WIDTHS: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
    let (whole, scale) = (usize::from(precision.checked_sub(scale)?), usize::from(scale));
    let is_negative = input.0.first()? & 0x80 == 0;
    let groups = [whole % 9]
        .into_iter()
        .chain(std::iter::repeat_n(9, whole / 9 + scale / 9))
        .chain([scale % 9]);
    let (mut all, mut end) = ([b'0'; 256], 0);
    for count in groups.filter(|&count| count > 0) {
        let bits = 8 * WIDTHS[count];
        let sign = if end == 0 { 1 << (bits - 1) } else { 0 };
        let mut group =
            input.uint_be(WIDTHS[count])? ^ sign ^ if is_negative { (1 << bits) - 1 } else { 0 };
        for digit in all[end..end + count].iter_mut().rev() {
            (*digit, group) = (b'0' + (group % 10) as u8, group / 10);
        }
        (group == 0).then_some(())?;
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

/// As the server has it, which need not be a day of any calendar.
#[derive(Debug, Clone, Copy, Default)]
pub struct Civil {
    pub date: (i64, i64, i64),
    pub micros: i64,
}

impl Civil {
    /// From the packed form, whose lowest 24 bits are microseconds.
    pub fn unpack(packed: i64) -> Self {
        let (date, time) = (packed >> 41, packed & ((1 << 41) - 1));
        Self { date: ((date >> 5) / 13, (date >> 5) % 13, date & 31), micros: duration(time) }
    }

    /// `digits` are those of its fraction, if it has a time at all.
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

    /// The server's own.
    pub fn text(self, digits: Option<u8>) -> String {
        let (year, month, day) = self.date;
        let time = digits.map(|digits| format!(" {}", clock(self.micros, digits)));
        format!("{year:04}-{month:02}-{day:02}{}", time.unwrap_or_default())
    }
}

/// Microseconds, from a packed time.
pub fn duration(packed: i64) -> i64 {
    let (size, clock) = (packed.saturating_abs(), packed.saturating_abs() >> 24);
    let seconds = (clock >> 12 & 0x3FF) * 3600 + (clock >> 6 & 63) * 60 + (clock & 63);
    packed.signum() * (seconds * MICROS_PER_SECOND + (size & 0xFF_FFFF))
}

pub fn clock(micros: i64, digits: u8) -> String {
    let (sign, seconds) = (if micros < 0 { "-" } else { "" }, micros.abs() / MICROS_PER_SECOND);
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

/// The packed form of a column's value: `width` bytes and then a fraction, offset so that they sort.
#[inline]
pub fn temporal(input: &mut Bytes<'_>, width: usize, digits: u8) -> Option<i64> {
    let (fraction_bits, unit) = fraction(digits)?;
    let bits = 8 * width + fraction_bits;
    let signed = input.uint_be(bits / 8)?.wrapping_sub(1 << (bits - 1)) as i64;
    let size = signed.checked_abs()?;
    (size >> fraction_bits << 24)
        .checked_add((size & ((1 << fraction_bits) - 1)) * unit)?
        .checked_mul(signed.signum())
}

/// How many bits a fraction of so many digits takes, and how many microseconds it counts in.
#[inline]
pub fn fraction(digits: u8) -> Option<(usize, i64)> {
    [(0, 0), (8, 10_000), (16, 100), (24, 1)].get(usize::from(digits.div_ceil(2))).copied()
}
