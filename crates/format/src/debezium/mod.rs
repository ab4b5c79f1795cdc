//! The `debezium` format: the key and envelope of Debezium's connectors, as Kafka Connect's
//! `JsonConverter` writes them.

mod connector;
mod converter;
mod geometry;
mod heartbeat;
mod options;
mod schema;
mod source;
mod time;
mod transactions;
mod value;

use waybill_core::{Change, MessageBuilder, OldRow, Op, Row, Table, Type, Value};

pub use self::connector::Connector;
pub use self::heartbeat::HeartbeatWriter;
pub use self::options::{
    Binary, Converter, DebeziumOptions, Decimals, Deletes, Intervals, Style, Times,
};
use self::schema::{Declared, Schema};
use self::source::Source;
pub use self::source::{VERSION, op_code, sequence, snapshot_mark};
pub use self::transactions::{Order, TransactionWriter, write_transaction_id};

use crate::avro::{self, EncodeError, IS_UNCHANGED, IS_UNREPRESENTABLE};
use crate::field::Field;
use crate::json::JsonBuffer;
use crate::plain;

/// The part of a change that one message carries. A key change becomes a delete and an insert.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub change: &'a Change,
    pub op: Op,
    pub before: Option<Row<'a>>,
    pub after: Option<Row<'a>>,
    /// The event's place in its transaction, if the sink has a transaction topic.
    pub order: Option<Order>,
}

impl<'a> Event<'a> {
    /// The new row, or else the old one.
    pub fn row(&self) -> Option<Row<'a>> {
        self.after.or(self.before)
    }
}

/// The fields of one table's records.
pub struct Layout {
    /// The start of the names of the schemas.
    pub name: String,
    pub key: Vec<Field>,
    pub has_bare_key: bool,
    /// The key as the headers of a key change have it: with no field renamed or added.
    pub header_key: Vec<Field>,
    pub value: Vec<Field>,
    /// The fields that follow the envelope's own.
    pub added: Vec<Field>,
}

/// Writes one table's keys, and its envelopes or flat rows.
pub struct Envelope {
    style: Style,
    layout: Layout,
    /// The columns whose exact value may need the `waybill.exact` header.
    lossy_fields: Vec<Field>,
    /// The key's schema text when every column is declared as the catalog has it.
    key_schema: String,
    /// The last value's column declarations and schema text, cached because consecutive rows
    /// usually share them.
    value_schema: (Vec<Declared>, String),
    source: Source,
}

impl Envelope {
    pub fn new(options: DebeziumOptions, server: &str, table: &Table, layout: Layout) -> Self {
        let style = Style { options, connector: Connector::of(&table.origin) };
        let lossy = layout.value.iter().filter(|it| value::can_be_lossy(&it.column.ty, style));
        let mut envelope = Self {
            style,
            lossy_fields: lossy.cloned().collect(),
            layout,
            key_schema: String::new(),
            value_schema: Default::default(),
            source: Source::new(server, table),
        };
        envelope.key_schema =
            envelope.key_schema(&vec![Declared::FromCatalog; envelope.layout.key.len()]);
        envelope
    }

    pub fn options(&self) -> DebeziumOptions {
        self.style.options
    }

    pub fn write_key(&self, out: &mut Vec<u8>, row: Row<'_>, converter: Converter) {
        let key = &self.layout.key;
        match (converter, &key[..]) {
            (_, [only]) if self.layout.has_bare_key => {
                converter.write_column(out, &only.column, row.get(only.index), self.style);
            }
            (Converter::Json, _) => _ = self.write_row(out, key, &[], Some(row)),
            (Converter::String, _) => {
                out.raw("Struct");
                let present = key.iter().filter(|field| row.get(field.index) != Value::Null);
                out.separated(*b"{}", present, |out, Field { column, index, .. }| {
                    out.raw(&column.name);
                    out.push(b'=');
                    value::write_text(out, &column.ty, row.get(*index), self.style);
                });
            }
            (Converter::JsonWithSchema, _) => {
                let declared = self.declare(key, [Some(row), None]);
                if declared.iter().all(|&declared| declared == Declared::FromCatalog) {
                    out.raw(&self.key_schema);
                } else {
                    out.raw(&self.key_schema(&declared));
                }
                self.write_row(out, key, &declared, Some(row));
                out.push(b'}');
            }
        }
    }

