//! User functions, over Numaflow's gRPC protocols.
//!
//! A function is a server on a Unix socket, and keeps its streams for its whole life. After any
//! failure it is restarted and is sent the messages that it had not answered, so it runs at least
//! once. Its answers reach Kafka once, because they count only as part of a committed transaction.

mod child;
mod connection;
mod helper;
mod isolation;
mod map;
mod retry;
mod round;
mod runtime;
mod server_info;
mod sink;
mod socket_folder;
mod source;
mod step;
mod stream;
mod view;

use std::path::PathBuf;
use std::time::Duration;

pub use helper::run_if_asked as run_helper_if_asked;
pub use retry::{OnFailure, Retry};
pub use source::UserSource;
pub use step::Function;

/// How to run one function.
#[derive(Clone)]
pub struct Settings {
    /// The function's name in the pipeline's file, for messages.
    pub name: String,
    pub role: Role,
    pub launch: Launch,
    /// Environment variables, added to waybill's own.
    pub environment: Vec<(String, String)>,
    /// How long the function may be silent while a request is unanswered.
    pub timeout: Duration,
    /// The most messages that the function is given, or asked for, at once.
    pub batch_size: usize,
    /// How long a source may wait for messages.
    pub read_timeout: Duration,
    pub retry: Retry,
    /// Whether the function is a sink that has a fallback sink.
    pub has_fallback: bool,
}

/// How a function's process is started.
#[derive(Clone)]
pub enum Launch {
    /// waybill runs this command line, with `folder` as its working directory.
    Command { line: Vec<String>, folder: PathBuf },
    /// Something else runs the function, with its sockets in this folder.
    Sidecar(PathBuf),
}

/// Which of Numaflow's services a function provides.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Map,
    Transformer,
    Source,
    Sink,
    /// A sink that takes the messages that another sink could not deliver.
    Fallback,
}

impl Role {
    pub fn is_sink(self) -> bool {
        matches!(self, Self::Sink | Self::Fallback)
    }

    /// The role's value for `NUMAFLOW_UD_CONTAINER_TYPE`.
    fn container_type(self) -> &'static str {
        match self {
            Self::Map => "udf",
            Self::Transformer => "transformer",
            Self::Source => "udsource",
            Self::Sink => "udsink",
            Self::Fallback => "fb-udsink",
        }
    }
}
