//! The source's settings, and which tables they select.

use waybill_core::{Located, TablePattern};
use waybill_database::{CaptureOptions, SnapshotMode};

use crate::wire::qualified;
use crate::{Gtid, Url};

/// A wildcard never matches these schemas.
const SYSTEM_SCHEMAS: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];

/// The `mysql` section of a pipeline file.
#[derive(Clone)]
pub struct Settings {
    pub options: CaptureOptions,
    pub url: Url,
    pub tables: Vec<Located<TablePattern>>,

    /// Transactions whose changes are not to be delivered.
    pub skip: Vec<Gtid>,

    /// Whether a listed table that does not exist is an error, not a warning. A check sets this. A
    /// run does not, since the table may have been dropped after the pipeline started.
    pub missing_table_is_error: bool,
}

impl Settings {
    /// Whether the source reads the binlog, as it does except with `snapshot: only`.
    pub(crate) fn streams(&self) -> bool {
        self.options.snapshot != SnapshotMode::Only
    }

    /// Whether this table is captured.
    pub(crate) fn selects(&self, schema: &str, table: &str) -> bool {
        self.tables.iter().any(|pattern| matches(&pattern.value, schema, table))
            && !self.options.excludes(schema, table)
            && self
                .options
                .only_tables
                .as_ref()
                .is_none_or(|ids| ids.contains(&table_id(schema, table)))
    }

    /// Whether any table of this schema could be selected.
    pub(crate) fn may_select_in(&self, schema: &str) -> bool {
        self.tables.iter().any(|pattern| matches(&pattern.value, schema, pattern.value.texts()[1]))
    }

    /// A hash of the pipeline's name, which gives its lock's name and its id as a binlog reader.
    pub(crate) fn fingerprint(&self) -> u64 {
        waybill_database::fingerprint(&format!("waybill {}", self.options.pipeline))
    }
}

/// Whether `pattern` matches this table. A system schema matches only if the pattern names it.
pub fn matches(pattern: &TablePattern, schema: &str, table: &str) -> bool {
    pattern.matches(schema, table)
        && (!SYSTEM_SCHEMAS.contains(&schema) || pattern.texts()[0] == schema)
}

/// A table's stable id. It is a hash of the name, since the binlog's own table ids are temporary.
pub fn table_id(schema: &str, name: &str) -> u64 {
    waybill_database::fingerprint(&qualified(schema, name))
}
