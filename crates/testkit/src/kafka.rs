//! Apache Kafka, as one broker.

use std::ffi::OsString;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::{Daemon, Security, free_port, install, output};

pub struct Kafka {
    /// The bootstrap address, as `host:port`.
    pub brokers: String,
    /// The broker's process, or `None` if `WAYBILL_TEST_BROKERS` names a cluster.
    pub daemon: Option<Daemon>,
    pub security: Option<Security>,
}

impl Kafka {
    /// The cluster that `WAYBILL_TEST_BROKERS` names, or else a new broker that also has secured
    /// listeners.
    pub fn given_or_started() -> Result<Self> {
        match std::env::var("WAYBILL_TEST_BROKERS") {
            Ok(brokers) => Ok(Self { brokers, daemon: None, security: None }),
            Err(_) => {
                let security = Security::prepare()?;
                let kafka = Self::start_with(&security.settings(), &Security::FORMAT_OPTIONS)?;
                Ok(Self { security: Some(security), ..kafka })
            }
        }
    }

    /// Starts a broker. `settings` are lines for `server.properties`.
    pub fn start(settings: &str) -> Result<Self> {
        Self::start_with(settings, &[])
    }

    /// In `settings`, `LISTENERS` stands for the plain and controller listeners.
    fn start_with(settings: &str, format_options: &[&str]) -> Result<Self> {
        let folder = Daemon::new_folder("kafka")?;
        let port = free_port();
        let controller = free_port();
        let listeners = format!("PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}");
        let settings = settings.replace("LISTENERS", &listeners);
        let settings = format!(
            "node.id=1
listeners={listeners}
controller.quorum.voters=1@127.0.0.1:{controller}
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
{settings}"
        );
        Self::format(folder.path(), &settings, format_options)?;
        let line = Self::broker(folder.path(), &["-Xmx1g"])?;
        let daemon = Daemon::start(folder, "KILL", None, line)?;
        daemon.wait_until("Kafka to start", || TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        Ok(Self { brokers: format!("127.0.0.1:{port}"), daemon: Some(daemon), security: None })
    }

    /// Writes a broker's `server.properties` in `folder`, and formats its storage.
    pub(crate) fn format(folder: &Path, settings: &str, options: &[&str]) -> Result<()> {
        let properties = folder.join("server.properties");
        std::fs::write(
            &properties,
            format!(
                "process.roles=broker,controller
log.dirs={}
controller.listener.names=CONTROLLER
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
# Records with old timestamps would vanish at the next sweep.
log.retention.ms=-1
{settings}",
                folder.join("data").display()
            ),
        )?;
        let tool = Self::java(&["-XX:TieredStopAtLevel=1"], "kafka.tools.StorageTool")?;
        let mut command = Command::new(&tool[0]);
        command.args(&tool[1..]).args(["format", "-t", "waybill-throwaway-AAAA", "-c"]);
        output(command.arg(&properties).args(options)).map(drop)
    }

    /// The command line that runs the broker whose files are in `home`.
    pub(crate) fn broker(home: &Path, options: &[&str]) -> Result<Vec<OsString>> {
        let mut line = Self::java(options, "kafka.Kafka")?;
        line.push(home.join("server.properties").into());
        Ok(line)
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
