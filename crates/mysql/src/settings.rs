//! What the user asks of the source.

use waybill_core::{Located, TablePattern};
use waybill_database::{CaptureOptions, SnapshotMode};

use crate::wire::qualified;
use crate::{Gtid, Url};

/// No wildcard stands for these.
const SYSTEM_SCHEMAS: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];

#[derive(Clone)]
pub struct Settings {
    pub options: CaptureOptions,
    pub url: Url,
    pub tables: Vec<Located<TablePattern>>,

    /// Transactions that are not to be delivered.
    pub skip: Vec<Gtid>,

    /// A table that does not exist is a mistake, where a restart must take it for a dropped one.
    pub is_strict: bool,
}

impl Settings {
    pub(crate) fn streams(&self) -> bool {
        self.options.snapshot != SnapshotMode::Only
    }

    pub(crate) fn selects(&self, schema: &str, table: &str) -> bool {
        self.tables.iter().any(|pattern| matches(&pattern.value, schema, table))
            && self
                .options
                .only_tables
                .as_ref()
                .is_none_or(|ids| ids.contains(&table_id(schema, table)))
    }

    /// Whether any table of this schema could be selected.
    pub(crate) fn reaches_into(&self, schema: &str) -> bool {
        self.tables.iter().any(|pattern| matches(&pattern.value, schema, pattern.value.texts()[1]))
    }

    pub(crate) fn fingerprint(&self) -> u64 {
        waybill_database::fingerprint(&format!("waybill {}", self.options.pipeline))
    }
}

pub fn matches(pattern: &TablePattern, schema: &str, table: &str) -> bool {
    pattern.matches(schema, table)
        && (!SYSTEM_SCHEMAS.contains(&schema) || pattern.texts()[0] == schema)
}

/// The log tells tables apart only by name.
pub fn table_id(schema: &str, name: &str) -> u64 {
    waybill_database::fingerprint(&qualified(schema, name))
}
