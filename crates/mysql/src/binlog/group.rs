//! From events to committed transactions.
//!
//! Being in the log does not mean being committed. Rows may be followed by `ROLLBACK TO`, by
//! `ROLLBACK`, or by `XA PREPARE` and a verdict in a later group. So rows are held until their commit.
//!
//! A prepared transaction's group counts as delivered like any other. To find its rows after a
//! restart the log is read from an earlier point, and of what was delivered only those are kept.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use waybill_core::{Error, Result};

use super::event::{self, Begin, Event, Query, RowsKind};
use super::held::Held;
use super::statement::{self, Token};
use crate::gtid::Gtids;
use crate::server::START_OVER;
use crate::shape::TableMap;
use crate::wire::{Bytes, MysqlFields};
use crate::{Gtid, Settings};

/// Within a transaction these change no rows, or those of `CREATE TABLE … SELECT` follow.
const DDL: [&str; 7] = ["CREATE", "DROP", "ALTER", "RENAME", "TRUNCATE", "ANALYZE", "RELEASE"];
/// These may take rows from a table or bring them in, and the log has none of them.
const MOVING: [&str; 4] = ["DROP", "ALTER", "RENAME", "TRUNCATE"];
const NOT_ROWS: &str =
    "holds a statement in place of its rows: its session's `binlog_format` was not ROW";
const MAX_NAMES: usize = 100_000;
/// Further prepared transactions wait on disk, unless they are small.
const MAX_PREPARED_IN_MEMORY: usize = 32;

/// A group that was not delivered before, with whatever it commits.
pub struct Committed {
    pub gtid: Gtid,
    pub time: i64,
    pub server_id: u32,
    pub thread: Option<u32>,
    /// None if it commits an XA transaction whose rows were not seen.
    pub events: Option<Held>,
}

struct Open {
    begin: Begin,
    /// In its file.
    start: u32,
    server_id: u32,
    thread: Option<u32>,
    is_new: bool,
    is_skipped: bool,
    /// None once it is known that they are incomplete.
    events: Option<Held>,
    /// The ids that stand for captured tables.
    captured: HashSet<u64>,
    savepoints: Vec<(String, u64)>,
    xid: Vec<u8>,
}

struct Prepared {
    xid: Vec<u8>,
    /// The position ahead of its group.
    since: Arc<Gtids>,
    events: Option<Held>,
}

pub struct Groups {
    settings: Arc<Settings>,
    /// Up to the open group.
    read: Gtids,
    /// What was delivered, while reading is behind it.
    delivered: Option<Gtids>,
    open: Option<Open>,
    prepared: Vec<Prepared>,
    /// Whether a table is captured, by its names as a table map has them.
    selected: HashMap<Vec<u8>, bool>,
}

impl Groups {
    pub fn new(settings: Arc<Settings>, from: Gtids, delivered: &Gtids) -> Self {
        let delivered = (!from.covers(delivered)).then(|| delivered.clone());
        Self {
            settings,
            read: from,
            delivered,
            open: None,
            prepared: Vec::new(),
            selected: HashMap::new(),
        }
    }

    pub fn prepared_since(&self) -> Option<Arc<Gtids>> {
        self.prepared.first().map(|oldest| oldest.since.clone())
    }

    pub fn is_within_one(&self) -> bool {
        self.open.is_some()
    }

    /// A group that is open when a file ends was cut short by a crash, and never committed.
    pub fn start_file(&mut self) {
        self.open = None;
    }

    pub fn take(&mut self, event: Event<'_>) -> Result<Option<Committed>> {
        match event.kind {
            kind if event::HARMLESS.contains(&kind) => Ok(None),
            event::GTID | event::TAGGED_GTID | event::MARIADB_GTID => {
                self.begin(event).map(|()| None)
            }
            event::ANONYMOUS_GTID => Err(Error::stop("the log has a transaction with no GTID")
                .fix(format!("set `gtid_mode` to ON, {START_OVER}"))),
            event::PAYLOAD => self.unpack(event),
            event::XID => Ok(self.end()),
            event::XA_PREPARE if event.body.0.first() == Some(&1) => Ok(self.end()),
            event::XA_PREPARE => self.prepare(),
            event::QUERY | event::COMPRESSED_QUERY => self.statement(event),
            event::TABLE_MAP => self.table_map(event),
            event::PARTIAL_UPDATE if self.is_captured(event) => self.refuse(
                "holds part of a JSON value in place of the whole (`binlog_row_value_options`)",
            ),
            event::PARTIAL_UPDATE => Ok(None),
            kind if RowsKind::of(kind).is_some() && self.open.is_some() => {
                if self.is_captured(event) { self.hold(event) } else { Ok(None) }
            }
            event::INCIDENT => {
                self.refuse("notes an incident: the server changed rows that it could not log")
            }
            // Aurora writes such events, of kinds 100 and 101.
            _ if event.is_ignorable => Ok(None),
            kind => {
                self.refuse(&format!("holds an event of kind {kind}, which waybill cannot read"))
            }
        }
    }

