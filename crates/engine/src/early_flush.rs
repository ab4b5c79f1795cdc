//! Decides whether to commit in two steps: a flush, and then the commit itself.
//!
//! Most of a small commit's time is spent on the first write to each partition. If the sink flushes
//! first, messages that arrive meanwhile can still join the transaction, and need not wait for a
//! whole commit of their own. But every commit then takes longer, which is a loss if no message
//! joins, or if the new messages need other partitions.

use std::time::Duration;

/// After a long run of gains, this many losses in a row turn early flushing off.
const MAX_CREDIT: u8 = 8;
/// While early flushing is off, it is tried again after this many commits.
const COMMITS_BETWEEN_TRIALS: u8 = 32;

/// Keeps flushing early for as long as that shortens the wait for a commit.
#[derive(Default)]
pub struct EarlyFlush {
    /// Recent gains minus losses. Early flushing is on while this is positive.
    credit: u8,
    /// Commits since the last early flush.
    declined: u8,
}

/// Measurements of an early flush.
#[derive(Clone, Copy)]
pub struct Flushed {
    pub took: Duration,
    /// How many messages the transaction held at the flush.
    pub messages: u64,
}

impl EarlyFlush {
    /// Whether to flush early. Called once for each commit that could be flushed early.
    pub fn is_due(&mut self) -> bool {
        let is_due = self.credit > 0 || self.declined == COMMITS_BETWEEN_TRIALS;
        self.declined = if is_due { 0 } else { self.declined + 1 };
        is_due
    }

    /// Scores an early flush, given the final count of `messages` and the time that the commit
    /// took.
    ///
    /// A message that joins saves the flush's time. It pays for the second step, and on average for
    /// half of the previous commit's second step.
    pub fn judge(&mut self, flushed: Flushed, messages: u64, second_step: Duration) {
        let is_gain = messages > flushed.messages && second_step * 3 / 2 < flushed.took;
        self.credit =
            if is_gain { MAX_CREDIT.min(self.credit + 1) } else { self.credit.saturating_sub(1) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 330 commits whose first step takes 4 ms, how many are made in two steps.
    fn uses(early_flush: &mut EarlyFlush, joining: u64, second_step_millis: u64) -> usize {
        let flushed = Flushed { took: Duration::from_millis(4), messages: 5 };
        let mut commit = || {
            let second_step = Duration::from_millis(second_step_millis);
            early_flush.is_due().then(|| early_flush.judge(flushed, 5 + joining, second_step))
        };
        (0..330).filter_map(|_| commit()).count()
    }

    #[test]
    fn early_flush_is_used_while_it_helps_and_otherwise_only_sampled() {
        let mut early_flush = EarlyFlush::default();
        assert_eq!(uses(&mut early_flush, 0, 1), 10);
        assert_eq!(uses(&mut early_flush, 3, 3), 10);
        assert_eq!(uses(&mut early_flush, 3, 1), 330 - 32);
        assert_eq!(uses(&mut early_flush, 0, 1), 8 + 9);
    }
}
