//! The envelope's `source` block, which differs from one connector to the next.

use waybill_core::{Binlog, Change, Op, SnapshotMark, System, Table};

use crate::json::{JsonBuffer, quote};

/// The parts that are the same for every row of a table.
pub struct Source {
    name: String,
    database: String,
    table: String,
}

pub fn connector(system: System) -> &'static str {
    match system {
        System::Postgres => "postgresql",
        System::Mysql => "mysql",
        System::Mariadb => "mariadb",
    }
}

impl Source {
    pub fn new(server: &str, table: &Table) -> Self {
        let (system, version) = (table.origin.system, env!("CARGO_PKG_VERSION"));
        let [server, database, schema, name] =
            [server, &table.origin.database, &table.schema, &table.name].map(quote);
        let (database, table) = match system {
            System::Postgres => (database, format!(r#","schema":{schema},"table":{name},"txId":"#)),
            System::Mysql | System::Mariadb => (schema, format!(r#","table":{name},"server_id":"#)),
        };
        Self {
            name: format!(
                r#","source":{{"version":"waybill-{version}","connector":"{}","name":{server},"ts_ms":"#,
                connector(system)
            ),
            database: format!(r#"","db":{database},"sequence":"#),
            table,
        }
    }

    pub fn write(&self, out: &mut Vec<u8>, change: &Change) {
        out.raw(&self.name);
        out.int(change.transaction.time.div_euclid(1000));
        out.raw(r#","snapshot":""#);
        out.raw(match change.op {
            Op::Read(SnapshotMark::First) => "first",
            Op::Read(SnapshotMark::FirstOfTable) => "first_in_data_collection",
            Op::Read(SnapshotMark::Within) => "true",
            Op::Read(SnapshotMark::LastOfTable) => "last_in_data_collection",
            Op::Read(SnapshotMark::Last) => "last",
            _ => "false",
        });
        out.raw(&self.database);
        match &change.transaction.binlog {
            Some(binlog) => self.write_binlog(out, change, binlog),
            None => self.write_wal(out, change),
        }
    }

    fn write_binlog(&self, out: &mut Vec<u8>, change: &Change, binlog: &Binlog) {
        out.raw("null");
        write_finer_times(out, change.transaction.time);
        out.raw(&self.table);
        out.int(binlog.server_id);
        out.raw(r#","gtid":"#);
        match &change.transaction.label {
            Some(gtid) => out.string(gtid),
            None => out.raw("null"),
        }
        out.raw(r#","file":"#);
        out.string(&binlog.file);
        out.raw(r#","pos":"#);
        out.int(change.log_position);
        out.raw(r#","row":"#);
        out.int(change.log_row);
        out.raw(r#","thread":"#);
        match binlog.thread {
            Some(thread) => out.int(thread),
            None => out.raw("null"),
        }
        out.raw(r#","query":null}"#);
    }

    fn write_wal(&self, out: &mut Vec<u8>, change: &Change) {
        let transaction = &change.transaction;
        match transaction.previous_end {
            Some(position) => {
                out.raw(r#""[\""#);
                out.int(position);
                out.raw(r#"\",\""#);
            }
            None => out.raw(r#""[null,\""#),
        }
        out.int(change.log_position);
        out.raw(r#"\"]""#);
        write_finer_times(out, transaction.time);
        out.raw(&self.table);
        out.int(transaction.number);
        out.raw(r#","lsn":"#);
        out.int(change.log_position);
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

pub fn write_finer_times(out: &mut Vec<u8>, micros: i64) {
    out.raw(r#","ts_us":"#);
    out.int(micros);
    out.raw(r#","ts_ns":"#);
    out.int(micros.saturating_mul(1000));
}
