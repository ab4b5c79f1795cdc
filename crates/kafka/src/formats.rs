//! The format that each topic was written in, so that a change cannot mix two shapes in one.

use std::collections::BTreeMap;

use waybill_core::{Diagnostic, Result};

/// The memo's value is a JSON object of formats by topics. Every later release must read it.
pub const FORMATS_ENTRY: &str = "formats";

#[derive(Clone)]
pub struct TopicFormat {
    /// A topic's name, or a pattern for those that are named after tables.
    pub topics: String,
    pub format: String,
    pub may_change: bool,
}

/// The memo's new value, if it has one. Fails if a format has changed, and may not.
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
                "change it back, or choose other topics; or, if consumers can read both formats, set \
                 `format_change: allow` on the sink",
            ).into());
        }
        formats.entry(topics.clone()).or_default().push(format.clone());
    }
    Ok((formats != stored).then(|| serde_json::json!(formats).to_string().into()))
}
