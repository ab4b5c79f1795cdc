//! Each table's state, as users see it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::{Serialize, Serializer};
use waybill_core::lock;

use super::{TableName, TableState};

/// Whether a table's topic equals it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    InStep,
    Backfilling,
    Repairing,
    Drifted,
    Dropped,
}

impl Condition {
    pub const ALL: [Self; 5] =
        [Self::InStep, Self::Backfilling, Self::Repairing, Self::Drifted, Self::Dropped];

    /// Users' scripts and dashboards match these words.
    pub fn name(self) -> &'static str {
        match self {
            Self::InStep => "in step",
            Self::Backfilling => "backfilling",
            Self::Repairing => "repairing",
            Self::Drifted => "drifted",
            Self::Dropped => "dropped",
        }
    }
}

impl Serialize for Condition {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// An element of `tables` in `waybill status --json` and `/status`.
#[derive(Debug, Clone, Serialize)]
pub struct TableStatus {
    pub table: String,
    pub state: Condition,
    pub cause: Option<String>,
    #[serde(skip)]
    pub repairs: u64,
}

impl TableStatus {
    pub fn of<D>(table: &TableState<D>) -> Self {
        let (state, cause) = match table {
            TableState { dropped_at: Some(_), .. } => (
                Condition::Dropped,
                Some("it was dropped, renamed or left out; its topic keeps what it has"),
            ),
            TableState { failure: Some(failure), .. } => (Condition::Drifted, Some(&**failure)),
            TableState { snapshot: Some(_), .. } => {
                (Condition::Backfilling, Some("it is in the first snapshot"))
            }
            TableState { backfill: Some(progress), .. } if progress.repeats => {
                (Condition::Backfilling, Some("it is being sent again"))
            }
            TableState { backfill: Some(_), .. } => (Condition::Backfilling, Some("it is new")),
            TableState { repair: Some(repair), .. } => {
                (Condition::Repairing, Some(repair.cause.description()))
            }
            TableState { drift: Some(reason), .. } => (Condition::Drifted, Some(&**reason)),
            _ => (Condition::InStep, None),
        };
        Self {
            table: table.name.to_string(),
            state,
            cause: cause.map(String::from),
            repairs: table.repairs,
        }
    }
}

/// The committed status of a running source's tables, for the admin server.
#[derive(Clone, Default)]
pub struct StatusBoard(Arc<Mutex<Board>>);

#[derive(Default)]
struct Board {
    tables: BTreeMap<TableName, TableStatus>,
    repairs: u64,
    missed_tables: u64,
    uncaptured_tables: usize,
}

impl StatusBoard {
    pub fn tables(&self) -> Vec<TableStatus> {
        lock(&self.0).tables.values().cloned().collect()
    }

    /// How many repairs have ended in this process.
    pub fn repairs(&self) -> u64 {
        lock(&self.0).repairs
    }

    /// How many tables this process has seen dropped before their rows were read.
    pub fn missed_tables(&self) -> u64 {
        lock(&self.0).missed_tables
    }

    /// How many tables the settings select that cannot be captured as they are.
    pub fn uncaptured_tables(&self) -> usize {
        lock(&self.0).uncaptured_tables
    }

    pub fn set_uncaptured_tables(&self, count: usize) {
        lock(&self.0).uncaptured_tables = count;
    }

    /// Forgets the tables, whose state another instance will change from now on.
    pub(crate) fn clear(&self) {
        lock(&self.0).tables.clear();
        self.set_uncaptured_tables(0);
    }

    pub(super) fn count_missed_table(&self) {
        lock(&self.0).missed_tables += 1;
    }

    pub(super) fn update(&self, name: TableName, status: Option<TableStatus>) {
        let board = &mut *lock(&self.0);
        let repairs = status.as_ref().map_or(0, |status| status.repairs);
        let earlier = match status {
            Some(status) => board.tables.insert(name, status),
            None => board.tables.remove(&name),
        };
        board.repairs += earlier.map_or(0, |earlier| repairs.saturating_sub(earlier.repairs));
    }
}
