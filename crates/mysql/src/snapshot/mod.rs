//! Reading tables as they were at one position of the log, by the protocol that
//! [`waybill_database::snapshot`] describes.

pub mod consistent_snapshot;
mod order;

use std::collections::HashMap;
use std::sync::Arc;

use waybill_core::calendar::now_micros;
use waybill_core::{
    Batch, Error, ExcludedColumns, LogFile, Result, RowRef, Table, Transaction, Value,
};
use waybill_database::snapshot::{SnapshotRow, SnapshotRows};

use self::order::KeyOrder;
use crate::Url;
use crate::catalog::{self, TableDefinition};
use crate::changes::Decoder;
use crate::checkpoint::{PendingTable, SourceCheckpoint};
use crate::gtid::GtidSet;
use crate::server;
use crate::value::{Kind, RowWriter, result_row};
use crate::wire::{Bytes, Connection, identifier, is_set, protocol_error, qualified};

/// The snapshot connection's settings. Text arrives in each column's own character set. A table
/// cannot be altered while it is read, so the timeout limits how long a frozen reader can block
/// DDL.
const SESSION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET \
    character_set_results = NULL, net_write_timeout = 600";

/// Unless this has run, MariaDB releases no table's metadata lock until the view ends. It needs the
/// `BINLOG ADMIN` privilege.
pub const DISABLE_BINLOG: &str = "SET sql_log_bin = 0";

/// One table being read.
struct Scan {
    table: Arc<Table>,
    kinds: Vec<Kind>,
    order: Option<KeyOrder>,
    /// The table's rows may have been delivered before.
    repeats: bool,
}

/// A consistent view of the database, from which the pending tables are read in turn.
pub struct Snapshot {
    connection: Connection,
    /// The transactions that the view includes.
    pub gtids: GtidSet,
    rows: SnapshotRows,
    /// Each table's `CREATE_TIME` from just before the view began, by qualified name.
    created: HashMap<String, String>,
    /// The scan of the first pending table. The connection's current packet is its next row.
    scan: Option<Arc<Scan>>,
}

impl Snapshot {
    /// Begins a view, or returns `None` if the server is too busy for now. The view's GTID set is
    /// determined only if `is_exact`.
    pub fn open(
        url: &Url,
        pending: &[PendingTable],
        is_exact: bool,
        control: &mut Connection,
    ) -> Result<Option<Self>> {
        let tables = catalog::describe(
            control,
            pending.iter().map(|pending| (&*pending.schema, &*pending.table)),
        )?;
        let mut connection = Connection::open(url, control.stop())?;
        connection.query(SESSION)?;
        if connection.is_mariadb() {
            _ = connection.try_query(DISABLE_BINLOG)?;
        }
        let gtids = if is_exact {
            consistent_snapshot::take(&mut connection, url, &tables)?
        } else {
            connection.query(consistent_snapshot::BEGIN).map(|_| Some(GtidSet::default()))?
        };
        let Some(gtids) = gtids else { return Ok(None) };
        connection.query("SAVEPOINT unlocked")?;
        connection.timeout = None;
        let file = server::log_status(control)?
            .ok()
            .and_then(|mut rows| rows.pop()?.into_iter().next())
            .unwrap_or_default();
        let transaction = Transaction {
            id: format!("snapshot:{gtids}"),
            time: now_micros(),
            log_file: Some(LogFile { name: file.into(), ..LogFile::default() }),
            ..Transaction::default()
        };
        let total = tables.iter().map(|table| table.estimated_rows).sum();
        Ok(Some(Self {
            connection,
            gtids,
            rows: SnapshotRows::new(transaction, total),
            created: tables.into_iter().map(|table| (table.qualified(), table.created)).collect(),
            scan: None,
        }))
    }

    /// Fills the batch, and records the progress in `checkpoint`. Returns whether the snapshot is
    /// complete.
    pub fn read(
        &mut self,
        batch: &mut Batch,
        checkpoint: &mut SourceCheckpoint,
        decoder: &mut Decoder,
    ) -> Result<bool> {
        if self.scan.is_none() {
            self.next_table(checkpoint, decoder)?;
        }
        while let Some(scan) = self.scan.clone() {
            let with_context =
                |error: Error| error.context(format!("snapshot of `{}`", scan.table));
            let mut writer =
                RowWriter::new(&mut batch.values, &mut decoder.text_decoder, &mut decoder.control);
            let row = read_row(&scan, Bytes(self.connection.packet()), &mut writer);
            let bad_column = writer.invalid_text_columns.first().copied();
            let row =
                row.ok_or_else(|| with_context(writer.failure.unwrap_or_else(protocol_error)))?;

            let has_more_rows = self.connection.next_row().map_err(with_context)?;
            if !has_more_rows {
                self.end_table(checkpoint)?;
                self.next_table(checkpoint, decoder)?;
            }
            let next = self.scan.as_ref().map(|next| &*next.table);
            let record =
                SnapshotRow { table: &scan.table, values: row, repeats: scan.repeats, bad_column };
            self.rows.push(batch, record, next);
            if batch.is_full() {
                if has_more_rows {
                    scan.save_progress(row, batch, checkpoint);
                }
                break;
            }
        }
        let is_complete = self.scan.is_none();
        self.rows.report(batch, is_complete);
        Ok(is_complete)
    }

