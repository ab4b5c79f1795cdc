//! Turns each new row of an outbox table into a message. The default columns are Debezium's.

use std::sync::Arc;

use waybill_core::calendar::MICROS_PER_DAY;
use waybill_core::{
    BadRecord, Batch, Change, Column, Diagnostic, Entry, Error, Extensions, Header, Located,
    Message, Op, Record, RecordLocation, Result, Routing, Row, Table, TablePattern, Unit, Value,
};

use crate::debezium::{Connector, Converter, DebeziumOptions, Style};
use crate::expanded_json::ExpandJson;
use crate::json::{JsonBuffer, label};
use crate::plain;
use crate::table_rules::Named;

/// An outbox table, and the columns that make up its messages.
#[derive(Clone)]
pub struct OutboxTable {
    pub table: Located<TablePattern>,
    pub topic_prefix: String,
    pub topic_suffix: String,
    /// The column whose value, between the prefix and the suffix, is the topic. With `None`, those
    /// two are the whole name. The fields below name columns too.
    pub topic: Option<Located<String>>,
    pub key: Located<String>,
    pub value: Located<String>,
    pub partition: Option<Located<String>>,
    pub timestamp: Option<Located<String>>,
    /// Each header's column, and its name.
    pub headers: Named<String>,
    /// The columns that join the payload in an object, each with its name there.
    pub fields: Named<String>,
    /// The Kafka Connect converters of the key and the value. With `None`, each is the column's text.
    pub key_converter: Option<Converter>,
    pub value_converter: Option<Converter>,
    pub expand_json: Option<ExpandJson>,
    /// Whether a payload that is null or blank becomes a tombstone, whatever the converter.
    pub sends_blank_as_tombstone: bool,
    /// How the converters write decimals, times and binary values.
    pub options: DebeziumOptions,
}

impl OutboxTable {
    /// Whether `table` is the outbox table.
    pub fn is(&self, table: &Table) -> bool {
        self.table.value.matches(&table.schema, &table.name)
    }

    /// Reports each configured column that `table` lacks.
    pub fn check(&self, table: &Table) -> Vec<Diagnostic> {
        let optional = [&self.topic, &self.partition, &self.timestamp].into_iter().flatten();
        let named = self.headers.iter().chain(&self.fields).map(|(column, _)| column);
        let names = [&self.key, &self.value].into_iter().chain(optional).chain(named);
        names.filter_map(|name| column(table, name).err()).collect()
    }

    /// Replaces the outbox table's inserts and snapshot rows with messages, and removes its other
    /// changes.
    pub fn convert(&self, batch: &mut Batch) {
        let values = &batch.values;
        batch.entries.retain_mut(|entry| {
            let Entry::Record(Record::Change(change)) = entry else { return true };
            if !self.is(&change.table) {
                return true;
            }
            match (change.op, change.after) {
                (Op::Insert | Op::Read(_), Some(row)) => {
                    *entry = Entry::Record(self.record(change, values.row(row)))
                }
                (op, _) => {
                    tracing::debug!("the {} of a row of the outbox sends nothing", op.name());
                    return false;
                }
            }
            true
        });
    }

    fn record(&self, change: &Change, row: Row<'_>) -> Record {
        let location = RecordLocation::new(
            &Arc::from(change.table.to_string()),
            Unit::Message,
            change.log_position,
        );
        let transaction = (!change.op.is_snapshot()).then(|| change.transaction.clone());
        let row = OutboxRow { outbox: self, table: &change.table, row };
        let read = |name| row.text(name);
        // The change's own headers say whether a snapshot is sending the row again.
        let headers = || {
            let of_column = |(column, name): &(_, String)| {
                Ok(Header { key: name.clone(), value: row.header(column)? })
            };
            let own = change.headers.iter().cloned().map(Ok);
            self.headers.iter().map(of_column).chain(own).collect::<Result<Vec<_>, Error>>()
        };
        let message = || -> Result<Message, Error> {
            let route = match &self.topic {
                Some(name) => read(name)?
                    .ok_or_else(|| Error::bad_record(format!("its `{}` is null", name.value)))?,
                None => Vec::new(),
            };
            let topic = [&*self.topic_prefix, &String::from_utf8_lossy(&route), &self.topic_suffix]
                .concat();
            if let Some(diagnostic) = waybill_core::topic::name_error(&topic) {
                return Err(Error::bad_record(diagnostic.message));
            }
            let number = |digits: Vec<u8>| {
                str::from_utf8(&digits).ok()?.parse().ok().filter(|&number: &i32| number >= 0)
            };
            let partition = self.partition.as_ref().map(read).transpose()?.flatten();
            let partition = partition
                .map(|digits| {
                    number(digits).ok_or_else(|| {
                        Error::bad_record("its partition is not a non-negative integer")
                    })
                })
                .transpose()?;
            Ok(Message {
                key: row.converted(&self.key, self.key_converter)?,
                value: row.value()?,
                time: row.time()?.unwrap_or(change.transaction.time),
                headers: headers()?,
                location: Some(location.clone()),
                extensions: Some(
                    Extensions {
                        routing: Some(Routing {
                            topic,
                            partition,
                            transaction: transaction.clone(),
                        }),
                        ..Extensions::default()
                    }
                    .into(),
                ),
            })
        };
        match message() {
            Ok(message) => Record::Message(message),
            Err(error) => {
                let value = read(&self.value).ok().flatten().unwrap_or_default();
                Record::Bad(Box::new(BadRecord {
                    key: read(&self.key).ok().flatten(),
                    headers: headers().unwrap_or_default(),
                    ..BadRecord::new(location, error, &value, transaction)
                }))
            }
        }
    }
}

