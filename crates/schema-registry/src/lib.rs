//! Schema registries: a client of Confluent's API, and a stand-in for runs that must change nothing.

mod client;
mod difference;
mod in_memory;
mod settings;

pub use client::Client;
pub use in_memory::InMemoryRegistry;
pub use settings::{Login, Settings};
