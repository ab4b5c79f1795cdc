//! One round of a workload: a fresh database, which each tool captures in turn.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use postgres::{Client, NoTls};
use waybill_testkit::{Postgres, output, psql, wait_for};

use crate::tools::{Job, Tool, peak_memory_mib};
use crate::topics::Topics;

const ROWS: usize = 1_000_000;
const OLTP_TRANSACTIONS: usize = 100_000;
const LATENCY_WARM_UP: usize = 5_000;
const LATENCY_SAMPLES: usize = 20_000;

const EVENTS: &str = "CREATE TABLE events (id bigint PRIMARY KEY, customer_id int, ref uuid, status text,
    email varchar(80), note text, amount numeric(12,2), score float8, active boolean, created_at timestamptz)";
const LOAD_EVENTS: &str = "DO $$ BEGIN FOR thousand IN 0..999 LOOP
    INSERT INTO events SELECT n, n % 50000, gen_random_uuid(), (ARRAY['new', 'paid', 'shipped'])[n % 3 + 1],
        'user' || n || '@example.com', md5(n::text) || md5((-n)::text) || md5((n * 7)::text),
        random() * 10000, random(), n % 2 = 0, clock_timestamp()
    FROM generate_series(thousand * 1000 + 1, thousand * 1000 + 1000) n;
    COMMIT; END LOOP; END $$";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Workload {
    Bulk,
    Oltp,
    Snapshot,
    Latency,
    /// `bulk` through a script, beside the plain formats
    Script,
    /// `bulk` in Avro, beside JSON, and beside itself with more headers
    Avro,
    /// A file of EBCDIC records, with no server
    Records,
    /// From one topic to another, beside a loop in Java
    Copy,
    /// Requests from 256 connections
    Http,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Rate,
    Cpu,
    Memory,
    Median,
    Tail,
}

impl Measure {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Rate => "records a second",
            Self::Cpu => "own CPU for a record, µs",
            Self::Memory => "peak resident memory, MiB",
            Self::Median => "median, ms",
            Self::Tail => "99th percentile, ms",
        }
    }
}

pub type Figures = Vec<(Measure, f64)>;

pub struct Round<'a> {
    pub workload: Workload,
    pub number: usize,
    pub postgres: &'a Postgres,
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
    /// Each tool's index and figures.
    pub fn run(&self, tools: &mut [Box<dyn Tool>]) -> Result<Vec<(usize, Figures)>> {
        let database = &format!("{:?}{}", self.workload, self.number).to_lowercase();
        psql(&self.postgres.url("postgres"), &format!("CREATE DATABASE {database}"))?;
        let sql = &mut Client::connect(&self.postgres.url(database), NoTls)?;
        let tables = self.create_tables(sql, database)?;
        let mut turns = Vec::new();
        for (index, tool) in tools.iter_mut().enumerate() {
            let name = format!("{}_{database}", tool.name());
            let topics = Topics::create(
                self.brokers,
                tables.iter().map(|table| format!("{name}.public.{table}")).collect(),
            )?;
            let (snapshot, for_latency) =
                (self.workload == Workload::Snapshot, self.workload == Workload::Latency);
            let job = Job {
                name,
                database,
                postgres: self.postgres,
                brokers: self.brokers,
                snapshot,
                for_latency,
            };
            turns.push(Turn { index, tool: &mut **tool, job, topics });
        }
        if self.number % 2 == 1 {
            turns.reverse();
        }

        let (earlier, records) = self.write_backlog(sql, database, &mut turns)?;
        let mut results = Vec::new();
        for mut turn in turns {
            let figures = match self.workload {
                Workload::Latency => turn.latency(sql),
                workload => turn.throughput(sql, workload, earlier, records),
            };
            let log =
                |tool: &dyn Tool| tool.process().map(|process| process.log()).unwrap_or_default();
            results.push((turn.index, figures.with_context(|| log(turn.tool))?));
            turn.stop(sql)?;
            sql.execute("SELECT pg_drop_replication_slot($1)", &[&turn.job.name])?;
            turn.topics.delete()?;
        }
        psql(&self.postgres.url("postgres"), &format!("DROP DATABASE {database} WITH (FORCE)"))?;
        Ok(results)
    }

    fn create_tables(&self, sql: &mut Client, database: &str) -> Result<&'static [&'static str]> {
        match self.workload {
            Workload::Latency => sql
                .batch_execute("CREATE TABLE pings (id bigserial PRIMARY KEY, sent bigint)")
                .map(|()| &["pings"][..]),
            Workload::Oltp => {
                self.pgbench(database, &["--initialize", "--scale=4"])?;
                sql.batch_execute("ALTER TABLE pgbench_history ADD id bigserial PRIMARY KEY").map(
                    |()| {
                        &[
                            "pgbench_accounts",
                            "pgbench_branches",
                            "pgbench_history",
                            "pgbench_tellers",
                        ][..]
                    },
                )
            }
            _ => sql.batch_execute(EVENTS).map(|()| &["events"][..]),
        }
        .map_err(Into::into)
    }

    /// Returns how many records were delivered beforehand, and how many are now waiting.
    fn write_backlog(
        &self,
        sql: &mut Client,
        database: &str,
        turns: &mut [Turn<'_>],
    ) -> Result<(usize, usize)> {
        let counts = match self.workload {
            Workload::Snapshot => {
                sql.batch_execute(LOAD_EVENTS)?;
                sql.batch_execute("VACUUM ANALYZE events")?;
                (0, ROWS)
            }
            Workload::Bulk | Workload::Script | Workload::Avro => {
                prime(sql, turns, "INSERT INTO events (id) VALUES (0)")?;
                sql.batch_execute(LOAD_EVENTS)?;
                (1, ROWS)
            }
            Workload::Oltp => {
                prime(sql, turns, "INSERT INTO pgbench_history (delta) VALUES (0)")?;
                let each = format!("--transactions={}", OLTP_TRANSACTIONS / 2);
                self.pgbench(
                    database,
                    &["--no-vacuum", "--protocol=prepared", "--client=2", &each],
                )?;
                (1, OLTP_TRANSACTIONS * 4)
            }
            _ => return Ok((0, 0)),
        };
        sql.batch_execute("CHECKPOINT")?;
        Ok(counts)
    }

    fn pgbench(&self, database: &str, arguments: &[&str]) -> Result<()> {
        output(self.postgres.command("pgbench").args(arguments).arg(self.postgres.url(database)))
            .map(drop)
    }
}

