//! The proleptic Gregorian calendar, with year 0 as 1 BC. Date libraries stop at year 9999 or
//! 262,143; PostgreSQL goes to 5,874,897.

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// An era is the 400 years after which the calendar repeats.
const DAYS_PER_ERA: i64 = 146_097;
/// Days from 0000-03-01 to 1970-01-01. Years are counted from March, so leap days come last.
const EPOCH_SHIFT: i64 = 719_468;

/// Days since 1970-01-01.
pub fn days_from_date(year: i64, month: i64, day: i64) -> i64 {
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let year_of_era = year.rem_euclid(400);
    let day_of_year = (153 * month + 2) / 5 + day - 1;
    year.div_euclid(400) * DAYS_PER_ERA + days_before(year_of_era) + day_of_year - EPOCH_SHIFT
}

/// The year, month and day that are `days` after 1970-01-01.
pub fn date_from_days(days: i64) -> (i64, i64, i64) {
    let shifted = days + EPOCH_SHIFT;
    let day_of_era = shifted.rem_euclid(DAYS_PER_ERA);
    let leap_days = day_of_era / 1460 - day_of_era / 36_524 + day_of_era / (DAYS_PER_ERA - 1);
    let year_of_era = (day_of_era - leap_days) / 365;
    let day_of_year = day_of_era - days_before(year_of_era);
    let month = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * month + 2) / 5 + 1;
    let year = shifted.div_euclid(DAYS_PER_ERA) * 400 + year_of_era;
    if month < 10 { (year, month + 3, day) } else { (year + 1, month - 9, day) }
}

/// Days from the start of an era to the start of this year in it.
fn days_before(year_of_era: i64) -> i64 {
    year_of_era * 365 + year_of_era / 4 - year_of_era / 100
}

/// Microseconds since 1970-01-01T00:00:00Z.
pub fn now_micros() -> i64 {
    let since_epoch = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    i64::try_from(since_epoch.as_micros()).unwrap_or(i64::MAX)
}

/// A date, a time of day, or both, read from text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ParsedDateTime<'a> {
    /// Days since 1970-01-01, if the text has a date.
    pub days: Option<i32>,
    /// Microseconds since midnight, if the text has a time.
    pub micros: Option<i64>,
    /// The fractional digits beyond microseconds.
    pub sub_micro_digits: &'a str,
}

impl<'a> ParsedDateTime<'a> {
    /// 10000-01-01T00:00:00Z, in microseconds since 1970.
    pub const YEAR_10000_MICROS: i64 = 2_932_897 * MICROS_PER_DAY;

    /// Parses ISO 8601's forms, and Db2's: `2021-08-20-15.12.33.086193`, `20.08.2021`, `08/20/2021` and
    /// `3:12 PM`. A timestamp with a zone is converted to UTC.
    pub fn parse(text: &'a str) -> Option<Self> {
        if let Some(parsed) = Self::parse_local(text) {
            return Some(parsed);
        }
        let mut rest = text;
        let mut days = None;
        if text.as_bytes().get(4) == Some(&b'-') {
            let date =
                (digits(&mut rest, "", 4)?, digits(&mut rest, "-", 2)?, digits(&mut rest, "-", 2)?);
            let since_epoch = days_from_date(date.0, date.1, date.2);
            // A date that does not exist, such as 30 February, comes back as another.
            if date_from_days(since_epoch) != date {
                return None;
            }
            if rest.is_empty() {
                return Some(Self {
                    days: Some(since_epoch as i32),
                    micros: None,
                    sub_micro_digits: "",
                });
            }
            days = Some(since_epoch);
            rest = rest.strip_prefix(['T', 't', ' ', '-'])?;
        }
        let hours = digits(&mut rest, "", 2)?;
        let mut minutes_or_seconds = || digits(&mut rest, ":.", 2).filter(|&count| count < 60);
        let mut micros =
            (hours * 3600 + minutes_or_seconds()? * 60 + minutes_or_seconds()?) * MICROS_PER_SECOND;
        let mut sub_micro_digits = "";
        if let Some(fraction) = rest.strip_prefix('.') {
            let length = fraction.bytes().take_while(u8::is_ascii_digit).count();
            micros += fraction[..length.min(6)].parse::<i64>().ok()?
                * 10i64.pow(6 - length.min(6) as u32);
            sub_micro_digits = &fraction[length.min(6)..length];
            rest = &fraction[length..];
        }
        if micros > MICROS_PER_DAY {
            return None;
        }
        let Some(days) = days else {
            return rest.is_empty().then_some(Self {
                days: None,
                micros: Some(micros),
                sub_micro_digits,
            });
        };

        rest = rest.trim_start_matches(' ');
        if !matches!(rest, "" | "Z" | "z") {
            let sign = if rest.starts_with('-') { -1 } else { 1 };
            let hours = digits(&mut rest, "+-", 2).filter(|&hours| hours < 24)?;
            let minutes = if rest.is_empty() {
                0
            } else {
                digits(&mut rest, ":", 2).or_else(|| digits(&mut rest, "", 2))?
            };
            if minutes >= 60 || !rest.is_empty() {
                return None;
            }
            micros -= sign * (hours * 60 + minutes) * 60 * MICROS_PER_SECOND;
        }
        let days = days + micros.div_euclid(MICROS_PER_DAY);
        Some(Self {
            days: Some(days as i32),
            micros: Some(micros.rem_euclid(MICROS_PER_DAY)),
            sub_micro_digits,
        })
    }

