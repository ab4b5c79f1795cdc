//! A message's key and value in each format, and their Avro schemas.

use std::collections::HashSet;

use waybill_core::{Diagnostic, Error, Result, Row, Value};

use crate::avro::{self, BytesAs, IS_NULL, IS_UNCHANGED, Published, Schema, Unfit, rows};
use crate::debezium::Event;
use crate::headers::JournalField;
use crate::json::{JsonBuffer, label, render};
use crate::plan::{Field, Plan, replica_identity_fix};
use crate::{EncodingConfig, Format, plain};

/// What the audit formats add to a row.
#[derive(Default)]
pub struct Audit {
    /// In `json-audit`, the columns under the names of their old values.
    old: Vec<Field>,
    journal: Vec<(String, JournalField)>,
}

impl Audit {
    pub fn new(config: &EncodingConfig, columns: &[Field]) -> Self {
        let prefix = config.kcop.before_prefix.as_deref().unwrap_or("B_");
        let renamed = |field: &Field| {
            let mut old = field.clone();
            old.column.name.insert_str(0, prefix);
            Field { label: label(&old.column.name), ..old }
        };
        let journal = config.kcop.audit_fields.as_deref().unwrap_or(&JournalField::AUDITED).iter();
        Self {
            old: columns
                .iter()
                .filter(|_| config.format == Format::JsonAudit)
                .map(renamed)
                .collect(),
            journal: journal
                .filter(|_| config.format.is_audit())
                .map(|&(name, field)| (format!("A_{name}"), field))
                .collect(),
        }
    }
}

pub struct Schemas {
    pub key: Option<Published>,
    pub value: Published,
    key_fields: Vec<avro::Field>,
    row_fields: Vec<avro::Field>,
}

impl Schemas {
    /// `name` is the namespace of its records.
    pub fn new(config: &EncodingConfig, plan: &Plan, name: &str, is_shared: bool) -> Self {
        let (key_name, value_name) = (&format!("{name}.Key"), &format!("{name}.Value"));
        let key_fields =
            Vec::from_iter(plan.key.iter().map(|column| rows::field(key_name, column)));
        let row_fields =
            Vec::from_iter(plan.value.iter().map(|column| rows::field(value_name, column)));
        let audited =
            plan.audit.journal.iter().map(|(name, _)| avro::Field::new(name, Schema::String));
        let value = match config.format {
            Format::AvroAudit => {
                let image = |name| {
                    avro::Field::new(
                        name,
                        Schema::record(value_name, row_fields.clone()).optional(),
                    )
                };
                Schema::record(
                    &format!("{name}.Audit"),
                    [image("beforeImage"), image("afterImage")]
                        .into_iter()
                        .chain(audited)
                        .collect(),
                )
            }
            Format::JsonAudit => {
                let columns = plan.value.iter().chain(&plan.audit.old).cloned().map(|mut field| {
                    field.column.nullable = true;
                    rows::field(value_name, &field)
                });
                Schema::record(value_name, columns.chain(audited).collect())
            }
            _ => Schema::record(value_name, row_fields.iter().cloned().chain(audited).collect()),
        };
        let (key, value) = match &plan.envelope {
            Some(envelope) => envelope.avro_schemas(name, &plan.table),
            None => (Schema::record(key_name, key_fields.clone()), value),
        };
        let publish = |schema: Schema, part| {
            let subject = config.registration.subject(&plan.topic, is_shared, part, &schema);
            Published::new(schema, subject)
        };
        Self {
            key: (!plan.key.is_empty()).then(|| publish(key, "key")),
            value: publish(value, "value"),
            key_fields,
            row_fields,
        }
    }

    pub fn json(&self) -> [Option<&str>; 2] {
        [self.key.as_ref().map(|key| &*key.json), Some(&self.value.json)]
    }
}

impl Plan {
    /// Two members of a key or a value that have one name.
    pub fn clash(&self, config: &EncodingConfig) -> Option<String> {
        if let Some(schemas) = &self.schemas {
            return schemas
                .key
                .iter()
                .chain([&schemas.value])
                .find_map(|published| published.schema.clash());
        }
        let columns = self.value.iter().chain(&self.audit.old).map(|field| &field.column.name);
        let mut names = columns
            .chain(self.audit.journal.iter().map(|(name, _)| name))
            .filter(|_| config.format.is_audit());
        let mut seen = HashSet::new();
        names
            .find(|&name| !seen.insert(name))
            .map(|name| format!("two members would be named `{name}`"))
    }

    #[inline]
    pub fn write_key(
        &self,
        out: &mut Vec<u8>,
        config: &EncodingConfig,
        row: Row<'_>,
    ) -> Result<()> {
        let avro = self.schemas.as_ref().filter(|_| config.format.is_avro());
        let Some((schemas, published)) =
            avro.and_then(|schemas| Some((schemas, schemas.key.as_ref()?)))
        else {
            match &self.envelope {
                Some(envelope) => envelope.write_key(out, row),
                None => plain::write_row(out, &self.key, row, config.format == Format::IbmJson),
            }
            return Ok(());
        };
        published.frame(out, config.registration.registry.as_deref())?;
        match &self.envelope {
            Some(envelope) => {
                by_way_of_json(out, published, |json| envelope.write_fixed_key(json, row))
            }
            None => rows::write_row(out, &schemas.key_fields, &self.key, row),
        }
        .map_err(|unfit| self.explain(&unfit))
    }

    /// `row` is the one that the message is about.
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
        let Some(schemas) = self.schemas.as_ref().filter(|_| config.format.is_avro()) else {
            match (&mut self.envelope, row) {
                (Some(envelope), _) => envelope.write_value(out, event),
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
            (Some(envelope), _) => {
                by_way_of_json(out, &schemas.value, |json| envelope.write_fixed_value(json, event))
            }
            (None, Some(row)) if config.format != Format::AvroAudit => {
                rows::write_row(out, fields, &self.value, row)
            }
            (None, _) => [event.before, event.after]
                .into_iter()
                .try_for_each(|image| rows::write_image(out, fields, &self.value, image)),
        };
        self.audit
            .journal
            .iter()
            .for_each(|&(_, field)| rows::write_text(out, |out| audited(out, field)));
        written.map_err(|unfit| self.explain(&unfit))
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

    #[cold]
    fn explain(&self, Unfit { path, reason }: &Unfit) -> Error {
        let is_in_image =
            self.envelope.is_some() && path.len() > 1 && matches!(&*path[0], "before" | "after");
        let (table, column) =
            (&self.table, path.get(usize::from(is_in_image)).map_or("", String::as_str));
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

fn by_way_of_json(
    out: &mut Vec<u8>,
    published: &Published,
    write: impl FnOnce(&mut Vec<u8>) -> Result<(), Unfit>,
) -> Result<(), Unfit> {
    let mut json = Vec::with_capacity(2048);
    write(&mut json)?;
    avro::transcode(out, &published.schema, &json, BytesAs::Base64)
}
