//! The messages of `pgoutput`, protocol version 1: committed transactions only, in commit order.
//!
//! Later versions stream a transaction ahead of its commit, and then a message from a rolled-back
//! savepoint cannot be told from a committed one.

use waybill_core::calendar::MICROS_PER_DAY;

use crate::lsn::Lsn;
use crate::wire::{Bytes, Encoding};

/// PostgreSQL counts time from 2000-01-01.
pub const EPOCH_MICROS: i64 = 10_957 * MICROS_PER_DAY;

#[derive(Debug)]
pub enum Message<'a> {
    Begin {
        commit_lsn: Lsn,
        time: i64,
        xid: u32,
    },
    Commit {
        end_lsn: Lsn,
    },
    Origin {
        lsn: Lsn,
        name: String,
    },
    Relation(Relation),
    /// Names a column's type, or for a domain its base type.
    Type {
        oid: u32,
        /// The name is in `pg_catalog`.
        is_built_in: bool,
        name: String,
    },
    /// An insert has no `old`, and a delete no `new`. An update has `old` only if the table logs
    /// whole rows, or if its key changed or is stored out of line.
    Row {
        relation: u32,
        old: Option<Tuple<'a>>,
        new: Option<Tuple<'a>>,
        is_update: bool,
    },
    Truncate {
        relations: Vec<u32>,
    },
    /// From `pg_logical_emit_message`. One that is not transactional comes between transactions.
    Emitted {
        end_lsn: Lsn,
        prefix: &'a [u8],
        content: &'a [u8],
    },
}

impl Message<'_> {
    /// Whether this starts something that a snapshot at `position` does not hold.
    pub fn is_past(&self, position: Lsn) -> bool {
        match *self {
            Self::Begin { commit_lsn, .. } => commit_lsn >= position,
            Self::Emitted { end_lsn, .. } => end_lsn > position,
            _ => false,
        }
    }
}

/// A table as it was at this point of the log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relation {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// `REPLICA IDENTITY FULL`.
    pub logs_whole_rows: bool,
    pub columns: Vec<Attribute>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attribute {
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    pub in_identity: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Datum<'a> {
    Null,
    Unchanged,
    Text(&'a [u8]),
}

#[derive(Debug, Clone, Copy)]
pub struct Tuple<'a> {
    /// Only the replica identity was logged, and the other columns are filled with nulls.
    pub key_only: bool,
    pub width: usize,
    data: Bytes<'a>,
}

impl<'a> Tuple<'a> {
    fn parse(bytes: &mut Bytes<'a>, kinds: &[u8]) -> Option<Self> {
        let kind = bytes.u8().filter(|kind| kinds.contains(kind))?;
        let width = bytes.u16_be()?.into();
        let start = bytes.0;
        (0..width).try_for_each(|_| datum(bytes).map(drop))?;
        Some(Self {
            key_only: kind == b'K',
            width,
            data: Bytes(&start[..start.len() - bytes.0.len()]),
        })
    }

    /// Checks a datum's bytes. The lengths between short values are ASCII, so one check mostly does for all.
    pub fn utf8_validator(self) -> impl Fn(&'a [u8]) -> Option<&'a str> {
        let all = self.data.0;
        let valid = all
            .get(..all.len().min(1024))
            .and_then(|start| str::from_utf8(start).ok())
            .unwrap_or_default();
        move |datum| {
            let start = datum.as_ptr().addr().wrapping_sub(all.as_ptr().addr());
            valid
                .get(start..start.saturating_add(datum.len()))
                .or_else(|| str::from_utf8(datum).ok())
        }
    }

    pub fn data(mut self) -> impl Iterator<Item = Datum<'a>> {
        std::iter::from_fn(move || datum(&mut self.data))
    }
}

#[inline]
fn datum<'a>(bytes: &mut Bytes<'a>) -> Option<Datum<'a>> {
    match bytes.u8()? {
        b'n' => Some(Datum::Null),
        b'u' => Some(Datum::Unchanged),
        b't' => {
            let length = bytes.u32_be()?;
            bytes.take(length as usize).map(Datum::Text)
        }
        _ => None,
    }
}