    /// Parses Db2's EUR date, and its USA date and time, none of whose fields need leading zeros.
    fn parse_local(text: &str) -> Option<Self> {
        let number = |part: &str, length: std::ops::RangeInclusive<usize>| {
            let is_digits =
                length.contains(&part.len()) && part.bytes().all(|byte| byte.is_ascii_digit());
            is_digits.then(|| part.parse::<i64>().ok())?
        };
        if let Some((clock, half @ ("AM" | "PM"))) = text.rsplit_once(' ') {
            let (hour, minute) = clock.split_once(':').unwrap_or((clock, "00"));
            let (hour, minute) = (
                number(hour, 1..=2).filter(|&it| it <= 12)?,
                number(minute, 2..=2).filter(|&it| it < 60)?,
            );
            // Db2 writes the end of a day as 12:00 AM, and its start as 00:00 AM.
            let hour = match (hour, minute, half) {
                (12, 0, "AM") => 24,
                _ => hour % 12 + if half == "PM" { 12 } else { 0 },
            };
            let micros = Some((hour * 60 + minute) * 60 * MICROS_PER_SECOND);
            return Some(Self { days: None, micros, sub_micro_digits: "" });
        }
        let separator = if text.contains('/') { '/' } else { '.' };
        let (first, rest) = text.split_once(separator)?;
        let (second, year) = rest.split_once(separator)?;
        let [day, month] = if separator == '.' { [first, second] } else { [second, first] };
        let date = (number(year, 4..=4)?, number(month, 1..=2)?, number(day, 1..=2)?);
        let days = days_from_date(date.0, date.1, date.2);
        (date_from_days(days) == date).then_some(Self {
            days: Some(days as i32),
            micros: None,
            sub_micro_digits: "",
        })
    }

    /// Microseconds since 1970, or `None` if there is no date.
    pub fn epoch_micros(self) -> Option<i64> {
        Some(i64::from(self.days?) * MICROS_PER_DAY + self.micros.unwrap_or_default())
    }
}

/// Consumes one of `separators`, unless that is empty, and then exactly `count` digits.
fn digits(text: &mut &str, separators: &str, count: usize) -> Option<i64> {
    let rest =
        if separators.is_empty() { *text } else { text.strip_prefix(|c| separators.contains(c))? };
    let (digits, rest) = rest
        .split_at_checked(count)
        .filter(|(digits, _)| digits.bytes().all(|byte| byte.is_ascii_digit()))?;
    *text = rest;
    digits.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn db2s_local_forms_are_parsed() {
        let parse = ParsedDateTime::parse;
        for (local, iso) in [
            ("04.03.2021", "2021-03-04"),
            ("03/24/2021", "2021-03-24"),
            ("3/4/2021", "2021-03-04"),
            ("1:30 PM", "13:30:00"),
            ("12:01 AM", "00:01:00"),
            ("12:00 AM", "24:00:00"),
            ("12:00 PM", "12:00:00"),
        ] {
            assert_eq!(parse(local).unwrap(), parse(iso).unwrap(), "{local}");
        }
        assert_eq!(["24/03/2021", "30.02.2021", "13:00 PM"].map(parse), [None; 3]);
    }

    #[test]
    fn known_dates_convert_to_and_from_days() {
        assert_eq!(days_from_date(1970, 1, 1), 0);
        assert_eq!(days_from_date(2000, 2, 29), 11_016);
        assert_eq!(date_from_days(-2_440_588), (-4713, 11, 24));
    }

    #[test]
    fn a_zone_offset_out_of_range_is_rejected() {
        let micros =
            |zone| ParsedDateTime::parse(&format!("1970-01-02T00:00:00{zone}"))?.epoch_micros();
        assert_eq!(micros("+23:59"), Some(60 * MICROS_PER_SECOND));
        assert_eq!(["+99:99", "+24:00", "-01:60", "+0160"].map(micros), [None; 4]);
    }

    #[test]
    fn every_day_of_six_eras_round_trips() {
        for days in -EPOCH_SHIFT - DAYS_PER_ERA..DAYS_PER_ERA {
            let (year, month, day) = date_from_days(days);
            assert!((1..=12).contains(&month) && (1..=31).contains(&day));
            assert_eq!(days_from_date(year, month, day), days);
        }
    }
}
