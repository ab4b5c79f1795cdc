//! A cursor over the bytes of a protocol message.

/// The unread bytes. Each method takes a field off the front, or returns None if too few are left.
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
    pub fn u16_be(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32_be(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn i32_be(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline]
    pub fn u64_be(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    pub fn u16_le(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    #[inline]
    pub fn u32_le(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    /// A big-endian integer of `width` bytes, which is at most eight.
    #[inline]
    pub fn uint_be(&mut self, width: usize) -> Option<u64> {
        Some(self.take(width)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    /// A little-endian integer of `width` bytes, which is at most eight.
    #[inline]
    pub fn uint_le(&mut self, width: usize) -> Option<u64> {
        Some(self.take(width)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
    }

    /// The bytes before the next zero byte. The zero byte is consumed too.
    pub fn c_bytes(&mut self) -> Option<&'a [u8]> {
        let bytes = std::ffi::CStr::from_bytes_until_nul(self.0).ok()?.to_bytes();
        self.take(bytes.len() + 1)?;
        Some(bytes)
    }

    /// As [`Bytes::c_bytes`], for UTF-8 text.
    pub fn c_str(&mut self) -> Option<&'a str> {
        str::from_utf8(self.c_bytes()?).ok()
    }
}
