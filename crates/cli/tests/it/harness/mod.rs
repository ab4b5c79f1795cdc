//! A database, a pipeline file and topics of its own for each test.

pub mod bank;
mod http;
mod pair;
mod process;
mod proxy;
mod relay;
pub mod sql;
mod topics;

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;
use waybill_testkit::{Flavour, Kafka, Mysql, Postgres, Registry, install, output, psql, wait_for};

pub use self::http::{get, post};
pub use self::pair::Pair;
pub use self::process::{Ended, Running};
pub use self::proxy::Proxy;
pub use self::relay::Relay;
pub use self::topics::{
    Reader, Record, Writer, alter_topic, create_topic, delete_group, delete_topic, producer,
    topic_names, topic_setting,
};

pub static POSTGRES: LazyLock<Postgres> = LazyLock::new(|| Postgres::start("").unwrap());
pub static MYSQL: LazyLock<Mysql> = LazyLock::new(|| Mysql::start(Flavour::Mysql, "").unwrap());
pub static MARIADB: LazyLock<Mysql> = LazyLock::new(|| Mysql::start(Flavour::Mariadb, "").unwrap());
pub static KAFKA: LazyLock<Kafka> = LazyLock::new(|| Kafka::given_or_started().unwrap());

pub static REGISTRY: LazyLock<Registry> = LazyLock::new(|| Registry::start("").unwrap());

/// The soaks measure a release build.
pub fn program() -> PathBuf {
    std::env::var_os("WAYBILL_TEST_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_waybill").into()).into()
}

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The same text, as different editors and systems save it.
pub fn savings(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n"));
    [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("\n{}", text.replace('\n', "\n \n")).into_bytes(),
        text.trim_end().into(),
    ]
}

pub fn until(what: &str, mut is_so: impl FnMut() -> bool) {
    wait_for(what, || Ok(is_so().then_some(()))).unwrap();
}

/// Compares line by line, whatever the indentation.
#[track_caller]
pub fn assert_lines(actual: &[String], expected: &str) {
    let expected: Vec<_> =
        expected.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    assert!(
        actual == expected,
        "\nactual:\n{}\n\nexpected:\n{}\n",
        actual.join("\n"),
        expected.join("\n")
    );
}

/// All committed records: snapshot rows by topic, then the rest in the source's order.
pub fn in_source_order(topics: &[String]) -> Vec<Record> {
    let mut reader = Reader::new(topics);
    reader.patience *= 5;
    let mut records = reader.read();
    records.sort_by_key(|record| {
        (record.place(), record.topic.clone(), record.partition, record.offset)
    });
    records
}

pub struct Shop {
    /// Names the database, the pipeline and its topics.
    pub name: String,
    pub url: String,
    pub folder: TempDir,
}

impl Shop {
    /// With a pipeline that captures every table.
    pub fn new(schema: &str) -> Self {
        Self::on(&POSTGRES, schema)
    }

    pub fn on(server: &Postgres, schema: &str) -> Self {
        Self::at(&server.url("postgres"), schema)
    }

    pub fn on_mysql(server: &Mysql, schema: &str) -> Self {
        Self::at(&server.url(""), schema)
    }

    /// In a new database beside that of `url`.
    pub fn at(url: &str, schema: &str) -> Self {
        let name = format!("t{}", String::from_iter((0..7).map(|_| fastrand::lowercase())));
        sql::run(url, &format!("CREATE DATABASE {name}")).unwrap();
        let shop = Self {
            url: format!("{}/{name}", url.rsplit_once('/').unwrap().0),
            name,
            folder: TempDir::new().unwrap(),
        };
        shop.sql(schema);
        shop.configure("", "");
        shop
    }

    /// `source` and `sink` are more settings, in YAML's flow style, with `NAME` for the shop's name.
    pub fn configure(&self, source: &str, sink: &str) {
        self.configure_all(source, &format!("kafka: {{brokers: [${{BROKERS}}], {sink}}}"), "");
    }

