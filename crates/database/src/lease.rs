//! The right to be the one instance that runs a pipeline: a lock in the database.
//!
//! A lock lasts as long as its connection, and the connection of a frozen process or a lost machine
//! looks alive for minutes. So the lock has a connection of its own, which the server ends if it
//! falls silent. The lease only keeps instances from fencing each other in turn: safety rests on
//! Kafka's fencing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use waybill_core::{Error, Result, lock};

/// The server must be told to end a lock's connection once it has been idle for this long.
pub const LEASE_TIMEOUT_SECONDS: u32 = 4;
const RENEW_INTERVAL: Duration = Duration::from_millis(500);

/// A connection that holds the lock.
pub trait LockConnection: Send + 'static {
    /// Makes one round trip, which resets the server's idle timer. It is called twice a second,
    /// and must fail only if the connection is lost.
    fn ping(&mut self) -> Result<()>;

    /// Releases the lock before it returns. It is called when the lease is dropped.
    fn close(&mut self);
}

/// A lock that is held, and a thread that keeps its connection alive.
pub struct Lease<C: LockConnection> {
    shared: Arc<Shared<C>>,
    /// Dropping this ends the thread.
    _renewer: mpsc::Sender<()>,
}

struct Shared<C> {
    connection: Mutex<C>,
    is_lost: AtomicBool,
}

impl<C: LockConnection> Lease<C> {
    /// Starts renewing the lease. `connection` must have taken the lock already.
    pub fn keep(connection: C) -> Self {
        let shared = Arc::new(Shared { connection: Mutex::new(connection), is_lost: false.into() });
        let (renewer, dropped) = mpsc::channel();
        let renewed = shared.clone();
        std::thread::spawn(move || {
            while dropped.recv_timeout(RENEW_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if renewed.with_connection(C::ping).is_err() {
                    break;
                }
            }
        });
        Self { shared, _renewer: renewer }
    }

    /// Fails if a renewal has failed. It does not contact the server.
    pub fn check(&self) -> Result<()> {
        if self.shared.is_lost.load(Ordering::Relaxed) {
            return Err(Error::retry("the lease has lapsed"));
        }
        Ok(())
    }

    /// Runs `action` on the lock's own connection, so it cannot succeed once the lease is lost. If
    /// it fails, the lease counts as lost.
    pub fn with_connection(&self, action: impl FnOnce(&mut C) -> Result<()>) -> Result<()> {
        self.shared.with_connection(action)
    }
}

impl<C> Shared<C> {
    fn with_connection(&self, action: impl FnOnce(&mut C) -> Result<()>) -> Result<()> {
        let result = action(&mut lock(&self.connection));
        if result.is_err() {
            self.is_lost.store(true, Ordering::Relaxed);
        }
        result
    }
}

impl<C: LockConnection> Drop for Lease<C> {
    /// Releases the lock at once, so that this process can take it again.
    fn drop(&mut self) {
        if let Ok(mut connection) = self.shared.connection.try_lock() {
            connection.close();
        }
    }
}

/// The error of a command that needs the lease, when a running pipeline holds it.
pub fn still_running(pipeline: &str) -> Error {
    Error::stop(format!("pipeline `{pipeline}` is running")).fix("stop it first")
}

/// The 64-bit FNV-1a hash of `text`. Object names and lock keys depend on it, so it must be the
/// same in every release.
pub fn fingerprint(text: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}
