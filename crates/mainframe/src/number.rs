//! How COBOL stores numbers. Each function gives the digits without their point, or none if the
//! bytes are not such a number.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Sign {
    pub leading: bool,
    /// It has a byte of its own, in place of half of a digit's.
    pub separate: bool,
}

fn is_negative(nibble: u8) -> Option<bool> {
    (nibble >= 0xA).then_some(matches!(nibble, 0xB | 0xD))
}

/// Digits of a number that may be too long for a `u64`, which is quicker.
#[derive(Default)]
struct Digits {
    high: i128,
    low: u64,
    in_low: u32,
}

impl Digits {
    #[inline]
    fn push(&mut self, digit: u8) -> Option<()> {
        if self.in_low == 18 {
            *self = Self { high: self.finish(false)?, low: 0, in_low: 0 };
        }
        self.low = self.low * 10 + u64::from(digit);
        self.in_low += 1;
        (digit <= 9).then_some(())
    }

    #[inline]
    fn finish(&self, negative: bool) -> Option<i128> {
        let magnitude = match self.high {
            0 => self.low.into(),
            high => high.checked_mul(10i128.pow(self.in_low))?.checked_add(self.low.into())?,
        };
        Some(if negative { -magnitude } else { magnitude })
    }
}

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

/// Blanks ahead of the first digit count as zeros.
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
        bytes = &bytes[bytes.iter().take_while(|&&byte| byte == space).count()..];
    }
    if bytes.is_empty() && digit.is_none() {
        return None;
    }
    let mut digits = Digits::default();

    first.map_or(Some(()), |digit| digits.push(digit))?;
    bytes.iter().try_for_each(|byte| digits.push(byte.wrapping_sub(zero)))?;
    last.map_or(Some(()), |digit| digits.push(digit))?;
    digits.finish(negative)
}

/// A signed digit in a copy of the file that was converted to ASCII as if it were text.
fn overpunched(byte: u8) -> Option<(bool, u8)> {
    match byte {
        b'0'..=b'9' => Some((false, byte - b'0')),
        b'A'..=b'I' => Some((false, byte - b'A' + 1)),
        b'J'..=b'R' => Some((true, byte - b'J' + 1)),
        b'{' | b'}' => Some((byte == b'}', 0)),
        _ => None,
    }
}

/// Big-endian, and in two's complement if signed.
pub fn binary(bytes: &[u8], signed: bool) -> Option<i128> {
    let negative = signed && *bytes.first()? >= 0x80;
    let number = bytes.iter().fold(-i128::from(negative), |sum, &byte| sum << 8 | i128::from(byte));
    (bytes.len() <= 16 && negative == (number < 0)).then_some(number)
}

/// IBM's hexadecimal float: a sign, a power of 16 with a bias of 64, and a fraction.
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
        fn numbers_come_back(number in -LIMIT..LIMIT, shift in 0..125u32, leading: bool) {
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
        fn only_digits_and_a_sign_are_packed(bytes in vec(prop_oneof![0..10u8, any::<u8>()], 0..5)) {
            let text: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            let digits = text.strip_suffix(char::is_alphabetic).and_then(|d| d.parse::<i128>().ok());
            prop_assert_eq!(packed(&bytes).map(i128::abs), digits);
        }

        #[test]
        fn no_bytes_panic(bytes in vec(any::<u8>(), 0..45), leading: bool, separate: bool, ebcdic: bool) {
            let read = [zoned(&bytes, Sign { leading, separate }, ebcdic), packed(&bytes), binary(&bytes, leading)];
            prop_assert!(!bytes.is_empty() || read[..2] == [None, None]);
        }
    }

    #[test]
    fn edges() {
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
