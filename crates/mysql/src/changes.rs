//! The changes in a committed transaction's events.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;

use waybill_core::{
    Batch, Change, Error, Op, Origin, Record, Result, RowRef, Superseded, Table, Transaction, Value,
};
use waybill_database::record_of;

use crate::binlog::event::{self, Query, RowsKind, RowsOp};
use crate::binlog::statement::{self, Token};
use crate::binlog::{Replay, unreadable};
use crate::catalog::Definition;
use crate::checkpoint::SourceCheckpoint;
use crate::shape::{Fault, Shape, TableMap};
use crate::value::{Cells, Charset, Texts, logged};
use crate::wire::{Bytes, Connection, MysqlFields, is_set};
use crate::{Gtid, Settings, withheld};

const MAX_SHAPES: usize = 20_000;

/// A transaction that is being turned into changes.
pub struct Underway {
    pub gtid: Gtid,
    pub transaction: Arc<Transaction>,
    pub changes: u64,
    /// By the ids that its rows use.
    pub shapes: HashMap<u64, Arc<Shape>>,
}

pub struct Decoder {
    settings: Arc<Settings>,
    pub origin: Arc<Origin>,
    pub control: Connection,
    pub texts: Texts,
    /// Each table's latest, by its names as a table map has them.
    shapes: HashMap<Vec<u8>, Arc<Shape>>,
}

impl Decoder {
    pub fn new(settings: Arc<Settings>, origin: Origin, control: Connection) -> Self {
        Self {
            settings,
            origin: Arc::new(origin),
            control,
            texts: Texts::default(),
            shapes: HashMap::new(),
        }
    }

    /// Goes on until the batch is full. Returns whether the transaction is at its end.
    pub fn decode(
        &mut self,
        events: &mut Replay,
        underway: &mut Underway,
        stored: &mut SourceCheckpoint,
        batch: &mut Batch,
    ) -> Result<bool> {
        while !batch.is_full() {
            let Some((kind, position, body)) = events.next()? else { return Ok(true) };
            match RowsKind::of(kind) {
                Some(kind) => self.rows(kind, position, body, underway, batch)?,
                None if kind == event::TABLE_MAP => self.table_map(body, underway, stored)?,
                None => self.statement(kind, position, body, underway, stored, batch)?,
            }
        }
        Ok(false)
    }

    fn table_map(
        &mut self,
        body: Bytes<'_>,
        underway: &mut Underway,
        stored: &mut SourceCheckpoint,
    ) -> Result<()> {
        let map = TableMap::parse(body).ok_or_else(|| underway.protocol_error())?;
        let shape =
            match self.shapes.get(map.names).filter(|known| known.description == map.description) {
                Some(known) => known.clone(),
                None => {
                    let shape = Arc::new(
                        Shape::of(
                            &map,
                            &self.origin,
                            &stored.mysql.withheld,
                            &mut self.texts,
                            &mut self.control,
                        )
                        .map_err(|fault| match fault {
                            Fault::Unreadable(why) => unreadable(
                                &underway.gtid,
                                &format!("holds rows of `{}.{}`, and {why}", map.schema, map.table),
                            ),
                            Fault::Failed(error) => error,
                        })?,
                    );
                    if self.shapes.len() >= MAX_SHAPES {
                        self.shapes.clear();
                    }
                    self.shapes.insert(map.names.into(), shape.clone());
                    shape
                }
            };
        underway.shapes.insert(map.id, shape);
        if let Some(index) = stored
            .mysql
            .snapshot
            .iter()
            .position(|pending| !pending.progress.streamed && pending.is(map.schema, map.table))
        {
            stored.edit().snapshot[index].progress.streamed = true;
        }
        Ok(())
    }

    fn rows(
        &mut self,
        kind: RowsKind,
        position: u32,
        mut body: Bytes<'_>,
        underway: &mut Underway,
        batch: &mut Batch,
    ) -> Result<()> {
        let shape = body
            .uint_le(6)
            .and_then(|id| underway.shapes.get(&id))
            .cloned()
            .ok_or_else(|| underway.protocol_error())?;
        if !is_whole(kind, shape.columns.len(), &mut body)
            .ok_or_else(|| underway.protocol_error())?
        {
            let fault = format!(
                "holds rows of `{}` that lack columns: its session's `binlog_row_image` was not FULL",
                shape.table
            );
            return Err(unreadable(&underway.gtid, &fault));
        }
        let inflated = kind
            .is_compressed
            .then(|| event::inflate(body).ok_or_else(|| underway.protocol_error()))
            .transpose()?;
        let mut rows = inflated.as_deref().map_or(body, Bytes);
        let (op, has_before, has_after) = match kind.op {
            RowsOp::Insert => (Op::Insert, false, true),
            RowsOp::Update => (Op::Update, true, true),
            RowsOp::Delete => (Op::Delete, true, false),
        };
        let mut log_row = 0;
        while !rows.0.is_empty() {
            let mut cells = Cells::new(&mut batch.values, &mut self.texts, &mut self.control);
            let mut image = |is_there| match is_there {
                true => read_image(&shape, &mut rows, &mut cells)
                    .map(|row| (Some(row), take(&mut cells.no_text))),
                false => Some((None, Vec::new())),
            };
            let images = image(has_before).and_then(|before| Some((before, image(has_after)?)));
            let ((before, in_old), (after, in_new)) =
                images.ok_or_else(|| cells.failure.unwrap_or_else(|| underway.protocol_error()))?;
            // The change that mends a value must get through.
            let no_text = in_new
                .first()
                .or(in_old.iter().find(|column| shape.table.key.contains(column)))
                .copied();
            if let (None, Some(&column)) = (no_text, in_old.first()) {
                let (table, gtid) = (&shape.table, &underway.gtid);
                tracing::warn!(
                    "in transaction {gtid}, an old value of `{}` in `{table}` is no text, and is sent as null",
                    table.columns[column].name
                );
            }
            let change =
                Change { before, after, log_row, ..underway.change(&shape.table, op, position) };
            batch.push(record_of(change, no_text, &batch.values));
            log_row += 1;
        }
        Ok(())
    }

