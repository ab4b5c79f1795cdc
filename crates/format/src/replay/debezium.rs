//! Debezium's formats, whose delete is a record, a tombstone or both.

use std::borrow::Cow;

use memchr::memmem;
use waybill_core::{MessageBuffer, Result, Transaction};

use super::codec::{Deletion, Images, RecordCodec, StoredRecord};
use super::delete::DeleteWriter;
use crate::added::{Added, DELETED_FIELD, Metadata};
use crate::avro::{AvroToJson, legal_name, value_schema};
use crate::config::{EncodingConfig, Format};
use crate::debezium::{Converter, DebeziumOptions, Deletes, sequence};
use crate::envelope::{DeleteRewrite, Edit, JsonEnvelope, holds_withheld};

pub struct DebeziumCodec {
    format: Format,
    options: DebeziumOptions,
    keys: Option<Converter>,
    /// The added fields that hold the operation.
    op_fields: Vec<String>,
    avro: AvroToJson,
    deletes: DeleteWriter,
}

impl DebeziumCodec {
    pub fn new(config: &EncodingConfig) -> Self {
        Self {
            format: config.format,
            options: config.format.debezium().unwrap_or_default(),
            keys: config.key_converter(),
            op_fields: (config.tables.iter().flat_map(|entry| &entry.rules.added_fields))
                .filter(|(_, value)| *value == Added::Metadata(Metadata::Op))
                .map(|(name, _)| name.value.clone())
                .collect(),
            avro: AvroToJson::new(config.registration.registry.clone()),
            deletes: DeleteWriter::new(config),
        }
    }

    /// The key and the value as JSON with no schema. Each is `None` if it is not of this format.
    fn decode<'a>(&mut self, record: &StoredRecord<'a>) -> Result<[Option<Cow<'a, [u8]>>; 2]> {
        let payload = |json: Option<_>, converter| Some(Cow::Borrowed(split(json?, converter)?.1));
        let key = self.keys.and_then(|converter| payload(record.key, converter));
        if !self.format.is_avro() {
            return Ok([key, payload(record.value, self.options.value_converter())]);
        }
        let avro_key = if self.keys.is_none() { record.key } else { None };
        let [avro_key, value] = self.avro.convert([avro_key, record.value], record.headers)?;
        Ok([key.or(avro_key.map(Cow::Owned)), value.map(Cow::Owned)])
    }

    /// How the flat row in `json` becomes a delete, or `None` if it holds no row.
    fn flat_delete(
        &self,
        json: &JsonEnvelope<'_>,
        deletion: &Deletion<'_>,
    ) -> Option<DeleteRewrite> {
        // A row that holds a withheld value must not be sent again, so it gets only a tombstone.
        if json.text(DELETED_FIELD)? != "false" || holds_withheld(&json.0, deletion.is_withheld) {
            return None;
        }
        let ops = self.op_fields.iter().map(|name| (name.clone(), Edit::Text("d".into())));
        Some(DeleteRewrite::of_flat_row(
            ops.chain([(DELETED_FIELD.into(), Edit::Text("true".into()))]).collect(),
        ))
    }

    /// The value that deletes the row in `last`, or `None` if `last` holds no row.
    fn delete_envelope(
        &mut self,
        last: &StoredRecord<'_>,
        deletion: &Deletion<'_>,
    ) -> Result<Option<Vec<u8>>> {
        let [_, json] = self.decode(last)?;
        let Some((value, envelope)) = last.value.zip(json.map(JsonEnvelope)) else {
            return Ok(None);
        };
        let rewrite = if self.options.is_flat {
            self.flat_delete(&envelope, deletion)
        } else {
            envelope.object("after").zip(envelope.object("source")).map(|(row, source)| {
                DeleteRewrite {
                    before: "before",
                    after: "after",
                    omits_after: false,
                    withholds_row: holds_withheld(&row, deletion.is_withheld),
                    edits: edits(
                        deletion.transaction,
                        JsonEnvelope(source).member("lsn").is_some(),
                    ),
                }
            })
        };
        let Some(rewrite) = rewrite else { return Ok(None) };
        if self.format.is_avro() {
            return self.avro.rewrite(value, value_schema(last.headers), &rewrite);
        }
        Ok(split(value, self.options.value_converter()).map(|(schema, payload)| {
            let end: &[u8] = if schema.is_empty() { b"" } else { b"}" };
            [schema, &rewrite.json(payload), end].concat()
        }))
    }
}

