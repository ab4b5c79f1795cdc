//! Tracks whether each of a producer's transactions ended with a single `EndTxn` request.
//!
//! librdkafka speaks Kafka's older transaction protocol, in which every transaction of a producer
//! shares one epoch, and it resends `EndTxn` silently. If the first copy of the request arrived
//! late, it would commit whatever part of the *next* transaction had been sent by then. So after a
//! request with an unknown outcome the producer must be replaced: its successor's new epoch makes
//! the brokers reject the stray copy.

use std::sync::{Condvar, Mutex, PoisonError};

use waybill_core::lock;

use crate::REQUEST_TIMEOUT;

/// The outcomes of a producer's `EndTxn` requests, as librdkafka logs them.
#[derive(Default)]
pub struct EndTxnLog {
    outcomes: Mutex<Outcomes>,
    changed: Condvar,
}

#[derive(Default)]
struct Outcomes {
    successes: u64,
    /// A request ended in a way that may have left a copy of it in flight.
    has_doubt: bool,
}

impl EndTxnLog {
    /// Records the outcome of an `EndTxn` request, if `log_line` reports one.
    ///
    /// The `eos` debug log has one line for each request. It is the only way to see them, because
    /// the Rust bindings cannot install an interceptor.
    pub fn observe(&self, log_line: &str) {
        let Some((_, outcome)) = log_line.split_once("EndTxn returned ") else { return };
        let mut outcomes = lock(&self.outcomes);
        match outcome.split(' ').next() {
            Some("NO_ERROR") => outcomes.successes += 1,
            // The broker answered, so no copy of the request is still in flight.
            Some("CONCURRENT_TRANSACTIONS") => {}
            _ => outcomes.has_doubt = true,
        }
        drop(outcomes);
        self.changed.notify_one();
    }

    /// Whether exactly `count` requests succeeded, and none is in doubt. Waits for the log to catch
    /// up, and returns false if it does not.
    pub fn are_clean(&self, count: u64) -> bool {
        let outcomes = lock(&self.outcomes);
        let (outcomes, _) = self
            .changed
            .wait_timeout_while(outcomes, REQUEST_TIMEOUT, |outcomes| outcomes.successes < count)
            .unwrap_or_else(PoisonError::into_inner);
        outcomes.successes == count && !outcomes.has_doubt
    }
}
