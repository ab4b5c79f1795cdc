//! Decodes text from each of the server's character sets.
//!
//! The server's mappings differ from the standard ones in places: its `latin1` is Windows-1252 with
//! five more characters. So for a non-Unicode set, the server is asked to convert each character
//! the first time that it occurs.

use std::collections::HashMap;

use waybill_core::Result;

use crate::wire::{Connection, hex};

/// The non-Unicode character sets that waybill can split into characters.
const LEGACY: &str = "armscii8 ascii cp1250 cp1251 cp1256 cp1257 cp850 cp852 cp866 dec8 geostd8 \
    greek hebrew hp8 keybcs2 koi8r koi8u latin1 latin2 latin5 latin7 macce macroman swe7 tis620 \
    big5 cp932 eucjpms euckr gb18030 gb2312 gbk sjis ujis";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Charset {
    Binary,
    Utf8,
    Utf16 { is_little_endian: bool },
    Utf32,
    Legacy(&'static str),
}

impl Charset {
    /// Looks up a character set by the server's name for it.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "" | "binary" => Self::Binary,
            "utf8" | "utf8mb3" | "utf8mb4" => Self::Utf8,
            "ucs2" | "utf16" | "utf16le" => Self::Utf16 { is_little_endian: name == "utf16le" },
            "utf32" => Self::Utf32,
            _ => Self::Legacy(LEGACY.split_whitespace().find(|known| *known == name)?),
        })
    }

    /// The most bytes that one character takes in the set of this name.
    pub fn max_character_bytes(name: &str) -> usize {
        match name {
            "utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030" => 4,
            "utf8" | "utf8mb3" | "ujis" | "eucjpms" => 3,
            "ucs2" | "big5" | "cp932" | "euckr" | "gb2312" | "gbk" | "sjis" => 2,
            _ => 1,
        }
    }

    /// Whether decoded text always encodes back to the same bytes. Some sets have two codes for one
    /// character.
    pub fn is_reversible(self) -> bool {
        !matches!(self, Self::Legacy("armscii8" | "big5" | "cp932" | "eucjpms" | "sjis" | "ujis"))
    }
}

/// The length in bytes of the character that `bytes` start with.
fn char_width(set: &str, bytes: &[u8]) -> usize {
    match (set, bytes) {
        ("ujis" | "eucjpms", [0x8F, ..]) => 3,
        ("gb18030", [0x81..=0xFF, b'0'..=b'9', ..]) => 4,
        ("sjis" | "cp932", [0x81..=0x9F | 0xE0..=0xFF, ..]) => 2,
        (
            "big5" | "eucjpms" | "euckr" | "gb18030" | "gb2312" | "gbk" | "ujis",
            [0x80..=0xFF, ..],
        ) => 2,
        _ => 1,
    }
}

/// Converts text to UTF-8, and caches what it learns from the server.
#[derive(Default)]
pub struct TextDecoder {
    /// For each non-Unicode set, the character for each code seen so far.
    characters: HashMap<&'static str, HashMap<Vec<u8>, Option<char>>>,
    /// The name of each collation's character set, by collation id.
    collations: HashMap<usize, String>,
    /// The buffer for the latest converted text.
    converted: String,
}

impl TextDecoder {
    /// The name of a collation's character set.
    pub fn charset_name(&mut self, collation: usize, control: &mut Connection) -> Result<&str> {
        if self.collations.is_empty() {
            let table = if control.is_mariadb() {
                "COLLATION_CHARACTER_SET_APPLICABILITY"
            } else {
                "COLLATIONS"
            };
            let rows = control.select(&format!(
                "SELECT ID, CHARACTER_SET_NAME FROM information_schema.{table}"
            ))?;
            self.collations
                .extend(rows.into_iter().filter_map(|[id, name]| Some((id.parse().ok()?, name))));
        }
        Ok(self.collations.get(&collation).map_or("?", String::as_str))
    }

    /// Converts `bytes` to UTF-8. Returns `None` if they are invalid, or have no Unicode
    /// equivalent.
    #[inline]
    pub fn decode<'a>(
        &'a mut self,
        charset: Charset,
        bytes: &'a [u8],
        control: &mut Connection,
    ) -> Result<Option<&'a str>> {
        match charset {
            Charset::Binary | Charset::Utf8 => Ok(str::from_utf8(bytes).ok()),
            Charset::Legacy(set) if bytes.is_ascii() && set != "swe7" => {
                Ok(str::from_utf8(bytes).ok())
            }
            _ => self.convert(charset, bytes, control),
        }
    }

    fn convert(
        &mut self,
        charset: Charset,
        mut bytes: &[u8],
        control: &mut Connection,
    ) -> Result<Option<&str>> {
        let text = &mut self.converted;
        text.clear();
        text.shrink_to(1 << 20);
        let mut push = |character: Option<char>| {
            let Some(character) = character else { return false };
            text.push(character);
            true
        };
        let is_text = match charset {
            Charset::Utf16 { is_little_endian } => {
                let unit = if is_little_endian { u16::from_le_bytes } else { u16::from_be_bytes };
                let (units, odd) = bytes.as_chunks();
                odd.is_empty()
                    && char::decode_utf16(units.iter().copied().map(unit)).map(Result::ok).all(push)
            }
            Charset::Legacy(set) => {
                let characters = self.characters.entry(set).or_default();
                while let Some(code) = bytes.get(..char_width(set, bytes)) {
                    let character = match characters.get(code) {
                        Some(&known) => known,
                        None => *characters
                            .entry(code.into())
                            .or_insert(convert_on_server(set, code, control)?),
                    };
                    if !push(character) {
                        break;
                    }
                    bytes = &bytes[code.len()..];
                }
                bytes.is_empty()
            }
            _ => {
                let (units, odd) = bytes.as_chunks();
                odd.is_empty()
                    && units.iter().map(|&unit| char::from_u32(u32::from_be_bytes(unit))).all(push)
            }
        };
        Ok(is_text.then_some(&self.converted))
    }
}

/// Asks the server which Unicode character `code` stands for in `set`.
fn convert_on_server(set: &str, code: &[u8], control: &mut Connection) -> Result<Option<char>> {
    let converted: String = control
        .value(&format!("SELECT CONVERT(CONVERT(x'{}' USING {set}) USING utf8mb4)", hex(code)))?;
    // The server answers `?` or U+FFFD for a code with no mapping. Those answers are real only for
    // `?` itself, and for the four-byte code that GB18030 has for U+FFFD.
    Ok(converted.parse().ok().filter(|&character| match character {
        '?' => code == b"?",
        char::REPLACEMENT_CHARACTER => code.len() == 4,
        _ => true,
    }))
}
