//! Numbers as they are printed, such as `-01990` under `+9(3)V99` and `$1,234.50CR`.

use std::borrow::Cow;

use waybill_core::Decimal;

use crate::Number;
use crate::number::overpunched;

/// Marks symbols whose points and commas have been swapped, as those of their data must be.
const SWAPPED: char = 'M';
/// The symbols that take no character.
const UNSTORED: &str = "SVPM";

/// Whether the picture is of a program with `DECIMAL-POINT IS COMMA`. `None` if it could be of either
/// kind, as `ZZ9.999` could.
pub fn has_decimal_comma(symbols: &[char]) -> Option<bool> {
    let last = symbols.iter().rposition(|symbol| ".,".contains(*symbol))?;
    let (mark, after) = (symbols[last], &symbols[last + 1..]);
    let digits = digits_in(symbols) - digits_in(&symbols[..last]);
    let is_suppressed = after.iter().any(|it| "Z*".contains(*it)) && after.contains(&'9');
    let count = |wanted: char| symbols.iter().filter(|&&it| it == wanted).count();
    let is_point = match (count(mark), count('.') + count(','), digits) {
        _ if count('V') > 0 => return None,
        // Groups of two are a date's or a code's, in either kind of program.
        (2.., _, ..3) => return None,
        (2.., ..) => false,
        (_, 2.., _) => true,
        _ if is_suppressed => false,
        (.., 3) => return None,
        _ => true,
    };
    Some(is_point == (mark == ','))
}

fn swapped(character: char) -> char {
    match character {
        '.' => ',',
        ',' => '.',
        other => other,
    }
}

pub fn swap_point_and_comma(symbols: &mut Vec<char>) {
    symbols.iter_mut().for_each(|symbol| *symbol = swapped(*symbol));
    symbols.insert(0, SWAPPED);
}

/// The number of characters that the symbols take.
pub fn length_of(symbols: &[char]) -> usize {
    positions(symbols).count()
}

pub fn digits_in(symbols: &[char]) -> usize {
    positions(symbols).filter(|(_, is_digit)| *is_digit).count()
}

/// `text`, with the point and comma that `symbols` have.
fn as_pictured<'a>(symbols: &[char], text: &'a str) -> Cow<'a, str> {
    if symbols.contains(&SWAPPED) { text.chars().map(swapped).collect() } else { text.into() }
}

/// Each symbol that takes a character, and whether it can hold a digit. The first
/// of a floating run of signs or currency symbols cannot.
fn positions(symbols: &[char]) -> impl Iterator<Item = (char, bool)> {
    let stored = symbols.iter().enumerate().filter(|(_, symbol)| !UNSTORED.contains(**symbol));
    stored.map(|(at, &symbol)| match symbol {
        '+' | '-' | '$' => (symbol, symbols[..at].contains(&symbol)),
        _ => (symbol, "9Z*".contains(symbol)),
    })
}

/// The number that an edited picture holds. `None` for one that lays digits out as a date or a code.
pub fn number_of(symbols: &[char]) -> Option<Number> {
    let point = if symbols.contains(&'V') { 'V' } else { '.' };
    let first = symbols.iter().position(|&it| "9Z*".contains(it)).unwrap_or(0);
    let last = symbols.iter().rposition(|&it| "9Z*".contains(it)).unwrap_or(0);
    let is_code = symbols.iter().any(|&it| "/0".contains(it))
        || symbols[first..last].iter().any(|&it| "B+-".contains(it))
        || symbols.iter().filter(|&&it| it == point).count() > 1
        || (symbols.iter().filter(|&&it| it == ',').count() > 1
            && symbols.ends_with(&[',', '9', '9']));
    let digits = digits_in(symbols);
    let zeros = symbols.iter().filter(|&&symbol| symbol == 'P').count() as i32;
    let scale = match symbols.iter().position(|&symbol| symbol == point) {
        _ if symbols[..first].contains(&'P') => zeros + digits as i32,
        _ if zeros > 0 => -zeros,
        Some(at) => (digits - digits_in(&symbols[..at])) as i32,
        None => 0,
    };
    let signed = symbols.iter().any(|&symbol| "S+-CD".contains(symbol));
    (!is_code && digits > 0).then_some(Number { digits, scale, signed })
}

