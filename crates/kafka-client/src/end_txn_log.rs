//! Whether each of a producer's transactions ended at the first request.
//!
//! librdkafka speaks Kafka's older transaction protocol, in which every transaction of a producer
//! shares one epoch, and it resends `EndTxn` silently. A first copy that arrives late would commit
//! whatever part of the *next* transaction had been sent by then. So after a doubtful request the
//! producer must be replaced: the new epoch of its successor voids the stray copy.

use std::sync::{Condvar, Mutex, PoisonError};

use waybill_core::lock;

use crate::REQUEST_TIMEOUT;

#[derive(Default)]
pub struct EndTxnLog {
    outcomes: Mutex<Outcomes>,
    changed: Condvar,
}

#[derive(Default)]
struct Outcomes {
    successes: u64,
    has_doubt: bool,
}

impl EndTxnLog {
    /// The `eos` debug log has one line for the outcome of each `EndTxn` request. It is the only
    /// view of them that the Rust bindings leave open: they cannot install an interceptor.
    pub fn observe(&self, log_line: &str) {
        let Some((_, outcome)) = log_line.split_once("EndTxn returned ") else { return };
        let mut outcomes = lock(&self.outcomes);
        match outcome.split(' ').next() {
            Some("NO_ERROR") => outcomes.successes += 1,
            // The broker answered, so no copy is left on the way.
            Some("CONCURRENT_TRANSACTIONS") => {}
            _ => outcomes.has_doubt = true,
        }
        drop(outcomes);
        self.changed.notify_one();
    }

    /// No news counts as doubt.
    pub fn are_clean(&self, count: u64) -> bool {
        let outcomes = lock(&self.outcomes);
        let (outcomes, _) = self
            .changed
            .wait_timeout_while(outcomes, REQUEST_TIMEOUT, |outcomes| outcomes.successes < count)
            .unwrap_or_else(PoisonError::into_inner);
        outcomes.successes == count && !outcomes.has_doubt
    }
}
