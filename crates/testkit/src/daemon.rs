//! A background process and its folder, neither of which outlives its owner.

use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use tempfile::TempDir;

/// A shell script that runs the program until the script's standard input closes, which happens
/// even if the owner is killed. It then signals the program and removes the folder. If it reads
/// `keep`, it waits for SIGTERM instead.
const SUPERVISOR: &str = r#"
signal=$1; folder=$2; shift 2
"$@" </dev/null >>"$folder/log" 2>&1 &
program=$!
echo "$program" >"$folder/pid"
finish() { kill -s "$signal" "$program"; wait "$program"; rm -rf "$folder"; exit; }
trap finish TERM
if read -r order && [ "$order" = keep ]; then wait "$program"; fi
finish
"#;

/// A supervised process. Dropping it ends the process and removes its folder.
pub struct Daemon {
    supervisor: Option<Child>,
    folder: PathBuf,
}

impl Daemon {
    pub fn new_folder(name: &str) -> Result<TempDir> {
        Ok(TempDir::with_prefix(format!("waybill-{name}-"))?)
    }

    /// Starts an idle process that only owns a folder, for data that must outlast a server's
    /// restarts.
    pub fn home(name: &str) -> Result<Self> {
        Self::start(Self::new_folder(name)?, "KILL", None, ["sleep", "2147483647"])
    }

    /// Starts `program` in `folder`. `signal` is the signal that will end it, and `user` is the
    /// user and group to run it as.
    pub fn start<S: AsRef<OsStr>>(
        folder: TempDir,
        signal: &str,
        user: Option<(u32, u32)>,
        program: impl IntoIterator<Item = S>,
    ) -> Result<Self> {
        let mut command = Command::new("sh");
        command.args(["-c", SUPERVISOR, "supervisor", signal]).arg(folder.path()).args(program);
        // Its own group, so that Ctrl-C reaches only the owner.
        command.current_dir(folder.path()).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        if let Some((uid, gid)) = user {
            command.uid(uid).gid(gid);
        }
        Ok(Self { supervisor: Some(command.spawn()?), folder: folder.keep() })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// What the program has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.folder.join("log")).unwrap_or_default())
            .into_owned()
    }

    pub fn pid(&self) -> Result<i32> {
        let read = || std::fs::read_to_string(self.folder.join("pid")).ok()?.trim().parse().ok();
        crate::wait_for("a process id", || Ok(read()))
    }

    /// Polls until the program is ready, and fails at once if it has ended.
    pub fn wait_until(&self, what: &str, mut is_ready: impl FnMut() -> bool) -> Result<()> {
        let pid = rustix::process::Pid::from_raw(self.pid()?).context("not a process id")?;
        let waited = crate::wait_for(what, || {
            if rustix::process::test_kill_process(pid).is_err() {
                bail!("the process has ended");
            }
            Ok(is_ready().then_some(()))
        });
        waited.map_err(|error| anyhow!("{error:#}:\n{}", self.log()))
    }

    /// Lets the program outlive its owner. Returns the supervisor's process id: SIGTERM to that
    /// process ends the program and cleans up.
    pub fn detach(mut self) -> Result<u32> {
        let supervisor = self.supervisor.take().context("the supervisor has ended")?;
        supervisor.stdin.as_ref().context("the supervisor has no input")?.write_all(b"keep\n")?;
        Ok(supervisor.id())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // `wait` closes the supervisor's standard input, which makes it end the program.
        if let Some(mut supervisor) = self.supervisor.take() {
            _ = supervisor.wait();
        }
    }
}
