//! Apache Kafka, as one broker.

use std::ffi::OsString;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use crate::{Daemon, Security, free_port, install, link, output};

/// Which Kafka to run, and so which transaction protocol it speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KafkaRelease {
    Kafka4,
    /// Kafka 4 with `transaction.version=1`, as after an upgrade that is not finalized.
    Kafka4OldProtocol,
    Kafka3,
}

impl KafkaRelease {
    /// The release that `WAYBILL_TEST_KAFKA` names, or else Kafka 4.
    pub fn chosen() -> Result<Self> {
        Ok(match std::env::var("WAYBILL_TEST_KAFKA").as_deref() {
            Ok("4") | Err(_) => Self::Kafka4,
            Ok("4-old-protocol") => Self::Kafka4OldProtocol,
            Ok("3") => Self::Kafka3,
            Ok(other) => bail!("WAYBILL_TEST_KAFKA is `{other}`, and not 4, 4-old-protocol or 3"),
        })
    }

    fn java(self, options: &[&str], class: &str) -> Result<Vec<OsString>> {
        let folder = if self == Self::Kafka3 { install::kafka_3()? } else { install::kafka()? };
        let mut line = vec![install::java()?.into(), "-cp".into(), folder.join("lib/*").into()];
        let quiet = ["-XX:-UsePerfData", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"];
        line.extend(options.iter().chain(&quiet).chain([&class]).map(OsString::from));
        Ok(line)
    }
}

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
                let kafka = Self::start_with(
                    KafkaRelease::chosen()?,
                    &security.settings(),
                    &Security::FORMAT_OPTIONS,
                    &[],
                )?;
                Ok(Self { security: Some(security), ..kafka })
            }
        }
    }

    /// Starts a broker. `settings` are lines for `server.properties`.
    pub fn start(settings: &str) -> Result<Self> {
        Self::start_release(KafkaRelease::chosen()?, settings)
    }

    pub fn start_release(release: KafkaRelease, settings: &str) -> Result<Self> {
        // A broker that serves one test is gone before the optimising compiler has paid for itself.
        Self::start_with(release, settings, &[], &["-XX:TieredStopAtLevel=1"])
    }

    /// Starts a broker that also has an address behind each of `delays`, which apply in each
    /// direction. Returns those addresses too.
    pub fn start_at_distances(settings: &str, delays: &[Duration]) -> Result<(Self, Vec<String>)> {
        let mut listeners = String::from("LISTENERS");
        let mut advertised = listeners.clone();
        let mut protocols = String::from("PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT");
        let mut addresses = Vec::new();
        for (number, &delay) in delays.iter().enumerate() {
            let port = free_port();
            let address = format!("127.0.0.1:{}", link::start(port, delay, Arc::new(|_| false))?);
            listeners += &format!(",FAR{number}://127.0.0.1:{port}");
            advertised += &format!(",FAR{number}://{address}");
            protocols += &format!(",FAR{number}:PLAINTEXT");
            addresses.push(address);
        }
        let settings = format!(
            "listeners={listeners}\nadvertised.listeners={advertised}\n\
             listener.security.protocol.map={protocols}\n{settings}"
        );
        Ok((Self::start_with(KafkaRelease::chosen()?, &settings, &[], &[])?, addresses))
    }

    /// In `settings`, `LISTENERS` stands for the plain and controller listeners.
    fn start_with(
        release: KafkaRelease,
        settings: &str,
        format_options: &[&str],
        java_options: &[&str],
    ) -> Result<Self> {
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
        Self::format(release, folder.path(), &settings, format_options)?;
        let line = Self::broker(release, folder.path(), &[&["-Xmx1g"], java_options].concat())?;
        let daemon = Daemon::start(folder, "KILL", None, line)?;
        daemon.wait_until("Kafka to start", || TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        Ok(Self { brokers: format!("127.0.0.1:{port}"), daemon: Some(daemon), security: None })
    }

    /// Writes a broker's `server.properties` in `folder`, and formats its storage.
    pub(crate) fn format(
        release: KafkaRelease,
        folder: &Path,
        settings: &str,
        options: &[&str],
    ) -> Result<()> {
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
        let tool = release.java(&["-XX:TieredStopAtLevel=1"], "kafka.tools.StorageTool")?;
        let mut command = Command::new(&tool[0]);
        command.args(&tool[1..]).args(["format", "-t", "waybill-throwaway-AAAA", "-c"]);
        command.arg(&properties);
        if release == KafkaRelease::Kafka4OldProtocol {
            command.args(["--feature", "transaction.version=1"]);
        }
        output(command.args(options)).map(drop)
    }

    /// The command line that runs the broker whose files are in `home`.
    pub(crate) fn broker(
        release: KafkaRelease,
        home: &Path,
        options: &[&str],
    ) -> Result<Vec<OsString>> {
        let mut line = release.java(options, "kafka.Kafka")?;
        line.push(home.join("server.properties").into());
        Ok(line)
    }

    /// The command line that runs one of Kafka's classes.
    pub fn java(options: &[&str], class: &str) -> Result<Vec<OsString>> {
        KafkaRelease::Kafka4.java(options, class)
    }
}