    pub fn configure_text(&self, text: &str) {
        self.write(
            "pipeline.yaml",
            text.replace("NAME", &self.name).replace("KAFKA", "brokers: [${BROKERS}]"),
        );
    }

    /// With this pipeline file, in which `KAFKA` stands for the brokers' setting.
    pub fn with(text: &str) -> Self {
        let shop = Self::new("");
        shop.configure_text(text);
        shop
    }

    /// `NAME.suffix`
    pub fn named(&self, suffix: &str) -> String {
        format!("{}.{suffix}", self.name)
    }

    /// The values in the topic `NAME.suffix`, which need not exist.
    pub fn values(&self, suffix: &str) -> Vec<String> {
        let topics = Vec::from_iter(
            topic_names(&self.name).into_iter().filter(|name| *name == self.named(suffix)),
        );
        in_source_order(&topics)
            .into_iter()
            .map(|record| record.value.unwrap_or("null".into()))
            .collect()
    }

    pub fn is_mysql(&self) -> bool {
        sql::is_mysql(&self.url)
    }

    pub fn configure_all(&self, source: &str, sink: &str, top: &str) {
        let kind = if self.is_mysql() { "mysql" } else { "postgres" };
        let text = format!(
            "name: NAME\nsource:\n  {kind}: {{url: ${{DATABASE_URL}}, {source}}}\nsink:\n  {sink}\n{top}"
        );
        self.write("pipeline.yaml", text.replace("NAME", &self.name));
    }

    /// The same, with a file source.
    pub fn configure_file(&self, source: &str, sink: &str, top: &str) {
        let text = format!(
            "name: NAME\nsource:\n  file: {{{source}}}\nsink:\n  kafka: {{brokers: [${{BROKERS}}], {sink}}}\n{top}"
        );
        self.write("pipeline.yaml", text.replace("NAME", &self.name));
    }

    /// Examples share a broker, so the word `shop` in each becomes this shop's name.
    pub fn write_example(&self, file: &str, text: &str) {
        self.write(&file.replace("shop", &self.name), text.replace("shop", &self.name));
    }

