//! The hand-over from reader to writer, bounded in bytes.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use waybill_core::{Error, Result, lock};

use crate::chunk::Chunk;

/// The queue's capacity: enough for the reader to keep working while a commit completes.
const BUDGET_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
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
