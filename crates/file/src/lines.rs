//! Splits a file into lines, in UTF-8 or UTF-16 and with any line ending.

use std::borrow::Cow;
use std::ops::Range;

use waybill_core::Result;

use crate::checkpoint::FilePosition;
use crate::input::Input;
use crate::window::Window;

/// The limit on a line's length in the file, in bytes.
pub const MAX_LINE: usize = 16 << 20;

/// The code units of the file's encoding.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CodeUnits {
    Bytes,
    Utf16 { big_endian: bool },
}

/// How to split one file into lines.
#[derive(Clone)]
pub struct Lines {
    /// The offsets of the file.
    pub offsets: Range<u64>,
    units: CodeUnits,
    /// The byte-order mark's length.
    bom_length: usize,
    /// Whether the lines are JSON. If so, a lone CR ends a line too, since a JSON string cannot
    /// contain one.
    is_json: bool,
}

pub struct Line<'a> {
    /// The line without its ending, converted to UTF-8 if it was UTF-16. `None` for invalid UTF-16.
    pub text: Option<Cow<'a, [u8]>>,
    /// The number of bytes that the line takes in the file, including its ending.
    pub length: usize,
    /// Whether the line's ending has been read, or it is the last of a rotated file.
    pub has_ending: bool,
}

impl Line<'_> {
    /// Whether the line has only whitespace, or the Ctrl-Z with which DOS programs end a file.
    pub fn is_blank(&self) -> bool {
        self.text
            .as_ref()
            .is_some_and(|text| text.iter().all(|&byte| byte.is_ascii_whitespace() || byte == 0x1A))
    }

    /// The line's text. Invalid UTF-16 gives a byte that is invalid in UTF-8 too.
    pub fn bytes(&self) -> &[u8] {
        self.text.as_deref().unwrap_or(&[0xFF])
    }
}

impl Lines {
    /// Detects the encoding from a byte-order mark or, for JSON, from a zero in the first two
    /// bytes, of the file that holds `offset`.
    pub fn of(input: &Input, offset: u64, is_json: bool) -> Result<Self> {
        let offsets = input.file_at(offset);
        let mut first = Window::default();
        first.seek(FilePosition { offset: offsets.start, count: 0 }, offsets.start + 3);
        input.fill_other(&mut first)?;
        let (units, bom_length) = match *first.unread() {
            [0xEF, 0xBB, 0xBF] => (CodeUnits::Bytes, 3),
            [0xFF, 0xFE, ..] => (CodeUnits::Utf16 { big_endian: false }, 2),
            [0xFE, 0xFF, ..] => (CodeUnits::Utf16 { big_endian: true }, 2),
            [_, 0, ..] if is_json => (CodeUnits::Utf16 { big_endian: false }, 0),
            [0, _, ..] if is_json => (CodeUnits::Utf16 { big_endian: true }, 0),
            _ => (CodeUnits::Bytes, 0),
        };
        Ok(Self { offsets, units, bom_length, is_json })
    }

    /// Changes to the file that holds `offset`, if that is another.
    pub fn move_to(&mut self, input: &Input, offset: u64) -> Result<()> {
        if !self.offsets.contains(&offset) {
            *self = Self::of(input, offset, self.is_json)?;
        }
        Ok(())
    }

    /// The window's next line, which is incomplete if the window does not hold all of it.
    pub fn next<'a>(&self, window: &'a Window) -> Line<'a> {
        let skip = if window.at.offset == self.offsets.start { self.bom_length } else { 0 };
        let bytes = window.unread().get(skip..).unwrap_or_default();
        let (text, length, has_ending) = match self.units {
            CodeUnits::Bytes => {
                let end = if self.is_json {
                    memchr::memchr2(b'\n', b'\r', bytes)
                } else {
                    memchr::memchr(b'\n', bytes)
                };
                let (text, length) = split_line(bytes, end, *b"\r\n");
                (Some(text.into()), length, end.is_some())
            }
            CodeUnits::Utf16 { big_endian } => {
                let unit = if big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
                let ends = [b'\r', b'\n'].map(|end| if big_endian { [0, end] } else { [end, 0] });
                let (pairs, odd) = bytes.as_chunks();
                let end = pairs
                    .iter()
                    .position(|&pair| pair == ends[1] || (self.is_json && pair == ends[0]));
                let (text, length) = split_line(pairs, end, ends);
                let text: Result<String, _> =
                    char::decode_utf16(text.iter().copied().map(unit)).collect();
                let odd = if end.is_some() { 0 } else { odd.len() };
                let text = match text {
                    Ok(text) if odd == 0 => Some(text.into_bytes().into()),
                    _ => None,
                };
                (text, length * 2 + odd, end.is_some())
            }
        };
        let length = (skip + length).min(window.unread().len());
        let is_last = window.at.offset + length as u64 == self.offsets.end;
        Line { text, length, has_ending: has_ending || is_last }
    }
}

/// Returns the line that ends at `end`, and its length including the line ending.
fn split_line<T: PartialEq>(units: &[T], end: Option<usize>, [cr, lf]: [T; 2]) -> (&[T], usize) {
    let (line, rest) = units.split_at(end.unwrap_or(units.len()));
    let is_pair = matches!(rest, [first, second, ..] if *first == cr && *second == lf);
    (
        line.strip_suffix(&[cr]).unwrap_or(line),
        line.len() + rest.len().min(1 + usize::from(is_pair)),
    )
}
