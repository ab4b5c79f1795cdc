//! Messages, and what they pick up on the way through a graph.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{RecordLocation, Transaction};

/// Headers are ordered and may repeat. A value is bytes or null.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    pub key: String,
    pub value: Option<Vec<u8>>,
}

impl Header {
    pub fn new(key: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), value: Some(value.into()) }
    }

    /// Marks a snapshot's row that may have been delivered before.
    pub fn repeat() -> Self {
        Self::new("waybill.repeat", "true")
    }

    /// Whether the name could pass for one of waybill's own.
    pub fn is_reserved(key: &str) -> bool {
        const OWN: &str = "waybill.";
        key.get(..OWN.len()).is_some_and(|start| start.eq_ignore_ascii_case(OWN))
    }

    /// Bytes of memory held.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.key.len() + self.value.as_ref().map_or(0, Vec::len)
    }
}

/// Bytes that waybill does not look into.
#[derive(Debug, Clone, Default)]
pub struct Message {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// Event time, in microseconds since 1970.
    pub time: i64,
    /// The source's. No step changes them.
    pub headers: Vec<Header>,
    pub location: Option<RecordLocation>,
    pub extensions: Option<Box<Extensions>>,
}

/// User metadata: named groups of named values.
pub type Metadata = BTreeMap<String, BTreeMap<String, Vec<u8>>>;

/// What most messages lack.
#[derive(Debug, Clone, Default)]
pub struct Extensions {
    /// The parts of the key, if it has several.
    pub keys: Vec<String>,
    /// From the last function, for the conditions of its edges.
    pub tags: Vec<String>,
    pub metadata: Metadata,
    pub routing: Option<Routing>,
}

/// What an encoder decided for a message that tells a row change.
#[derive(Debug, Clone)]
pub struct Routing {
    pub topic: String,
    pub partition: Option<i32>,
    /// None for a snapshot's row.
    pub transaction: Option<Arc<Transaction>>,
}

impl Message {
    /// The group of user metadata in which a function sets `topic` and `partition`.
    pub const ROUTE: &str = "waybill";
    /// The group of user metadata that holds outgoing headers.
    pub const HEADERS: &str = "waybill.headers";

    /// The key becomes the parts, joined by colons.
    pub fn set_keys(&mut self, keys: Vec<String>) {
        self.key = (!keys.is_empty()).then(|| keys.join(":").into_bytes());
        if keys.len() > 1 {
            self.extensions.get_or_insert_default().keys = keys;
        } else if let Some(extensions) = &mut self.extensions {
            extensions.keys.clear();
        }
    }

    /// The parts of the key.
    pub fn keys(&self) -> impl Iterator<Item = &[u8]> {
        let parts = self.extensions.as_ref().map_or(&[][..], |extensions| &extensions.keys);
        let whole = if parts.is_empty() { self.key.as_deref() } else { None };
        parts.iter().map(String::as_bytes).chain(whole)
    }

    pub fn tags(&self) -> &[String] {
        self.extensions.as_ref().map_or(&[], |extensions| &extensions.tags)
    }

    pub fn routing(&self) -> Option<&Routing> {
        self.extensions.as_ref()?.routing.as_ref()
    }

    pub fn metadata(&self, group: &str) -> Option<&BTreeMap<String, Vec<u8>>> {
        self.extensions.as_ref()?.metadata.get(group)
    }

    /// The headers that functions have added, but for any that would hide another.
    pub fn added_headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let added = self.metadata(Self::HEADERS).into_iter().flatten();
        added.filter(|(key, _)| self.can_add_header(key)).map(|(key, value)| (&**key, &**value))
    }

    /// Consumers mostly take the last header of a name, so adding one would replace it.
    pub fn can_add_header(&self, key: &str) -> bool {
        !Header::is_reserved(key)
            && !self.headers.iter().any(|header| header.key.eq_ignore_ascii_case(key))
    }

    /// Bytes of key, value and headers.
    pub fn size(&self) -> usize {
        let length = |field: &Option<Vec<u8>>| field.as_ref().map_or(0, Vec::len);
        length(&self.key)
            + length(&self.value)
            + self.headers.iter().map(Header::size).sum::<usize>()
    }
}
