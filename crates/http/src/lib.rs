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

#[derive(Clone)]
pub struct Settings {
    /// It answers at `/vertices/<name>`.
    pub name: String,
    pub listeners: Vec<Listener>,
    pub token: Option<Token>,
    pub max_body: usize,
    /// Header names are in lower case, where they would be as in `Content-Type`.
    pub lower_case: bool,
    /// Headers that hold credentials and are to be copied all the same.
    pub credential_headers: Vec<String>,
    pub until_caught_up: bool,
}
