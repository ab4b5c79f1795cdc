//! A pipeline from PostgreSQL that a workload runs by itself, with no other tool.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use waybill_testkit::{Daemon, peak_memory_mib, wait_for};

use crate::databases::{Server, Session};
use crate::results::{Figures, Measure};
use crate::tools::start_waybill;
use crate::workloads::poll_until;

#[derive(Clone, Copy)]
pub struct Servers<'a> {
    pub server: &'a Server,
    pub brokers: &'a str,
}

impl Servers<'_> {
    /// Runs `work` on a new database, and then drops it with its slots.
    pub fn in_database<T>(
        &self,
        name: &str,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let admin = &mut self.server.connect("")?;
        admin.run(&format!("CREATE DATABASE {name}"))?;
        let result = work(&mut self.server.connect(name)?)?;
        let drop = format!("DROP DATABASE {name} WITH (FORCE)");
        wait_for("the slots to be free", || Ok(admin.run(&drop).ok()))?;
        Ok(result)
    }

    /// `source` holds the source's settings, other than its URL.
    pub fn pipeline<'a>(
        &self,
        program: &'a Path,
        name: &str,
        database: &str,
        mut source: Value,
    ) -> Result<Pipeline<'a>> {
        source["url"] = self.server.url(database).into();
        let sink = json!({"kafka": {"brokers": [self.brokers]}});
        let file = json!({"name": name, "source": {"postgres": source}, "sink": sink});
        let home = Daemon::home("bench")?;
        std::fs::write(home.folder().join("pipeline.yaml"), file.to_string())?;
        Ok(Pipeline { program, file, home })
    }
}

/// A pipeline file in a folder of its own.
pub struct Pipeline<'a> {
    program: &'a Path,
    pub file: Value,
    home: Daemon,
}

impl Pipeline<'_> {
    /// Adds settings to the Kafka sink.
    pub fn set_sink(&mut self, settings: Value) -> Result<()> {
        for (key, value) in settings.as_object().into_iter().flatten() {
            self.file["sink"]["kafka"][key] = value.clone();
        }
        Ok(std::fs::write(self.home.folder().join("pipeline.yaml"), self.file.to_string())?)
    }

    pub fn command(&self, command: &str, argument: &str) -> Command {
        let mut line = Command::new(self.program);
        line.args([command, "pipeline.yaml", argument]).current_dir(self.home.folder());
        line
    }

    /// Starts the pipeline, and returns once the server shows it streaming.
    pub fn start(&self, sql: &mut Session) -> Result<Daemon> {
        poll_until("the last stream to end", || Ok(sql.streams()? == 0))?;
        let running = start_waybill(self.program, &self.file, &[])?;
        poll_until("waybill to stream", || Ok(sql.streams()? > 0))
            .with_context(|| running.log())?;
        Ok(running)
    }

    /// Runs the pipeline until it has caught up, which must take exactly `records` records. Returns
    /// the time and the peak memory of the whole process.
    pub fn catch_up(&self, records: usize) -> Result<Figures> {
        let log = self.home.folder().join("run.log");
        let start = Instant::now();
        let mut child =
            self.command("run", "--until-caught-up").stderr(File::create(&log)?).spawn()?;
        let mut memory = 0.0;
        let status = loop {
            // A process that has ended no longer shows its peak.
            memory = peak_memory_mib(child.id()).unwrap_or(memory);
            if let Some(status) = child.try_wait()? {
                break status;
            }
            std::thread::sleep(Duration::from_millis(20));
        };
        let elapsed = start.elapsed();
        let log = std::fs::read_to_string(log)?;
        ensure!(
            status.success() && log.contains(&format!("delivered {records} ")),
            "waybill did not deliver {records} records:\n{log}"
        );
        Ok(vec![(Measure::Time, elapsed.as_secs_f64()), (Measure::Memory, memory)])
    }
}