    fn begin(&mut self, event: Event<'_>) -> Result<()> {
        if let Some(open) = &self.open {
            return Err(Error::stop(format!(
                "transaction {} has no end in the log",
                open.begin.gtid
            ))
            .fix(START_OVER));
        }
        let begin = Begin::parse(event).ok_or_else(|| {
            Error::stop("a GTID in the log cannot be read")
                .fix("report this, with the server's version")
        })?;
        self.delivered.take_if(|delivered| self.read.covers(delivered));
        self.open = Some(Open {
            is_new: self
                .delivered
                .as_ref()
                .is_none_or(|delivered| !delivered.contains(&begin.gtid)),
            is_skipped: self.settings.skip.contains(&begin.gtid),
            begin,
            start: event.start,
            server_id: event.server_id,
            thread: None,
            events: Some(Held::default()),
            captured: HashSet::new(),
            savepoints: Vec::new(),
            xid: Vec::new(),
        });
        Ok(())
    }

    fn end(&mut self) -> Option<Committed> {
        let Open {
            begin: Begin { gtid, time, .. },
            server_id,
            thread,
            is_new,
            is_skipped,
            mut events,
            ..
        } = self.open.take()?;
        self.read.add(&gtid);
        if is_new && is_skipped {
            tracing::warn!("transaction {gtid} is skipped, as `skip` says");
            events = Some(Held::default());
        }
        is_new.then_some(Committed { gtid, time, server_id, thread, events })
    }

    fn prepare(&mut self) -> Result<Option<Committed>> {
        let Some(open) = &mut self.open else { return Ok(None) };
        let events = open.events.replace(Held::default());
        let mut events = if open.is_skipped { Some(Held::default()) } else { events };
        if self.prepared.len() >= MAX_PREPARED_IN_MEMORY {
            events.iter_mut().try_for_each(Held::shrink)?;
        }
        self.prepared.push(Prepared {
            xid: std::mem::take(&mut open.xid),
            since: Arc::new(self.read.clone()),
            events,
        });
        Ok(self.end())
    }

    /// Stops, unless the group is not to be delivered anyway.
    fn refuse(&mut self, fault: &str) -> Result<Option<Committed>> {
        match &mut self.open {
            None => {
                Err(Error::stop(format!("between transactions, the log {fault}")).fix(START_OVER))
            }
            Some(open) if open.is_new && !open.is_skipped => {
                Err(unreadable(&open.begin.gtid, fault))
            }
            Some(open) => {
                open.events = None;
                Ok(if open.begin.is_transaction { None } else { self.end() })
            }
        }
    }

    fn hold(&mut self, event: Event<'_>) -> Result<Option<Committed>> {
        let wanted =
            self.open.as_mut().filter(|open| !open.is_skipped && (open.is_new || open.begin.is_xa));
        let Some(Open { events: Some(events), start, .. }) = wanted else { return Ok(None) };
        // From 11.4 on, MariaDB gives no position to the events within a group.
        events
            .push(Event { start: if event.end == 0 { *start } else { event.start }, ..event })
            .map(|()| None)
    }

    fn is_captured(&self, rows: Event<'_>) -> bool {
        self.open.as_ref().zip(rows.table_id()).is_none_or(|(open, id)| open.captured.contains(&id))
    }

    fn table_map(&mut self, event: Event<'_>) -> Result<Option<Committed>> {
        let Some((map, open)) = TableMap::parse(event.body).zip(self.open.as_mut()) else {
            return self.refuse("holds a table map that cannot be read");
        };
        let is_selected = self.selected.get(map.names).copied().unwrap_or_else(|| {
            if self.selected.len() >= MAX_NAMES {
                self.selected.clear();
            }
            *self
                .selected
                .entry(map.names.into())
                .or_insert(self.settings.selects(map.schema, map.table))
        });
        open.captured.remove(&map.id);
        open.captured.extend(is_selected.then_some(map.id));
        if is_selected { self.hold(event) } else { Ok(None) }
    }

