//! Kafka Connect's converters, for a value that stands alone and for Debezium's own records.

use waybill_core::{Column, Error, MessageBuffer, MessageBuilder, Result, Value};

use super::options::{Converter, Style};
use super::schema::{Declared, Schema};
use super::value;
use crate::avro::{self, BytesAs, SubjectSchema};
use crate::config::EncodingConfig;
use crate::json::{JsonBuffer, label, quote};

impl Converter {
    /// Writes one column's value as a whole key or value.
    pub(crate) fn write_column(
        self,
        out: &mut Vec<u8>,
        column: &Column,
        value: Value<'_>,
        style: Style,
    ) {
        if self == Self::String {
            return value::write_text(out, &column.ty, value, style);
        }
        let mut json = Vec::new();
        let fits = value::write(&mut json, &column.ty, value, style);
        if self == Self::Json {
            return out.append(&mut json);
        }
        let declared = if fits { Declared::FromCatalog } else { Declared::String };
        out.raw(&Schema::column(column, declared, true, style).unnamed().preamble());
        out.append(&mut json);
        out.push(b'}');
    }
}

/// The writer of a topic of Debezium's own, whose keys are structs with one string.
pub struct OwnTopic {
    pub topic: String,
    key_field: &'static str,
    /// `None` for keys that the string converter writes.
    key: Option<Part>,
    value: Part,
}

/// How a key or a value is written, given its JSON.
enum Part {
    /// The JSON, after this schema if it is not empty.
    Json(String),
    Avro(SubjectSchema),
}

impl OwnTopic {
    /// `key` has the name of the key's schema, and that of its one field.
    pub fn new(
        config: &EncodingConfig,
        topic: &str,
        (key, key_field): (&str, &'static str),
        value: Schema,
    ) -> Self {
        let part = |converter, schema: Schema, name| match converter {
            Some(Converter::JsonWithSchema) => Part::Json(schema.preamble()),
            Some(_) => Part::Json(String::new()),
            None => {
                let schema = schema.to_avro();
                let subject = config.registration.subject(topic, false, name, &schema);
                Part::Avro(SubjectSchema::new(schema, subject))
            }
        };
        let key = Schema::versioned(key, vec![Schema::of("string").required(key_field)]);
        let keys = config.key_converter();
        let values = config.format.debezium().filter(|_| !config.format.is_avro());
        Self {
            topic: topic.into(),
            key_field,
            key: (keys != Some(Converter::String)).then(|| part(keys, key, "key")),
            value: part(values.map(|options| options.value_converter()), value, "value"),
        }
    }

    /// Appends a message, and returns it so that it can be given headers.
    pub fn write<'a>(
        &self,
        buffer: &'a mut MessageBuffer,
        config: &EncodingConfig,
        time_millis: i64,
        key: &str,
        value: &str,
    ) -> Result<MessageBuilder<'a>> {
        let mut builder = buffer.begin(&self.topic, time_millis);
        let field = self.key_field;
        match &self.key {
            None => builder.field(Some(format!("Struct{{{field}={key}}}").as_bytes())),
            Some(part) => {
                let json = format!("{{{}{}}}", label(field), quote(key));
                builder.field_with(|out| part.write(out, config, &json))?;
            }
        }
        builder.field_with(|out| self.value.write(out, config, value))?;
        Ok(builder)
    }
}

impl Part {
    fn write(&self, out: &mut Vec<u8>, config: &EncodingConfig, json: &str) -> Result<()> {
        match self {
            Self::Json(schema) if schema.is_empty() => out.raw(json),
            Self::Json(schema) => out.raw(&format!("{schema}{json}}}")),
            Self::Avro(published) => {
                published.frame(out, config.registration.registry.as_deref())?;
                avro::transcode(out, &published.schema, json.as_bytes(), BytesAs::Base64).map_err(
                    |unfit| {
                        Error::stop(format!(
                            "a record for `{}` {}",
                            published.subject, unfit.reason
                        ))
                    },
                )?;
            }
        }
        Ok(())
    }
}