/// Nothing, if the message is of an unknown kind or malformed.
pub fn parse(message: &[u8], encoding: Encoding) -> Option<Message<'_>> {
    let bytes = &mut Bytes(message);
    let message = match bytes.u8()? {
        b'B' => Message::Begin {
            commit_lsn: Lsn(bytes.u64_be()?),
            time: time(bytes)?,
            xid: bytes.u32_be()?,
        },
        b'C' => {
            let (_flags, _commit_lsn, end_lsn, _time) =
                (bytes.u8()?, bytes.u64_be()?, bytes.u64_be()?, bytes.u64_be()?);
            Message::Commit { end_lsn: Lsn(end_lsn) }
        }
        b'O' => Message::Origin { lsn: Lsn(bytes.u64_be()?), name: name(bytes, encoding)? },
        b'R' => Message::Relation(relation(bytes, encoding)?),
        b'Y' => Message::Type {
            oid: bytes.u32_be()?,
            is_built_in: bytes.c_bytes()?.is_empty(),
            name: name(bytes, encoding)?,
        },
        kind @ (b'I' | b'U' | b'D') => {
            let relation = bytes.u32_be()?;
            let has_old = kind == b'D' || (kind == b'U' && bytes.0.first() != Some(&b'N'));
            let old = if has_old { Some(Tuple::parse(bytes, b"KO")?) } else { None };
            let new = if kind == b'D' { None } else { Some(Tuple::parse(bytes, b"N")?) };
            Message::Row { relation, old, new, is_update: kind == b'U' }
        }
        b'M' => {
            let (_flags, end_lsn) = (bytes.u8()?, Lsn(bytes.u64_be()?));
            let (prefix, length) = (bytes.c_bytes()?, bytes.u32_be()?);
            Message::Emitted { end_lsn, prefix, content: bytes.take(length as usize)? }
        }
        b'T' => {
            let (count, _options) = (bytes.u32_be()?, bytes.u8()?);
            Message::Truncate {
                relations: (0..count).map(|_| bytes.u32_be()).collect::<Option<_>>()?,
            }
        }
        _ => return None,
    };
    bytes.0.is_empty().then_some(message)
}

/// In microseconds since 1970.
pub fn time(bytes: &mut Bytes<'_>) -> Option<i64> {
    Some((bytes.u64_be()? as i64).saturating_add(EPOCH_MICROS))
}

/// A name that is not text reads as it does in the catalog's answers.
fn name(bytes: &mut Bytes<'_>, encoding: Encoding) -> Option<String> {
    let name = bytes.c_bytes()?;
    Some(encoding.decode(name).unwrap_or_else(|| String::from_utf8_lossy(name)).into())
}

fn relation(bytes: &mut Bytes<'_>, encoding: Encoding) -> Option<Relation> {
    let (oid, schema, table) = (bytes.u32_be()?, name(bytes, encoding)?, name(bytes, encoding)?);
    let logs_whole_rows = bytes.u8()? == b'f';
    let columns = (0..bytes.u16_be()?).map(|_| {
        Some(Attribute {
            in_identity: bytes.u8()? & 1 == 1,
            name: name(bytes, encoding)?,
            type_oid: bytes.u32_be()?,
            modifier: bytes.i32_be()?,
        })
    });
    Some(Relation {
        oid,
        schema,
        name: table,
        logs_whole_rows,
        columns: columns.collect::<Option<_>>()?,
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn parse(message: &[u8]) -> Option<Message<'_>> {
        super::parse(message, Encoding::default())
    }

    proptest! {
        #[test]
        fn an_update_round_trips_and_its_truncations_are_rejected(
            cells in vec(proptest::option::of(vec(any::<u8>(), 0..5)), 0..5),
        ) {
            let mut tuple = (cells.len() as u16).to_be_bytes().to_vec();
            for cell in &cells {
                match cell {
                    None => tuple.push(b'u'),
                    Some(text) => tuple.extend([b"t", &(text.len() as u32).to_be_bytes()[..], text].concat()),
                }
            }
            let message = [b"U\0\0\0\x07K", &tuple[..], b"N", &tuple].concat();

            let Some(Message::Row { relation: 7, old: Some(old), new: Some(new), is_update: true }) = parse(&message) else {
                panic!("not read as an update");
            };
            let expected: Vec<_> = cells.iter().map(|c| c.as_deref().map_or(Datum::Unchanged, Datum::Text)).collect();
            prop_assert!(old.key_only && !new.key_only);
            prop_assert_eq!(&old.data().collect::<Vec<_>>(), &expected);
            prop_assert_eq!(&new.data().collect::<Vec<_>>(), &expected);
            for end in 0..message.len() {
                prop_assert!(parse(&message[..end]).is_none());
            }
        }

        #[test]
        fn random_bytes_are_rejected_or_parse_consistently(kind in "[BCORIUDTM]", noise in vec(prop_oneof![Just(0u8), Just(b'N'), any::<u8>()], 0..30)) {
            if let Some(Message::Row { new: Some(new), .. }) = parse(&[kind.as_bytes(), &noise].concat()) {
                prop_assert_eq!(new.data().count(), new.width);
            }
        }
    }
}
