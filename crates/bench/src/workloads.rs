//! One round of a workload: a fresh database, which each tool captures in turn.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use waybill_testkit::{output, peak_memory_mib, wait_for};

use crate::databases::{Load, Server, Session};
use crate::results::{Figures, Measure};
use crate::server_alone;
use crate::tools::{Job, Tool};
use crate::topics::Topics;

const OLTP_TRANSACTIONS: usize = 100_000;
const LATENCY_WARM_UP: usize = 5_000;
const LATENCY_SAMPLES: usize = 20_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Workload {
    Bulk,
    Oltp,
    Snapshot,
    Latency,
    MysqlBulk,
    MysqlSnapshot,
    /// `bulk` with ten times the rows, with 1,000 tables, and with rows of 1 MB
    Scale,
    /// `bulk` with 1 and 10 ms of delay to the broker, compared with none
    Distance,
    /// Records from memory, compared with librdkafka's producer
    Producer,
    /// `bulk` through a script, compared with `format: json`
    Script,
    /// `bulk` in Avro, compared with JSON and with Avro that has more headers
    Avro,
    /// `bulk` with the transaction headers and the order, compared with `bulk` without them
    Headers,
    /// From a topic to a table, compared with Debezium's JDBC sink
    Sink,
    /// The latency of `tail --transactions`, compared with a plain consumer's
    Tail,
    /// A file of EBCDIC records, compared with Cobrix
    Records,
    /// From one topic to another, compared with a loop in Java
    Copy,
    /// HTTP requests from 256 connections
    Http,
    /// The stream's latency while a large table is backfilled
    Backfill,
    /// The time and memory of repairs of a large table
    Repair,
    /// Updates that leave a large value alone: fetched, omitted, and with `REPLICA IDENTITY FULL`
    LargeValues,
    /// A first run and a restart with 1,000 and with 10,000 tables, whose topics waybill creates
    Tables,
}

impl Workload {
    /// The source's name in a pipeline file.
    pub fn source(self) -> &'static str {
        if matches!(self, Self::MysqlBulk | Self::MysqlSnapshot) { "mysql" } else { "postgres" }
    }

    /// Whether a round also measures PostgreSQL alone.
    pub fn has_server_alone(self) -> bool {
        matches!(self, Self::Bulk | Self::Oltp | Self::Snapshot)
    }

    fn is_snapshot(self) -> bool {
        matches!(self, Self::Snapshot | Self::MysqlSnapshot)
    }
}

pub struct Round<'a> {
    pub workload: Workload,
    pub number: usize,
    pub load: Load,
    pub server: &'a Server,
    pub brokers: &'a str,
}

/// One tool's part in a round.
struct Turn<'a> {
    index: usize,
    tool: &'a mut dyn Tool,
    job: Job<'a>,
    topics: Topics,
}