/// Reads `text`. Programs in other languages align a number as they like, which leaves no doubt if it
/// has its decimal point.
pub fn decimal(symbols: &[char], text: &str, scale: i32) -> Option<Decimal> {
    let text = &*as_pictured(symbols, text);
    by_position(symbols, text, scale).or_else(|| {
        let has_point = symbols.contains(&'.') && !symbols.contains(&'V') && text.contains('.');
        let number =
            Decimal::parse(text.trim()).filter(|it| has_point && i32::from(it.scale()) <= scale)?;
        number.with_scale(scale.try_into().ok()?)
    })
}

/// Reads `text`, each character of which must suit its symbol.
fn by_position(symbols: &[char], text: &str, scale: i32) -> Option<Decimal> {
    let (mut unscaled, mut is_negative, mut has_digit) = (0i128, false, false);
    let has = |wanted: &str| symbols.iter().any(|&symbol| wanted.contains(symbol));
    let mut characters = text.chars();
    for (symbol, is_digit) in positions(symbols) {
        let character = characters.next()?;
        let mut digit = character.to_digit(10);
        match character {
            '0'..='9' if is_digit => {}
            '0'..='9' => return None,
            '+' | '-' if has("S+-") && (!has_digit || !is_digit) => is_negative |= character == '-',
            'C' | 'R' | 'D' | 'B' if character == symbol && has("CD") => is_negative = true,
            _ if character == symbol => {}
            // Nothing is suppressed once a digit has been printed.
            ' ' | '*' if !is_digit || !has_digit => {}
            // Each code page has its own currency symbol at the dollar's byte.
            _ if has("$") && !has_digit && (character == '$' || !character.is_ascii()) => {}
            _ if has("S") && is_digit => {
                let (has_minus, own) = overpunched(character.try_into().ok()?)?;
                (is_negative, digit) = (is_negative | has_minus, Some(own.into()));
            }
            _ => return None,
        }
        has_digit |= digit.is_some();
        if is_digit {
            unscaled = unscaled.checked_mul(10)?.checked_add(digit.unwrap_or(0).into())?;
        }
    }
    // Blanks are zero only where the picture prints zero so.
    if !has_digit && has("9") {
        return None;
    }
    Decimal::new(if is_negative { -unscaled } else { unscaled }, scale)
}

/// Reads a number with an exponent, whose point may be implied.
pub fn float(symbols: &[char], text: &str) -> Option<f64> {
    let text = as_pictured(symbols, text);
    let (mantissa, exponent) = text.split_once('E')?;
    let implied = symbols.iter().skip_while(|&&symbol| symbol != 'V').skip(1);
    let decimals = implied.take_while(|&&symbol| symbol == '9').count() as i32;
    let exponent = exponent.trim().parse::<i8>().ok()?;
    format!("{}e{}", mantissa.trim(), i32::from(exponent) - decimals).parse().ok()
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn a_printed_amount_reads_back(cents in -99_999_999i64..=99_999_999) {
        let whole = (cents.abs() / 100).to_string();
        let (thousands, units) = whole.split_at(whole.len().saturating_sub(3));
        let grouped = if thousands.is_empty() { whole.clone() } else { format!("{thousands},{units}") };
        let (fraction, is_negative) = (cents.abs() % 100, cents < 0);
        let (sign, credit) = if is_negative { ("-", "CR") } else { ("", "  ") };
        for (picture, text) in [
            ("+999999V99", format!("{cents:+09}")),
            ("$$$$,$$9.99CR", format!("{:>8}.{fraction:02}{}", format!("${grouped}"), credit)),
            ("----,--9.99", format!("{:>8}.{fraction:02}", format!("{sign}{grouped}"))),
            ("***.**9,99-", format!("{:*>7},{fraction:02}{sign:1}", grouped.replace(',', "."))),
        ] {
            let mut symbols = Vec::from_iter(picture.chars());
            if has_decimal_comma(&symbols) == Some(true) {
                swap_point_and_comma(&mut symbols);
            }
            let scale = number_of(&symbols).unwrap().scale;
            proptest::prop_assert_eq!(decimal(&symbols, &text, scale), Decimal::new(cents.into(), 2), "{}", text);
        }
    }
}
