//! The tools under test: waybill and Debezium.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::json;
use waybill_testkit::{Connect, Daemon, Registry};

use crate::databases::Server;

static REGISTRY: LazyLock<Result<Registry>> = LazyLock::new(|| Registry::start(""));

/// The title of the build that `--beside` names.
pub const OTHER_BUILD: &str = "the other build";

/// One capture of one database. `name` is its topic prefix and its slot.
pub struct Job<'a> {
    pub name: String,
    pub database: &'a str,
    pub server: &'a Server,
    pub brokers: &'a str,
    pub snapshot: bool,
    /// Whether to tune the tool for latency, and not for throughput.
    pub for_latency: bool,
}

/// A change data capture tool under test.
pub trait Tool {
    /// A short name, for the names of the tool's jobs.
    fn name(&self) -> &'static str;
    /// The tool's title in the table of results.
    fn title(&self) -> &'static str;

    /// Starts the job, or starts it again where it stopped.
    fn start(&mut self, job: &Job<'_>) -> Result<()>;
    fn stop(&mut self, job: &Job<'_>) -> Result<()>;
    fn process(&self) -> Result<&Daemon>;

    /// The user and system CPU time that the tool's process has used.
    fn cpu_time(&self) -> Result<Duration> {
        waybill_testkit::cpu_time(self.process()?.pid()?)
    }
}

/// Starts `waybill run` in a new folder, which holds the pipeline file and `files`.
pub fn start_waybill(
    program: &Path,
    pipeline: &serde_json::Value,
    files: &[(&str, &str)],
) -> Result<Daemon> {
    let folder = Daemon::new_folder("bench")?;
    for (name, text) in [("pipeline.yaml", &*pipeline.to_string())].iter().chain(files) {
        std::fs::write(folder.path().join(name), text)?;
    }
    Daemon::start(folder, "TERM", None, [program, "run".as_ref(), "pipeline.yaml".as_ref()])
}

/// The script of the `script` workload. It sets each record's key and one header.
const SCRIPT: &str = "DESCRIPTION TABLE public.events AS EVENTS KEY IS id;
    DATASTORE cdc://bench OF UTSCDC AS CDCIN DESCRIBED BY EVENTS;
    DATASTORE kafka:///%(TOPIC)/ OF JSON AS OUT DESCRIBED BY EVENTS;
    PROCESS INTO OUT SELECT {
        SETURLKEY(OUT, STRING(customer_id, '-', id))
        SETHEADER(OUT, 'status', status)
        REPLICATE(OUT)
    } FROM CDCIN;";

/// How a waybill under test writes its records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Debezium,
    /// Debezium's format, written by the build that `--beside` names.
    OtherBuild,
    /// Debezium's format, with `transaction_headers: false`.
    NoHeaders,
    Json,
    Script,
    Avro,
    AvroWithHeaders,
}

pub struct Waybill {
    program: PathBuf,
    encoding: Encoding,
    /// The name and the title of a distance to the broker, and the broker's address at that
    /// distance.
    distance: Option<([&'static str; 2], String)>,
    running: Option<Daemon>,
}

impl Waybill {
    pub fn new(program: &Path, encoding: Encoding) -> Self {
        Self { program: program.into(), encoding, distance: None, running: None }
    }

    pub fn at_distance(self, names: [&'static str; 2], address: &str) -> Self {
        Self { distance: Some((names, address.into())), ..self }
    }
}

impl Tool for Waybill {
    fn name(&self) -> &'static str {
        match self.encoding {
            _ if let Some(([name, _], _)) = self.distance => name,
            Encoding::Debezium => "waybill",
            Encoding::OtherBuild => "other",
            Encoding::NoHeaders => "bare",
            Encoding::Json => "json",
            Encoding::Script => "script",
            Encoding::Avro => "avro",
            Encoding::AvroWithHeaders => "headers",
        }
    }

    fn title(&self) -> &'static str {
        match self.encoding {
            _ if let Some(([_, title], _)) = self.distance => title,
            Encoding::Debezium => "`format: debezium`",
            Encoding::OtherBuild => OTHER_BUILD,
            Encoding::NoHeaders => "`transaction_headers: false`",
            Encoding::Json => "`format: json`",
            Encoding::Script => "a script",
            Encoding::Avro => "`format: avro`",
            Encoding::AvroWithHeaders => "`avro` with eight more headers",
        }
    }

    fn start(&mut self, job: &Job<'_>) -> Result<()> {
        let snapshot = if job.snapshot { "initial" } else { "never" };
        let url = job.server.url(job.database);
        let source = match job.server {
            Server::Postgres(_) => {
                json!({"postgres": {"url": url, "slot": job.name, "snapshot": snapshot}})
            }
            Server::Mysql(_) => json!({"mysql": {"url": url, "snapshot": snapshot}}),
        };
        let brokers = self.distance.as_ref().map_or(job.brokers, |(_, address)| address);
        let mut pipeline = json!({
            "name": job.name,
            "source": source,
            "sink": {"kafka": {"brokers": [brokers]}},
        });
        match self.encoding {
            Encoding::Debezium | Encoding::OtherBuild => {
                pipeline["sink"]["kafka"]["format"] = "debezium".into()
            }
            Encoding::NoHeaders => {
                pipeline["sink"]["kafka"]["format"] = "debezium".into();
                pipeline["sink"]["kafka"]["transaction_headers"] = false.into();
            }
            Encoding::Json => {}
            Encoding::Avro | Encoding::AvroWithHeaders => {
                let sink = &mut pipeline["sink"]["kafka"];
                let registry = REGISTRY.as_ref().map_err(|error| anyhow!("{error:#}"))?;
                sink["format"] = "avro".into();
                sink["schema_registry"] = registry.url.clone().into();
                if self.encoding == Encoding::AvroWithHeaders {
                    sink["kcop"] = json!({
                        "header.jcfs": "ENTTYP,TIMSTAMP,CCID,SEQNO",
                        "headers.include.table.name": true,
                        "headers.include.table.schema": true,
                    });
                    sink["tables"] =
                        json!({"public.events": {"headers": ["customer_id", "status"]}});
                }
            }
            Encoding::Script => pipeline["steps"] = json!([{"script": "job.sqd"}]),
        }
        let script = SCRIPT.replace("%(TOPIC)", &format!("{}.public.events", job.name));
        self.running = Some(start_waybill(&self.program, &pipeline, &[("job.sqd", &script)])?);
        Ok(())
    }

    fn stop(&mut self, _: &Job<'_>) -> Result<()> {
        self.running = None;
        Ok(())
    }

    fn process(&self) -> Result<&Daemon> {
        self.running.as_ref().context("waybill is not running")
    }
}

/// One Kafka Connect worker for all rounds, so that it stays warm.
pub struct Debezium(pub Connect);

impl Tool for Debezium {
    fn name(&self) -> &'static str {
        "debezium"
    }

