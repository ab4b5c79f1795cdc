//! Which transactions other sessions can see.
//!
//! A commit is streamed before it is visible, and long before if a synchronous standby is absent.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use waybill_core::{Result, lock};

use crate::wire::{Connection, protocol_error};

const POLL: Duration = Duration::from_millis(5);

/// A value of `pg_current_snapshot()`, with the 32-bit transaction ids that the stream has.
pub struct View {
    /// No transaction from this id on had ended.
    xmax: u32,
    /// The older transactions that were still in progress.
    in_progress: Vec<u32>,
}

impl View {
    pub fn take(connection: &mut Connection) -> Result<Self> {
        let mut text = connection.value::<String>("SELECT pg_current_snapshot()")?;
        // A standby lists no transaction as in progress, so only those before `xmin` surely ended.
        if connection.is_standby
            && let Some((xmin, _)) = text.split_once(':')
        {
            text = format!("{xmin}:{xmin}:");
        }
        Self::parse(&text).ok_or_else(protocol_error)
    }

    fn parse(text: &str) -> Option<Self> {
        let xid = |text: &str| Some(text.parse::<u64>().ok()? as u32);
        let (xmax, in_progress) = text.split_once(':')?.1.split_once(':')?;
        let in_progress = in_progress.split_terminator(',').map(xid).collect::<Option<_>>()?;
        Some(Self { xmax: xid(xmax)?, in_progress })
    }

    /// Whether the transaction had ended. Ids wrap around, so they are compared by their distance.
    pub fn has_ended(&self, xid: u32) -> bool {
        (xid.wrapping_sub(self.xmax) as i32) < 0 && !self.in_progress.contains(&xid)
    }
}

/// The transactions that a backfill must wait for. The session and its workers share it.
#[derive(Default)]
pub struct AwaitedTransactions {
    /// Those that the stream has begun to deliver, and that are not yet known to be visible.
    delivered: Mutex<Vec<u32>>,
    /// By a table's oid, those that were writing to it soon after it was published.
    writers: Mutex<HashMap<u32, Vec<u32>>>,
}

impl AwaitedTransactions {
    /// Starts with the transactions that an earlier run may have delivered, and that are still
    /// waiting for a synchronous standby. A role without `pg_read_all_stats` cannot see what
    /// another's session waits for, so it must count every one that has written.
    pub fn at_start(control: &mut Connection) -> Result<Self> {
        if control.is_standby
            || control.value::<String>("SHOW synchronous_standby_names")?.is_empty()
        {
            return Ok(Self::default());
        }
        let suspects = writers(
            control,
            "NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = own.pid AND state IS NOT NULL
                AND wait_event IS DISTINCT FROM 'SyncRep')",
        )?;
        Ok(Self { delivered: suspects.into(), ..Self::default() })
    }

    /// Call when the stream begins a transaction.
    #[inline]
    pub fn note_delivered(&self, xid: u32) {
        lock(&self.delivered).push(xid);
    }

    /// Forgets the delivered transactions that have become visible, and returns the others.
    pub fn prune(&self, connection: &mut Connection) -> Result<Vec<u32>> {
        // A standby streams only what it has replayed, and so can see.
        if connection.is_standby {
            lock(&self.delivered).clear();
        }
        if lock(&self.delivered).is_empty() {
            return Ok(Vec::new());
        }
        let view = View::take(connection)?;
        let mut delivered = lock(&self.delivered);
        delivered.retain(|&xid| !view.has_ended(xid));
        Ok(delivered.clone())
    }

    /// Waits until the transactions that were delivered before the call are visible.
    pub fn await_delivered(&self, connection: &mut Connection) -> Result<()> {
        let mut awaited = self.prune(connection)?;
        while !awaited.is_empty() {
            connection.stop().sleep(POLL)?;
            let view = View::take(connection)?;
            awaited.retain(|&xid| !view.has_ended(xid));
        }
        Ok(())
    }

    /// Whether any transaction is still open that was writing to the table at the first call. Once
    /// none is, the next call is a first call again.
    pub fn has_writers(&self, connection: &mut Connection, oid: u32) -> Result<bool> {
        let known = lock(&self.writers).remove(&oid);
        let mut open = match known {
            Some(known) => known,
            // A standby cannot see the primary's locks, so it waits for every transaction that has
            // begun. `age` is the distance to the next id that the log will give out.
            None if connection.is_standby => {
                let next: u64 = connection.value(
                    "SELECT id::text::int8 + age(id::xid)
                     FROM pg_snapshot_xmax(pg_current_snapshot()) id",
                )?;
                vec![(next as u32).wrapping_sub(1)]
            }
            None => writers(
                connection,
                &format!(
                    "written.relation IN (
                    WITH RECURSIVE tree(oid) AS (
                        SELECT {oid}::oid UNION ALL
                        SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid)
                    SELECT oid FROM tree)"
                ),
            )?,
        };
        let view = View::take(connection)?;
        open.retain(|&xid| !view.has_ended(xid));
        if open.is_empty() {
            return Ok(false);
        }
        lock(&self.writers).insert(oid, open);
        Ok(true)
    }
}

/// The ids of the open transactions that have written to a table of this database, and that meet
/// `condition`. The ids of subtransactions are among them, and count as ended.
fn writers(connection: &mut Connection, condition: &str) -> Result<Vec<u32>> {
    let rows = connection.query(&format!(
        "WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
        SELECT DISTINCT own.transactionid::text FROM locks own
        JOIN locks written USING (virtualtransaction)
        WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock'
            AND written.locktype = 'relation' AND written.mode = 'RowExclusiveLock'
            AND written.database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND {condition}"
    ))?;
    let xids = rows.into_iter().flatten().flatten();
    xids.map(|xid| xid.parse().map_err(|_| protocol_error())).collect()
}

#[test]
fn a_view_sees_only_what_had_ended_even_across_a_wraparound() {
    let view = View::parse("4294967290:4294967300:4294967290,4294967299").unwrap();
    let ended = [4294967289, 4294967290, 4294967291, 3, 4, 5].map(|xid| view.has_ended(xid));
    assert_eq!(ended, [true, false, true, false, false, false]);
    assert!(View::parse("7:7:").unwrap().has_ended(6));
}
