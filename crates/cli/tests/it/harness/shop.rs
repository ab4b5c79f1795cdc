//! The fixture that most tests start from.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use waybill_testkit::{Mysql, Postgres, install, output};

use super::database::{self, Database};
use super::{
    Ended, KAFKA, POSTGRES, REGISTRY, Record, Running, assert_lines, in_source_order, program,
    topic_names, until,
};

/// The root of the repository.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// One test's own database, pipeline and topics, which all carry the same random name.
pub struct Shop {
    /// The name of the database and the pipeline, and the prefix of the pipeline's topics.
    pub name: String,
    pub url: String,
    /// The working directory of every command. It holds `pipeline.yaml`.
    pub folder: TempDir,
    pub database: &'static dyn Database,
}

impl Shop {
    /// Creates a database on the shared PostgreSQL server, runs `schema` in it, and writes a
    /// pipeline file that captures every table.
    pub fn new(schema: &str) -> Self {
        Self::on(&POSTGRES, schema)
    }

    pub fn on(server: &Postgres, schema: &str) -> Self {
        Self::at(&server.url("postgres"), schema)
    }

    pub fn on_mysql(server: &Mysql, schema: &str) -> Self {
        Self::at(&server.url(""), schema)
    }

    /// Like `new`, on the server that `url` names.
    pub fn at(url: &str, schema: &str) -> Self {
        let name = format!("t{}", String::from_iter((0..7).map(|_| fastrand::lowercase())));
        let database = database::of_url(url);
        database.run(url, &format!("CREATE DATABASE {name}")).unwrap();
        let shop = Self {
            url: format!("{}/{name}", url.rsplit_once('/').unwrap().0),
            name,
            folder: TempDir::new().unwrap(),
            database,
        };
        shop.sql(schema);
        shop.configure("", "");
        shop
    }

    /// Writes a pipeline from the database to Kafka. `source` and `sink` are extra settings, in
    /// YAML's flow style, with `NAME` for the shop's name.
    pub fn configure(&self, source: &str, sink: &str) {
        self.configure_all(source, &format!("kafka: {{brokers: [${{BROKERS}}], {sink}}}"), "");
    }

    /// Writes `text` as the pipeline file. `NAME` stands for the shop's name, and `KAFKA` for the
    /// `brokers` setting.
    pub fn configure_text(&self, text: &str) {
        self.write(
            "pipeline.yaml",
            text.replace("NAME", &self.name).replace("KAFKA", "brokers: [${BROKERS}]"),
        );
    }

    /// A shop with an empty database and the pipeline file `text`, as for `configure_text`.
    pub fn with(text: &str) -> Self {
        let shop = Self::new("");
        shop.configure_text(text);
        shop
    }

    /// Starts a new binlog on MySQL, and purges all earlier ones.
    pub fn purge_binlogs(&self) {
        self.sql("FLUSH BINARY LOGS");
        until("the purge", || {
            let logs = self.sql("SHOW BINARY LOGS");
            let newest = logs.lines().last().unwrap().split('|').next().unwrap();
            let left = self.sql(&format!("PURGE BINARY LOGS TO '{newest}'; SHOW BINARY LOGS"));
            left.lines().count() == 1
        });
    }

    /// The topic name `NAME.suffix`.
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

    /// Like `configure`, but `sink` is the whole sink, and `top` holds extra top-level keys.
    pub fn configure_all(&self, source: &str, sink: &str, top: &str) {
        let kind = self.database.source_key();
        let text = format!(
            "name: NAME\nsource:\n  {kind}: {{url: ${{DATABASE_URL}}, {source}}}\nsink:\n  {sink}\n\
             {top}"
        );
        self.write("pipeline.yaml", text.replace("NAME", &self.name));
    }

    /// Writes a pipeline from the database to the tables of `target`. `sink` holds extra settings.
    pub fn configure_copy(&self, target: &Shop, sink: &str) {
        self.configure_all("", &format!("postgres: {{url: '{}', {sink}}}", target.url), "");
    }

