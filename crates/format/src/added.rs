//! Values that a sink adds to a row's records, as fields or headers: fixed text, and the members of
//! Debezium's envelope.

use waybill_core::calendar::now_micros;
use waybill_core::{Change, Op, Table, Type, Value, Values};

use crate::debezium::{self, Connector, Event};
use crate::json::render;

/// The field that says whether a flat record is a delete.
pub const DELETED_FIELD: &str = "__deleted";

/// What an added field or header holds.
#[derive(Debug, Clone, PartialEq)]
pub enum Added {
    Null,
    Text(String),
    Metadata(Metadata),
}

/// A fact about a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metadata {
    Op,
    /// `true` for a delete and otherwise `false`, as text.
    Deleted,
    Topic,
    /// The time of encoding, in units of this many nanoseconds.
    Now(i64),
    /// The commit time, in units of this many nanoseconds.
    CommitTime(i64),
    Version,
    Connector,
    Name,
    Snapshot,
    Database,
    Schema,
    Table,
    Sequence,
    TransactionNumber,
    Lsn,
    ServerId,
    Gtid,
    File,
    Offset,
    Row,
    Thread,
    TransactionId,
    TotalOrder,
    TableOrder,
}

/// What [`Metadata`] needs to know besides the change.
pub struct Context {
    /// The sink's topic prefix.
    pub server: String,
    pub topic: String,
    pub connector: Connector,
}

impl Metadata {
    /// Each fact, with its name in a placeholder.
    pub const NAMES: [(&str, Self); 27] = [
        ("op", Self::Op),
        ("topic", Self::Topic),
        ("ts_ms", Self::Now(1_000_000)),
        ("ts_us", Self::Now(1000)),
        ("ts_ns", Self::Now(1)),
        ("source.ts_ms", Self::CommitTime(1_000_000)),
        ("source.ts_us", Self::CommitTime(1000)),
        ("source.ts_ns", Self::CommitTime(1)),
        ("source.version", Self::Version),
        ("source.connector", Self::Connector),
        ("source.name", Self::Name),
        ("source.snapshot", Self::Snapshot),
        ("source.db", Self::Database),
        ("source.schema", Self::Schema),
        ("source.table", Self::Table),
        ("source.sequence", Self::Sequence),
        ("source.txId", Self::TransactionNumber),
        ("source.lsn", Self::Lsn),
        ("source.server_id", Self::ServerId),
        ("source.gtid", Self::Gtid),
        ("source.file", Self::File),
        ("source.pos", Self::Offset),
        ("source.row", Self::Row),
        ("source.thread", Self::Thread),
        ("transaction.id", Self::TransactionId),
        ("transaction.total_order", Self::TotalOrder),
        ("transaction.data_collection_order", Self::TableOrder),
    ];

    /// Looks a fact up by name. A name that is not ambiguous needs no `source.` or `transaction.`.
    pub fn named(name: &str) -> Option<(&'static str, Self)> {
        let is_named = |(known, _): &(&str, Self)| {
            let short = known.rsplit('.').next().unwrap_or(known);
            known.eq_ignore_ascii_case(name) || short.eq_ignore_ascii_case(name)
        };
        Self::NAMES.into_iter().find(is_named)
    }

    /// Whether the changes of this kind of database have the fact.
    fn exists_in(self, connector: Connector) -> bool {
        match self {
            Self::Schema | Self::TransactionNumber | Self::Lsn => connector == Connector::Postgres,
            Self::ServerId | Self::Gtid | Self::File | Self::Offset | Self::Row | Self::Thread => {
                connector != Connector::Postgres
            }
            _ => true,
        }
    }

    fn push(self, out: &mut Values, event: &Event<'_>, context: &Context) {
        let Change { table, transaction, log_position, log_row, .. } = event.change;
        let Table { origin, schema, name, .. } = &**table;
        let is_postgres = context.connector == Connector::Postgres;
        let binlog = transaction.log_file.as_ref();
        let time =
            |micros: i64, unit: i64| Value::Int(micros.saturating_mul(1000).div_euclid(unit));
        let int =
            |number: Option<u64>| number.map_or(Value::Null, |number| Value::Int(number as i64));
        let text;
        out.push(match self {
            Self::Op => Value::Text(debezium::op_code(event.op)),
            Self::Deleted => Value::Text(if event.op == Op::Delete { "true" } else { "false" }),
            Self::Topic => Value::Text(&context.topic),
            Self::Now(unit) => time(now_micros(), unit),
            Self::CommitTime(unit) => time(transaction.time, unit),
            Self::Version => Value::Text(debezium::VERSION),
            Self::Connector => Value::Text(context.connector.name()),
            Self::Name => Value::Text(&context.server),
            Self::Snapshot => Value::Text(debezium::snapshot_mark(event.change.op)),
            Self::Database => Value::Text(if is_postgres { &origin.database } else { schema }),
            Self::Schema => Value::Text(schema),
            Self::Table => Value::Text(name),
            Self::Sequence if is_postgres => {
                text = debezium::sequence(transaction, *log_position);
                Value::Text(&text)
            }
            Self::TransactionNumber => int(Some(transaction.number)),
            Self::Lsn | Self::Offset => int(Some(*log_position)),
            Self::ServerId => int(binlog.map(|it| it.server_id.into())),
            Self::Gtid => transaction.label.as_deref().map_or(Value::Null, Value::Text),
            Self::File => binlog.map_or(Value::Null, |it| Value::Text(&it.name)),
            Self::Row => int(Some((*log_row).into())),
            Self::Thread => int(binlog.and_then(|it| it.thread).map(u64::from)),
            Self::TransactionId if event.order.is_some() => {
                text =
                    render(|out| debezium::write_transaction_id(out, transaction, *log_position));
                Value::Text(&text)
            }
            Self::TotalOrder => int(event.order.map(|order| order.total)),
            Self::TableOrder => int(event.order.map(|order| order.of_table)),
            Self::Sequence | Self::TransactionId => Value::Null,
        });
    }
}

impl Added {
    /// The value's type, or `None` if this kind of database has no such value.
    pub(crate) fn ty(&self, connector: Connector) -> Option<Type> {
        use Metadata::{
            CommitTime, Lsn, Now, Offset, Row, ServerId, TableOrder, Thread, TotalOrder,
            TransactionNumber,
        };
        match *self {
            Self::Metadata(metadata) if !metadata.exists_in(connector) => None,
            Self::Metadata(Row) => Some(Type::Int32),
            Self::Metadata(
                Now(_) | CommitTime(_) | TransactionNumber | Lsn | ServerId | Offset | Thread
                | TotalOrder | TableOrder,
            ) => Some(Type::Int64),
            _ => Some(Type::Text),
        }
    }

    pub(crate) fn push(&self, out: &mut Values, event: &Event<'_>, context: &Context) {
        match self {
            Self::Null => out.push(Value::Null),
            Self::Text(text) => out.push(Value::Text(text)),
            Self::Metadata(metadata) => metadata.push(out, event, context),
        }
    }
}
