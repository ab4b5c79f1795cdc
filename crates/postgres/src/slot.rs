//! Replication slots, and the checks that a checkpoint still belongs to this server's history.
//!
//! PostgreSQL makes none of these checks itself: asked for a position behind the slot it jumps
//! forward, and asked for one beyond the log it sends nothing.

use serde::Deserialize;
use waybill_core::{Error, Result};

use crate::checkpoint::SourceState;
use crate::lsn::Lsn;
use crate::wire::server_error::CONFIGURATION_LIMIT_EXCEEDED;
use crate::wire::{Connection, cell, identifier, literal};

/// The fix for an error after which the stream cannot continue without a gap.
pub const SKIP_GAP: &str = "to go on from now, and send only what the topics lack, run \
    `waybill repair FILE`; or start over with `waybill reset`";

/// SQL for a position that is past every commit that a session can see. On a standby, a commit is
/// visible just before the replay position passes it.
pub const LOG_END: &str = "CASE WHEN pg_is_in_recovery()
    THEN greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn())
    ELSE pg_current_wal_insert_lsn() END";
/// SQL for the position that the server has written its log to, or has replayed it to.
pub const LOG_WRITTEN: &str =
    "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END";

/// A row of `pg_replication_slots`.
#[derive(Deserialize)]
pub struct Slot {
    pub name: String,
    pub database: Option<String>,
    plugin: Option<String>,
    /// The slot's `confirmed_flush_lsn`, or None while the slot is being created.
    confirmed: Option<Lsn>,
    /// The server has invalidated the slot.
    lost: bool,
    /// The slot is a standby's copy of one on its primary.
    is_synced: bool,
    pub active_pid: Option<i32>,
}

impl Slot {
    pub fn find(control: &mut Connection, name: &str) -> Result<Option<Self>> {
        control.select_one(&format!(
            "SELECT slot_name AS name, database, plugin, confirmed_flush_lsn AS confirmed,
                active_pid, wal_status IS NOT DISTINCT FROM 'lost' AS lost,
                to_jsonb(slot) @> '{{\"synced\": true}}' AS is_synced
             FROM pg_replication_slots slot WHERE slot_name = {}",
            literal(name)
        ))
    }

    pub fn check_unused(&self) -> Result<()> {
        let Some(pid) = self.active_pid else { return Ok(()) };
        Err(Error::stop(format!("slot `{}` is in use by server process {pid}", self.name))
            .fix("stop that reader first"))
    }

    /// Fails unless the slot is one that a pipeline on `database` can have made.
    pub fn check_database(&self, database: &str) -> Result<()> {
        if self.database.as_deref() == Some(database) && self.plugin.as_deref() == Some("pgoutput")
        {
            return Ok(());
        }
        let name = &self.name;
        Err(Error::stop(format!("slot `{name}` is not a pgoutput slot of database `{database}`"))
            .fix("choose another `slot`; one of another plugin can be copied with pg_copy_logical_replication_slot"))
    }

    /// The position from which the slot can deliver.
    pub fn start(&self, database: &str) -> Result<Lsn> {
        self.check_database(database)?;
        let name = &self.name;
        if self.lost {
            return Err(Error::stop(format!(
                "slot `{name}` has been invalidated, and the log that it needs is gone"
            ))
            .fix(format!("raise `max_slot_wal_keep_size`; {SKIP_GAP}")));
        }
        self.confirmed.ok_or_else(|| Error::retry(format!("slot `{name}` is still being created")))
    }
}

/// Fails unless the slot still holds everything after `checkpoint`.
pub fn check_covers(
    control: &mut Connection,
    name: &str,
    database: &str,
    checkpoint: Lsn,
) -> Result<()> {
    let slot = Slot::find(control, name)?;
    if control.is_standby && slot.as_ref().is_none_or(|slot| slot.is_synced) {
        // During a failover, the primary's name can lead to a standby for a time.
        return Err(Error::retry(format!(
            "the server is a standby, and slot `{name}` was not made on it"
        ))
        .fix(format!("connect to the server that has the slot; or, {SKIP_GAP}")));
    }
    let Some(slot) = slot else {
        return Err(Error::stop(format!(
            "slot `{name}` is gone, and with it the changes after {checkpoint}"
        ))
        .fix(SKIP_GAP));
    };
    let start = slot.start(database)?;
    if start > checkpoint {
        return Err(Error::stop(format!(
            "slot `{name}` is at {start}, past the checkpoint at {checkpoint}: it was re-created, \
             or read by something else"
        ))
        .fix(SKIP_GAP));
    }
    Ok(())
}

/// A new slot, and its exported snapshot, which holds every commit before the slot's position.
pub struct CreatedSlot {
    pub lsn: Lsn,
    /// The snapshot's name. It is valid until the next command on the slot's connection.
    pub snapshot: String,
}

