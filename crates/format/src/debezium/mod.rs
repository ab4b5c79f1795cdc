//! The `debezium` format: the key and envelope of Debezium's connectors, as Kafka Connect's
//! `JsonConverter` writes them.

mod connector;
mod geometry;
mod options;
mod schema;
mod source;
mod value;

use waybill_core::{Change, MessageBuilder, OldRow, Op, Row, Table, Type, Value};

use self::connector::Connector;
use self::options::Style;
pub use self::options::{DebeziumOptions, Decimals};
use self::schema::{Declared, Schema};
use self::source::Source;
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
}

/// Writes one table's keys and envelopes.
pub struct Envelope {
    style: Style,
    key: Vec<Field>,
    value: Vec<Field>,
    /// The columns whose exact value may need the `waybill.exact` header.
    lossy_fields: Vec<Field>,
    schemas: Option<Schemas>,
    source: Source,
}

struct Schemas {
    name: String,
    /// The key's schema text when every column is declared as the catalog has it.
    catalog_key: String,
    /// The last envelope's column declarations and schema text, cached because consecutive rows
    /// usually share them.
    envelope: (Vec<Declared>, String),
}

impl Envelope {
    pub fn new(
        options: DebeziumOptions,
        server: &str,
        table: &Table,
        key: &[Field],
        value: &[Field],
    ) -> Self {
        let mut envelope = Self {
            style: Style { decimals: options.decimals, connector: Connector::of(&table.origin) },
            key: key.to_vec(),
            value: value.to_vec(),
            lossy_fields: value
                .iter()
                .filter(|f| value::can_be_lossy(&f.column.ty))
                .cloned()
                .collect(),
            schemas: None,
            source: Source::new(server, table),
        };
        if options.schemas {
            let name = format!("{server}.{table}");
            let catalog_key = envelope.key_schema(&name, &vec![Declared::FromCatalog; key.len()]);
            envelope.schemas = Some(Schemas { name, catalog_key, envelope: Default::default() });
        }
        envelope
    }

    pub fn write_key(&self, out: &mut Vec<u8>, row: Row<'_>) {
        let Some(schemas) = &self.schemas else {
            self.write_row(out, &self.key, &[], Some(row));
            return;
        };
        let declared = self.declare(&self.key, [Some(row), None]);
        if declared.iter().all(|&declared| declared == Declared::FromCatalog) {
            out.raw(&schemas.catalog_key);
        } else {
            out.raw(&self.key_schema(&schemas.name, &declared));
        }
        self.write_row(out, &self.key, &declared, Some(row));
        out.push(b'}');
    }

    /// Writes the key for a key-change header: no schema, and decimals as plain numbers.
    pub fn write_header_key(&self, out: &mut Vec<u8>, row: Row<'_>) {
        out.separated(*b"{}", &self.key, |out, field| {
            out.raw(&field.label);
            match row.get(field.index) {
                value @ Value::Decimal(_) if self.style.decimals == Decimals::Precise => {
                    plain::write_value(out, &field.column.ty, value);
                }
                value => _ = value::write(out, &field.column.ty, value, self.style),
            }
        });
    }

    pub fn write_value(&mut self, out: &mut Vec<u8>, event: Event<'_>) {
        let declared = self.write_envelope_schema(out, event);
        self.write_payload(out, event, &declared);
        if self.schemas.is_some() {
            out.push(b'}');
        }
    }

    /// Writes the envelope as JSON for transcoding. An Avro schema cannot vary by record, so an
    /// unfit value is an error.
    pub fn write_value_for_avro(
        &mut self,
        out: &mut Vec<u8>,
        event: Event<'_>,
    ) -> Result<(), EncodeError> {
        self.write_payload(out, event, &[]).map_or(Ok(()), Err)
    }

    /// Writes the key as JSON for transcoding. An unfit value is an error.
    pub fn write_key_for_avro(&self, out: &mut Vec<u8>, row: Row<'_>) -> Result<(), EncodeError> {
        self.write_row(out, &self.key, &[], Some(row)).map_or(Ok(()), Err)
    }

    /// The Avro schemas of the key and the envelope, as Confluent's converter would make them.
    pub fn avro_schemas(&self, name: &str, table: &Table) -> (avro::Schema, avro::Schema) {
        let columns = |fields: &[Field], may_lack: bool| {
            let column = |field: &Field| {
                let mut column = field.column.clone();
                column.nullable |= may_lack && !table.key.contains(&field.index);
                if field.as_string {
                    column.ty = Type::Text;
                }
                Schema::column(&column, Declared::FromCatalog, false, self.style)
            };
            fields.iter().map(column).collect()
        };
        let envelope = Schema::envelope(name, self.style.connector, || {
            columns(&self.value, table.old_row == OldRow::Key)
        });
        (
            Schema::record(format!("{name}.Key"), columns(&self.key, false)).to_avro(),
            envelope.to_avro(),
        )
    }

    /// Writes the envelope without its schema. Returns one of the unfit values, if there were any.
    fn write_payload(
        &mut self,
        out: &mut Vec<u8>,
        event: Event<'_>,
        declared: &[Declared],
    ) -> Option<EncodeError> {
        out.raw(r#"{"before":"#);
        let old_unfit = self.write_row(out, &self.value, declared, event.before);
        out.raw(r#","after":"#);
        let unfit = self.write_row(out, &self.value, declared, event.after);
        self.source.write(out, event.change, event.op);
        unfit.or(old_unfit)
    }

    /// Adds the `waybill.exact` header, with the values that lose information in Debezium's form.
    pub fn write_exact_header(&self, builder: &mut MessageBuilder<'_>, row: Row<'_>) {
        let is_lossy = |field: &&Field| value::is_lossy(&field.column.ty, row.get(field.index));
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
            let (ty, value) = (&field.column.ty, row.get(field.index));
            if field.as_string || declared.get(position) == Some(&Declared::String) {
                value::write_as_string(out, ty, value);
            } else if !value::write(out, ty, value, self.style) {
                let reason = if value.is_known() { IS_UNREPRESENTABLE } else { IS_UNCHANGED };
                unfit = Some(EncodeError { path: vec![field.column.name.clone()], reason });
            }
        });
        unfit
    }

    /// Writes the schema that precedes the payload, and returns how it declares each column. If
    /// schemas are off, it writes nothing and returns an empty list.
    fn write_envelope_schema(&mut self, out: &mut Vec<u8>, event: Event<'_>) -> Vec<Declared> {
        let Some(mut schemas) = self.schemas.take() else { return Vec::new() };
        let declared = self.declare(&self.value, [event.before, event.after]);
        if schemas.envelope.0 != declared || schemas.envelope.1.is_empty() {
            let schema = Schema::envelope(&schemas.name, self.style.connector, || {
                self.columns(&self.value, &declared)
            });
            schemas.envelope = (declared.clone(), schema.preamble());
        }
        out.raw(&schemas.envelope.1);
        self.schemas = Some(schemas);
        declared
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

    fn key_schema(&self, name: &str, declared: &[Declared]) -> String {
        Schema::record(format!("{name}.Key"), self.columns(&self.key, declared)).preamble()
    }

    fn columns(&self, fields: &[Field], declared: &[Declared]) -> Vec<Schema> {
        let column = |(field, &declared): (&Field, _)| {
            let in_key = self.key.iter().any(|key| key.index == field.index);
            Schema::column(&field.column, declared, in_key, self.style)
        };
        fields.iter().zip(declared).map(column).collect()
    }
}
