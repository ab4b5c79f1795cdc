//! The primitives of Avro's binary encoding.

use crate::decimal::with_unscaled;

/// The first byte of Confluent's framing, which a four-byte schema id follows.
pub const MAGIC_BYTE: u8 = 0;
/// The encoded union index of a null optional value.
pub const NULL: u8 = 0;
/// The encoded union index of a present optional value: 1, in zigzag form.
pub const PRESENT: u8 = 2;
/// The empty block that ends an array or a map.
pub const END: u8 = 0;

/// Writes an `int` or a `long`, as a zigzag varint.
#[inline]
pub fn long(out: &mut Vec<u8>, number: i64) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

#[inline]
pub fn bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// Inserts a length or a count in front of the bytes written since `start`.
pub fn prefix(out: &mut Vec<u8>, start: usize, number: usize) {
    let end = out.len();
    long(out, number as i64);
    let width = out.len() - end;
    out[start..].rotate_right(width);
}

/// Writes the bytes that `write` appends as an Avro string.
pub fn text_with(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    write(out);
    prefix(out, start, out.len() - start);
}

/// Ends an array or a map whose items were written from `start`.
pub fn end_items(out: &mut Vec<u8>, start: usize, count: usize) {
    if count > 0 {
        prefix(out, start, count);
    }
    out.push(END);
}

/// Writes a decimal, and returns whether it fits. A number with more digits than `precision` does
/// not, because readers would round it.
pub fn decimal(out: &mut Vec<u8>, digits: &str, precision: u32, scale: u32) -> bool {
    let whole = digits.trim_start_matches(['-', '0']).split('.').next().unwrap_or_default();
    whole.len() as u32 + scale <= precision
        && with_unscaled(digits, scale as i32, |unscaled| bytes(out, unscaled))
}
