//! A row or a record, reduced to its key and a digest of each column.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use serde::Deserialize;
use serde_json::value::RawValue;

/// Stands in for the digest of a null.
pub const NULL: u64 = 0;
/// Stands in for the digest of a value that the record leaves out as unchanged.
pub const UNCHANGED: u64 = 1;

/// The digests of a column's name and of its value.
pub type Column = [u64; 2];

/// Where an [`Entry`] was seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    InTable,
    /// In a table that shares the topic, and is not being compared.
    InOtherTable,
    /// In the topic, before the tables were read.
    Earlier,
    /// In the topic, while or after the tables were read.
    Meanwhile,
}

/// Whose a record is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// A compared table's, by its topic's name or by its origin header.
    Own,
    /// It has no origin header, in a topic that others may write too.
    Unmarked,
    /// Another table's or pipeline's, by its origin header.
    Foreign,
}

pub struct Entry {
    pub seen: Seen,
    pub owner: Owner,
    /// The record has no key. `key` is then made from the whole row, and a row can have copies.
    pub is_keyless: bool,
    /// The topic, a space and the key as JSON.
    pub key: Vec<u8>,
    /// The [`KeyWatch::hash`](waybill_core::KeyWatch::hash) of the key's bytes. A key gets other
    /// bytes when its schema changes.
    pub raw_key: u64,
    /// For a row, its [`row_hash`](waybill_database::backfill::row_hash()). For a record, where it is.
    pub locator: u64,
    /// The columns, sorted by the digests of their names. None for a deleted row.
    pub columns: Option<Vec<Column>>,
}

pub fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value).max(UNCHANGED + 1)
}

/// A member's name, which is borrowed unless it has escapes.
#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

/// The columns of a row that is a JSON object, but for the `ignored` members. Anything else is one
/// column, with no name.
pub fn columns(
    json: &[u8],
    unchanged: &[String],
    ignored: &[String],
    note_name: &mut dyn FnMut(u64, &str),
) -> Vec<Column> {
    let Ok(members) = serde_json::from_slice::<BTreeMap<Name<'_>, &RawValue>>(json) else {
        return vec![[digest(""), digest(json)]];
    };
    let mut columns = Vec::with_capacity(members.len());
    for (Name(name), value) in members {
        if !unchanged.iter().chain(ignored).any(|other| *other == name) {
            let value = digest_of_value(value.get());
            let column = [digest(&*name), value];
            note_name(column[0], &name);
            columns.push(column);
        }
    }
    columns.extend(unchanged.iter().map(|name| [digest(&**name), UNCHANGED]));
    columns.sort_unstable();
    columns
}

/// A float has one digest with or without an exponent, since Java writes `1.2E7` for `12000000.0`.
fn digest_of_value(json: &str) -> u64 {
    let is_number = json.starts_with(|c: char| c == '-' || c.is_ascii_digit());
    if is_number
        && json.contains(['e', 'E'])
        && let Ok(float) = json.parse::<f64>()
    {
        let point = if float.fract() == 0.0 { ".0" } else { "" };
        return digest(&*format!("{float}{point}"));
    }
    if json == "null" { NULL } else { digest(json) }
}

pub fn value_of(columns: &[Column], name: u64) -> Option<u64> {
    columns.binary_search_by_key(&name, |column| column[0]).ok().map(|index| columns[index][1])
}
