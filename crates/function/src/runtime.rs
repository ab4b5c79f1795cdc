//! The Tokio runtime that all functions share.

use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

pub const POLL: Duration = Duration::from_millis(20);

/// Drives every function's connection, also while nobody is waiting for it.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .expect("a thread can be started")
});
