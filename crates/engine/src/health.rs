//! Whether the pipeline is making progress.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use waybill_core::calendar::now_micros;
use waybill_core::{Diagnostic, Error, lock};

/// An attempt that has read for this long, with nothing left to commit, counts as recovered.
const RECOVERED_AFTER: Duration = Duration::from_secs(2);

/// What the pipeline is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Starting,
    /// Another instance holds the lease.
    Standby,
    Running,
    Recovering,
}

/// The pipeline's health at one instant.
#[derive(Debug, Clone)]
pub struct HealthSnapshot {
    pub phase: Phase,
    /// The newest error and its time, in microseconds since 1970.
    pub last_error: Option<(Diagnostic, i64)>,
    /// When the pipeline last read the source, sent messages or polled the lease. An empty read
    /// counts.
    last_progress: Instant,
    /// When the current attempt opened its source.
    opened: Instant,
    /// When the current run of failures began.
    failing_since: Option<Instant>,
    /// When the commit in progress began. Even a commit with no messages can block later ones.
    committing_since: Option<Instant>,
    /// When the oldest uncommitted message was sent to the sink, and its timestamp in milliseconds.
    uncommitted: Option<(Instant, i64)>,
}

/// The pipeline's health, which its threads update and the admin port reads.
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
    /// How long the pipeline has gone without progress. An idle source does not count as a stall.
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

    /// The age of the oldest uncommitted message, or how long the pipeline has been failing if that
    /// is longer.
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

    /// Records that an attempt ended with `error`.
    pub fn failed(&self, error: &Error) {
        let mut snapshot = self.lock();
        let sending_since = snapshot.uncommitted.take().map(|(since, _)| since);
        let since = sending_since.or(snapshot.committing_since.take()).unwrap_or_else(Instant::now);
        snapshot.failing_since.get_or_insert(since);
        snapshot.phase = Phase::Recovering;
        snapshot.last_error = Some((*error.diagnostic.clone(), now_micros()));
    }

    /// Records that another instance still holds the lease.
    pub(crate) fn stood_by(&self) {
        let mut snapshot = self.lock();
        snapshot.phase = Phase::Standby;
        snapshot.last_progress = Instant::now();
        snapshot.failing_since = None;
    }

    /// Records that an attempt has opened its sink and its source.
    pub(crate) fn opened(&self) {
        self.lock().opened = Instant::now();
    }

    /// Records a successful read of the source, even an empty one.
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

    /// Records that messages are being sent. Each piece of a large transaction counts as progress.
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
