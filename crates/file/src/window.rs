//! A read buffer over a range of a file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::checkpoint::FilePosition;

const READ_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Window {
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
    /// The position of the first unread byte.
    pub at: FilePosition,
    /// The offset at which reading ends.
    pub limit: u64,
}

impl Window {
    /// Discards the buffered bytes, and moves to the range from `at` to `limit`.
    pub fn seek(&mut self, at: FilePosition, limit: u64) {
        self.unread = 0..0;
        self.at = at;
        self.limit = limit;
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.unread.clone()]
    }

    /// Advances past one line or record of `length` bytes.
    pub fn consume(&mut self, length: usize) {
        self.skip(length);
        self.at.count += 1;
    }

    /// Advances past bytes that are no line or record.
    pub fn skip(&mut self, length: usize) {
        self.unread.start += length;
        self.at.offset += length as u64;
    }

    /// Whether the file has been read into the buffer up to the limit.
    pub fn is_done(&self) -> bool {
        self.read_to() >= self.limit
    }

    pub fn read_to(&self) -> u64 {
        self.at.offset + self.unread.len() as u64
    }

    /// Reads more of the file into the buffer. Returns whether any bytes were read. The file's
    /// first byte has the offset `start`.
    pub fn fill(&mut self, file: &File, start: u64) -> io::Result<bool> {
        let buffered = self.unread.len();
        let wanted = self.limit.saturating_sub(self.read_to()).min(READ_BYTES.max(buffered) as u64);
        self.buffer.copy_within(self.unread.clone(), 0);
        self.buffer.resize(buffered + wanted as usize, 0);
        let count =
            file.read_at(&mut self.buffer[buffered..], self.at.offset - start + buffered as u64)?;
        self.unread = 0..buffered + count;
        Ok(count > 0)
    }
}
