//! Schema registries: a client of Confluent's API, and an in-memory registry for dry runs.

mod client;
mod difference;
mod in_memory;
mod settings;

pub use client::Client;
pub use in_memory::InMemoryRegistry;
pub use settings::{Login, Settings};
