//! A database source's state entries. They are stored data: every later release must read them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use waybill_core::{Error, ExcludedColumns, Result, SNAPSHOT_REQUEST_PREFIX, StateReader};

use super::{Cause, TableName, TableState, TableStatus};
use crate::adoption::{SENT_PART_ENTRY, SentPart};

const TABLE_PREFIX: &str = "tables/";
const REPAIR_REQUEST_PREFIX: &str = "repairs/";
pub(super) const WITHHELD_ENTRY: &str = "withheld";

/// The state entries of a database source, as they were last committed.
#[derive(Default)]
pub struct StoredState {
    tables: Vec<Vec<u8>>,
    /// The excluded columns, tracked through renames.
    pub withheld: Option<ExcludedColumns>,
    pub(crate) sent_part: Option<SentPart>,
    /// The tables that are to be sent again, as `schema.table`.
    pub(super) snapshot_requests: Vec<String>,
    pub(super) repair_requests: Vec<RepairRequest>,
}

/// What `waybill repair` asks of a pipeline, for one table.
#[derive(Serialize, Deserialize)]
pub struct RepairRequest {
    #[serde(flatten)]
    pub table: TableName,
    pub cause: Cause,
    pub is_named: bool,
    pub claims: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dead_letters_since: Option<i64>,
}

impl StoredState {
    pub fn read(read: StateReader<'_>) -> Result<Self> {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into();
        Ok(Self {
            tables: read(TABLE_PREFIX)?,
            withheld: parse_all(&read(WITHHELD_ENTRY)?)?.pop(),
            sent_part: parse_all(&read(SENT_PART_ENTRY)?)?.pop(),
            snapshot_requests: read(SNAPSHOT_REQUEST_PREFIX)?.iter().map(text).collect(),
            repair_requests: parse_all(&read(REPAIR_REQUEST_PREFIX)?)?,
        })
    }

    /// Whether a user has made a request that the pipeline has yet to take up.
    pub fn has_requests(&self) -> bool {
        !(self.snapshot_requests.is_empty() && self.repair_requests.is_empty())
    }

    pub fn tables<D: DeserializeOwned + Default>(&self) -> Result<Vec<TableState<D>>> {
        parse_all(&self.tables)
    }

    /// The tables, without what is particular to their database.
    pub fn summaries(&self) -> Result<Vec<TableState<serde::de::IgnoredAny>>> {
        self.tables()
    }

    /// Each table's status, by name. A request counts as work in progress.
    pub fn statuses(&self) -> Result<Vec<TableStatus>> {
        let mut tables = self.summaries()?;
        tables.sort_by(|one, other| one.name.cmp(&other.name));
        for table in &mut tables {
            if self.snapshot_requests.contains(&table.name.to_string()) {
                table.backfill = Some(crate::snapshot::TableProgress::send_again());
            }
            if let Some(request) = self.repair_requests.iter().find(|it| it.table == table.name) {
                table.repair = Some(super::Repair::new(request.cause));
            }
        }
        Ok(tables.iter().map(TableStatus::of).collect())
    }

    /// The state entry that asks a pipeline to send `table` again.
    pub fn snapshot_request(table: &TableName) -> (String, Vec<u8>) {
        (snapshot_request_entry(&table.to_string()), table.to_string().into())
    }
}

impl RepairRequest {
    /// The state entry that makes this request.
    pub fn to_entry(&self) -> (String, Vec<u8>) {
        (self.entry_name(), to_json(self))
    }

    /// The name is the whole request, so that it replaces no other request for the table.
    pub(super) fn entry_name(&self) -> String {
        format!("{REPAIR_REQUEST_PREFIX}{}", String::from_utf8_lossy(&to_json(self)))
    }
}

pub(super) fn snapshot_request_entry(table: &str) -> String {
    format!("{SNAPSHOT_REQUEST_PREFIX}{table}")
}

/// The names are written as JSON, because either may contain a dot.
pub(super) fn table_entry(TableName { schema, table }: &TableName) -> String {
    format!("{TABLE_PREFIX}{}", serde_json::json!([schema, table]))
}

pub(super) fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("a state entry has only text and integers as keys")
}

fn parse_all<T: DeserializeOwned>(entries: &[Vec<u8>]) -> Result<Vec<T>> {
    let parse = |entry: &Vec<u8>| {
        serde_json::from_slice(entry)
            .map_err(|error| Error::foreign_checkpoint(format!("this kind of source: {error}")))
    };
    entries.iter().map(parse).collect()
}
