//! The waybill process, while it runs and after it has ended.

use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::NamedTempFile;
use waybill_testkit::wait_for;

/// The binary under test. `WAYBILL_TEST_PROGRAM` overrides it, so that the soaks can measure a
/// release build.
pub fn program() -> PathBuf {
    std::env::var_os("WAYBILL_TEST_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_waybill").into()).into()
}

/// A child process whose output goes to files. Dropping it kills the process.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

/// The exit code and output of a process that has ended.
pub struct Ended {
    /// The exit code, or `None` if a signal ended the process.
    pub code: Option<i32>,
    status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    /// The standard error so far.
    pub fn log(&self) -> String {
        read(&self.stderr)
    }

    /// The standard output so far.
    pub fn printed(&self) -> String {
        read(&self.stdout)
    }

    pub fn printed_bytes(&self) -> u64 {
        self.stdout.as_file().metadata().unwrap().len()
    }

    /// Polls until `condition` holds. Fails at once if the process ends first.
    pub fn await_that(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let found = wait_for(what, || {
            let ended = self.child.try_wait()?;
            let found = condition(self);
            anyhow::ensure!(found || ended.is_none(), "waybill has ended: {ended:?}");
            Ok(found.then_some(()))
        });
        found.unwrap_or_else(|error| panic!("{error:#}\n{}", self.log()));
    }

    pub fn await_log(&mut self, text: &str) {
        self.await_that(text, |running| running.log().contains(text));
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn peak_memory_mib(&self) -> u64 {
        waybill_testkit::peak_memory_mib(self.child.id()).unwrap() as u64
    }

    /// The peak memory without the program's code, which is several times larger in a debug build.
    pub fn peak_data_mib(&self) -> u64 {
        self.peak_memory_mib() - waybill_testkit::code_memory_mib(self.child.id()).unwrap() as u64
    }

    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh")
            .args(["-c", r#"kill -s "$0" "$1""#, name, &self.child.id().to_string()])
            .status();
        assert!(sent.unwrap().success());
    }

    pub fn wait(mut self) -> Ended {
        let status = wait_for("waybill to end", || Ok(self.child.try_wait()?));
        let status = status.unwrap_or_else(|error| panic!("{error:#}\n{}", self.log()));
        Ended { code: status.code(), status, stdout: self.printed(), stderr: self.log() }
    }

    /// Sends SIGTERM, and asserts that the process exits with code 0.
    #[track_caller]
    pub fn stop(self) -> Ended {
        self.signal("TERM");
        self.wait().succeeded()
    }

    /// Sends SIGKILL, and waits for the process to end.
    pub fn kill(mut self) -> Ended {
        self.child.kill().unwrap();
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Ended {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited(0, &[])
    }

    /// Asserts the exit code, and that standard error contains every text in `said`.
    #[track_caller]
    pub fn exited(self, code: i32, said: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.status, self.stderr);
        self.said(said)
    }

    /// Asserts that standard error contains every one of `texts`.
    #[track_caller]
    pub fn said(self, texts: &[&str]) -> Self {
        for text in texts {
            assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        }
        self
    }

    /// The topic and value of each record that a log sink printed.
    pub fn logged(&self) -> Vec<String> {
        let lines = self.stdout.lines().filter_map(|line| line.split_once(" Keys - "));
        lines.map(|(start, _)| start.replacen(" Payload - ", " ", 1)).collect()
    }

    /// The number of delivered records that the final summary reports.
    pub fn delivered(&self) -> usize {
        let (_, summary) = self.stderr.rsplit_once("delivered ").unwrap();
        summary.split(' ').next().unwrap().parse().unwrap()
    }

    /// The first SQL statement of each fix that was printed.
    pub fn statements(&self) -> Vec<String> {
        let fixes = self.stderr.lines().filter_map(|line| line.split_once("= fix: "));
        let statements = fixes.filter_map(|(_, fix)| Some(fix.split_once(';')?.0));
        statements
            .filter(|sql| sql.starts_with(char::is_uppercase))
            .map(|sql| format!("{sql};"))
            .collect()
    }
}
