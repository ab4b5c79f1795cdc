//! A view of the tables, together with exactly the transactions that it holds.
//!
//! MariaDB says so itself. MySQL does not, so the view must begin while no commit is under way:
//!
//! 1. By luck. A transaction owns its GTID from before its rows show until that is listed as
//!    executed. If the list is the same on both sides of the view's start and no GTID is owned after
//!    it, the two agree. This takes no lock and no grant, and is tried first.
//! 2. Under the global read lock, which holds commits back.
//! 3. Under read locks on the tables. Others' commits may be listed or not: their rows are not read.
//!
//! A lock is asked for briefly, and is held for two statements.

use std::time::{Duration, Instant};

use waybill_core::{Error, Result};
use waybill_database::LEASE_TIMEOUT_SECONDS;

use crate::Url;
use crate::catalog::Definition;
use crate::gtid::Gtids;
use crate::server;
use crate::wire::server_error::{DEADLOCK, LOCK_WAIT_TIMEOUT};
use crate::wire::{Connection, protocol_error};

pub const BEGIN: &str = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
const TRY_LUCK_FOR: Duration = Duration::from_secs(1);

/// Begins the view on `reader`. None if the server is too busy for that now.
pub fn take(reader: &mut Connection, url: &Url, tables: &[Definition]) -> Result<Option<Gtids>> {
    if reader.is_mariadb() {
        reader.query(BEGIN)?;
        return mariadb_position(reader).map(Some);
    }
    let start = Instant::now();
    while start.elapsed() < TRY_LUCK_FOR {
        let executed = "SELECT @@GLOBAL.gtid_executed";
        let answers = reader.select(&format!(
            "COMMIT; {executed}; {BEGIN}; SELECT @@GLOBAL.gtid_owned; {executed}"
        ))?;
        let [[before], [owned], [after]] = answers.try_into().map_err(|_| protocol_error())?;
        if owned.is_empty() && before == after {
            return server::gtids(&after).map(Some);
        }
        reader.stop().sleep(Duration::from_millis(1))?;
    }
    under_lock(reader, url, tables)
}

/// The server passes the answer through variables that all sessions share, so another's `SHOW STATUS`
/// can put a later position in its place. The view's own never changes.
fn mariadb_position(reader: &mut Connection) -> Result<Gtids> {
    const READINGS: usize = 5;
    loop {
        let rows =
            reader.select(&["SHOW STATUS LIKE 'binlog\\_snapshot\\_%'"; READINGS].join(";"))?;
        let (readings @ [first @ [[_, file], [_, offset]], ..], []) = rows.as_chunks() else {
            return Err(protocol_error());
        };
        if readings.iter().all(|reading| reading == first) {
            return server::at(reader, file, offset.parse().map_err(|_| protocol_error())?);
        }
    }
}

fn under_lock(reader: &mut Connection, url: &Url, tables: &[Definition]) -> Result<Option<Gtids>> {
    let mut locker = Connection::open(url, reader.stop())?;
    // Should this process freeze, the server takes the lock back.
    locker
        .query(&format!("SET lock_wait_timeout = 1, wait_timeout = {}", LEASE_TIMEOUT_SECONDS))?;
    let each = Vec::from_iter(tables.iter().map(|table| format!("{} READ", table.qualified())));
    for lock in ["FLUSH TABLES WITH READ LOCK".into(), format!("LOCK TABLES {}", each.join(", "))] {
        match locker.attempt(&lock)? {
            Ok(_) => {
                reader.query(BEGIN)?;
                let executed = server::executed(&mut locker)?;
                locker.query("UNLOCK TABLES")?;
                return Ok(Some(executed));
            }
            Err(error) if error.is_denial() => {}
            Err(error)
                if matches!(error.code, LOCK_WAIT_TIMEOUT | DEADLOCK)
                    || error.is_about_a_missing_name() =>
            {
                break;
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(None)
}

pub fn too_busy() -> Error {
    Error::retry("a snapshot is waiting to start: the server had no moment without a commit, and gave no lock within a second")
        .fix("none is needed if it starts soon; otherwise GRANT RELOAD ON *.* to the user, and end any long statement")
}
