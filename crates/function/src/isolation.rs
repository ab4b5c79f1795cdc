//! Giving each function a socket folder of its own.
//!
//! Every SDK binds its socket in `/var/run/numaflow`, and none can be told otherwise from outside.
//! Two functions would collide there, and an ordinary user cannot make the folder.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::helper;

pub const SHARED: &str = "/var/run/numaflow";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// Its folder is mounted over the shared one, where only it sees that.
    Namespace,
    /// Functions start by turns in the shared folder, and each one's sockets are then renamed.
    Turns,
    /// Python's SDK is redirected at start-up.
    PythonHook,
}

/// The first that this machine allows.
pub static ISOLATION: LazyLock<Isolation> = LazyLock::new(|| {
    let asked = std::env::var("WAYBILL_FUNCTION_ISOLATION").unwrap_or_default();
    let has_namespaces =
        || helper::probe().stderr(Stdio::null()).status().is_ok_and(|status| status.success());
    let can_share =
        || fs::create_dir_all(SHARED).and_then(|()| tempfile::tempfile_in(SHARED)).is_ok();
    match asked.as_str() {
        "python" => Isolation::PythonHook,
        "turns" => Isolation::Turns,
        _ if has_namespaces() => Isolation::Namespace,
        _ if can_share() => Isolation::Turns,
        _ => Isolation::PythonHook,
    }
});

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

/// The right to use the shared folder's names, among all of the machine's pipelines.
pub struct Turn(#[expect(dead_code, reason = "it holds the lock")] File);

impl Turn {
    /// `gives_up` is asked while it waits.
    pub fn take(mut gives_up: impl FnMut(Duration) -> bool) -> io::Result<Self> {
        fs::create_dir_all(SHARED)?;
        let (folder, start) = (File::open(SHARED)?, Instant::now());
        while let Err(error) = folder.try_lock() {
            if !matches!(error, fs::TryLockError::WouldBlock) || gives_up(start.elapsed()) {
                return Err(error.into());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        for path in entries(Path::new(SHARED))
            .filter(|path| path.to_string_lossy().ends_with("-server-info"))
        {
            fs::remove_file(path)?;
        }
        entries(Path::new(SHARED))
            .filter(|path| path.extension().is_some_and(|it| it == "sock"))
            .try_for_each(fs::remove_file)?;
        Ok(Self(folder))
    }

    /// Makes `folder` look as if the function had used it. A socket works under any name.
    pub fn finish(self, info: &str, sockets: &[String], folder: &Path) -> io::Result<()> {
        let shared = Path::new(SHARED);
        for socket in sockets {
            let renamed = shared.join(format!("waybill-{:016x}", fastrand::u64(..)));
            fs::rename(shared.join(socket), &renamed)?;
            std::os::unix::fs::symlink(renamed, folder.join(socket))?;
        }
        fs::copy(shared.join(info), folder.join(info))?;
        fs::remove_file(shared.join(info))
    }
}

/// Removes a function's folder, and any sockets that it has in the shared one.
pub fn clean_up(folder: &Path) {
    let renamed = entries(folder).filter_map(|path| path.read_link().ok());
    renamed.filter(|path| path.starts_with(SHARED)).for_each(|path| _ = fs::remove_file(path));
    _ = fs::remove_dir_all(folder);
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Must be called while the process has one thread.
#[cfg(target_os = "linux")]
pub fn enter_namespace(folder: &Path) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    use nix::mount::{MsFlags, mount};
    use nix::sched::{CloneFlags, unshare};

    const NONE: Option<&str> = None;
    let bind = |from: &Path, to: &Path| {
        mount(Some(from), to, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
    };
    if unshare(CloneFlags::CLONE_NEWNS).is_err() {
        let (user, group) = (nix::unistd::geteuid(), nix::unistd::getegid());
        unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    mount(NONE, "/", NONE, MsFlags::MS_SLAVE | MsFlags::MS_REC, NONE)?;
    let shared = Path::new(SHARED);
    if !shared.is_dir() {
        // The folder is made in a copy of its parent, so that nothing is left outside.
        let parent = shared.with_file_name("").canonicalize()?;
        let real = File::open(&parent)?;
        mount(
            Some("tmpfs"),
            &parent,
            Some("tmpfs"),
            MsFlags::MS_NOSUID | MsFlags::MS_NODEV,
            Some("mode=755"),
        )?;
        for from in entries(Path::new(&format!("/proc/self/fd/{}", real.as_raw_fd()))) {
            let to = parent.join(from.file_name().unwrap_or_default());
            // An entry may vanish meanwhile, or be out of this user's reach.
            _ = match from.read_link() {
                Ok(target) => std::os::unix::fs::symlink(target, to),
                Err(_) => if from.is_dir() { fs::create_dir(&to) } else { fs::write(&to, "") }
                    .and_then(|()| Ok(bind(&from, &to)?)),
            };
        }
        fs::create_dir(shared)?;
    }
    Ok(bind(folder, shared)?)
}

#[cfg(not(target_os = "linux"))]
pub fn enter_namespace(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
