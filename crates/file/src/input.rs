//! Reading a file from a position, and noticing when it is no longer the same file.
//!
//! Neither a name nor an inode identifies a file's contents: files are copied, restored and
//! rewritten in place. So a file counts as the same if it starts with the bytes that were read,
//! which a running checksum verifies.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crc32fast::Hasher;
use waybill_core::{Error, RecordLocation, Result, Stop, Unit};

use crate::checkpoint::{FileCheckpoint, FilePosition};

const READ_BYTES: usize = 256 << 10;
/// This many of the latest bytes are read again after each read, to detect a file that was
/// rewritten.
const RECENT_BYTES: usize = 1024;

/// A read buffer over a range of a file.
#[derive(Default)]
pub struct Window {
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
    /// The position of the first unread byte.
    pub at: FilePosition,
    /// The file offset at which reading ends.
    limit: u64,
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
        self.unread.start += length;
        self.at = FilePosition { offset: self.at.offset + length as u64, count: self.at.count + 1 };
    }

    /// Whether the file has been read into the buffer up to the limit.
    pub fn is_done(&self) -> bool {
        self.read_to() >= self.limit
    }

    fn read_to(&self) -> u64 {
        self.at.offset + self.unread.len() as u64
    }

    /// Reads more of the file into the buffer. Returns whether any bytes were read.
    fn fill(&mut self, file: &File) -> io::Result<bool> {
        let buffered = self.unread.len();
        let wanted = self.limit.saturating_sub(self.read_to()).min(READ_BYTES.max(buffered) as u64);
        self.buffer.copy_within(self.unread.clone(), 0);
        self.buffer.resize(buffered + wanted as usize, 0);
        let count = file.read_at(&mut self.buffer[buffered..], self.at.offset + buffered as u64)?;
        self.unread = 0..buffered + count;
        Ok(count > 0)
    }
}

/// An open file, with a checksum of everything consumed from it.
pub struct Input {
    path: PathBuf,
    /// The path, as messages show it.
    pub name: Arc<str>,
    file: File,
    pub window: Window,
    /// The last bytes read.
    recent: Vec<u8>,
    checksum: Hasher,
    /// The offset up to which `checksum` covers the file. It is past `window.at` while a journal's
    /// open transactions are being read again after a restart.
    checked_to: u64,
}

impl Input {
    /// Opens the file to resume from `checkpoint`. Fails unless it still starts with the bytes that
    /// were read.
    pub fn open(path: &Path, checkpoint: &FileCheckpoint, stop: &Stop) -> Result<Self> {
        let name: Arc<str> = path.display().to_string().into();
        // Opening a pipe would wait for its writer.
        if !std::fs::metadata(path).map_err(|error| unreadable(&name, &error))?.is_file() {
            return Err(Error::stop(format!(
                "{name} is not a regular file, so it cannot be read again after a restart"
            ))
            .fix("save the data in a file, and name that in `path`"));
        }
        let mut input = Self {
            path: path.into(),
            file: File::open(path).map_err(|error| unreadable(&name, &error))?,
            name,
            window: Window::default(),
            recent: Vec::new(),
            checksum: Hasher::new(),
            checked_to: 0,
        };
        input.window.limit = checkpoint.end.offset;
        while input.fill()? {
            stop.check()?;
            input.consume(input.window.unread.len());
        }
        if input.checked_to < checkpoint.end.offset
            || input.checkpoint().checksum != checkpoint.checksum
        {
            return Err(input.changed(checkpoint.end.offset));
        }
        if checkpoint.oldest_open.is_some() {
            input.recent.clear();
        }
        input.window.seek(checkpoint.oldest_open.unwrap_or(checkpoint.end), u64::MAX);
        Ok(input)
    }

    /// Makes reading end at the offset `limit`.
    pub fn end_at(&mut self, limit: u64) {
        self.window.limit = limit;
    }

    pub fn size(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(|error| unreadable(&self.name, &error))?.len())
    }

    /// The file's first three bytes, or fewer if it is shorter, from which its encoding is
    /// detected.
    pub fn first_bytes(&self) -> Result<Vec<u8>> {
        let mut window = Window { limit: 3, ..Window::default() };
        self.fill_other(&mut window).map(|_| window.unread().into())
    }

    /// Reads more of this file into another window. Returns whether any bytes were read.
    pub fn fill_other(&self, window: &mut Window) -> Result<bool> {
        window.fill(&self.file).map_err(|error| unreadable(&self.name, &error))
    }

    /// Reads more of the file, and fails if the latest bytes read before have changed. Returns
    /// whether any new bytes were read.
    pub fn fill(&mut self) -> Result<bool> {
        let read_to = self.window.read_to();
        let buffered = self.window.unread.len();
        let found = self.window.fill(&self.file).map_err(|error| unreadable(&self.name, &error))?;
        let mut again = vec![0; self.recent.len()];
        let start = read_to - again.len() as u64;
        if self.file.read_exact_at(&mut again, start).is_err() || again != self.recent {
            return Err(self.changed(read_to));
        }
        let new = &self.window.unread()[buffered..];
        self.recent.extend(&new[new.len().saturating_sub(RECENT_BYTES)..]);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_BYTES));
        Ok(found)
    }

    /// Advances past one line or record of `length` bytes, and adds it to the checksum.
    pub fn consume(&mut self, length: usize) {
        let checked = self.checked_to.saturating_sub(self.window.at.offset).min(length as u64);
        self.checksum.update(&self.window.unread()[checked as usize..length]);
        self.window.consume(length);
        self.checked_to = self.checked_to.max(self.window.at.offset);
    }

    /// Whether the next line was already read before the checkpoint.
    pub fn is_rereading(&self) -> bool {
        self.window.at.offset < self.checked_to
    }

    /// A checkpoint at the current position, with none of the decoder's state.
    pub fn checkpoint(&self) -> FileCheckpoint {
        FileCheckpoint {
            end: self.window.at,
            checksum: self.checksum.clone().finalize(),
            ..FileCheckpoint::default()
        }
    }

    pub fn location(&self, unit: Unit, at: FilePosition) -> RecordLocation {
        RecordLocation { name: self.name.clone(), unit, number: at.count + 1, offset: at.offset }
    }

    /// Reopens the path if it now names another file. Fails unless that file starts with the bytes
    /// that were read.
    pub fn reopen_if_replaced(&mut self, stop: &Stop) -> Result<()> {
        let identity = |metadata: io::Result<std::fs::Metadata>| {
            metadata
                .map(|found| (found.dev(), found.ino()))
                .map_err(|error| unreadable(&self.name, &error))
        };
        // An editor that saves by renaming may leave the path missing for a moment.
        if self.path.exists()
            && identity(std::fs::metadata(&self.path))? != identity(self.file.metadata())?
        {
            *self = Self::open(&self.path, &self.checkpoint(), stop)?;
        }
        Ok(())
    }

    /// The error for a file whose first `read_to` bytes are no longer the ones that were read.
    pub fn changed(&self, read_to: u64) -> Error {
        let what = match self.size() {
            Ok(size) if size < read_to => {
                format!("cut short or replaced: it has {size} bytes, and {read_to} were read")
            }
            _ => format!(
                "replaced or changed: its first {read_to} bytes are not those that were read"
            ),
        };
        Error::stop(format!("{} has been {what}", self.name)).fix(
            "put the old file back; or, to deliver this one from its start, run `waybill reset`",
        )
    }
}

fn unreadable(name: &str, error: &io::Error) -> Error {
    Error::stop(format!("{name} cannot be read: {error}"))
        .fix("correct its path, which is relative to the folder of the file that names it")
}
