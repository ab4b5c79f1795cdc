//! The names of pipelines, vertices and instances, which become parts of names in the servers.

use waybill_core::{Diagnostic, Located};

use crate::key::{Key, key, keys};
use crate::reader::{Reader, Section};
use crate::types::Parsed;

const MAX_NAME_BYTES: usize = 100;

/// Stands in for a name that is missing or wrong, so that the rest of the file is still checked.
pub const UNNAMED: &str = "unnamed";

keys! {
    pub KEYS: "Pipeline name", "pipeline.md";
    /// Up to 100 letters, digits, `.`, `_` and `-`. The transactional id (`waybill.<name>`), the
    /// checkpoint topic, the lease and any slot (`waybill_<name>`) are named after it, so it must
    /// be unique in the Kafka cluster and on the database server.
    NAME: Key<String> = key("name", &Parsed("name", check_pipeline_name)).required("shop");
}

pub fn pipeline_name(reader: &mut Reader<'_>, section: &Section) -> String {
    reader.get(section, NAME).unwrap_or_else(|| UNNAMED.into())
}

/// Whether `text` can name a pipeline, a vertex or an instance.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        && text.len() <= MAX_NAME_BYTES
}

/// The fix for a name that [`is_name`] refuses.
pub fn name_rule() -> String {
    format!(
        "use up to {MAX_NAME_BYTES} letters, digits, dots, underscores and hyphens, \
         starting with a letter or digit"
    )
}

pub fn check_pipeline_name(name: Located<String>) -> Result<String, Diagnostic> {
    if is_name(&name.value) {
        return Ok(name.value);
    }
    Err(name
        .error("this cannot name a pipeline, because topics and the slot are named after it")
        .fix(name_rule()))
}
