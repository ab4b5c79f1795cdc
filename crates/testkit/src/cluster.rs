//! Apache Kafka, as three brokers that can each be killed and started again.

use std::net::TcpStream;

use anyhow::Result;

use crate::{Daemon, Kafka, free_port};

const SIZE: usize = 3;

pub struct Cluster {
    /// The brokers' addresses, each as `host:port`.
    pub brokers: Vec<String>,
    running: Vec<Option<Daemon>>,

    /// The brokers' data folders, which outlast a kill.
    homes: Vec<Daemon>,
}

impl Cluster {
    pub fn start() -> Result<Self> {
        let mut brokers =
            Vec::from_iter((0..2 * SIZE).map(|_| format!("127.0.0.1:{}", free_port())));
        let controllers = brokers.split_off(SIZE);
        let voters = controllers.iter().enumerate().map(|(id, address)| format!("{id}@{address}"));
        let voters = Vec::from_iter(voters).join(",");
        let mut cluster = Self { brokers, running: Vec::new(), homes: Vec::new() };
        for (id, controller) in controllers.iter().enumerate() {
            let settings = format!(
                "node.id={id}
listeners=PLAINTEXT://{},CONTROLLER://{controller}
controller.quorum.voters={voters}
default.replication.factor={SIZE}
min.insync.replicas=2
num.partitions=3
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=3000",
                cluster.brokers[id]
            );
            let home = Daemon::home("kafka")?;
            Kafka::format(home.folder(), &settings, &[])?;
            cluster.homes.push(home);
            cluster.running.push(None);
        }
        cluster.start_stopped()?;
        Ok(cluster)
    }

    /// Kills a broker with SIGKILL.
    pub fn kill(&mut self, id: usize) {
        self.running[id] = None;
    }

    /// Starts the brokers that are not running, and waits until all accept connections.
    pub fn start_stopped(&mut self) -> Result<()> {
        for (slot, home) in
            self.running.iter_mut().zip(&self.homes).filter(|(slot, _)| slot.is_none())
        {
            let line = Kafka::broker(home.folder(), &["-Xmx512m", "-XX:TieredStopAtLevel=1"])?;
            *slot = Some(Daemon::start(Daemon::new_folder("broker")?, "KILL", None, line)?);
        }
        for (daemon, address) in self.running.iter().flatten().zip(&self.brokers) {
            daemon.wait_until("a broker to start", || TcpStream::connect(address).is_ok())?;
        }
        Ok(())
    }
}
