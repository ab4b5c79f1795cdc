//! Hexadecimal digits, to and from bytes.

/// Appends `bytes` as upper-case hexadecimal digits.
pub fn write_hex(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend(
        bytes
            .iter()
            .flat_map(|byte| [byte >> 4, byte & 15])
            .map(|digit| b"0123456789ABCDEF"[usize::from(digit)]),
    );
}

/// Decodes hexadecimal digits. An odd number of digits gets a leading 0.
pub fn from_hex(digits: &str) -> Option<Vec<u8>> {
    let byte = |pair: &[u8]| {
        pair.iter()
            .try_fold(0, |byte, &digit| Some(byte << 4 | char::from(digit).to_digit(16)? as u8))
    };
    digits.as_bytes().rchunks(2).rev().map(byte).collect()
}
