//! The pipeline file: from text to settings that have been checked.

mod file_source;
mod files;
mod layout;
mod reader;
mod sink;
mod source;
mod standalone;
mod steps;
#[cfg(test)]
mod tests;
mod variables;
mod yaml;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use waybill_core::{Located, Place, Problem, SourceFile};
use waybill_engine::{OnBadRecord, OnLargeTransaction, Policy};
use waybill_format::Layout;
use waybill_kafka::Client;
use waybill_script::Script;

use self::files::Otherwise;
use self::reader::Reader;
pub use self::sink::{Destination, is_broker};
pub use self::source::Source;
use self::steps::Steps;

const KEYS: [&str; 6] =
    ["name", "source", "steps", "sink", "on_bad_record", "on_large_transaction"];
const LONGEST_NAME: usize = 100;

/// What the command line changes.
#[derive(Default)]
pub struct Overrides {
    pub variables: HashMap<String, String>,
    pub brokers: Option<Vec<String>>,
    pub needs_brokers: bool,
}

pub struct Pipeline {
    pub name: String,
    pub source: Source,
    pub script: Option<Script>,
    pub layout: Layout,
    pub destination: Destination,
    pub policy: Policy,
}

pub enum Loaded {
    Pipeline(Box<Pipeline>),
    /// A script with no mistakes that cannot run by itself, and why.
    Step(Problem),
}

/// The pipeline must not be run if an error was added to `problems`.
pub fn load(path: &Path, overrides: &Overrides, problems: &mut Vec<Problem>) -> Option<Loaded> {
    let mut reader = Reader { problems, folder: path.parent().unwrap_or(path).into() };
    if path.extension().is_some_and(|extension| {
        ["sqd", "rpl"].iter().any(|known| extension.eq_ignore_ascii_case(known))
    }) {
        return standalone::load(&mut reader, path, overrides);
    }
    let file = reader.note(files::read(path, Otherwise::Refuse, files::SETTINGS_MIB))?;
    read(&mut reader, &file, overrides).map(|pipeline| Loaded::Pipeline(pipeline.into()))
}

pub fn load_client(path: &Path, problems: &mut Vec<Problem>) -> Client {
    let mut reader = Reader { problems, folder: path.parent().unwrap_or(path).into() };
    let properties = reader.properties_file(path, None);
    sink::client(&mut reader, &properties)
}

fn read(
    reader: &mut Reader<'_>,
    file: &Arc<SourceFile>,
    overrides: &Overrides,
) -> Option<Pipeline> {
    let root = reader.note(yaml::parse(file, &overrides.variables))?;
    let top = reader.section(&Place::new(file, 0..0), &root, &KEYS);
    let name = reader.required(&top, "name", "shop").and_then(|node| reader.text(node));
    let name =
        name.and_then(|name| reader.note(checked_name(name))).unwrap_or_else(|| "unnamed".into());

    let steps = steps::read(reader, top.get("steps"), overrides);
    let source = reader
        .required(&top, "source", "{postgres: {url: …}}")
        .and_then(|node| source::read(reader, node, &name, &steps));
    let sink = reader
        .required(&top, "sink", "{kafka: {brokers: […]}}")
        .and_then(|node| sink::read(reader, node, &name, overrides, &steps));
    let on_bad_record = [("halt", OnBadRecord::Halt), ("dead-letter", OnBadRecord::DeadLetter)];
    let on_large = [("halt", OnLargeTransaction::Halt), ("split", OnLargeTransaction::Split)];
    let policy = Policy {
        on_bad_record: reader.choice(top.get("on_bad_record"), &on_bad_record).unwrap_or_default(),
        on_large_transaction: reader
            .choice(top.get("on_large_transaction"), &on_large)
            .unwrap_or_default(),
    };
    let (mut layout, destination) = sink?;
    let source = source?;
    if let (Source::File(file), Some(node)) = (&source, top.get("sink"))
        && file.decode == waybill_file::Decode::None
        && layout.topic.is_none()
        && matches!(steps, Steps::None)
    {
        match destination {
            Destination::Kafka(_) => reader.problems.push(
                node.error("the lines of a file need a topic")
                    .fix("add `topic: NAME` to the sink, or `decode` to the source"),
            ),
            _ => layout.topic = Some(name.clone()),
        }
    }
    Some(Pipeline { name, source, script: steps.into_script(), layout, destination, policy })
}

fn checked_name(name: Located<String>) -> Result<String, Problem> {
    let text = &name.value;
    let is_legal = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if is_legal && text.len() <= LONGEST_NAME {
        return Ok(name.value);
    }
    Err(name.error("this cannot name a pipeline, because topics and the slot are named after it").fix(format!(
        "use up to {LONGEST_NAME} letters, digits, dots, underscores and hyphens, starting with a letter or digit"
    )))
}
