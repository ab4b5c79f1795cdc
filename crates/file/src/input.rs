//! Reading a file from a position, on through its rotations, and noticing when it is no longer the
//! same file.
//!
//! Neither a name nor an inode identifies a file's contents: files are copied, restored and
//! rewritten in place. So a file counts as the same if it starts with the bytes that were read,
//! which a running checksum verifies.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crc32fast::Hasher;
use waybill_core::{Error, RecordLocation, Result, Stop, Unit};

use crate::checkpoint::{Contents, FileCheckpoint, FilePosition};
use crate::rotation::{self, identity};
use crate::window::Window;

/// This many of the latest bytes are read again after each read, to detect a file that was
/// rewritten.
const RECENT_BYTES: usize = 1024;
/// How often the folder is listed, while the path's new file is empty.
const LIST_INTERVAL: Duration = Duration::from_secs(1);

/// One of the files that the path has named. Its offsets follow those of the file before it.
struct Part {
    file: File,
    /// The end is `u64::MAX` until the writer has moved on to the next file.
    offsets: Range<u64>,
}

/// An open file, with a checksum of everything consumed from it.
pub struct Input {
    path: PathBuf,
    /// The path, as messages show it.
    pub name: Arc<str>,
    follows_rotation: bool,
    /// From the oldest file that is still needed to the newest that is known. It is never empty.
    parts: VecDeque<Part>,
    /// The index of the part that the window is in.
    current: usize,
    pub window: Window,
    limit: u64,
    /// The last bytes read.
    recent: Vec<u8>,
    checksum: Hasher,
    /// The offsets that `checksum` covers. They end past `window.at` while a journal's open
    /// transactions are being read again after a restart.
    checked: Range<u64>,
    /// The parts before those offsets.
    earlier: Option<Arc<[Contents]>>,
    next_listing: Instant,
    /// The first bytes of the newest file, which may be rotated by copying before its turn comes.
    newest_begins: Vec<u8>,
}

impl Input {
    /// Opens the file to resume from `checkpoint`. Fails unless it, or with `follows_rotation` one of
    /// its rotated files, starts with the bytes that were read.
    pub fn open(
        path: &Path,
        checkpoint: &FileCheckpoint,
        follows_rotation: bool,
        stop: &Stop,
    ) -> Result<Self> {
        let FileCheckpoint { start, end, checksum, .. } = *checkpoint;
        let mut input = Self {
            path: path.into(),
            name: path.display().to_string().into(),
            follows_rotation,
            parts: VecDeque::new(),
            current: 0,
            window: Window::default(),
            limit: u64::MAX,
            recent: Vec::new(),
            checksum: Hasher::new_with_initial(checksum),
            checked: start..end.offset,
            earlier: checkpoint.earlier.clone(),
            next_listing: Instant::now(),
            newest_begins: Vec::new(),
        };
        for contents in checkpoint.earlier.as_deref().unwrap_or_default() {
            let file = input.find(contents, stop)?;
            input.parts.push_back(Part { file, offsets: contents.start..contents.end });
        }
        let file = input.find(&Contents { start, end: end.offset, checksum }, stop)?;
        input.parts.push_back(Part { file, offsets: start..u64::MAX });
        let at = checkpoint.oldest_open.unwrap_or(end);
        input.current =
            input.parts.iter().position(|it| it.offsets.end > at.offset).unwrap_or_default();
        input.window.seek(at, u64::MAX);
        let Part { file, offsets } = &input.parts[input.current];
        input.recent =
            vec![0; at.offset.saturating_sub(offsets.start).min(RECENT_BYTES as u64) as usize];
        let before = at.offset.saturating_sub(offsets.start + input.recent.len() as u64);
        file.read_exact_at(&mut input.recent, before)
            .map_err(|error| unreadable(&input.name, &error))?;
        while follows_rotation && input.add_later_files()?.is_none() {
            stop.check()?;
        }
        Ok(input)
    }

    /// Opens the file that starts with `contents`: the path's own, or else a rotated one.
    fn find(&self, contents: &Contents, stop: &Stop) -> Result<File> {
        let length = contents.end.saturating_sub(contents.start);
        let own = open_regular(&self.path);
        let size = own.as_ref().ok().and_then(|file| file.metadata().ok()).map(|it| it.len());
        let own = match own {
            Ok(file) if self.starts_with(&file, contents, stop)? => return Ok(file),
            other => other,
        };
        if self.follows_rotation && length > 0 {
            let rotated = rotation::list(&self.path).unwrap_or_default();
            for rotated in rotated.iter().rev().filter(|it| !it.is_compressed) {
                if let Ok(file) = File::open(&rotated.path)
                    && self.starts_with(&file, contents, stop)?
                {
                    return Ok(file);
                }
            }
        }
        Err(own.err().unwrap_or_else(|| self.changed(size, length)))
    }

