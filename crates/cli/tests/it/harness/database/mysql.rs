//! MySQL and MariaDB.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use mysql::prelude::Queryable;
use mysql::{Conn, Value};
use waybill_testkit::{Flavour, Mysql};

use super::traits::{Database, Session};

pub static MYSQL: LazyLock<Mysql> = LazyLock::new(|| Mysql::start(Flavour::Mysql, "").unwrap());
pub static MARIADB: LazyLock<Mysql> = LazyLock::new(|| Mysql::start(Flavour::Mariadb, "").unwrap());

pub struct MysqlDatabase;

impl Database for MysqlDatabase {
    fn source_key(&self) -> &'static str {
        "mysql"
    }

    fn url_variable(&self) -> &'static str {
        "MYSQL_URL"
    }

    fn shared_url(&self) -> String {
        MYSQL.url("")
    }

    fn default_schema<'a>(&self, database: &'a str) -> &'a str {
        database
    }

    fn connect(&self, url: &str) -> Result<Box<dyn Session>> {
        Ok(Box::new(connect(url)?))
    }

    fn run(&self, url: &str, script: &str) -> Result<String> {
        query(&mut connect(url)?, script)
    }

    fn sleep_function(&self) -> &'static str {
        "SLEEP"
    }

    /// `TRUNCATE` resets `AUTO_INCREMENT`, so a one-row transfer moves it past the first id.
    fn clear_transfers(&self) -> &'static str {
        "TRUNCATE transfers; INSERT INTO transfers (id, unit, parts) VALUES (2, 0, 1)"
    }

    fn supports_send_function(&self) -> bool {
        false
    }

    /// A pipeline that has ended holds nothing on a MySQL server.
    fn clean_up(&self, _url: &str) {}
}

impl Session for Conn {
    fn execute(&mut self, script: &str) -> Result<()> {
        query(self, script).map(drop)
    }
}

/// If `url` lists several hosts, connects to the first that accepts writes.
fn connect(url: &str) -> Result<Conn> {
    let (login, rest) = url.split_once('@').context("no user")?;
    let (hosts, database) = rest.split_once('/').context("no database")?;
    let try_host = |host| {
        let url = format!("{login}@{host}/{database}?prefer_socket=false");
        let mut connection = Conn::new(&*url).ok()?;
        let is_only_host = host == hosts;
        let is_usable = is_only_host || query(&mut connection, "SELECT @@read_only").ok()? == "0";
        is_usable.then_some(connection)
    };
    hosts.split(',').find_map(try_host).context("no server takes writes")
}

/// Returns one line per row of every result set, with `|` between the columns.
fn query(connection: &mut Conn, script: &str) -> Result<String> {
    let script = script.trim();
    if script.is_empty() {
        return Ok(String::new());
    }
    let cell = |value| match value {
        Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into(),
        _ => String::new(),
    };
    let mut results = connection.query_iter(script)?;
    let mut lines = Vec::new();
    while let Some(rows) = results.iter() {
        for row in rows {
            lines.push(Vec::from_iter(row?.unwrap().into_iter().map(cell)).join("|"));
        }
    }
    Ok(lines.join("\n"))
}
