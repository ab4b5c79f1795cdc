//! What the databases' wire clients share: URLs, sockets, TLS and input buffering.

mod bytes;
mod hosts;
mod idle_timeout;
mod input;
mod password;
mod socket;
mod tls;
mod transport;
pub mod url;

pub use bytes::Bytes;
pub use hosts::first_usable_host;
pub use idle_timeout::IdleTimeout;
pub use input::Input;
pub use password::Password;
pub use socket::Socket;
pub use socket2::SockAddr;
pub use tls::{Tls, TlsMode};
pub use transport::Transport;
