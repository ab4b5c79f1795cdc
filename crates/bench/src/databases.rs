//! The database servers whose changes the tools capture.

use anyhow::Result;
use mysql::prelude::Queryable;
use postgres::{Client, NoTls, SimpleQueryMessage};
use waybill_testkit::{Flavour, Mysql, Postgres};

pub enum Server {
    Postgres(Postgres),
    Mysql(Mysql),
}

pub enum Session {
    Postgres(Box<Client>),
    Mysql(mysql::Conn),
}

/// Rows of the table `events`, or of several like it.
#[derive(Clone, Copy)]
pub struct Load {
    pub tables: usize,
    pub transactions: usize,
    pub rows_per_transaction: usize,
    /// The length of the `note` column, as a number of 32-character MD5 hashes.
    pub note_hashes: usize,
}

impl Load {
    pub const BULK: Self =
        Self { tables: 1, transactions: 1000, rows_per_transaction: 1000, note_hashes: 3 };

    pub fn table_names(self) -> Vec<String> {
        (0..self.tables)
            .map(|number| if number == 0 { "events".into() } else { format!("events{number}") })
            .collect()
    }
}

impl Server {
    /// `kind` is the source's name in a pipeline file.
    pub fn start(kind: &str) -> Result<Self> {
        Ok(match kind {
            "mysql" => Self::Mysql(Mysql::start(
                Flavour::Mysql,
                "--innodb-buffer-pool-size=1G --innodb-redo-log-capacity=1G",
            )?),
            _ => Self::Postgres(Postgres::start(
                "shared_buffers = 512MB\nmax_wal_size = 16GB\nautovacuum = off",
            )?),
        })
    }

    /// The URL of a database. An empty name gives a URL for statements such as `CREATE DATABASE`.
    pub fn url(&self, database: &str) -> String {
        match self {
            Self::Postgres(server) => {
                server.url(if database.is_empty() { "postgres" } else { database })
            }
            Self::Mysql(server) => server.url(database),
        }
    }

    pub fn connect(&self, database: &str) -> Result<Session> {
        Ok(match self {
            Self::Postgres(_) => {
                Session::Postgres(Client::connect(&self.url(database), NoTls)?.into())
            }
            Self::Mysql(_) => Session::Mysql(mysql::Conn::new(&*self.url(database))?),
        })
    }

    pub fn version(&self) -> Result<String> {
        let (name, query) = match self {
            Self::Postgres(_) => ("PostgreSQL", "SHOW server_version"),
            Self::Mysql(_) => ("MySQL", "SELECT version()"),
        };
        Ok(format!("{name} {}", self.connect("")?.run(query)?.unwrap_or_default()))
    }
}

impl Session {
    /// Returns the first value that the statement gives.
    pub fn run(&mut self, sql: &str) -> Result<Option<String>> {
        match self {
            Self::Postgres(client) => {
                Ok(client.simple_query(sql)?.iter().find_map(|message| match message {
                    SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
                    _ => None,
                }))
            }
            Self::Mysql(connection) => Ok(connection.query_first(sql)?),
        }
    }

    pub fn is_mysql(&self) -> bool {
        matches!(self, Self::Mysql(_))
    }

    pub fn create_events(&mut self, table: &str) -> Result<()> {
        let [uuid, time] = if self.is_mysql() {
            ["char(36)", "timestamp(6) NULL"]
        } else {
            ["uuid", "timestamptz"]
        };
        self.run(&format!(
            "CREATE TABLE {table} (id bigint PRIMARY KEY, customer_id int, ref {uuid}, \
             status text, email varchar(80), note text,
             amount numeric(12,2), score float8, active boolean, created_at {time})"
        ))
        .map(drop)
    }

    pub fn write_events(&mut self, load: Load) -> Result<()> {
        let tables = load.table_names();
        for (number, table) in (0..load.transactions).zip(tables.iter().cycle()) {
            let (first, last) =
                (number * load.rows_per_transaction + 1, (number + 1) * load.rows_per_transaction);
            let note = match load.note_hashes {
                3 => "concat(md5(concat(n)), md5(concat(-n)), md5(concat(n * 7)))".into(),
                count => format!(
                    "(SELECT string_agg(md5(concat(n, '-', part)), '') \
                     FROM generate_series(1, {count}) part)"
                ),
            };
            let [uuid, random, now] = if self.is_mysql() {
                ["bin_to_uuid(random_bytes(16))", "rand()", "sysdate(6)"]
            } else {
                ["gen_random_uuid()", "random()", "clock_timestamp()"]
            };
            self.run(&format!(
                "INSERT INTO {table} WITH RECURSIVE s(n) \
                 AS (SELECT {first} UNION ALL SELECT n + 1 FROM s WHERE n < {last})
                 SELECT n, n % 50000, {uuid}, \
                   CASE n % 3 WHEN 0 THEN 'new' WHEN 1 THEN 'paid' ELSE 'shipped' END,
                   concat('user', n, '@example.com'), {note}, {random} * 10000, {random}, \
                   n % 2 = 0, {now} FROM s"
            ))?;
        }
        Ok(())
    }

    /// How many tools the server shows streaming.
    pub fn streams(&mut self) -> Result<usize> {
        let query = match self {
            Self::Postgres(_) => {
                "SELECT count(*) FROM pg_stat_replication WHERE state IN ('catchup', 'streaming')"
            }
            Self::Mysql(_) => {
                "SELECT count(*) FROM performance_schema.processlist \
                 WHERE COMMAND LIKE 'Binlog Dump%'"
            }
        };
        Ok(self.run(query)?.unwrap_or_default().parse()?)
    }

    /// Whether a tool is reading `events` for its snapshot.
    pub fn is_scanning(&mut self) -> Result<bool> {
        let query = match self {
            // Only a lock inside a transaction counts, which excludes the locks taken during setup.
            Self::Postgres(_) => {
                "SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid)
                WHERE relation = 'events'::regclass AND mode = 'AccessShareLock' \
                 AND backend_xmin IS NOT NULL AND xact_start < query_start"
            }
            Self::Mysql(_) => {
                "SELECT ID FROM performance_schema.processlist \
                 WHERE INFO LIKE 'SELECT `id`, %events%'"
            }
        };
        Ok(self.run(query)?.is_some())
    }
}
