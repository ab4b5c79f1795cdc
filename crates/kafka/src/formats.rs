//! Remembers each topic's format, so that a configuration change cannot mix two formats in a topic.

use std::collections::BTreeMap;

use waybill_core::{Diagnostic, Result};

/// The name of the state entry whose value is a JSON object that maps topics to lists of formats.
/// This is stored data: every later release must read it.
pub const FORMATS_ENTRY: &str = "formats";

/// The format that the pipeline is configured to write to a topic.
#[derive(Clone)]
pub struct TopicFormat {
    /// A topic's name, or the pattern for topics that are named after tables.
    pub topics: String,
    pub format: String,
    /// The sink has `format_change: allow`.
    pub may_change: bool,
}

/// Returns the state entry's new value, or `None` if the stored value is current. Fails if a
/// topic's format has changed and the change is not allowed.
pub fn reconcile(stored: Option<&[u8]>, wanted: &[TopicFormat]) -> Result<Option<Vec<u8>>> {
    let stored: BTreeMap<String, Vec<String>> =
        stored.and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default();
    let mut formats = stored.clone();
    formats.retain(|topics, _| wanted.iter().all(|it| it.topics != *topics));
    for TopicFormat { topics, format, may_change } in wanted {
        if let Some(earlier) = stored.get(topics).filter(|earlier| !earlier.contains(format))
            && !may_change
        {
            let diagnostic = Diagnostic::error(format!(
                "the records in `{topics}` are in format {}, and the file now has {format}",
                earlier.join(" and ")
            ));
            return Err(diagnostic.fix(
                "change it back, or choose other topics; or, if consumers can read both formats, \
                 set `format_change: allow` on the sink",
            ).into());
        }
        formats.entry(topics.clone()).or_default().push(format.clone());
    }
    Ok((formats != stored).then(|| serde_json::json!(formats).to_string().into()))
}
