//! A sink's settings, resolved against one table shape.

use std::collections::HashSet;
use std::sync::Arc;

use waybill_core::{Column, Diagnostic, Op, Table};

use crate::added::Context;
use crate::audit::Audit;
use crate::avro::{self, Schema, SubjectSchema, rows};
use crate::config::{EncodingConfig, Format};
use crate::debezium::{Connector, Deletes, Envelope};
use crate::exact_documents;
use crate::field::Field;
use crate::filter::RowFilter;
use crate::headers::HeaderPlan;
use crate::resolver::{Resolver, Strictness};
use crate::rewriter::Rewriter;
use crate::target::TargetPlan;
use crate::topic::TopicClaims;

/// Everything needed to encode the rows of one table shape.
pub struct Plan {
    pub table: Arc<Table>,
    pub topic: String,
    pub key: Vec<Field>,
    /// Whether the key has the same columns as the table's own key. Both may be empty.
    pub has_table_key: bool,
    /// The key is its one column's value, and not an object.
    pub has_bare_key: bool,
    /// The fields of a row in the value: all but the excluded columns, and any that are added.
    pub value: Vec<Field>,
    /// Those of `value` whose JSON documents the format embeds.
    pub documents: Vec<Field>,
    pub headers: HeaderPlan,
    pub rewriter: Rewriter,
    /// Whether `rewriter` masks or adds anything.
    pub rewrites: bool,
    /// The filter of changes, and that of a snapshot's rows.
    pub filter: RowFilter,
    pub snapshot_filter: RowFilter,
    /// The operations that send nothing.
    pub skipped: Vec<Op>,
    /// The envelope writer, in Debezium's formats.
    pub envelope: Option<Envelope>,
    pub audit: Audit,
    /// The Avro schemas, if the format is Avro or the schemas are sent as headers.
    pub schemas: Option<Schemas>,
    /// The writer of rows, if they go to a table.
    pub target: Option<TargetPlan>,
    /// The id of the stored shape, if records name it.
    pub shape_id: Option<Vec<u8>>,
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
        if !config.is_scripted && config.target.is_none() {
            diagnostics.extend(claims.claim(config, table, &topic));
        }
        let server = config.server_name();
        let options = config.format.debezium();
        let settings = config.settings_for(table);
        let entries = config.by_specificity(table);
        let skipped = Vec::from_iter(entries.iter().flat_map(|it| &it.rules.skipped).copied());
        let sends_deletes =
            !skipped.contains(&Op::Delete) && options.is_none_or(|it| it.deletes != Deletes::None);

        let mut resolver = Resolver { config, table, settings, strictness, diagnostics };
        let connector = Connector::of(&table.origin);
        let context = Context { server: server.into(), topic: topic.name.clone(), connector };
        let mut rewriter = Rewriter::new(resolver.masks(), context);
        let layout = resolver.layout(&mut rewriter, &topic, sends_deletes);
        let headers = resolver.headers(&mut rewriter);
        let filter = resolver.filter(|rules| rules.conditions.iter().collect());
        let snapshot_filter = resolver
            .filter(|rules| rules.conditions.iter().chain(&rules.snapshot_conditions).collect());
        resolver.check_old_rows();

        let is_own = |field: &Field| table.key.contains(&field.index);
        let is_shared = claims.is_shared(table, &topic);
        let name = layout.name.clone();
        let mut plan = Self {
            table: table.clone(),
            topic: topic.name,
            key: layout.key.clone(),
            has_table_key: layout.header_key.len() == table.key.len()
                && layout.header_key.iter().all(is_own),
            has_bare_key: layout.has_bare_key,
            value: layout.value.clone(),
            documents: if options.is_none() && !config.format.is_avro() {
                exact_documents::fields_of(&layout.value)
            } else {
                Vec::new()
            },
            headers,
            rewrites: !rewriter.changes_nothing(),
            rewriter,
            filter,
            snapshot_filter,
            skipped,
            target: config.target.as_ref().map(|target| {
                let name = settings.and_then(|it| it.target.as_deref());
                TargetPlan::new(target, table, name, [&layout.key, &layout.value])
            }),
            audit: Audit::new(config, &layout.value),
            envelope: options.map(|options| Envelope::new(options, server, table, layout)),
            schemas: None,
            shape_id: None,
        };
        if !config.is_scripted && (config.format.is_avro() || config.kcop.schema_headers) {
            plan.schemas = Some(Schemas::new(config, &plan, &name, is_shared));
        }
        if let Some(collision) = plan.name_collision() {
            diagnostics.push(
                Diagnostic::error(format!("in `{table}`, {collision}"))
                    .fix("exclude one in the sink's `tables`, or rename it"),
            );
        }
        plan.shape_id = config.shapes.as_ref().map(|shapes| shapes.add(config, &plan));
        plan
    }

    /// Describes two members of the key or the value that would have the same name, if any would.
    fn name_collision(&self) -> Option<String> {
        if let Some(schemas) = &self.schemas {
            return schemas
                .key
                .iter()
                .chain([&schemas.value])
                .find_map(|published| published.schema.name_collision());
        }
        let name = |field: &Field| field.column.name.clone();
        let columns = self.value.iter().chain(&self.audit.old).map(name);
        let value = columns.chain(self.audit.journal.iter().map(|(name, _)| name.clone()));
        [Vec::from_iter(value), self.key.iter().map(name).collect()].into_iter().find_map(|names| {
            let mut seen = HashSet::new();
            let repeated = names.iter().find(|&name| !seen.insert(name))?;
            Some(format!("two members would be named `{repeated}`"))
        })
    }

    /// Whether the value holds the column at `index`, unmasked.
    fn carries(&self, index: usize) -> bool {
        self.value.iter().any(|field| field.index == index) && self.rewriter.mask(index).is_none()
    }

    /// Rejects a new shape that would publish a column that this plan excludes or masks, perhaps
    /// under another name. This guards the columns that the source does not track through renames.
    pub fn check_successor(&self, next: &Plan) -> Option<Diagnostic> {
        let renamed = |column: &Column| {
            let mut columns = next.table.columns.iter().enumerate();
            columns.find_map(|(index, other)| {
                let is_new = self.table.column_index(&other.name).is_none();
                (is_new && other.ty == column.ty && next.carries(index)).then_some(&other.name)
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
            if self.carries(index) || is_followed(index, column) {
                continue;
            }
            let now = match next.table.column_index(name) {
                Some(index) if next.carries(index) => name,
                None if let Some(now) = renamed(column) => now,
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
    /// `None` if the messages have no key, or one in another format.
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
            Some(envelope) => envelope.avro_schemas(&plan.table),
            None => (Schema::record(key_name, key_fields.clone()), value),
        };
        let publish = |schema: Schema, part| {
            let subject = config.registration.subject(&plan.topic, is_shared, part, &schema);
            SubjectSchema::new(schema, subject)
        };
        Self {
            key: (!plan.key.is_empty()
                && config.format.debezium().is_none_or(|it| it.keys.is_none()))
            .then(|| publish(key, "key")),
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