    /// Copies a folder of `examples`. Returns a way to read its files.
    pub fn copy_example(&self, name: &str) -> impl Fn(&str) -> String {
        let folder = root().join("examples").join(name);
        let files = std::fs::read_dir(&folder).unwrap();
        let read = move |file: &str| std::fs::read_to_string(folder.join(file)).unwrap();
        for file in files.map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
            self.write_example(&file, &read(&file));
        }
        read
    }

    /// `c.pem` for 127.0.0.1, and its key `k.pem`.
    pub fn make_certificate(&self) {
        let request = "req -x509 -newkey rsa:2048 -nodes -keyout k.pem -out c.pem -subj /CN=x -addext subjectAltName=IP:127.0.0.1";
        let mut openssl = Command::new(install::program("openssl").unwrap());
        output(openssl.args(request.split(' ')).current_dir(&self.folder)).unwrap();
    }

    pub fn append(&self, file: &str, contents: impl AsRef<[u8]>) {
        let mut file =
            std::fs::File::options().append(true).open(self.folder.path().join(file)).unwrap();
        file.write_all(contents.as_ref()).unwrap();
    }

    pub fn run(&self, arguments: &[&str]) -> Ended {
        Running::spawn(&mut self.command(arguments)).wait()
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(file);
        std::fs::write(&path, contents).unwrap();
        path
    }

    /// `$NAME` stands for the shop's name.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        sql::run(&self.url, &script.replace("$NAME", &self.name)).unwrap()
    }

    pub fn connect(&self) -> postgres::Client {
        postgres::Client::connect(&self.url, postgres::NoTls).unwrap()
    }

    pub fn version(&self) -> u32 {
        self.sql("SHOW server_version_num").parse::<u32>().unwrap() / 10_000
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(program());
        command.args(arguments).current_dir(self.folder.path());
        command.env("DATABASE_URL", &self.url).env("BROKERS", &KAFKA.brokers);
        command.env(
            "MYSQL_URL",
            if self.is_mysql() { &self.url } else { "mysql://nobody@127.0.0.1:1" },
        );
        if std::fs::read_to_string(self.folder.path().join("pipeline.yaml"))
            .is_ok_and(|text| text.contains("${REGISTRY}"))
        {
            command.env("REGISTRY", &REGISTRY.url);
        }
        command
    }

    /// Runs a command on the pipeline file, to its end.
    pub fn waybill(&self, command: &str, flags: &[&str]) -> Ended {
        Running::spawn(self.command(&[command, "pipeline.yaml"]).args(flags)).wait()
    }

    pub fn try_catch_up(&self) -> Ended {
        self.waybill("run", &["--until-caught-up"])
    }

    #[track_caller]
    pub fn catch_up(&self) -> Ended {
        self.try_catch_up().succeeded()
    }

    pub fn spawn(&self, flags: &[&str]) -> Running {
        Running::spawn(self.command(&["run", "pipeline.yaml"]).args(flags))
    }

    #[track_caller]
    pub fn crash_at(&self, failpoint: &str) {
        let mut command = self.command(&["run", "pipeline.yaml"]);
        let ended = Running::spawn(command.env("WAYBILL_FAILPOINT", failpoint)).wait();
        assert_eq!(ended.said(&["failpoint"]).code, None);
    }

    /// Returns once the snapshot is delivered.
    pub fn start(&self) -> Running {
        let mut running = self.spawn(&[]);
        running.await_log("streaming from");
        running
    }

    /// Waits until all that is committed so far has been delivered and confirmed.
    pub fn await_confirmed(&self, running: &mut Running) {
        let end = self.sql("SELECT pg_current_wal_lsn()");
        let confirmed = format!(
            "SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots WHERE slot_name = 'waybill_$NAME'"
        );
        running.await_that("the slot to be confirmed", |_| self.sql(&confirmed) == "t");
    }

    pub fn topic(&self, table: &str) -> String {
        format!("{}.{}.{table}", self.name, if self.is_mysql() { &self.name } else { "public" })
    }

    pub fn checkpoint_topic(&self) -> String {
        format!("waybill.{}.checkpoint", self.name)
    }

    pub fn records(&self) -> Vec<Record> {
        in_source_order(&topic_names(&self.name))
    }

    /// The last value of each key that a table's topic has not deleted, in the order of the values.
    pub fn replay(&self, table: &str) -> Vec<String> {
        let mut records = in_source_order(&[self.topic(table)]);
        records.sort_by_key(|record| record.offset);
        let last = HashMap::<_, _>::from_iter(records.into_iter().map(|it| (it.key, it.value)));
        let mut values = Vec::from_iter(last.into_values().flatten());
        values.sort();
        values
    }

    /// Each record as `table key value headers`, without the transaction's id and numbering.
    pub fn lines(&self) -> Vec<String> {
        let line = |record: &Record| {
            record
                .line()
                .replace(&self.topic(""), "")
                .replace(&self.name, "NAME")
                .replace('\0', r"\0")
        };
        self.records().iter().map(line).collect()
    }
}

impl Drop for Shop {
    /// A server has only so many slots.
    fn drop(&mut self) {
        let sql = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database() AND NOT active";
        if !self.is_mysql() {
            _ = psql(&self.url, sql);
        }
    }
}

/// Snapshots `schema`, streams `changes`, and compares the records.
#[track_caller]
pub fn check(sink: &str, schema: &str, changes: &str, expected: &str) -> Ended {
    check_in(&Shop::new(schema), sink, changes, expected)
}

#[track_caller]
pub fn check_in(shop: &Shop, sink: &str, changes: &str, expected: &str) -> Ended {
    shop.configure("", sink);
    shop.catch_up();
    shop.sql(changes);
    let ended = shop.catch_up();
    assert_lines(&shop.lines(), expected);
    ended
}
