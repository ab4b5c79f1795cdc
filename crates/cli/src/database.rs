//! What the commands ask of a database, whichever it is.

use std::sync::Arc;

use serde_json::value::RawValue;
use waybill_core::{Problem, Result, Source, Standing, Stop, Table};
use waybill_postgres as postgres;

#[derive(Clone)]
pub enum Database {
    Postgres(Box<postgres::Settings>),
}

/// Whether a checkpoint has reached a point of the log.
pub type Milestone = Box<dyn Fn(&RawValue) -> bool>;

impl Database {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Postgres(_) => "postgres",
        }
    }

    pub fn source(self) -> Box<dyn Source> {
        match self {
            Self::Postgres(settings) => Box::new(postgres::PostgresSource::new(*settings)),
        }
    }

    /// As it would be if it took snapshots.
    pub fn with_snapshots(mut self) -> Self {
        match &mut self {
            Self::Postgres(settings) if settings.snapshot == postgres::SnapshotMode::Never => {
                settings.snapshot = postgres::SnapshotMode::Initial;
            }
            Self::Postgres(_) => {}
        }
        self
    }

    /// A source that reads the tables once, and leaves nothing behind.
    pub fn scan(mut self) -> Box<dyn Source> {
        match &mut self {
            Self::Postgres(settings) => {
                (settings.snapshot, settings.dry_run) = (postgres::SnapshotMode::Only, true)
            }
        }
        self.source()
    }

    pub fn inspect(&self, stop: &Stop) -> Result<(Vec<Arc<Table>>, Vec<Problem>)> {
        match self {
            Self::Postgres(settings) => {
                postgres::inspect(settings, stop).map(|found| (found.tables, found.problems))
            }
        }
    }

    pub fn standing(&self, checkpoint: Option<&RawValue>, stop: &Stop) -> Result<Standing> {
        match self {
            Self::Postgres(settings) => postgres::standing(settings, checkpoint, stop),
        }
    }

    /// That of all that is committed now.
    pub fn milestone(&self, stop: &Stop) -> Result<Milestone> {
        match self {
            Self::Postgres(settings) => Ok(Box::new(postgres::milestone(settings, stop)?)),
        }
    }

    /// Calls `then` while no instance can start. Returns what was dropped.
    pub fn reset(
        &self,
        stop: &Stop,
        then: impl FnOnce() -> Result<Option<String>>,
    ) -> Result<Vec<String>> {
        match self {
            Self::Postgres(settings) => postgres::reset(settings, stop, then),
        }
    }
}
