//! Whether the pipeline is getting anywhere.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use waybill_core::calendar::now_micros;
use waybill_core::{Error, Problem, lock};

/// An attempt that reads for this long has got past what ended the last one.
const PROOF_OF_RECOVERY: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Standby,
    Running,
    Recovering,
}

#[derive(Debug, Clone)]
pub struct Vitals {
    pub phase: Phase,
    /// With its time, in microseconds since 1970.
    pub last_error: Option<(Problem, i64)>,
    /// When anything was last read, sent or found to be absent.
    beat: Instant,
    opened: Instant,
    trouble_since: Option<Instant>,
    /// A commit with no messages can hold up those that follow.
    committing_since: Option<Instant>,
    /// When the oldest uncommitted message was taken, and its own time in milliseconds.
    uncommitted: Option<(Instant, i64)>,
}

#[derive(Debug)]
pub struct Pulse(Mutex<Vitals>);

impl Default for Pulse {
    fn default() -> Self {
        let now = Instant::now();
        Self(
            Vitals {
                phase: Phase::Starting,
                last_error: None,
                beat: now,
                opened: now,
                trouble_since: None,
                committing_since: None,
                uncommitted: None,
            }
            .into(),
        )
    }
}

impl Vitals {
    /// How long it has been without progress. A quiet source is no stall.
    pub fn stall(&self) -> Duration {
        [
            Some(self.beat),
            self.trouble_since,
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
            .max(self.trouble_since.map_or(Duration::ZERO, |since| since.elapsed()))
    }
}

impl Pulse {
    fn lock(&self) -> MutexGuard<'_, Vitals> {
        lock(&self.0)
    }

    pub fn vitals(&self) -> Vitals {
        self.lock().clone()
    }

    pub fn failed(&self, error: &Error) {
        let mut vitals = self.lock();
        let sending_since = vitals.uncommitted.take().map(|(since, _)| since);
        let since = sending_since.or(vitals.committing_since.take()).unwrap_or_else(Instant::now);
        vitals.trouble_since.get_or_insert(since);
        (vitals.phase, vitals.last_error) =
            (Phase::Recovering, Some((*error.problem.clone(), now_micros())));
    }

    pub(crate) fn stood_by(&self) {
        let mut vitals = self.lock();
        (vitals.phase, vitals.beat, vitals.trouble_since) = (Phase::Standby, Instant::now(), None);
    }

    pub(crate) fn opened(&self) {
        self.lock().opened = Instant::now();
    }

    pub(crate) fn read(&self) {
        let mut vitals = self.lock();
        vitals.beat = Instant::now();
        if vitals.trouble_since.is_none()
            || (vitals.uncommitted.is_none()
                && vitals.committing_since.is_none()
                && vitals.beat - vitals.opened > PROOF_OF_RECOVERY)
        {
            (vitals.phase, vitals.trouble_since) = (Phase::Running, None);
        }
    }

    /// A large transaction is making progress for as long as its pieces are taken.
    pub(crate) fn sending(&self, oldest_millis: i64, is_large: bool) {
        let (mut vitals, now) = (self.lock(), Instant::now());
        let (since, _) = vitals.uncommitted.get_or_insert((now, oldest_millis));
        *since = if is_large { now } else { *since };
        vitals.beat = now;
    }

    pub(crate) fn committing(&self) {
        self.lock().committing_since = Some(Instant::now());
    }

    pub(crate) fn committed(&self) {
        let mut vitals = self.lock();
        vitals.committing_since = None;
        if vitals.uncommitted.take().is_some() {
            (vitals.phase, vitals.trouble_since) = (Phase::Running, None);
        }
    }
}
