//! Numaflow's `retryStrategy`: what to do when a function reports a failure.

use std::time::Duration;

/// A backoff, and the action that follows the last retry.
#[derive(Debug, Clone, Copy)]
pub struct Retry {
    /// The first pause.
    pub interval: Duration,
    /// How many retries are made before `on_failure` applies. `None` is no limit.
    pub steps: Option<u32>,
    /// Each pause is this many times the one before.
    pub factor: f64,
    /// The longest pause.
    pub cap: Option<Duration>,
    /// The fraction by which a pause varies at random.
    pub jitter: f64,
    pub on_failure: OnFailure,
}

/// What happens to a message once its retries are used up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    Retry,
    Fallback,
    Drop,
}

impl Retry {
    /// What to do with a message that has failed again after this many retries.
    pub(crate) fn after(&self, retries: u32) -> OnFailure {
        if self.steps.is_some_and(|steps| retries >= steps) {
            self.on_failure
        } else {
            OnFailure::Retry
        }
    }

    /// How long to wait before the next retry.
    pub(crate) fn pause(&self, retries: u32) -> Duration {
        const MAX_PAUSE: Duration = Duration::from_secs(3600);
        let spread = 1.0 + self.jitter * (2.0 * fastrand::f64() - 1.0);
        let grown = self.factor.powf(retries.min(self.steps.unwrap_or(u32::MAX)).into());
        let pause = Duration::try_from_secs_f64(self.interval.as_secs_f64() * grown * spread);
        pause.unwrap_or(MAX_PAUSE).min(self.cap.unwrap_or(MAX_PAUSE))
    }
}

#[test]
fn pauses_grow_up_to_the_cap() {
    let retry = Retry {
        interval: Duration::from_secs(1),
        factor: 2.0,
        cap: Some(Duration::from_secs(5)),
        steps: None,
        jitter: 0.0,
        on_failure: OnFailure::Retry,
    };
    assert_eq!(
        [0, 1, 2, 3, u32::MAX].map(|retries| retry.pause(retries).as_secs()),
        [1, 2, 4, 5, 5]
    );
}
