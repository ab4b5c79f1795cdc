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
    seen: Mutex<Seen>,
    changed: Condvar,
}

#[derive(Default)]
struct Seen {
    clean: u64,
    has_doubt: bool,
}

impl EndTxnLog {
    /// The `eos` debug log has one line for the outcome of each `EndTxn` request. It is the only
    /// view of them that the Rust bindings leave open: they cannot install an interceptor.
    pub fn read(&self, log_line: &str) {
        let Some((_, outcome)) = log_line.split_once("EndTxn returned ") else { return };
        let mut seen = lock(&self.seen);
        match outcome.split(' ').next() {
            Some("NO_ERROR") => seen.clean += 1,
            // The broker answered, so no copy is left on the way.
            Some("CONCURRENT_TRANSACTIONS") => {}
            _ => seen.has_doubt = true,
        }
        drop(seen);
        self.changed.notify_one();
    }

    /// No news counts as doubt.
    pub fn are_clean(&self, count: u64) -> bool {
        let seen = lock(&self.seen);
        let (seen, _) = self
            .changed
            .wait_timeout_while(seen, REQUEST_TIMEOUT, |seen| seen.clean < count)
            .unwrap_or_else(PoisonError::into_inner);
        seen.clean == count && !seen.has_doubt
    }
}
