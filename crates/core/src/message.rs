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
    /// A record's number among all of its pipeline's, and a mark of that pipeline.
    pub const ORDER: &str = "waybill.order";
    /// A row's operation, and the id of its table's shape.
    pub const ROW: &str = "waybill.row";
    /// Marks a record that was read where others around it are gone.
    pub const CATCH_UP: &str = "waybill.catch-up";
    pub const REPAIR: &str = "waybill.repair";
    pub fn new(key: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), value: Some(value.into()) }
    }

    /// The header for a snapshot row that may have been delivered before.
    pub fn repeat() -> Self {
        Self::new("waybill.repeat", "true")
    }

    /// Whether `key` starts with `waybill.`, in any letter case.
    pub fn is_reserved(key: &str) -> bool {
        const OWN: &str = "waybill.";
        key.get(..OWN.len()).is_some_and(|start| start.eq_ignore_ascii_case(OWN))
    }

    /// Bytes of memory held.
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.key.len() + self.value.as_ref().map_or(0, Vec::len)
    }
}

/// A record whose key and value are opaque bytes.
#[derive(Debug, Clone, Default)]
pub struct Message {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// Event time, in microseconds since 1970.
    pub time: i64,
    /// The headers that the source read. No step changes them.
    pub headers: Vec<Header>,
    pub location: Option<RecordLocation>,
    pub extensions: Option<Box<Extensions>>,
}

/// User metadata: named groups of named values.
pub type Metadata = BTreeMap<String, BTreeMap<String, Vec<u8>>>;

/// Rarely used fields, boxed to keep a message small.
#[derive(Debug, Clone, Default)]
pub struct Extensions {
    /// The parts of the key, if it has several.
    pub keys: Vec<String>,
    /// The tags that the last function set, which the conditions on its edges test.
    pub tags: Vec<String>,
    /// User metadata, which functions can read and replace.
    pub metadata: Metadata,
    /// Present if the message was encoded from a row change.
    pub routing: Option<Routing>,
}

/// The destination that an encoder chose for a row change's message.
#[derive(Debug, Clone)]
pub struct Routing {
    /// Empty if the sink is to choose.
    pub topic: String,
    pub partition: Option<i32>,
    /// The source transaction, or `None` for a snapshot row.
    pub transaction: Option<Arc<Transaction>>,
}

impl Message {
    /// The group of user metadata in which a function sets `topic` and `partition`.
    pub const ROUTE: &str = "waybill";
    /// The group of user metadata that holds outgoing headers.
    pub const HEADERS: &str = "waybill.headers";

    /// Sets the key to `keys` joined by colons, and keeps the parts if there are several.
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

    /// The headers that functions have added, except any that [`Message::can_add_header`] forbids.
    pub fn added_headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let added = self.metadata(Self::HEADERS).into_iter().flatten();
        added.filter(|(key, _)| self.can_add_header(key)).map(|(key, value)| (&**key, &**value))
    }

    /// Whether a function may add a header named `key`. Most consumers take the last header of a
    /// name, so a function must not repeat one of the source's or waybill's.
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
