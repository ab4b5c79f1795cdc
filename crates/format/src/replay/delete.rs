//! What a repair's deletes have in common in every format: key, partition, timestamp and headers.

use jiff::tz::TimeZone;
use waybill_core::{Error, Header, MessageBuffer, Op, Result};

use super::codec::{Deletion, StoredRecord};
use crate::added::{Added, Metadata};
use crate::change_encoder::entry_type;
use crate::config::EncodingConfig;
use crate::datetime::journal_timestamp;
use crate::headers::local_time;
use crate::shape::RowKind;

/// Writes the records of a delete.
pub struct DeleteWriter {
    /// The prefix of the headers that the sink's settings ask for.
    prefix: String,
    time_zone: TimeZone,
    /// The added headers that describe a change, by name.
    metadata: Vec<(String, Metadata)>,
    names_shapes: bool,
}

impl DeleteWriter {
    pub fn new(config: &EncodingConfig) -> Self {
        let added = config.tables.iter().flat_map(|entry| &entry.rules.added_headers);
        let metadata = added.filter_map(|(name, value)| match value {
            Added::Metadata(metadata) => Some((name.value.clone(), *metadata)),
            _ => None,
        });
        Self {
            prefix: config.kcop.prefix.clone(),
            time_zone: config.time_zone.clone(),
            metadata: metadata.collect(),
            names_shapes: config.shapes.is_some(),
        }
    }

    /// Appends one record with the key of `last`, and with `value`.
    pub fn write(
        &self,
        last: &StoredRecord<'_>,
        value: Option<&[u8]>,
        deletion: &Deletion<'_>,
        buffer: &mut MessageBuffer,
    ) -> Result<()> {
        if last.key.is_none() {
            let message = format!("a record of `{}` has no key to delete it by", last.topic);
            return Err(Error::bad_record(message).fix("give the table's records a key"));
        }
        let time = deletion.transaction.time;
        buffer.output = deletion.output;
        let mut builder =
            buffer.begin(last.topic, time.div_euclid(1000)).in_partition(last.partition);
        builder.field(last.key);
        builder.field(value);
        for &(name, value) in last.headers {
            if name.starts_with("waybill.") || name.starts_with("__debezium.") {
                continue;
            }
            // The other facts about the last record's change are not true of the delete.
            if let Some((_, metadata)) = self.metadata.iter().find(|(added, _)| added == name) {
                if *metadata == Metadata::Op {
                    builder.header(name, Some(b"d"));
                }
                continue;
            }
            match name.strip_prefix(&self.prefix).unwrap_or(name) {
                "A_ENTTYP" => builder.header(name, Some(entry_type(Op::Delete).as_bytes())),
                "A_TIMSTAMP" => builder.header_with(name, |out| {
                    journal_timestamp(out, local_time(time, &self.time_zone));
                }),
                "A_UTC_TIMESTAMP" => builder.header_with(name, |out| journal_timestamp(out, time)),
                // Consumers cannot read the record without its schemas.
                "KeyRecordSchema" | "ValueRecordSchema" => builder.header(name, value),
                column if (deletion.is_withheld)(column) => {}
                _ => builder.header(name, value),
            }
        }
        builder.header(Header::REPAIR, Some(deletion.cause.as_bytes()));
        if let Some((_, shape_id)) = last.header(Header::ROW).and_then(RowKind::parse)
            && self.names_shapes
        {
            RowKind::Delete.write_header(&mut builder, shape_id);
        }
        if let Some(origin) = deletion.origin {
            builder.header("waybill.origin", Some(origin.as_bytes()));
        }
        Ok(())
    }
}
