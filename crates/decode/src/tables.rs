//! The tables of an input that has no catalog. A table's shape is inferred from its rows, and grows
//! as new columns appear.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::Arc;

use waybill_core::{
    Change, Column, Diagnostic, Error, OldRow, Op, Origin, Record, RecordLocation, Result, RowRef,
    Superseded, Table, Transaction, Type, Value, Values,
};
use waybill_mainframe::{Encoding, InvalidData, RawRecord};

use crate::RecordLayout;
use crate::cells::Cells;

const MAX_TABLES: usize = 10_000;
const MAX_COLUMNS: usize = 4096;
const MAX_NAME_BYTES: usize = 512;

/// The tables seen so far in one input.
pub struct Tables {
    origin: Arc<Origin>,
    layout: RecordLayout,
    encoding: Encoding,
    /// Table shapes, by schema, name, and the type of record if the rows come as raw bytes.
    known: HashMap<(String, String, Option<usize>), Shape>,
    /// A record file's table for each type of record, once they have been created.
    of_types: Vec<Arc<Table>>,
    file_stem: String,
    buffer: Vec<u8>,
}

struct Shape {
    table: Arc<Table>,
    indexes: HashMap<String, usize>,
    /// For each column, whether a value has shown its type.
    is_typed: Vec<bool>,
}

/// The table and the key columns that a change names.
pub struct TableIdentity<'a> {
    pub schema: &'a str,
    pub table: &'a str,
    pub key: &'a [String],
}

/// A change's decoded rows, with the table shape that they follow.
pub struct Images {
    table: Arc<Table>,
    /// The before image and the after image.
    rows: [Option<RowRef>; 2],
}

impl Images {
    pub fn into_change(
        self,
        op: Op,
        transaction: Arc<Transaction>,
        ordinal: u64,
        location: RecordLocation,
    ) -> Record {
        let Self { table, rows: [before, after] } = self;
        Record::Change(Change {
            table,
            transaction,
            op,
            ordinal,
            log_position: location.offset,
            log_row: 0,
            before,
            after,
            superseded: Superseded::default(),
            headers: Vec::new(),
            location: Some(location),
        })
    }
}

/// Makes the transaction of a change that commits alone. Its id is derived from `location`.
pub fn autocommit_transaction(location: &RecordLocation, time: i64) -> Transaction {
    let &RecordLocation { number, offset: log_position, .. } = location;
    Transaction {
        id: [itoa::Buffer::new().format(number), ":", itoa::Buffer::new().format(log_position)]
            .concat(),
        number,
        log_position,
        time,
        ..Transaction::default()
    }
}

/// Keeps the images that `op` uses. A delete requires `before`; an insert, an update or a read
/// requires `after`.
pub fn keep_images<T>(op: Op, [before, after]: [Option<T>; 2]) -> Result<[Option<T>; 2]> {
    let lacks = |image| {
        Err(Error::bad_record(format!(
            "it is an operation `{}` with no field `{image}`",
            op.name()
        )))
    };
    match op {
        Op::Truncate => Ok([None, None]),
        Op::Delete if before.is_none() => lacks("before"),
        Op::Delete => Ok([before, None]),
        _ if after.is_none() => lacks("after"),
        Op::Update => Ok([before, after]),
        _ => Ok([None, after]),
    }
}

impl Tables {
    pub fn new(file: &str, layout: RecordLayout, encoding: Encoding) -> Self {
        Self {
            origin: Arc::new(Origin { journal: file.into(), ..Origin::default() }),
            layout,
            encoding,
            known: HashMap::new(),
            of_types: Vec::new(),
            file_stem: Path::new(file).file_stem().unwrap_or_default().to_string_lossy().into(),
            buffer: Vec::new(),
        }
    }