impl Round<'_> {
    /// Runs the round, and returns each tool's index in `tools` and its figures. Those of PostgreSQL
    /// alone get the indexes that follow.
    pub fn run(&self, tools: &mut [Box<dyn Tool>]) -> Result<Vec<(usize, Figures)>> {
        let database = &format!("{:?}{}", self.workload, self.number).to_lowercase();
        self.server.connect("")?.run(&format!("CREATE DATABASE {database}"))?;
        let sql = &mut self.server.connect(database)?;
        let schema = if sql.is_mysql() { database } else { "public" };
        let tables = self.create_tables(sql, database)?;
        let tool_count = tools.len();
        let mut turns = Vec::new();
        for (index, tool) in tools.iter_mut().enumerate() {
            let name = format!("{}_{database}", tool.name());
            let topics = Topics::create(
                self.brokers,
                tables.iter().map(|table| format!("{name}.{schema}.{table}")).collect(),
            )?;
            let snapshot = self.workload.is_snapshot();
            let for_latency = self.workload == Workload::Latency;
            let job = Job {
                name,
                database,
                server: self.server,
                brokers: self.brokers,
                snapshot,
                for_latency,
            };
            turns.push(Turn { index, tool: &mut **tool, job, topics });
        }
        // Alternate the order, so that no tool always runs first.
        if self.number % 2 == 1 {
            turns.reverse();
        }

        let (earlier, records) = self.write_backlog(sql, database, &mut turns)?;
        let mut results =
            Vec::from_iter((tool_count..).zip(self.server_alone(sql, database, records)?));
        for mut turn in turns {
            let figures = match self.workload {
                Workload::Latency => turn.latency(sql),
                workload => turn.throughput(sql, workload, earlier, records),
            };
            results.push((turn.index, figures.with_context(|| turn.log())?));
            turn.tool.stop(&turn.job)?;
            wait_for_streams_to_end(sql)?;
            if !sql.is_mysql() {
                let drop = format!("SELECT pg_drop_replication_slot('{}')", turn.job.name);
                wait_for("the slot to be free", || Ok(sql.run(&drop).ok()))?;
            }
            turn.topics.delete()?;
        }
        let rest = if sql.is_mysql() { "; RESET BINARY LOGS AND GTIDS" } else { " WITH (FORCE)" };
        self.server.connect("")?.run(&format!("DROP DATABASE {database}{rest}"))?;
        Ok(results)
    }

    fn server_alone(
        &self,
        sql: &mut Session,
        database: &str,
        records: usize,
    ) -> Result<Vec<Figures>> {
        let figures = match self.server {
            Server::Postgres(server) if self.workload == Workload::Snapshot => {
                server_alone::read_table(server.port, database, records)?
            }
            Server::Postgres(server) if self.workload.has_server_alone() => {
                server_alone::read_backlog(server.port, database, records)?
            }
            _ => Vec::new(),
        };
        wait_for_streams_to_end(sql)?;
        Ok(figures)
    }

    fn create_tables(&self, sql: &mut Session, database: &str) -> Result<Vec<String>> {
        match self.workload {
            Workload::Latency => sql
                .run("CREATE TABLE pings (id bigserial PRIMARY KEY, sent bigint)")
                .map(|_| vec!["pings".into()]),
            Workload::Oltp => {
                self.pgbench(database, &["--initialize", "--scale=4"])?;
                sql.run("ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY")?;
                Ok(["accounts", "branches", "history", "tellers"]
                    .map(|name| format!("pgbench_{name}"))
                    .into())
            }
            Workload::Script => {
                sql.create_events("events")?;
                // The script's key needs more of a deleted row than the primary key.
                sql.run("ALTER TABLE events REPLICA IDENTITY FULL").map(|_| vec!["events".into()])
            }
            _ => self
                .load
                .table_names()
                .into_iter()
                .map(|table| sql.create_events(&table).map(|()| table))
                .collect(),
        }
    }

    /// Returns how many records were delivered beforehand, and how many are now waiting.
    fn write_backlog(
        &self,
        sql: &mut Session,
        database: &str,
        turns: &mut [Turn<'_>],
    ) -> Result<(usize, usize)> {
        let rows = self.load.transactions * self.load.rows_per_transaction;
        let counts = match self.workload {
            Workload::Latency => return Ok((0, 0)),
            Workload::Snapshot | Workload::MysqlSnapshot => {
                sql.write_events(self.load)?;
                if !sql.is_mysql() {
                    sql.run("VACUUM ANALYZE events")?;
                }
                (0, rows)
            }
            Workload::Oltp => {
                prime(sql, turns, "INSERT INTO pgbench_history (delta) VALUES (0)")?;
                server_alone::prepare(sql)?;
                let each = format!("--transactions={}", OLTP_TRANSACTIONS / 2);
                self.pgbench(
                    database,
                    &["--no-vacuum", "--protocol=prepared", "--client=2", &each],
                )?;
                (1, OLTP_TRANSACTIONS * 4)
            }
            _ => {
                prime(sql, turns, "INSERT INTO events (id) VALUES (0)")?;
                if self.workload.has_server_alone() {
                    server_alone::prepare(sql)?;
                }
                sql.write_events(self.load)?;
                (1, rows)
            }
        };
        sql.run(if sql.is_mysql() {
            "FLUSH TABLES events FOR EXPORT; UNLOCK TABLES"
        } else {
            "CHECKPOINT"
        })?;
        Ok(counts)
    }

    fn pgbench(&self, database: &str, arguments: &[&str]) -> Result<()> {
        let Server::Postgres(postgres) = self.server else {
            anyhow::bail!("pgbench needs PostgreSQL")
        };
        output(postgres.command("pgbench").args(arguments).arg(postgres.url(database))).map(drop)
    }
}

