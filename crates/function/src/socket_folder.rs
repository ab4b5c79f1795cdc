//! A function's socket folder: mounting it over the shared folder, and removing it.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

/// The folder in which Numaflow's SDKs bind their sockets.
pub const SHARED_FOLDER: &str = "/var/run/numaflow";

/// Removes a function's folder, and any sockets that the function has in the shared folder.
pub fn clean_up(folder: &Path) {
    let renamed = entries(folder).filter_map(|path| path.read_link().ok());
    for path in renamed.filter(|path| path.starts_with(SHARED_FOLDER)) {
        _ = fs::remove_file(path);
    }
    _ = fs::remove_dir_all(folder);
}

/// The paths in `folder`, or none if it cannot be read.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Enters a new mount namespace, in which `folder` is mounted over the shared folder. It must be
/// called while the process has one thread.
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
    let shared = Path::new(SHARED_FOLDER);
    if !shared.is_dir() {
        // The mount point is created in a tmpfs copy of its parent, so that nothing is left outside
        // the namespace.
        let parent = shared.with_file_name("").canonicalize()?;
        let real = fs::File::open(&parent)?;
        mount(
            Some("tmpfs"),
            &parent,
            Some("tmpfs"),
            MsFlags::MS_NOSUID | MsFlags::MS_NODEV,
            Some("mode=755"),
        )?;
        for from in entries(Path::new(&format!("/proc/self/fd/{}", real.as_raw_fd()))) {
            let to = parent.join(from.file_name().unwrap_or_default());
            // Errors are ignored: an entry may vanish meanwhile, or be inaccessible to this user.
            _ = match from.read_link() {
                Ok(target) => std::os::unix::fs::symlink(target, to),
                Err(_) => {
                    let created =
                        if from.is_dir() { fs::create_dir(&to) } else { fs::write(&to, "") };
                    created.and_then(|()| Ok(bind(&from, &to)?))
                }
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
