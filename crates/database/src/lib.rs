//! What the clients of databases share. It knows no protocol.

mod input;
mod lease;
mod socket;
mod tls;
pub mod url;

pub use input::Input;
pub use lease::{Holder, Lease, fingerprint};
pub use socket::{Socket, Transport};
pub use socket2::SockAddr;
pub use tls::{Tls, TlsMode};