/// Gives each tool a position to resume from: it delivers one row, and is stopped.
fn prime(sql: &mut Client, turns: &mut [Turn<'_>], insert: &str) -> Result<()> {
    turns.iter_mut().try_for_each(|turn| turn.start_streaming(sql))?;
    sql.batch_execute(insert)?;
    turns.iter_mut().try_for_each(|turn| turn.topics.settled(1).and_then(|_| turn.stop(sql)))
}

/// Polls quickly, since a clock may start from this.
fn await_rows(sql: &mut Client, query: &str) -> Result<()> {
    let start = Instant::now();
    while sql.query(query, &[])?.is_empty() {
        ensure!(start.elapsed() < Duration::from_secs(120), "gave up waiting for: {query}");
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

impl Turn<'_> {
    fn start_streaming(&mut self, sql: &mut Client) -> Result<()> {
        self.tool.start(&self.job)?;
        await_rows(
            sql,
            &format!(
                "SELECT FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid
             WHERE slot_name = '{}' AND state IN ('catchup', 'streaming')",
                self.job.name
            ),
        )
    }

    fn stop(&mut self, sql: &mut Client) -> Result<()> {
        self.tool.stop(&self.job)?;
        let idle = "SELECT FROM pg_replication_slots WHERE slot_name = $1 AND NOT active";
        wait_for("the slot to be free", || Ok(sql.query_opt(idle, &[&self.job.name])?)).map(drop)
    }

    fn throughput(
        &mut self,
        sql: &mut Client,
        workload: Workload,
        earlier: usize,
        records: usize,
    ) -> Result<Figures> {
        if workload == Workload::Snapshot {
            self.tool.start(&self.job)?;
            // In a transaction, to tell the snapshot's lock from those of setting up.
            await_rows(sql, "SELECT FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE relation = 'events'::regclass
                AND mode = 'AccessShareLock' AND backend_xmin IS NOT NULL AND xact_start < query_start")?;
        } else {
            self.start_streaming(sql)?;
        }
        let (start, cpu_at_start) = (Instant::now(), self.tool.cpu_time()?);
        let elapsed = self.topics.settled(earlier + records)? - start;
        let cpu = self.tool.cpu_time()? - cpu_at_start;
        let mut figures = vec![(Measure::Rate, records as f64 / elapsed.as_secs_f64())];
        if workload == Workload::Bulk {
            figures.push((Measure::Cpu, cpu.as_secs_f64() * 1e6 / records as f64));
            figures.push((Measure::Memory, peak_memory_mib(self.tool.process()?)?));
        }
        let found = self.topics.count()?;
        ensure!(
            found == earlier + records,
            "the topics hold {found} records, not {}",
            earlier + records
        );
        Ok(figures)
    }

    fn latency(&mut self, sql: &mut Client) -> Result<Figures> {
        const COUNT: usize = LATENCY_WARM_UP + LATENCY_SAMPLES;
        self.start_streaming(sql)?;
        self.topics.rewind()?;
        let mut millis = std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let insert = sql.prepare(
                    "INSERT INTO pings (sent) VALUES (extract(epoch FROM clock_timestamp()) * 1e6)",
                )?;
                let start = Instant::now();
                (0..COUNT as u64).try_for_each(|number| {
                    std::thread::sleep(
                        Duration::from_millis(number).saturating_sub(start.elapsed()),
                    );
                    sql.execute(&insert, &[]).map(drop)
                })
            });
            let mut millis = Vec::with_capacity(COUNT);
            while millis.len() < COUNT {
                millis.extend(self.topics.next(age_in_millis)?.transpose()?);
            }
            writer.join().ok().context("the writer panicked")??;
            anyhow::Ok(millis.split_off(LATENCY_WARM_UP))
        })?;
        millis.sort_by(f64::total_cmp);
        Ok(vec![
            (Measure::Median, millis[millis.len() / 2]),
            (Measure::Tail, millis[millis.len() * 99 / 100]),
        ])
    }
}

fn age_in_millis(envelope: &[u8]) -> Result<f64> {
    let now = std::time::UNIX_EPOCH.elapsed()?.as_micros() as f64;
    let envelope: serde_json::Value = serde_json::from_slice(envelope)?;
    Ok((now - envelope["after"]["sent"].as_f64().context("a record has no time")?) / 1000.0)
}
