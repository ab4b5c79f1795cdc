//! A Kafka Connect worker with some of Debezium's connectors.

use std::process::Command;

use anyhow::Result;

use crate::{Daemon, Kafka, free_port, install, output, wait_for};

pub struct Connect {
    pub worker: Daemon,
    url: String,
}

impl Connect {
    /// Starts a worker with these connectors of Debezium's. `settings` are more of its properties.
    pub fn start(brokers: &str, connectors: &[&str], settings: &str) -> Result<Self> {
        let folder = Daemon::new_folder("connect")?;
        let port = free_port();
        let url = format!("http://127.0.0.1:{port}");
        let plugin = |name: &&str| Ok(install::debezium(name)?.display().to_string());
        let mut properties = format!(
            "bootstrap.servers={brokers}\ngroup.id=connect-{port}\nlisteners={url}\n\
             plugin.path={}\nplugin.discovery=service_load\n\
             offset.storage.partitions=1\nstatus.storage.partitions=1\n{settings}\n",
            connectors.iter().map(plugin).collect::<Result<Vec<_>>>()?.join(",")
        );
        for part in ["key", "value"] {
            properties += &format!(
                "{part}.converter=org.apache.kafka.connect.json.JsonConverter\n\
                 {part}.converter.schemas.enable=false\n"
            );
        }
        for store in ["config", "offset", "status"] {
            properties += &format!(
                "{store}.storage.topic=connect-{port}-{store}\n\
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
        self.request("PUT", &format!("connectors/{name}/config"), settings).map(drop)
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        self.request("DELETE", &format!("connectors/{name}"), "").map(drop)
    }

    /// Calls the REST API, again for as long as the worker is rebalancing. Returns the answer.
    pub fn request(&self, method: &str, path: &str, body: &str) -> Result<String> {
        wait_for(&format!("{method} {path}"), || match self.call(method, path, body) {
            Err(error) if error.to_string().contains(r#""error_code":409"#) => Ok(None),
            answer => answer.map(Some),
        })
    }

    fn call(&self, method: &str, path: &str, body: &str) -> Result<String> {
        let mut curl = Command::new(install::program("curl")?);
        curl.args(["-sS", "--fail-with-body", "--noproxy", "*", "--request", method]);
        curl.args(["--header", "Content-Type: application/json", "--data-raw", body]);
        output(curl.arg(format!("{}/{path}", self.url)))
    }
}
