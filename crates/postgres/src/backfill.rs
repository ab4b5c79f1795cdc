//! Reading a table in chunks while the stream runs, as [`waybill_database::backfill`] describes.

use std::sync::{Arc, Mutex};

use waybill_core::{ExcludedColumns, Origin, Result, Row, RowRef, Stop, Transaction, Values, lock};
use waybill_database::backfill::{Chunk, RowSpool, Stream, TableReader, Visibility};
use waybill_database::snapshot::Cursor;
use waybill_database::tables::TableName;

use crate::Url;
use crate::catalog::{CatalogTable, TableDefinition, TypeCache};
use crate::copy::{self, CopyPlan, DISABLE_SORT, Line, ShapeContext};
use crate::lsn::Lsn;
use crate::publication::Publications;
use crate::visibility::{AwaitedTransactions, View};
use crate::wire::{Connection, Purpose, literal, protocol_error};
use crate::{slot, snapshot};

/// What the session shares with its workers.
pub struct Shared {
    pub url: Url,
    pub origin: Arc<Origin>,
    pub publications: Publications,
    /// The tables as of the stream's position, sorted by schema and name.
    pub tables: Mutex<Vec<CatalogTable>>,
    pub withheld: Mutex<Arc<ExcludedColumns>>,
    pub awaited: AwaitedTransactions,
}

impl Shared {
    fn table(&self, name: &TableName) -> Option<CatalogTable> {
        let tables = lock(&self.tables);
        let wanted = (&name.schema, &name.table);
        let index = tables.binary_search_by(|it| (&it.schema, &it.name).cmp(&wanted)).ok()?;
        Some(tables[index].clone())
    }
}

/// A worker's connection.
pub struct ChunkReader {
    shared: Arc<Shared>,
    connection: Connection,
    types: TypeCache,
    /// The plan of the last chunk.
    plan: Option<CopyPlan>,
    /// The row that was decoded last.
    line: Line,
}

impl ChunkReader {
    pub fn connect(shared: Arc<Shared>, stop: &Stop) -> Result<Self> {
        let mut connection = Connection::open(&shared.url, Purpose::Snapshot, stop)?;
        connection.query(&format!("{DISABLE_SORT}; SET lock_timeout = '500ms'"))?;
        Ok(Self {
            shared,
            connection,
            types: TypeCache::default(),
            plan: None,
            line: Line::default(),
        })
    }

    /// Locks the table. Returns false if its name is no longer its own.
    fn lock_table(&mut self, table: &CatalogTable) -> Result<bool> {
        let lock = format!(
            "SELECT FROM {} LIMIT 0; SELECT WHERE {}::regclass = {}::oid",
            table.table_expression(),
            literal(&table.qualified()),
            table.oid
        );
        match self.connection.try_query(&lock)? {
            Ok(rows) => Ok(!rows.is_empty()),
            Err(error) if error.is_undefined_name() => Ok(false),
            Err(error) => Err(copy::read_error(error, table)),
        }
    }

    /// Reads a chunk within the open transaction, which holds the table's lock.
    fn copy(
        &mut self,
        table: &CatalogTable,
        after: Option<&Cursor>,
        limit: u64,
        rows: &mut RowSpool,
    ) -> Result<Chunk> {
        let connection = &mut self.connection;
        let filter = self
            .shared
            .publications
            .filter_of(connection, table)?
            .ok_or_else(copy::table_altered)?;
        let definition = TableDefinition::of(connection, table.oid)?;
        self.types.forget_user_types();
        let withheld = lock(&self.shared.withheld).clone();
        let context = ShapeContext {
            origin: &self.shared.origin,
            withheld: &withheld,
            types: &mut self.types,
            control: connection,
        };
        let plan = self.plan.insert(CopyPlan::new(table, &definition, &filter, context)?);
        let condition = after.and_then(|cursor| plan.after(cursor));
        let is_ordered = plan.order.is_some();
        let limit = (is_ordered || limit == 0).then_some(limit);
        let statement = plan.statement(condition.as_deref(), limit, connection.row_encoding);
        let view = View::take(connection)?;
        connection.try_query(&statement)?.map_err(|error| copy::read_error(error, table))?;
        let mut pushed = Ok(());
        while pushed.is_ok() && connection.copy_row(|row| pushed = rows.push(row))? {}
        pushed?;
        let visibility: Visibility = Arc::new(move |it| view.has_ended(it.number as u32));
        Ok(Chunk {
            table: plan.shape.table.clone(),
            estimated_rows: table.estimated_rows,
            is_ordered,
            is_resumed: condition.is_some(),
            visibility: (!connection.is_standby).then_some(visibility),
        })
    }
}

impl TableReader for ChunkReader {
    type Position = Lsn;

    const LOGS_DDL: bool = false;

    fn await_delivered(&mut self) -> Result<()> {
        self.shared.awaited.await_delivered(&mut self.connection)
    }

    fn has_unpublished_writers(&mut self, table: &TableName) -> Result<Option<bool>> {
        let Some(table) = self.shared.table(table) else { return Ok(None) };
        self.shared.awaited.has_writers(&mut self.connection, table.oid).map(Some)
    }

    fn end_of_log(&mut self) -> Result<(Lsn, Transaction)> {
        let end = slot::end_of_log(&mut self.connection)?;
        Ok((end, snapshot::transaction_at(end)))
    }

    fn read_chunk(
        &mut self,
        name: &TableName,
        after: Option<&Cursor>,
        limit: u64,
        rows: &mut RowSpool,
    ) -> Result<Option<Chunk>> {
        let Some(table) = self.shared.table(name) else { return Ok(None) };
        // The view that `copy` reports must be the one that its rows come from. But it is then
        // older than the lock, and a rewrite in between would make the table look empty.
        self.connection.query("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
        if !self.lock_table(&table)? {
            self.connection.query("ROLLBACK")?;
            return Ok(None);
        }
        let seen = snapshot::storage(&mut self.connection, &table)?;
        let chunk = self.copy(&table, after, limit, rows)?;
        self.connection.query("COMMIT")?;
        if snapshot::storage(&mut self.connection, &table)? != seen {
            return Err(copy::table_altered());
        }
        Ok(Some(chunk))
    }

    fn decode(&mut self, row: &[u8], values: &mut Values) -> Result<(RowRef, Option<usize>)> {
        let plan = self.plan.as_ref().ok_or_else(protocol_error)?;
        self.line.read(row, self.connection.row_encoding);
        Ok((plan.decode(&self.line, values)?, self.line.bad_text.first().copied()))
    }

    fn cursor(&self, _: Row<'_>) -> Option<Cursor> {
        self.plan.as_ref()?.cursor(&self.line)
    }
}

/// The stream's position.
pub struct StreamedTo(pub Option<Lsn>);

impl Stream<Lsn> for StreamedTo {
    fn has_reached(&self, position: &Lsn) -> bool {
        self.0 >= Some(*position)
    }
}