    fn title(&self) -> &'static str {
        crate::results::DEBEZIUM
    }

    fn start(&mut self, job: &Job<'_>) -> Result<()> {
        let mut config = match job.server {
            Server::Postgres(server) => json!({
                "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
                "database.port": server.port,
                "database.user": "postgres",
                "database.dbname": job.database,
                "plugin.name": "pgoutput",
                "slot.name": job.name,
            }),
            Server::Mysql(server) => json!({
                "connector.class": "io.debezium.connector.mysql.MySqlConnector",
                "database.port": server.port,
                "database.user": "root",
                "database.include.list": job.database,
                "database.server.id": 5400,
                "include.schema.changes": false,
                "schema.history.internal.kafka.bootstrap.servers": job.brokers,
                "schema.history.internal.kafka.topic": format!("history.{}", job.name),
            }),
        };
        let shared = json!({
            "database.hostname": "127.0.0.1",
            "topic.prefix": job.name,
            "snapshot.mode": if job.snapshot { "initial" } else { "no_data" },
            "exactly.once.support": "required",
            "max.batch.size": 65_536,
            "max.queue.size": 262_144,
            "poll.interval.ms": if job.for_latency { 1 } else { 5 },
            "extended.headers.enabled": false,
            "producer.override.batch.size": 1_048_576,
            "producer.override.linger.ms": if job.for_latency { 0 } else { 5 },
            "producer.override.compression.type": "lz4",
        });
        for (key, value) in shared.as_object().context("the settings are not an object")? {
            config[key] = value.clone();
        }
        self.0.put(&job.name, &config.to_string())
    }

    fn stop(&mut self, job: &Job<'_>) -> Result<()> {
        self.0.delete(&job.name)
    }

    fn process(&self) -> Result<&Daemon> {
        Ok(&self.0.worker)
    }
}