    fn statement(&mut self, event: Event<'_>) -> Result<Option<Committed>> {
        let Some((query, open)) = Query::parse(event.kind, event.body).zip(self.open.as_mut())
        else {
            return self.refuse("holds a statement that cannot be read");
        };
        open.thread.get_or_insert(query.thread);
        if *query.text == *b"BEGIN" {
            open.begin.is_transaction = true;
            return Ok(None);
        }
        let text = String::from_utf8_lossy(&query.text);
        let words = Vec::from_iter(statement::tokens(&text).take(4));
        let is = |index: usize, keyword| words.get(index).is_some_and(|word| word.is(keyword));
        let name = |index: usize| {
            words.get(index).and_then(Token::name).unwrap_or_default().to_lowercase()
        };
        if is(0, "XA") {
            let xid = text.splitn(3, ' ').nth(2).unwrap_or_default();
            return self.xa(&name(1), xid.as_bytes());
        } else if is(0, "SAVEPOINT") {
            open.savepoints.push((name(1), open.events.as_ref().map_or(0, Held::end)));
        } else if is(0, "ROLLBACK") {
            // One that was set ahead of the first change is not logged.
            let target = name(2);
            let kept = open.savepoints.iter().rposition(|(name, _)| *name == target && is(1, "TO"));
            // The server also ignores accents.
            let may_differ =
                !target.is_ascii() || open.savepoints.iter().any(|(name, _)| !name.is_ascii());
            if kept.is_none() && is(1, "TO") && may_differ {
                return self
                    .refuse("rolls back to a savepoint that may have been spelled otherwise");
            }
            open.savepoints.truncate(kept.map_or(0, |last| last + 1));
            open.events.iter_mut().for_each(|events| {
                events.go_back(open.savepoints.last().map_or(0, |&(_, end)| end))
            });
            return Ok(if is(1, "TO") { None } else { self.end() });
        } else if is(0, "COMMIT") {
            return Ok(self.end());
        } else if !open.begin.is_transaction || DDL.iter().any(|word| is(0, word)) {
            let is_whole = !open.begin.is_transaction;
            let tokens = Vec::from_iter(statement::tokens(&text).take_while(|_| is(0, "CREATE")));
            let schema = String::from_utf8_lossy(query.schema);
            let filled =
                statement::filled(&tokens).and_then(|at| statement::table(&tokens[at..], &schema));
            if filled.is_some_and(|(schema, table)| self.settings.selects(schema, table)) {
                return self.refuse(NOT_ROWS);
            } else if is(2, "REPLACE") || MOVING.iter().any(|word| is(0, word)) {
                self.hold(event)?;
            }
            return Ok(if is_whole { self.end() } else { None });
        // Managed servers keep notes in system tables by statements. Those have no triggers.
        } else if !(words.is_empty()
            || (is(1, "INTO") || is(1, "FROM"))
                && name(2) == "mysql"
                && words.get(3) == Some(&Token::Dot))
        {
            return self.refuse(NOT_ROWS);
        }
        Ok(None)
    }

    fn xa(&mut self, verb: &str, xid: &[u8]) -> Result<Option<Committed>> {
        let Some(open) = &mut self.open else { return Ok(None) };
        match verb {
            "start" => (open.begin.is_transaction, open.begin.is_xa) = (true, true),
            "end" => open.xid = xid.into(),
            "commit" | "rollback" => {
                let prepared = self.prepared.extract_if(.., |prepared| prepared.xid == xid).last();
                if verb == "commit" {
                    open.events = prepared.and_then(|prepared| prepared.events);
                }
                return Ok(self.end());
            }
            _ => return self.refuse("holds an XA statement that waybill does not know"),
        }
        Ok(None)
    }

    /// A compressed transaction: all of its events, from `BEGIN` to the commit.
    fn unpack(&mut self, payload: Event<'_>) -> Result<Option<Committed>> {
        const FAULT: &str = "is compressed in a way that cannot be read";
        let Some(mut source) = decompressor(payload.body).filter(|_| self.open.is_some()) else {
            return self.refuse(FAULT);
        };
        let (mut bytes, mut committed) = (Vec::new(), None);
        while self.open.is_some() {
            let Some(event) =
                read_event(&mut source, &mut bytes).filter(|event| event.kind != event::PAYLOAD)
            else {
                self.open.iter_mut().for_each(|open| open.begin.is_transaction = false);
                return self.refuse(FAULT);
            };
            committed = self.take(Event { start: payload.start, ..event })?;
        }
        if source.read(&mut [0]).is_ok_and(|more| more == 0) {
            Ok(committed)
        } else {
            self.refuse("has compressed events after a commit")
        }
    }
}

fn decompressor<'a>(mut body: Bytes<'a>) -> Option<Box<dyn Read + 'a>> {
    const COMPRESSION: usize = 2;
    let mut method = None;
    while let field @ 1.. = body.lenenc_int()? {
        let mut value = Bytes(body.lenenc_bytes()?);
        method = if field == COMPRESSION { value.lenenc_int() } else { method };
    }
    match method? {
        0 => Some(Box::new(zstd::stream::read::Decoder::with_buffer(body.0).ok()?)),
        255 => Some(Box::new(body.0)),
        _ => None,
    }
}

fn read_event<'a>(source: &mut dyn Read, bytes: &'a mut Vec<u8>) -> Option<Event<'a>> {
    bytes.resize(event::HEADER_BYTES, 0);
    source.read_exact(bytes).ok()?;
    let rest = Event::length(bytes)? - event::HEADER_BYTES;
    source.take(rest as u64).read_to_end(bytes).ok().filter(|&read| read == rest)?;
    Event::parse(bytes)
}

pub fn unreadable(gtid: &Gtid, fault: &str) -> Error {
    Error::stop(format!("transaction {gtid} {fault}")).fix(format!(
        "mend the cause; then, to go on without this transaction, add `skip: [\"{gtid}\"]` to the source, and send the tables that it changed again with `waybill snapshot`"
    ))
}
