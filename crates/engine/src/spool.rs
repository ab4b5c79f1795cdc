//! Holds each source transaction until its commit arrives: in memory, then on disk.

use std::mem::take;
use std::sync::Arc;

use waybill_core::{BufferMark, Error, MessageBuffer, Position, Result};

use crate::chunk::{Chunk, SpillFile};
use crate::metrics::Counts;
use crate::queue::Queue;
use crate::table_metrics::{TableCounter, TableMetrics, Uncommitted};

/// A source transaction that grows past this goes to disk, and is committed alone.
const SPILL_BYTES: usize = 8 << 20;
/// Once a transaction is on disk, its further messages are appended in pieces of about this size.
const PIECE_BYTES: usize = 512 << 10;
/// Under backlog, complete transactions of this size are handed over before the next one begins,
/// whose start would otherwise have to be copied.
const CHUNK_BYTES: usize = 256 << 10;

pub struct Spool<'a> {
    queue: &'a Queue,
    /// The messages of complete transactions, followed by those of the open transaction.
    pub buffer: MessageBuffer,
    /// Totals for the open transaction so far.
    pub open: Counts,
    pub tables: TableCounter<'a>,
    /// The start of the open transaction, if it has gone to disk.
    spill: Option<SpillFile>,
    complete: Option<Complete>,
    /// A transaction that an earlier run split. It must reach the writer alone, whatever its size.
    split: Option<String>,
}

/// The complete transactions at the start of the buffer, not yet handed to the writer.
struct Complete {
    end: BufferMark,
    position: Arc<dyn Position>,
    counts: Counts,
    tables: Uncommitted,
}

impl<'a> Spool<'a> {
    pub fn new(queue: &'a Queue, metrics: &'a TableMetrics, split: Option<String>) -> Self {
        Self {
            queue,
            buffer: MessageBuffer::default(),
            open: Counts::default(),
            tables: TableCounter::new(metrics),
            spill: None,
            complete: None,
            split,
        }
    }

    /// Moves the open transaction to disk if it has grown large. Call it after a record of
    /// `transaction` has appended messages at `start`. Those messages stay in memory, because the
    /// transaction's last message must be marked at the commit.
    pub fn spill_if_large(&mut self, start: BufferMark, transaction: &str) -> Result<()> {
        let complete_bytes = self.complete.as_ref().map_or(0, |complete| complete.end.offset());
        let held = start.offset() - complete_bytes;
        let due = match self.spill {
            Some(_) => held >= PIECE_BYTES,
            None => held >= SPILL_BYTES || self.split.as_deref() == Some(transaction),
        };
        if !due {
            return Ok(());
        }
        let mut head = self.buffer.take_until(start, || self.queue.spare_buffer());
        self.release_from(&mut head, true)?;
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(SpillFile::create(transaction).map_err(Error::temp_file)?),
        };
        spill.append(&head).map_err(Error::temp_file)?;
        self.queue.recycle(head);
        Ok(())
    }

    /// Ends the open transaction at `position`. `backlog` says that the source has more waiting.
    pub fn commit(&mut self, position: Arc<dyn Position>, backlog: bool) -> Result<()> {
        let mut counts = take(&mut self.open);
        if let spill @ Some(_) = self.spill.take() {
            let messages = take(&mut self.buffer);
            let tables = take(&mut self.tables.open);
            return self.push(Chunk { spill, messages, position, counts, tables, backlog: false });
        }
        let mut tables = Uncommitted::default();
        if let Some(earlier) = self.complete.take() {
            counts += earlier.counts;
            tables = earlier.tables;
        }
        tables.append(&mut self.tables.open);
        self.complete = Some(Complete { end: self.buffer.mark(), position, counts, tables });
        if backlog && self.buffer.as_bytes().len() >= CHUNK_BYTES {
            self.release(true)?;
        }
        Ok(())
    }

    /// Drops the messages of the open transaction.
    pub fn discard_open(&mut self) {
        self.open = Counts::default();
        self.tables.open = Uncommitted::default();
        self.spill = None;
        self.buffer.rewind(self.complete.as_ref().map(|complete| complete.end).unwrap_or_default());
    }

    /// Hands the complete transactions to the writer.
    pub fn release(&mut self, backlog: bool) -> Result<()> {
        let mut buffer = take(&mut self.buffer);
        let released = self.release_from(&mut buffer, backlog);
        self.buffer = buffer;
        released
    }

    fn release_from(&mut self, buffer: &mut MessageBuffer, backlog: bool) -> Result<()> {
        let Some(Complete { end, position, counts, tables }) = self.complete.take() else {
            return Ok(());
        };
        let messages = buffer.take_until(end, || self.queue.spare_buffer());
        self.push(Chunk { spill: None, messages, position, counts, tables, backlog })
    }

    fn push(&self, chunk: Chunk) -> Result<()> {
        chunk.tables.mark_pending();
        self.queue.push(chunk)
    }
}
