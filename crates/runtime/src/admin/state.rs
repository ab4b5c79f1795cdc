//! What the admin server knows of the pipeline. None of it is row data.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde::Serialize;
use waybill_core::{ReadProgress, Reading, Result, Stop, lock};
use waybill_database::tables::{StatusBoard, TableStatus};
use waybill_database::{Database, SourceStatus};
use waybill_engine::{Metrics, Phase, TableActivity};
use waybill_kafka::source::Controller;

use super::diagram::{Diagram, Node};

const DATABASE_POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct State {
    name: String,
    /// The time without progress after which the pipeline is unhealthy.
    max_stall: Duration,
    pub metrics: Metrics,
    /// Set once the pipeline has been assembled.
    pub controller: OnceLock<Option<Controller>>,
    /// Set once the pipeline has been assembled.
    pub diagram: OnceLock<Diagram>,
    progress: Mutex<Option<ReadProgress>>,
    /// The database's last answer. None if there is no database, or it is yet to be asked.
    database_status: Mutex<Option<Result<SourceStatus>>>,
    /// Set if the pipeline has a database.
    board: OnceLock<StatusBoard>,
}

/// The body of `/status`, from which `/metrics` is also made. Users' scripts read these names.
#[derive(Serialize)]
pub struct Status {
    pub name: String,
    version: &'static str,
    pub state: &'static str,
    pub healthy: bool,
    pub records: u64,
    pub bytes: u64,
    pub commits: u64,
    pub commit_seconds: f64,
    pub recoveries: u64,
    pub dead_letters: u64,
    pub skipped: u64,
    pub truncates: u64,
    pub split_transactions: u64,
    pub repairs: u64,
    pub missed_tables: u64,
    pub uncaptured_tables: usize,
    pub stall_seconds: u64,
    pub lag_seconds: f64,
    pub lag_bytes: Option<u64>,
    pub retained_wal_bytes: Option<u64>,
    pub database_up: Option<bool>,
    database_error: Option<String>,
    pub progress: Option<Progress>,
    pub tables: Vec<TableStatus>,
    pub activity: Vec<TableActivity>,
    last_error: Option<LastError>,
    vertices: Vec<Node>,
    edges: Vec<[usize; 2]>,
}

/// How far a snapshot or a file has been read.
#[derive(Serialize)]
pub struct Progress {
    of: &'static str,
    name: String,
    pub done: u64,
    pub total: u64,
}

#[derive(Serialize)]
struct LastError {
    message: String,
    fix: Option<String>,
    /// Milliseconds since 1970.
    time: i64,
}

/// A phase's name in `/status` and `/readyz`. Users' scripts and dashboards match these words.
pub fn name_of(phase: Phase) -> &'static str {
    match phase {
        Phase::Starting => "starting",
        Phase::Standby => "standby",
        Phase::Running => "running",
        Phase::Recovering => "recovering",
    }
}

impl State {
    pub fn new(name: &str, max_stall: Duration) -> Self {
        Self { name: name.into(), max_stall, ..Self::default() }
    }

    pub fn note_progress(&self, progress: &ReadProgress) {
        *lock(&self.progress) = (!progress.finished).then(|| progress.clone());
    }

    /// Starts a thread that measures the database's lag. It has its own connection, since the log
    /// piles up fastest while the pipeline is down.
    pub fn watch(self: Arc<Self>, database: Arc<dyn Database>, stop: Stop) {
        _ = self.board.set(database.options().board.clone());
        std::thread::spawn(move || {
            while !stop.is_requested() {
                let status = database.status(None, &stop);
                let previous = lock(&self.database_status).replace(status.clone());
                let had_failed = matches!(previous, Some(Err(_)));
                match status {
                    Err(error) if !had_failed && !stop.is_requested() => {
                        tracing::warn!("the database's lag cannot be measured: {error}")
                    }
                    Ok(_) if had_failed => tracing::info!("the database's lag is measured again"),
                    _ => {}
                }
                _ = stop.sleep(DATABASE_POLL_INTERVAL);
            }
        });
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.metrics.health.snapshot().stall() <= self.max_stall
    }

    pub(super) fn status(&self) -> Status {
        let metrics = &self.metrics;
        let health = metrics.health.snapshot();
        let board = self.board.get().cloned().unwrap_or_default();
        let answer = lock(&self.database_status).clone();
        let database = answer.as_ref().and_then(|answer| answer.as_ref().ok());
        let progress = lock(&self.progress).clone().map(|progress| Progress {
            of: if progress.reading == Reading::Snapshot { "snapshot" } else { "file" },
            name: progress.name,
            done: progress.done,
            total: progress.total.max(progress.done),
        });
        let tables = board.tables();
        Status {
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION"),
            state: name_of(health.phase),
            healthy: self.is_healthy(),
            records: metrics.messages.get(),
            bytes: metrics.bytes.get(),
            commits: metrics.commits.get(),
            commit_seconds: metrics.commit_micros.get() as f64 / 1e6,
            recoveries: metrics.recoveries.get(),
            dead_letters: metrics.dead_letters.get(),
            skipped: metrics.skipped.get(),
            truncates: metrics.truncates.get(),
            split_transactions: metrics.split_transactions.get(),
            repairs: board.repairs(),
            missed_tables: board.missed_tables(),
            uncaptured_tables: board.uncaptured_tables(),
            activity: metrics.tables.snapshot(tables.iter().map(|status| status.table.clone())),
            tables,
            stall_seconds: health.stall().as_secs(),
            lag_seconds: health.lag().as_millis() as f64 / 1e3,
            lag_bytes: database.and_then(|status| status.lag_bytes),
            retained_wal_bytes: database.and_then(|status| status.retained_bytes),
            database_up: answer.as_ref().map(Result::is_ok),
            database_error: answer.and_then(Result::err).map(|error| error.diagnostic.message),
            progress,
            last_error: health.last_error.map(|(diagnostic, micros)| LastError {
                message: diagnostic.message,
                fix: diagnostic.fix,
                time: micros / 1000,
            }),
            vertices: self.diagram.get().map(Diagram::nodes).unwrap_or_default(),
            edges: self.diagram.get().map(|diagram| diagram.edges.clone()).unwrap_or_default(),
        }
    }
}
