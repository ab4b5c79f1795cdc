//! Noticing a connection pooler between waybill and the server.
//!
//! A pooler gives its clients process ids of its own. So do some hosted services' proxies, which
//! work well, so that alone is only a reason to look closer.

use waybill_core::{Error, Recovery, Result};

use crate::Settings;
use crate::wire::{Connection, Purpose};

/// Fails if the URL leads through a pooler that shares sessions, or that refuses replication.
/// `can_replicate` says whether the server itself would allow the role that.
pub fn check(control: &mut Connection, settings: &Settings, can_replicate: bool) -> Result<()> {
    let process = |connection: &mut Connection| connection.value::<i32>("SELECT pg_backend_pid()");
    let first = process(control)?;
    if first == control.backend_pid() {
        return Ok(());
    }
    let pooler = |what: &str| {
        Error::stop(format!("the URL leads through a connection pooler, such as PgBouncer, {what}"))
            .fix("give the host and port of PostgreSQL itself, which services often call the direct connection")
    };
    let stop = control.stop().clone();
    let other = &mut Connection::open(&settings.url, Purpose::Control, &stop)?;
    if process(other)? == first || process(control)? != first {
        return Err(pooler(
            "which shares sessions, so that waybill's lock and settings would not hold",
        ));
    }
    if !(settings.streams() && can_replicate) {
        return Ok(());
    }
    let replication = Connection::open(&settings.url, Purpose::Replication, &stop);
    match replication.and_then(|mut connection| connection.query("IDENTIFY_SYSTEM")) {
        Err(mut error) if error.recovery() != Recovery::Interrupted => {
            let cause =
                pooler(&format!("and replication fails there: {}", error.diagnostic.message));
            // A proxy that does carry replication may only be busy, so the recovery stays as it was.
            error.diagnostic = cause.diagnostic;
            Err(error)
        }
        _ => Ok(()),
    }
}
