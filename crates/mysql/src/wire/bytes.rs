//! Little-endian fields, read off the front of a packet or an event.

#[derive(Debug, Clone, Copy, Default)]
pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    #[inline]
    pub fn u8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// Of up to eight bytes.
    #[inline]
    pub fn uint(&mut self, width: usize) -> Option<u64> {
        Some(self.take(width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    #[inline]
    pub fn big_endian(&mut self, width: usize) -> Option<u64> {
        Some(self.take(width)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    /// The protocol's length-encoded integer.
    #[inline]
    pub fn count(&mut self) -> Option<usize> {
        match self.u8()? {
            small @ ..=250 => Some(small.into()),
            252 => self.u16().map(usize::from),
            253 => self.uint(3)?.try_into().ok(),
            254 => self.uint(8)?.try_into().ok(),
            _ => None,
        }
    }

    /// Bytes that follow their [`Bytes::count`].
    #[inline]
    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let length = self.count()?;
        self.take(length)
    }

    /// Bytes that follow a length of this width.
    #[inline]
    pub fn prefixed(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.uint(width)?.try_into().ok()?;
        self.take(length)
    }

    /// Up to a zero byte, or the end.
    pub fn terminated(&mut self) -> &'a [u8] {
        let text = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        self.0 = self.0.get(text.len() + 1..).unwrap_or_default();
        text
    }
}

/// In a bitmap whose first bit is the lowest.
#[inline]
pub fn is_set(bitmap: &[u8], bit: usize) -> bool {
    bitmap.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
}
