//! Code pages, identified by IBM's coded character set identifier (CCSID).

use std::sync::OnceLock;

/// The Latin-1 character of each byte in code page 37. The other EBCDIC pages differ from it in
/// only a few bytes.
const CP37: &[u8; 256] = b"\
    \x00\x01\x02\x03\x9C\x09\x86\x7F\x97\x8D\x8E\x0B\x0C\x0D\x0E\x0F\
    \x10\x11\x12\x13\x9D\x85\x08\x87\x18\x19\x92\x8F\x1C\x1D\x1E\x1F\
    \x80\x81\x82\x83\x84\x0A\x17\x1B\x88\x89\x8A\x8B\x8C\x05\x06\x07\
    \x90\x91\x16\x93\x94\x95\x96\x04\x98\x99\x9A\x9B\x14\x15\x9E\x1A\
    \x20\xA0\xE2\xE4\xE0\xE1\xE3\xE5\xE7\xF1\xA2\x2E\x3C\x28\x2B\x7C\
    \x26\xE9\xEA\xEB\xE8\xED\xEE\xEF\xEC\xDF\x21\x24\x2A\x29\x3B\xAC\
    \x2D\x2F\xC2\xC4\xC0\xC1\xC3\xC5\xC7\xD1\xA6\x2C\x25\x5F\x3E\x3F\
    \xF8\xC9\xCA\xCB\xC8\xCD\xCE\xCF\xCC\x60\x3A\x23\x40\x27\x3D\x22\
    \xD8\x61\x62\x63\x64\x65\x66\x67\x68\x69\xAB\xBB\xF0\xFD\xFE\xB1\
    \xB0\x6A\x6B\x6C\x6D\x6E\x6F\x70\x71\x72\xAA\xBA\xE6\xB8\xC6\xA4\
    \xB5\x7E\x73\x74\x75\x76\x77\x78\x79\x7A\xA1\xBF\xD0\xDD\xDE\xAE\
    \x5E\xA3\xA5\xB7\xA9\xA7\xB6\xBC\xBD\xBE\x5B\x5D\xAF\xA8\xB4\xD7\
    \x7B\x41\x42\x43\x44\x45\x46\x47\x48\x49\xAD\xF4\xF6\xF2\xF3\xF5\
    \x7D\x4A\x4B\x4C\x4D\x4E\x4F\x50\x51\x52\xB9\xFB\xFC\xF9\xFA\xFF\
    \x5C\xF7\x53\x54\x55\x56\x57\x58\x59\x5A\xB2\xD4\xD6\xD2\xD3\xD5\
    \x30\x31\x32\x33\x34\x35\x36\x37\x38\x39\xB3\xDB\xDC\xD9\xDA\x9F";

const PAGE_COUNT: usize = 9;
/// Each supported CCSID and its encoding. A single-byte page is given by its differences from code
/// page 37 or from Latin-1.
static PAGES: [(u16, Family); PAGE_COUNT] = [
    (37, Family::Ebcdic(b"", "")),
    (
        273,
        Family::Ebcdic(
            b"\x43\x4A\x4F\x59\x5A\x5F\x63\x6A\x7C\xA1\xB0\xB5\xBA\xBB\xC0\xCC\xD0\xDC\xE0\xEC\xFC",
            "{Ä!~Ü^[ö§ß¢@¬|ä¦ü}Ö\\]",
        ),
    ),
    (500, Family::Ebcdic(b"\x4A\x4F\x5A\x5F\xB0\xBA\xBB", "[!]^¢¬|")),
    (1047, Family::Ebcdic(b"\x5F\xAD\xB0\xBA\xBB\xBD", "^[¬Ý¨]")),
    (1140, Family::Ebcdic(b"\x9F", "€")),
    (819, Family::Latin1("")),
    (1252, Family::Latin1("€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8D}Ž\u{8F}\u{90}‘’“”•–—˜™š›œ\u{9D}žŸ")),
    (1200, Family::Utf16),
    (1208, Family::Utf8),
];

#[derive(Clone, Copy)]
enum Family {
    /// The bytes that differ from code page 37, and their characters.
    Ebcdic(&'static [u8], &'static str),
    /// The characters that replace Latin-1's, starting at byte 0x80.
    Latin1(&'static str),
    Utf16,
    Utf8,
}

/// The lookup tables of a single-byte code page.
struct Characters {
    of_byte: [char; 256],
    /// Each byte's ASCII character, or 0xFF, which is never valid UTF-8, if it has none.
    ascii: [u8; 256],
    /// Each character and its byte, sorted by character for binary search.
    bytes: [(char, u8); 256],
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
    pub const UTF_16: Self = Self { index: 7 };
    pub const UTF_8: Self = Self { index: 8 };

    /// Returns `None` if the CCSID is not supported.
    pub fn of(ccsid: i64) -> Option<Self> {
        let index = PAGES.iter().position(|&(number, _)| i64::from(number) == ccsid)?;
        Some(Self { index })
    }

    /// The fix for an error about an unknown CCSID: a list of the supported ones.
    pub fn choices() -> String {
        format!("use one of: {}", PAGES.map(|(number, _)| number.to_string()).join(", "))
    }

    pub fn ccsid(self) -> u16 {
        PAGES[self.index].0
    }

    pub fn is_ebcdic(self) -> bool {
        matches!(PAGES[self.index].1, Family::Ebcdic(..))
    }

    /// The byte that pads text in this code page.
    pub fn space(self) -> u8 {
        if self.is_ebcdic() { 0x40 } else { b' ' }
    }

    #[inline]
    fn characters(self) -> &'static Characters {
        static BUILT: [OnceLock<Characters>; PAGE_COUNT] = [const { OnceLock::new() }; _];
        BUILT[self.index].get_or_init(|| {
            let mut of_byte = std::array::from_fn(|byte| char::from(byte as u8));
            match PAGES[self.index].1 {
                Family::Ebcdic(bytes, characters) => {
                    of_byte = CP37.map(char::from);
                    for (&byte, character) in bytes.iter().zip(characters.chars()) {
                        of_byte[usize::from(byte)] = character;
                    }
                }
                Family::Latin1(characters) => {
                    for (byte, character) in (0x80..).zip(characters.chars()) {
                        of_byte[byte] = character;
                    }
                }
                Family::Utf16 | Family::Utf8 => {}
            }
            let ascii = of_byte.map(|c| if c.is_ascii() { c as u8 } else { 0xFF });
            let mut bytes = std::array::from_fn(|byte| (of_byte[byte], byte as u8));
            bytes.sort_unstable();
            Characters { of_byte, ascii, bytes }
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
            Family::Ebcdic(..) | Family::Latin1(_) => {
                let of_byte = &self.characters().of_byte;
                for &byte in bytes {
                    push(buffer, of_byte[usize::from(byte)]);
                }
            }
        }
        str::from_utf8(buffer).ok()
    }

    /// Encodes `text`, or fails with the first character that this code page lacks.
    pub fn encode(self, text: &str) -> Result<Vec<u8>, char> {
        match PAGES[self.index].1 {
            Family::Utf8 => Ok(text.into()),
            Family::Utf16 => Ok(text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
            Family::Ebcdic(..) | Family::Latin1(_) => {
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
        let named = [CodePage::default(), CodePage::UTF_16, CodePage::UTF_8];
        assert_eq!(named.map(CodePage::ccsid), [1047, 1200, 1208]);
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