/// Creates a slot. The server first waits for the transactions that are writing to end.
pub fn create(replication: &mut Connection, name: &str, temporary: bool) -> Result<CreatedSlot> {
    let kind = if temporary { "TEMPORARY LOGICAL" } else { "LOGICAL" };
    // With `FAILOVER`, standbys that have `sync_replication_slots` keep a copy of the slot.
    let options = if replication.version >= 17 && !temporary && !replication.is_standby {
        "(SNAPSHOT 'export', FAILOVER true)"
    } else {
        "EXPORT_SNAPSHOT"
    };
    if replication.is_standby {
        tracing::info!(
            "a standby can create a slot only once its primary writes; if that is idle, run \
         SELECT pg_log_standby_snapshot(); on it"
        );
    }
    let command = format!("CREATE_REPLICATION_SLOT {} {kind} pgoutput {options}", identifier(name));
    let rows = replication.try_query(&command)?.map_err(|error| {
        let is_full = error.code == CONFIGURATION_LIMIT_EXCEEDED;
        let error = Error::from(error).context(format!("slot `{name}` cannot be created"));
        if is_full {
            error.fix(
                "drop an unused slot; or raise `max_replication_slots`, and restart the server",
            )
        } else {
            error
        }
    })?;
    Ok(CreatedSlot { lsn: cell(&rows, 1)?, snapshot: cell(&rows, 2)? })
}

/// A name for a slot that ends with this connection.
pub fn temporary_name(replication: &Connection) -> String {
    format!("waybill_temporary_{}", replication.backend_pid())
}

/// The server's answer to `IDENTIFY_SYSTEM`.
pub struct SystemIdentity {
    pub system: String,
    pub timeline: u32,
    pub log_end: Lsn,
    pub database: String,
}

impl SystemIdentity {
    pub fn of(replication: &mut Connection) -> Result<Self> {
        let rows = replication.query("IDENTIFY_SYSTEM")?;
        Ok(Self {
            system: cell(&rows, 0)?,
            timeline: cell(&rows, 1)?,
            log_end: cell(&rows, 2)?,
            database: cell(&rows, 3)?,
        })
    }

    /// Fails unless this server's history includes the checkpoint.
    pub fn check_continues(
        &self,
        replication: &mut Connection,
        state: &SourceState,
        lsn: Lsn,
    ) -> Result<()> {
        if (&self.system, &self.database) != (&state.system, &state.database) {
            return Err(Error::stop(format!(
                "the checkpoint is for database `{}` of system {}, but this is `{}` of system {}",
                state.database, state.system, self.database, self.system
            ))
            .fix(format!(
                "correct the URL, or give this pipeline a `name` of its own; if the database has \
                 moved here: {SKIP_GAP}"
            )));
        }
        let shared_until = match self.timeline.cmp(&state.timeline) {
            std::cmp::Ordering::Equal => Some(self.log_end),
            std::cmp::Ordering::Less => None,
            // A standby's stream goes on through a promotion, and no other server has its slot.
            std::cmp::Ordering::Greater if state.is_standby => Some(self.log_end),
            std::cmp::Ordering::Greater => {
                let history: String =
                    cell(&replication.query(&format!("TIMELINE_HISTORY {}", self.timeline))?, 1)?;
                history.lines().find_map(|line| {
                    let mut fields = line.split_whitespace();
                    if fields.next()?.parse() != Ok(state.timeline) {
                        return None;
                    }
                    fields.next()?.parse().ok()
                })
            }
        };
        if replication.is_standby && (self.log_end < lsn || shared_until.is_none()) {
            return Err(Error::retry(format!("the standby has not yet replayed its log to {lsn}"))
                .fix("wait for it; if it does not get there, check its replication"));
        }
        if shared_until.is_none_or(|end| end < lsn) {
            return Err(Error::stop(format!(
                "the checkpoint, at {lsn} on timeline {}, is not in this server's history \
                 (timeline {}): Kafka holds changes that a restore or a failover has lost",
                state.timeline, self.timeline
            ))
            .fix(SKIP_GAP));
        }
        Ok(())
    }
}

/// A position that is past every commit so far, and that the stream will reach.
pub fn end_of_log(control: &mut Connection) -> Result<Lsn> {
    if control.is_standby {
        return control.value(&format!("SELECT {LOG_END}"));
    }
    let rows = control.query("SELECT pg_current_wal_flush_lsn(), pg_current_wal_insert_lsn()")?;
    let flushed: Lsn = cell(&rows, 0)?;
    let inserted: Lsn = cell(&rows, 1)?;
    if flushed < inserted {
        // Asynchronous commits are not streamed until flushed. An empty commit of our own makes
        // sure that the log is flushed past them, and does not end short of `inserted`.
        control.query("SELECT pg_current_xact_id()")?;
    }
    Ok(inserted)
}
