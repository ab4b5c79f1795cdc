//! What the commands ask of a database, whichever it is.

use std::collections::HashSet;

use serde_json::value::RawValue;
use waybill_core::{
    Exclusion, Preflight, Result, SnapshotMode, Source, SourceStatus, Stop, TablePattern, Withheld,
};
use waybill_mysql as mysql;
use waybill_postgres as postgres;

#[derive(Clone)]
pub enum Database {
    Postgres(Box<postgres::Settings>),
    Mysql(Box<mysql::Settings>),
}

/// Whether a checkpoint has reached a point of the log.
pub type Milestone = Box<dyn Fn(&RawValue) -> bool>;

impl Database {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Postgres(_) => "postgres",
            Self::Mysql(_) => "mysql",
        }
    }

    /// Where a table is whose name has no schema.
    pub fn default_schema(&self) -> &str {
        match self {
            Self::Postgres(_) => "public",
            Self::Mysql(settings) => settings.url.default_schema(),
        }
    }

    /// None if every table is captured.
    pub fn table_patterns(&self) -> Option<Vec<&TablePattern>> {
        let (tables, more) = match self {
            Self::Postgres(settings) => (settings.tables.as_ref()?, &settings.insert_only[..]),
            Self::Mysql(settings) => (&settings.tables, &[][..]),
        };
        Some(tables.iter().chain(more).map(|pattern| &pattern.value).collect())
    }

    pub fn set_exclusions(&mut self, exclusions: Vec<Exclusion>) {
        match self {
            Self::Postgres(settings) => settings.exclusions = exclusions,
            Self::Mysql(settings) => settings.exclusions = exclusions,
        }
    }

    /// For a check or a scan of the tables with these ids alone.
    pub fn narrowed_to(mut self, ids: HashSet<u64>) -> Self {
        match &mut self {
            Self::Postgres(settings) => settings.only_tables = Some(ids),
            Self::Mysql(settings) => settings.only_tables = Some(ids),
        }
        self
    }

    pub fn withheld(&self, checkpoint: &RawValue) -> Result<Withheld> {
        match self {
            Self::Postgres(_) => postgres::withheld(checkpoint),
            Self::Mysql(_) => mysql::withheld(checkpoint),
        }
    }

    /// What [`Database::reset`] would drop.
    pub fn owned_objects(&self, checkpoint: Option<&RawValue>, stop: &Stop) -> Result<Vec<String>> {
        match self {
            Self::Postgres(settings) => postgres::owned_objects(settings, checkpoint, stop),
            Self::Mysql(_) => Ok(Vec::new()),
        }
    }

    pub fn source(self) -> Box<dyn Source> {
        match self {
            Self::Postgres(settings) => Box::new(postgres::PostgresSource::new(*settings)),
            Self::Mysql(settings) => Box::new(mysql::MysqlSource::new(*settings)),
        }
    }

    /// Its snapshot mode, and whether it is a dry run.
    fn modes(&mut self) -> (&mut SnapshotMode, &mut bool) {
        match self {
            Self::Postgres(settings) => (&mut settings.snapshot, &mut settings.dry_run),
            Self::Mysql(settings) => (&mut settings.snapshot, &mut settings.dry_run),
        }
    }

    pub fn takes_snapshots(&self) -> bool {
        let mode = match self {
            Self::Postgres(settings) => settings.snapshot,
            Self::Mysql(settings) => settings.snapshot,
        };
        mode != SnapshotMode::Never
    }

    /// As it would be if it took snapshots.
    pub fn with_snapshots(mut self) -> Self {
        if let (mode @ SnapshotMode::Never, _) = self.modes() {
            *mode = SnapshotMode::Initial;
        }
        self
    }

    /// A source that reads the tables once, and leaves nothing behind.
    pub fn scan(mut self) -> Box<dyn Source> {
        let (mode, dry_run) = self.modes();
        (*mode, *dry_run) = (SnapshotMode::Only, true);
        self.source()
    }

    pub fn preflight(&self, stop: &Stop) -> Result<Preflight> {
        match self {
            Self::Postgres(settings) => postgres::preflight(settings, stop),
            Self::Mysql(settings) => mysql::preflight(settings, stop),
        }
    }

    pub fn status(&self, checkpoint: Option<&RawValue>, stop: &Stop) -> Result<SourceStatus> {
        match self {
            Self::Postgres(settings) => postgres::status(settings, checkpoint, stop),
            Self::Mysql(settings) => mysql::status(settings, checkpoint, stop),
        }
    }

    /// That of all that is committed now.
    pub fn catch_up_target(&self, stop: &Stop) -> Result<Milestone> {
        Ok(match self {
            Self::Postgres(settings) => Box::new(postgres::catch_up_target(settings, stop)?),
            Self::Mysql(settings) => Box::new(mysql::catch_up_target(settings, stop)?),
        })
    }

    /// Calls `then` while no instance can start. Returns what was dropped.
    pub fn reset(
        &self,
        checkpoint: Option<&RawValue>,
        stop: &Stop,
        then: impl FnOnce() -> Result<Option<String>>,
    ) -> Result<Vec<String>> {
        match self {
            Self::Postgres(settings) => postgres::reset(settings, checkpoint, stop, then),
            Self::Mysql(settings) => mysql::reset(settings, stop, then),
        }
    }
}
