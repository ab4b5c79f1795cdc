//! How COBOL stores numbers. Each decoder of decimal or binary digits returns the unscaled value,
//! or `None` if the bytes are not a valid number of that kind.

/// Where a zoned decimal keeps its sign.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sign {
    /// Whether the sign is at the first byte, and not at the last.
    pub leading: bool,
    /// Whether the sign has its own byte. Otherwise it is the high nibble of a digit's byte.
    pub separate: bool,
}

/// Reads a sign nibble: B and D are minus; A, C, E and F are plus; a digit is invalid.
fn is_negative(nibble: u8) -> Option<bool> {
    (nibble >= 0xA).then_some(matches!(nibble, 0xB | 0xD))
}

/// Accumulates decimal digits in a `u64`, which is faster than an `i128`, and carries them into
/// `high` after every 18.
#[derive(Default)]
struct Digits {
    high: i128,
    low: u64,
    low_digits: u32,
}

impl Digits {
    /// Returns `None` if `digit` is over 9, or the number overflows.
    #[inline]
    fn push(&mut self, digit: u8) -> Option<()> {
        if self.low_digits == 18 {
            *self = Self { high: self.finish(false)?, low: 0, low_digits: 0 };
        }
        self.low = self.low * 10 + u64::from(digit);
        self.low_digits += 1;
        (digit <= 9).then_some(())
    }

    #[inline]
    fn finish(&self, negative: bool) -> Option<i128> {
        let magnitude = match self.high {
            0 => self.low.into(),
            high => high.checked_mul(10i128.pow(self.low_digits))?.checked_add(self.low.into())?,
        };
        Some(if negative { -magnitude } else { magnitude })
    }
}

/// Decodes a packed decimal (`COMP-3`) to its unscaled value, or `None` if the bytes are invalid.
pub fn packed(bytes: &[u8]) -> Option<i128> {
    let (last, others) = bytes.split_last()?;
    let mut digits = Digits::default();
    for byte in others {
        digits.push(byte >> 4)?;
        digits.push(byte & 15)?;
    }
    digits.push(last >> 4)?;
    digits.finish(is_negative(last & 15)?)
}

/// Decodes a zoned decimal (`DISPLAY`). Blanks and low-values before the first digit count as
/// zeros.
pub fn zoned(mut bytes: &[u8], sign: Sign, is_ebcdic: bool) -> Option<i128> {
    let [zero, space, plus, minus] = if is_ebcdic { [0xF0, 0x40, 0x4E, 0x60] } else { *b"0 +-" };
    let signed = *if sign.leading { bytes.split_off_first() } else { bytes.split_off_last() }?;
    let (negative, digit) = match (sign.separate, is_ebcdic) {
        (true, _) => ([plus, minus].iter().position(|&mark| mark == signed)? == 1, None),
        (false, true) => (is_negative(signed >> 4)?, Some(signed & 15)),
        (false, false) => overpunched(signed).map(|(negative, digit)| (negative, Some(digit)))?,
    };
    let (first, last) = if sign.leading { (digit, None) } else { (None, digit) };
    if first.is_none() {
        bytes = &bytes[bytes.iter().take_while(|&&byte| byte == space || byte == 0).count()..];
    }
    if bytes.is_empty() && digit.is_none() {
        return None;
    }
    let mut digits = Digits::default();

    if let Some(digit) = first {
        digits.push(digit)?;
    }
    for byte in bytes {
        digits.push(byte.wrapping_sub(zero))?;
    }
    if let Some(digit) = last {
        digits.push(digit)?;
    }
    digits.finish(negative)
}

/// Decodes a signed digit from a file that was converted to ASCII as if it were all text. Returns
/// whether the number is negative, and the digit.
pub fn overpunched(byte: u8) -> Option<(bool, u8)> {
    match byte {
        b'0'..=b'9' => Some((false, byte - b'0')),
        b'A'..=b'I' => Some((false, byte - b'A' + 1)),
        b'J'..=b'R' => Some((true, byte - b'J' + 1)),
        b'{' | b'}' => Some((byte == b'}', 0)),
        _ => None,
    }
}

