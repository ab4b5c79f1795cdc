//! Kubernetes' secrets and config maps, as files `<name>/<key>` in a folder.

use std::path::PathBuf;

use waybill_core::text_file::{self, Otherwise};
use waybill_core::{Diagnostic, Located};

use super::Overrides;
use super::reader::{Reader, Section};
use super::yaml::Node;

const DEFAULT_FOLDER: &str = "/var/numaflow/secrets";

/// The value that `{name, key}` refers to.
pub fn value(
    reader: &mut Reader<'_>,
    node: &Node,
    overrides: &Overrides,
) -> Option<Located<String>> {
    let section = reader.section(&node.span, node, &["name", "key", "optional"]);
    let key = file_name(reader, &section, "key");
    let path = folder(reader, &section, overrides)?.join(key?);
    if reader.boolean(section.get("optional")) == Some(true) && !path.exists() {
        return None;
    }
    read(reader, node, path).map(|text| node.with(text))
}

/// Every key of the secret that `{name}` refers to.
pub fn all(
    reader: &mut Reader<'_>,
    node: &Node,
    overrides: &Overrides,
) -> Option<Vec<(String, String)>> {
    let section = reader.section(&node.span, node, &["name", "optional"]);
    let folder = folder(reader, &section, overrides)?;
    if reader.boolean(section.get("optional")) == Some(true) && !folder.exists() {
        return None;
    }
    let listed = std::fs::read_dir(&folder).map_err(|error| {
        absent(node, Diagnostic::error(format!("{} cannot be read: {error}", folder.display())))
    });
    let paths =
        reader.note(listed)?.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
    paths
        .map(|path| Some((path.file_name()?.to_string_lossy().into(), read(reader, node, path)?)))
        .collect()
}

fn folder(reader: &mut Reader<'_>, section: &Section, overrides: &Overrides) -> Option<PathBuf> {
    Some(
        overrides
            .secrets
            .clone()
            .unwrap_or(DEFAULT_FOLDER.into())
            .join(file_name(reader, section, "name")?),
    )
}

fn file_name(reader: &mut Reader<'_>, section: &Section, key: &str) -> Option<String> {
    let name = reader.required(section, key, "NAME").and_then(|node| reader.text(node))?;
    if name.value.contains('/') || matches!(&*name.value, "" | "." | "..") {
        reader.diagnostics.push(name.error("this must be the name of one file or folder"));
        return None;
    }
    Some(name.value)
}

fn read(reader: &mut Reader<'_>, node: &Node, path: PathBuf) -> Option<String> {
    let file = text_file::read(&path, Otherwise::Refuse, text_file::SETTINGS_MIB)
        .map_err(|diagnostic| absent(node, diagnostic));
    Some(reader.note(file)?.text.trim().into())
}

fn absent(node: &Node, diagnostic: Diagnostic) -> Diagnostic {
    diagnostic
        .at(&node.span)
        .fix("keep each secret in a file DIR/<name>/<key>, and pass --secrets DIR")
}
