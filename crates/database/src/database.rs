//! The [`Database`] trait: what the commands ask of a database, whichever it is.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_core::{
    Diagnostic, ExcludedColumns, Exclusion, Located, Result, Source, Stop, Table, TablePattern,
    near_miss,
};

use crate::tables::StatusBoard;
use crate::{DebeziumOffset, Mirror, StoreAdoption};

/// A database source's settings, and the operations on them. It holds no connection: each method
/// that needs one opens its own.
///
/// Every `checkpoint` argument is this source's part of the pipeline's checkpoint.
pub trait Database: Send + Sync {
    /// The source's key in the pipeline file.
    fn kind(&self) -> &'static str;

    /// The schema of a table whose name has none.
    fn default_schema(&self) -> &str;

    /// The patterns that select the captured tables, or None if every table is captured.
    fn table_patterns(&self) -> Option<Vec<&TablePattern>>;

    /// Patterns of the topics that applications may send messages to through the log.
    fn message_topics(&self) -> &[String] {
        &[]
    }

    /// Whether this is the PostgreSQL database of that name on one of `hosts`.
    fn is_at(&self, _hosts: &[(String, u16)], _database: &str) -> bool {
        false
    }

    /// Whether every record has all of its row's columns.
    fn sends_whole_rows(&self) -> bool {
        true
    }

    /// The settings that every database has.
    fn options(&self) -> &CaptureOptions;

    /// A copy of this database with other options.
    fn with_options(&self, options: CaptureOptions) -> Arc<dyn Database>;

    /// A source for the engine. It must not connect until the engine asks for the lease.
    fn source(&self) -> Box<dyn Source>;

    /// Lists the captured tables, and everything that would stop the pipeline. It is called before
    /// each run and by `waybill check`, and must change nothing.
    fn preflight(&self, stop: &Stop) -> Result<Preflight>;

    /// Measures the pipeline's lag. It is called while the pipeline may be running, every few
    /// seconds by the admin server, and must not disturb it.
    fn status(&self, checkpoint: Option<&RawValue>, stop: &Stop) -> Result<SourceStatus>;

    /// The source position that covers every transaction committed so far. A running pipeline must
    /// reach it soon, even if nothing more is written. `waybill verify` waits for that.
    fn catch_up_target(&self, stop: &Stop) -> Result<CatchUpTarget>;

    /// Makes a running pipeline commit or recover soon, so that it finds a request.
    fn wake(&self, _stop: &Stop) -> Result<()> {
        Ok(())
    }

    /// The excluded columns that a version 1 checkpoint tracks. It is called before a run, with no
    /// server.
    fn withheld(&self, checkpoint: &RawValue) -> Result<ExcludedColumns>;

    /// Why the stream cannot go on from the checkpoint without missing changes, if it cannot.
    fn find_gap(&self, checkpoint: &RawValue, stop: &Stop) -> Result<Option<Diagnostic>>;

    /// Prepares a stream that starts now, after a gap, and calls `store` with its position. It must
    /// fail if the pipeline is running, and must call `store` with the lease held.
    fn skip_gap(
        &self,
        checkpoint: &RawValue,
        stop: &Stop,
        store: &mut dyn FnMut(Box<RawValue>) -> Result<()>,
    ) -> Result<()>;

    /// The names of the objects that [`Database::reset`] would drop, for its prompt.
    fn owned_objects(&self, _checkpoint: Option<&RawValue>, _stop: &Stop) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Drops the objects that the pipeline made or adopted, and returns their names. It must fail
    /// if the pipeline is running, and must call `drop_checkpoint` last, with the lease still held.
    fn reset(
        &self,
        checkpoint: Option<&RawValue>,
        stop: &Stop,
        drop_checkpoint: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Vec<String>>;

    /// Takes over the position at which another reader stopped, and describes it for the user. It
    /// must call `store` with a first checkpoint that needs no snapshot, with the lease held.
    fn adopt(
        &self,
        offset: Option<&DebeziumOffset>,
        stop: &Stop,
        store: StoreAdoption<'_>,
    ) -> Result<String>;

    /// The offset from which Debezium sends what follows the checkpoint, if the pipeline has read
    /// the log.
    fn debezium_offset(&self, checkpoint: &RawValue) -> Result<Option<DebeziumOffset>>;
}

impl dyn Database {
    /// This database, tracking the columns that the sinks exclude.
    pub fn with_exclusions(&self, exclusions: Vec<Exclusion>) -> Arc<dyn Database> {
        self.with_options(CaptureOptions { exclusions, ..self.options().clone() })
    }

    /// This database, repairing its tables' topics through `mirror`.
    pub fn with_mirror(&self, mirror: Arc<dyn Mirror>) -> Arc<dyn Database> {
        self.with_options(CaptureOptions { mirror: Some(mirror), ..self.options().clone() })
    }

