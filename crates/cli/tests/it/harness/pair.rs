//! A MySQL or MariaDB primary and its replica, which can change places.

use waybill_testkit::{Flavour, Mysql};

use super::{sql, until};

pub struct Pair {
    pub servers: [Mysql; 2],
    pub primary: usize,
}

impl Pair {
    pub fn start(flavour: Flavour) -> Self {
        let pair = Self {
            servers: [(); 2]
                .map(|()| Mysql::start(flavour, "--read-only --skip-slave-start").unwrap()),
            primary: 0,
        };
        pair.assign_roles();
        pair
    }

    /// With both hosts, for a user whom `read_only` binds.
    pub fn url(&self, database: &str) -> String {
        format!(
            "mysql://app@127.0.0.1:{},127.0.0.1:{}/{database}",
            self.servers[0].port, self.servers[1].port
        )
    }

    pub fn on(&self, server: usize, script: &str) -> String {
        sql::run(&self.servers[server].url(""), script).unwrap()
    }

    fn is_mariadb(&self) -> bool {
        self.servers[0].flavour == Flavour::Mariadb
    }

    fn assign_roles(&self) {
        let port = self.servers[self.primary].port;
        let follow = match self.is_mariadb() {
            true => format!(
                "SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos; CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root', MASTER_CONNECT_RETRY = 1, MASTER_USE_GTID = slave_pos"
            ),
            false => format!(
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'root', SOURCE_CONNECT_RETRY = 1, SOURCE_AUTO_POSITION = 1"
            ),
        };
        self.on(1 - self.primary, &format!("RESET REPLICA ALL; {follow}; START REPLICA"));
        self.on(self.primary, "CREATE USER IF NOT EXISTS app; GRANT CREATE, DROP, SELECT, INSERT, UPDATE, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO app; SET GLOBAL read_only = 0");
        self.await_replica();
    }

    pub fn await_replica(&self) {
        let end = self.on(
            self.primary,
            if self.is_mariadb() { "SELECT @@gtid_binlog_pos" } else { "SELECT @@gtid_executed" },
        );
        let wait =
            if self.is_mariadb() { "MASTER_GTID_WAIT" } else { "WAIT_FOR_EXECUTED_GTID_SET" };
        until("the replica to catch up", || {
            self.on(1 - self.primary, &format!("SELECT {wait}('{end}', 1)")) == "0"
        });
    }

    /// Kills the primary, and starts it again.
    pub fn restart(&mut self) {
        self.servers[self.primary].revive("--read-only=0").unwrap();
    }

    /// The primary dies once the replica has all its commits, and comes back as the replica.
    pub fn fail_over(&mut self) {
        let old = self.primary;
        self.on(old, "SET GLOBAL read_only = 1");
        self.await_replica();
        self.servers[old].kill();
        self.primary = 1 - old;
        self.on(self.primary, "STOP REPLICA; RESET REPLICA ALL; SET GLOBAL read_only = 0");
        self.servers[old].revive("").unwrap();
        self.assign_roles();
    }
}
