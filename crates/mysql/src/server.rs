//! What the server says of its log.

use waybill_core::{Error, Result};

use crate::checkpoint::BinlogPosition;
use crate::gtid::Gtids;
use crate::wire::{Connection, Rows, literal, protocol_error, server_error};

pub const START_OVER: &str = "run `waybill reset`, and the next run starts over with a snapshot";

pub fn gtids(text: &str) -> Result<Gtids> {
    Gtids::parse(text).ok_or_else(protocol_error)
}

/// All that is committed.
pub fn executed(control: &mut Connection) -> Result<Gtids> {
    let variable = if control.is_mariadb() { "gtid_binlog_pos" } else { "gtid_executed" };
    gtids(&control.value::<String>(&format!("SELECT @@GLOBAL.{variable}"))?)
}

/// All that the log no longer holds.
pub fn purged(control: &mut Connection) -> Result<Gtids> {
    if !control.is_mariadb() {
        return gtids(&control.value::<String>("SELECT @@GLOBAL.gtid_purged")?);
    }
    let oldest: String = control.value("SHOW BINARY LOGS")?;
    at(control, &oldest, 4)
}

/// MariaDB's position at a place in its log.
pub fn at(control: &mut Connection, file: &str, offset: u64) -> Result<Gtids> {
    let position: String = control
        .value(&format!("SELECT coalesce(BINLOG_GTID_POS({}, {offset}), '?')", literal(file)))?;
    Gtids::parse(&position).ok_or_else(|| {
        Error::retry(format!("the server cannot read `{file}`: it was purged, or has an event over `max_allowed_packet`"))
            .fix("if this recurs, run FLUSH BINARY LOGS")
    })
}

/// A server says nothing of some gaps, so they are looked for ahead of each reading.
pub fn check_continues(control: &mut Connection, delivered: &Gtids) -> Result<()> {
    let gone = purged(control)?;
    if !delivered.covers(&gone) {
        return Err(Error::stop(format!(
            "the server has purged binary logs that were not delivered: it has purged `{gone}`, and the checkpoint is at `{delivered}`"
        ))
        .fix(format!("connect to a replica that still has them; or raise `binlog_expire_logs_seconds`, {START_OVER}")));
    }
    // A transaction is sent a moment before it counts as executed, and a new primary may be catching up.
    let mut known = executed(control)?;
    for _ in 0..20 {
        if known.covers(delivered) {
            return Ok(());
        }
        control.stop().sleep(std::time::Duration::from_millis(250))?;
        known = executed(control)?;
    }
    Err(Error::stop(format!(
        "the server lacks transactions that were delivered: it has `{known}`, and the checkpoint is at `{delivered}`"
    ))
    .fix(format!("if it is the wrong server, correct the URL; if it is behind, let it catch up; if it was restored or promoted without them, {START_OVER}")))
}

/// The file, the offset, and the databases that are and are not logged.
pub fn log_status(control: &mut Connection) -> Result<Result<Rows, server_error::ServerError>> {
    match control.attempt("SHOW MASTER STATUS")? {
        Err(error) if error.code == server_error::SYNTAX => {
            control.attempt("SHOW BINARY LOG STATUS")
        }
        answer => Ok(answer),
    }
}

/// How much of the log follows a place. None if that is another server's, or purged.
pub fn bytes_after(control: &mut Connection, place: &BinlogPosition) -> Result<Option<u64>> {
    let files = control.select::<2>("SHOW BINARY LOGS")?;
    let start = files.iter().position(|[name, _]| **name == *place.file);
    let sizes = start.map(|start| {
        files[start..].iter().filter_map(|[_, size]| size.parse::<u64>().ok()).sum::<u64>()
    });
    let is_same = control.value::<u32>("SELECT @@server_id")? == place.server_id;
    Ok(sizes.filter(|_| is_same).map(|size| size.saturating_sub(place.offset)))
}
