//! The pipeline's [`Lease`]: a named lock.

use waybill_core::Result;
use waybill_database::{LEASE_TIMEOUT_SECONDS, Lease, LeaseAttempt, LockConnection};

use crate::Settings;
use crate::wire::Connection;

/// The lock's name, as an SQL literal.
fn name(settings: &Settings) -> String {
    format!("'waybill.{:016x}'", settings.fingerprint())
}

/// Tries to take the lock on `connection`, without waiting.
pub fn try_take(
    mut connection: Connection,
    settings: &Settings,
) -> Result<LeaseAttempt<Connection>> {
    let lock = format!(
        "SET wait_timeout = {LEASE_TIMEOUT_SECONDS}; SELECT GET_LOCK({}, 0)",
        name(settings)
    );
    if connection.value::<u8>(&lock)? == 1 {
        Ok(LeaseAttempt::Acquired(Lease::keep(connection)))
    } else {
        Ok(LeaseAttempt::Taken(connection))
    }
}

/// Whether any session holds the pipeline's lock.
pub fn is_held(control: &mut Connection, settings: &Settings) -> Result<bool> {
    Ok(control.value::<u8>(&format!("SELECT IS_FREE_LOCK({})", name(settings)))? == 0)
}

impl LockConnection for Connection {
    fn ping(&mut self) -> Result<()> {
        self.query("SELECT 1").map(drop)
    }

    fn close(&mut self) {
        Connection::close(self);
    }
}
