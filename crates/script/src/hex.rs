//! Hexadecimal digits, to and from bytes.

/// Appends `bytes` as upper-case hexadecimal digits.
pub fn write_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    let start = out.len();
    waybill_format::hash::write_hex(out, bytes);
    out[start..].make_ascii_uppercase();
}

/// Decodes hexadecimal digits. An odd number of digits gets a leading 0.
pub fn from_hex(digits: &str) -> Option<Vec<u8>> {
    let byte = |pair: &[u8]| {
        pair.iter()
            .try_fold(0, |byte, &digit| Some(byte << 4 | char::from(digit).to_digit(16)? as u8))
    };
    digits.as_bytes().rchunks(2).rev().map(byte).collect()
}
