//! The end of an envelope: the `source` block, which differs between connectors, and the operation.

use std::sync::Arc;

use waybill_core::calendar::now_micros;
use waybill_core::{Change, LogFile, Op, SnapshotMark, Table, Transaction};

use super::Event;
use super::connector::Connector;
use super::transactions::write_transaction_id;
use crate::json::{JsonBuffer, quote};

/// The value of `source.version`.
pub const VERSION: &str = concat!("waybill-", env!("CARGO_PKG_VERSION"));

/// How many rows may share a template. The template holds the envelope's processing time, so this
/// bounds how many rows share one reading of the clock.
const MAX_TEMPLATE_USES: u32 = 256;

/// Writes the end of one table's envelopes, from text that is prepared once.
pub struct Source {
    name: String,
    database: String,
    table: String,
    template: Template,
}

/// The text for a run of rows of one transaction, with holes for what differs between them.
#[derive(Default)]
struct Template {
    /// The transaction, the change's operation and the message's operation that `text` is valid
    /// for.
    made_for: Option<(Arc<Transaction>, [Op; 2])>,
    uses: u32,
    text: Vec<u8>,
    holes: Holes,
}

/// Each hole, with its byte offset in the template's text.
type Holes = Vec<(usize, Hole)>;

#[derive(Clone, Copy)]
enum Hole {
    Position,
    Row,
    Transaction,
}

