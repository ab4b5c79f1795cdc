//! The workloads that read whole transactions: the PostgreSQL sink, and `tail --transactions`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use waybill_testkit::{Connect, Daemon, peak_memory_mib};

use crate::databases::{Load, Session};
use crate::pipeline::Servers;
use crate::results::{Figures, Measure};
use crate::tools::start_waybill;
use crate::topics::Topics;
use crate::workloads::{age_in_millis, latency_under_pings, percentiles, poll_until};

pub const SINK_TITLES: [&str; 2] = ["waybill", "Debezium's JDBC sink"];
pub const TAIL_TITLES: [&str; 2] = ["waybill", "a plain consumer"];

const LOAD: Load = Load { transactions: 300, ..Load::BULK };
const ROWS: usize = LOAD.transactions * LOAD.rows_per_transaction;
const UPSTREAM: &str = "upstream";

/// One topic of rows, which each sink applies to an empty table in each round.
pub struct SinkBenchmark<'a> {
    servers: Servers<'a>,
    program: &'a Path,
    connect: Option<Connect>,
}

impl<'a> SinkBenchmark<'a> {
    pub fn prepare(servers: Servers<'a>, program: &'a Path, is_alone: bool) -> Result<Self> {
        servers.in_database(UPSTREAM, |sql| {
            sql.create_events("events")?;
            let mut pipeline = servers.pipeline(program, UPSTREAM, UPSTREAM, json!({}))?;
            // The JDBC sink needs a schema with each record.
            pipeline.set_sink(json!({"format": "debezium", "schemas": true, "partitions": 3}))?;
            pipeline.catch_up(0)?;
            sql.write_events(LOAD)?;
            pipeline.catch_up(ROWS)
        })?;
        let connect = (!is_alone).then(|| Connect::start(servers.brokers, &["jdbc"], ""));
        Ok(Self { servers, program, connect: connect.transpose()? })
    }

    pub fn round(&self, number: usize) -> Result<Vec<(usize, Figures)>> {
        let mut figures = Vec::new();
        for index in [number % 2, 1 - number % 2] {
            let name = &format!("sink{index}_{number}");
            let found = self.servers.in_database(name, |sql| {
                sql.create_events("events")?;
                sql.run("CHECKPOINT")?;
                match (index, &self.connect) {
                    (0, _) => time_rows(sql, &self.start_waybill(name)?).map(Some),
                    (_, Some(connect)) => {
                        connect.put(name, &self.jdbc_settings(name).to_string())?;
                        let figures = time_rows(sql, &connect.worker)?;
                        connect.delete(name).map(|()| Some(figures))
                    }
                    (_, None) => Ok(None),
                }
            })?;
            figures.extend(found.map(|found| (index, found)));
        }
        Ok(figures)
    }

    fn start_waybill(&self, name: &str) -> Result<Daemon> {
        let pipeline = json!({
            "name": name,
            "source": {"kafka": {"brokers": [self.servers.brokers], "consistent": UPSTREAM}},
            "sink": {"postgres": {"url": self.servers.server.url(name)}},
        });
        start_waybill(self.program, &pipeline, &[])
    }

    fn jdbc_settings(&self, name: &str) -> Value {
        let url = self.servers.server.url(name);
        let address = url.rsplit_once('@').map_or(&*url, |(_, address)| address);
        json!({
            "connector.class": "io.debezium.connector.jdbc.JdbcSinkConnector",
            "topics": format!("{UPSTREAM}.public.events"),
            "tasks.max": 3,
            "connection.url": format!("jdbc:postgresql://{address}?reWriteBatchedInserts=true"),
            "connection.username": "postgres",
            "connection.password": "unused",
            "collection.name.format": "events",
            "insert.mode": "upsert",
            "delete.enabled": true,
            "primary.key.mode": "record_key",
            "batch.size": 2000,
            "dialect.postgres.unnest.insert.enabled": true,
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "consumer.override.isolation.level": "read_committed",
            "consumer.override.max.poll.records": 2000,
        })
    }
}

/// Times a sink from its first write to the table until all rows are committed.
fn time_rows(sql: &mut Session, sink: &Daemon) -> Result<Figures> {
    // With no statistics, the planner would scan the whole table for each poll.
    sql.run("SET enable_seqscan = off")?;
    let mut is_true = |query: &str| Ok(sql.run(query)?.as_deref() == Some("t"));
    poll_until("the first row", || is_true("SELECT pg_relation_size('events') > 0"))
        .with_context(|| sink.log())?;
    let start = Instant::now();
    // Each partition has some of the last rows, and counting only those takes the server no time.
    let has_last = format!("SELECT count(*) = 100 FROM events WHERE id > {}", ROWS - 100);
    poll_until("the last rows", || is_true(&has_last)).with_context(|| sink.log())?;
    let elapsed = start.elapsed();
    ensure!(is_true(&format!("SELECT count(*) = {ROWS} FROM events"))?, "rows are missing");
    let memory = peak_memory_mib(sink.pid()?)?;
    Ok(vec![(Measure::Rate, ROWS as f64 / elapsed.as_secs_f64()), (Measure::Memory, memory)])
}

/// Times the same transactions at `waybill tail --transactions` and at a plain consumer.
pub fn tail(servers: Servers<'_>, program: &Path, number: usize) -> Result<Vec<(usize, Figures)>> {
    let name = &format!("tail{number}");
    servers.in_database(name, |sql| {
        sql.run("CREATE TABLE pings (id bigserial PRIMARY KEY, sent bigint)")?;
        let topics = Topics::create(servers.brokers, vec![format!("{name}.public.pings")])?;
        let pipeline = servers.pipeline(program, name, name, json!({}))?;
        pipeline.catch_up(0)?;
        let _running = pipeline.start(sql)?;
        let mut tail = Command::new(program)
            .args(["tail", "--transactions", "--json", "--from-beginning", "--pipeline", name])
            .args(["--brokers", servers.brokers])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let lines = BufReader::new(tail.stdout.take().context("`tail` has no output")?).lines();
        let age = |line: std::io::Result<String>| {
            let transaction: Value = serde_json::from_str(&line?)?;
            let value = transaction["records"][0]["value"].as_str().unwrap_or_default();
            age_in_millis(value.as_bytes(), "/sent")
        };
        std::thread::scope(|scope| {
            let reading = scope.spawn(|| percentiles(lines.map(age)));
            let plain = latency_under_pings(sql, &topics, "/sent");
            let start = Instant::now();
            while !reading.is_finished() && start.elapsed() < Duration::from_secs(30) {
                std::thread::sleep(Duration::from_millis(20));
            }
            tail.kill()?;
            tail.wait()?;
            Ok(vec![(0, reading.join().ok().context("the reader panicked")??), (1, plain?)])
        })
    })
}
