//! What the user asks of the source, and the names that follow from it.

use waybill_core::{Located, TablePattern};
use waybill_database::{CaptureOptions, SnapshotMode, fingerprint};

use crate::Url;

/// PostgreSQL's limit for a name, less room for the longest suffix added to a slot's.
const MAX_STEM_BYTES: usize = 63 - "_inserts".len();

#[derive(Clone)]
pub struct Settings {
    pub options: CaptureOptions,
    pub url: Url,
    /// None means every table.
    pub tables: Option<Vec<Located<TablePattern>>>,
    pub insert_only: Vec<Located<TablePattern>>,
    /// The user's own, which waybill reads and never changes.
    pub publication: Option<String>,
    pub slot: Option<String>,

    /// Patterns of the topics that `waybill.send` may write to. With none, its messages are not read.
    pub message_topics: Vec<String>,
}

impl Settings {
    pub(crate) fn slot_name(&self) -> String {
        self.slot.clone().unwrap_or_else(|| {
            let name = self.options.pipeline.to_lowercase();
            shorten(format!("waybill_{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")))
        })
    }

    /// The name of waybill's own publication. A slot of the user's naming keeps the prefix off
    /// itself, but not off its publication.
    pub(crate) fn publication_stem(&self) -> String {
        let slot = self.slot_name();
        if self.slot.is_some() { shorten(format!("waybill_{slot}")) } else { slot }
    }

    /// Pipelines that would share a slot share a lease.
    pub(crate) fn lease_key(&self) -> i64 {
        fingerprint(&format!("waybill {}", self.slot_name())) as i64
    }

    pub(crate) fn streams(&self) -> bool {
        self.options.snapshot != SnapshotMode::Only
    }

    pub(crate) fn manages_publications(&self) -> bool {
        self.streams() && self.publication.is_none()
    }

    pub(crate) fn is_in_scope(&self, oid: u32) -> bool {
        self.options.only_tables.as_ref().is_none_or(|ids| ids.contains(&oid.into()))
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &Located<TablePattern>> {
        self.tables.iter().flatten().chain(&self.insert_only)
    }

    pub(crate) fn selects(&self, schema: &str, table: &str) -> bool {
        self.tables.is_none() || self.patterns().any(|pattern| pattern.value.matches(schema, table))
    }
}

fn shorten(name: String) -> String {
    if name.len() <= MAX_STEM_BYTES {
        return name;
    }
    format!("{}_{:08x}", &name[..MAX_STEM_BYTES - 9], fingerprint(&name) as u32)
}