    /// Writes a pipeline from the transactions of `upstream` to this shop's own database. `source`
    /// holds extra settings.
    pub fn configure_copy_of(&self, upstream: &Shop, source: &str) {
        self.configure_text(&format!(
            "name: NAME\nsource: {{kafka: {{KAFKA, consistent: {}, {source}}}}}\n\
             sink: {{postgres: {{url: '{}', schema: public}}}}",
            upstream.name, self.url
        ));
    }

    /// Starts `waybill tail --transactions --json` on this shop's pipeline.
    pub fn tail_transactions(&self, arguments: &[&str]) -> Running {
        let mut tail =
            self.command(&["tail", "--transactions", "--json", "--pipeline", &self.name]);
        Running::spawn(tail.args(["--brokers", &KAFKA.brokers]).args(arguments))
    }

    /// Writes a pipeline from a file to Kafka. `source`, `sink` and `top` are extra settings.
    pub fn configure_file(&self, source: &str, sink: &str, top: &str) {
        let text = format!(
            "name: NAME\nsource:\n  file: {{{source}}}\n\
             sink:\n  kafka: {{brokers: [${{BROKERS}}], {sink}}}\n{top}"
        );
        self.write("pipeline.yaml", text.replace("NAME", &self.name));
    }

    /// Writes a file of an example. Examples share a broker, so the word `shop` becomes this shop's
    /// name.
    pub fn write_example(&self, file: &str, text: &str) {
        self.write(&file.replace("shop", &self.name), text.replace("shop", &self.name));
    }

