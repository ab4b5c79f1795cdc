//! The right to be the one instance that runs a pipeline: an advisory lock.
//!
//! A lock lasts as long as its connection, and that of a frozen process or a lost machine looks
//! alive for minutes. So the lock has a connection of its own, which the server ends if it falls
//! silent. The lease only prevents duels: safety rests on Kafka's fencing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use waybill_core::{Error, Result, Stop};

use crate::Settings;
use crate::wire::{Connection, Purpose, literal};

const LONGEST_SILENCE: &str = "4s";
const RENEW_EVERY: Duration = Duration::from_millis(500);

pub struct Lease {
    shared: Arc<Shared>,
    /// Dropping this ends the thread that renews it.
    _renewer: mpsc::Sender<()>,
}

struct Shared {
    connection: Mutex<Connection>,
    is_lost: AtomicBool,
}

impl Lease {
    /// `asker` is kept while another instance has the lease.
    pub fn take(
        asker: &mut Option<Connection>,
        settings: &Settings,
        stop: &Stop,
    ) -> Result<Option<Self>> {
        let mut connection = asker
            .take()
            .map_or_else(|| Connection::open(&settings.url, Purpose::Control, stop), Ok)?;
        let lock = format!(
            "SELECT pg_try_advisory_lock('{}'::int8), set_config('idle_session_timeout', '{LONGEST_SILENCE}', false)",
            settings.lease_key()
        );
        if connection.value::<String>(&lock)? != "t" {
            *asker = Some(connection);
            return Ok(None);
        }
        let shared = Arc::new(Shared { connection: connection.into(), is_lost: false.into() });
        let ((renewer, ended), own) = (mpsc::channel(), shared.clone());
        std::thread::spawn(move || {
            while ended.recv_timeout(RENEW_EVERY) == Err(RecvTimeoutError::Timeout)
                && own.run("SELECT").is_ok()
            {}
        });
        Ok(Some(Self { shared, _renewer: renewer }))
    }

    pub fn is_held_by_another(control: &mut Connection, settings: &Settings) -> Result<bool> {
        let holders = format!(
            "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database WHERE locktype = 'advisory' AND granted
             AND datname = current_database() AND (classid::int8 << 32 | objid::int8) = '{}'::int8",
            settings.lease_key()
        );
        Ok(control.value::<u32>(&holders)? > 0)
    }

    pub fn check(&self) -> Result<()> {
        if self.shared.is_lost.load(Ordering::Relaxed) {
            Err(Error::retry("the lease has lapsed"))
        } else {
            Ok(())
        }
    }

    /// Ends the stream of a predecessor that froze. It goes through the lease's own connection, so
    /// an instance that has lost the lease cannot do it.
    pub fn evict(&self, slot: &str) -> Result<()> {
        self.shared.run(&format!(
            "SELECT pg_terminate_backend(pid) FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
             WHERE slot_name = {} AND database = current_database() AND usename = session_user AND application_name = current_setting('application_name')",
            literal(slot)
        ))
    }
}

impl Shared {
    fn run(&self, sql: &str) -> Result<()> {
        let outcome = self.connection.lock().unwrap_or_else(PoisonError::into_inner).attempt(sql);
        outcome.map(drop).inspect_err(|_| self.is_lost.store(true, Ordering::Relaxed))
    }
}

impl Drop for Lease {
    /// At once, so that this process can take it again.
    fn drop(&mut self) {
        _ = self.shared.connection.try_lock().map(|mut connection| connection.close());
    }
}
