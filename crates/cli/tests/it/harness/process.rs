//! The binary, running and ended.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;
use waybill_testkit::wait_for;

/// The soaks measure a release build.
pub fn program() -> PathBuf {
    std::env::var_os("WAYBILL_TEST_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_waybill").into()).into()
}

pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

pub struct Ended {
    /// None after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn log(&self) -> String {
        read(&self.stderr)
    }

    pub fn printed(&self) -> String {
        read(&self.stdout)
    }

    /// Fails at once if the process ends.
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

    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh")
            .args(["-c", r#"kill -s "$0" "$1""#, name, &self.child.id().to_string()])
            .status();
        assert!(sent.unwrap().success());
    }

    pub fn wait(mut self) -> Ended {
        let status = wait_for("waybill to end", || Ok(self.child.try_wait()?));
        let status = status.unwrap_or_else(|error| panic!("{error:#}\n{}", self.log()));
        Ended { code: status.code(), stdout: self.printed(), stderr: self.log() }
    }

    #[track_caller]
    pub fn stop(self) -> Ended {
        self.signal("TERM");
        self.wait().succeeded()
    }

    /// With SIGKILL.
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

    #[track_caller]
    pub fn exited(self, code: i32, said: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        self.said(said)
    }

    #[track_caller]
    pub fn said(self, texts: &[&str]) -> Self {
        for text in texts {
            assert!(self.stderr.contains(text), "{text:?} is not in:\n{}", self.stderr);
        }
        self
    }

    /// Of each line of a log sink, the topic and the value.
    pub fn logged(&self) -> Vec<String> {
        let lines = self.stdout.lines().filter_map(|line| line.split_once(" Keys - "));
        lines.map(|(start, _)| start.replacen(" Payload - ", " ", 1)).collect()
    }

    /// How many records its summary reports.
    pub fn delivered(&self) -> usize {
        let (_, summary) = self.stderr.rsplit_once("delivered ").unwrap();
        summary.split(' ').next().unwrap().parse().unwrap()
    }

    /// The first SQL statement of each fix.
    pub fn statements(&self) -> Vec<String> {
        let fixes = self.stderr.lines().filter_map(|line| line.split_once("= fix: "));
        let statements = fixes.filter_map(|(_, fix)| Some(fix.split_once(';')?.0));
        statements
            .filter(|sql| sql.starts_with(char::is_uppercase))
            .map(|sql| format!("{sql};"))
            .collect()
    }
}