    /// Writes the key for a key-change header: no schema, and decimals as plain numbers.
    pub fn write_header_key(&self, out: &mut Vec<u8>, row: Row<'_>) {
        out.separated(*b"{}", &self.layout.header_key, |out, field| {
            out.raw(&field.label);
            match row.get(field.index) {
                value @ Value::Decimal(_) if self.style.options.decimals == Decimals::Precise => {
                    plain::write_value(out, &field.column.ty, value);
                }
                value => _ = value::write(out, &field.column.ty, value, self.style),
            }
        });
    }

    /// `row` holds the added values, even if the event has no row.
    pub fn write_value(&mut self, out: &mut Vec<u8>, event: Event<'_>, row: Option<Row<'_>>) {
        let options = self.style.options;
        if event.op == Op::Delete && options.deletes == Deletes::NullRow {
            return self.write_null_row(out, event.change.table.columns.len());
        }
        if !options.schemas {
            self.write_payload(out, event, row, &[]);
            return;
        }
        let declared = self.write_value_schema(out, event);
        self.write_payload(out, event, row, &declared);
        out.push(b'}');
    }

    /// Writes a flat row that is null. Its schema has only the table's own `columns`.
    fn write_null_row(&self, out: &mut Vec<u8>, columns: usize) {
        if !self.style.options.schemas {
            return out.raw("null");
        }
        let Layout { name, value, .. } = &self.layout;
        let own = vec![Declared::FromCatalog; value.iter().filter(|it| it.index < columns).count()];
        let schema = Schema::record(format!("{name}.Value"), self.columns(value, &own));
        out.raw(&schema.nullable().preamble());
        out.raw("null}");
    }

    /// Writes the value as JSON for transcoding. An Avro schema cannot vary by record, so an unfit
    /// value is an error.
    pub fn write_value_for_avro(
        &mut self,
        out: &mut Vec<u8>,
        event: Event<'_>,
        row: Option<Row<'_>>,
    ) -> Result<(), EncodeError> {
        self.write_payload(out, event, row, &[]).map_or(Ok(()), Err)
    }

    /// Writes the key as JSON for transcoding. An unfit value is an error.
    pub fn write_key_for_avro(&self, out: &mut Vec<u8>, row: Row<'_>) -> Result<(), EncodeError> {
        let unfit = match &self.layout.key[..] {
            [only] if self.layout.has_bare_key => self.write_field(out, only, false, row),
            key => self.write_row(out, key, &[], Some(row)),
        };
        unfit.map_or(Ok(()), Err)
    }

    /// The Avro schemas of the key and the value, as Confluent's converter would make them.
    pub fn avro_schemas(&self, table: &Table) -> (avro::Schema, avro::Schema) {
        let Layout { name, key, has_bare_key, value, .. } = &self.layout;
        let columns = |fields: &[Field], may_lack: bool| {
            let column = |field: &Field| {
                let mut column = field.column.clone();
                column.nullable |= may_lack && !table.key.contains(&field.index);
                if field.as_string {
                    column.ty = Type::Text;
                }
                Schema::column(&column, Declared::FromCatalog, false, self.style)
            };
            Vec::from_iter(fields.iter().map(column))
        };
        let key = match <[_; 1]>::try_from(columns(key, false)) {
            Ok([only]) if *has_bare_key => only.unnamed(),
            _ => Schema::record(format!("{name}.Key"), columns(key, false)),
        };
        let options = self.style.options;
        let has_old_rows = !options.is_flat || options.has_delete_records();
        let may_lack = has_old_rows && table.old_row == OldRow::Key;
        (key.to_avro(), self.value_schema(|| columns(value, may_lack)).to_avro())
    }

