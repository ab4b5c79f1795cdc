//! PostgreSQL, set up for logical replication and without `fsync`.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::{Daemon, free_port, install, is_root, output};

const NOBODY: (u32, u32) = (65_534, 65_534);
/// A shell script that stops the server on SIGTERM. The server itself runs under `pg_ctl`, so that
/// a test can restart it.
const STOP_ON_TERM: &str =
    r#"trap '"$1" stop -D data -m immediate; kill $!; exit' TERM; sleep 2147483647 & wait"#;

pub struct Postgres {
    pub port: u16,
    pub daemon: Daemon,
    programs: PathBuf,
}

impl Postgres {
    /// Creates and starts a server. `settings` are lines for `postgresql.conf`.
    pub fn start(settings: &str) -> Result<Self> {
        Self::start_from(install::postgres()?, settings)
    }

    /// Like `start`, with the PostgreSQL programs in the folder `programs`.
    pub fn start_from(programs: PathBuf, settings: &str) -> Result<Self> {
        let initdb = ["initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"];
        Self::create(programs, &initdb, settings)
    }

    /// A streaming standby of this server, which keeps copies of its failover slots.
    pub fn standby(&self) -> Result<Self> {
        let url = self.url("postgres");
        let copy = ["pg_basebackup", "-d", &url, "-R", "-C", "-S", "standby", "-c", "fast", "-N"];
        Self::create(
            self.programs.clone(),
            &copy,
            "hot_standby_feedback = on\nsync_replication_slots = on",
        )
    }

    /// `init_command` is the command that makes the data folder.
    fn create(programs: PathBuf, init_command: &[&str], settings: &str) -> Result<Self> {
        let folder = Self::new_folder("postgres")?;
        let stopper = ["sh", "-c", STOP_ON_TERM, "keeper"]
            .map(PathBuf::from)
            .into_iter()
            .chain([programs.join("pg_ctl")]);
        let daemon = Daemon::start(folder, "TERM", Self::user(), stopper)?;
        let server = Self { port: free_port(), daemon, programs };
        output(server.command(init_command[0]).args(&init_command[1..]).args(["-D", "data"]))?;
        let mut configuration =
            std::fs::File::options().append(true).open(server.data().join("postgresql.conf"))?;
        writeln!(
            configuration,
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = '{}'\n\
             wal_level = logical\nmax_replication_slots = 200\nmax_wal_senders = 40\nfsync = off\n\
             timezone = 'UTC'\n{settings}",
            server.port,
            server.daemon.folder().display(),
        )?;
        server.control(&["start"])?;
        Ok(server)
    }

    /// The user and group to run the server as, if not the current ones. PostgreSQL refuses to run
    /// as root.
    pub(crate) fn user() -> Option<(u32, u32)> {
        is_root().then_some(NOBODY)
    }

    /// A folder that belongs to the server's user.
    pub(crate) fn new_folder(name: &str) -> Result<TempDir> {
        let folder = Daemon::new_folder(name)?;
        if let Some((uid, gid)) = Self::user() {
            std::os::unix::fs::chown(folder.path(), Some(uid), Some(gid))?;
        }
        Ok(folder)
    }

    pub fn data(&self) -> PathBuf {
        self.daemon.folder().join("data")
    }

    /// One of PostgreSQL's programs, run as the server's user in the folder that holds `data`.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(self.daemon.folder()).process_group(0);
        if let Some((uid, gid)) = Self::user() {
            command.uid(uid).gid(gid);
        }
        command
    }

    /// Runs `pg_ctl`, and waits for it.
    pub fn control(&self, arguments: &[&str]) -> Result<()> {
        let done =
            output(self.command("pg_ctl").args(["-D", "data", "-l", "log", "-w"]).args(arguments));
        done.map(drop).with_context(|| self.daemon.log())
    }

    /// Writes a file in the data folder, owned by the server's user and private to it.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let path = self.data().join(name);
        std::fs::write(&path, contents)?;
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        if let Some((uid, gid)) = Self::user() {
            std::os::unix::fs::chown(path, Some(uid), Some(gid))?;
        }
        Ok(())
    }

    /// The URL of `database`, for the superuser.
    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.port)
    }
}

/// Runs a script, and returns its rows with `|` between the columns.
pub fn psql(url: &str, script: &str) -> Result<String> {
    let mut input = tempfile::NamedTempFile::new()?;
    input.write_all(script.as_bytes())?;
    let mut command = Command::new(install::postgres()?.join("psql"));
    command.args(["-XqAt", "-v", "ON_ERROR_STOP=1", url]).env("PGCLIENTENCODING", "UTF8");
    let output = command.stdin(Stdio::from(input.reopen()?)).output().context("cannot run psql")?;
    ensure!(output.status.success(), "psql failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().into())
}