    /// Copies a folder of `examples`. Returns a function that reads the original files.
    pub fn copy_example(&self, name: &str) -> impl Fn(&str) -> String {
        let folder = root().join("examples").join(name);
        let files = std::fs::read_dir(&folder).unwrap();
        let read = move |file: &str| std::fs::read_to_string(folder.join(file)).unwrap();
        for file in files.map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
            self.write_example(&file, &read(&file));
        }
        read
    }

    /// Writes a self-signed certificate for 127.0.0.1 to `c.pem`, and its key to `k.pem`.
    pub fn make_certificate(&self) {
        let request = "req -x509 -newkey rsa:2048 -nodes -keyout k.pem -out c.pem -subj /CN=x \
            -addext subjectAltName=IP:127.0.0.1";
        let mut openssl = Command::new(install::program("openssl").unwrap());
        output(openssl.args(request.split(' ')).current_dir(&self.folder)).unwrap();
    }

    pub fn append(&self, file: &str, contents: impl AsRef<[u8]>) {
        let mut file =
            std::fs::File::options().append(true).open(self.folder.path().join(file)).unwrap();
        file.write_all(contents.as_ref()).unwrap();
    }

    /// Runs waybill with exactly these arguments, and waits for it to end.
    pub fn run(&self, arguments: &[&str]) -> Ended {
        Running::spawn(&mut self.command(arguments)).wait()
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(file);
        std::fs::write(&path, contents).unwrap();
        path
    }

    /// Runs a script in a new session and returns its rows. `$NAME` stands for the shop's name.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        self.database.run(&self.url, &script.replace("$NAME", &self.name)).unwrap()
    }

    /// Opens a connection to the shop's database, which must be PostgreSQL.
    pub fn connect(&self) -> postgres::Client {
        postgres::Client::connect(&self.url, postgres::NoTls).unwrap()
    }

    /// PostgreSQL's major version.
    pub fn version(&self) -> u32 {
        self.sql("SHOW server_version_num").parse::<u32>().unwrap() / 10_000
    }

    /// A waybill command in the shop's folder, with the variables that pipeline files use.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(program());
        command.args(arguments).current_dir(self.folder.path());
        // `check` must be able to parse the manual's examples for the other databases too.
        for other in database::ALL {
            let unused_url = format!("{}://nobody@127.0.0.1:1", other.source_key());
            command.env(other.url_variable(), unused_url);
        }
        command.env(self.database.url_variable(), &self.url);
        command.env("TARGET_URL", &self.url);
        command.env("DATABASE_URL", &self.url).env("BROKERS", &KAFKA.brokers);
        if std::fs::read_to_string(self.folder.path().join("pipeline.yaml"))
            .is_ok_and(|text| text.contains("${REGISTRY}"))
        {
            command.env("REGISTRY", &REGISTRY.url);
        }
        command
    }

    /// Runs a waybill command on the pipeline file, and waits for it to end.
    pub fn waybill(&self, command: &str, flags: &[&str]) -> Ended {
        Running::spawn(self.command(&[command, "pipeline.yaml"]).args(flags)).wait()
    }

    pub fn try_catch_up(&self) -> Ended {
        self.waybill("run", &["--until-caught-up"])
    }

    /// Runs the pipeline until it has caught up, and asserts that it succeeds.
    #[track_caller]
    pub fn catch_up(&self) -> Ended {
        self.try_catch_up().succeeded()
    }

    pub fn spawn(&self, flags: &[&str]) -> Running {
        Running::spawn(self.command(&["run", "pipeline.yaml"]).args(flags))
    }

    /// Runs the pipeline until `failpoint` kills it.
    #[track_caller]
    pub fn crash_at(&self, failpoint: &str) {
        let mut command = self.command(&["run", "pipeline.yaml"]);
        let ended = Running::spawn(command.env("WAYBILL_FAILPOINT", failpoint)).wait();
        assert_eq!(ended.said(&["failpoint"]).code, None);
    }

    /// Starts the pipeline, and returns once its snapshot is delivered.
    pub fn start(&self) -> Running {
        let mut running = self.spawn(&[]);
        running.await_log("streaming from");
        running
    }

    /// Waits until PostgreSQL's slot is confirmed past everything that is committed so far.
    pub fn await_confirmed(&self, running: &mut Running) {
        let end = self.sql("SELECT pg_current_wal_lsn()");
        let confirmed = format!(
            "SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots \
             WHERE slot_name = 'waybill_$NAME'"
        );
        running.await_that("the slot to be confirmed", |_| self.sql(&confirmed) == "t");
    }

    /// The default topic of a table in the default schema.
    pub fn topic(&self, table: &str) -> String {
        format!("{}.{}.{table}", self.name, self.database.default_schema(&self.name))
    }

    pub fn checkpoint_topic(&self) -> String {
        format!("waybill.{}.checkpoint", self.name)
    }

    /// The committed records of every topic whose name starts with the shop's, in source order.
    pub fn records(&self) -> Vec<Record> {
        in_source_order(&topic_names(&self.name))
    }

    /// Replays a table's topic, and returns the last value of each key that is not deleted, sorted.
    pub fn replay(&self, table: &str) -> Vec<String> {
        let mut records = in_source_order(&[self.topic(table)]);
        records.sort_by_key(|record| record.offset);
        let last = HashMap::<_, _>::from_iter(records.into_iter().map(|it| (it.key, it.value)));
        let mut values = Vec::from_iter(last.into_values().flatten());
        values.sort();
        values
    }

    /// Each record as `table key value headers`, with the headers that [`Record::line`] shows.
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
    fn drop(&mut self) {
        self.database.clean_up(&self.url);
    }
}

/// Snapshots `schema`, streams `changes`, and compares the records.
#[track_caller]
pub fn check(sink: &str, schema: &str, changes: &str, expected: &str) -> Ended {
    check_in(&Shop::new(schema), sink, changes, expected)
}

/// Snapshots the shop's tables, streams `changes`, and compares the records.
#[track_caller]
pub fn check_in(shop: &Shop, sink: &str, changes: &str, expected: &str) -> Ended {
    shop.configure("", sink);
    shop.catch_up();
    shop.sql(changes);
    let ended = shop.catch_up();
    assert_lines(&shop.lines(), expected);
    ended
}
