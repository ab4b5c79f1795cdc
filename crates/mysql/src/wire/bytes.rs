//! The field types that are particular to MySQL's protocol.

use waybill_database::net::Bytes;

/// Each method takes a field off the front of a packet or an event.
pub trait MysqlFields<'a> {
    /// A length-encoded integer.
    fn lenenc_int(&mut self) -> Option<usize>;

    /// Bytes that follow their length, which is a length-encoded integer.
    fn lenenc_bytes(&mut self) -> Option<&'a [u8]>;

    /// Bytes that follow their length, which is a little-endian integer of `width` bytes.
    fn prefixed(&mut self, width: usize) -> Option<&'a [u8]>;

    /// The bytes before the next zero byte. Some servers leave the zero out at the packet's end.
    fn terminated(&mut self) -> &'a [u8];
}

impl<'a> MysqlFields<'a> for Bytes<'a> {
    #[inline]
    fn lenenc_int(&mut self) -> Option<usize> {
        match self.u8()? {
            small @ ..=250 => Some(small.into()),
            252 => self.u16_le().map(usize::from),
            253 => self.uint_le(3)?.try_into().ok(),
            254 => self.uint_le(8)?.try_into().ok(),
            _ => None,
        }
    }

    #[inline]
    fn lenenc_bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.lenenc_int()?;
        self.take(length)
    }

    #[inline]
    fn prefixed(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.uint_le(width)?.try_into().ok()?;
        self.take(length)
    }

    fn terminated(&mut self) -> &'a [u8] {
        self.c_bytes().unwrap_or_else(|| std::mem::take(&mut self.0))
    }
}

/// Tests a bit of a bitmap in which each byte starts with its lowest bit.
#[inline]
pub fn is_set(bitmap: &[u8], bit: usize) -> bool {
    bitmap.get(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
}
