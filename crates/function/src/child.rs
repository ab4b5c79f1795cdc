//! A function's process, and the process group that holds its descendants.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use waybill_core::Stop;

use crate::isolation::{self, ISOLATION, Isolation, SharedFolderLock};
use crate::runtime::RUNTIME;
use crate::{Settings, helper, socket_folder};

/// How long a function has to exit after SIGTERM. It also bounds the wait for the folder lock then.
const GRACE: Duration = Duration::from_secs(2);
/// The longest usable path of the temporary folder, since a socket's path has at most 107 bytes.
const MAX_TEMP_DIR: usize = 60;

/// A running function. Dropping it ends the whole process group and removes the socket folder.
pub struct Child {
    function: process::Child,
    watcher: Option<process::Child>,
    /// The function's private socket folder.
    pub folder: PathBuf,
    /// With [`Isolation::Turns`], held until the function's sockets are renamed.
    pub folder_lock: Option<SharedFolderLock>,
}

impl Child {
    pub fn spawn(
        settings: &Settings,
        line: &[String],
        working_folder: &Path,
        stop: &Stop,
    ) -> io::Result<Self> {
        let temp = std::path::absolute(std::env::temp_dir())?;
        let temp = if temp.as_os_str().len() > MAX_TEMP_DIR { "/tmp".into() } else { temp };
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix("waybill-function-")
            .permissions(private)
            .tempdir_in(temp)?;
        let mounted = (*ISOLATION == Isolation::Namespace).then_some(folder.path());
        let mut command = helper::launcher(mounted, line);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        command
            .current_dir(Path::new(".").join(working_folder))
            .process_group(0)
            .stdin(Stdio::null())
            .env_remove("WAYBILL_ADMIN_TOKEN")
            .env("PYTHONUNBUFFERED", "1")
            // Without these two, Java's SDK listens on TCP.
            .env("NUMAFLOW_POD", &settings.name)
            .env("NUMAFLOW_UD_CONTAINER_TYPE", settings.role.container_type())
            .env("NUMAFLOW_REPLICA", "0")
            .env("NUMAFLOW_CPU_LIMIT", cores.to_string())
            .envs(settings.environment.iter().cloned());
        // Standard output is for data, which only a sink has to print.
        if !settings.role.is_sink() {
            command.stdout(io::stderr());
        }
        if *ISOLATION == Isolation::PythonHook {
            isolation::add_python_hook(&mut command, folder.path())?;
        }
        let mut has_logged = false;
        let should_give_up = |waited| {
            if waited > GRACE && !has_logged {
                has_logged = true;
                tracing::info!(
                    "function `{}` waits for another on this machine to finish starting",
                    settings.name
                );
            }
            stop.is_requested()
        };
        let folder_lock = match *ISOLATION {
            Isolation::Turns => Some(SharedFolderLock::acquire(should_give_up)?),
            Isolation::Namespace | Isolation::PythonHook => None,
        };
        // The launcher is killed when the thread that spawned it ends, so it is spawned on the
        // runtime's thread, which never ends.
        let function = RUNTIME.block_on(RUNTIME.spawn(async move { command.spawn() }))??;
        let mut child = Self { function, watcher: None, folder: folder.keep(), folder_lock };
        let mut watcher = helper::watcher(&child.folder);
        watcher
            .process_group(child.group().as_raw())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        child.watcher = Some(watcher.spawn()?);
        Ok(child)
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.function.try_wait().ok().flatten()
    }

    fn group(&self) -> Pid {
        Pid::from_raw(self.function.id() as i32)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // A function that exits cleanly removes its socket's original path, which another function
        // may be using as it starts. So SIGTERM is safe only under the folder lock.
        let folder_lock = (*ISOLATION == Isolation::Turns && self.folder_lock.is_none())
            .then(|| SharedFolderLock::acquire(|waited| waited > GRACE));
        let signal =
            if matches!(folder_lock, Some(Err(_))) { Signal::SIGKILL } else { Signal::SIGTERM };
        // The watcher is reaped last, so the group's id cannot have been reused by another process.
        _ = killpg(self.group(), signal);
        let start = Instant::now();
        while self.exit_status().is_none() && start.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(5));
        }
        _ = killpg(self.group(), Signal::SIGKILL);
        _ = self.function.kill();
        _ = self.function.wait();
        if let Some(watcher) = &mut self.watcher {
            _ = watcher.wait();
        }
        socket_folder::clean_up(&self.folder);
    }
}
