//! The contestants.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::json;
use waybill_testkit::{Connect, Daemon, Registry};

use crate::databases::Server;

static REGISTRY: LazyLock<Result<Registry>> = LazyLock::new(|| Registry::start(""));

/// One capture of one database. `name` is its topic prefix and its slot.
pub struct Job<'a> {
    pub name: String,
    pub database: &'a str,
    pub server: &'a Server,
    pub brokers: &'a str,
    pub snapshot: bool,
    pub for_latency: bool,
}

pub trait Tool {
    fn name(&self) -> &'static str;
    /// In the table of results.
    fn title(&self) -> &'static str;

    /// Starts the job, or starts it again where it stopped.
    fn start(&mut self, job: &Job<'_>) -> Result<()>;
    fn stop(&mut self, job: &Job<'_>) -> Result<()>;
    fn process(&self) -> Result<&Daemon>;

    fn cpu_time(&self) -> Result<Duration> {
        const TICK: Duration = Duration::from_millis(10);
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process()?.pid()?))?;
        let user_and_system =
            stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        Ok(TICK * user_and_system.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
    }
}

/// `files` are written beside the pipeline's.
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

/// Sets a key and a header, where the plain pipeline has the table's key and none.
const SCRIPT: &str = "DESCRIPTION TABLE public.events AS EVENTS KEY IS id;
    DATASTORE cdc://bench OF UTSCDC AS CDCIN DESCRIBED BY EVENTS;
    DATASTORE kafka:///%(TOPIC)/ OF JSON AS OUT DESCRIBED BY EVENTS;
    PROCESS INTO OUT SELECT {
        SETURLKEY(OUT, STRING(customer_id, '-', id))
        SETHEADER(OUT, 'status', status)
        REPLICATE(OUT)
    } FROM CDCIN;";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Debezium,
    /// The same, in another build.
    OtherBuild,
    Json,
    Script,
    Avro,
    AvroWithHeaders,
}

pub struct Waybill {
    program: PathBuf,
    encoding: Encoding,
    running: Option<Daemon>,
}

impl Waybill {
    pub fn new(program: &Path, encoding: Encoding) -> Self {
        Self { program: program.into(), encoding, running: None }
    }
}

impl Tool for Waybill {
    fn name(&self) -> &'static str {
        match self.encoding {
            Encoding::Debezium => "waybill",
            Encoding::OtherBuild => "other",
            Encoding::Json => "json",
            Encoding::Script => "script",
            Encoding::Avro => "avro",
            Encoding::AvroWithHeaders => "headers",
        }
    }

    fn title(&self) -> &'static str {
        match self.encoding {
            Encoding::Debezium => "`format: debezium`",
            Encoding::OtherBuild => "the other build",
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
        let mut pipeline = json!({
            "name": job.name,
            "source": source,
            "sink": {"kafka": {"brokers": [job.brokers]}},
        });
        match self.encoding {
            Encoding::Debezium | Encoding::OtherBuild => {
                pipeline["sink"]["kafka"]["format"] = "debezium".into()
            }
            Encoding::Json => {}
            Encoding::Avro | Encoding::AvroWithHeaders => {
                let sink = &mut pipeline["sink"]["kafka"];
                (sink["format"], sink["schema_registry"]) = (
                    "avro".into(),
                    REGISTRY.as_ref().map_err(|error| anyhow!("{error:#}"))?.url.clone().into(),
                );
                if self.encoding == Encoding::AvroWithHeaders {
                    sink["kcop"] = json!({"header.jcfs": "ENTTYP,TIMSTAMP,CCID,SEQNO", "headers.include.table.name": true, "headers.include.table.schema": true});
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
                "database.port": server.port, "database.user": "postgres", "database.dbname": job.database,
                "plugin.name": "pgoutput", "slot.name": job.name,
            }),
            Server::Mysql(server) => json!({
                "connector.class": "io.debezium.connector.mysql.MySqlConnector",
                "database.port": server.port, "database.user": "root", "database.include.list": job.database,
                "database.server.id": 5400, "include.schema.changes": false,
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
        shared
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| config[key] = value.clone());
        self.0.put(&job.name, &config.to_string())
    }

    fn stop(&mut self, job: &Job<'_>) -> Result<()> {
        self.0.delete(&job.name)
    }

    fn process(&self) -> Result<&Daemon> {
        Ok(&self.0.worker)
    }
}
