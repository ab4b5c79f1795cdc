//! The rows in the records of one shape.

use std::borrow::Cow;
use std::sync::Arc;

use memchr::memmem;
use serde_json::value::RawValue;
use waybill_core::{
    Column, ColumnName, Error, MessageRef, OldRow, Origin, Result, RowRef, Table, Type, Value,
    Values,
};
use waybill_format::avro::{AvroToJson, legal_name};
use waybill_format::shape::{RowKind, Shape, ShapeColumn};
use waybill_format::{Converter, Format};

use super::value::{Forms, ValueReader, string};
use crate::cells::Object;

pub struct TableDecoder {
    pub shape: Shape,
    pub table: Arc<Table>,
    /// Each column's name as a value spells it.
    names: Vec<String>,
    forms: Forms,
}

/// Where the JSON of one column's value was found.
#[derive(Clone, Copy)]
enum Cell<'a> {
    Missing(Value<'static>),
    /// In the record's format.
    Own(&'a str),
    /// In a header, which has these forms.
    Header(&'a str, Forms),
    /// Text with no quotes, from Kafka Connect's string converter.
    Bare(&'a str),
}

/// A record's key and value as JSON, with no schema.
pub struct Json<'a> {
    record: &'a MessageRef<'a>,
    key: Option<Cow<'a, str>>,
    value: Option<Cow<'a, str>>,
}

impl TableDecoder {
    pub fn new(shape: Shape, former_names: Vec<(usize, ColumnName)>) -> Self {
        let format = shape.format;
        let column = |column: &ShapeColumn| Column {
            nullable: column.nullable,
            max_length: column.max_length,
            declared_type: column.declared_type.as_deref().map(Arc::from),
            ..Column::new(&column.name, column.ty.clone())
        };
        let product =
            ["postgresql", "mysql", "mariadb"].into_iter().find(|it| *it == shape.product);
        let has_old_rows = has_envelope(format) || format.is_audit() || shape.key.is_empty();
        let table = Table {
            id: shape.table_id,
            origin: Arc::new(Origin {
                product: product.unwrap_or_default(),
                database: shape.database.clone(),
                ..Origin::default()
            }),
            schema: shape.schema.clone(),
            name: shape.table.clone(),
            columns: shape.columns.iter().map(column).collect(),
            key: shape.key.iter().map(|&(_, index)| index).collect(),
            old_row: match shape.old_row {
                OldRow::Whole if !has_old_rows => OldRow::Key,
                other => other,
            },
            holds_records: false,
            former_names,
        };
        let spell = if format.is_avro() { legal_name } else { str::to_owned };
        Self {
            names: shape.columns.iter().map(|column| spell(&column.name)).collect(),
            forms: match format.debezium() {
                Some(options) => Forms::Debezium(options),
                None if format.is_avro() => Forms::Avro,
                None => Forms::Json,
            },
            table: table.into(),
            shape,
        }
    }

    fn unreadable(&self) -> Error {
        let format = self.shape.format.description();
        Error::bad_record(format!("it is not a row of `{}` in the format {format}", self.table))
    }

    pub fn json<'a>(&self, record: &'a MessageRef<'a>, avro: &mut AvroToJson) -> Result<Json<'a>> {
        let options = self.shape.format.debezium().unwrap_or_default();
        let mut parts = [record.key, record.value].map(|part| part.map(Cow::Borrowed));
        if self.shape.format.is_avro() {
            let key = record.key.filter(|_| options.keys.is_none());
            let converted = avro.convert([key, record.value], &Vec::from_iter(record.headers()))?;
            for ((part, json), given) in parts.iter_mut().zip(converted).zip([key, record.value]) {
                if given.is_some() {
                    let error = || self.unreadable().fix("give the source its `schema_registry`");
                    *part = Some(json.ok_or_else(error)?.into());
                }
            }
        }
        let text = |part: Option<Cow<'a, [u8]>>, has_schema: bool| {
            let text = part.map(|bytes| match bytes {
                Cow::Borrowed(bytes) if has_schema => {
                    Some(str::from_utf8(payload(bytes)?).ok()?.into())
                }
                Cow::Borrowed(bytes) => Some(str::from_utf8(bytes).ok()?.into()),
                Cow::Owned(bytes) => Some(String::from_utf8(bytes).ok()?.into()),
            });
            text.map(|text| text.ok_or_else(|| self.unreadable())).transpose()
        };
        let [key, value] = parts;
        let key_has_schema =
            options.keys.map_or(options.schemas, |it| it == Converter::JsonWithSchema);
        Ok(Json {
            record,
            key: text(key, key_has_schema)?,
            value: text(value, options.schemas)?.filter(|value: &Cow<'_, str>| value != "null"),
        })
    }

    /// What a record with no `waybill.row` does, as far as it says.
    pub fn infer_kind(&self, json: &Json<'_>) -> RowKind {
        let value = json.value.as_deref().and_then(|value| Object::parse(value).ok());
        let member = |name| value.as_ref()?.text(name).ok()?;
        let format = self.shape.format;
        let word = match format.debezium() {
            Some(options) => member(if options.is_flat { "__deleted" } else { "op" }),
            None => format.is_audit().then(|| member("A_ENTTYP")).flatten(),
        };
        let has_old_row = json.record.header("waybill.before").is_some();
        match word.as_deref() {
            Some("d" | "true" | "DL" | "UB") => RowKind::Delete,
            Some("u" | "UP") if format != Format::AvroAuditRows => RowKind::Update,
            Some("t") => RowKind::Truncate,
            _ if json.value.is_none() && json.key.is_none() && !has_old_row => RowKind::Truncate,
            _ if json.value.is_none() => RowKind::Delete,
            _ if has_old_row => RowKind::Update,
            _ if json.record.header("waybill.txn").is_some() => RowKind::Insert,
            _ => RowKind::Read,
        }
    }

    /// Appends the record's old and new rows, of which it may lack either.
    pub fn rows(
        &self,
        json: &Json<'_>,
        kind: RowKind,
        values: &mut Values,
    ) -> Result<[Option<RowRef>; 2]> {
        if kind == RowKind::Truncate {
            return Ok([None; 2]);
        }
        let is_old = matches!(kind, RowKind::Delete | RowKind::Old);
        let [old, new] = self.cells(json, is_old).ok_or_else(|| self.unreadable())?;
        let old = old.filter(|_| is_old || kind == RowKind::Update);
        let mut push = |cells: Option<Vec<_>>| cells.map(|it| self.push(&it, values)).transpose();
        Ok([push(old)?, push(new)?])
    }

    /// Finds each column of the old row and of the new one.
    fn cells<'a>(&self, json: &'a Json<'a>, is_old: bool) -> Option<[Option<Vec<Cell<'a>>>; 2]> {
        let header = |name| str::from_utf8(json.record.header(name)?).ok();
        let [mut old, mut new] = match json.value.as_deref() {
            Some(value) => self.images(&Object::parse(value).ok()?, is_old)?,
            None => [None, None],
        };
        if let Some(cells) = old.as_mut().filter(|_| self.shape.old_row != OldRow::Whole) {
            // Debezium's formats write null for what the log left out.
            for cell in cells.iter_mut().filter(|cell| matches!(cell, Cell::Own("null"))) {
                *cell = Cell::Missing(Value::Absent);
            }
        }
        if let Some(before) = header("waybill.before") {
            self.add_header(old.insert(self.no_cells()), before, Forms::Json)?;
        }
        // The formats that embed a document give its exact text as a string.
        let exact_forms = if matches!(self.forms, Forms::Json) { Forms::Avro } else { Forms::Json };
        if let Some((old, exact)) = old.as_mut().zip(header("waybill.exact-before")) {
            self.add_header(old, exact, exact_forms)?;
        }
        let row = if is_old { old.get_or_insert_with(|| self.no_cells()) } else { new.as_mut()? };
        if self.table.key.iter().any(|&index| matches!(row[index], Cell::Missing(_))) {
            self.add_key(row, json.key.as_deref()?)?;
        }
        if let Some(exact) = header("waybill.exact") {
            self.add_header(row, exact, exact_forms)?;
        }
        if let Some(names) = header("waybill.unchanged").filter(|_| !is_old) {
            let names = format!(",{names},");
            for (cell, column) in row.iter_mut().zip(&self.shape.columns) {
                if names.contains(&format!(",{},", column.name)) {
                    *cell = Cell::Missing(Value::Unchanged);
                }
            }
        }
        Some([old, new.filter(|_| !is_old)])
    }

    fn no_cells<'a>(&self) -> Vec<Cell<'a>> {
        vec![Cell::Missing(Value::Absent); self.names.len()]
    }

    /// The old and the new row that a value holds.
    fn images<'a, 's>(
        &'s self,
        value: &Object<'a>,
        is_old: bool,
    ) -> Option<[Option<Vec<Cell<'a>>>; 2]> {
        let of = |object: &Object<'a>, name: &dyn Fn(usize) -> Option<&'s str>| {
            let cell = |index| {
                let name = name(index).filter(|_| !self.shape.columns[index].is_only_in_key);
                let json = name.and_then(|name| member(object, index, name));
                json.map_or(Some(Cell::Missing(Value::Absent)), |json| self.own(index, json))
            };
            (0..self.names.len()).map(cell).collect::<Option<Vec<_>>>()
        };
        let own_name = &|index: usize| Some(&*self.names[index]);
        let nested = |position, name| match member(value, position, name)? {
            "null" => Some(None),
            image => of(&Object::parse(image).ok()?, own_name).map(Some),
        };
        Some(match self.shape.format {
            format if has_envelope(format) => [nested(0, "before")?, nested(1, "after")?],
            Format::AvroAudit => [nested(0, "beforeImage")?, nested(1, "afterImage")?],
            Format::JsonAudit => {
                let old_name = &|index: usize| self.shape.columns[index].old_name.as_deref();
                [Some(of(value, old_name)?), Some(of(value, own_name)?)]
            }
            _ if is_old => [Some(of(value, own_name)?), None],
            _ => [None, Some(of(value, own_name)?)],
        })
    }

    /// The cell for a member of a key or a value, without the union that IBM's JSON puts around it.
    fn own<'a>(&self, index: usize, json: &'a str) -> Option<Cell<'a>> {
        if self.shape.format == Format::IbmJson
            && self.shape.columns[index].nullable
            && json != "null"
        {
            return Some(Cell::Own(Object::parse(json).ok()?.0.first()?.1.get()));
        }
        Some(Cell::Own(json))
    }

    fn add_header<'a>(&self, row: &mut [Cell<'a>], json: &'a str, forms: Forms) -> Option<()> {
        let object = Object::parse(json).ok()?;
        for (index, (cell, column)) in row.iter_mut().zip(&self.shape.columns).enumerate() {
            *cell =
                member(&object, index, &column.name).map_or(*cell, |it| Cell::Header(it, forms));
        }
        Some(())
    }

    fn add_key<'a>(&self, row: &mut [Cell<'a>], key: &'a str) -> Option<()> {
        let Shape { key: members, added_to_key, has_bare_key, format, .. } = &self.shape;
        let converter = format.debezium().and_then(|options| options.keys);
        match (converter, &members[..]) {
            (Some(Converter::String), &[(_, index)]) if *has_bare_key => {
                row[index] = Cell::Bare(key)
            }
            (_, &[(_, index)])
                if *has_bare_key && (converter.is_some() || *format != Format::Avro) =>
            {
                row[index] = Cell::Own(serde_json::from_str::<&RawValue>(key).ok()?.get())
            }
            (Some(Converter::String), _) => {
                let mut rest = key.strip_prefix("Struct{")?.strip_suffix('}')?;
                for name in added_to_key.iter().rev() {
                    rest = rest.rsplit_once(&format!(",{name}="))?.0;
                }
                for (position, (name, index)) in members.iter().enumerate().rev() {
                    let label = format!("{}{name}=", if position == 0 { "" } else { "," });
                    // Text that looks like a label would make the key ambiguous.
                    let (start, value) = rest
                        .split_once(&label)
                        .filter(|(_, it)| position == 0 || !it.contains(&label))?;
                    (rest, row[*index]) = (start, Cell::Bare(value));
                }
            }
            _ => {
                let object = Object::parse(key).ok()?;
                for (position, (name, index)) in members.iter().enumerate() {
                    let json = member(&object, position, name)
                        .or_else(|| member(&object, position, &legal_name(name)))?;
                    row[*index] = self.own(*index, json)?;
                }
            }
        }
        Some(())
    }

    fn push(&self, cells: &[Cell<'_>], values: &mut Values) -> Result<RowRef> {
        let mut read = |(cell, column): (&Cell<'_>, &ShapeColumn)| {
            let forms = if let Cell::Header(_, forms) = *cell { forms } else { self.forms };
            let mut reader = ValueReader { values, forms, depth: 0 };
            match *cell {
                Cell::Missing(value) => {
                    values.push(value);
                    Some(())
                }
                // With no `waybill.exact`, only `NOT NULL` tells JSON's null from SQL's.
                Cell::Own("null")
                    if column.ty == Type::Document
                        && !column.nullable
                        && matches!(forms, Forms::Json) =>
                {
                    values.push(Value::Text("null"));
                    Some(())
                }
                Cell::Own(json)
                    if column.as_string
                        && let Some(text) = string(json) =>
                {
                    reader.read_text(&column.ty, &text)
                }
                Cell::Own(json) | Cell::Header(json, _) => reader.read(&column.ty, json),
                Cell::Bare(text) => reader.read_bare(&column.ty, text),
            }
        };
        let failed = cells.iter().zip(&self.shape.columns).find(|&pair| read(pair).is_none());
        let row = values.end_row();
        failed.map_or(Ok(row), |(_, ShapeColumn { name, .. })| {
            Err(Error::bad_record(format!(
                "its `{name}` is no value of that column of `{}`",
                self.table
            )))
        })
    }
}

fn has_envelope(format: Format) -> bool {
    format.debezium().is_some_and(|options| !options.is_flat)
}

/// The JSON of the member `name`, which is usually at `position`.
#[inline]
fn member<'a>(object: &Object<'a>, position: usize, name: &str) -> Option<&'a str> {
    let usual = object.0.get(position).filter(|(found, _)| found == name);
    Some(usual.or_else(|| object.0.iter().find(|(found, _)| found == name))?.1.get())
}

/// What follows Kafka Connect's schema. A schema has no member named `payload`, so it need not be parsed.
fn payload(json: &[u8]) -> Option<&[u8]> {
    const END_OF_SCHEMA: &[u8] = br#"},"payload":"#;
    json[memmem::find(json, END_OF_SCHEMA)? + END_OF_SCHEMA.len()..].strip_suffix(b"}")
}