    /// This database, for a preflight or a scan of only the tables with these ids.
    pub fn narrowed_to(&self, ids: HashSet<u64>) -> Arc<dyn Database> {
        self.with_options(CaptureOptions { only_tables: Some(ids), ..self.options().clone() })
    }

    /// This database as if it took snapshots, so that a preflight checks what they need.
    pub fn with_snapshots(&self) -> Arc<dyn Database> {
        let mut options = self.options().clone();
        if options.snapshot == SnapshotMode::Never {
            options.snapshot = SnapshotMode::Initial;
        }
        self.with_options(options)
    }

    /// A source that reads the tables once, in turn, and leaves nothing behind.
    pub fn scan(&self) -> Box<dyn Source> {
        let mut options = self.options().clone();
        options.snapshot = SnapshotMode::Only;
        options.snapshot_threads = Some(1);
        options.dry_run = true;
        self.with_options(options).source()
    }
}

/// The settings that every database source has.
#[derive(Clone, Default)]
pub struct CaptureOptions {
    /// The pipeline's name.
    pub pipeline: String,
    pub snapshot: SnapshotMode,
    /// The tables that are not captured, whatever else selects them.
    pub excluded_tables: Vec<Located<TablePattern>>,
    /// How many tables a snapshot reads at a time. With `None`, the cores and the tables decide.
    pub snapshot_threads: Option<usize>,
    /// The columns that the sinks leave out.
    pub exclusions: Vec<Exclusion>,
    /// Narrows a preflight, or a read with `snapshot: only`, to the tables with these ids.
    pub only_tables: Option<HashSet<u64>>,
    /// The source finishes once it has read what the log held at the start.
    pub until_caught_up: bool,
    /// The source takes no lease, and leaves nothing behind.
    pub dry_run: bool,
    /// The pipeline's topics. None if it has no Kafka sink.
    pub mirror: Option<Arc<dyn Mirror>>,
    pub board: StatusBoard,
}

impl CaptureOptions {
    /// Whether `exclude_tables` names the table, in any letter case.
    pub fn excludes(&self, schema: &str, table: &str) -> bool {
        self.excluded_tables.iter().any(|pattern| pattern.value.matches_in_any_case(schema, table))
    }

    /// An error for each name in `exclude_tables` that matches none of `all` tables, and is so like
    /// a table that is not excluded that it may be a typo.
    pub fn misspelt_exclusions(&self, all: &[(&str, &str)]) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        for pattern in self.excluded_tables.iter().filter(|it| !it.value.has_wildcard()) {
            if all.iter().any(|(schema, table)| pattern.value.matches_in_any_case(schema, table)) {
                continue;
            }
            let [own_schema, own_table] = pattern.value.texts();
            let others = all
                .iter()
                .filter(|(schema, table)| *schema == own_schema && !self.excludes(schema, table));
            if let Some(meant) = near_miss(own_table, others.map(|(_, table)| *table)) {
                let error =
                    pattern.error(format!("there is no table `{}` to exclude", pattern.value));
                let fix =
                    format!("did you mean `{own_schema}.{meant}`? If not, end the name with `*`");
                diagnostics.push(error.fix(fix).survivable());
            }
        }
        diagnostics
    }
}

/// Whether a table's existing rows are sent before its changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SnapshotMode {
    /// The existing rows are sent, and then the changes.
    #[default]
    Initial,
    /// Only the changes are sent.
    Never,
    /// Only the existing rows are sent, and the log is not read.
    Only,
}

/// Tests whether a checkpoint has reached a certain position, and the source has noticed all DDL
/// before it.
pub type CatchUpTarget = Box<dyn Fn(&RawValue) -> bool>;

/// How far a pipeline has read, as the database sees it.
#[derive(Debug, Clone, Default)]
pub struct SourceStatus {
    /// Some instance holds the lease.
    pub is_running: bool,
    /// The bytes of log between the checkpoint and the log's end.
    pub lag_bytes: Option<u64>,
    /// The bytes of log that the database keeps for this pipeline.
    pub retained_bytes: Option<u64>,
    /// The checkpoint's position, in the database's own notation.
    pub position: Option<String>,
    /// The number of tables whose snapshot is not complete, if the checkpoint has version 1.
    pub tables_to_snapshot: usize,
}

/// The result of [`Database::preflight`].
#[derive(Default)]
pub struct Preflight {
    /// The tables that would be captured, as they are now.
    pub tables: Vec<Arc<Table>>,
    /// The tables that the settings select, but that cannot be captured until an error is fixed.
    pub uncaptured: Vec<Arc<Table>>,
    pub diagnostics: Vec<Diagnostic>,
}
