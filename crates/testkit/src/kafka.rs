//! Apache Kafka, as one broker.

use std::ffi::OsString;
use std::net::TcpStream;
use std::process::Command;

use anyhow::Result;

use crate::{Daemon, free_port, install, output};

pub struct Kafka {
    /// `host:port`
    pub brokers: String,
    /// None if the user's own cluster stands in.
    pub daemon: Option<Daemon>,
}

impl Kafka {
    /// The cluster that `WAYBILL_TEST_BROKERS` names, or else a new one.
    pub fn given_or_started() -> Result<Self> {
        match std::env::var("WAYBILL_TEST_BROKERS") {
            Ok(brokers) => Ok(Self { brokers, daemon: None }),
            Err(_) => Self::start(""),
        }
    }

    /// `settings` are lines for `server.properties`.
    pub fn start(settings: &str) -> Result<Self> {
        let folder = Daemon::new_folder("kafka")?;
        let port = free_port();
        let controller =
            std::iter::repeat_with(free_port).find(|&other| other != port).unwrap_or(port);
        let properties = folder.path().join("server.properties");
        std::fs::write(
            &properties,
            format!(
                "process.roles=broker,controller
                node.id=1
                log.dirs={}
                listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}
                controller.listener.names=CONTROLLER
                controller.quorum.voters=1@127.0.0.1:{controller}
                offsets.topic.replication.factor=1
                offsets.topic.num.partitions=1
                transaction.state.log.replication.factor=1
                transaction.state.log.min.isr=1
                transaction.state.log.num.partitions=1
                group.initial.rebalance.delay.ms=0
                {settings}",
                folder.path().join("data").display()
            ),
        )?;
        let format = Self::java(&["-XX:TieredStopAtLevel=1"], "kafka.tools.StorageTool")?;
        output(
            Command::new(&format[0])
                .args(&format[1..])
                .args(["format", "-t", "waybill-throwaway-AAAA", "-c"])
                .arg(&properties),
        )?;

        let mut broker = Self::java(&["-Xmx1g"], "kafka.Kafka")?;
        broker.push(properties.into());
        let daemon = Daemon::start(folder, "KILL", None, broker)?;
        daemon.wait_until("Kafka to start", || TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        Ok(Self { brokers: format!("127.0.0.1:{port}"), daemon: Some(daemon) })
    }

    /// The command line that runs one of Kafka's classes.
    pub fn java(options: &[&str], class: &str) -> Result<Vec<OsString>> {
        let mut line =
            vec![install::java()?.into(), "-cp".into(), install::kafka()?.join("lib/*").into()];
        let quiet = ["-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"];
        line.extend(options.iter().chain(&quiet).chain([&class]).map(OsString::from));
        Ok(line)
    }
}
