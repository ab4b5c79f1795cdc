//! A record, reduced to its key and a digest of each column.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::value::RawValue;
use waybill_core::Result;
use waybill_format::Format;
use waybill_format::avro::{AvroToJson, legal_name};

/// Stands in for the digest of a null.
pub const NULL: u64 = 0;
/// Stands in for the digest of a value that the record leaves out as unchanged.
pub const UNCHANGED: u64 = 1;

/// The digests of a column's name and of its value.
pub type Column = [u64; 2];

pub struct Row {
    /// The topic, a space and the key.
    pub key: Vec<u8>,
    /// The columns, sorted by the digests of their names. None for a deleted row.
    pub columns: Option<Vec<Column>>,
}

pub struct RowReader {
    pub format: Format,
    pub avro_to_json: AvroToJson,
}

pub fn digest(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    bytes.hash(&mut hasher);
    hasher.finish().max(UNCHANGED + 1)
}

/// The digests that a column's name can have in a record.
pub fn names_of(name: &str) -> [(u64, String); 2] {
    [legal_name(name), name.into()].map(|written| (digest(written.as_bytes()), name.into()))
}

fn members(json: &[u8]) -> Option<BTreeMap<Cow<'_, str>, &RawValue>> {
    serde_json::from_slice(json).ok()
}

fn member<'a>(json: &'a [u8], name: &str) -> Option<&'a [u8]> {
    members(json)?.get(name).map(|value| value.get().as_bytes())
}

impl RowReader {
    /// Reads a record's key and value. Returns None if it has no key.
    pub fn read(
        &mut self,
        topic: &str,
        data: [Option<&[u8]>; 2],
        headers: &[(&str, Option<&[u8]>)],
    ) -> Result<Option<Row>> {
        let shown = if self.format.is_avro() {
            self.avro_to_json.convert(data, headers)?
        } else {
            [None, None]
        };
        let has_schemas = self.format.debezium().is_some_and(|options| options.schemas);
        let [key, value] = [0, 1].map(|part| {
            shown[part]
                .as_deref()
                .or(data[part])
                .map(|json| has_schemas.then(|| member(json, "payload")).flatten().unwrap_or(json))
        });
        let value = value
            .map(|json| self.format.debezium().and_then(|_| member(json, "after")).unwrap_or(json))
            .filter(|json| *json != b"null");
        let unchanged = headers
            .iter()
            .find(|(name, _)| *name == "waybill.unchanged")
            .and_then(|(_, names)| str::from_utf8((*names)?).ok());
        let columns = value.map(|json| {
            // A value that is not an object has no columns, so it matches no row.
            let members = members(json).unwrap_or_default().into_iter();
            let mut columns = BTreeMap::from_iter(members.map(|(name, value)| {
                (
                    digest(name.as_bytes()),
                    if value.get() == "null" { NULL } else { digest(value.get().as_bytes()) },
                )
            }));
            columns.extend(
                unchanged
                    .into_iter()
                    .flat_map(|names| names.split(','))
                    .flat_map(names_of)
                    .map(|(name, _)| (name, UNCHANGED)),
            );
            columns.into_iter().map(<[u64; 2]>::from).collect()
        });
        Ok(key.map(|key| Row { key: [topic.as_bytes(), b" ", key].concat(), columns }))
    }
}
