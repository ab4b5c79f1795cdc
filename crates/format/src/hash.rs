//! The hash functions of masks and scripts.

use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

/// A hash function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    Md5,
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
}

impl Algorithm {
    /// Each function, with the name that users write.
    pub const ALL: [(&str, Self); 6] = [
        ("sha256", Self::Sha256),
        ("sha224", Self::Sha224),
        ("sha384", Self::Sha384),
        ("sha512", Self::Sha512),
        ("sha1", Self::Sha1),
        ("md5", Self::Md5),
    ];

    /// Looks a function up by name, in any letter case and with or without Java's hyphen.
    pub fn named(name: &str) -> Option<(&'static str, Self)> {
        let name = name.replace('-', "");
        Self::ALL.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(&name))
    }

    /// Appends the hash of `parts`, joined, in lower-case hexadecimal.
    pub fn write_hex(self, out: &mut Vec<u8>, parts: &[&[u8]]) {
        fn write<D: Digest>(out: &mut Vec<u8>, parts: &[&[u8]]) {
            write_hex(out, &parts.iter().fold(D::new(), D::chain_update).finalize());
        }
        match self {
            Self::Md5 => write::<Md5>(out, parts),
            Self::Sha1 => write::<Sha1>(out, parts),
            Self::Sha224 => write::<Sha224>(out, parts),
            Self::Sha256 => write::<Sha256>(out, parts),
            Self::Sha384 => write::<Sha384>(out, parts),
            Self::Sha512 => write::<Sha512>(out, parts),
        }
    }
}

/// Appends `bytes` as lower-case hexadecimal digits.
pub fn write_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    out.extend(digits.map(|digit| b"0123456789abcdef"[usize::from(digit)]));
}
