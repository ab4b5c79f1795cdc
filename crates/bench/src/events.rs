//! The workloads with no database: from one topic to another, and from HTTP to a topic.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::json;
use waybill_testkit::{Daemon, Kafka, free_port, install, output, peak_memory_mib};

use crate::results::{Figures, Measure};
use crate::tools::start_waybill;
use crate::topics::Topics;

const RECORDS: usize = 3_000_000;
const INPUT: &str = "copy.in";

/// The `copy` workload: a topic with a backlog, and the Java loop that waybill is compared with.
pub struct CopyBenchmark<'a> {
    brokers: &'a str,
    java: Daemon,
}

impl<'a> CopyBenchmark<'a> {
    pub fn prepare(brokers: &'a str) -> Result<Self> {
        Topics::create(brokers, vec![INPUT.into()])?;
        let producer: BaseProducer = ClientConfig::new()
            .set("bootstrap.servers", brokers)
            .set("compression.type", "lz4")
            .set("linger.ms", "50")
            .create()?;
        for number in 0..RECORDS {
            let key = number.to_string();
            let value = event(number);
            let headers = OwnedHeaders::new()
                .insert(Header { key: "trace", value: Some(&key) })
                .insert(Header { key: "type", value: Some("order") });
            let mut record = BaseRecord::to(INPUT).key(&key).payload(&value).headers(headers);
            while let Err((_, unsent)) = producer.send(record) {
                producer.poll(Duration::from_millis(5));
                record = unsent;
            }
        }
        producer.flush(Duration::from_secs(60))?;

        let folder = Daemon::new_folder("java")?;
        std::fs::write(folder.path().join("Copy.java"), include_str!("Copy.java"))?;
        let compiler = Kafka::java(&[], "com.sun.tools.javac.Main")?;
        output(
            Command::new(&compiler[0]).args(&compiler[1..]).arg("Copy.java").current_dir(&folder),
        )?;
        let mut line = Kafka::java(&[], "Copy")?;
        line[2].push(":.");
        line.push(brokers.into());
        Ok(Self { brokers, java: Daemon::start(folder, "KILL", None, line)? })
    }

    /// Copies the backlog once with each tool. waybill's figures have index 0, and Java's index 1.
    pub fn round(&self, waybill: &Path, number: usize) -> Result<Vec<(usize, Figures)>> {
        let job = self.java.folder().join("job");
        let turn = |index| {
            let name = format!("copy.{number}.{index}");
            let topics = Topics::create(self.brokers, vec![name.clone()])?;
            let source =
                json!({"kafka": {"brokers": self.brokers, "topics": INPUT, "start": "beginning"}});
            let own = if index == 0 {
                Some(start_waybill(waybill, &pipeline(&name, source, self.brokers), &[])?)
            } else {
                // The Java loop polls for this file, so the file must appear complete.
                std::fs::write(job.with_extension("new"), format!("{INPUT} {name}"))?;
                std::fs::rename(job.with_extension("new"), &job)?;
                None
            };
            let process = own.as_ref().unwrap_or(&self.java);
            let (start, early) = topics.first_commit().with_context(|| process.log())?;
            let elapsed = topics.settled(RECORDS)? - start;
            let figures = vec![
                (Measure::Rate, (RECORDS - early) as f64 / elapsed.as_secs_f64()),
                (Measure::Memory, peak_memory_mib(process.pid()?)?),
            ];
            _ = std::fs::remove_file(&job);
            ensure!(topics.count()? == RECORDS, "the copied topic has the wrong number of records");
            topics.delete().map(|()| (index, figures))
        };
        [number % 2, 1 - number % 2].into_iter().map(turn).collect()
    }
}

/// A JSON event of about 200 bytes, of which a third do not compress.
fn event(number: usize) -> String {
    let mut random = fastrand::Rng::with_seed(number as u64);
    let reference = format!("{:032x}{:032x}", random.u128(..), random.u128(..));
    json!({
        "id": number,
        "reference": reference,
        "status": "paid",
        "email": format!("user{number}@example.com"),
        "total": random.u32(..100_000),
        "note": "leave it with the neighbours, please",
    })
    .to_string()
}

fn pipeline(name: &str, source: serde_json::Value, brokers: &str) -> serde_json::Value {
    json!({"name": name, "source": source, "sink": {"kafka": {"brokers": brokers, "topic": name}}})
}

/// The `http` workload: requests over TLS from 256 connections, each waiting for its response.
pub fn http(waybill: &Path, brokers: &str, number: usize) -> Result<Figures> {
    let name = format!("http.{number}");
    let address = format!("127.0.0.1:{}", free_port());
    let topics = Topics::create(brokers, vec![name.clone()])?;
    let running = start_waybill(
        waybill,
        &pipeline(&name, json!({"http": {"listen": address}}), brokers),
        &[],
    )?;
    running.wait_until("the port", || running.log().contains("listening"))?;
    let script = running.folder().join("post.lua");
    std::fs::write(&script, format!("wrk.method = 'POST'\nwrk.body = '{}'", event(0)))?;
    let mut load = Command::new(install::program("wrk")?);
    let report = output(
        load.args(["-t1", "-c256", "-d15s", "--timeout", "10s", "-s"])
            .arg(script)
            .arg(format!("https://{address}/vertices/in")),
    )?;
    let figure = |label: &str| {
        report
            .lines()
            .find(|line| line.contains(label))?
            .split_whitespace()
            .find_map(|word| word.parse::<f64>().ok())
    };
    let (answered, rate) =
        figure("requests in").zip(figure("Requests/sec")).with_context(|| report.clone())?;
    ensure!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    let memory = peak_memory_mib(running.pid()?)?;
    drop(running);
    topics.settled(answered as usize)?;
    ensure!(
        topics.count()? >= answered as usize,
        "a request that was answered is not in the topic"
    );
    topics.delete().map(|()| vec![(Measure::Rate, rate), (Measure::Memory, memory)])
}
