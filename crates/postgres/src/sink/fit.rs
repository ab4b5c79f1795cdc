//! Whether a column would keep a value whole.
//!
//! PostgreSQL refuses most values that do not fit. These are the ones that it rounds or cuts in
//! silence.

/// What a column's type does to a value's text.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fit {
    Always,
    /// Rounds to this many decimals, or to tens and so on if it is negative.
    Decimals(i32),
    Float32,
    Float64,
    /// Drops the spaces past this many characters.
    Characters(usize),
    /// Drops what is past this many bytes.
    Bytes(usize),
    Temporal {
        has_date: bool,
        has_time: bool,
        has_zone: bool,
        decimals: i32,
    },
}

impl Fit {
    /// `name` is the type's name in `pg_type`, and `modifier` its type modifier.
    pub fn of(name: &str, modifier: i32, money_scale: i32) -> Self {
        let temporal = |has_date, has_time, has_zone| {
            let decimals = if modifier < 0 { 6 } else { (modifier & 0xFFFF).min(6) };
            Self::Temporal { has_date, has_time, has_zone, decimals }
        };
        match name {
            "numeric" if modifier >= 4 => Self::Decimals((modifier - 4) << 21 >> 21),
            "money" => Self::Decimals(money_scale),
            "float4" => Self::Float32,
            "float8" => Self::Float64,
            "varchar" | "bpchar" if modifier >= 4 => Self::Characters(modifier as usize - 4),
            "name" => Self::Bytes(63),
            "date" => temporal(true, false, false),
            "time" => temporal(false, true, false),
            "timetz" => temporal(false, true, true),
            "timestamp" => temporal(true, true, false),
            "timestamptz" | "interval" => temporal(true, true, true),
            _ => Self::Always,
        }
    }

    pub fn holds(self, text: &str) -> bool {
        match self {
            Self::Always => true,
            Self::Characters(count) => text.len() <= count || text.chars().count() <= count,
            Self::Bytes(count) => text.len() <= count,
            Self::Decimals(scale) => {
                significant(text).is_none_or(|(_, power)| -power <= scale.into())
            }
            Self::Float32 => text.parse::<f32>().ok().is_none_or(|it| is_same(text, it)),
            Self::Float64 => text.parse::<f64>().ok().is_none_or(|it| is_same(text, it)),
            Self::Temporal { has_date, has_time, has_zone, decimals } => {
                let (start, rest) = text.split_once(':').unwrap_or((text, ""));
                let fraction = text.rsplit_once('.').map_or("", |(_, rest)| rest);
                let fraction =
                    fraction.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
                let zone = rest.trim_end_matches(" BC").trim_end_matches(['A', 'P', 'M']);
                fraction.trim_end_matches('0').len() <= decimals as usize
                    && (has_date || !start.contains(['-', '/']))
                    && (has_time || !is_past_midnight(start, rest))
                    && (has_zone || zone.chars().all(|c| c.is_ascii_digit() || ":. ".contains(c)))
            }
        }
    }

    /// As [`Fit::holds`], for the text of an array of numbers or times.
    pub fn holds_each(self, array: &str) -> bool {
        matches!(self, Self::Characters(_) | Self::Bytes(_))
            || array.split(['{', '}', ',', '"']).all(|it| it == "NULL" || self.holds(it))
    }
}

/// `start` and `rest` are the parts of a timestamp around its first colon.
fn is_past_midnight(start: &str, rest: &str) -> bool {
    !rest.is_empty() && (!start.ends_with("00") || rest.contains(|c| ('1'..='9').contains(&c)))
}

fn is_same(text: &str, float: impl std::fmt::LowerExp) -> bool {
    significant(text) == significant(&format!("{float:e}"))
}

/// A number's digits without the zeros around them, and the power of ten of the last. `None` for
/// zero, and for what has no digits.
fn significant(number: &str) -> Option<(String, i64)> {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let decimals = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.trim_end().len());
    let digits = String::from_iter(mantissa.chars().filter(char::is_ascii_digit));
    let kept = digits.trim_end_matches('0');
    let power = i64::from(exponent.trim().parse::<i32>().ok()?) - decimals as i64
        + (digits.len() - kept.len()) as i64;
    (!kept.is_empty()).then(|| (kept.trim_start_matches('0').into(), power))
}

#[test]
fn what_would_be_rounded_or_cut_does_not_fit() {
    for (name, modifier, fitting, others) in [
        ("numeric", 6, &["1.50", "1.2300", "NaN", "12e-2", "0.000"][..], &["1.005", "1e-3"][..]),
        ("numeric", 4 + 0x7FF, &["120", "0"], &["125"]),
        ("float4", -1, &["0.1", "-Infinity", "16777216"], &["16777217", "0.123456789", "1e99"]),
        ("float8", -1, &["0.1", "100", "0.30000000000000004"], &["9007199254740993"]),
        ("varchar", 6, &["éé"], &["ab "]),
        ("date", -1, &["2024-01-02", "2024-01-02 00:00:00", "infinity"], &["2024-01-02 10:00:00"]),
        ("time", 3, &["10:00:00.120000"], &["10:00:00.1234", "10:00:00+02", "2024-01-02 10:00"]),
        ("timestamp", -1, &["0044-03-15 10:00:00 BC"], &["2024-01-02T10:00:00Z", "1:0:0.1234567"]),
        ("interval", 0x7FFF_0001, &["P1DT1.5S"], &["PT1.25S"]),
    ] {
        let fit = Fit::of(name, modifier, 2);
        assert!(fitting.iter().all(|text| fit.holds(text)), "{name}");
        assert!(!others.iter().any(|text| fit.holds(text)), "{name}");
    }
}
