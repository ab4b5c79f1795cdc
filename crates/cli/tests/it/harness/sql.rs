//! A session on either kind of database, with none of waybill's code.

use anyhow::{Context, Result};
use mysql::prelude::Queryable;

pub enum Session {
    Postgres(Box<postgres::Client>),
    Mysql(mysql::Conn),
}

pub fn is_mysql(url: &str) -> bool {
    url.starts_with("mysql://")
}

impl Session {
    /// Of several MySQL hosts, to the one that takes writes.
    pub fn open(url: &str) -> Result<Self> {
        if !is_mysql(url) {
            return Ok(Self::Postgres(postgres::Client::connect(url, postgres::NoTls)?.into()));
        }
        let (login, rest) = url.split_once('@').context("no user")?;
        let (hosts, database) = rest.split_once('/').context("no database")?;
        let open = |host| {
            let mut session = Self::Mysql(
                mysql::Conn::new(&*format!("{login}@{host}/{database}?prefer_socket=false"))
                    .ok()?,
            );
            (host == hosts || session.run("SELECT @@read_only").ok()? == "0").then_some(session)
        };
        hosts.split(',').find_map(open).context("no server takes writes")
    }

    /// For MySQL, returns the rows with `|` between the columns.
    pub fn run(&mut self, script: &str) -> Result<String> {
        let connection = match self {
            Self::Postgres(client) => {
                return Ok(client.batch_execute(script).map(|()| String::new())?);
            }
            Self::Mysql(_) if script.trim().is_empty() => return Ok(String::new()),
            Self::Mysql(connection) => connection,
        };
        let (mut results, mut lines) = (connection.query_iter(script.trim())?, Vec::new());
        while let Some(rows) = results.iter() {
            for row in rows {
                let cell = |value| {
                    if let mysql::Value::Bytes(bytes) = value {
                        String::from_utf8_lossy(&bytes).into()
                    } else {
                        String::new()
                    }
                };
                lines.push(Vec::from_iter(row?.unwrap().into_iter().map(cell)).join("|"));
            }
        }
        Ok(lines.join("\n"))
    }
}

/// On a session of its own.
pub fn run(url: &str, script: &str) -> Result<String> {
    if is_mysql(url) { Session::open(url)?.run(script) } else { waybill_testkit::psql(url, script) }
}

/// A table `s` of the numbers `n` from 1, in any database.
pub fn series(count: u64) -> String {
    format!(
        "(WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {count}) SELECT n FROM s) s"
    )
}
