//! The source's part of the checkpoint. It is stored data: every later release must read it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use waybill_core::{Commit, Error, ExcludedColumns, Position, Result};
use waybill_database::snapshot::TableProgress;
use waybill_database::tables::{Mark, StoredState, TableState, Tables};

use crate::catalog::{Fingerprint, Sightings};
use crate::lsn::Lsn;

/// The server, slot and publications that the checkpoint's position belongs to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceState {
    /// The server's system identifier.
    pub system: String,
    pub timeline: u32,
    /// The server was a standby when the run began, so its timeline may have changed since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_standby: bool,
    pub database: String,
    /// The slot's name, or None with `snapshot: only`.
    pub slot: Option<String>,
    /// The publications' oids, which reveal that one was dropped and created again.
    pub publications: Vec<u32>,
    /// The highest table oid at the first start. A table with a higher oid was created later.
    pub newest_table: u32,
    #[serde(flatten)]
    pub version_1: Version1,
}

/// What version 1 kept in the checkpoint itself. It is empty once it has been migrated.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Version1 {
    /// Maps each captured table's oid to [`TableDetails::entry`]. The oids are text, because serde
    /// cannot read numeric keys within a flattened struct.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tables: BTreeMap<String, u32>,
    /// The tables whose snapshot was not complete.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub snapshot: BTreeMap<String, PendingSnapshot>,
    #[serde(skip_serializing_if = "ExcludedColumns::is_empty")]
    pub withheld: ExcludedColumns,
}

/// A table whose snapshot was not complete, in version 1.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PendingSnapshot {
    /// The table's changes were being delivered. Otherwise it was new, and its snapshot not begun.
    pub live: bool,
    #[serde(flatten)]
    pub progress: TableProgress,
}

/// PostgreSQL's part of a table's state entry.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableDetails {
    pub oid: u32,
    /// The oid of the table's entry in a publication. A new entry means that the table was out of
    /// the publication for a time. None if only the stream has shown the table so far.
    pub entry: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Fingerprint>,
    #[serde(skip_serializing_if = "Sightings::is_empty")]
    pub sightings: Sightings,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SourceCheckpoint<S> {
    /// The end of the last commit delivered, or a later point with nothing to deliver in between.
    /// None until the slot exists.
    pub lsn: Option<Lsn>,
    /// The tables' state accounts for all DDL before this position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalog_lsn: Option<Lsn>,
    pub postgres: S,
}

/// The checkpoint of a pipeline that has no checkpoint topic, with its state entries.
#[derive(Serialize, Deserialize)]
pub struct WholeCheckpoint {
    #[serde(flatten)]
    pub checkpoint: SourceCheckpoint<SourceState>,
    #[serde(default)]
    pub table_states: Vec<TableState<TableDetails>>,
    #[serde(default)]
    pub withheld: ExcludedColumns,
}

pub fn parse(json: &RawValue) -> Result<SourceCheckpoint<SourceState>> {
    serde_json::from_str(json.get()).map_err(unreadable)
}

pub fn unreadable(error: serde_json::Error) -> Error {
    Error::foreign_checkpoint(format!("a PostgreSQL source: {error}"))
}

/// The position that the sink has committed. The sink's thread writes it, and the source's threads
/// read it.
pub struct Confirmed(AtomicU64);

impl Confirmed {
    pub fn lsn(&self) -> Lsn {
        Lsn(self.0.load(Ordering::Relaxed))
    }
}

/// How far the source has read. It makes the positions that go into batches.
pub struct Progress {
    pub state: Arc<SourceState>,
    pub tables: Tables<TableDetails>,
    pub lsn: Option<Lsn>,
    pub catalog_lsn: Option<Lsn>,
    pub confirmed: Arc<Confirmed>,
    /// `lsn` and `catalog_lsn` in the last position made.
    last: [Option<Lsn>; 2],
}

