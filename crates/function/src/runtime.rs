//! The Tokio runtime that all functions share.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

/// How often to check on a function that is starting.
pub const POLL: Duration = Duration::from_millis(20);

/// Drives every function's connection, even while no thread is waiting on it.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a thread can be started")
});