/// Gives each tool a position to resume from: it delivers one row, and is stopped.
fn prime(sql: &mut Session, turns: &mut [Turn<'_>], insert: &str) -> Result<()> {
    for (count, turn) in (1..).zip(turns.iter_mut()) {
        turn.tool.start(&turn.job)?;
        poll_until("the tool to stream", || Ok(sql.streams()? == count))
            .with_context(|| turn.log())?;
    }
    sql.run(insert)?;
    for turn in turns {
        turn.topics.settled(1)?;
        turn.tool.stop(&turn.job)?;
    }
    wait_for_streams_to_end(sql)
}

fn wait_for_streams_to_end(sql: &mut Session) -> Result<()> {
    wait_for("the streams to end", || {
        // MySQL finds that a reader has gone only when it has something to send.
        if sql.is_mysql() {
            sql.run("FLUSH BINARY LOGS")?;
        }
        Ok((sql.streams()? == 0).then_some(()))
    })
}

/// Polls `condition` every 5 ms, because a measurement may start when it becomes true.
pub fn poll_until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !condition()? {
        ensure!(start.elapsed() < Duration::from_secs(120), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

impl Turn<'_> {
    fn log(&self) -> String {
        self.tool.process().map(|process| process.log()).unwrap_or_default()
    }

    fn start_streaming(&mut self, sql: &mut Session) -> Result<()> {
        self.tool.start(&self.job)?;
        poll_until("the tool to stream", || Ok(sql.streams()? > 0))
    }

    /// Times the delivery of a backlog of `records`. The topics already hold `earlier` records.
    fn throughput(
        &mut self,
        sql: &mut Session,
        workload: Workload,
        earlier: usize,
        records: usize,
    ) -> Result<Figures> {
        if workload.is_snapshot() {
            self.tool.start(&self.job)?;
            poll_until("the tool to read", || sql.is_scanning())?;
        } else {
            self.start_streaming(sql)?;
        }
        let start = Instant::now();
        let cpu_at_start = self.tool.cpu_time()?;
        let elapsed = self.topics.settled(earlier + records)? - start;
        let cpu = self.tool.cpu_time()? - cpu_at_start;
        let rate = (Measure::Rate, records as f64 / elapsed.as_secs_f64());
        let memory = (Measure::Memory, peak_memory_mib(self.tool.process()?.pid()?)?);
        let figures = match workload {
            Workload::Bulk | Workload::MysqlBulk | Workload::Headers => {
                vec![rate, (Measure::Cpu, cpu.as_secs_f64() * 1e6 / records as f64), memory]
            }
            Workload::Scale => vec![(Measure::Time, elapsed.as_secs_f64()), memory],
            _ => vec![rate],
        };
        let found = self.topics.count()?;
        ensure!(
            found == earlier + records,
            "the topics hold {found} records, not {}",
            earlier + records
        );
        Ok(figures)
    }

    fn latency(&mut self, sql: &mut Session) -> Result<Figures> {
        self.start_streaming(sql)?;
        latency_under_pings(sql, &self.topics, "/after/sent")
    }
}

/// Writes 1,000 rows a second to `pings`, and times their records. `pointer` locates `sent` in them.
pub fn latency_under_pings(sql: &mut Session, topics: &Topics, pointer: &str) -> Result<Figures> {
    topics.rewind()?;
    let Session::Postgres(sql) = sql else { anyhow::bail!("latency is measured on PostgreSQL") };
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let insert = sql.prepare(
                "INSERT INTO pings (sent) VALUES (extract(epoch FROM clock_timestamp()) * 1e6)",
            )?;
            let start = Instant::now();
            (0..(LATENCY_WARM_UP + LATENCY_SAMPLES) as u64).try_for_each(|number| {
                std::thread::sleep(Duration::from_millis(number).saturating_sub(start.elapsed()));
                sql.execute(&insert, &[]).map(drop)
            })
        });
        let polls =
            std::iter::repeat_with(|| topics.next(|it| age_in_millis(it, pointer))?.transpose());
        let figures = percentiles(polls.filter_map(Result::transpose))?;
        writer.join().ok().context("the writer panicked")??;
        Ok(figures)
    })
}

/// The median and the 99th percentile of the latencies of the pings, after those of the warm-up.
pub fn percentiles(millis: impl Iterator<Item = Result<f64>>) -> Result<Figures> {
    let mut millis = millis.take(LATENCY_WARM_UP + LATENCY_SAMPLES).collect::<Result<Vec<_>>>()?;
    ensure!(millis.len() == LATENCY_WARM_UP + LATENCY_SAMPLES, "pings are missing");
    let millis = &mut millis[LATENCY_WARM_UP..];
    millis.sort_by(f64::total_cmp);
    Ok(vec![
        (Measure::Median, millis[millis.len() / 2]),
        (Measure::Tail, millis[millis.len() * 99 / 100]),
    ])
}

/// The time since a row's `sent` column was written. `pointer` locates that column in the JSON.
pub fn age_in_millis(value: &[u8], pointer: &str) -> Result<f64> {
    let now = std::time::UNIX_EPOCH.elapsed()?.as_micros() as f64;
    let value: serde_json::Value = serde_json::from_slice(value)?;
    let sent = value.pointer(pointer).and_then(serde_json::Value::as_f64);
    Ok((now - sent.context("a record has no time")?) / 1000.0)
}
