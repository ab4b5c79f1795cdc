//! Two helper programs, which are waybill's own executable run under other names.
//!
//! The launcher sets up a function's process and then execs the function. The watcher joins the
//! function's process group, and kills that group when its standard input closes, which happens
//! however waybill ends.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use nix::sys::signal::{Signal, killpg};

use crate::socket_folder;

const LAUNCHER: &str = "function-launcher";
const WATCHER: &str = "function-watcher";
/// The exit status that a shell gives for a command that it cannot find.
const COMMAND_NOT_FOUND: u8 = 127;

fn helper(name: &str) -> Command {
    // `/proc/self/exe` stays valid when an upgrade replaces the executable.
    let own = if cfg!(target_os = "linux") {
        Ok("/proc/self/exe".into())
    } else {
        std::env::current_exe()
    };
    let mut command = Command::new::<PathBuf>(own.unwrap_or_default());
    command.arg0(name);
    command
}

/// A command that runs `line`. With a `folder`, that is mounted over the shared socket folder.
pub fn launcher(folder: Option<&Path>, line: &[String]) -> Command {
    let mut command = helper(LAUNCHER);
    command.arg(folder.unwrap_or(Path::new(""))).args(line);
    command
}

/// A command that succeeds if a launcher can enter a mount namespace.
pub fn probe() -> Command {
    launcher(Some(&std::env::temp_dir()), &[])
}

/// A command that, once its input closes, removes `folder` and kills its own process group.
pub fn watcher(folder: &Path) -> Command {
    let mut command = helper(WATCHER);
    command.arg(folder);
    command
}

/// Runs the launcher or the watcher if the process was started as one, and returns its exit code.
/// Call this first in `main`, while the process has one thread.
#[must_use]
pub fn run_if_asked() -> Option<ExitCode> {
    let arguments: Vec<_> = std::env::args_os().collect();
    let outcome = match &arguments[..] {
        [name, folder, line @ ..] if name == LAUNCHER => launch(Path::new(folder), line),
        [name, folder] if name == WATCHER => watch(Path::new(folder)),
        _ => return None,
    };
    match outcome {
        Ok(()) => Some(ExitCode::SUCCESS),
        Err(error) => {
            eprintln!("{error}");
            Some(ExitCode::from(COMMAND_NOT_FOUND))
        }
    }
}

fn launch(folder: &Path, line: &[OsString]) -> io::Result<()> {
    if folder != Path::new("") {
        socket_folder::enter_namespace(folder)?;
    }
    // In case the watcher is killed along with waybill.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    let Some((program, arguments)) = line.split_first() else { return Ok(()) };
    let error = Command::new(program).args(arguments).exec();
    let is_script = error.kind() == io::ErrorKind::NotFound && Path::new(program).is_file();
    let hint = if is_script {
        "; check the interpreter in its first line, and that its lines end in LF"
    } else {
        ""
    };
    Err(io::Error::other(format!("{} cannot be run: {error}{hint}", program.display())))
}

fn watch(folder: &Path) -> io::Result<()> {
    _ = io::copy(&mut io::stdin(), &mut io::sink());
    socket_folder::clean_up(folder);
    Ok(killpg(nix::unistd::getpgrp(), Signal::SIGKILL)?)
}
