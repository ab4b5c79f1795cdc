//! The pipeline file: from text to settings that have been checked.
//!
//! ```text
//! short form ──┐
//!              ├─► raw graph (parts and edges) ─► each part's settings ─► wiring ─► Pipeline
//! graph forms ─┘
//! ```
//!
//! Each key is declared once, with the `keys!` macro, beside the code that reads it. The loader,
//! the [JSON Schema](json_schema()) and `docs/reference.md` all come from those declarations.
//!
//! Loading reads files, but reaches no server and starts nothing.

mod address;
mod client;
mod context;
mod debezium;
mod edges;
mod encoding;
mod function;
mod graph_form;
pub mod import;
mod json_schema;
mod key;
mod load;
mod names;
mod parts;
mod pipeline;
mod policy;
mod postgres_sink;
mod raw_graph;
mod reader;
#[cfg(test)]
mod reference;
mod registry;
mod routes;
mod script;
mod secrets;
mod short_form;
mod sink;
mod source;
mod standalone;
mod table_rules;
#[cfg(test)]
mod tests;
mod types;
mod variables;
mod wiring;
mod yaml;

pub use address::Address;
pub use client::is_broker;
pub use context::{FunctionOverride, Overrides, Purpose};
pub use json_schema::json_schema;
pub use load::{load, load_client};
pub use names::{is_name, name_rule};
pub use pipeline::{
    ConsistentSettings, Decoding, Destination, EncoderSpec, GeneratorSettings, Loaded, Output,
    Pipeline, Source, Vertex, Work,
};
pub use script::read_copybook;
pub use types::parse_duration;
