//! Writes row changes for a sink that applies them to tables, as [`row_messages`] describes.

use waybill_core::row_messages::{self, TargetShapes};
use waybill_core::{Column, Error, Header, MessageBuffer, Op, Result, Row, Table, Type};

use crate::copy_text::write_cell;
use crate::debezium::Event;
use crate::field::Field;

/// The settings of a sink that has tables.
#[derive(Clone, Default)]
pub struct TargetConfig {
    pub shapes: TargetShapes,
    /// The schema of every table. `None` keeps the source's.
    pub schema: Option<String>,
}

/// How one table's rows are written.
pub struct TargetPlan {
    /// The number of the shape in [`TargetShapes`].
    shape: i32,
    /// Each column, and whether its lists are written as JSON.
    fields: Vec<(Field, bool)>,
    /// The row indexes of the columns that identify a row: its key, or else all.
    identity: Vec<usize>,
    has_key: bool,
}

impl TargetPlan {
    /// `name` is the target's schema and name, where the settings give them.
    pub fn new(
        config: &TargetConfig,
        table: &Table,
        name: Option<&str>,
        [key, value]: [&[Field]; 2],
    ) -> Self {
        let is_in_value = |field: &&Field| value.iter().any(|it| it.index == field.index);
        let fields = value.iter().chain(key.iter().filter(|field| !is_in_value(field)));
        // Only PostgreSQL has composite types. A copybook's groups become JSON.
        let as_json =
            |field: &Field| table.origin.product.is_empty() && has_groups(&field.column.ty);
        let fields = Vec::from_iter(fields.map(|field| (field.clone(), as_json(field))));
        let column = |(field, as_json): &(Field, bool)| Column {
            ty: if *as_json { Type::Document } else { field.column.ty.clone() },
            ..field.column.clone()
        };
        let place = |field: &Field| fields.iter().position(|(it, _)| it.index == field.index);
        let (schema, name) = match name.map(|name| name.split_once('.').ok_or(name)) {
            Some(Ok((schema, name))) => (Some(schema), name),
            Some(Err(name)) => (None, name),
            None => (None, &*table.name),
        };
        let schema = schema.or(config.schema.as_deref()).unwrap_or(&table.schema);
        let shape = Table {
            schema: if schema.is_empty() { "public" } else { schema }.into(),
            name: name.into(),
            columns: fields.iter().map(column).collect(),
            key: key.iter().filter_map(place).collect(),
            former_names: Vec::new(),
            ..table.clone()
        };
        let identity = if key.is_empty() { value } else { key };
        Self {
            shape: config.shapes.add(shape),
            fields,
            identity: identity.iter().map(|field| field.index).collect(),
            has_key: !key.is_empty(),
        }
    }

    pub fn write(&self, buffer: &mut MessageBuffer, event: Event<'_>) -> Result<()> {
        let Event { change, op, before, after, .. } = event;
        let is_identified = |row: &Row<'_>| self.identity.iter().all(|&it| row.get(it).is_known());
        let before = before.filter(is_identified);
        let (letter, is_complete) = match op {
            Op::Truncate => (row_messages::TRUNCATE, true),
            Op::Delete => (row_messages::DELETE, before.is_some()),
            Op::Update => (row_messages::UPDATE, self.has_key || before.is_some()),
            Op::Insert => (row_messages::INSERT, true),
            Op::Read(_) => (row_messages::READ, true),
        };
        if !is_complete || (self.has_key && after.is_some_and(|row| !is_identified(&row))) {
            let what = if self.has_key { "its key" } else { "its old row, and has no key" };
            return Err(Error::bad_record(format!("it lacks {what}"))
                .fix("give the table a `key` in the sink's `tables` that every change has"));
        }
        let mut builder = buffer
            .begin("", change.transaction.time.div_euclid(1000))
            .in_partition(Some(self.shape));
        builder.field_with(|out| {
            out.push(letter);
            out.extend(before.map(|_| b'\t'));
            before.map_or(Ok(()), |row| self.write_row(out, row))
        })?;
        match after {
            Some(row) => builder.field_with(|out| self.write_row(out, row))?,
            None => builder.field(None),
        }
        let is_unordered = |it: &Header| [Header::CATCH_UP, Header::REPAIR].contains(&&*it.key);
        if op.is_snapshot() || change.headers.iter().any(is_unordered) {
            builder.header("", None);
        }
        Ok(())
    }

    fn write_row(&self, out: &mut Vec<u8>, row: Row<'_>) -> Result<()> {
        let start = out.len();
        for (Field { index, column, .. }, as_json) in &self.fields {
            write_cell(out, column, row.get(*index), *as_json);
            out.push(b'\t');
        }
        let written = &out[start..];
        let Some(zero) = memchr::memchr(0, written) else {
            out.truncate(start.max(out.len() - 1));
            return Ok(());
        };
        let (field, _) = &self.fields[memchr::memchr_iter(b'\t', &written[..zero]).count()];
        let name = &field.column.name;
        Err(Error::bad_record(format!(
            "its column `{name}` has a zero byte, which no text can hold"
        ))
        .fix("correct the value, or exclude the column"))
    }
}

fn has_groups(ty: &Type) -> bool {
    match ty {
        Type::Array(element) => matches!(**element, Type::Array(_)) || has_groups(element),
        _ => matches!(ty, Type::Composite(_) | Type::Map),
    }
}
