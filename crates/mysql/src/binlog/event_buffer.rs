//! Buffers the events of one transaction until it commits: in memory, and then in a temporary file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use waybill_core::{Error, Result};

use super::event::Event;
use crate::wire::{Bytes, MysqlFields};

/// The buffer is spilled to disk once it has this many bytes in memory.
const MAX_IN_MEMORY: usize = 1 << 20;

/// A transaction's events. Each is stored as its type, its binlog offset, its body's length and its
/// body.
#[derive(Default)]
pub struct EventBuffer {
    /// The events that were spilled.
    file: Option<File>,
    /// The length of each chunk in `file`. A chunk holds whole events.
    chunks: Vec<usize>,
    /// The sum of the chunks' lengths.
    on_disk: u64,
    /// The events that follow the spilled ones.
    in_memory: Vec<u8>,
}

impl EventBuffer {
    /// The offset after the last event, for a later [`Self::truncate`].
    pub fn end(&self) -> u64 {
        self.on_disk + self.in_memory.len() as u64
    }

    pub fn push(&mut self, Event { kind, start, body, .. }: Event<'_>) -> Result<()> {
        if self.in_memory.len() >= MAX_IN_MEMORY {
            self.spill().map_err(Error::temp_file)?;
        }
        self.in_memory.push(kind);
        self.in_memory
            .extend(start.to_le_bytes().into_iter().chain((body.0.len() as u32).to_le_bytes()));
        self.in_memory.extend_from_slice(body.0);
        Ok(())
    }

    /// Frees memory, for a prepared transaction that may wait long among many others.
    pub fn shrink(&mut self) -> Result<()> {
        if self.in_memory.len() > MAX_IN_MEMORY / 64 {
            self.spill().map_err(Error::temp_file)?;
        }
        self.in_memory.shrink_to_fit();
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all_at(&self.in_memory, self.on_disk)?;
        self.on_disk += self.in_memory.len() as u64;
        self.chunks.push(self.in_memory.len());
        self.in_memory.clear();
        Ok(())
    }

    /// Discards the events after `end`, which came from [`Self::end`].
    pub fn truncate(&mut self, end: u64) {
        self.in_memory.truncate(end.saturating_sub(self.on_disk) as usize);
        while self.on_disk > end
            && let Some(last) = self.chunks.pop()
        {
            let start = self.on_disk - last as u64;
            self.on_disk = start.max(end);
            if end > start {
                self.chunks.push((end - start) as usize);
            }
        }
    }

    pub fn replay(self) -> Replay {
        Replay {
            file: self.file,
            chunks: self.chunks.into_iter(),
            read: 0,
            in_memory: Some(self.in_memory),
            chunk: Vec::new(),
            at: 0,
        }
    }
}

/// Reads buffered events back in order, one chunk at a time.
pub struct Replay {
    file: Option<File>,
    chunks: std::vec::IntoIter<usize>,
    /// The offset in `file` of the next chunk.
    read: u64,
    in_memory: Option<Vec<u8>>,
    chunk: Vec<u8>,
    /// The offset in the current chunk of the next event.
    at: usize,
}

impl Replay {
    /// Returns the next event's type, binlog offset and body.
    pub fn next(&mut self) -> Result<Option<(u8, u32, Bytes<'_>)>> {
        if self.at == self.chunk.len() {
            self.at = 0;
            if let Some((file, length)) = self.file.as_ref().zip(self.chunks.next()) {
                self.chunk.resize(length, 0);
                file.read_exact_at(&mut self.chunk, self.read).map_err(Error::temp_file)?;
                self.read += length as u64;
            } else {
                self.chunk = self.in_memory.take().unwrap_or_default();
            }
        }
        let mut rest = Bytes(&self.chunk[self.at..]);
        let event = (|| Some((rest.u8()?, rest.u32_le()?, Bytes(rest.prefixed(4)?))))();
        self.at = self.chunk.len() - rest.0.len();
        Ok(event)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(40))]

        #[test]
        fn replay_returns_the_events_that_were_not_truncated(
            steps in vec((0..700_000usize, any::<Index>(), 0..5), 0..16),
        ) {
            let mut buffer = EventBuffer::default();
            let mut kept = Vec::<(u64, u32, Vec<u8>)>::new();
            for (start, (length, back, choice)) in (0..).zip(steps) {
                if choice == 0 && !kept.is_empty() {
                    let count = back.index(kept.len());
                    buffer.truncate(kept.drain(count..).next().map_or(0, |(end, ..)| end));
                }
                kept.push((buffer.end(), start, vec![start as u8; length]));
                let event = Event {
                    kind: 1,
                    seconds: 0,
                    server_id: 0,
                    start,
                    end: 0,
                    is_ignorable: false,
                    body: Bytes(&kept[kept.len() - 1].2),
                };
                buffer.push(event).unwrap();
            }
            let mut replay = buffer.replay();
            for (_, start, body) in kept {
                let found = replay.next().unwrap();
                prop_assert!(found.is_some_and(|found| found.1 == start && found.2.0 == body));
            }
            prop_assert!(replay.next().unwrap().is_none());
        }
    }
}
