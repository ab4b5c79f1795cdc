//! PostgreSQL.

use std::sync::LazyLock;

use anyhow::Result;
use waybill_testkit::{Postgres, psql};

use super::traits::{Database, Deployment, Session};

pub static POSTGRES: LazyLock<Postgres> = LazyLock::new(|| Postgres::start("").unwrap());

pub struct PostgresDatabase;

impl Database for PostgresDatabase {
    fn source_key(&self) -> &'static str {
        "postgres"
    }

    fn url_variable(&self) -> &'static str {
        "DATABASE_URL"
    }

    fn shared_url(&self) -> String {
        POSTGRES.url("postgres")
    }

    fn default_schema<'a>(&self, _database: &'a str) -> &'a str {
        "public"
    }

    fn connect(&self, url: &str) -> Result<Box<dyn Session>> {
        Ok(Box::new(postgres::Client::connect(url, postgres::NoTls)?))
    }

    fn run(&self, url: &str, script: &str) -> Result<String> {
        psql(url, script)
    }

    fn sleep_function(&self) -> &'static str {
        "pg_sleep"
    }

    fn clear_transfers(&self) -> &'static str {
        "TRUNCATE transfers"
    }

    fn supports_send_function(&self) -> bool {
        true
    }

    /// Drops the test's replication slots, since a server has a fixed number of them.
    fn clean_up(&self, url: &str) {
        let sql = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots \
            WHERE database = current_database() AND NOT active";
        _ = psql(url, sql);
    }
}

impl Session for postgres::Client {
    fn execute(&mut self, script: &str) -> Result<()> {
        Ok(self.batch_execute(script)?)
    }
}

/// A single server. The `standby` tests cover PostgreSQL's failover.
impl Deployment for Postgres {
    fn admin_url(&self) -> String {
        self.url("postgres")
    }

    fn ports(&self) -> Vec<u16> {
        vec![self.port]
    }

    fn restart(&mut self, random: &mut fastrand::Rng) {
        let mode = if random.bool() { "fast" } else { "immediate" };
        self.control(&["restart", "-m", mode]).unwrap();
    }
}
