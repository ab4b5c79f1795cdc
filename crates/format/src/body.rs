//! Writes a message's key and value in each format.

use waybill_core::{Diagnostic, Error, Result, Row, Value};

use crate::avro::{self, BytesAs, EncodeError, IS_NULL, IS_UNCHANGED, SubjectSchema, rows};
use crate::config::{EncodingConfig, Format};
use crate::debezium::Event;
use crate::headers::JournalField;
use crate::json::{JsonBuffer, render};
use crate::plain;
use crate::plan::{Plan, Schemas};
use crate::resolver::replica_identity_fix;

impl Plan {
    /// Writes the key columns of `row` as the message's key.
    #[inline]
    pub fn write_key(
        &self,
        out: &mut Vec<u8>,
        config: &EncodingConfig,
        row: Row<'_>,
    ) -> Result<()> {
        let Some(schemas @ Schemas { key: Some(published), .. }) =
            avro_schemas(&self.schemas, config)
        else {
            match (&self.envelope, config.key_converter(), &self.key[..]) {
                (Some(envelope), Some(converter), _) => envelope.write_key(out, row, converter),
                (.., [only]) if self.has_bare_key => {
                    plain::write_value(out, &only.column.ty, row.get(only.index))
                }
                _ => plain::write_row(out, &self.key, row, config.format == Format::IbmJson),
            }
            return Ok(());
        };
        published.frame(out, config.registration.registry.as_deref())?;
        match &self.envelope {
            Some(envelope) => {
                write_avro_via_json(out, published, |json| envelope.write_key_for_avro(json, row))
            }
            None => rows::write_row(out, &schemas.key_fields, &self.key, row),
        }
        .map_err(|unfit| self.unfit_error(&unfit))
    }

    /// Writes the message's value. `row` is the event's new row, or its old row if it has no new
    /// one.
    #[inline]
    pub fn write_value(
        &mut self,
        out: &mut Vec<u8>,
        config: &EncodingConfig,
        event: Event<'_>,
        row: Option<Row<'_>>,
        entry_type: &str,
    ) -> Result<()> {
        let audited = |out: &mut Vec<u8>, field: JournalField| {
            field.write(out, event.change, entry_type, &config.time_zone)
        };
        let Some(schemas) = avro_schemas(&self.schemas, config) else {
            match (&mut self.envelope, row) {
                (Some(envelope), _) => envelope.write_value(out, event, row),
                (None, Some(row)) if config.format != Format::JsonAudit => {
                    plain::write_row(out, &self.value, row, config.format == Format::IbmJson)
                }
                (None, _) => self.write_json_audit(out, event, audited),
            }
            return Ok(());
        };
        schemas.value.frame(out, config.registration.registry.as_deref())?;
        let fields = &schemas.row_fields;
        let written = match (&mut self.envelope, row) {
            (Some(envelope), _) => write_avro_via_json(out, &schemas.value, |json| {
                envelope.write_value_for_avro(json, event, row)
            }),
            (None, Some(row)) if config.format != Format::AvroAudit => {
                rows::write_row(out, fields, &self.value, row)
            }
            (None, _) => [event.before, event.after]
                .into_iter()
                .try_for_each(|image| rows::write_image(out, fields, &self.value, image)),
        };
        for &(_, field) in &self.audit.journal {
            rows::write_text(out, |out| audited(out, field));
        }
        written.map_err(|unfit| self.unfit_error(&unfit))
    }

    fn write_json_audit(
        &self,
        out: &mut Vec<u8>,
        event: Event<'_>,
        audited: impl Fn(&mut Vec<u8>, JournalField),
    ) {
        out.push(b'{');
        for (fields, row) in [(&self.value, event.after), (&self.audit.old, event.before)] {
            for field in fields {
                let value = row.map_or(Value::Null, |row| row.get(field.index));
                if value.is_known() {
                    out.raw(&field.label);
                    plain::write_value(out, &field.column.ty, value);
                    out.push(b',');
                }
            }
        }
        for (name, field) in &self.audit.journal {
            out.string(name);
            out.push(b':');
            out.string(&render(|out| audited(out, *field)));
            out.push(b',');
        }
        out.pop_if(|last| *last == b',');
        out.push(b'}');
    }

    /// Turns an Avro encoding failure into an error that names the column and the remedy.
    #[cold]
    fn unfit_error(&self, EncodeError { path, reason }: &EncodeError) -> Error {
        let is_in_image = self.envelope.as_ref().is_some_and(|it| !it.options().is_flat)
            && path.len() > 1
            && matches!(&*path[0], "before" | "after");
        let table = &self.table;
        let column = path.get(usize::from(is_in_image)).map_or("", String::as_str);
        let message = format!("column `{column}` of `{table}` {reason}");
        let setting = |key| format!("set `{key}: [{column}]` for the table in the sink's `tables`");
        match *reason {
            IS_NULL => Error::bad_record(message).fix(setting("as_nullable")),
            IS_UNCHANGED => Error::mismatch(Diagnostic::error(message)).fix(format!(
                "{} (for later changes: {})",
                setting("as_string"),
                replica_identity_fix(table)
            )),
            _ => Error::bad_record(message)
                .fix(format!("to write it as a string, {}", setting("as_string"))),
        }
    }
}

/// Transcodes the JSON that `write` produces into Avro.
fn write_avro_via_json(
    out: &mut Vec<u8>,
    published: &SubjectSchema,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), EncodeError>,
) -> Result<(), EncodeError> {
    let mut json = Vec::with_capacity(2048);
    write(&mut json)?;
    avro::transcode(out, &published.schema, &json, BytesAs::Base64)
}

/// The schemas, if the format is Avro. A JSON format can have schemas too, for its headers.
#[inline]
fn avro_schemas<'a>(schemas: &'a Option<Schemas>, config: &EncodingConfig) -> Option<&'a Schemas> {
    if config.format.is_avro() { schemas.as_ref() } else { None }
}