/// Decodes a binary number (`COMP`): big-endian, and in two's complement if signed.
pub fn binary(bytes: &[u8], signed: bool) -> Option<i128> {
    let negative = signed && *bytes.first()? >= 0x80;
    let number = bytes.iter().fold(-i128::from(negative), |sum, &byte| sum << 8 | i128::from(byte));
    (bytes.len() <= 16 && negative == (number < 0)).then_some(number)
}

/// Decodes IBM's hexadecimal float: a sign, a power of 16 with a bias of 64, and a fraction.
pub fn hexadecimal_float(bytes: &[u8]) -> Option<f64> {
    let (first, fraction) = bytes.split_first()?;
    let power_of_two = 4 * (i32::from(first & 0x7F) - 64) - 8 * fraction.len() as i32;
    let magnitude = binary(fraction, false)? as f64 * 2f64.powi(power_of_two);
    Some(if first & 0x80 == 0 { magnitude } else { -magnitude })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::hex;

    const LIMIT: i128 = 10i128.pow(37);

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(1000))]

        #[test]
        fn packed_binary_and_zoned_numbers_round_trip(
            number in -LIMIT..LIMIT,
            shift in 0..125u32,
            leading: bool,
        ) {
            let number: i128 = number >> shift;
            let digits = format!("{:037}", number.abs());
            let (nibble, mark) = if number < 0 { ('D', 0x60) } else { ('C', 0x4E) };
            prop_assert_eq!(packed(&hex(&format!("{digits}{nibble}"))), Some(number));
            prop_assert_eq!(binary(&number.to_be_bytes(), true), Some(number));

            let mut bytes: Vec<_> = digits.bytes().map(|digit| digit | 0xF0).collect();
            let mut apart = bytes.clone();
            apart.insert(if leading { 0 } else { 37 }, mark);
            prop_assert_eq!(zoned(&apart, Sign { leading, separate: true }, true), Some(number));
            bytes[if leading { 0 } else { 36 }] &= hex(&format!("{nibble}F"))[0];
            prop_assert_eq!(zoned(&bytes, Sign { leading, separate: false }, true), Some(number));
        }

        #[test]
        fn only_digits_and_a_sign_are_packed(
            bytes in vec(prop_oneof![0..10u8, any::<u8>()], 0..5),
        ) {
            let text: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            let digits =
                text.strip_suffix(char::is_alphabetic).and_then(|d| d.parse::<i128>().ok());
            prop_assert_eq!(packed(&bytes).map(i128::abs), digits);
        }

        #[test]
        fn number_decoders_never_panic(
            bytes in vec(any::<u8>(), 0..45),
            leading: bool,
            separate: bool,
            ebcdic: bool,
        ) {
            let sign = Sign { leading, separate };
            let read = [zoned(&bytes, sign, ebcdic), packed(&bytes), binary(&bytes, leading)];
            prop_assert!(!bytes.is_empty() || read[..2] == [None, None]);
        }
    }

    #[test]
    fn blanks_signs_overflow_and_floats_are_decoded() {
        let trailing = Sign::default();
        assert_eq!(zoned(&hex("40 40 F1 C2"), trailing, true), Some(12));
        for invalid in ["40 40", "F1 40 F2", "C1 F2", "F1 FA", "00 00"] {
            assert_eq!(zoned(&hex(invalid), trailing, true), None, "{invalid}");
        }
        assert_eq!(
            [b"12}", b"12R", b"12{"].map(|b| zoned(b, trailing, false).unwrap()),
            [-120, -129, 120]
        );
        assert_eq!(
            [true, false].map(|signed| binary(&hex("FB2E"), signed)),
            [Some(-1234), Some(64_302)]
        );
        assert_eq!(binary(&[0xFF; 16], false), None);
        assert_eq!(hexadecimal_float(&hex("C3 4D 20 00")), Some(-1234.0));
        assert_eq!(hexadecimal_float(&hex("40 28 00 00 00 00 00 00")), Some(0.15625));
    }
}
