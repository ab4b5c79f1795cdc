//! Holds each source transaction until its commit arrives: in memory, then on disk.

use std::mem::take;
use std::sync::Arc;

use waybill_core::{BufferMark, Error, MessageBuffer, Position, Result};

use crate::chunk::{Chunk, Large};
use crate::metrics::Tally;
use crate::queue::Queue;

/// A source transaction that grows past this goes to disk, and is committed alone.
const SPILL_BYTES: usize = 8 << 20;
const PIECE_BYTES: usize = 512 << 10;

pub struct Spool<'a> {
    queue: &'a Queue,
    /// Whole transactions, then the open one.
    pub buffer: MessageBuffer,
    /// What the open transaction holds so far.
    pub open: Tally,
    large: Option<Large>,
    whole: Option<Whole>,
    /// A transaction that an earlier run split. It must reach the writer alone, whatever its size.
    split: Option<String>,
}

struct Whole {
    end: BufferMark,
    position: Arc<dyn Position>,
    tally: Tally,
}

impl<'a> Spool<'a> {
    pub fn new(queue: &'a Queue, split: Option<String>) -> Self {
        let (buffer, open) = Default::default();
        Self { queue, buffer, open, large: None, whole: None, split }
    }

    /// Call when a record of `transaction` has appended messages from `start`. Those stay in
    /// memory, because the transaction's last message is yet to be marked as such.
    pub fn spill_if_large(&mut self, start: BufferMark, transaction: &str) -> Result<()> {
        let whole_bytes = self.whole.as_ref().map_or(0, |whole| whole.end.offset());
        let held = start.offset() - whole_bytes;
        let due = match self.large {
            Some(_) => held >= PIECE_BYTES,
            None => held >= SPILL_BYTES || self.split.as_deref() == Some(transaction),
        };
        if !due {
            return Ok(());
        }
        let mut head = self.buffer.take_until(start);
        self.release_from(&mut head, true)?;
        let large = match &mut self.large {
            Some(large) => large,
            none => none.insert(Large::create(transaction).map_err(Error::no_room)?),
        };
        large.append(&head).map_err(Error::no_room)
    }

    /// The open transaction is whole.
    pub fn commit(&mut self, position: Arc<dyn Position>) -> Result<()> {
        let mut tally = take(&mut self.open);
        if let large @ Some(_) = self.large.take() {
            let messages = take(&mut self.buffer);
            return self.queue.push(Chunk { large, messages, position, tally, backlog: false });
        }
        tally += self.whole.take().map(|whole| whole.tally).unwrap_or_default();
        self.whole = Some(Whole { end: self.buffer.mark(), position, tally });
        Ok(())
    }

    /// The open transaction is to be empty after all.
    pub fn discard_open(&mut self) {
        (self.open, self.large) = Default::default();
        self.buffer.rewind(self.whole.as_ref().map(|whole| whole.end).unwrap_or_default());
    }

    /// Hands the whole transactions to the writer.
    pub fn release(&mut self, backlog: bool) -> Result<()> {
        let mut buffer = take(&mut self.buffer);
        let released = self.release_from(&mut buffer, backlog);
        self.buffer = buffer;
        released
    }

    fn release_from(&mut self, buffer: &mut MessageBuffer, backlog: bool) -> Result<()> {
        let Some(Whole { end, position, tally }) = self.whole.take() else { return Ok(()) };
        let messages = buffer.take_until(end);
        self.queue.push(Chunk { large: None, messages, position, tally, backlog })
    }
}
