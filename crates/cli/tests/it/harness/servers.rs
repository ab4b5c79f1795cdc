//! The broker and the schema registry that all tests share. Each starts on first use.

use std::sync::LazyLock;

use waybill_testkit::{Kafka, Registry, wait_for};

pub static KAFKA: LazyLock<Kafka> = LazyLock::new(|| Kafka::given_or_started().unwrap());
pub static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::start("").unwrap());

/// Polls until `condition` holds, and panics on a timeout. `what` names the wait in that panic.
pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || Ok(condition().then_some(()))).unwrap();
}