/// One row of the outbox.
struct OutboxRow<'a> {
    outbox: &'a OutboxTable,
    table: &'a Table,
    row: Row<'a>,
}

impl<'a> OutboxRow<'a> {
    fn get(&self, name: &Located<String>) -> Result<(&'a Column, Value<'a>)> {
        let index = column(self.table, name)?;
        let value = self.row.get(index);
        Ok((&self.table.columns[index], if value.is_known() { value } else { Value::Null }))
    }

    fn style(&self) -> Style {
        Style { options: self.outbox.options, connector: Connector::of(&self.table.origin) }
    }

    /// The column's text, or `None` for a null.
    fn text(&self, name: &Located<String>) -> Result<Option<Vec<u8>>> {
        self.converted(name, None)
    }

    fn converted(
        &self,
        name: &Located<String>,
        converter: Option<Converter>,
    ) -> Result<Option<Vec<u8>>> {
        let (column, value) = self.get(name)?;
        let mut bytes = Vec::new();
        match converter {
            None | Some(Converter::String) if value == Value::Null => return Ok(None),
            None => plain::write_text(&mut bytes, &column.ty, value),
            Some(converter) => converter.write_column(&mut bytes, column, value, self.style()),
        }
        Ok(Some(bytes))
    }

    /// With either converter, headers are written as Kafka Connect writes them too.
    fn header(&self, name: &Located<String>) -> Result<Option<Vec<u8>>> {
        let converter = self.outbox.key_converter.or(self.outbox.value_converter);
        self.converted(name, converter.map(|_| Converter::String))
    }

    fn value(&self) -> Result<Option<Vec<u8>>> {
        let OutboxTable { value: name, fields, value_converter, expand_json, .. } = self.outbox;
        let (_, payload) = self.get(name)?;
        let is_blank = matches!(payload, Value::Text(text) if text.trim().is_empty());
        if self.outbox.sends_blank_as_tombstone && (is_blank || payload == Value::Null) {
            return Ok(None);
        }
        let expanded = match (payload, expand_json) {
            (Value::Text(text), Some(mode)) => mode.expand(text),
            _ => None,
        };
        let payload =
            if expanded.is_some() { expanded } else { self.converted(name, *value_converter)? };
        if fields.is_empty() {
            return Ok(payload);
        }
        let mut object = br#"{"payload":"#.to_vec();
        object.extend(payload.unwrap_or_default());
        for (column, name) in fields {
            object.push(b',');
            object.raw(&label(name));
            object.extend(self.converted(column, *value_converter)?.unwrap_or_default());
        }
        object.push(b'}');
        Ok(Some(object))
    }

    /// The message's time in microseconds, if a column gives it.
    fn time(&self) -> Result<Option<i64>> {
        let Some(name) = &self.outbox.timestamp else { return Ok(None) };
        let micros = match self.get(name)?.1 {
            Value::Null => return Ok(None),
            Value::Timestamp { days, micros } => {
                i64::from(days).checked_mul(MICROS_PER_DAY).and_then(|it| it.checked_add(micros))
            }
            _ => None,
        };
        match micros {
            Some(0..) => Ok(micros),
            _ => Err(Error::bad_record(format!(
                "its `{}` is not a timestamp after 1970",
                name.value
            ))),
        }
    }
}

fn column(table: &Table, name: &Located<String>) -> Result<usize, Diagnostic> {
    table.column_like(&name.value).ok_or_else(|| {
        name.error(format!("the outbox `{table}` has no column `{}`", name.value))
            .fix("name its columns under `outbox`: `topic`, `key`, `value` and `headers`")
    })
}
