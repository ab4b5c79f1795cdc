//! A real Debezium connector on a shop's database.

use std::sync::LazyLock;

use serde_json::{Value, json};
use waybill_testkit::install::DEBEZIUM_VERSION;
use waybill_testkit::{Connect, wait_for};

use super::{KAFKA, Record, Shop, in_source_order, topic_names};

/// As most workers do, this one delivers at least once, and stores offsets once a minute.
static CONNECT: LazyLock<Connect> = LazyLock::new(|| {
    Connect::start(&KAFKA.brokers, &["postgres", "mysql", "mariadb"], "").unwrap()
});

/// A connector, which is deleted when this is dropped.
pub struct Connector {
    pub name: String,
    pub settings: Value,
}

impl Connector {
    /// A connector named `name`, which is its `topic.prefix` and its slot too. `properties` are more
    /// settings, one to a line, in which `PREFIX` is that name and `NAME` the shop's.
    pub fn of(shop: &Shop, name: &str, properties: &str) -> Self {
        let (_, address) = shop.url.rsplit_once(':').unwrap();
        let (port, _) = address.split_once('/').unwrap();
        let mut settings = json!({
            "name": name,
            "topic.prefix": name,
            "database.hostname": "127.0.0.1",
            "database.port": port,
        });
        let own = if shop.database.source_key() == "postgres" {
            "connector.class=io.debezium.connector.postgresql.PostgresConnector
             database.user=postgres\ndatabase.dbname=NAME
             plugin.name=pgoutput\nslot.name=PREFIX\npublication.name=PREFIX"
                .into()
        } else {
            let is_mariadb = shop.sql("SELECT version()").contains("MariaDB");
            format!(
                "connector.class=io.debezium.connector.{}
                 database.user=root\ndatabase.include.list=NAME\ndatabase.server.id={}
                 include.schema.changes=false\nsnapshot.locking.mode=none
                 schema.history.internal.store.only.captured.databases.ddl=true
                 schema.history.internal.kafka.topic=history-PREFIX
                 schema.history.internal.kafka.bootstrap.servers={}",
                if is_mariadb { "mariadb.MariaDbConnector" } else { "mysql.MySqlConnector" },
                fastrand::u32(100_000..1 << 30),
                KAFKA.brokers
            )
        };
        let converters = "key.converter=org.apache.kafka.connect.json.JsonConverter
            value.converter=org.apache.kafka.connect.json.JsonConverter
            key.converter.schemas.enable=false\nvalue.converter.schemas.enable=false";
        let text = [&own, converters, properties].join("\n");
        let text = text.replace("PREFIX", name).replace("NAME", &shop.name);
        for (key, value) in text.lines().filter_map(|line| line.trim().split_once('=')) {
            settings[key] = value.into();
        }
        Self { name: name.into(), settings }
    }

    pub fn start(&self) {
        CONNECT.put(&self.name, &self.settings.to_string()).unwrap();
    }

    /// Calls the REST API at `path` below the connector's own.
    pub fn request(&self, method: &str, path: &str, body: &str) -> String {
        CONNECT.request(method, &format!("connectors/{}/{path}", self.name), body).unwrap()
    }

    /// Stops the connector, and waits until its task has ended.
    pub fn stop(&self) {
        self.request("PUT", "stop", "");
        self.await_that("the connector to stop", || {
            let status = self.status();
            status["connector"]["state"] == "STOPPED" && status["tasks"] == json!([])
        });
    }

    /// Writes the pipeline that `waybill init` makes of the connector, and returns its text.
    pub fn translate(&self, shop: &Shop) -> String {
        shop.write("connector.json", self.settings.to_string());
        let flags = ["--brokers", &KAFKA.brokers, "--debezium", DEBEZIUM_VERSION];
        let ended = shop.run(&[&["init", "connector.json"], &flags[..]].concat()).succeeded();
        shop.write("pipeline.yaml", &ended.stdout);
        ended.stdout
    }

    /// The records of every topic that has the connector's name in its own, except a history.
    pub fn records(&self) -> Vec<Record> {
        let mut topics = topic_names("");
        topics.retain(|topic| topic.contains(&self.name));
        topics.retain(|topic| !topic.starts_with("history-") && !topic.starts_with("waybill."));
        if topics.is_empty() { Vec::new() } else { in_source_order(&topics) }
    }

    /// Polls until `condition` holds. Fails at once if the connector's task does.
    pub fn await_that(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let found = wait_for(what, || {
            let task = &self.status()["tasks"][0];
            anyhow::ensure!(task["state"] != "FAILED", "{}", task["trace"].as_str().unwrap());
            Ok(condition().then_some(()))
        });
        found.unwrap();
    }

    fn status(&self) -> Value {
        let answer = CONNECT.request("GET", &format!("connectors/{}/status", self.name), "");
        serde_json::from_str(&answer.unwrap_or_default()).unwrap_or_default()
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        _ = CONNECT.delete(&self.name);
    }
}
