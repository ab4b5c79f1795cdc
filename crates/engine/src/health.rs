//! Whether the pipeline is getting anywhere.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use waybill_core::calendar::now_micros;
use waybill_core::{Diagnostic, Error, lock};

/// An attempt that reads for this long has got past what ended the last one.
const RECOVERED_AFTER: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Standby,
    Running,
    Recovering,
}

#[derive(Debug, Clone)]
pub struct HealthSnapshot {
    pub phase: Phase,
    /// With its time, in microseconds since 1970.
    pub last_error: Option<(Diagnostic, i64)>,
    /// When anything was last read, sent or found to be absent.
    last_progress: Instant,
    opened: Instant,
    failing_since: Option<Instant>,
    /// A commit with no messages can hold up those that follow.
    committing_since: Option<Instant>,
    /// When the oldest uncommitted message was taken, and its own time in milliseconds.
    uncommitted: Option<(Instant, i64)>,
}

#[derive(Debug)]
pub struct Health(Mutex<HealthSnapshot>);

impl Default for Health {
    fn default() -> Self {
        let now = Instant::now();
        Self(
            HealthSnapshot {
                phase: Phase::Starting,
                last_error: None,
                last_progress: now,
                opened: now,
                failing_since: None,
                committing_since: None,
                uncommitted: None,
            }
            .into(),
        )
    }
}

impl HealthSnapshot {
    /// How long it has been without progress. A quiet source is no stall.
    pub fn stall(&self) -> Duration {
        [
            Some(self.last_progress),
            self.failing_since,
            self.committing_since,
            self.uncommitted.map(|(since, _)| since),
        ]
        .into_iter()
        .flatten()
        .min()
        .map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// The age of the oldest message on its way; in trouble, at least the trouble's.
    pub fn lag(&self) -> Duration {
        let age = self
            .uncommitted
            .map_or(0, |(_, millis)| (now_micros() / 1000).saturating_sub(millis).max(0));
        Duration::from_millis(age as u64)
            .max(self.failing_since.map_or(Duration::ZERO, |since| since.elapsed()))
    }
}

impl Health {
    fn lock(&self) -> MutexGuard<'_, HealthSnapshot> {
        lock(&self.0)
    }

    pub fn snapshot(&self) -> HealthSnapshot {
        self.lock().clone()
    }

    pub fn failed(&self, error: &Error) {
        let mut snapshot = self.lock();
        let sending_since = snapshot.uncommitted.take().map(|(since, _)| since);
        let since = sending_since.or(snapshot.committing_since.take()).unwrap_or_else(Instant::now);
        snapshot.failing_since.get_or_insert(since);
        snapshot.phase = Phase::Recovering;
        snapshot.last_error = Some((*error.diagnostic.clone(), now_micros()));
    }

    pub(crate) fn stood_by(&self) {
        let mut snapshot = self.lock();
        snapshot.phase = Phase::Standby;
        snapshot.last_progress = Instant::now();
        snapshot.failing_since = None;
    }

    pub(crate) fn opened(&self) {
        self.lock().opened = Instant::now();
    }

    pub(crate) fn read(&self) {
        let mut snapshot = self.lock();
        snapshot.last_progress = Instant::now();
        if snapshot.failing_since.is_none()
            || (snapshot.uncommitted.is_none()
                && snapshot.committing_since.is_none()
                && snapshot.last_progress - snapshot.opened > RECOVERED_AFTER)
        {
            snapshot.phase = Phase::Running;
            snapshot.failing_since = None;
        }
    }

    /// A large transaction is making progress for as long as its pieces are taken.
    pub(crate) fn sending(&self, oldest_millis: i64, is_large: bool) {
        let mut snapshot = self.lock();
        let now = Instant::now();
        let (since, _) = snapshot.uncommitted.get_or_insert((now, oldest_millis));
        if is_large {
            *since = now;
        }
        snapshot.last_progress = now;
    }

    pub(crate) fn committing(&self) {
        self.lock().committing_since = Some(Instant::now());
    }

    pub(crate) fn committed(&self) {
        let mut snapshot = self.lock();
        snapshot.committing_since = None;
        if snapshot.uncommitted.take().is_some() {
            snapshot.phase = Phase::Running;
            snapshot.failing_since = None;
        }
    }
}