    fn starts_with(&self, file: &File, contents: &Contents, stop: &Stop) -> Result<bool> {
        let (mut window, mut checksum) = (Window::default(), Hasher::new());
        window.limit = contents.end.saturating_sub(contents.start);
        let is_long_enough = self.metadata(file)?.len() >= window.limit;
        while is_long_enough
            && window.fill(file, 0).map_err(|error| unreadable(&self.name, &error))?
        {
            stop.check()?;
            checksum.update(window.unread());
            window.skip(window.unread().len());
        }
        Ok(window.is_done() && checksum.finalize() == contents.checksum)
    }

    fn metadata(&self, file: &File) -> Result<fs::Metadata> {
        file.metadata().map_err(|error| unreadable(&self.name, &error))
    }

    fn newest(&self) -> &Part {
        &self.parts[self.parts.len() - 1]
    }

    /// Adds the files that have followed the newest known one, and returns whether that one was
    /// rotated. `None` if files were renamed meanwhile, so that one may have been missed.
    fn add_later_files(&mut self) -> Result<Option<bool>> {
        let at_path = || fs::metadata(&self.path).ok().map(|it| identity(&it));
        let list = || {
            rotation::list(&self.path)
                .map_err(|error| unreadable(&format!("the folder of {}", self.name), &error))
        };
        let current = at_path();
        if current == Some(identity(&self.metadata(&self.newest().file)?)) {
            return Ok(Some(false));
        }
        let all = list()?;
        let open = |later: Vec<&rotation::Rotated>| {
            let paths = later.iter().map(|it| &it.path).chain(current.and(Some(&self.path)));
            paths.map(|path| open_regular(path)).collect::<Result<Vec<_>>>()
        };
        let files = rotation::after(&all, &self.metadata(&self.newest().file)?)
            .and_then(|later| later.map(open).transpose());
        let names = |all: &[rotation::Rotated]| {
            Vec::from_iter(all.iter().map(|it| (it.path.clone(), it.identity)))
        };
        if names(&list()?) != names(&all) || at_path() != current {
            return Ok(None);
        }
        let Some(files) = files? else { return Ok(Some(false)) };
        for file in files {
            // A writer goes on with a renamed file until it reopens the path.
            let first = first_bytes(&file);
            if !first.is_empty() {
                let start = self.size()?;
                let newest = self.parts.len() - 1;
                self.parts[newest].offsets.end = start;
                self.parts.push_back(Part { file, offsets: start..u64::MAX });
                self.newest_begins = first;
            }
        }
        Ok(Some(true))
    }

    /// Makes reading end at the offset `limit`.
    pub fn end_at(&mut self, limit: u64) {
        self.limit = limit;
    }

    /// The offset at which the newest file ends.
    pub fn size(&self) -> Result<u64> {
        Ok(self.newest().offsets.start + self.metadata(&self.newest().file)?.len())
    }

    fn part_at(&self, offset: u64) -> &Part {
        self.parts.iter().find(|it| it.offsets.end > offset).unwrap_or(self.newest())
    }

    /// The offsets of the file that holds `offset`.
    pub fn file_at(&self, offset: u64) -> Range<u64> {
        self.part_at(offset).offsets.clone()
    }

    /// Reads more into another window, which lies in one file. Returns whether any bytes were read.
    pub fn fill_other(&self, window: &mut Window) -> Result<bool> {
        let Part { file, offsets } = self.part_at(window.at.offset);
        window.fill(file, offsets.start).map_err(|error| unreadable(&self.name, &error))
    }

    /// Reads more, and returns whether there may be more to decode. If the latest bytes read before
    /// have changed, the file was rotated by copying, or else this fails.
    pub fn fill(&mut self, stop: &Stop) -> Result<bool> {
        if self.window.at.offset == self.parts[self.current].offsets.end {
            if !self.is_rereading()
                && !first_bytes(&self.newest().file).starts_with(&self.newest_begins)
            {
                return self.reopen(stop).map(|()| true);
            }
            self.enter_next_file();
        }
        let Part { file, offsets } = &self.parts[self.current];
        let (read_to, buffered) = (self.window.read_to(), self.window.unread().len());
        self.window.limit = self.limit.min(offsets.end);
        let found = self
            .window
            .fill(file, offsets.start)
            .map_err(|error| unreadable(&self.name, &error))?;
        let mut again = vec![0; self.recent.len()];
        let start = read_to - offsets.start - again.len() as u64;
        let is_short = !found && !self.window.is_done() && offsets.end < u64::MAX;
        if file.read_exact_at(&mut again, start).is_err() || again != self.recent || is_short {
            if !self.follows_rotation || self.is_rereading() {
                return Err(self.changed_at(read_to));
            }
            self.reopen(stop)?;
            return Ok(true);
        }
        let new = &self.window.unread()[buffered..];
        self.recent.extend(&new[new.len().saturating_sub(RECENT_BYTES)..]);
        self.recent.drain(..self.recent.len().saturating_sub(RECENT_BYTES));
        Ok(found || read_to == offsets.end)
    }

