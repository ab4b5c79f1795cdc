//! Where a database's password comes from. A file or a command is read again for each login, so
//! that the password can change while the pipeline runs.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use waybill_core::{Error, Result, Stop, lock, text_file};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BYTES: u64 = 64 << 10;

/// A source of a password. It is not `Debug`, because it may hold one.
#[derive(Clone)]
pub enum Password {
    Text(String),
    /// A whole file, or the property `key` of a `.properties` file.
    File {
        path: PathBuf,
        key: Option<String>,
    },
    Command(Arc<PasswordCommand>),
}

/// A program that prints a password.
pub struct PasswordCommand {
    /// The program, and then its arguments.
    words: Vec<String>,
    folder: PathBuf,
    last_printed: Mutex<Option<String>>,
}

impl Password {
    /// The command `words`, which is run in `folder`.
    pub fn command(words: Vec<String>, folder: PathBuf) -> Self {
        Self::Command(PasswordCommand { words, folder, last_printed: Mutex::default() }.into())
    }

    /// The password as it is now. A failure is retried, since a secret store can be down for a time.
    pub fn read(&self, stop: &Stop) -> Result<String> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::File { path, key } => {
                text_file::read_value(path, key.as_deref()).map_err(|diagnostic| {
                    Error::retry(format!("the password cannot be read: {}", diagnostic.message))
                        .fix("correct the source's `password`")
                })
            }
            Self::Command(command) => {
                let printed = command.run(stop)?;
                *lock(&command.last_printed) = Some(printed.clone());
                Ok(printed)
            }
        }
    }

    /// What a command printed last. Logins that come every few seconds try this first.
    pub fn last_printed(&self) -> Option<Self> {
        let Self::Command(command) = self else { return None };
        lock(&command.last_printed).clone().map(Self::Text)
    }

    /// Makes the server's refusal of this password an error to retry, if the password can change. A
    /// secret store and its database do not change at the same instant.
    pub fn refused(&self, error: Error) -> Error {
        match self {
            Self::Text(_) => error,
            Self::File { .. } | Self::Command(_) => Error::retry(error.diagnostic.message)
                .fix("correct the user name, or what the source's `password` gives"),
        }
    }
}

impl PasswordCommand {
    fn run(&self, stop: &Stop) -> Result<String> {
        let (program, arguments) =
            self.words.split_first().ok_or_else(|| Error::stop("`command` is empty"))?;
        // The arguments and all that the command prints may hold secrets, so none is shown.
        let failed = |what: String| {
            Error::retry(format!("the password command `{program}` {what}"))
                .fix("run it by hand, as the user that runs waybill, to see why")
        };
        let cannot_run = |error: std::io::Error| failed(format!("cannot be run: {error}"));
        let (printed, writer) = std::io::pipe().map_err(cannot_run)?;
        let mut child = Command::new(program)
            .args(arguments)
            .current_dir(self.folder.join("."))
            .stdin(Stdio::null())
            .stdout(writer)
            .stderr(Stdio::null())
            .spawn()
            .map_err(cannot_run)?;
        let reading = std::thread::spawn(move || {
            let mut text = String::new();
            printed.take(MAX_BYTES).read_to_string(&mut text).map(|_| text)
        });
        let start = Instant::now();
        let status = loop {
            match child.try_wait().map_err(cannot_run)? {
                Some(status) if reading.is_finished() => break status,
                _ if stop.sleep(Duration::from_millis(2)).is_ok()
                    && start.elapsed() < COMMAND_TIMEOUT => {}
                _ => {
                    _ = child.kill().and_then(|()| child.wait());
                    stop.check()?;
                    return Err(failed(format!("has not ended after {COMMAND_TIMEOUT:?}")));
                }
            }
        };
        if !status.success() {
            return Err(failed(format!("has failed, with {status}")));
        }
        let printed = reading.join().ok().and_then(Result::ok).unwrap_or_default();
        match printed.trim_end_matches(['\r', '\n']) {
            "" => Err(failed("has printed no text".into())),
            password => Ok(password.into()),
        }
    }
}