impl Source {
    pub fn new(server: &str, table: &Table) -> Self {
        let connector = Connector::of(&table.origin);

        let [server, database, schema, name] =
            [server, &table.origin.database, &table.schema, &table.name].map(quote);
        let (database, table) = match connector {
            Connector::Postgres => {
                (database, format!(r#","schema":{schema},"table":{name},"txId":"#))
            }
            Connector::Mysql | Connector::Mariadb => {
                (schema, format!(r#","table":{name},"server_id":"#))
            }
        };
        let connector = connector.name();
        Self {
            name: format!(r#","source":{{"version":"{VERSION}","connector":"{connector}","#)
                + &format!(r#""name":{server},"ts_ms":"#),
            database: format!(r#"","db":{database},"sequence":"#),
            table,
            template: Template::default(),
        }
    }

    /// Writes Debezium's members that follow the row images.
    pub fn write(&mut self, out: &mut Vec<u8>, Event { change, op, order, .. }: Event<'_>) {
        let template = &self.template;
        let is_current = template.uses < MAX_TEMPLATE_USES
            && template.made_for.as_ref().is_some_and(|(transaction, ops)| {
                Arc::ptr_eq(transaction, &change.transaction) && *ops == [change.op, op]
            });
        if !is_current {
            let mut template = std::mem::take(&mut self.template);
            template.text.clear();
            template.holes.clear();
            self.prepare(&mut template, change, op);
            self.template = Template {
                made_for: Some((change.transaction.clone(), [change.op, op])),
                uses: 0,
                ..template
            };
        }
        let Template { text, holes, uses, .. } = &mut self.template;
        let mut copied = 0;
        let mut digits = itoa::Buffer::new();
        let position = digits.format(change.log_position);
        for &(at, hole) in &*holes {
            out.extend_from_slice(&text[copied..at]);
            copied = at;
            match hole {
                Hole::Position => out.raw(position),
                Hole::Row => out.int(change.log_row),
                Hole::Transaction => match order {
                    None => out.raw("null"),
                    Some(order) => {
                        out.raw(r#"{"id":"#);
                        out.quoted(|out| {
                            write_transaction_id(out, &change.transaction, change.log_position)
                        });
                        out.raw(r#","total_order":"#);
                        out.int(order.total);
                        out.raw(r#","data_collection_order":"#);
                        out.int(order.of_table);
                        out.push(b'}');
                    }
                },
            }
        }
        out.extend_from_slice(&text[copied..]);
        *uses += 1;
    }

    fn prepare(&self, Template { text: out, holes, .. }: &mut Template, change: &Change, op: Op) {
        out.raw(&self.name);
        out.int(change.transaction.time.div_euclid(1000));
        out.raw(r#","snapshot":""#);
        out.raw(snapshot_mark(change.op));
        out.raw(&self.database);
        match &change.transaction.log_file {
            Some(binlog) => self.write_binlog(out, holes, &change.transaction, binlog),
            None => self.write_wal(out, holes, &change.transaction),
        }
        out.raw(r#","transaction":"#);
        holes.push((out.len(), Hole::Transaction));
        out.raw(r#","op":""#);
        out.raw(op_code(op));
        out.raw(r#"","ts_ms":"#);
        let now = now_micros();
        out.int(now / 1000);
        write_micros_and_nanos(out, now);
    }

    fn write_binlog(
        &self,
        out: &mut Vec<u8>,
        holes: &mut Holes,
        transaction: &Transaction,
        binlog: &LogFile,
    ) {
        out.raw("null");
        write_micros_and_nanos(out, transaction.time);
        out.raw(&self.table);
        out.int(binlog.server_id);
        out.raw(r#","gtid":"#);
        match &transaction.label {
            Some(gtid) => out.string(gtid),
            None => out.raw("null"),
        }
        out.raw(r#","file":"#);
        out.string(&binlog.name);
        out.raw(r#","pos":"#);
        holes.push((out.len(), Hole::Position));
        out.raw(r#","row":"#);
        holes.push((out.len(), Hole::Row));
        out.raw(r#","thread":"#);
        match binlog.thread {
            Some(thread) => out.int(thread),
            None => out.raw("null"),
        }
        out.raw(r#","query":null}"#);
    }

    fn write_wal(&self, out: &mut Vec<u8>, holes: &mut Holes, transaction: &Transaction) {
        match transaction.previous_end {
            Some(position) => {
                out.raw(r#""[\""#);
                out.int(position);
                out.raw(r#"\",\""#);
            }
            None => out.raw(r#""[null,\""#),
        }
        holes.push((out.len(), Hole::Position));
        out.raw(r#"\"]""#);
        write_micros_and_nanos(out, transaction.time);
        out.raw(&self.table);
        out.int(transaction.number);
        out.raw(r#","lsn":"#);
        holes.push((out.len(), Hole::Position));
        let Some((origin, position)) = &transaction.replicated_from else {
            return out.raw(r#","xmin":null,"origin":null,"origin_lsn":null}"#);
        };
        out.raw(r#","xmin":null,"origin":"#);
        out.string(origin);
        out.raw(r#","origin_lsn":"#);
        out.int(*position);
        out.push(b'}');
    }
}

fn write_micros_and_nanos(out: &mut Vec<u8>, micros: i64) {
    out.raw(r#","ts_us":"#);
    out.int(micros);
    out.raw(r#","ts_ns":"#);
    out.int(micros.saturating_mul(1000));
}

/// The value of an envelope's `op`.
pub fn op_code(op: Op) -> &'static str {
    match op {
        Op::Insert => "c",
        Op::Update => "u",
        Op::Delete => "d",
        Op::Truncate => "t",
        Op::Read(_) => "r",
    }
}

/// The value of `source.snapshot`.
pub fn snapshot_mark(op: Op) -> &'static str {
    match op {
        Op::Read(SnapshotMark::First) => "first",
        Op::Read(SnapshotMark::FirstOfTable) => "first_in_data_collection",
        Op::Read(SnapshotMark::Within) => "true",
        Op::Read(SnapshotMark::LastOfTable) => "last_in_data_collection",
        Op::Read(SnapshotMark::Last) => "last",
        Op::Read(SnapshotMark::Incremental) => "incremental",
        _ => "false",
    }
}

/// The value of PostgreSQL's `source.sequence`, for a change at `position`.
pub fn sequence(transaction: &Transaction, position: u64) -> String {
    let previous = transaction.previous_end.map_or("null".into(), |end| format!(r#""{end}""#));
    format!(r#"[{previous},"{position}"]"#)
}
