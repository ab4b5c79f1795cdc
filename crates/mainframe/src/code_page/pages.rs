//! Which code pages there are, and where their characters come from.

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

/// The pages that every build has. A single-byte page is given by its differences from code page 37
/// or from Latin-1.
const BUILT_IN: [(u16, Family); 9] = [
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

/// The single-byte EBCDIC pages of the C library, which names each `IBM` and its number.
const SINGLE_BYTE: [u16; 40] = [
    277, 278, 280, 284, 285, 297, 420, 423, 424, 870, 871, 875, 880, 905, 1025, 1026, 1097, 1112,
    1122, 1123, 1130, 1137, 1141, 1142, 1143, 1144, 1145, 1146, 1147, 1148, 1149, 1153, 1154, 1155,
    1156, 1157, 1158, 1160, 1164, 4971,
];
/// Its Japanese, Korean and Chinese pages.
const MIXED: [u16; 10] = [930, 933, 935, 937, 939, 1364, 1371, 1388, 1390, 1399];
/// Pages that are the subsets of two of those, without their user-defined characters.
const SUBSETS: [(u16, u16); 2] = [(5026, 930), (5035, 939)];

pub const COUNT: usize = BUILT_IN.len() + SINGLE_BYTE.len() + MIXED.len() + SUBSETS.len();

#[derive(Clone, Copy)]
pub enum Family {
    /// The bytes that differ from code page 37, and their characters.
    Ebcdic(&'static [u8], &'static str),
    /// The characters that replace Latin-1's, starting at byte 0x80.
    Latin1(&'static str),
    Utf16,
    Utf8,
    /// The C library's page of this number.
    SingleByte(u16),
    /// As `SingleByte`, with double-byte characters between shift codes.
    Mixed(u16),
}

/// Each page's CCSID and family.
pub static PAGES: [(u16, Family); COUNT] = {
    let mut pages = [(0, Family::Utf8); COUNT];
    let mut index = 0;
    while index < COUNT {
        let single = index.wrapping_sub(BUILT_IN.len());
        let mixed = single.wrapping_sub(SINGLE_BYTE.len());
        pages[index] = if index < BUILT_IN.len() {
            BUILT_IN[index]
        } else if single < SINGLE_BYTE.len() {
            (SINGLE_BYTE[single], Family::SingleByte(SINGLE_BYTE[single]))
        } else if mixed < MIXED.len() {
            (MIXED[mixed], Family::Mixed(MIXED[mixed]))
        } else {
            let (ccsid, superset) = SUBSETS[mixed - MIXED.len()];
            (ccsid, Family::Mixed(superset))
        };
        index += 1;
    }
    pages
};

impl Family {
    /// The character of each byte that has one.
    pub fn characters(self) -> [Option<char>; 256] {
        let mut of_byte = std::array::from_fn(|byte| Some(char::from(byte as u8)));
        match self {
            Self::Ebcdic(bytes, characters) => {
                of_byte = CP37.map(|byte| Some(byte.into()));
                for (&byte, character) in bytes.iter().zip(characters.chars()) {
                    of_byte[usize::from(byte)] = Some(character);
                }
            }
            Self::Latin1(characters) => {
                for (byte, character) in (0x80..).zip(characters.chars()) {
                    of_byte[byte] = Some(character);
                }
            }
            Self::SingleByte(page) | Self::Mixed(page) => {
                of_byte = std::array::from_fn(|byte| decode(page, &[byte as u8])?.chars().next());
            }
            Self::Utf16 | Self::Utf8 => {}
        }
        of_byte
    }
}

/// Decodes with the C library. `None` if it lacks the page, or the page lacks a character.
pub fn decode(page: u16, bytes: &[u8]) -> Option<String> {
    String::from_utf8(convert(bytes, &format!("IBM{page}"), "UTF-8")?).ok()
}

pub fn encode(page: u16, text: &str) -> Option<Vec<u8>> {
    convert(text.as_bytes(), "UTF-8", &format!("IBM{page}"))
}

#[cfg(not(target_env = "musl"))]
fn convert(bytes: &[u8], from: &str, to: &str) -> Option<Vec<u8>> {
    iconv_native::convert(bytes, from, to).ok()
}

#[cfg(target_env = "musl")]
fn convert(_: &[u8], _: &str, _: &str) -> Option<Vec<u8>> {
    None
}
