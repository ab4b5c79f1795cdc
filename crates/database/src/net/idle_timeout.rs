//! Noticing that a replication stream has died without its connection being closed.

use std::time::{Duration, Instant};

use waybill_core::{Error, Result};

/// Limits a stream's silence. It counts only the time spent waiting for the server: time spent on a
/// snapshot, or on a slow sink, says nothing about the stream.
pub struct IdleTimeout {
    /// The kind of server, for the error message.
    peer: &'static str,
    limit: Duration,
    idle: Duration,
}

impl IdleTimeout {
    pub fn new(peer: &'static str, limit: Duration) -> Self {
        Self { peer, limit, idle: Duration::ZERO }
    }

    /// Calls `receive`, which returns whether anything arrived, and passes its result on. Fails
    /// once the calls since the last arrival have together taken longer than the limit.
    pub fn watch(&mut self, receive: impl FnOnce() -> Result<bool>) -> Result<bool> {
        let start = Instant::now();
        if receive()? {
            self.idle = Duration::ZERO;
            return Ok(true);
        }
        self.idle += start.elapsed();
        if self.idle > self.limit {
            return Err(Error::retry(format!(
                "{} has sent nothing for {:.0?}",
                self.peer, self.idle
            )));
        }
        Ok(false)
    }
}
