//! The pipeline's [`Lease`]: a named lock.

use waybill_core::Result;
use waybill_database::{Holder, Lease};

use crate::Settings;
use crate::wire::Connection;

fn name(settings: &Settings) -> String {
    format!("'waybill.{:016x}'", settings.fingerprint())
}

/// Gives the connection back if another instance has the lease.
pub fn take(mut connection: Connection, settings: &Settings) -> Result<Result<Lease, Connection>> {
    let lock = format!(
        "SET wait_timeout = {}; SELECT GET_LOCK({}, 0)",
        Lease::MAX_SILENCE_SECONDS,
        name(settings)
    );
    Ok(if connection.value::<u8>(&lock)? == 1 {
        Ok(Lease::keep(connection))
    } else {
        Err(connection)
    })
}

pub fn is_held(control: &mut Connection, settings: &Settings) -> Result<bool> {
    Ok(control.value::<u8>(&format!("SELECT IS_FREE_LOCK({})", name(settings)))? == 0)
}

impl Holder for Connection {
    fn run(&mut self, sql: &str) -> Result<()> {
        self.query(sql).map(drop)
    }

    fn close(&mut self) {
        Connection::close(self);
    }
}
