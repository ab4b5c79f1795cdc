//! Decimals as Kafka Connect carries them: the unscaled number, big-endian, in two's complement.

use num_bigint::{BigInt, BigUint, Sign};

use crate::json::JsonBuffer;

/// The number of digits after the point.
pub fn scale_of(decimal: &str) -> i32 {
    decimal.split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32)
}

/// Writes the unscaled bytes as a Base64 string, and returns whether `decimal` fits `scale`.
pub fn write_unscaled(out: &mut Vec<u8>, decimal: &str, scale: i32) -> bool {
    with_unscaled(decimal, scale, |bytes| out.base64(bytes))
}

/// Calls `write` with the bytes of `decimal` × 10^`scale`. Returns false, without calling it, if
/// that product is not a whole number.
pub fn with_unscaled(decimal: &str, scale: i32, write: impl FnOnce(&[u8])) -> bool {
    const MAX_DIGITS_IN_I128: usize = 38;
    let magnitude = decimal.strip_prefix('-').unwrap_or(decimal);
    let negative = magnitude.len() < decimal.len();
    if let Some(number) = short_unscaled(magnitude, scale) {
        with_bytes_of(if negative { -number } else { number }.into(), write);
        return true;
    }
    let digits = magnitude.bytes().filter(|&byte| byte != b'.').map(|byte| byte.wrapping_sub(b'0'));
    let Some(count) =
        digits.clone().count().checked_add_signed((scale - scale_of(decimal)) as isize)
    else {
        let is_zero = digits.clone().all(|digit| digit == 0);
        if is_zero {
            write(&[0]);
        }
        return is_zero;
    };
    if digits.clone().any(|digit| digit > 9) || digits.clone().skip(count).any(|digit| digit != 0) {
        return false;
    }
    let digits = digits.chain(std::iter::repeat(0)).take(count);
    if count <= MAX_DIGITS_IN_I128 {
        let number = digits.fold(0, |number, digit| number * 10 + i128::from(digit));
        with_bytes_of(if negative { -number } else { number }, write);
    } else {
        let number = BigUint::from_radix_be(&digits.collect::<Vec<_>>(), 10).unwrap_or_default();
        let sign = if negative { Sign::Minus } else { Sign::Plus };
        write(&BigInt::from_biguint(sign, number).to_signed_bytes_be());
    }
    true
}

/// The usual case, in one pass: few digits, of which exactly `scale` follow the point.
#[inline]
fn short_unscaled(magnitude: &str, scale: i32) -> Option<i64> {
    const MAX_DIGITS_IN_I64: usize = 18;
    let bytes = Some(magnitude.as_bytes()).filter(|it| it.len() <= MAX_DIGITS_IN_I64)?;
    let (whole, fraction) = match usize::try_from(scale).ok()? {
        0 => (bytes, &[][..]),
        scale => {
            let (whole, fraction) = bytes.split_at(bytes.len().checked_sub(scale)?);
            (whole.strip_suffix(b".")?, fraction)
        }
    };
    let add =
        |number, byte: &u8| byte.is_ascii_digit().then(|| number * 10 + i64::from(byte - b'0'));
    whole.iter().chain(fraction).try_fold(0, add)
}

/// Calls `write` with the fewest bytes that hold `number`.
#[inline]
fn with_bytes_of(number: i128, write: impl FnOnce(&[u8])) {
    let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
    write(&number.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
}