impl RecordCodec for DebeziumCodec {
    fn read<'a>(&mut self, record: &StoredRecord<'a>) -> Result<Images<'a>> {
        let [key, json] = self.decode(record)?;
        let key = key.or(record.key.map(Cow::Borrowed));
        let Some(value) = record.value else { return Ok(Images::tombstone(key)) };
        let envelope = JsonEnvelope(json.unwrap_or_default());
        let spell = if self.format.is_avro() { legal_name } else { str::to_owned };
        if self.options.is_flat {
            let is_delete = *envelope.0 == *b"null"
                || envelope.text(DELETED_FIELD).is_some_and(|it| it == "true");
            return Ok(match *envelope.0 {
                _ if is_delete => Images::tombstone(key),
                [b'{', .., b'}'] => Images {
                    // The header with the old row is not in Debezium's form.
                    is_before_unknown: key.is_none() && record.header("waybill.before").is_some(),
                    key,
                    after: Some(envelope.0),
                    unchanged: record.unchanged(spell),
                    ..Images::default()
                },
                _ => Images::foreign(key, value),
            });
        }
        let mut images = Images {
            key,
            after: envelope.object("after"),
            unchanged: record.unchanged(spell),
            ..Images::default()
        };
        if images.key.is_some() && images.after.is_some() {
            return Ok(images);
        }
        match (envelope.text("op").as_deref(), &images.after) {
            (Some("r" | "c"), Some(_)) => {}
            (Some("t"), None) => images.is_truncate = true,
            (Some("d"), None) if images.key.is_some() => {}
            (Some("u"), Some(_)) | (Some("d"), None) => {
                images.set_before(envelope.object("before"));
            }
            _ => return Ok(Images::foreign(images.key, value)),
        }
        Ok(images)
    }

    fn write_delete(
        &mut self,
        last: &StoredRecord<'_>,
        deletion: &Deletion<'_>,
        buffer: &mut MessageBuffer,
    ) -> Result<()> {
        let value = if self.options.has_delete_records() {
            self.delete_envelope(last, deletion)?
        } else {
            None
        };
        if let Some(value) = &value {
            self.deletes.write(last, Some(value), deletion, buffer)?;
        }
        if value.is_some() && self.options.deletes == Deletes::Record {
            return Ok(());
        }
        self.deletes.write(last, None, deletion, buffer)
    }
}

/// Splits a key or a value into what precedes its payload, and the payload.
fn split(data: &[u8], converter: Converter) -> Option<(&[u8], &[u8])> {
    const END_OF_SCHEMA: &[u8] = br#"},"payload":"#;
    if converter != Converter::JsonWithSchema {
        return Some((&[], data));
    }
    if !data.starts_with(br#"{"schema":"#) {
        return None;
    }
    // A schema has no member named `payload`, and a string escapes its quotes, so a search can
    // stand in for parsing the schema.
    let (schema, rest) = data.split_at(memmem::find(data, END_OF_SCHEMA)? + END_OF_SCHEMA.len());
    Some((schema, rest.strip_suffix(b"}")?))
}

/// The members of a delete's envelope that differ from those of the row's last envelope.
fn edits(transaction: &Transaction, has_lsn: bool) -> Vec<(String, Edit)> {
    let times = || {
        let time = transaction.time;
        [("ts_ms", time.div_euclid(1000)), ("ts_us", time), ("ts_ns", time.saturating_mul(1000))]
            .map(|(name, time)| (name, Edit::Int(time)))
    };
    let owned = |(name, edit): (&str, Edit)| (name.to_owned(), edit);
    let position = transaction.log_position;
    let mut source = Vec::from(times());
    source.push(("snapshot", Edit::Text("false".into())));
    if has_lsn {
        source.extend([
            ("sequence", Edit::Text(sequence(transaction, position))),
            ("txId", Edit::Int(transaction.number as i64)),
            ("lsn", Edit::Int(position as i64)),
            ("origin", Edit::Null),
            ("origin_lsn", Edit::Null),
        ]);
    } else {
        source.push(("gtid", transaction.label.clone().map_or(Edit::Null, Edit::Text)));
        source.push(("thread", Edit::Null));
    }
    if let Some(binlog) = &transaction.log_file {
        source.extend([
            ("server_id", Edit::Int(binlog.server_id.into())),
            ("file", Edit::Text(binlog.name.to_string())),
            // The high half of a binlog position is the file's number.
            ("pos", Edit::Int((position as u32).into())),
            ("row", Edit::Int(0)),
        ]);
    }
    let source = Edit::Members(source.into_iter().map(owned).collect());
    let own = [("source", source), ("transaction", Edit::Null), ("op", Edit::Text("d".into()))];
    own.into_iter().chain(times()).map(owned).collect()
}
