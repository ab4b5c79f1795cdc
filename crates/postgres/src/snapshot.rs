//! Reading tables as they were at one position of the log, by the protocol that
//! [`waybill_database::snapshot`] describes.
//!
//! A new slot exports a snapshot that holds exactly the commits before the slot's position. The
//! first snapshot comes from the pipeline's own slot, and each later one from a temporary slot.

use std::collections::HashMap;
use std::sync::Arc;

use waybill_core::calendar::now_micros;
use waybill_core::{ExcludedColumns, Origin, Result, Row, RowRef, Stop, Transaction, Values};
use waybill_database::snapshot::{
    Cursor, Scan, SnapshotReader, TableProgress, TableScanner, connect_scanners, thread_count,
};
use waybill_database::tables::TableName;

use crate::Settings;
use crate::catalog::{CatalogTable, TableDefinition, TypeCache};
use crate::copy::{self, CopyPlan, DISABLE_SORT, Line, ShapeContext, table_altered};
use crate::lsn::Lsn;
use crate::publication::Publications;
use crate::publication_filter::PublicationFilter;
use crate::slot::{CreatedSlot, LOG_WRITTEN};
use crate::wire::{Connection, Purpose, Rows, cell, literal, protocol_error};

/// Read-only transactions that share one view of the database.
pub struct Snapshot {
    /// The log position at which the snapshot is consistent.
    pub lsn: Lsn,
    pub reader: SnapshotReader<Scanner>,
}

/// The snapshot's tables, each with what its publication lets through.
type SnapshotTables = HashMap<TableName, (CatalogTable, PublicationFilter)>;

impl Snapshot {
    /// Opens the snapshot that `slot` exported. With no `slot`, reads the tables as they are now.
    pub fn open(
        settings: &Settings,
        slot: Option<&CreatedSlot>,
        tables: Vec<CatalogTable>,
        publications: &Publications,
        origin: &Arc<Origin>,
        stop: &Stop,
    ) -> Result<Self> {
        let stop = stop.child();
        let sizes = Vec::from_iter(tables.iter().map(|table| table.estimated_rows));
        let threads = thread_count(settings.options.snapshot_threads, sizes.iter().copied());
        let mut scanners = connect_scanners(threads, || Scanner::connect(settings, origin, &stop))?;
        let first = &mut scanners[0].connection;
        let names = tables.iter().map(CatalogTable::table_name).collect();
        let with_filter = |table: CatalogTable| {
            let filter = publications.filter_of(first, &table)?.ok_or_else(table_altered)?;
            Ok((table.table_name(), (table, filter)))
        };
        let tables =
            Arc::new(tables.into_iter().map(with_filter).collect::<Result<SnapshotTables>>()?);
        let lsn = match slot {
            Some(slot) => slot.lsn,
            // The position only names the snapshot, so a failure is tolerated: Aurora rejects the
            // function without logical WAL.
            None => (first.try_query(&format!("SELECT {LOG_WRITTEN}"))?)
                .map_or(Ok(Lsn::default()), |rows| cell(&rows, 0))?,
        };
        let is_shared = scanners.len() > 1;
        let mut exported = slot.map(|slot| slot.snapshot.clone());
        for Scanner { connection, tables: own, .. } in &mut scanners {
            own.clone_from(&tables);
            connection.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
            match &exported {
                Some(name) => {
                    _ = connection.query(&format!("SET TRANSACTION SNAPSHOT {}", literal(name)))?
                }
                None if is_shared => {
                    exported = Some(connection.value("SELECT pg_export_snapshot()")?)
                }
                // Any query begins the view.
                None => _ = connection.query("SELECT")?,
            }
            connection.query("SAVEPOINT unlocked")?;
        }
        let reader =
            SnapshotReader::new(scanners, names, stop, transaction_at(lsn), sizes.iter().sum());
        Ok(Self { lsn, reader })
    }
}

/// Copies tables one after another.
pub struct Scanner {
    connection: Connection,
    /// A connection outside the snapshot, which sees the catalog as it is now.
    control: Connection,
    origin: Arc<Origin>,
    tables: Arc<SnapshotTables>,
    types: TypeCache,
    /// The plan of the table being copied.
    plan: Option<CopyPlan>,
    line: Line,
}

