//! Starting a function, and connecting to its sockets.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tonic::Status;
use tonic::transport::{Channel, Endpoint};
use waybill_core::{Error, Recovery, Result, Stop};

use crate::child::Child;
use crate::isolation::{ISOLATION, Isolation};
use crate::runtime::POLL;
use crate::server_info::{self, ServerInfo};
use crate::socket_folder::SHARED_FOLDER;
use crate::stream::Wait;
use crate::{Launch, Settings};

/// The size limit for a gRPC message, in either direction.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// How long a function may take to start: enough for a command that compiles it first.
const START_TIMEOUT: Duration = Duration::from_secs(180);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// A function that is running and ready.
pub struct Connection {
    pub info: ServerInfo,
    /// One channel for each of the function's processes.
    pub channels: Vec<Channel>,
    /// `None` for a sidecar.
    child: Option<Child>,
}

impl Connection {
    /// Starts the function, unless it is a sidecar, and waits until it is ready. `is_ready` makes
    /// the role's `IsReady` call.
    pub fn start(
        settings: &Settings,
        stop: &Stop,
        is_ready: impl AsyncFn(Channel) -> Result<bool, Status>,
    ) -> Result<Self> {
        let (mut child, folder) = match &settings.launch {
            Launch::Sidecar(folder) => (None, folder.clone()),
            Launch::Command { line, folder } => {
                let child = Child::spawn(settings, line, folder, stop);
                stop.check()?;
                let child =
                    child.map_err(|error| Error::stop(format!("it cannot be started: {error}")))?;
                let folder = child.folder.clone();
                (Some(child), folder)
            }
        };
        let start = Instant::now();
        let mut has_logged = false;
        loop {
            if let Some(child) = &mut child {
                check_starting(child, settings, start)?;
            }
            if let Some(info) = ServerInfo::read(&folder, settings.role)? {
                let connect = |socket: String| {
                    Wait { timeout: CONNECT_TIMEOUT, stop }
                        .on(connect(folder.join(socket), &is_ready))
                        .ok()
                        .flatten()
                };
                if let Some(channels) =
                    info.sockets(settings.role).into_iter().map(connect).collect()
                {
                    info.check(&settings.name)?;
                    return Ok(Self { info, channels, child });
                }
            }
            if start.elapsed() > Duration::from_secs(5) && !has_logged {
                has_logged = true;
                tracing::info!(
                    "waiting for function `{}` to be ready in {}",
                    settings.name,
                    folder.display()
                );
            }
            stop.sleep(POLL)?;
        }
    }

    /// Whether the function's process has exited. Always false for a sidecar.
    pub fn has_ended(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| child.exit_status().is_some())
    }
}

/// Fails if the function will never be ready. Also releases the shared folder's lock, if the child
/// holds it and has bound its sockets.
fn check_starting(child: &mut Child, settings: &Settings, start: Instant) -> Result<()> {
    let role = settings.role;
    let fix = |usual: &str| {
        if *ISOLATION == Isolation::PythonHook {
            format!(
                "{usual}; this machine allows no mount namespaces, so a function that is not in \
                 Python also needs a writable {SHARED_FOLDER}"
            )
        } else {
            usual.into()
        }
    };
    let folder = if child.folder_lock.is_some() { Path::new(SHARED_FOLDER) } else { &child.folder };
    if let Some(other) = server_info::other_role(folder, role) {
        return Err(Error::stop(
            format!("its command starts a {other:?} function, but a {role:?} function is needed")
                .to_lowercase(),
        )
        .fix("change the command to start the right kind of function"));
    }
    if child.folder_lock.is_some()
        && let Some(info) = ServerInfo::read(folder, role)?
    {
        let sockets = info.sockets(role);
        let is_bound = sockets.iter().all(|socket| Path::new(SHARED_FOLDER).join(socket).exists());
        if is_bound && let Some(folder_lock) = child.folder_lock.take() {
            let released =
                folder_lock.release(server_info::file_name(role), &sockets, &child.folder);
            released.map_err(|error| {
                Error::stop(format!("its socket in {SHARED_FOLDER} cannot be renamed: {error}"))
            })?;
        }
    }
    if let Some(status) = child.exit_status() {
        return Err(Error::stop(format!("it ended before it was ready, with {status}"))
            .fix(fix("see what it printed above, and check its command")));
    }
    if start.elapsed() > START_TIMEOUT {
        return Err(Error::stop(format!("it was not ready within {START_TIMEOUT:?}"))
            .fix(fix("check that it starts a server of Numaflow's SDK, on the default socket")));
    }
    Ok(())
}

async fn connect(
    socket: PathBuf,
    is_ready: &impl AsyncFn(Channel) -> Result<bool, Status>,
) -> Option<Channel> {
    let endpoint =
        Endpoint::from_shared(format!("unix://{}", std::path::absolute(socket).ok()?.to_str()?));
    let channel = endpoint.ok()?.connect().await.ok()?;
    is_ready(channel.clone()).await.ok()?.then_some(channel)
}

/// Restarts a function that has run before, retrying until it starts or a stop is requested.
pub fn restart<T>(name: &str, stop: &Stop, mut start: impl FnMut() -> Result<T>) -> Result<T> {
    let mut pause = Duration::from_millis(100);
    loop {
        match start() {
            Err(error) if error.recovery() != Recovery::Interrupted => {
                tracing::warn!("function `{name}`: {error}; trying again in {pause:?}")
            }
            outcome => return outcome,
        }
        stop.sleep(pause)?;
        pause = (pause * 2).min(Duration::from_secs(5));
    }
}
