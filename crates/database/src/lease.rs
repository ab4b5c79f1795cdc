//! The right to be the one instance that runs a pipeline: a lock in the database.
//!
//! A lock lasts as long as its connection, and that of a frozen process or a lost machine looks
//! alive for minutes. So the lock has a connection of its own, which the server ends if it falls
//! silent. The lease only prevents duels: safety rests on Kafka's fencing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use waybill_core::{Error, Result, lock};

const RENEW_EVERY: Duration = Duration::from_millis(500);

/// A connection that holds the lock.
pub trait Holder: Send {
    /// Fails only if the connection is lost.
    fn run(&mut self, sql: &str) -> Result<()>;

    fn close(&mut self);
}

pub struct Lease {
    shared: Arc<Shared>,
    /// Dropping this ends the thread that renews it.
    _renewer: mpsc::Sender<()>,
}

struct Shared {
    holder: Mutex<Box<dyn Holder>>,
    is_lost: AtomicBool,
}

impl Lease {
    /// After which the server is to end the holder's connection.
    pub const MAX_SILENCE_SECONDS: u32 = 4;

    pub fn keep(holder: impl Holder + 'static) -> Self {
        let shared =
            Arc::new(Shared { holder: Mutex::new(Box::new(holder)), is_lost: false.into() });
        let ((renewer, ended), own) = (mpsc::channel(), shared.clone());
        std::thread::spawn(move || {
            while ended.recv_timeout(RENEW_EVERY) == Err(RecvTimeoutError::Timeout)
                && own.run("SELECT 1").is_ok()
            {}
        });
        Self { shared, _renewer: renewer }
    }

    pub fn check(&self) -> Result<()> {
        if self.shared.is_lost.load(Ordering::Relaxed) {
            Err(Error::retry("the lease has lapsed"))
        } else {
            Ok(())
        }
    }

    /// On the lease's own connection, so an instance that has lost the lease cannot.
    pub fn run(&self, sql: &str) -> Result<()> {
        self.shared.run(sql)
    }

    /// The error of a command that needs the pipeline to be stopped.
    pub fn refusal(pipeline: &str) -> Error {
        Error::stop(format!("pipeline `{pipeline}` is running")).fix("stop it first")
    }
}

impl Shared {
    fn run(&self, sql: &str) -> Result<()> {
        lock(&self.holder).run(sql).inspect_err(|_| self.is_lost.store(true, Ordering::Relaxed))
    }
}

impl Drop for Lease {
    /// At once, so that this process can take it again.
    fn drop(&mut self) {
        _ = self.shared.holder.try_lock().map(|mut holder| holder.close());
    }
}

/// FNV-1a. Names and locks depend on it, so it must be the same in every release.
pub fn fingerprint(text: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}