impl Scanner {
    fn connect(settings: &Settings, origin: &Arc<Origin>, stop: &Stop) -> Result<Self> {
        let mut connection = Connection::open(&settings.url, Purpose::Snapshot, stop)?;
        connection.query(DISABLE_SORT)?;
        Ok(Self {
            connection,
            control: Connection::open(&settings.url, Purpose::Control, stop)?,
            origin: origin.clone(),
            tables: Arc::default(),
            types: TypeCache::default(),
            plan: None,
            line: Line::default(),
        })
    }
}

impl TableScanner for Scanner {
    fn start(
        &mut self,
        name: &TableName,
        progress: &TableProgress,
        withheld: &ExcludedColumns,
    ) -> Result<Option<Scan>> {
        let Self { connection, control, origin, types, .. } = self;
        let (table, filter) = self.tables.get(name).ok_or_else(table_altered)?;
        let read = |connection: &mut Connection, sql: &str| {
            connection.try_query(sql)?.map_err(|error| copy::read_error(error, table))
        };
        read(connection, &format!("SELECT FROM {} LIMIT 0", table.table_expression()))?;
        // A rewrite or a TRUNCATE makes a table look empty to an older snapshot.
        if storage(connection, table)? != storage(control, table)? {
            return Err(table_altered());
        }
        let definition = TableDefinition::of(connection, table.oid)?;
        let context = ShapeContext { origin, withheld, types, control };
        let plan = self.plan.insert(CopyPlan::new(table, &definition, filter, context)?);
        let start = progress.plan(&plan.shape.table, |cursor| plan.after(cursor));
        let statement = plan.statement(start.filter.as_deref(), None, connection.row_encoding);
        read(connection, &statement)?;
        Ok(Some(Scan { table: plan.shape.table.clone(), repeats: start.repeats }))
    }

    #[inline]
    fn advance(&mut self) -> Result<bool> {
        let encoding = self.connection.row_encoding;
        self.connection.copy_row(|row| self.line.read(row, encoding))
    }

    #[inline]
    fn decode(&mut self, values: &mut Values) -> Result<(RowRef, Option<usize>)> {
        let plan = self.plan.as_ref().ok_or_else(protocol_error)?;
        Ok((plan.decode(&self.line, values)?, self.line.bad_text.first().copied()))
    }

    fn cursor(&self, _: Row<'_>) -> Option<Cursor> {
        self.plan.as_ref()?.cursor(&self.line)
    }

    fn unlock(&mut self) -> Result<()> {
        self.connection.query("ROLLBACK TO unlocked").map(drop)
    }
}

/// The transaction of rows that are read at `lsn`.
pub fn transaction_at(lsn: Lsn) -> Transaction {
    Transaction {
        id: format!("snapshot:{}", lsn.0),
        log_position: lsn.0,
        time: now_micros(),
        ..Transaction::default()
    }
}

/// The files and columns of a table and its partitions, as the session's snapshot sees them. If the
/// table no longer has its name, the answer includes the process id, so that no two sessions agree.
pub fn storage(connection: &mut Connection, table: &CatalogTable) -> Result<Rows> {
    connection.query_prepared(
        "WITH RECURSIVE tree AS (
            SELECT oid, relkind, relfilenode FROM pg_class WHERE oid = $1::oid
            UNION ALL SELECT c.oid, c.relkind, c.relfilenode
            FROM tree JOIN pg_inherits ON inhparent = tree.oid AND tree.relkind = 'p'
                JOIN pg_class c ON c.oid = inhrelid)
         SELECT ARRAY(SELECT (oid, relfilenode) FROM tree ORDER BY oid),
            (SELECT (relname, relnamespace) FROM pg_class WHERE oid = $1::oid),
            ARRAY(SELECT (attname, atttypid, atttypmod, attcollation)
                  FROM pg_attribute WHERE attrelid = $1::oid ORDER BY attnum),
            CASE WHEN NOT EXISTS (
                SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                WHERE c.oid = $1::oid AND c.relname = $2::name AND n.nspname = $3::name)
            THEN pg_backend_pid() END",
        &[&table.oid.to_string(), &table.name, &table.schema],
    )
}
