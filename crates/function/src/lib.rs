//! User functions, over Numaflow's gRPC protocols.
//!
//! A function is the server, on a Unix socket, and gets one stream for its whole life. After any
//! break it is started again and is sent what it had not answered, so it runs at least once. Its
//! answers reach Kafka once, because they count only as part of a committed transaction.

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

#[derive(Clone)]
pub struct Settings {
    /// As the user knows it.
    pub name: String,
    pub role: Role,
    pub launch: Launch,
    /// Added to waybill's own.
    pub environment: Vec<(String, String)>,
    /// How long it may be silent while it owes an answer.
    pub timeout: Duration,
    /// The most messages that it is given, or asked for, at once.
    pub batch_size: usize,
    /// How long a source may wait for messages.
    pub read_timeout: Duration,
    pub retry: Retry,
    pub has_fallback: bool,
}

#[derive(Clone)]
pub enum Launch {
    Command {
        line: Vec<String>,
        folder: PathBuf,
    },
    /// Something else runs it, with its sockets in this folder.
    Sidecar(PathBuf),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Map,
    Transformer,
    Source,
    Sink,
    Fallback,
}

impl Role {
    pub fn is_sink(self) -> bool {
        matches!(self, Self::Sink | Self::Fallback)
    }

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
