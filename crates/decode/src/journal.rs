//! Parses the lines of a journal, which holds one JSON object per change or commit.
//!
//! A line is read twice: [`Head::parse`] finds its transaction, and [`record`] decodes its change
//! once that transaction has committed.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value as Json;
use waybill_core::calendar::ParsedDateTime;
use waybill_core::{
    Author, Error, Op, Record, RecordLocation, Result, SnapshotMark, Transaction, Values,
};

use crate::cells::{Object, not_a};
use crate::tables::{TableIdentity, Tables, keep_images};

const FIELDS: [&str; 14] = [
    "op",
    "txn",
    "schema",
    "table",
    "key",
    "before",
    "after",
    "before_raw",
    "after_raw",
    "key_raw",
    "time",
    "user",
    "job",
    "program",
];
const MAX_TXN_BYTES: usize = 256;
const MAX_WARNINGS: usize = 16;

/// What the first pass learns from a line: enough to group lines into transactions.
pub struct Head {
    /// The name of the line's transaction, if the line gives one.
    pub txn: Option<String>,
    /// The transaction's time and author, if the line ends a transaction.
    pub commit: Option<TransactionInfo>,
    /// Why the line is bad, if the first pass can tell.
    pub fault: Option<Error>,
}

impl Head {
    /// Parses a line, salvaging what it can from a bad one. `unknown` holds the unknown field names
    /// that have already caused a warning.
    pub fn parse(line: &[u8], unknown: &mut HashSet<String>) -> Self {
        Self::parse_whole(line, unknown).unwrap_or_else(|fault| {
            let text = String::from_utf8_lossy(line);
            let op = salvage(&text, "op").unwrap_or_default().to_ascii_lowercase();
            let commit = ["commit", "rollback"].contains(&&*op).then(TransactionInfo::default);
            Self { txn: salvage(&text, "txn"), commit, fault: Some(fault) }
        })
    }

    fn parse_whole(line: &[u8], unknown: &mut HashSet<String>) -> Result<Self> {
        let object = Object::parse(crate::text(line)?)?;
        for (name, _) in &object.0 {
            let is_known = FIELDS.iter().any(|field| field.eq_ignore_ascii_case(name));
            if !is_known && unknown.len() < MAX_WARNINGS && unknown.insert(name.to_string()) {
                tracing::warn!(
                    "the journal's field {name:.64?} is not one that waybill knows, and is ignored"
                );
            }
        }
        let txn = match object.member::<u64>("txn", "") {
            Ok(number) => number.map(|number| number.to_string()),
            Err(_) => object.text("txn")?.map(String::from),
        };
        if txn.as_ref().is_some_and(|txn| txn.len() > MAX_TXN_BYTES) {
            return Err(not_a("txn", "text of up to 256 bytes"));
        }
        // Any other problem with `op` is reported by the second pass.
        let op = object.text("op").ok().flatten().unwrap_or_default();
        if op.eq_ignore_ascii_case("rollback") {
            return Err(Error::bad_record(
                "it is a rollback, and a journal holds only committed transactions",
            )
            .fix("remove it, and the lines of its transaction"));
        }
        let is_commit = op.eq_ignore_ascii_case("commit");
        let commit = is_commit.then(|| TransactionInfo::of(&object)).transpose()?;
        Ok(Self { txn, commit, fault: None })
    }
}

/// Extracts a field's value from a damaged line, if the value is complete.
fn salvage(line: &str, field: &str) -> Option<String> {
    let label = format!("\"{field}\"");
    let after = &line[line.to_ascii_lowercase().find(&label)? + label.len()..];
    let json = after.trim_start().strip_prefix(':')?;
    let mut values = serde_json::Deserializer::from_str(json).into_iter();
    match values.next()?.ok()? {
        Json::String(text) if text.len() <= MAX_TXN_BYTES => Some(text),
        Json::Number(number) if values.byte_offset() < json.len() => Some(number.to_string()),
        _ => None,
    }
}

/// Whether a bad line that names no transaction could be the first change of the next one.
pub fn may_be_a_change(line: &[u8]) -> bool {
    let text = String::from_utf8_lossy(line).to_ascii_lowercase();
    FIELDS.iter().any(|field| text.contains(&format!("\"{field}\"")))
}