impl Progress {
    pub fn new(state: SourceState, tables: Tables<TableDetails>, lsn: Option<Lsn>) -> Self {
        let confirmed = Arc::new(Confirmed(lsn.unwrap_or_default().0.into()));
        Self { state: state.into(), tables, lsn, catalog_lsn: None, confirmed, last: [None; 2] }
    }

    /// Takes up the requests for the tables that are captured at this point of the log.
    pub fn accept_requests(&mut self, stored: &mut StoredState) {
        let captured = self.tables.all_live().map(|state| state.name.clone()).collect();
        self.tables.accept_requests(stored, &captured);
    }

    /// Moves the log position forward to `lsn`. It never moves back.
    pub fn advance(&mut self, lsn: Lsn) {
        self.lsn = self.lsn.max(Some(lsn));
    }

    pub fn has_reached(&self, lsn: Lsn) -> bool {
        self.lsn >= Some(lsn)
    }

    /// Whether a new position would be further on than the last one.
    pub fn has_moved(&self) -> bool {
        self.last != [self.lsn, self.catalog_lsn]
    }

    pub fn to_whole_json(&self) -> serde_json::Result<String> {
        let postgres = SourceState::clone(&self.state);
        // Such a pipeline repairs nothing, so it has no use for more.
        let without_sightings = |state: &TableState<TableDetails>| {
            let mut state = state.clone();
            state.details.sightings = Sightings::default();
            state
        };
        serde_json::to_string(&WholeCheckpoint {
            checkpoint: SourceCheckpoint { lsn: self.lsn, catalog_lsn: None, postgres },
            table_states: self.tables.all().map(without_sightings).collect(),
            withheld: ExcludedColumns::clone(self.tables.withheld()),
        })
    }

    /// Makes a position from the current state and LSN.
    pub fn new_position(&mut self) -> Arc<dyn Position> {
        self.last = [self.lsn, self.catalog_lsn];
        Arc::new(PostgresPosition {
            state: self.state.clone(),
            lsn: self.lsn,
            catalog_lsn: self.catalog_lsn,
            mark: self.tables.mark(),
            confirmed: self.confirmed.clone(),
        })
    }
}

struct PostgresPosition {
    state: Arc<SourceState>,
    lsn: Option<Lsn>,
    catalog_lsn: Option<Lsn>,
    mark: Mark,
    confirmed: Arc<Confirmed>,
}

impl Position for PostgresPosition {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        let Self { lsn, catalog_lsn, .. } = *self;
        serde_json::value::to_raw_value(&SourceCheckpoint {
            lsn,
            catalog_lsn,
            postgres: &*self.state,
        })
    }

    fn attach(&self, commit: &mut Commit) -> Result<()> {
        self.mark.attach(commit);
        Ok(())
    }

    fn confirm(self: Arc<Self>) {
        self.confirmed.0.fetch_max(self.lsn.unwrap_or_default().0, Ordering::Relaxed);
        self.mark.confirm();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_of_each_version_round_trips_unchanged() {
        let server = concat!(
            r#""postgres":{"system":"7","timeline":2,"database":"shop","#,
            r#""slot":"waybill_shop","publications":[5,6],"newest_table":9"#
        );
        let tables = concat!(
            r#""tables":{"8":11,"9":12},"snapshot":{"9":{"live":true,"#,
            r#""streamed":false,"repeats":false,"after":{"order":"id:23:0","key":["41"]}}}"#
        );
        for stored in [
            format!(r#"{{"lsn":"1/A0",{server},{tables}}}}}"#),
            format!(r#"{{"lsn":"1/A0","catalog_lsn":"1/80",{server}}}}}"#),
        ] {
            let checkpoint = parse(serde_json::from_str(&stored).unwrap()).unwrap();
            assert_eq!(checkpoint.lsn, Some(Lsn(0x1_0000_00A0)));
            assert_eq!(serde_json::to_string(&checkpoint).unwrap(), stored);
            let whole: WholeCheckpoint = serde_json::from_str(&stored).unwrap();
            assert_eq!(whole.checkpoint.postgres, checkpoint.postgres);
        }
    }
}