    fn enter_next_file(&mut self) {
        let FilePosition { offset, count } = self.window.at;
        self.current += 1;
        self.recent.clear();
        if offset >= self.checked.end && self.checked.start < offset {
            let checksum = std::mem::take(&mut self.checksum).finalize();
            let finished = Contents { start: self.checked.start, end: offset, checksum };
            let earlier = self.earlier.as_deref().unwrap_or_default().iter().copied();
            self.earlier = Some(earlier.chain([finished]).collect());
            self.checked = offset..offset;
        }
        tracing::info!(
            "{} was rotated; the next file begins with line {}, at byte offset {offset}",
            self.name,
            count + 1
        );
    }

    /// Closes the files that lie before both `offset` and the window.
    pub fn release_before(&mut self, offset: u64) {
        while self.current > 0 && self.parts[0].offsets.end <= offset.min(self.checked.start) {
            self.parts.pop_front();
            self.current -= 1;
            let start = self.parts[0].offsets.start;
            let needed =
                self.earlier.as_deref().unwrap_or_default().iter().filter(|it| it.start >= start);
            self.earlier = Some(Arc::<[_]>::from_iter(needed.copied())).filter(|it| !it.is_empty());
        }
    }

    /// Advances past one line or record of `length` bytes, and adds it to the checksum.
    pub fn consume(&mut self, length: usize) {
        self.skip(length);
        self.window.at.count += 1;
    }

    /// As [`Input::consume`], for bytes that are no line or record.
    pub fn skip(&mut self, length: usize) {
        let checked = self.checked.end.saturating_sub(self.window.at.offset).min(length as u64);
        self.checksum.update(&self.window.unread()[checked as usize..length]);
        self.window.skip(length);
        self.checked.end = self.checked.end.max(self.window.at.offset);
    }

    /// Whether the next line was already read before the checkpoint.
    pub fn is_rereading(&self) -> bool {
        self.window.at.offset < self.checked.end
    }

    /// A checkpoint at the current position, with none of the decoder's state.
    pub fn checkpoint(&self) -> FileCheckpoint {
        FileCheckpoint {
            end: self.window.at,
            checksum: self.checksum.clone().finalize(),
            start: self.checked.start,
            earlier: self.earlier.clone(),
            ..FileCheckpoint::default()
        }
    }

    pub fn location(&self, unit: Unit, at: FilePosition) -> RecordLocation {
        RecordLocation { name: self.name.clone(), unit, number: at.count + 1, offset: at.offset }
    }

    /// Goes on with the path if it now names another file: after the old one if that was rotated, and
    /// else in its place. It must then start with the bytes that were read.
    pub fn follow_path(&mut self, stop: &Stop) -> Result<()> {
        // An editor that saves by renaming may leave the path missing for a moment.
        let Ok(found) = fs::metadata(&self.path) else { return Ok(()) };
        let is_same = identity(&found) == identity(&self.metadata(&self.newest().file)?);
        if is_same || (found.len() == 0 && Instant::now() < self.next_listing) {
            return Ok(());
        }
        self.next_listing = Instant::now() + LIST_INTERVAL;
        if !self.follows_rotation || self.add_later_files()? == Some(false) {
            self.reopen(stop)?;
        }
        Ok(())
    }

    fn reopen(&mut self, stop: &Stop) -> Result<()> {
        let opened = Self::open(&self.path, &self.checkpoint(), self.follows_rotation, stop)?;
        *self = Self { limit: self.limit, ..opened };
        Ok(())
    }

    /// The error for a file whose bytes before `offset` are no longer the ones that were read.
    pub fn changed_at(&self, offset: u64) -> Error {
        let Part { file, offsets } = self.part_at(offset.saturating_sub(1));
        self.changed(file.metadata().ok().map(|it| it.len()), offset.saturating_sub(offsets.start))
    }

    fn changed(&self, size: Option<u64>, length: u64) -> Error {
        let what = match size {
            Some(size) if size < length => {
                format!("cut short or replaced: it has {size} bytes, and {length} were read")
            }
            _ => format!(
                "replaced or changed: its first {length} bytes are not those that were read"
            ),
        };
        let rotated = if self.follows_rotation {
            ", or beside it with a number or a date in its name, uncompressed"
        } else {
            ""
        };
        Error::stop(format!("{} has been {what}", self.name)).fix(format!(
            "put the old file back{rotated}; or, to deliver this one from its start, run `waybill reset`"
        ))
    }
}

fn first_bytes(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; RECENT_BYTES];
    // An error shows again when the file is read.
    let length = file.read_at(&mut bytes, 0).unwrap_or_default();
    bytes.truncate(length);
    bytes
}

fn open_regular(path: &Path) -> Result<File> {
    let name = path.display().to_string();
    // Opening a pipe would wait for its writer.
    if !fs::metadata(path).map_err(|error| unreadable(&name, &error))?.is_file() {
        return Err(Error::stop(format!(
            "{name} is not a regular file, so it cannot be read again after a restart"
        ))
        .fix("save the data in a file, and name that in `path`"));
    }
    File::open(path).map_err(|error| unreadable(&name, &error))
}

fn unreadable(name: &str, error: &io::Error) -> Error {
    Error::stop(format!("{name} cannot be read: {error}"))
        .fix("correct its path, which is relative to the folder of the file that names it")
}
