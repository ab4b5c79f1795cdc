//! Throwaway real servers, for tests, the demo and benchmarks.
//!
//! Each is installed on first use, listens on a free port of 127.0.0.1, and ends with the process
//! that started it, however that ends.

mod cluster;
mod connect;
mod daemon;
pub mod install;
mod kafka;
mod kdc;
mod link;
mod mysql;
mod pooler;
mod postgres;
mod prometheus;
mod registry;
mod security;

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

pub use self::cluster::Cluster;
pub use self::connect::Connect;
pub use self::daemon::Daemon;
pub use self::kafka::{Kafka, KafkaRelease};
pub use self::kdc::Kdc;
pub use self::mysql::{Flavour, Mysql};
pub use self::pooler::Pooler;
pub use self::postgres::{Postgres, psql};
pub use self::prometheus::Prometheus;
pub use self::registry::Registry;
pub use self::security::Security;

/// Polls until `probe` returns a value, for up to two minutes. `what` names the wait in errors.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    const TIMEOUT: Duration = Duration::from_secs(120);
    let start = Instant::now();
    while start.elapsed() < TIMEOUT {
        if let Some(found) = probe().with_context(|| format!("while waiting for {what}"))? {
            return Ok(found);
        }
        std::thread::sleep(Duration::from_millis(10).max(start.elapsed() / 50));
    }
    bail!("gave up waiting for {what}")
}

/// An unused port, never the same one twice. It is below the ephemeral range, so that no client
/// takes it before the server does.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    loop {
        let port = fastrand::u16(15_000..32_000);
        let is_new = GIVEN.lock().is_ok_and(|mut given| given.insert(port));
        if is_new && TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Runs the command. Returns its standard output, or an error with all that it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_owned();
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program:?}"))?;
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    ensure!(
        output.status.success(),
        "{program:?} failed:\n{printed}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(printed)
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The user and system CPU time that a process has used.
pub fn cpu_time(pid: impl std::fmt::Display) -> Result<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let user_and_system = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
    Ok(TICK * user_and_system.map(str::parse::<u32>).sum::<Result<u32, _>>()?)
}

/// The peak resident memory of a process.
pub fn peak_memory_mib(pid: impl std::fmt::Display) -> Result<f64> {
    status_mib(pid, "VmHWM:")
}

/// The resident memory that holds a process's program and libraries.
pub fn code_memory_mib(pid: impl std::fmt::Display) -> Result<f64> {
    status_mib(pid, "RssFile:")
}

fn status_mib(pid: impl std::fmt::Display, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let line = line.with_context(|| format!("process {pid} reports no {field}"))?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
