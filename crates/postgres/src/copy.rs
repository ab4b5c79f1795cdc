//! Reading a table's rows with `COPY`, for the snapshot and for backfills.

use std::borrow::Cow;
use std::sync::Arc;

use waybill_core::{Error, ExcludedColumns, Origin, Result, RowRef, Value, Values};
use waybill_database::snapshot::Cursor;

use crate::catalog::{CatalogTable, KeyOrder, Shape, TableDefinition, TypeCache};

use crate::publication_filter::PublicationFilter;
use crate::value::unreadable;
use crate::wire::server_error::{INSUFFICIENT_PRIVILEGE, ServerError};
use crate::wire::{Connection, Encoding, identifier, literal};

/// Makes rows come in the order of an index: a sort would copy the table to the server's disk.
pub const DISABLE_SORT: &str = "SET enable_sort = off; SET enable_incremental_sort = off";

const NULL: &str = r"\N";

/// How to read one table: the rows and columns that the stream would carry.
pub struct CopyPlan {
    pub shape: Shape,
    pub order: Option<KeyOrder>,
    /// The query, up to and including the publication's row filter.
    select: String,
}

/// What [`CopyPlan::new`] needs to make a shape.
pub struct ShapeContext<'a> {
    pub origin: &'a Arc<Origin>,
    pub withheld: &'a ExcludedColumns,
    pub types: &'a mut TypeCache,
    pub control: &'a mut Connection,
}

impl CopyPlan {
    pub fn new(
        table: &CatalogTable,
        definition: &TableDefinition,
        filter: &PublicationFilter,
        context: ShapeContext<'_>,
    ) -> Result<Self> {
        let ShapeContext { origin, withheld, types, control } = context;
        let relation = definition.as_relation(table, filter.columns.as_deref(), control.version);
        let shape =
            definition.shape(&relation, table.insert_only, origin, withheld, types, control)?;
        let columns = Vec::from_iter(relation.columns.iter().map(|it| identifier(&it.name)));
        let select = format!(
            "SELECT {} FROM {} WHERE ({})",
            columns.join(", "),
            table.table_expression(),
            filter.row_filter.as_deref().unwrap_or("true")
        );
        Ok(Self { shape, order: definition.order(&relation), select })
    }

    /// The condition for the rows after `cursor`, unless the table no longer has its order.
    pub fn after(&self, cursor: &Cursor) -> Option<String> {
        let order = self.order.as_ref()?;
        (order.signature == cursor.order).then(|| order.after(&cursor.key))
    }

    /// The statement that copies the rows that meet `condition`, in order if the table has one.
    pub fn statement(
        &self,
        condition: Option<&str>,
        limit: Option<u64>,
        encoding: Encoding,
    ) -> String {
        let order = self.order.as_ref().map(|order| format!("ORDER BY {}", order.order_by_list()));
        format!(
            "COPY ({} AND {} {} {}) TO STDOUT (ENCODING {})",
            self.select,
            condition.unwrap_or("true"),
            order.unwrap_or_default(),
            limit.map(|limit| format!("LIMIT {limit}")).unwrap_or_default(),
            literal(encoding.name),
        )
    }

    /// Appends `line` to `values` as a row.
    #[inline]
    pub fn decode(&self, line: &Line, values: &mut Values) -> Result<RowRef> {
        let has_escapes = line.text.as_bytes().contains(&b'\\');
        let mut fields = escaped_fields(&line.text);
        for (column, codec) in self.shape.codecs.iter().enumerate() {
            // Fields stay plain slices here: moving a `Cow` for each stalls the processor.
            let pushed = fields.next().and_then(|field| match field {
                NULL => {
                    values.push(Value::Null);
                    Some(())
                }
                _ if has_escapes && field.contains('\\') => codec.push(&unescape(field), values),
                _ => codec.push(field, values),
            });
            pushed.ok_or_else(|| unreadable(&self.shape.table, column))?;
        }
        Ok(values.end_row())
    }

    /// The cursor for the rows after `line`. None if the table has no order, or if a part of the
    /// key is not valid text.
    pub fn cursor(&self, line: &Line) -> Option<Cursor> {
        let order = self.order.as_ref()?;
        let row = Vec::from_iter(fields(&line.text));
        let key = order.indexes.iter().map(|&index| Some(row.get(index)?.as_deref()?.to_owned()));
        Some(Cursor { order: order.signature.clone(), key: key.collect::<Option<_>>()? })
    }
}

/// Explains the server's refusal to read `table`.
pub fn read_error(error: ServerError, table: &CatalogTable) -> Error {
    if error.is_undefined_name() {
        return table_altered();
    }
    if error.code != INSUFFICIENT_PRIVILEGE {
        return error.into();
    }
    Error::from(error).fix(format!(
        "GRANT SELECT ON {} TO the role; and if the table has row-level security, \
         ALTER ROLE … BYPASSRLS;",
        table.qualified()
    ))
}

pub fn table_altered() -> Error {
    Error::retry(
        "the table was altered, rewritten or truncated just before it was read, so it is read again",
    )
}

/// One row in `COPY`'s text format.
#[derive(Default)]
pub struct Line {
    text: String,
    /// The columns whose bytes are not valid text. They are null in `text`.
    pub bad_text: Vec<usize>,
}

impl Line {
    pub fn read(&mut self, row: &[u8], encoding: Encoding) {
        self.text.clear();
        self.bad_text.clear();
        if let Some(text) = encoding.decode(row) {
            self.text.push_str(&text);
            return;
        }
        for (column, field) in row.split(|&byte| byte == b'\t').enumerate() {
            let text = encoding.decode(field);
            if text.is_none() {
                self.bad_text.push(column);
            }
            self.text.push_str(text.as_deref().unwrap_or(NULL));
            self.text.push('\t');
        }
        self.text.pop();
    }
}

/// The fields of a line of `COPY`'s text format.
pub fn fields(line: &str) -> impl Iterator<Item = Option<Cow<'_, str>>> {
    escaped_fields(line).map(|field| match field {
        NULL => None,
        _ if field.contains('\\') => Some(unescape(field).into()),
        _ => Some(field.into()),
    })
}

#[inline]
fn escaped_fields(line: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\t', line.as_bytes()).chain([line.len()]);
    ends.map(move |end| &line[std::mem::replace(&mut start, end + 1)..end])
}

fn unescape(mut field: &str) -> String {
    let mut text = String::with_capacity(field.len());
    while let Some((plain, rest)) = field.split_once('\\') {
        let mut rest = rest.chars();
        text.push_str(plain);
        if let Some(escaped) = rest.next() {
            text.push(match escaped {
                'b' => '\x08',
                'f' => '\x0C',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0B',
                other => other,
            });
        }
        field = rest.as_str();
    }
    text + field
}
