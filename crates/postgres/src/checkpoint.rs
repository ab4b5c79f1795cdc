//! The source's part of the checkpoint. It is stored data: every later release must read it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use waybill_core::{Commit, Error, Position, Result, Withheld};
use waybill_database::SnapshotRequests;
use waybill_database::snapshot::TableProgress;

use crate::lsn::Lsn;

/// Everything but the log position, shared between positions until it changes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceState {
    /// The server's system identifier.
    pub system: String,
    pub timeline: u32,
    pub database: String,
    /// None for `snapshot: only`.
    pub slot: Option<String>,
    pub publications: Vec<u32>,
    /// The highest table oid at the first start. A table above it is younger than the pipeline.
    pub newest_table: u32,
    /// Each captured table's oid, and that of its entry in a publication. A new entry means that
    /// the table was out of the publication for a time.
    pub tables: BTreeMap<u32, u32>,
    /// The tables whose snapshot is not complete.
    pub snapshot: BTreeMap<u32, PendingSnapshot>,
    #[serde(default, skip_serializing_if = "Withheld::is_empty")]
    pub withheld: Arc<Withheld>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PendingSnapshot {
    /// The stream carries its changes already. For a table found later it does so only once the
    /// snapshot has begun, which holds all that came before.
    pub live: bool,
    #[serde(flatten)]
    pub progress: TableProgress,
}

impl SourceState {
    pub fn is_live(&self, oid: u32) -> bool {
        self.tables.contains_key(&oid) && self.snapshot.get(&oid).is_none_or(|pending| pending.live)
    }
}

#[derive(Serialize, Deserialize)]
struct SourceCheckpoint<L> {
    /// The end of the last commit delivered, or a later point with nothing to deliver in between.
    /// None until the slot exists.
    lsn: Option<Lsn>,
    postgres: L,
}

pub fn parse(json: &RawValue) -> Result<(SourceState, Option<Lsn>)> {
    match serde_json::from_str(json.get()) {
        Ok(SourceCheckpoint { lsn, postgres }) => Ok((postgres, lsn)),
        Err(error) => Err(Error::foreign_checkpoint(format!("a PostgreSQL source: {error}"))),
    }
}

/// What the sink has committed, written by its thread.
#[derive(Default)]
pub struct Confirmed {
    lsn: AtomicU64,
    serial: AtomicU64,
    pub requests: OnceLock<SnapshotRequests>,
}

impl Confirmed {
    pub fn lsn(&self) -> Lsn {
        Lsn(self.lsn.load(Ordering::Relaxed))
    }
}

/// Where the source has read to, and the maker of its positions.
pub struct Progress {
    state: Arc<SourceState>,
    pub lsn: Option<Lsn>,
    pub confirmed: Arc<Confirmed>,
    /// Counts positions made.
    serial: u64,
    /// What the last position made holds.
    marked: (Option<Arc<SourceState>>, Option<Lsn>),
}

impl Progress {
    pub fn new(state: SourceState, lsn: Option<Lsn>) -> Self {
        let confirmed = Confirmed { lsn: lsn.unwrap_or_default().0.into(), ..Confirmed::default() };
        Self {
            state: Arc::new(state),
            lsn,
            confirmed: Arc::new(confirmed),
            serial: 0,
            marked: (None, lsn),
        }
    }

    pub fn state(&self) -> &SourceState {
        &self.state
    }

    /// Positions already made keep the ledger as it was.
    pub fn edit(&mut self) -> &mut SourceState {
        Arc::make_mut(&mut self.state)
    }

    pub fn note_streamed(&mut self, oid: u32) {
        if self.state.snapshot.get(&oid).is_some_and(|pending| !pending.progress.streamed) {
            self.edit().snapshot.entry(oid).or_default().progress.streamed = true;
        }
    }

    /// Never moves back.
    pub fn advance(&mut self, lsn: Lsn) {
        self.lsn = self.lsn.max(Some(lsn));
    }

    pub fn has_reached(&self, lsn: Lsn) -> bool {
        self.lsn >= Some(lsn)
    }

    pub fn state_is_marked(&self) -> bool {
        self.marked.0.as_ref().is_some_and(|marked| Arc::ptr_eq(marked, &self.state))
    }

    pub fn lsn_is_marked(&self) -> bool {
        self.marked.1 == self.lsn
    }

    pub fn is_all_confirmed(&self) -> bool {
        self.confirmed.serial.load(Ordering::Acquire) == self.serial
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(&SourceCheckpoint { lsn: self.lsn, postgres: self.state() })
    }

    pub fn new_position(&mut self) -> Arc<dyn Position> {
        self.serial += 1;
        self.marked = (Some(self.state.clone()), self.lsn);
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
            r#"{"lsn":"1/A0","postgres":{"system":"7","timeline":2,"database":"shop","slot":"waybill_shop","#,
            r#""publications":[5,6],"newest_table":9,"tables":{"8":11,"9":12},"snapshot":{"9":{"live":true,"#,
            r#""streamed":false,"repeats":false,"after":{"order":"id:23:0","key":["41"]}}}}}"#
        );
        let (state, lsn) = parse(serde_json::from_str(stored).unwrap()).unwrap();
        assert_eq!(lsn, Some(Lsn(0x1_0000_00A0)));
        assert_eq!(Progress::new(state, lsn).new_position().to_json().unwrap().get(), stored);
    }
}
