//! Code pages, identified by IBM's coded character set identifier (CCSID).

mod pages;

use std::sync::OnceLock;

use self::pages::{Family, PAGES};

const SHIFT_OUT: u8 = 0x0E;
const SHIFT_IN: u8 = 0x0F;

/// The lookup tables of a code page.
struct Characters {
    of_byte: [Option<char>; 256],
    /// Each byte's ASCII character, or 0xFF, which is never valid UTF-8, if it has none.
    ascii: [u8; 256],
    /// Each character and its byte, sorted by character for binary search.
    bytes: Vec<(char, u8)>,
    /// The text of each pair of bytes in a mixed page, looked up when it is first met.
    of_pair: Vec<OnceLock<Option<Box<str>>>>,
}

/// A supported code page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CodePage {
    /// An index into `PAGES`.
    index: usize,
}

impl Default for CodePage {
    /// CCSID 1047, which z/OS data is assumed to use.
    fn default() -> Self {
        Self { index: 3 }
    }
}

impl CodePage {
    pub const LATIN_1: Self = Self { index: 5 };
    pub const UTF_16: Self = Self { index: 7 };
    pub const UTF_8: Self = Self { index: 8 };

    /// Returns `None` if the CCSID is not supported, or the C library lacks its table.
    pub fn of(ccsid: i64) -> Option<Self> {
        let index = PAGES.iter().position(|&(number, _)| i64::from(number) == ccsid)?;
        Some(Self { index }).filter(|page| !page.characters().bytes.is_empty())
    }

    /// The fix for an error about an unknown CCSID: a list of the supported ones.
    pub fn choices() -> String {
        let mut numbers = PAGES.map(|(number, _)| number);
        numbers.sort_unstable();
        let numbers = numbers.map(|number| number.to_string()).join(", ");
        format!("use one of: {numbers}; most need the `gconv` modules of the GNU C library")
    }

    pub fn ccsid(self) -> u16 {
        PAGES[self.index].0
    }

    #[inline]
    pub fn is_ebcdic(self) -> bool {
        !matches!(PAGES[self.index].1, Family::Latin1(_) | Family::Utf16 | Family::Utf8)
    }

    /// Whether the page has double-byte characters.
    pub fn is_mixed(self) -> bool {
        matches!(PAGES[self.index].1, Family::Mixed(_))
    }

    /// The byte that pads text in this code page.
    pub fn space(self) -> u8 {
        if self.is_ebcdic() { 0x40 } else { b' ' }
    }

    #[inline]
    fn characters(self) -> &'static Characters {
        static BUILT: [OnceLock<Box<Characters>>; pages::COUNT] = [const { OnceLock::new() }; _];
        BUILT[self.index].get_or_init(|| {
            let of_byte = PAGES[self.index].1.characters();
            let ascii = of_byte.map(|c| c.filter(char::is_ascii).map_or(0xFF, |c| c as u8));
            let mut bytes =
                Vec::from_iter((0..=255).zip(of_byte).filter_map(|(byte, c)| Some((c?, byte))));
            bytes.sort_unstable();
            let of_pair = vec![OnceLock::new(); if self.is_mixed() { 1 << 16 } else { 0 }];
            Box::new(Characters { of_byte, ascii, bytes, of_pair })
        })
    }

    /// Decodes `bytes` into the reusable `buffer`. Returns `None` if they are not valid text in
    /// this code page.
    #[inline]
    pub fn decode<'a>(self, bytes: &[u8], buffer: &'a mut Vec<u8>) -> Option<&'a str> {
        if self.is_ebcdic() {
            // The fast path: nearly all EBCDIC text converts to plain ASCII.
            let ascii = &self.characters().ascii;
            buffer.resize(buffer.len().max(bytes.len()), 0);
            let mut all_bits = 0;
            for (converted, &byte) in buffer.iter_mut().zip(bytes) {
                *converted = ascii[usize::from(byte)];
                all_bits |= *converted;
            }
            if all_bits.is_ascii() {
                return str::from_utf8(&buffer[..bytes.len()]).ok();
            }
        }
        self.decode_any(bytes, buffer)
    }

    fn decode_any<'a>(self, bytes: &[u8], buffer: &'a mut Vec<u8>) -> Option<&'a str> {
        buffer.clear();
        match PAGES[self.index].1 {
            Family::Utf16 => {
                let (pairs, []) = bytes.as_chunks() else { return None };
                for character in char::decode_utf16(pairs.iter().copied().map(u16::from_be_bytes)) {
                    push(buffer, character.ok()?);
                }
            }
            Family::Utf8 => buffer.extend_from_slice(bytes),
            Family::Latin1(_) if bytes.is_ascii() => buffer.extend_from_slice(bytes),
            Family::Mixed(_) => self.push_mixed(bytes, false, buffer)?,
            Family::Ebcdic(..) | Family::Latin1(_) | Family::SingleByte(_) => {
                let of_byte = &self.characters().of_byte;
                for &byte in bytes {
                    push(buffer, of_byte[usize::from(byte)]?);
                }
            }
        }
        str::from_utf8(buffer).ok()
    }

    /// As [`CodePage::decode`], for double-byte text that has no shift codes.
    pub(crate) fn decode_double<'a>(
        self,
        bytes: &[u8],
        buffer: &'a mut Vec<u8>,
    ) -> Option<&'a str> {
        buffer.clear();
        self.push_mixed(bytes, true, buffer)?;
        str::from_utf8(buffer).ok()
    }

    fn push_mixed(self, mut bytes: &[u8], mut is_double: bool, buffer: &mut Vec<u8>) -> Option<()> {
        let Family::Mixed(page) = PAGES[self.index].1 else { return None };
        let Characters { of_byte, of_pair, .. } = self.characters();
        while let Some(&first) = bytes.split_off_first() {
            match (first, bytes) {
                (SHIFT_OUT | SHIFT_IN, _) => is_double = first == SHIFT_OUT,
                // Low-values, and the last byte of padding, need not come in pairs.
                (0, _) | (0x40, []) => push(buffer, of_byte[usize::from(first)]?),
                _ if !is_double => push(buffer, of_byte[usize::from(first)]?),
                _ => {
                    let second = *bytes.split_off_first()?;
                    let look_up = || {
                        pages::decode(page, &[SHIFT_OUT, first, second, SHIFT_IN]).map(Box::from)
                    };
                    let text = of_pair[usize::from(u16::from_be_bytes([first, second]))]
                        .get_or_init(look_up);
                    buffer.extend_from_slice(text.as_ref()?.as_bytes());
                }
            }
        }
        Some(())
    }

    /// Encodes `text`, or fails with the first character that this code page lacks.
    pub fn encode(self, text: &str) -> Result<Vec<u8>, char> {
        match PAGES[self.index].1 {
            Family::Utf8 => Ok(text.into()),
            Family::Utf16 => Ok(text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            Family::Mixed(page) => pages::encode(page, text).ok_or_else(|| {
                let is_lacking =
                    |c: &char| pages::encode(page, c.encode_utf8(&mut [0; 4])).is_none();
                text.chars().find(is_lacking).unwrap_or(char::REPLACEMENT_CHARACTER)
            }),
            Family::Ebcdic(..) | Family::Latin1(_) | Family::SingleByte(_) => {
                let bytes = &self.characters().bytes;
                let find = |c| bytes.binary_search_by_key(&c, |&(known, _)| known).or(Err(c));
                text.chars().map(|c| find(c).map(|index| bytes[index].1)).collect()
            }
        }
    }
}