    /// Appends images that are JSON objects to `values`, widening the table to fit them.
    pub fn of_objects(
        &mut self,
        name: &TableIdentity<'_>,
        images: [Option<Cells<'_>>; 2],
        values: &mut Values,
    ) -> Result<Images> {
        let shape = self.shape(name, None)?;
        for (column, cell) in images.iter().flatten().flatten() {
            shape.observe_column(column, cell.ty())?;
        }
        if images.iter().any(Option::is_some) {
            shape.set_key(name.key)?;
        }
        let mut push = |cells: &Cells<'_>| {
            let mut ordered = vec![None; shape.table.columns.len()];
            for (column, cell) in cells {
                if ordered[shape.indexes[&**column]].replace(cell).is_some() {
                    return Err(Error::bad_record(format!("it has field `{column}` twice")));
                }
            }
            for (column, cell) in shape.table.columns.iter().zip(ordered) {
                match cell {
                    Some(cell) => cell.push(&column.ty, values),
                    None => values.push(Value::Absent),
                }
            }
            Ok(values.end_row())
        };
        let [before, after] =
            images.each_ref().map(|cells| cells.as_ref().map(&mut push).transpose());
        Ok(Images { table: shape.table.clone(), rows: [before?, after?] })
    }

    /// Appends images that are raw record bytes to `values`. `key` is IMS's concatenated key.
    pub fn of_bytes(
        &mut self,
        name: &TableIdentity<'_>,
        images: [Option<Vec<u8>>; 2],
        key: Option<&[u8]>,
        values: &mut Values,
    ) -> Result<Images> {
        let mut rows = [None; 2];
        let mut record_type = None;
        for (row, bytes) in rows.iter_mut().zip(&images) {
            let Some(bytes) = bytes else { continue };
            let (own_type, pushed) = self.push(bytes, key, None, values)?;
            if *record_type.get_or_insert(own_type) != own_type {
                return Err(Error::bad_record("its two images are records of different types")
                    .fix("have the capture send a delete and an insert"));
            }
            *row = Some(pushed);
        }
        let layout = self.layout.copybook();
        let key = if layout.is_some() { name.key } else { &[] };
        // Each type of record is a table of its own.
        let own = layout
            .filter(|it| it.types.len() > 1)
            .zip(record_type)
            .and_then(|(it, index)| it.types[index].name.as_ref());
        let table = own.map_or(name.table.into(), |own| format!("{}.{own}", name.table));
        let shape =
            self.shape(&TableIdentity { table: &table, ..*name }, record_type.or(Some(0)))?;
        shape.set_key(key)?;
        Ok(Images { table: shape.table.clone(), rows })
    }

    /// The tables of a record file, each named after its 01 level or else after the file.
    pub fn of_record_types(&mut self) -> Result<&[Arc<Table>]> {
        let count = self.layout.copybook().map_or(1, |layout| layout.types.len());
        for index in self.of_types.len()..count {
            let named = self.layout.copybook().and_then(|layout| layout.types[index].name.clone());
            let name = named.unwrap_or_else(|| self.file_stem.clone());
            let shape =
                self.shape(&TableIdentity { schema: "", table: &name, key: &[] }, Some(index))?;
            shape.edit().old_row = OldRow::Never;
            let table = shape.table.clone();
            self.of_types.push(table);
        }
        Ok(&self.of_types)
    }

    /// Appends one record of a record file to `values`, as an after image.
    pub fn of_record(&mut self, bytes: &[u8], offset: u64, values: &mut Values) -> Result<Images> {
        let (record_type, row) = self.push(bytes, None, Some(offset), values)?;
        Ok(Images { table: self.of_record_types()?[record_type].clone(), rows: [None, Some(row)] })
    }

    /// Returns the index of the record's type, and its row.
    fn push(
        &mut self,
        bytes: &[u8],
        key: Option<&[u8]>,
        offset: Option<u64>,
        values: &mut Values,
    ) -> Result<(usize, RowRef)> {
        let RecordLayout::Copybook(layout) = &self.layout else {
            values.push(Value::Bytes(bytes));
            values.push(key.map_or(Value::Null, Value::Bytes));
            return Ok((0, values.end_row()));
        };
        let mut record = RawRecord::new(&layout.copybook, bytes, self.encoding);
        record.offset_in_file = offset;
        let invalid = |fault: InvalidData| {
            Error::bad_record(fault.to_string()).fix(
                "check the copybook and the source's settings with `waybill inspect`, or repair \
                 it in a script with INVALID",
            )
        };
        let record_type = layout.type_index(&record).map_err(invalid)?;
        let row =
            layout.push_row(&record, record_type, values, &mut self.buffer).map_err(invalid)?;
        Ok((record_type, row))
    }

