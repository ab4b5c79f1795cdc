//! Kubernetes' secrets and config maps, as files `<name>/<key>` in a folder.

use std::path::{Path, PathBuf};

use waybill_core::text_file::{self, NonUtf8};
use waybill_core::{Diagnostic, Located, Span};

use crate::context::Overrides;
use crate::key::{Defaulted, Key, key, keys};
use crate::reader::{Reader, Section};
use crate::types::{Boolean, Object, Parsed};

const DEFAULT_FOLDER: &str = "/var/numaflow/secrets";
const FILE_NAME: Parsed<String> = Parsed("name", check_file_name);

/// A reference to one value of a secret.
pub const SECRET: Object = Object(&VALUE_KEYS);
/// A reference to all values of a secret.
pub const WHOLE_SECRET: Object = Object(&SECRET_KEYS);

keys! {
    VALUE_KEYS: "Value of a secret", "graphs.md", and SECRET_KEYS;
    /// The value's key, which is the name of a file in the secret's folder.
    KEY: Key<String> = key("key", &FILE_NAME).required("NAME");
}

keys! {
    SECRET_KEYS: "Secret", "graphs.md";
    /// The name of a secret or config map, which is a folder in the folder of `--secrets`.
    NAME: Key<String> = key("name", &FILE_NAME).required("NAME");
    /// Whether it may be missing.
    OPTIONAL: Defaulted<bool> = key("optional", &Boolean).default("false");
}

/// The value that a key of type [`SECRET`] refers to.
pub fn value(
    reader: &mut Reader<'_>,
    section: &Section,
    key: Key<Section>,
    overrides: &Overrides,
) -> Option<Located<String>> {
    let reference = reader.get(section, key)?;
    resolve(reader, &reference, overrides)
}

/// The value that a [`SECRET`] refers to.
pub fn resolve(
    reader: &mut Reader<'_>,
    reference: &Section,
    overrides: &Overrides,
) -> Option<Located<String>> {
    let key = reader.get(reference, KEY);
    let path = folder(reader, reference, overrides)?.join(key?);
    if reader.value(reference, OPTIONAL) && !path.exists() {
        return None;
    }
    let span = reference.span.clone();
    Some(Located { value: read(reader, &span, &path)?, span })
}

/// Every key and value that a [`WHOLE_SECRET`] refers to.
pub fn resolve_all(
    reader: &mut Reader<'_>,
    reference: &Section,
    overrides: &Overrides,
) -> Option<Vec<(String, String)>> {
    let folder = folder(reader, reference, overrides)?;
    if reader.value(reference, OPTIONAL) && !folder.exists() {
        return None;
    }
    let span = &reference.span;
    let listed = std::fs::read_dir(&folder).map_err(|error| {
        with_fix(span, Diagnostic::error(format!("{} cannot be read: {error}", folder.display())))
    });
    let paths =
        reader.note(listed)?.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
    paths
        .map(|path| Some((path.file_name()?.to_string_lossy().into(), read(reader, span, &path)?)))
        .collect()
}

fn folder(reader: &mut Reader<'_>, reference: &Section, overrides: &Overrides) -> Option<PathBuf> {
    let root = overrides.secrets.as_deref().unwrap_or(Path::new(DEFAULT_FOLDER));
    Some(root.join(reader.get(reference, NAME)?))
}

fn check_file_name(name: Located<String>) -> Result<String, Diagnostic> {
    if name.value.contains('/') || matches!(&*name.value, "" | "." | "..") {
        return Err(name.error("this must be the name of one file or folder"));
    }
    Ok(name.value)
}

fn read(reader: &mut Reader<'_>, span: &Span, path: &Path) -> Option<String> {
    let file = text_file::read(path, NonUtf8::Refuse, text_file::SETTINGS_MIB);
    Some(reader.note(file.map_err(|diagnostic| with_fix(span, diagnostic)))?.text.trim().into())
}

fn with_fix(span: &Span, diagnostic: Diagnostic) -> Diagnostic {
    diagnostic.at(span).fix("keep each secret in a file DIR/<name>/<key>, and pass --secrets DIR")
}