fn push(buffer: &mut Vec<u8>, character: char) {
    buffer.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(ccsid: i64, bytes: &[u8]) -> Option<String> {
        CodePage::of(ccsid).unwrap().decode(bytes, &mut Vec::new()).map(String::from)
    }

    #[test]
    fn each_code_page_decodes_its_own_characters() {
        let pages =
            [37, 273, 500, 1047, 1140].map(|page| decode(page, b"\x4A\x5F\x9F\xAD").unwrap());
        assert_eq!(pages, ["¢¬¤Ý", "Ä^¤Ý", "[^¤Ý", "¢^¤[", "¢¬€Ý"]);
        assert_eq!(decode(1047, b"\x15\x25\xC1\xF9").unwrap(), "\u{85}\nA9");
        assert_eq!(decode(1252, b"\x80\x9F\xE9").unwrap(), "€Ÿé");
        assert_eq!(decode(1200, b"\xD8\x3D\xDE\x00").unwrap(), "😀");
        assert_eq!([decode(1200, b"\xD8\x3D"), decode(1208, b"\xFF")], [None, None]);
        let named = [CodePage::LATIN_1, CodePage::default(), CodePage::UTF_16, CodePage::UTF_8];
        assert_eq!(named.map(CodePage::ccsid), [819, 1047, 1200, 1208]);
    }

    #[test]
    fn the_c_librarys_pages_decode_their_own_characters() {
        for (ccsid, _) in PAGES.iter().filter(|(_, family)| !matches!(family, Family::Utf16)) {
            let page = CodePage::of((*ccsid).into()).unwrap();
            let text = page.encode("A9 +-").unwrap();
            assert_eq!(text == b"\xC1\xF9\x40\x4E\x60", page.is_ebcdic(), "{ccsid}");
        }
        assert_eq!(decode(277, b"\x7B\x7C\x5B").unwrap(), "ÆØÅ");
        assert_eq!(decode(1141, b"\x4A\x9F").unwrap(), "Ä€");
        assert_eq!(decode(1148, b"\x4A\x9F").unwrap(), "[€");
        assert_eq!(
            decode(939, b"\xC1\x0E\x45\x62\x45\x66\x40\x40\x0F\xF1").unwrap(),
            "A日本\u{3000}1"
        );
        assert_eq!([decode(939, b"\x0E\x45"), decode(939, b"\x0E\xFF\xFF\x0F")], [None, None]);
        for (ccsid, text) in
            [(930, "日本ｱ"), (933, "한국A"), (935, "中国"), (937, "臺灣 "), (1399, "髙€")]
        {
            let bytes = CodePage::of(ccsid).unwrap().encode(text).unwrap();
            assert_eq!(decode(ccsid, &bytes).unwrap(), text);
        }
        assert_eq!(CodePage::of(930).unwrap().encode("日😀"), Err('😀'));
    }

    #[test]
    fn every_byte_of_a_single_byte_page_round_trips() {
        let all = Vec::from_iter(0..=255);
        for page in [37, 273, 500, 1047, 1140, 819, 1252] {
            let text = decode(page, &all).unwrap();
            assert_eq!(CodePage::of(page).unwrap().encode(&text), Ok(all.clone()));
        }
        assert_eq!(CodePage::default().encode("a€"), Err('€'));
    }
}
