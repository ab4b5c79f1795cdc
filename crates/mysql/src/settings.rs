//! What the user asks of the source.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use waybill_core::{Exclusion, Located, SnapshotMode, TablePattern};

use crate::catalog::table_id;
use crate::checkpoint::BinlogPosition;
use crate::{Gtid, Url};

/// No wildcard stands for these.
const SYSTEM_SCHEMAS: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];

#[derive(Clone)]
pub struct Settings {
    pub pipeline: String,
    pub url: Url,
    pub tables: Vec<Located<TablePattern>>,
    pub snapshot: SnapshotMode,
    /// Transactions that are not to be delivered.
    pub skip: Vec<Gtid>,
    /// The columns that the sinks leave out.
    pub exclusions: Vec<Exclusion>,
    /// Narrows a check, or a read with `snapshot: only`, to the tables with these ids.
    pub only_tables: Option<HashSet<u64>>,
    pub until_caught_up: bool,
    /// Take no lease.
    pub dry_run: bool,
    /// A table that does not exist is a mistake, where a restart must take it for a dropped one.
    pub is_strict: bool,
    /// What this process last committed. The server does not know how far a reader is.
    pub committed: Arc<Mutex<Option<BinlogPosition>>>,
}

impl Settings {
    pub(crate) fn streams(&self) -> bool {
        self.snapshot != SnapshotMode::Only
    }

    pub(crate) fn selects(&self, schema: &str, table: &str) -> bool {
        self.tables.iter().any(|pattern| matches(&pattern.value, schema, table))
            && self.only_tables.as_ref().is_none_or(|ids| ids.contains(&table_id(schema, table)))
    }

    /// Whether any table of this schema could be selected.
    pub(crate) fn reaches_into(&self, schema: &str) -> bool {
        self.tables.iter().any(|pattern| matches(&pattern.value, schema, pattern.value.texts()[1]))
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        waybill_database::fingerprint(&format!("waybill {}", self.pipeline))
    }
}

pub fn matches(pattern: &TablePattern, schema: &str, table: &str) -> bool {
    pattern.matches(schema, table)
        && (!SYSTEM_SCHEMAS.contains(&schema) || pattern.texts()[0] == schema)
}
