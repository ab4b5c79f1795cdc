//! A socket's receive buffer. Messages are parsed in place, without copying.

use std::ops::Range;

use waybill_core::Result;

use super::Socket;

const BUFFER_BYTES: usize = 256 << 10;

/// The bytes that have been received, and which of them are still unread.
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

    /// The last `count` bytes that were consumed. They stay available until the next `fill`.
    #[inline]
    pub fn consumed(&self, count: usize) -> &[u8] {
        &self.buffer[self.unread.start - count..self.unread.start]
    }

    /// Reads from the socket once, with a short timeout, and returns whether anything arrived.
    /// `needed` is the size of the message being received, so that the buffer can grow to hold it.
    pub fn fill(&mut self, socket: &mut Socket, needed: usize) -> Result<bool> {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        // The buffer grows for a large row as the row arrives, and shrinks afterwards.
        let size = needed
            .min(self.unread.end * 2)
            .max(self.unread.end + BUFFER_BYTES / 2)
            .max(BUFFER_BYTES);
        if self.buffer.is_empty() {
            // A zeroed allocation's pages cost nothing until they are used.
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
