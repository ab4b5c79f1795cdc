//! When to try again, and when to give up.

use std::time::{Duration, Instant};

use waybill_core::{Error, Recovery, Result, Stop};

/// How long to retry before any server has answered. A server that never answers is more likely
/// misnamed than down.
const FIRST_CONTACT_LIMIT: Duration = Duration::from_secs(20);
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// Exponential backoff. It gives up soon if the servers have never answered, and otherwise never.
pub struct Retries {
    unanswered_since: Option<Instant>,
    pause: Duration,
}

impl Default for Retries {
    fn default() -> Self {
        Self { unanswered_since: Some(Instant::now()), pause: MIN_PAUSE }
    }
}

impl Retries {
    /// Records that a server has answered, which lifts the time limit on retries.
    pub(crate) fn made_contact(&mut self) {
        self.unanswered_since = None;
    }

    /// Resets the backoff.
    pub(crate) fn made_progress(&mut self) {
        self.pause = MIN_PAUSE;
    }

    /// Waits until the next try is due, or returns the error if there is to be none.
    pub fn pause_after(&mut self, error: Error, stop: &Stop) -> Result<()> {
        let out_of_time =
            self.unanswered_since.is_some_and(|since| since.elapsed() > FIRST_CONTACT_LIMIT);
        if error.recovery() != Recovery::Retry || out_of_time {
            return Err(error);
        }
        tracing::warn!("{error}; trying again in {:.1?}", self.pause);
        stop.sleep(self.pause)?;
        self.pause = (self.pause * 2).min(MAX_PAUSE);
        Ok(())
    }
}
