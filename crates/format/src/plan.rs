//! A sink's settings, resolved against one table shape.

use std::collections::HashSet;
use std::sync::Arc;

use waybill_core::{Column, Diagnostic, Table};

use crate::audit::Audit;
use crate::avro::{self, Schema, SubjectSchema, rows};
use crate::config::{EncodingConfig, Format, Naming};
use crate::debezium::Envelope;
use crate::field::Field;
use crate::headers::HeaderPlan;
use crate::resolver::{Resolver, Strictness};
use crate::topic::TopicClaims;

/// Everything needed to encode the rows of one table shape.
pub struct Plan {
    pub table: Arc<Table>,
    pub topic: String,
    pub key: Vec<Field>,
    /// Whether the key has the same columns as the table's own key. Both may be empty.
    pub has_table_key: bool,
    /// The columns of the value: all but the excluded ones.
    pub value: Vec<Field>,
    pub headers: HeaderPlan,
    /// The envelope writer, in Debezium's formats.
    pub envelope: Option<Envelope>,
    pub audit: Audit,
    /// The Avro schemas, if the format is Avro or the schemas are sent as headers.
    pub schemas: Option<Schemas>,
}

impl Plan {
    /// The plan must not be run if an error was added to `diagnostics`.
    pub fn new(
        config: &EncodingConfig,
        table: &Arc<Table>,
        strictness: Strictness,
        claims: &mut TopicClaims,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Self {
        let topic = config.topic_for(table);
        if !config.is_scripted {
            diagnostics.extend(claims.claim(config, table, &topic));
        }
        let settings = config.settings_for(table);
        let mut resolver = Resolver { config, table, settings, strictness, diagnostics };
        let excluded = resolver.excluded();
        let key = if config.is_scripted { Vec::new() } else { resolver.key(&excluded) };
        let headers = resolver.headers();

        let as_string = resolver.listed(settings.map(|it| &it.as_string));
        let as_nullable = resolver.listed(settings.map(|it| &it.as_nullable));
        resolver.check_old_rows();
        let has_table_key =
            key.len() == table.key.len() && key.iter().all(|it| table.key.contains(it));
        let field = |index: usize| {
            let mut field = Field::of(table, index);
            field.column.nullable |= as_nullable.contains(&index);
            field.as_string = as_string.contains(&index);
            field
        };
        let key: Vec<_> = key.into_iter().map(field).collect();
        let kept = (0..table.columns.len()).filter(|index| !excluded.contains(index));
        let value: Vec<_> = kept.map(field).collect();
        let (Naming::Prefix(server) | Naming::Instance(server)) = &config.naming;
        let envelope = config
            .format
            .debezium()
            .map(|options| Envelope::new(options, server, table, &key, &value));
        let audit = Audit::new(config, &value);
        let is_shared = claims.is_shared(table, &topic);
        let mut plan = Self {
            table: table.clone(),
            topic: topic.name,
            key,
            has_table_key,
            value,
            headers,
            envelope,
            audit,
            schemas: None,
        };
        let has_schemas =
            !config.is_scripted && (config.format.is_avro() || config.kcop.schema_headers);
        if has_schemas {
            let name = format!("{server}.{table}");
            plan.schemas = Some(Schemas::new(config, &plan, &name, is_shared));
        }
        if let Some(collision) = plan.name_collision(config) {
            diagnostics.push(
                Diagnostic::error(format!("in `{table}`, {collision}"))
                    .fix("exclude one in the sink's `tables`, or rename it"),
            );
        }
        plan
    }

    /// Describes two members of the key or the value that would have the same name, if any would.
    fn name_collision(&self, config: &EncodingConfig) -> Option<String> {
        if let Some(schemas) = &self.schemas {
            return schemas
                .key
                .iter()
                .chain([&schemas.value])
                .find_map(|published| published.schema.name_collision());
        }
        if !config.format.is_audit() {
            return None;
        }
        let columns = self.value.iter().chain(&self.audit.old).map(|field| &field.column.name);
        let mut names = columns.chain(self.audit.journal.iter().map(|(name, _)| name));
        let mut seen = HashSet::new();
        names
            .find(|&name| !seen.insert(name))
            .map(|name| format!("two members would be named `{name}`"))
    }

    /// Rejects a new shape that would publish a column that this plan excludes, perhaps under
    /// another name. This guards the columns that the source does not track through renames.
    pub fn check_successor(&self, next: &Plan) -> Option<Diagnostic> {
        let carries = |plan: &Plan, name: &str| plan.value.iter().any(|f| f.column.name == name);
        let renamed = |column: &Column| {
            next.value.iter().find(|field| {
                field.column.ty == column.ty
                    && self.table.column_index(&field.column.name).is_none()
            })
        };
        let is_followed = |index: usize, column: &Column| {
            self.table.former_names.iter().any(|(own, _)| *own == index)
                || next
                    .table
                    .former_names
                    .iter()
                    .any(|(_, it)| it.column.eq_ignore_ascii_case(&column.name))
        };
        for (index, column) in self.table.columns.iter().enumerate() {
            let name = &column.name;
            if carries(self, name) || is_followed(index, column) {
                continue;
            }
            let now = match next.table.column_index(name) {
                Some(_) if carries(next, name) => name,
                None if let Some(field) = renamed(column) => &field.column.name,
                _ => continue,
            };
            let message = format!(
                "the excluded column `{name}` of `{}` would now be sent, as `{now}` of `{}`",
                self.table, next.table
            );
            return Some(Diagnostic::error(message).fix(
                "list both names in the sink's `tables`, \
                 with `?` after a column that may be absent",
            ));
        }
        None
    }
}

/// The Avro schemas of a table's keys and values.
pub struct Schemas {
    /// `None` if the messages have no key.
    pub key: Option<SubjectSchema>,
    pub value: SubjectSchema,
    pub key_fields: Vec<avro::Field>,
    pub row_fields: Vec<avro::Field>,
}

impl Schemas {
    /// `name` is the namespace of the records, and `is_shared` says whether several tables write to
    /// the plan's topic.
    fn new(config: &EncodingConfig, plan: &Plan, name: &str, is_shared: bool) -> Self {
        let key_name = &format!("{name}.Key");
        let value_name = &format!("{name}.Value");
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
            SubjectSchema::new(schema, subject)
        };
        Self {
            key: (!plan.key.is_empty()).then(|| publish(key, "key")),
            value: publish(value, "value"),
            key_fields,
            row_fields,
        }
    }

    /// The key's and the value's schema as JSON, for the schema headers.
    pub fn json(&self) -> [Option<&str>; 2] {
        [self.key.as_ref().map(|key| &*key.json), Some(&self.value.json)]
    }
}
