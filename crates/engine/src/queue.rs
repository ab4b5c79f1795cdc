//! The hand-over from reader to writer, bounded in bytes.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use waybill_core::{Error, MessageBuffer, Result, lock};

use crate::chunk::Chunk;

/// The queue's capacity: enough for the reader to keep working while a commit completes.
const BUDGET_BYTES: usize = 3 << 20;

/// Sent buffers are used again, because the allocator is slow to release large blocks of changing
/// sizes. These limit how many are kept, enough to fill the queue again, and their size.
const MAX_SPARE_BUFFERS: usize = 5;
const MAX_SPARE_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
    spare_buffers: Mutex<Vec<MessageBuffer>>,
}

#[derive(Default)]
struct State {
    chunks: VecDeque<Chunk>,
    bytes: usize,
    closed: bool,
}

/// The result of [`Queue::pop`].
pub enum Popped {
    Chunk(Chunk),
    Empty,
    Closed,
}

impl Queue {
    /// Waits for room. Fails once the queue is closed.
    pub fn push(&self, chunk: Chunk) -> Result<()> {
        let mut state = self
            .changed
            .wait_while(self.lock(), |state| state.bytes >= BUDGET_BYTES && !state.closed)
            .unwrap_or_else(PoisonError::into_inner);
        if state.closed {
            return Err(Error::interrupted());
        }
        state.bytes += weight(&chunk);
        state.chunks.push_back(chunk);
        drop(state);
        self.changed.notify_one();
        Ok(())
    }

    /// Takes the oldest chunk, waiting up to `wait` for one.
    pub fn pop(&self, wait: Duration) -> Popped {
        let (mut state, _) = self
            .changed
            .wait_timeout_while(self.lock(), wait, |state| state.chunks.is_empty() && !state.closed)
            .unwrap_or_else(PoisonError::into_inner);
        let Some(chunk) = state.chunks.pop_front() else {
            return if state.closed { Popped::Closed } else { Popped::Empty };
        };
        state.bytes -= weight(&chunk);
        drop(state);
        self.changed.notify_one();
        Popped::Chunk(chunk)
    }

    /// Takes back the buffer of a chunk that has been sent.
    pub fn recycle(&self, buffer: MessageBuffer) {
        let mut spare = lock(&self.spare_buffers);
        if spare.len() < MAX_SPARE_BUFFERS && buffer.capacity() <= MAX_SPARE_BYTES {
            spare.push(buffer);
        }
    }

    /// A buffer whose messages, if any, have been sent.
    pub fn spare_buffer(&self) -> MessageBuffer {
        lock(&self.spare_buffers).pop().unwrap_or_default()
    }

    /// Makes further pushes fail. Chunks already queued can still be popped.
    pub fn close(&self) {
        self.lock().closed = true;
        self.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

/// The bytes that `chunk` counts for. A spilled chunk fills the queue, which bounds disk use too.
fn weight(chunk: &Chunk) -> usize {
    const OVERHEAD_BYTES: usize = 1024;
    if chunk.spill.is_some() { BUDGET_BYTES } else { chunk.messages.capacity() + OVERHEAD_BYTES }
}
