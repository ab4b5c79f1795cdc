//! Giving each function a socket folder of its own.
//!
//! Every SDK binds its socket in `/var/run/numaflow`, and no setting outside the function's code
//! changes that. Two functions would collide there, and an ordinary user cannot create the folder.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::helper;
use crate::socket_folder::{SHARED_FOLDER, entries};

/// How functions are kept from colliding in the shared folder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// The function's folder is mounted over the shared folder, in a private mount namespace.
    Namespace,
    /// Functions start one at a time in the shared folder, and each one's sockets are then renamed.
    Turns,
    /// Python's SDK is redirected at start-up.
    PythonHook,
}

/// The method that `WAYBILL_FUNCTION_ISOLATION` names, or else the first that this machine allows.
pub static ISOLATION: LazyLock<Isolation> = LazyLock::new(|| {
    let requested = std::env::var("WAYBILL_FUNCTION_ISOLATION").unwrap_or_default();
    let has_namespaces =
        || helper::probe().stderr(Stdio::null()).status().is_ok_and(|status| status.success());
    let can_share = || {
        fs::create_dir_all(SHARED_FOLDER)
            .and_then(|()| tempfile::tempfile_in(SHARED_FOLDER))
            .is_ok()
    };
    match requested.as_str() {
        "python" => Isolation::PythonHook,
        "turns" => Isolation::Turns,
        _ if has_namespaces() => Isolation::Namespace,
        _ if can_share() => Isolation::Turns,
        _ => Isolation::PythonHook,
    }
});

/// Puts a `sitecustomize.py` on the command's `PYTHONPATH`, which moves the sockets to `folder`.
pub fn add_python_hook(command: &mut Command, folder: &Path) -> io::Result<()> {
    let hook = folder.join("hook");
    fs::create_dir(&hook)?;
    fs::write(hook.join("sitecustomize.py"), include_str!("sitecustomize.py"))?;
    let given = command
        .get_envs()
        .find(|(name, _)| *name == "PYTHONPATH")
        .and_then(|(_, value)| value.map(Into::into));
    let others = given.or(std::env::var_os("PYTHONPATH"));
    let paths = std::iter::once(hook).chain(others.iter().flat_map(std::env::split_paths));
    command.env("PYTHONPATH", std::env::join_paths(paths).map_err(io::Error::other)?);
    Ok(())
}

/// An exclusive lock on the shared folder, among all of the machine's pipelines.
pub struct SharedFolderLock(#[expect(dead_code, reason = "it holds the lock")] File);

impl SharedFolderLock {
    /// Waits for the lock, and removes stale sockets and server-info files. The wait fails once
    /// `should_give_up` returns true for the time waited.
    pub fn acquire(mut should_give_up: impl FnMut(Duration) -> bool) -> io::Result<Self> {
        fs::create_dir_all(SHARED_FOLDER)?;
        let folder = File::open(SHARED_FOLDER)?;
        let start = Instant::now();
        while let Err(error) = folder.try_lock() {
            if !matches!(error, fs::TryLockError::WouldBlock) || should_give_up(start.elapsed()) {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        for path in entries(Path::new(SHARED_FOLDER))
            .filter(|path| path.to_string_lossy().ends_with("-server-info"))
        {
            fs::remove_file(path)?;
        }
        entries(Path::new(SHARED_FOLDER))
            .filter(|path| path.extension().is_some_and(|extension| extension == "sock"))
            .try_for_each(fs::remove_file)?;
        Ok(Self(folder))
    }

    /// Renames the function's sockets and links to them from `folder`, moves its `info` file there,
    /// and releases the lock. A bound socket still works after a rename.
    pub fn release(self, info: &str, sockets: &[String], folder: &Path) -> io::Result<()> {
        let shared = Path::new(SHARED_FOLDER);
        for socket in sockets {
            let renamed = shared.join(format!("waybill-{:016x}", fastrand::u64(..)));
            fs::rename(shared.join(socket), &renamed)?;
            std::os::unix::fs::symlink(renamed, folder.join(socket))?;
        }
        fs::copy(shared.join(info), folder.join(info))?;
        fs::remove_file(shared.join(info))
    }
}