    /// A `TRUNCATE` is a change. Other DDL is none, but may leave a topic unlike its table.
    fn statement(
        &mut self,
        kind: u8,
        position: u32,
        body: Bytes<'_>,
        underway: &mut Underway,
        stored: &mut SourceCheckpoint,
        batch: &mut Batch,
    ) -> Result<()> {
        let query = Query::parse(kind, body).ok_or_else(|| underway.protocol_error())?;
        let set = query
            .collation
            .map(|collation| self.texts.set_of(collation.into(), &mut self.control))
            .transpose()?;
        let charset = set.and_then(Charset::named).unwrap_or(Charset::Utf8);
        let decoded = self.texts.decode(charset, &query.text, &mut self.control)?.map(String::from);
        let mut text = decoded.unwrap_or_else(|| String::from_utf8_lossy(&query.text).into());
        let mut schema = String::from_utf8_lossy(query.schema).into_owned();
        if self.control.value::<u8>("SELECT @@lower_case_table_names")? > 0 {
            // Letter by letter, as the server does: it knows of no final sigma.
            [text, schema] =
                [text, schema].map(|it| it.chars().flat_map(char::to_lowercase).collect());
        }
        let tokens = Vec::from_iter(statement::tokens(&text));
        let captured = |at: usize| {
            statement::table(tokens.get(at..)?, &schema)
                .filter(|(schema, table)| self.settings.selects(schema, table))
        };
        if tokens.first().is_some_and(|verb| verb.is("TRUNCATE")) {
            if let Some((schema, name)) =
                captured(1 + usize::from(tokens.get(1).is_some_and(|word| word.is("TABLE"))))
            {
                let table = self.last_known(schema, name)?;
                batch.push(Record::Change(underway.change(&table, Op::Truncate, position)));
            }
            return Ok(());
        }
        for rename in statement::renames(&tokens, &schema) {
            let renamed = withheld::renamed(
                &rename,
                &self.settings.options.exclusions,
                &stored.mysql.withheld,
            );
            if !renamed.is_empty() {
                stored.edit().withheld.columns.extend(renamed);
            }
        }
        // A new type can have the same table map, where MariaDB's catalog alone tells the two apart.
        let names = HashSet::<&str>::from_iter(tokens.iter().filter_map(Token::name));
        self.shapes.retain(|_, shape| !names.contains(&*shape.table.name));
        let dropped = statement::dropped_schema(&tokens)
            .filter(|schema| self.settings.reaches_into(schema))
            .map(|schema| (schema, "*"));
        if let Some((schema, table)) =
            statement::moved(&tokens).into_iter().find_map(captured).or(dropped)
        {
            tracing::warn!(
                "transaction {} drops, renames or swaps `{schema}.{table}` or a part of it, and the log holds no rows for that; \
                 `waybill verify` shows whether its topic now differs",
                underway.gtid
            );
        }
        Ok(())
    }

    fn last_known(&mut self, schema: &str, name: &str) -> Result<Arc<Table>> {
        if let Some(shape) = self
            .shapes
            .values()
            .find(|shape| shape.table.name == name && shape.table.schema == schema)
        {
            return Ok(shape.table.clone());
        }
        let gone =
            || Definition { schema: schema.into(), name: name.into(), ..Definition::default() };
        Ok(Definition::of(&mut self.control, schema, name)?
            .unwrap_or_else(gone)
            .table(&self.origin)
            .into())
    }
}

impl Underway {
    fn change(&mut self, table: &Arc<Table>, op: Op, position: u32) -> Change {
        self.changes += 1;
        Change {
            table: table.clone(),
            transaction: self.transaction.clone(),
            op,
            ordinal: self.changes,
            log_position: position.into(),
            log_row: 0,
            before: None,
            after: None,
            superseded: Superseded::default(),
            headers: Vec::new(),
            location: None,
        }
    }

    fn protocol_error(&self) -> Error {
        unreadable(&self.gtid, "holds an event that cannot be read")
    }
}

/// Reads up to the rows. Returns whether each image has every column.
fn is_whole(kind: RowsKind, columns: usize, body: &mut Bytes<'_>) -> Option<bool> {
    let _flags = body.u16_le()?;
    if kind.has_extra {
        let length = body.u16_le()?.checked_sub(2)?;
        body.take(length.into())?;
    }
    body.lenenc_int().filter(|&count| count == columns && count > 0)?;
    let images = if kind.op == RowsOp::Update { 2 } else { 1 };
    let present = body.take(images * columns.div_ceil(8))?;
    Some(
        present
            .chunks(columns.div_ceil(8))
            .all(|image| (0..columns).all(|column| is_set(image, column))),
    )
}

fn read_image(shape: &Shape, rows: &mut Bytes<'_>, cells: &mut Cells<'_>) -> Option<RowRef> {
    let nulls = rows.take(shape.columns.len().div_ceil(8))?;
    for (index, (kind, packing)) in shape.columns.iter().enumerate() {
        if is_set(nulls, index) {
            cells.values.push(Value::Null);
        } else {
            logged::push(cells, kind, *packing, rows)?;
            cells.note_column(index);
        }
    }
    Some(cells.values.end_row())
}
