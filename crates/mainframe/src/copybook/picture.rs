//! `PICTURE` strings.

use waybill_core::{Decimal, Diagnostic, Located};

use super::{MAX_RECORD_BYTES, Number};
use crate::edited;

/// The most characters that an edited number has.
const MAX_EDITED: usize = 255;

#[derive(Debug, Clone)]
pub enum Picture {
    /// Text of this many characters.
    Text(usize),
    National(usize),
    DoubleByte(usize),
    Utf8(usize),
    Number(Number),
    /// The symbols, with each repetition written out.
    Edited(Vec<char>),
}

pub fn parse(word: &Located<String>) -> Result<Picture, Diagnostic> {
    let text = word.value.to_ascii_uppercase().replace(['£', '€', '¥'], "$");
    let runs = runs(&text).ok_or_else(|| {
        word.error(format!("`{}` is not a picture", word.value))
            .fix("use X, A, N, G, U, 9, S, V, P and editing symbols; X(n) repeats one, from 1 up")
    })?;
    let count = |symbols: &str| {
        let counts = runs.iter().filter(|(symbol, _)| symbols.contains(*symbol));
        counts.fold(0usize, |sum, &(_, count)| sum.saturating_add(count))
    };
    let size = count("XANGU9Z,.+-*$B0/ECRD");
    let too_long = || word.error(format!("a number has at most {} digits", Decimal::MAX_DIGITS));
    if size == 0 || size > MAX_RECORD_BYTES {
        return Err(word.error(format!("a picture must take 1 to {MAX_RECORD_BYTES} bytes")));
    } else if count("N") > 0 {
        return Ok(Picture::National(size));
    } else if count("G") > 0 {
        return Ok(Picture::DoubleByte(size));
    } else if count("U") > 0 {
        return Ok(Picture::Utf8(size));
    } else if count("XA") > 0
        || (count("9") < size && size.saturating_add(count("SVP")) > MAX_EDITED)
    {
        return Ok(Picture::Text(size));
    } else if count("9") < size {
        let symbols =
            Vec::from_iter(runs.iter().flat_map(|&(it, count)| std::iter::repeat_n(it, count)));
        if edited::digits_in(&symbols) + count("P") > Decimal::MAX_DIGITS.into()
            && edited::number_of(&symbols).is_some()
        {
            return Err(too_long());
        }
        return Ok(Picture::Edited(symbols));
    }

    let shape: String = runs.iter().map(|&(symbol, _)| symbol).collect();
    let digits = size;
    let zeros = count("P");
    let signed = shape.starts_with('S') && count("S") == 1;
    if digits.saturating_add(zeros) > Decimal::MAX_DIGITS.into() {
        return Err(too_long());
    }
    let scale = match &shape[usize::from(signed)..] {
        _ if count("V") > 1 => None,
        "9" | "9V" => Some(0),
        "V9" | "9V9" => runs.last().map(|&(_, fraction)| fraction as i32),
        "P9" | "VP9" => Some((zeros + digits) as i32),
        "9P" | "9PV" => Some(-(zeros as i32)),
        _ => None,
    };
    let misplaced =
        || word.error("`S` must come first, `V` once, and `P` at one end of the digits");
    Ok(Picture::Number(Number { digits, scale: scale.ok_or_else(misplaced)?, signed }))
}

/// Each run of one symbol, and the run's length. Returns `None` if `text` is not a picture.
fn runs(mut text: &str) -> Option<Vec<(char, usize)>> {
    let mut runs: Vec<(char, usize)> = Vec::new();
    while let Some(symbol) = text.chars().next() {
        let is_in_pair = match symbol {
            'C' => text.starts_with("CR"),
            'R' => runs.last() == Some(&('C', 1)),
            _ => text.starts_with("DB"),
        };
        if !is_in_pair && !"XANGU9SVPZ,.+-*$B0/E".contains(symbol) {
            return None;
        }
        let count;
        (count, text) = match text[1..].strip_prefix('(') {
            Some(rest) => rest.split_once(')')?,
            None => ("1", &text[1..]),
        };
        let count = count.parse().ok().filter(|&count| count > 0)?;
        match runs.last_mut().filter(|(last, _)| *last == symbol) {
            Some((_, length)) => *length = length.saturating_add(count),
            None => runs.push((symbol, count)),
        }
    }
    Some(runs)
}
