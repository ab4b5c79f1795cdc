//! What the admin port knows of the pipeline. None of it is row data.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde_json::{Value, json};
use waybill_core::{ReadProgress, Reading, Result, Stop, lock};
use waybill_engine::{Counter, Metrics, OnReject, Phase, Target};
use waybill_kafka::source::Controller;

use crate::config::{self, Destination, Work};
use waybill_database::{Database, SourceStatus};

const ASK_DATABASE_EVERY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct State {
    pub name: String,
    pub max_stall: Duration,
    pub metrics: Metrics,
    /// These are set once the pipeline has been put together.
    pub controller: OnceLock<Option<Controller>>,
    pub diagram: OnceLock<Diagram>,
    progress: Mutex<Option<ReadProgress>>,
    /// The database's last answer; none if there is no database, or it is yet to be asked.
    status: Mutex<Option<Result<SourceStatus>>>,
}

/// The vertices, and then the outlets.
pub struct Diagram {
    /// Name and kind.
    nodes: Vec<(String, String)>,
    edges: Vec<[usize; 2]>,
    seen: Vec<Arc<Counter>>,
}

impl Diagram {
    pub fn of(file: &config::Pipeline) -> Self {
        let kind = |work: &Work| match work {
            Work::Source(source) => source.kind(),
            Work::Function(_) => "function",
            Work::Nothing => "format",
        };
        let vertices = file.vertices.iter().map(|it| {
            (
                it.name.clone(),
                if it.encoder.as_ref().is_some_and(|it| it.script.is_some()) {
                    "script"
                } else {
                    kind(&it.work)
                }
                .into(),
            )
        });
        let outputs = file.outputs.iter().map(|it| {
            (
                it.name.clone(),
                format!(
                    "{}{}",
                    if it.encoder.script.is_some() { "script, " } else { "" },
                    kind_of(it.destination)
                ),
            )
        });
        let index = |target| match target {
            Target::Vertex(index) => index,
            Target::Output(index) => file.vertices.len() + index,
        };
        let edges =
            file.vertices.iter().enumerate().flat_map(|(from, vertex)| {
                vertex.edges.iter().map(move |&(_, to)| [from, index(to)])
            });
        let fallbacks =
            file.outputs.iter().enumerate().filter_map(|(from, output)| match output.on_reject {
                OnReject::Fallback(to) => Some([index(Target::Output(from)), index(to)]),
                _ => None,
            });
        Self {
            nodes: vertices.chain(outputs).collect(),
            edges: edges.chain(fallbacks).collect(),
            seen: Vec::new(),
        }
    }

    pub fn counting(self, running: &waybill_engine::Pipeline) -> Self {
        let vertices = running.graph.vertices.iter().map(|vertex| vertex.seen.clone());
        Self {
            seen: vertices
                .chain(running.outputs.iter().map(|output| output.seen.clone()))
                .collect(),
            ..self
        }
    }
}

/// Users' scripts and dashboards match these words, and those of [`kind_of`].
pub fn name_of(phase: Phase) -> &'static str {
    match phase {
        Phase::Starting => "starting",
        Phase::Standby => "standby",
        Phase::Running => "running",
        Phase::Recovering => "recovering",
    }
}

fn kind_of(destination: Destination) -> &'static str {
    match destination {
        Destination::Kafka => "kafka",
        Destination::Log => "log",
        Destination::RecordLines => "recordlines",
        Destination::Blackhole => "blackhole",
    }
}

impl State {
    pub fn new(name: &str, max_stall: Duration) -> Self {
        Self { name: name.into(), max_stall, ..Self::default() }
    }

    pub fn note_progress(&self, progress: &ReadProgress) {
        *lock(&self.progress) = Some(progress.clone()).filter(|progress| !progress.finished);
    }

    /// On a connection of its own, since the log piles up fastest while the pipeline is down.
    pub fn watch(self: Arc<Self>, database: Arc<dyn Database>, stop: Stop) {
        std::thread::spawn(move || {
            while !stop.is_requested() {
                let status = database.status(None, &stop);
                let had_failed = matches!(lock(&self.status).replace(status.clone()), Some(Err(_)));
                match status {
                    Err(error) if !had_failed && !stop.is_requested() => {
                        tracing::warn!("the database's lag cannot be measured: {error}")
                    }
                    Ok(_) if had_failed => tracing::info!("the database's lag is measured again"),
                    _ => {}
                }
                _ = stop.sleep(ASK_DATABASE_EVERY);
            }
        });
    }

    pub fn is_healthy(&self) -> bool {
        self.metrics.health.snapshot().stall() <= self.max_stall
    }

    pub fn to_json(&self) -> Value {
        let (metrics, snapshot) = (&self.metrics, self.metrics.health.snapshot());
        let answer = lock(&self.status).clone();
        let database_up = answer.as_ref().map(Result::is_ok);
        let (status, database_error) = match answer.transpose() {
            Ok(status) => (status.unwrap_or_default(), None),
            Err(error) => (SourceStatus::default(), Some(error.diagnostic.message)),
        };
        let progress = lock(&self.progress).clone().map(|ReadProgress { reading, name, done, total, .. }| {
            json!({"of": if reading == Reading::Snapshot { "snapshot" } else { "file" }, "name": name, "done": done, "total": total.max(done)})
        });
        let nodes = self
            .diagram
            .get()
            .into_iter()
            .flat_map(|diagram| diagram.nodes.iter().zip(&diagram.seen));
        json!({
            "name": self.name,
            "version": env!("CARGO_PKG_VERSION"),
            "state": name_of(snapshot.phase),
            "healthy": self.is_healthy(),
            "records": metrics.messages.get(),
            "bytes": metrics.bytes.get(),
            "commits": metrics.commits.get(),
            "commit_seconds": metrics.commit_micros.get() as f64 / 1e6,
            "recoveries": metrics.recoveries.get(),
            "dead_letters": metrics.dead_letters.get(),
            "skipped": metrics.skipped.get(),
            "truncates": metrics.truncates.get(),
            "split_transactions": metrics.split_transactions.get(),
            "stall_seconds": snapshot.stall().as_secs(),
            "lag_seconds": snapshot.lag().as_millis() as f64 / 1e3,
            "lag_bytes": status.lag_bytes,
            "retained_wal_bytes": status.retained_bytes,
            "database_up": database_up,
            "database_error": database_error,
            "progress": progress,
            "last_error": snapshot.last_error.map(|(diagnostic, micros)| json!({"message": diagnostic.message, "fix": diagnostic.fix, "time": micros / 1000})),
            "vertices": Value::from_iter(nodes.map(|((name, kind), seen)| json!({"name": name, "kind": kind, "records": seen.get()}))),
            "edges": self.diagram.get().map_or(&[][..], |diagram| &diagram.edges),
        })
    }
}
