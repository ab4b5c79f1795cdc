//! The source's part of the checkpoint. It is stored data: every later release must read it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use waybill_core::{Commit, Error, ExcludedColumns, Position, Result};
use waybill_database::SnapshotRequests;
use waybill_database::snapshot::TableProgress;

use crate::lsn::Lsn;

/// Everything in the checkpoint but the log position. Positions share it until it changes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceState {
    /// The server's system identifier.
    pub system: String,
    pub timeline: u32,
    pub database: String,
    /// The slot's name, or None with `snapshot: only`.
    pub slot: Option<String>,
    /// The publications' oids, which reveal that one was dropped and created again.
    pub publications: Vec<u32>,
    /// The highest table oid at the first start. A table with a higher oid was created later.
    pub newest_table: u32,
    /// Maps each captured table's oid to the oid of its entry in a publication. A new entry means
    /// that the table was out of the publication for a time.
    pub tables: BTreeMap<u32, u32>,
    /// The tables whose snapshot is not complete.
    pub snapshot: BTreeMap<u32, PendingSnapshot>,
    /// The excluded columns, tracked through renames.
    #[serde(default, skip_serializing_if = "ExcludedColumns::is_empty")]
    pub withheld: Arc<ExcludedColumns>,
}

/// A table whose snapshot is not complete.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PendingSnapshot {
    /// The table's changes are delivered from the stream. For a table discovered after the first
    /// start, this becomes true only once its snapshot has begun, which covers the earlier changes.
    pub live: bool,
    #[serde(flatten)]
    pub progress: TableProgress,
}

impl SourceState {
    /// Whether the table is captured, and its changes are delivered from the stream.
    pub fn is_live(&self, oid: u32) -> bool {
        self.tables.contains_key(&oid) && self.snapshot.get(&oid).is_none_or(|pending| pending.live)
    }
}

#[derive(Serialize, Deserialize)]
struct SourceCheckpoint<S> {
    /// The end of the last commit delivered, or a later point with nothing to deliver in between.
    /// None until the slot exists.
    lsn: Option<Lsn>,
    postgres: S,
}

/// Reads a stored checkpoint as its state and its log position.
pub fn parse(json: &RawValue) -> Result<(SourceState, Option<Lsn>)> {
    match serde_json::from_str(json.get()) {
        Ok(SourceCheckpoint { lsn, postgres }) => Ok((postgres, lsn)),
        Err(error) => Err(Error::foreign_checkpoint(format!("a PostgreSQL source: {error}"))),
    }
}

/// What the sink has committed. The sink's thread writes it, and the source's threads read it.
#[derive(Default)]
pub struct Confirmed {
    lsn: AtomicU64,
    /// The serial number of the last position that was committed.
    serial: AtomicU64,
    /// The snapshot requests that the next commit acknowledges.
    pub requests: OnceLock<SnapshotRequests>,
}

impl Confirmed {
    pub fn lsn(&self) -> Lsn {
        Lsn(self.lsn.load(Ordering::Relaxed))
    }
}

/// How far the source has read. It makes the positions that go into batches.
pub struct Progress {
    state: Arc<SourceState>,
    pub lsn: Option<Lsn>,
    pub confirmed: Arc<Confirmed>,
    /// The number of positions made so far.
    serial: u64,
    /// The state in the last position made.
    last_state: Option<Arc<SourceState>>,
    /// The LSN in the last position made, or else the LSN that this run started from.
    last_lsn: Option<Lsn>,
}

impl Progress {
    pub fn new(state: SourceState, lsn: Option<Lsn>) -> Self {
        let confirmed = Confirmed { lsn: lsn.unwrap_or_default().0.into(), ..Confirmed::default() };
        Self {
            state: Arc::new(state),
            lsn,
            confirmed: Arc::new(confirmed),
            serial: 0,
            last_state: None,
            last_lsn: lsn,
        }
    }

    pub fn state(&self) -> &SourceState {
        &self.state
    }

    /// The state, copied on write, so that positions already made are not affected.
    pub fn edit(&mut self) -> &mut SourceState {
        Arc::make_mut(&mut self.state)
    }

    /// Records that the stream delivered a change to the table, if its snapshot is pending.
    pub fn note_streamed(&mut self, oid: u32) {
        if self.state.snapshot.get(&oid).is_some_and(|pending| !pending.progress.streamed) {
            self.edit().snapshot.entry(oid).or_default().progress.streamed = true;
        }
    }

    /// Moves the log position forward to `lsn`. It never moves back.
    pub fn advance(&mut self, lsn: Lsn) {
        self.lsn = self.lsn.max(Some(lsn));
    }

    pub fn has_reached(&self, lsn: Lsn) -> bool {
        self.lsn >= Some(lsn)
    }

    /// Whether the state was edited since the last position was made, or none was made yet.
    pub fn has_new_state(&self) -> bool {
        self.last_state.as_ref().is_none_or(|last| !Arc::ptr_eq(last, &self.state))
    }

    /// Whether the log position has moved since the last position was made.
    pub fn has_new_lsn(&self) -> bool {
        self.last_lsn != self.lsn
    }

    /// Whether the sink has committed every position made so far.
    pub fn is_all_confirmed(&self) -> bool {
        self.confirmed.serial.load(Ordering::Acquire) == self.serial
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(&SourceCheckpoint { lsn: self.lsn, postgres: self.state() })
    }

    /// Makes a position from the current state and LSN.
    pub fn new_position(&mut self) -> Arc<dyn Position> {
        self.serial += 1;
        self.last_state = Some(self.state.clone());
        self.last_lsn = self.lsn;
        Arc::new(PostgresPosition {
            state: self.state.clone(),
            lsn: self.lsn,
            serial: self.serial,
            confirmed: self.confirmed.clone(),
        })
    }
}

struct PostgresPosition {
    state: Arc<SourceState>,
    lsn: Option<Lsn>,
    serial: u64,
    confirmed: Arc<Confirmed>,
}

impl Position for PostgresPosition {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        serde_json::value::to_raw_value(&SourceCheckpoint { lsn: self.lsn, postgres: &*self.state })
    }

    fn attach(&self, commit: &mut Commit) -> Result<()> {
        if let Some(requests) = self.confirmed.requests.get() {
            requests.attach(commit);
        }
        Ok(())
    }

    fn confirm(self: Arc<Self>) {
        if let Some(requests) = self.confirmed.requests.get() {
            requests.confirm();
        }
        self.confirmed.lsn.fetch_max(self.lsn.unwrap_or_default().0, Ordering::Relaxed);
        self.confirmed.serial.store(self.serial, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_checkpoint_round_trips_unchanged() {
        let stored = concat!(
            r#"{"lsn":"1/A0","postgres":{"system":"7","timeline":2,"database":"shop","#,
            r#""slot":"waybill_shop","publications":[5,6],"newest_table":9,"#,
            r#""tables":{"8":11,"9":12},"snapshot":{"9":{"live":true,"#,
            r#""streamed":false,"repeats":false,"after":{"order":"id:23:0","key":["41"]}}}}}"#
        );
        let (state, lsn) = parse(serde_json::from_str(stored).unwrap()).unwrap();
        assert_eq!(lsn, Some(Lsn(0x1_0000_00A0)));
        assert_eq!(Progress::new(state, lsn).new_position().to_json().unwrap().get(), stored);
    }
}