    /// Writes the value without its schema. Returns one of the unfit values, if there were any.
    fn write_payload(
        &mut self,
        out: &mut Vec<u8>,
        event: Event<'_>,
        row: Option<Row<'_>>,
        declared: &[Declared],
    ) -> Option<EncodeError> {
        let Layout { value, added, .. } = &self.layout;
        if self.style.options.is_flat {
            return self.write_row(out, value, declared, row);
        }
        out.raw(r#"{"before":"#);
        let old_unfit = self.write_row(out, value, declared, event.before);
        out.raw(r#","after":"#);
        let unfit = self.write_row(out, value, declared, event.after);
        self.source.write(out, event);
        if let Some(row) = row {
            for field in added {
                out.push(b',');
                out.raw(&field.label);
                self.write_field(out, field, false, row);
            }
        }
        out.push(b'}');
        unfit.or(old_unfit)
    }

    /// Whether a value of `row` loses information in Debezium's form.
    pub fn is_lossy(&self, row: Row<'_>) -> bool {
        self.lossy_fields.iter().any(|it| value::is_lossy(&it.column.ty, row.get(it.index)))
    }

    /// Adds the `waybill.exact` header, with the values that lose information in Debezium's form.
    pub fn write_exact_header(&self, builder: &mut MessageBuilder<'_>, row: Row<'_>) {
        let is_lossy = |it: &&Field| value::is_lossy(&it.column.ty, row.get(it.index));
        let fields: Vec<Field> = self.lossy_fields.iter().filter(is_lossy).cloned().collect();
        if !fields.is_empty() {
            builder.header_with("waybill.exact", |out| plain::write_row(out, &fields, row, false));
        }
    }

    fn write_row(
        &self,
        out: &mut Vec<u8>,
        fields: &[Field],
        declared: &[Declared],
        row: Option<Row<'_>>,
    ) -> Option<EncodeError> {
        let Some(row) = row else {
            out.raw("null");
            return None;
        };
        let mut unfit = None;
        out.separated(*b"{}", fields.iter().enumerate(), |out, (position, field)| {
            out.raw(&field.label);
            let is_string = declared.get(position) == Some(&Declared::String);
            if let Some(error) = self.write_field(out, field, is_string, row) {
                unfit = Some(error);
            }
        });
        unfit
    }

    /// Writes a field's value, and returns an error if the value is unfit for its type.
    #[inline]
    fn write_field(
        &self,
        out: &mut Vec<u8>,
        field: &Field,
        is_string: bool,
        row: Row<'_>,
    ) -> Option<EncodeError> {
        let (ty, value) = (&field.column.ty, row.get(field.index));
        if field.as_string || is_string {
            value::write_as_string(out, ty, value);
        } else if !value::write(out, ty, value, self.style) {
            let reason = if value.is_known() { IS_UNREPRESENTABLE } else { IS_UNCHANGED };
            return Some(EncodeError { path: vec![field.column.name.clone()], reason });
        }
        None
    }

    /// Writes the schema that precedes the payload, and returns how it declares each column.
    fn write_value_schema(&mut self, out: &mut Vec<u8>, event: Event<'_>) -> Vec<Declared> {
        let rows = if self.style.options.is_flat {
            [event.row(), None]
        } else {
            [event.before, event.after]
        };
        let declared = self.declare(&self.layout.value, rows);
        if self.value_schema.0 != declared || self.value_schema.1.is_empty() {
            let schema = self.value_schema(|| self.columns(&self.layout.value, &declared));
            self.value_schema = (declared.clone(), schema.preamble());
        }
        out.raw(&self.value_schema.1);
        declared
    }

    fn value_schema(&self, columns: impl Fn() -> Vec<Schema>) -> Schema {
        let Layout { name, added, .. } = &self.layout;
        if self.style.options.is_flat {
            return Schema::record(format!("{name}.Value"), columns());
        }
        let added = self.columns(added, &vec![Declared::FromCatalog; added.len()]);
        Schema::envelope(name, self.style.connector, columns, added)
    }

    /// For each field, the loosest declaration that any of `rows` needs.
    fn declare(&self, fields: &[Field], rows: [Option<Row<'_>>; 2]) -> Vec<Declared> {
        let mut scratch = Vec::new();
        let mut declare = |field: &Field, row: &Row<'_>| {
            scratch.clear();
            match row.get(field.index) {
                Value::Null | Value::Absent if !field.column.nullable => Declared::Optional,
                Value::Text(_) if matches!(field.column.ty, Type::Text | Type::Json) => {
                    Declared::FromCatalog
                }
                Value::Bytes(_) if field.column.ty == Type::Bytes => Declared::FromCatalog,
                value if value::write(&mut scratch, &field.column.ty, value, self.style) => {
                    Declared::FromCatalog
                }
                _ => Declared::String,
            }
        };
        let loosest = |field| rows.iter().flatten().map(|row| declare(field, row)).max();
        fields.iter().map(loosest).map(|found| found.unwrap_or(Declared::FromCatalog)).collect()
    }

    fn key_schema(&self, declared: &[Declared]) -> String {
        let Layout { name, key, .. } = &self.layout;
        Schema::record(format!("{name}.Key"), self.columns(key, declared)).preamble()
    }

    fn columns(&self, fields: &[Field], declared: &[Declared]) -> Vec<Schema> {
        let column = |(field, &declared): (&Field, _)| {
            let in_key = self.layout.key.iter().any(|key| key.index == field.index);
            Schema::column(&field.column, declared, in_key, self.style)
        };
        fields.iter().zip(declared).map(column).collect()
    }
}
