//! Whether to commit in two steps.
//!
//! Most of a small commit's time goes on beginning to write to each partition. If the sink does that
//! first, what arrives meanwhile can still join, and need not wait for a whole commit of its own.
//! But every commit takes longer, which is a loss if nothing joins, or if it needs other partitions.

use std::time::Duration;

/// So many losses in a row end a long run of gains.
const MAX_CREDIT: u8 = 8;
const COMMITS_BETWEEN_TRIALS: u8 = 32;

#[derive(Default)]
pub struct EarlyFlush {
    credit: u8,
    declined: u8,
}

/// The first step of a commit.
#[derive(Clone, Copy)]
pub struct Flushed {
    pub took: Duration,
    /// How many messages the transaction held by then.
    pub messages: u64,
}

impl EarlyFlush {
    /// Asked once for each commit.
    pub fn is_due(&mut self) -> bool {
        let is_due = self.credit > 0 || self.declined == COMMITS_BETWEEN_TRIALS;
        self.declined = if is_due { 0 } else { self.declined + 1 };
        is_due
    }

    /// A message is spared the first step. It pays for the second, and on average for half of the
    /// previous commit's second.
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
