//! Lines, in UTF-8 or UTF-16 and with any line end.

use std::borrow::Cow;

use waybill_core::Result;

use crate::input::{Input, Window};

pub const MAX_LINE: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Units {
    Bytes,
    Utf16 { big_endian: bool },
}

#[derive(Clone, Copy)]
pub struct Lines {
    units: Units,
    /// The byte-order mark's length.
    skip: usize,
    /// Then a lone CR ends a line too, since it cannot be part of one.
    is_json: bool,
}

pub struct Line<'a> {
    /// Without its end, and converted from UTF-16. None if that is not valid.
    pub text: Option<Cow<'a, [u8]>>,
    /// In the file.
    pub length: usize,
    pub is_ended: bool,
}

impl Line<'_> {
    pub fn is_blank(&self) -> bool {
        self.text
            .as_ref()
            .is_some_and(|text| text.iter().all(|&byte| byte.is_ascii_whitespace() || byte == 0x1A))
    }

    /// In UTF-8, as far as it is valid.
    pub fn bytes(&self) -> &[u8] {
        self.text.as_deref().unwrap_or(&[0xFF])
    }
}

impl Lines {
    pub fn of(input: &Input, is_json: bool) -> Result<Self> {
        let (units, skip) = match input.opening()?[..] {
            [0xEF, 0xBB, 0xBF] => (Units::Bytes, 3),
            [0xFF, 0xFE, ..] => (Units::Utf16 { big_endian: false }, 2),
            [0xFE, 0xFF, ..] => (Units::Utf16 { big_endian: true }, 2),
            [_, 0, ..] if is_json => (Units::Utf16 { big_endian: false }, 0),
            [0, _, ..] if is_json => (Units::Utf16 { big_endian: true }, 0),
            _ => (Units::Bytes, 0),
        };
        Ok(Self { units, skip, is_json })
    }

    /// The window's next line, as far as it holds it.
    pub fn next<'a>(&self, window: &'a Window) -> Line<'a> {
        let skip = if window.at.offset == 0 { self.skip } else { 0 };
        let bytes = window.unread().get(skip..).unwrap_or_default();
        let (text, length, is_ended) = match self.units {
            Units::Bytes => {
                let end = match self.is_json {
                    true => memchr::memchr2(b'\n', b'\r', bytes),
                    false => memchr::memchr(b'\n', bytes),
                };
                let (text, length) = cut(bytes, end, *b"\r\n");
                (Some(text.into()), length, end.is_some())
            }
            Units::Utf16 { big_endian } => {
                let unit = if big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
                let ends = [b'\r', b'\n'].map(|end| if big_endian { [0, end] } else { [end, 0] });
                let (pairs, odd) = bytes.as_chunks();
                let end = pairs
                    .iter()
                    .position(|&pair| pair == ends[1] || (self.is_json && pair == ends[0]));
                let (text, length) = cut(pairs, end, ends);
                let text: Result<String, _> =
                    char::decode_utf16(text.iter().copied().map(unit)).collect();
                let odd = if end.is_some() { 0 } else { odd.len() };
                (
                    text.ok().filter(|_| odd == 0).map(|text| text.into_bytes().into()),
                    length * 2 + odd,
                    end.is_some(),
                )
            }
        };
        Line { text, length: (skip + length).min(window.unread().len()), is_ended }
    }
}

/// The line that ends at `end`, and its length with that end.
fn cut<T: PartialEq>(units: &[T], end: Option<usize>, [cr, lf]: [T; 2]) -> (&[T], usize) {
    let (line, rest) = units.split_at(end.unwrap_or(units.len()));
    let is_pair = matches!(rest, [first, second, ..] if *first == cr && *second == lf);
    (
        line.strip_suffix(&[cr]).unwrap_or(line),
        line.len() + rest.len().min(1 + usize::from(is_pair)),
    )
}