    fn shape(
        &mut self,
        name: &TableIdentity<'_>,
        record_type: Option<usize>,
    ) -> Result<&mut Shape> {
        let key = (name.schema.into(), name.table.into(), record_type);
        let is_raw = record_type.is_some();
        if name.schema.len().max(name.table.len()) > MAX_NAME_BYTES {
            return Err(Error::bad_record(format!(
                "its table's name passes the limit of {MAX_NAME_BYTES} bytes"
            )));
        }
        if self.known.len() == MAX_TABLES && !self.known.contains_key(&key) {
            return Err(Error::bad_record(format!("it passes the limit of {MAX_TABLES} tables")));
        }
        if is_raw && matches!(self.layout, RecordLayout::Nothing) {
            let diagnostic =
                Diagnostic::error("it holds a record's bytes, and nothing describes them");
            return Err(Error::mismatch(diagnostic)
                .fix("set `copybook` on the source, or add a script that describes them"));
        }
        Ok(self.known.entry(key).or_insert_with_key(|key| {
            let (columns, holds_records) = match (record_type, &self.layout) {
                (None, _) => (Vec::new(), false),
                (Some(index), RecordLayout::Copybook(layout)) => (layout.columns(index), false),
                _ => (["record", "key"].map(|name| Column::new(name, Type::Bytes)).into(), true),
            };
            Shape {
                indexes: columns.iter().map(|column| column.name.clone()).zip(0..).collect(),
                is_typed: vec![true; columns.len()],
                table: Arc::new(Table {
                    // The id is stable across recoveries, and differs between sources.
                    id: BuildHasherDefault::<DefaultHasher>::new()
                        .hash_one((&self.origin.journal, (&key.0, &key.1, is_raw))),
                    origin: self.origin.clone(),
                    schema: name.schema.into(),
                    name: name.table.into(),
                    columns,
                    key: Vec::new(),
                    old_row: OldRow::Whole,
                    holds_records,
                    former_names: Vec::new(),
                }),
            }
        }))
    }
}

impl Shape {
    /// Copies on write, so that changes already decoded keep the shape they had.
    fn edit(&mut self) -> &mut Table {
        Arc::make_mut(&mut self.table)
    }

    /// Adds the column if it is new, and updates its type to fit a value of type `ty`.
    fn observe_column(&mut self, name: &str, ty: Option<Type>) -> Result<()> {
        let index = match self.indexes.get(name) {
            Some(&index) => index,
            None if self.indexes.len() == MAX_COLUMNS || name.len() > MAX_NAME_BYTES => {
                let limits = format!("{MAX_COLUMNS} columns, with names of {MAX_NAME_BYTES} bytes");
                return Err(Error::bad_record(format!(
                    "table `{}` passes the limit of {limits}",
                    self.table
                )));
            }
            None => {
                self.edit().columns.push(Column::new(name, Type::Text));
                self.is_typed.push(false);
                *self.indexes.entry(name.into()).or_insert(self.is_typed.len() - 1)
            }
        };
        let Some(ty) = ty else { return Ok(()) };
        let known = &self.table.columns[index].ty;
        let wider = match (std::mem::replace(&mut self.is_typed[index], true), known, ty) {
            (true, Type::Document, _) | (true, Type::Decimal { .. }, Type::Int64) => return Ok(()),
            // Each value carries its own type, and retyping the column as text would lose a
            // decimal's scale.
            (true, _, Type::Text) => return Ok(()),
            (_, _, ty) => ty,
        };
        if wider != *known {
            self.edit().columns[index].ty = wider;
        }
        Ok(())
    }

    fn set_key(&mut self, names: &[String]) -> Result<()> {
        let index = |name: &String| {
            let loosely = || {
                self.table.columns.iter().position(|column| column.name.eq_ignore_ascii_case(name))
            };
            let found = self.indexes.get(name).copied().or_else(loosely);
            found.ok_or_else(|| {
                Error::bad_record(format!("its `key` names field `{name}`, which it lacks"))
            })
        };
        let key = names.iter().map(index).collect::<Result<Vec<_>>>()?;
        if key != self.table.key {
            self.edit().key = key;
        }
        Ok(())
    }
}
