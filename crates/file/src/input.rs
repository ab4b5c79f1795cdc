//! Reading a file from a position, and noticing when it is no longer the same file.
//!
//! A name or an inode says little: files are copied, restored and rewritten in place. So a file is
//! the same if it starts with the bytes that were read, which a running checksum tells.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crc32fast::Hasher;
use waybill_core::{Error, RecordLocation, Result, Stop, Unit};

use crate::mark::{Mark, Point};

const READ_BYTES: usize = 256 << 10;
/// So much is read again after each read, to see that it has not changed.
const RECENT_BYTES: usize = 1024;

/// A buffered stretch of a file.
#[derive(Default)]
pub struct Window {
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
    /// Of the first unread byte.
    pub at: Point,
    limit: u64,
}

impl Window {
    pub fn seek(&mut self, at: Point, limit: u64) {
        (self.unread, self.at, self.limit) = (0..0, at, limit);
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.unread.clone()]
    }

    /// Passes one line or record.
    pub fn consume(&mut self, length: usize) {
        self.unread.start += length;
        self.at = Point { offset: self.at.offset + length as u64, count: self.at.count + 1 };
    }

    /// Whether it has been read up to its limit.
    pub fn is_done(&self) -> bool {
        self.read_to() >= self.limit
    }

    fn read_to(&self) -> u64 {
        self.at.offset + self.unread.len() as u64
    }

    /// Returns whether there was more.
    fn fill(&mut self, file: &File) -> io::Result<bool> {
        let held = self.unread.len();
        let wanted = self.limit.saturating_sub(self.read_to()).min(READ_BYTES.max(held) as u64);
        self.buffer.copy_within(self.unread.clone(), 0);
        self.buffer.resize(held + wanted as usize, 0);
        let count = file.read_at(&mut self.buffer[held..], self.at.offset + held as u64)?;
        self.unread = 0..held + count;
        Ok(count > 0)
    }
}

pub struct Input {
    path: PathBuf,
    pub name: Arc<str>,
    file: File,
    pub window: Window,
    /// The last bytes read.
    recent: Vec<u8>,
    checksum: Hasher,
    /// Past `window.at` while the open transactions of a journal are found again.
    checked_to: u64,
}

impl Input {
    pub fn open(path: &Path, mark: &Mark, stop: &Stop) -> Result<Self> {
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
        input.window.limit = mark.end.offset;
        while input.fill()? {
            stop.check()?;
            input.consume(input.window.unread.len());
        }
        if input.checked_to < mark.end.offset || input.mark().checksum != mark.checksum {
            return Err(input.changed(mark.end.offset));
        }
        if mark.oldest_open.is_some() {
            input.recent.clear();
        }
        input.window.seek(mark.oldest_open.unwrap_or(mark.end), u64::MAX);
        Ok(input)
    }

    /// Nothing past this offset is read.
    pub fn end_at(&mut self, limit: u64) {
        self.window.limit = limit;
    }

    pub fn size(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(|error| unreadable(&self.name, &error))?.len())
    }

    /// The file's first bytes, as far as it has them.
    pub fn opening(&self) -> Result<Vec<u8>> {
        let mut window = Window { limit: 3, ..Window::default() };
        self.fill_other(&mut window).map(|_| window.unread().into())
    }

    pub fn fill_other(&self, window: &mut Window) -> Result<bool> {
        window.fill(&self.file).map_err(|error| unreadable(&self.name, &error))
    }

    /// Returns whether there was more.
    pub fn fill(&mut self) -> Result<bool> {
        let (read_to, held) = (self.window.read_to(), self.window.unread.len());
        let found = self.window.fill(&self.file).map_err(|error| unreadable(&self.name, &error))?;
        let mut again = vec![0; self.recent.len()];
        let start = read_to - again.len() as u64;
        if self.file.read_exact_at(&mut again, start).is_err() || again != self.recent {
            return Err(self.changed(read_to));
        }
        let new = &self.window.unread()[held..];
        self.recent.extend(&new[new.len().saturating_sub(RECENT_BYTES)..]);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_BYTES));
        Ok(found)
    }

    /// Passes one line or record.
    pub fn consume(&mut self, length: usize) {
        let checked = self.checked_to.saturating_sub(self.window.at.offset).min(length as u64);
        self.checksum.update(&self.window.unread()[checked as usize..length]);
        self.window.consume(length);
        self.checked_to = self.checked_to.max(self.window.at.offset);
    }

    /// Whether what comes next was read by an earlier run too.
    pub fn is_rereading(&self) -> bool {
        self.window.at.offset < self.checked_to
    }

    pub fn mark(&self) -> Mark {
        Mark { end: self.window.at, checksum: self.checksum.clone().finalize(), ..Mark::default() }
    }

    pub fn location(&self, unit: Unit, at: Point) -> RecordLocation {
        RecordLocation { name: self.name.clone(), unit, number: at.count + 1, offset: at.offset }
    }

    /// Goes on in the file that has the name now, if that is another one with the same start.
    pub fn follow_name(&mut self, stop: &Stop) -> Result<()> {
        let identity = |metadata: io::Result<std::fs::Metadata>| {
            metadata
                .map(|found| (found.dev(), found.ino()))
                .map_err(|error| unreadable(&self.name, &error))
        };
        // An editor may take the name away for a moment.
        if self.path.exists()
            && identity(std::fs::metadata(&self.path))? != identity(self.file.metadata())?
        {
            *self = Self::open(&self.path, &self.mark(), stop)?;
        }
        Ok(())
    }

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
        .fix("correct its path, which starts at the folder of the file that names it")
}
