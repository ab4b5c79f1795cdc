//! Schema registries: a client of Confluent's API, and a stand-in for runs that must change nothing.

mod client;
mod difference;
mod rehearsal;
mod settings;

pub use client::Client;
pub use rehearsal::Rehearsal;
pub use settings::{Login, Settings};
