//! The pipeline's [`Lease`]: an advisory lock.

use waybill_core::{Result, Stop};
use waybill_database::{LEASE_TIMEOUT_SECONDS, Lease, LeaseAttempt, LockConnection, still_running};

use crate::Settings;
use crate::wire::{Connection, Purpose, literal};

/// Tries to take the lock on `connection`, without waiting.
pub fn try_take(
    mut connection: Connection,
    settings: &Settings,
) -> Result<LeaseAttempt<Connection>> {
    let lock = format!(
        "SELECT pg_try_advisory_lock('{}'::int8),
            set_config('idle_session_timeout', '{LEASE_TIMEOUT_SECONDS}s', false)",
        settings.lease_key()
    );
    if connection.value::<String>(&lock)? == "t" {
        Ok(LeaseAttempt::Acquired(Lease::keep(connection)))
    } else {
        Ok(LeaseAttempt::Taken(connection))
    }
}

/// Keeps the pipeline from starting for as long as the lease is held. Fails if it is running.
pub fn take(settings: &Settings, stop: &Stop) -> Result<Lease<Connection>> {
    match try_take(Connection::open(&settings.url, Purpose::Control, stop)?, settings)? {
        LeaseAttempt::Acquired(lease) => Ok(lease),
        _ => Err(still_running(&settings.options.pipeline)),
    }
}

/// Whether any session holds the pipeline's lock. `control` must not hold it itself.
pub fn is_held_by_another(control: &mut Connection, settings: &Settings) -> Result<bool> {
    let holders = format!(
        "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
         WHERE locktype = 'advisory' AND granted AND datname = current_database()
           AND (classid::int8 << 32 | objid::int8) = '{}'::int8",
        settings.lease_key()
    );
    Ok(control.value::<u32>(&holders)? > 0)
}

/// Terminates the walsender of a previous instance that froze while it held `slot`.
pub fn evict(lease: &Lease<Connection>, slot: &str) -> Result<()> {
    lease.with_connection(|connection| end_stream(connection, slot))
}

/// Terminates the walsender that holds `slot`, if it is one of waybill's.
pub fn end_stream(connection: &mut Connection, slot: &str) -> Result<()> {
    let terminate = format!(
        "SELECT pg_terminate_backend(pid)
         FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
         WHERE slot_name = {} AND database = current_database() AND usename = session_user
           AND application_name = current_setting('application_name')",
        literal(slot)
    );
    connection.try_query(&terminate).map(drop)
}

impl LockConnection for Connection {
    fn ping(&mut self) -> Result<()> {
        self.try_query("SELECT 1").map(drop)
    }

    fn close(&mut self) {
        Connection::close(self);
    }
}
