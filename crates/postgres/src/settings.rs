//! The source's settings, and the names of the database objects that follow from them.

use waybill_core::{Located, TablePattern};
use waybill_database::{CaptureOptions, SnapshotMode, fingerprint};

use crate::Url;

/// PostgreSQL's limit for a name, less room for the longest suffix that waybill adds.
const MAX_STEM_BYTES: usize = 63 - "_inserts".len();

/// The settings of a `postgres` source.
#[derive(Clone)]
pub struct Settings {
    pub options: CaptureOptions,
    pub url: Url,
    /// The tables to capture. None means every table.
    pub tables: Option<Vec<Located<TablePattern>>>,
    /// The tables whose updates and deletes are not captured, so they need no replica identity.
    pub insert_only: Vec<Located<TablePattern>>,
    /// The user's own publication, which waybill reads and never changes.
    pub publication: Option<String>,
    /// The slot's name. With None, it is derived from the pipeline's name.
    pub slot: Option<String>,
    /// Patterns of the topics that `waybill.send` may write to. If there are none, its messages are
    /// not read.
    pub message_topics: Vec<String>,
    /// Whether a large value that an update left out of the log is read from its table.
    pub fetches_large_values: bool,
}

impl Settings {
    pub(crate) fn slot_name(&self) -> String {
        self.slot.clone().unwrap_or_else(|| {
            let name = self.options.pipeline.to_lowercase();
            shorten(format!("waybill_{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")))
        })
    }

    /// The name of waybill's own publication. It starts with `waybill_` even if the user named the
    /// slot.
    pub(crate) fn publication_stem(&self) -> String {
        let slot = self.slot_name();
        if self.slot.is_some() { shorten(format!("waybill_{slot}")) } else { slot }
    }

    /// The advisory lock's key. Pipelines that would share a slot share a lease.
    pub(crate) fn lease_key(&self) -> i64 {
        fingerprint(&format!("waybill {}", self.slot_name())) as i64
    }

    /// Whether the source reads the log, and not only a snapshot.
    pub(crate) fn streams(&self) -> bool {
        self.options.snapshot != SnapshotMode::Only
    }

    /// Whether waybill creates and maintains its own publications.
    pub(crate) fn manages_publications(&self) -> bool {
        self.streams() && self.publication.is_none()
    }

    /// Whether [`CaptureOptions::only_tables`] allows the table.
    pub(crate) fn is_in_scope(&self, oid: u32) -> bool {
        self.options.only_tables.as_ref().is_none_or(|ids| ids.contains(&oid.into()))
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &Located<TablePattern>> {
        self.tables.iter().flatten().chain(&self.insert_only)
    }

    /// Whether the settings select a table of this name.
    pub(crate) fn selects(&self, schema: &str, table: &str) -> bool {
        (self.tables.is_none()
            || self.patterns().any(|pattern| pattern.value.matches(schema, table)))
            && !self.options.excludes(schema, table)
    }
}

/// Cuts a name that is too long, and appends a hash to keep it distinct.
fn shorten(name: String) -> String {
    if name.len() <= MAX_STEM_BYTES {
        return name;
    }
    format!("{}_{:08x}", &name[..MAX_STEM_BYTES - 9], fingerprint(&name) as u32)
}
