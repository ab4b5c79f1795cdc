//! A Kafka Connect worker with one of Debezium's connectors.

use std::process::Command;

use anyhow::Result;

use crate::{Daemon, Kafka, free_port, install, output, wait_for};

pub struct Connect {
    pub worker: Daemon,
    url: String,
}

impl Connect {
    pub fn start(brokers: &str, connector: &str) -> Result<Self> {
        let folder = Daemon::new_folder("connect")?;
        let url = format!("http://127.0.0.1:{}", free_port());
        let mut properties = format!(
            "bootstrap.servers={brokers}\ngroup.id=connect-{connector}\nlisteners={url}\n\
             plugin.path={}\nplugin.discovery=service_load\nexactly.once.source.support=enabled\n\
             offset.storage.partitions=1\nstatus.storage.partitions=1\n",
            install::debezium(connector)?.display()
        );
        for part in ["key", "value"] {
            properties += &format!(
                "{part}.converter=org.apache.kafka.connect.json.JsonConverter\n\
                 {part}.converter.schemas.enable=false\n"
            );
        }
        for store in ["config", "offset", "status"] {
            properties += &format!(
                "{store}.storage.topic=connect-{connector}-{store}\n\
                 {store}.storage.replication.factor=1\n"
            );
        }
        std::fs::write(folder.path().join("worker.properties"), properties)?;
        let mut line = Kafka::java(
            &["-Xmx2g", "-XX:+UseParallelGC"],
            "org.apache.kafka.connect.cli.ConnectDistributed",
        )?;
        line.push("worker.properties".into());
        let connect = Self { worker: Daemon::start(folder, "KILL", None, line)?, url };
        connect.worker.wait_until("Kafka Connect", || connect.call("GET", "health", "").is_ok())?;
        Ok(connect)
    }

    /// Creates or updates a connector. `settings` is a JSON object. A connector that is recreated
    /// under its old name finds its old offsets.
    pub fn put(&self, name: &str, settings: &str) -> Result<()> {
        self.call("PUT", &format!("connectors/{name}/config"), settings)
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        // The worker refuses this request while it is rebalancing.
        wait_for("the connector to be deleted", || {
            Ok(self.call("DELETE", &format!("connectors/{name}"), "").ok())
        })
    }

    fn call(&self, method: &str, path: &str, body: &str) -> Result<()> {
        let mut curl = Command::new(install::program("curl")?);
        curl.args(["-sS", "--fail-with-body", "--noproxy", "*", "--request", method]);
        curl.args(["--header", "Content-Type: application/json", "--data-raw", body]);
        output(curl.arg(format!("{}/{path}", self.url))).map(drop)
    }
}