    fn end_table(&mut self, checkpoint: &mut SourceCheckpoint) -> Result<()> {
        self.scan = None;
        checkpoint.edit().snapshot.remove(0);
        // Release the table's metadata lock, so that its DDL need not wait for the other tables'
        // scans.
        self.connection.query("ROLLBACK TO unlocked").map(drop)
    }

    /// Starts scanning the first pending table that has rows to read, and completes those before
    /// it.
    fn next_table(
        &mut self,
        checkpoint: &mut SourceCheckpoint,
        decoder: &mut Decoder,
    ) -> Result<()> {
        while let Some(pending) = checkpoint.mysql.snapshot.first() {
            self.rows.set_current_table(pending.to_string());
            self.scan = self
                .start_scan(pending, &checkpoint.mysql.withheld, decoder)
                .map_err(|error| error.context(format!("snapshot of `{pending}`")))?;
            if self.scan.is_some() {
                break;
            }
            self.end_table(checkpoint)?;
        }
        Ok(())
    }

    /// Starts a table's scan, and moves to its first row. Returns `None` if there are no rows to
    /// read.
    fn start_scan(
        &mut self,
        pending: &PendingTable,
        withheld: &ExcludedColumns,
        decoder: &mut Decoder,
    ) -> Result<Option<Arc<Scan>>> {
        let name = qualified(&pending.schema, &pending.table);
        // This query takes the table's metadata lock, so the definition cannot change after it.
        let definition = match self
            .connection
            .try_query(&format!("SELECT * FROM {name} LIMIT 0"))?
        {
            Ok(_) => TableDefinition::of(&mut decoder.control, &pending.schema, &pending.table)?,
            Err(error) if error.is_not_found() => None,
            Err(error) => return Err(error.into()),
        };
        if definition.as_ref().map(|table| &table.created) != self.created.get(&name) {
            return Err(Error::retry(
                "the table was altered or replaced after the snapshot was taken, so a new \
                 snapshot is needed",
            ));
        }
        let Some(definition) = definition else {
            tracing::warn!(
                "`{pending}` was dropped or renamed before its snapshot; if it was renamed, run \
                 `waybill snapshot` to send it under its new name"
            );
            return Ok(None);
        };
        let (kinds, order) = (definition.kinds()?, KeyOrder::of(&definition));
        let table = withheld.with_former_names(definition.table(&decoder.origin));
        let plan = pending.progress.plan(&table, |cursor| order.as_ref()?.after(cursor));
        let columns = definition.columns.iter().map(|column| match column.stored_width() {
            Some(width) => format!("CAST({} AS BINARY({width}))", identifier(&column.name)),
            None => identifier(&column.name),
        });
        self.connection.start_scan(&format!(
            "SELECT {} FROM {name} t {} WHERE {} {}",
            Vec::from_iter(columns).join(", "),
            // Without the hint, the server may sort the table on its disk.
            order
                .as_ref()
                .map(|order| format!("FORCE INDEX ({})", identifier(&order.index)))
                .unwrap_or_default(),
            plan.filter.as_deref().unwrap_or("TRUE"),
            order
                .as_ref()
                .map(|order| format!("ORDER BY {}", order.order_by()))
                .unwrap_or_default(),
        ))?;
        let scan = Scan { table: table.into(), kinds, order, repeats: plan.repeats };
        Ok(self.connection.next_row()?.then(|| Arc::new(scan)))
    }
}

impl Scan {
    /// Records in the checkpoint that the table is delivered up to this row.
    fn save_progress(&self, row: RowRef, batch: &Batch, checkpoint: &mut SourceCheckpoint) {
        let cursor = self.order.as_ref().and_then(|order| order.cursor(batch.values.row(row)));
        checkpoint.edit().snapshot[0].progress.advance(cursor, self.repeats);
    }
}

fn read_row(scan: &Scan, mut packet: Bytes<'_>, writer: &mut RowWriter<'_>) -> Option<RowRef> {
    // In a binary result row, the first two bits of the null bitmap are reserved.
    let (_, nulls) = (packet.u8()?, packet.take((scan.kinds.len() + 2).div_ceil(8))?);
    for (index, kind) in scan.kinds.iter().enumerate() {
        if is_set(nulls, index + 2) {
            writer.values.push(Value::Null);
        } else {
            result_row::push(writer, kind, &mut packet)?;
            writer.note_column(index);
        }
    }
    packet.0.is_empty().then(|| writer.values.end_row())
}
