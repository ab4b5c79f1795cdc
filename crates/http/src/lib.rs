//! The HTTP source, and the server under the admin port. Each server has a thread of its own.

pub mod admin;
mod handling;
mod inbox;
mod request;
mod router;
mod server;
mod source;
mod tls;
mod window;

pub use handling::Token;
pub use router::Listeners;
pub use server::{Listener, Server};
pub use source::HttpSource;
pub use tls::Tls;

/// The settings of one HTTP source.
#[derive(Clone)]
pub struct Settings {
    /// The source's name. It accepts requests at `/vertices/<name>`.
    pub name: String,
    pub listeners: Vec<Listener>,
    pub token: Option<Token>,
    /// The size limit for a request's body, in bytes.
    pub max_body: usize,
    /// Whether to copy header names in lower case, rather than capitalised as in `Content-Type`.
    pub lower_case: bool,
    /// Headers to copy into messages even though their names suggest credentials.
    pub credential_headers: Vec<String>,
    /// Whether to finish as soon as no request is waiting.
    pub until_caught_up: bool,
}
