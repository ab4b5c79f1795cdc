//! The events of one transaction, kept until it commits: in memory, then on disk.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use waybill_core::{Error, Result};

use super::event::Event;
use crate::wire::{Bytes, MysqlFields};

const MAX_IN_MEMORY: usize = 1 << 20;

/// Each event is its kind, its position and the length of its body, and then that body.
#[derive(Default)]
pub struct Held {
    /// The earlier events, and the length of each piece of them.
    file: Option<File>,
    pieces: Vec<usize>,
    on_disk: u64,
    newest: Vec<u8>,
}

impl Held {
    /// A point to go back to.
    pub fn end(&self) -> u64 {
        self.on_disk + self.newest.len() as u64
    }

    pub fn push(&mut self, Event { kind, start, body, .. }: Event<'_>) -> Result<()> {
        if self.newest.len() >= MAX_IN_MEMORY {
            self.spill().map_err(Error::no_room)?;
        }
        self.newest.push(kind);
        self.newest
            .extend(start.to_le_bytes().into_iter().chain((body.0.len() as u32).to_le_bytes()));
        self.newest.extend_from_slice(body.0);
        Ok(())
    }

    /// For a long wait among many.
    pub fn shrink(&mut self) -> Result<()> {
        if self.newest.len() > MAX_IN_MEMORY / 64 {
            self.spill().map_err(Error::no_room)?;
        }
        self.newest.shrink_to_fit();
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.write_all_at(&self.newest, self.on_disk)?;
        self.on_disk += self.newest.len() as u64;
        self.pieces.push(self.newest.len());
        self.newest.clear();
        Ok(())
    }

    pub fn go_back(&mut self, end: u64) {
        self.newest.truncate(end.saturating_sub(self.on_disk) as usize);
        while self.on_disk > end
            && let Some(last) = self.pieces.pop()
        {
            let start = self.on_disk - last as u64;
            self.on_disk = start.max(end);
            self.pieces.extend((end > start).then(|| (end - start) as usize));
        }
    }

    pub fn replay(self) -> Replay {
        Replay {
            file: self.file,
            pieces: self.pieces.into_iter(),
            read: 0,
            newest: Some(self.newest),
            piece: Vec::new(),
            at: 0,
        }
    }
}

pub struct Replay {
    file: Option<File>,
    pieces: std::vec::IntoIter<usize>,
    read: u64,
    newest: Option<Vec<u8>>,
    piece: Vec<u8>,
    at: usize,
}

impl Replay {
    /// An event's kind, position and body.
    pub fn next(&mut self) -> Result<Option<(u8, u32, Bytes<'_>)>> {
        if self.at == self.piece.len() {
            self.at = 0;
            if let Some((file, length)) = self.file.as_ref().zip(self.pieces.next()) {
                self.piece.resize(length, 0);
                file.read_exact_at(&mut self.piece, self.read).map_err(Error::no_room)?;
                self.read += length as u64;
            } else {
                self.piece = self.newest.take().unwrap_or_default();
            }
        }
        let mut rest = Bytes(&self.piece[self.at..]);
        let event = (|| Some((rest.u8()?, rest.u32_le()?, Bytes(rest.prefixed(4)?))))();
        self.at = self.piece.len() - rest.0.len();
        Ok(event)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(40))]

        #[test]
        fn what_is_not_taken_back_comes_back(steps in proptest::collection::vec((0..700_000usize, any::<proptest::sample::Index>(), 0..5), 0..16)) {
            let (mut held, mut kept) = (Held::default(), Vec::<(u64, u32, Vec<u8>)>::new());
            for (start, (length, back, choice)) in (0..).zip(steps) {
                if choice == 0 && !kept.is_empty() {
                    let count = back.index(kept.len());
                    held.go_back(kept.drain(count..).next().map_or(0, |(end, ..)| end));
                }
                kept.push((held.end(), start, vec![start as u8; length]));
                let body = Bytes(&kept[kept.len() - 1].2);
                held.push(Event { kind: 1, seconds: 0, server_id: 0, start, end: 0, is_ignorable: false, body }).unwrap();
            }
            let mut replay = held.replay();
            for (_, start, body) in kept {
                prop_assert!(replay.next().unwrap().is_some_and(|found| found.1 == start && found.2.0 == body));
            }
            prop_assert!(replay.next().unwrap().is_none());
        }
    }
}
