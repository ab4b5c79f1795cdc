//! The pipeline file: from text to settings that have been checked.

mod files;
mod layout;
mod reader;
mod sink;
mod source;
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

use self::files::Otherwise;
use self::reader::Reader;
pub use self::sink::{Destination, is_broker};
use self::yaml::Yaml;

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
    pub source: waybill_postgres::Settings,
    pub layout: Layout,
    pub destination: Destination,
    pub policy: Policy,
}

/// The pipeline must not be run if an error was added to `problems`.
pub fn load(path: &Path, overrides: &Overrides, problems: &mut Vec<Problem>) -> Option<Pipeline> {
    let mut reader = Reader { problems, folder: path.parent().unwrap_or(path).into() };
    let file = reader.note(files::read(path, Otherwise::Refuse))?;
    read(&mut reader, &file, overrides)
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

    let source = reader
        .required(&top, "source", "{postgres: {url: …}}")
        .and_then(|node| source::read(reader, node, &name));
    if let Some(steps) = top
        .get("steps")
        .filter(|steps| !matches!(&*steps.value, Yaml::List(list) if list.is_empty()))
    {
        reader.problems.push(steps.error("this release runs no steps").fix("remove `steps`"));
    }
    let sink = reader
        .required(&top, "sink", "{kafka: {brokers: […]}}")
        .and_then(|node| sink::read(reader, node, &name, overrides));
    let on_bad_record = [("halt", OnBadRecord::Halt), ("dead-letter", OnBadRecord::DeadLetter)];
    let on_large = [("halt", OnLargeTransaction::Halt), ("split", OnLargeTransaction::Split)];
    let policy = Policy {
        on_bad_record: reader.choice(top.get("on_bad_record"), &on_bad_record).unwrap_or_default(),
        on_large_transaction: reader
            .choice(top.get("on_large_transaction"), &on_large)
            .unwrap_or_default(),
    };
    let (layout, destination) = sink?;
    Some(Pipeline { name, source: source?, layout, destination, policy })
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
