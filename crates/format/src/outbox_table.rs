//! Turns each new row of an outbox table into a message. The default columns are Debezium's.

use std::sync::Arc;

use waybill_core::{
    BadRecord, Batch, Change, Diagnostic, Entry, Error, Extensions, Header, Located, Message, Op,
    Record, RecordLocation, Routing, Row, Table, TablePattern, Unit, Value,
};

use crate::plain;

/// An outbox table, and the columns that make up its messages.
#[derive(Clone)]
pub struct OutboxTable {
    pub table: Located<TablePattern>,
    pub topic_prefix: String,
    /// The column whose value, after `topic_prefix`, is the topic. The fields below name columns
    /// too.
    pub topic: Located<String>,
    pub key: Located<String>,
    pub value: Located<String>,
    pub partition: Option<Located<String>>,
    pub headers: Vec<Located<String>>,
}

impl OutboxTable {
    /// Whether `table` is the outbox table.
    pub fn is(&self, table: &Table) -> bool {
        self.table.value.matches(&table.schema, &table.name)
    }

    /// Reports each configured column that `table` lacks.
    pub fn check(&self, table: &Table) -> Vec<Diagnostic> {
        let names = [&self.topic, &self.key, &self.value]
            .into_iter()
            .chain(&self.partition)
            .chain(&self.headers);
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
        let read = |name: &Located<String>| {
            let index = column(&change.table, name)?;
            let value = row.get(index);
            if value == Value::Null || !value.is_known() {
                return Ok(None);
            }
            let mut bytes = Vec::new();
            plain::write_text(&mut bytes, &change.table.columns[index].ty, value);
            Ok::<_, Error>(Some(bytes))
        };
        // The change's own headers say whether a snapshot is sending the row again.
        let headers = || {
            let of_column =
                |name: &Located<String>| Ok(Header { key: name.value.clone(), value: read(name)? });
            let own = change.headers.iter().cloned().map(Ok);
            self.headers.iter().map(of_column).chain(own).collect::<Result<Vec<_>, Error>>()
        };
        let message = || -> Result<Message, Error> {
            let route = read(&self.topic)?
                .ok_or_else(|| Error::bad_record(format!("its `{}` is null", self.topic.value)))?;
            let topic = format!("{}{}", self.topic_prefix, String::from_utf8_lossy(&route));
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
                key: read(&self.key)?,
                value: read(&self.value)?,
                time: change.transaction.time,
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

fn column(table: &Table, name: &Located<String>) -> Result<usize, Diagnostic> {
    table.column_like(&name.value).ok_or_else(|| {
        name.error(format!("the outbox `{table}` has no column `{}`", name.value))
            .fix("name its columns under `outbox`: `topic`, `key`, `value` and `headers`")
    })
}
