//! The encoding in which rows are read.
//!
//! The server converts text to UTF-8, and fails on a byte that it cannot convert. In the stream
//! that failure recurs at every start. So if a database can store such bytes, its rows are read
//! unconverted and are converted here, where a bad value costs one record.

use std::borrow::Cow;

/// A client encoding, and its decoder.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Encoding {
    /// PostgreSQL's name for the encoding.
    pub name: &'static str,
    codec: &'static encoding_rs::Encoding,
}

/// The encodings that can store unconvertible bytes: `SQL_ASCII`, which allows any byte, and the
/// single-byte encodings that leave some bytes undefined.
static UNCHECKED: [(&str, &encoding_rs::Encoding); 14] = [
    ("SQL_ASCII", encoding_rs::UTF_8),
    ("LATIN3", encoding_rs::ISO_8859_3),
    ("ISO_8859_6", encoding_rs::ISO_8859_6),
    ("ISO_8859_7", encoding_rs::ISO_8859_7),
    ("ISO_8859_8", encoding_rs::ISO_8859_8),
    ("WIN874", encoding_rs::WINDOWS_874),
    ("WIN1250", encoding_rs::WINDOWS_1250),
    ("WIN1251", encoding_rs::WINDOWS_1251),
    ("WIN1252", encoding_rs::WINDOWS_1252),
    ("WIN1253", encoding_rs::WINDOWS_1253),
    ("WIN1254", encoding_rs::WINDOWS_1254),
    ("WIN1255", encoding_rs::WINDOWS_1255),
    ("WIN1257", encoding_rs::WINDOWS_1257),
    ("WIN1258", encoding_rs::WINDOWS_1258),
];

impl Default for Encoding {
    fn default() -> Self {
        Self { name: "UTF8", codec: encoding_rs::UTF_8 }
    }
}

impl Encoding {
    /// The encoding in which to read rows from a database with this `server_encoding`.
    pub fn for_rows_of(server_encoding: &str) -> Self {
        let found = UNCHECKED.iter().find(|(name, _)| *name == server_encoding);
        found.map_or_else(Self::default, |&(name, codec)| Self { name, codec })
    }

    pub fn is_utf8(self) -> bool {
        self.codec == encoding_rs::UTF_8
    }

    /// Converts `bytes` to UTF-8, or returns None if they are not valid in this encoding.
    #[inline]
    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        self.codec.decode_without_bom_handling_and_without_replacement(bytes)
    }
}
