//! When to try again, and when to give up.

use std::time::{Duration, Instant};

use waybill_core::{Error, Recovery, Result, Stop};

/// A server that never answered is more likely misnamed than down.
const FIRST_CONTACT_LIMIT: Duration = Duration::from_secs(20);
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// Retries for a short while until the servers have answered once, and for ever after that.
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
    pub(crate) fn made_contact(&mut self) {
        self.unanswered_since = None;
    }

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
