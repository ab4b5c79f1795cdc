//! What every database source has in common, beyond the contract.

use crate::Result;
use crate::{Commit, Recall};

impl Commit {
    pub fn take_on_snapshots<'a>(&mut self, tables: impl IntoIterator<Item = &'a String>) {
        self.memos.extend(
            tables.into_iter().map(|table| (format!("{SNAPSHOT_REQUESTS}{table}"), Vec::new())),
        );
    }
}

/// Starts the name of a memo that asks a database to send a table again. Its value is the table's
/// name, and the source empties it when it takes the task on.
pub const SNAPSHOT_REQUESTS: &str = "snapshots/";

/// The names of the tables that are asked for, and not yet taken on.
pub fn snapshot_requests(memos: Recall<'_>) -> Result<Vec<String>> {
    let names = memos(SNAPSHOT_REQUESTS)?.into_iter().filter(|name| !name.is_empty());
    Ok(names.map(|name| String::from_utf8_lossy(&name).into()).collect())
}

/// Whether a database's rows are sent ahead of its changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SnapshotMode {
    #[default]
    Initial,
    Never,
    /// The log is not read.
    Only,
}

/// Where a database's reader stands, as the database sees it.
#[derive(Debug, Clone, Default)]
pub struct Standing {
    pub is_running: bool,
    /// Of the log, from the checkpoint to its end.
    pub lag_bytes: Option<u64>,
    /// Of the log that the database keeps for this reader.
    pub retained_bytes: Option<u64>,
    pub position: Option<String>,
    pub tables_to_snapshot: usize,
}
