//! What every database source has in common, beyond the contract.

use std::sync::Arc;

use serde_json::Value as Json;

use crate::{
    BadRecord, Change, Commit, Diagnostic, Error, Record, RecordLocation, Result, StateReader,
    Table, Unit, Value, Values,
};

impl Change {
    /// The bad record for a row whose `column` has bytes with no equal in Unicode.
    #[cold]
    pub fn into_bad_text(self, column: usize, values: &Values) -> Record {
        let Self { table, transaction, op, ordinal, before, after, .. } = self;
        // Text could be private, so the message, which is logged, gives only a key's numbers.
        let (mut numbers, mut key) = (String::new(), serde_json::Map::new());
        for &index in &table.key {
            let name = &table.columns[index].name;
            let value = match after.or(before).map(|row| values.row(row).get(index)) {
                Some(Value::Int(number)) => {
                    numbers += &format!(", where `{name}` is {number}");
                    number.into()
                }
                Some(Value::Text(text) | Value::Decimal(text)) => text.into(),
                _ => Json::Null,
            };
            key.insert(name.clone(), value);
        }
        let reason = Error::bad_record(format!(
            "its column `{}` holds bytes that are no text in its character set{numbers}",
            table.columns[column].name
        ))
        .fix("correct the value");
        let location = RecordLocation::new(&table.to_string().into(), Unit::Row, ordinal);
        Record::Bad(Box::new(BadRecord {
            key: (!key.is_empty()).then(|| Json::Object(key).to_string().into()),
            ..BadRecord::new(location, reason, &[], (!op.is_snapshot()).then_some(transaction))
        }))
    }
}

impl Commit {
    pub fn take_on_snapshots<'a>(&mut self, tables: impl IntoIterator<Item = &'a String>) {
        self.state_entries.extend(
            tables.into_iter().map(|table| (format!("{SNAPSHOT_REQUESTS}{table}"), Vec::new())),
        );
    }
}

/// Starts the name of a memo that asks a database to send a table again. Its value is the table's
/// name, and the source empties it when it takes the task on.
pub const SNAPSHOT_REQUESTS: &str = "snapshots/";

/// The names of the tables that are asked for, and not yet taken on.
pub fn snapshot_requests(state_entries: StateReader<'_>) -> Result<Vec<String>> {
    let names = state_entries(SNAPSHOT_REQUESTS)?.into_iter().filter(|name| !name.is_empty());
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
pub struct SourceStatus {
    pub is_running: bool,
    /// Of the log, from the checkpoint to its end.
    pub lag_bytes: Option<u64>,
    /// Of the log that the database keeps for this reader.
    pub retained_bytes: Option<u64>,
    pub position: Option<String>,
    pub tables_to_snapshot: usize,
}

/// What a look at a database finds ahead of a run.
#[derive(Default)]
pub struct Preflight {
    /// The tables that would be captured, as they are now.
    pub tables: Vec<Arc<Table>>,
    /// The tables that the settings select, but that cannot be captured until a problem is mended.
    pub uncaptured: Vec<Arc<Table>>,
    pub diagnostics: Vec<Diagnostic>,
}
