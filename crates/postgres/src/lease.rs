//! The pipeline's [`Lease`]: an advisory lock.

use waybill_core::{Result, Stop};
use waybill_database::{Holder, Lease};

use crate::Settings;
use crate::wire::{Connection, Purpose, literal};

/// `asker` is kept while another instance has the lease.
pub fn take(
    standby_connection: &mut Option<Connection>,
    settings: &Settings,
    stop: &Stop,
) -> Result<Option<Lease>> {
    let mut connection = standby_connection
        .take()
        .map_or_else(|| Connection::open(&settings.url, Purpose::Control, stop), Ok)?;
    let lock = format!(
        "SELECT pg_try_advisory_lock('{}'::int8), set_config('idle_session_timeout', '{}s', false)",
        settings.lease_key(),
        Lease::MAX_SILENCE_SECONDS
    );
    if connection.value::<String>(&lock)? == "t" {
        return Ok(Some(Lease::keep(connection)));
    }
    *standby_connection = Some(connection);
    Ok(None)
}

pub fn is_held_by_another(control: &mut Connection, settings: &Settings) -> Result<bool> {
    let holders = format!(
        "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database
         WHERE locktype = 'advisory' AND granted AND datname = current_database()
           AND (classid::int8 << 32 | objid::int8) = '{}'::int8",
        settings.lease_key()
    );
    Ok(control.value::<u32>(&holders)? > 0)
}

/// Ends the stream of a predecessor that froze.
pub fn evict(lease: &Lease, slot: &str) -> Result<()> {
    lease.run(&format!(
        "SELECT pg_terminate_backend(pid) FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
         WHERE slot_name = {} AND database = current_database() AND usename = session_user
           AND application_name = current_setting('application_name')",
        literal(slot)
    ))
}

impl Holder for Connection {
    fn run(&mut self, sql: &str) -> Result<()> {
        self.attempt(sql).map(drop)
    }

    fn close(&mut self) {
        Connection::close(self);
    }
}