/// Makes a bad record of a valid line whose transaction has a bad line, because a transaction is
/// delivered whole or not at all.
pub fn withheld(
    line: &[u8],
    location: RecordLocation,
    transaction: &Arc<Transaction>,
    bad_line: &RecordLocation,
) -> Record {
    let reason = Error::bad_record(format!("its transaction is not whole without {bad_line}"));
    Record::bad(location, reason, line, Some(transaction.clone()))
}

/// A transaction's time and author. Those on a change's line override those on the commit line.
#[derive(Default, PartialEq)]
pub struct TransactionInfo {
    time: Option<i64>,
    author: Author,
}

impl TransactionInfo {
    fn of(object: &Object<'_>) -> Result<Self> {
        let time = match object.member::<i64>("time", "") {
            Ok(millis) => millis.map(|millis| millis.checked_mul(1000)),
            Err(_) => object.text("time")?.map(|text| ParsedDateTime::parse(&text)?.epoch_micros()),
        };
        let in_range = |micros: &i64| (0..ParsedDateTime::YEAR_10000_MICROS).contains(micros);
        let invalid = || {
            not_a("time", "a time from 1970 to 9999")
                .fix("write ISO 8601, or milliseconds since 1970")
        };
        let text = |name| object.text(name).map(|text| text.map(String::from));
        Ok(Self {
            time: time.map(|time| time.filter(in_range).ok_or_else(invalid)).transpose()?,
            author: Author { user: text("user")?, job: text("job")?, program: text("program")? },
        })
    }

    /// Overrides the time and author of `transaction` with the fields that are set here.
    pub fn apply(self, transaction: Transaction) -> Transaction {
        let (own, inherited) = (self.author, transaction.author);
        let author = Author {
            user: own.user.or(inherited.user),
            job: own.job.or(inherited.job),
            program: own.program.or(inherited.program),
        };
        Transaction { time: self.time.unwrap_or(transaction.time), author, ..transaction }
    }
}

/// Decodes a line into a change, or into a bad record if that fails.
pub fn record(
    line: &[u8],
    location: RecordLocation,
    transaction: &Arc<Transaction>,
    ordinal: u64,
    tables: &mut Tables,
    values: &mut Values,
) -> Record {
    let mut change = |location| {
        let object = Object::parse(crate::text(line)?)?;
        let required = |name| {
            object.text(name)?.ok_or_else(|| Error::bad_record(format!("it has no field `{name}`")))
        };
        let op = match required("op")?.to_ascii_lowercase().as_str() {
            "insert" => Op::Insert,
            "update" => Op::Update,
            "delete" => Op::Delete,
            "read" => Op::Read(SnapshotMark::Within),
            "commit" => return Err(Error::bad_record("it is a commit with no field `txn`")),
            _ => return Err(not_a("op", "insert, update, delete, read or commit")),
        };
        let schema = object.text("schema")?.unwrap_or_default();
        let table = required("table")?;
        let key: Vec<String> = object.member("key", "a list of names")?.unwrap_or_default();
        let name = TableIdentity { schema: &schema, table: &table, key: &key };

        let cells = |name| object.object(name)?.map(Object::into_cells).transpose();
        let images = match (
            [cells("before")?, cells("after")?],
            [object.bytes("before_raw")?, object.bytes("after_raw")?],
        ) {
            (objects, [None, None]) => {
                tables.of_objects(&name, keep_images(op, objects)?, values)?
            }
            ([None, None], raw) => tables.of_bytes(
                &name,
                keep_images(op, raw)?,
                object.bytes("key_raw")?.as_deref(),
                values,
            )?,
            _ => return Err(Error::bad_record("it has images both as objects and as bytes")),
        };
        let transaction = match TransactionInfo::of(&object)? {
            own if own == TransactionInfo::default() => transaction.clone(),
            own => Arc::new(own.apply(Transaction::clone(transaction))),
        };
        Ok(images.into_change(op, transaction, ordinal, location))
    };
    change(location.clone())
        .unwrap_or_else(|error| Record::bad(location, error, line, Some(transaction.clone())))
}
