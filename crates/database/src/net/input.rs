//! What has arrived on a socket. Messages are read where they lie.

use std::ops::Range;

use waybill_core::Result;

use super::Socket;

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Input {
    buffer: Vec<u8>,
    unread: Range<usize>,
}

impl Input {
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.unread.clone()]
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.unread.start += count;
    }

    /// The last bytes that were consumed, until the next `fill`.
    #[inline]
    pub fn consumed(&self, count: usize) -> &[u8] {
        &self.buffer[self.unread.start - count..self.unread.start]
    }

    /// Reads once, waiting a moment, towards a message of `needed` bytes. Returns whether anything
    /// arrived.
    pub fn fill(&mut self, socket: &mut Socket, needed: usize) -> Result<bool> {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        // Grown for a large row as it arrives, and given back afterwards.
        let size = needed
            .min(self.unread.end * 2)
            .max(self.unread.end + BUFFER_BYTES / 2)
            .max(BUFFER_BYTES);
        if self.buffer.is_empty() {
            // Its pages cost nothing until they are used.
            self.buffer = vec![0; size];
        } else if size > self.buffer.len() || size < self.buffer.len() / 8 {
            self.buffer.resize(size, 0);
            self.buffer.shrink_to_fit();
        }
        let count = socket.receive(&mut self.buffer[self.unread.end..])?;
        self.unread.end += count;
        Ok(count > 0)
    }
}
