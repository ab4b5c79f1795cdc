//! The pipeline file: from text to settings that have been checked.
//!
//! ```text
//! short form ──┐
//!              ├─► outline (parts and edges) ─► each part's settings ─► wiring ─► Pipeline
//! graph forms ─┘
//! ```

mod client;
mod encoding;
mod function;
mod graph_form;
mod measures;
mod parts;
mod pipeline;
mod raw_graph;
mod reader;
mod registry;
mod schema;
mod script;
mod secrets;
mod short_form;
mod sink;
mod source;
mod standalone;
#[cfg(test)]
mod tests;
mod variables;
mod wiring;
mod yaml;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use waybill_core::{Diagnostic, Located, SourceFile};
use waybill_engine::{OnBadRecord, OnLargeTransaction, Policy};
use waybill_kafka::Client;

pub use self::client::is_broker;
pub use self::function::Mapping;
pub use self::measures::{Address, parse_duration};
pub use self::pipeline::{Destination, EncoderSpec, Output, Pipeline, Vertex, Work};
use self::reader::{Reader, Section};
pub use self::schema::schema;
pub use self::source::{Decoding, Source};
use waybill_core::text_file::{self, Otherwise};

const POLICY_KEYS: [&str; 2] = ["on_bad_record", "on_large_transaction"];
const MAX_NAME: usize = 100;

/// What the command line changes.
#[derive(Default)]
pub struct Overrides {
    pub variables: HashMap<String, String>,
    pub brokers: Option<Vec<String>>,
    pub functions: Vec<Mapping>,
    pub function_timeout: Option<Duration>,
    pub instance: Option<String>,
    pub listen: Option<Address>,
    pub secrets: Option<PathBuf>,
    pub purpose: Purpose,
    /// The registry of sinks that print.
    pub in_memory_registry: Arc<waybill_schema_registry::InMemoryRegistry>,
}

#[derive(Default, Clone, Copy)]
pub struct Purpose {
    pub until_caught_up: bool,
    /// What a running pipeline would put up with may be a mistake.
    pub is_check: bool,
    /// No sink is reached.
    pub dry_run: bool,
    /// No function is started.
    pub is_admin: bool,
}

/// What every part of a pipeline is read against.
struct Context<'a> {
    name: String,
    form: Form,
    overrides: &'a Overrides,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Short,
    Pipeline,
    MonoVertex,
}

pub enum Loaded {
    Pipeline(Box<Pipeline>),
    /// A script with no mistakes that cannot run by itself, and why.
    Step(Diagnostic),
}

/// The pipeline must not be run if an error was added to `problems`.
pub fn load(
    path: &Path,
    overrides: &Overrides,
    diagnostics: &mut Vec<Diagnostic>,
) -> Option<Loaded> {
    let mut reader =
        Reader { diagnostics, default_schema: None, folder: path.parent().unwrap_or(path).into() };
    if path.extension().is_some_and(|extension| {
        ["sqd", "rpl"].iter().any(|known| extension.eq_ignore_ascii_case(known))
    }) {
        return standalone::load(&mut reader, path, overrides);
    }
    let file = reader.note(text_file::read(path, Otherwise::Refuse, text_file::SETTINGS_MIB))?;
    read(&mut reader, &file, overrides).map(|pipeline| Loaded::Pipeline(pipeline.into()))
}

pub fn load_text(
    text: &str,
    overrides: &Overrides,
    diagnostics: &mut Vec<Diagnostic>,
) -> Option<Pipeline> {
    read(
        &mut Reader { diagnostics, default_schema: None, folder: PathBuf::new() },
        &Arc::new(SourceFile { path: String::new(), text: text.into() }),
        overrides,
    )
}

pub fn load_client(path: &Path, diagnostics: &mut Vec<Diagnostic>) -> Client {
    let mut reader =
        Reader { diagnostics, default_schema: None, folder: path.parent().unwrap_or(path).into() };
    client::from_file(&mut reader, path)
}

fn read(
    reader: &mut Reader<'_>,
    file: &Arc<SourceFile>,
    overrides: &Overrides,
) -> Option<Pipeline> {
    let root = reader.note(yaml::parse(file, &overrides.variables))?;
    let start = waybill_core::Span::new(file, 0..0);
    let read = if graph_form::is_meant(&root) { graph_form::read } else { short_form::read };
    let graph = read(reader, &start, &root)?;
    let context = Context { name: graph.name.clone(), form: graph.form, overrides };
    let graph = graph.in_order(reader);
    let pipeline = wiring::wire(reader, &context, &graph);
    function::report_unused(reader, &graph, overrides);
    pipeline
}

fn policy(reader: &mut Reader<'_>, section: &Section) -> Policy {
    let on_bad_record = [("halt", OnBadRecord::Halt), ("dead-letter", OnBadRecord::DeadLetter)];
    let on_large = [("halt", OnLargeTransaction::Halt), ("split", OnLargeTransaction::Split)];
    Policy {
        on_bad_record: reader
            .choice(section.get("on_bad_record"), &on_bad_record)
            .unwrap_or_default(),
        on_large_transaction: reader
            .choice(section.get("on_large_transaction"), &on_large)
            .unwrap_or_default(),
    }
}

fn pipeline_name(reader: &mut Reader<'_>, section: &Section) -> String {
    let name = reader.required(section, "name", "shop").and_then(|node| reader.text(node));
    name.and_then(|name| reader.note(checked_name(name))).unwrap_or_else(|| "unnamed".into())
}

/// For pipelines, vertices and instances, whose names become parts of names in the servers.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        && text.len() <= MAX_NAME
}

pub fn name_rule() -> String {
    format!(
        "use up to {MAX_NAME} letters, digits, dots, underscores and hyphens, starting with a letter or digit"
    )
}

fn checked_name(name: Located<String>) -> Result<String, Diagnostic> {
    if is_name(&name.value) {
        return Ok(name.value);
    }
    Err(name
        .error("this cannot name a pipeline, because topics and the slot are named after it")
        .fix(name_rule()))
}
