//! MySQL or MariaDB, set up for capture and without `fsync`. `root` has no password.

use std::ffi::OsString;
use std::io::Read;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{Daemon, free_port, install, is_root, output};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    Mysql,
    Mariadb,
}

pub struct Mysql {
    pub flavour: Flavour,
    pub port: u16,
    server: Option<Daemon>,
    /// Keeps the data while no server runs.
    home: Daemon,
    command_line: Vec<OsString>,
}

const COMMON_OPTIONS: &str = "--bind-address=127.0.0.1 --log-bin=binlog --relay-log=relay \
    --binlog-format=ROW --binlog-row-metadata=FULL --sync-binlog=0 \
    --innodb-flush-log-at-trx-commit=2 --innodb-doublewrite=0 --innodb-use-native-aio=0 \
    --max-connections=500 --max-allowed-packet=256M --character-set-server=utf8mb4 \
    --default-time-zone=+00:00";
const MYSQL_OPTIONS: &str = "--mysqlx=OFF --gtid-mode=ON --enforce-gtid-consistency=ON \
    --cte-max-recursion-depth=10000000 --innodb-flush-method=nosync";
const MARIADB_OPTIONS: &str =
    "--log-slave-updates --max-recursive-iterations=10000000 --innodb-flush-method=nosync";

impl Mysql {
    /// Creates and starts a server. `options` are added to its command line.
    pub fn start(flavour: Flavour, options: &str) -> Result<Self> {
        let home = Daemon::home("mysql")?;
        let port = free_port();
        let folder = home.folder().display();
        let mut basics = vec![
            "--no-defaults".into(),
            format!("--datadir={folder}/data"),
            format!("--tmpdir={folder}"),
        ];
        if is_root() {
            basics.push("--user=root".into());
        }
        let (program, flavour_options) = match flavour {
            Flavour::Mysql => (install::mysql()?, MYSQL_OPTIONS),
            Flavour::Mariadb => (install::mariadb()?, MARIADB_OPTIONS),
        };
        let (initializer, init_options) = match flavour {
            Flavour::Mysql => {
                (program.clone(), ["--initialize-insecure", "--innodb-flush-method=nosync"])
            }
            Flavour::Mariadb => (
                "mariadb-install-db".into(),
                ["--auth-root-authentication-method=normal", "--skip-test-db"],
            ),
        };
        output(Command::new(initializer).args(&basics).args(init_options))?;
        basics.extend([
            format!("--port={port}"),
            format!("--server-id={port}"),
            format!("--socket={folder}/socket"),
        ]);
        let options = [COMMON_OPTIONS, flavour_options, options]
            .into_iter()
            .flat_map(str::split_whitespace)
            .map(String::from);
        let command_line = [program.into()]
            .into_iter()
            .chain(basics.into_iter().chain(options).map(OsString::from))
            .collect();
        let mut server = Self { flavour, port, server: None, home, command_line };
        server.restart("")?;
        Ok(server)
    }

    /// Kills the server with SIGKILL.
    pub fn kill(&mut self) {
        self.server = None;
    }

    /// Kills the server if it is running, and starts it on the same data. `options` apply only
    /// until the next restart.
    pub fn restart(&mut self, options: &str) -> Result<()> {
        self.kill();
        let command_line =
            self.command_line.iter().cloned().chain(options.split_whitespace().map(OsString::from));
        let server = self.server.insert(Daemon::start(
            Daemon::new_folder("mysqld")?,
            "KILL",
            None,
            command_line,
        )?);
        let greets = || {
            TcpStream::connect(("127.0.0.1", self.port))
                .and_then(|mut stream| stream.read_exact(&mut [0; 5]))
        };
        server.wait_until("the database to start", || greets().is_ok())
    }

    /// The folder that holds `data` and `socket`.
    pub fn folder(&self) -> PathBuf {
        self.home.folder().into()
    }

    /// The URL of `database`, for `root`.
    pub fn url(&self, database: &str) -> String {
        format!("mysql://root@127.0.0.1:{}/{database}", self.port)
    }
}
