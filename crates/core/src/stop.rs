//! Cooperative cancellation.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::{Error, Result};

/// A cancellation token, which every long wait polls.
#[derive(Debug, Clone, Default)]
pub struct Stop {
    requested: Arc<AtomicBool>,
    parent: Option<Box<Stop>>,
}

impl Stop {
    /// A token that is requested whenever this one is, and can also be requested on its own.
    pub fn child(&self) -> Self {
        Self { requested: Arc::default(), parent: Some(Box::new(self.clone())) }
    }

    pub fn request(&self) {
        self.requested.store(true, Ordering::Relaxed);
    }

    pub fn is_requested(&self) -> bool {
        self.requested.load(Ordering::Relaxed)
            || self.parent.as_ref().is_some_and(|parent| parent.is_requested())
    }

    /// Fails with [`Error::interrupted`] if a stop has been requested.
    pub fn check(&self) -> Result<()> {
        if self.is_requested() { Err(Error::interrupted()) } else { Ok(()) }
    }

    /// Sleeps for `duration`, or fails as [`Stop::check`] does if a stop is requested meanwhile.
    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let start = Instant::now();
        while let Some(left) = duration.checked_sub(start.elapsed()) {
            self.check()?;
            std::thread::sleep(left.min(Duration::from_millis(20)));
        }
        Ok(())
    }
}
