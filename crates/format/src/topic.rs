//! Chooses each table's topic, and detects collisions between generated names.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use waybill_core::topic::{MAX_NAME, is_legal_char, name_error};
use waybill_core::{Diagnostic, Table};

use crate::config::{EncodingConfig, Format, Naming};
use crate::kcop::{self, MAP_TABLE};
use crate::route::{self, Route};

/// The topic chosen for a table.
#[derive(Default)]
pub struct Topic {
    pub name: String,
    /// Whether waybill generated the name, as opposed to the user writing it.
    pub generated: bool,
    /// Whether characters that Kafka does not allow were replaced.
    pub sanitized: bool,
    /// Whether the name comes from a setting that applies to all tables.
    pub is_catch_all: bool,
    /// Whether the name comes from a template.
    pub is_templated: bool,
    /// The fields that routes add to each key, with their values.
    pub key_fields: Vec<(String, String)>,
    /// The name that a route gives to the schemas, in place of the table's.
    pub schema_name: Option<String>,
}

impl Topic {
    fn named(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    /// A name made from a table's, with `_` for each character that Kafka does not allow.
    fn made_from(text: &str) -> Self {
        let name: String = text.chars().map(|c| if is_legal_char(c) { c } else { '_' }).collect();
        Self { generated: true, sanitized: name != text, ..Self::named(name) }
    }

    fn follow(&mut self, route: &Route) {
        let Some(name) = route.topic.apply(&self.name) else { return };
        if let Some(field) = &route.key_field {
            let value = route.key_value.as_ref().and_then(|rewrite| rewrite.apply(&self.name));
            self.key_fields.push((field.clone(), value.unwrap_or_else(|| self.name.clone())));
        }
        if route.renames_schemas {
            self.schema_name = Some(name.clone());
        }
        if name != self.name {
            // An expression may send any number of tables to one topic.
            (self.name, self.generated, self.is_catch_all) = (name, false, true);
        }
    }
}

impl EncodingConfig {
    /// The table's generated topic name, before sanitizing and without a suffix. `kcop` properties
    /// identify the table by this name.
    pub(crate) fn generated_name(&self, table: &Table) -> String {
        match &self.naming {
            Naming::Prefix(prefix) => format!("{prefix}.{table}"),
            Naming::Instance(instance) => {
                format!("{instance}.{}.sourcedb.{table}", self.source_id).to_lowercase()
            }
        }
    }

    /// The topics that rows can go to: explicit names, and a pattern for generated ones.
    pub fn destinations(&self) -> Vec<String> {
        let own = self.tables.iter().filter_map(|entry| entry.topic.as_ref());
        let mapped = self.kcop.map_table.iter().map(|(_, topic)| topic);
        let catch_all = self.catch_all().or(self.kcop.map_default.as_ref());
        let named = own.chain(mapped).chain(catch_all).map(|name| route::pattern_of(name));
        let generated = catch_all.is_none().then(|| self.generated_pattern());
        named
            .chain(generated)
            .chain(self.routes.iter().map(|route| route.topic.pattern()))
            .collect()
    }

    /// The topic or template for every table that has none of its own in `tables`.
    fn catch_all(&self) -> Option<&String> {
        self.topic_template.as_ref().or(self.topic.as_ref()).or(self.kcop.map_all.as_ref())
    }

    /// The form of generated topic names, with `*` for `schema.table`.
    pub(crate) fn generated_pattern(&self) -> String {
        match &self.naming {
            Naming::Prefix(prefix) => format!("{prefix}.*{}", self.suffix()),
            Naming::Instance(name) => {
                format!("{name}.{}.sourcedb.*{}", self.source_id, self.suffix())
            }
        }
    }

    /// How many of this sink's settings name `topic`.
    pub(crate) fn times_named(&self, topic: &str) -> usize {
        let own = self.tables.iter().filter_map(|entry| entry.topic.as_ref());
        let mapped = self.kcop.map_table.iter().map(|(_, topic)| topic);
        let catch_all = [&self.topic, &self.kcop.map_all, &self.kcop.map_default];
        let named = own.chain(mapped).chain(catch_all.into_iter().flatten());
        named.filter(|name| *name == topic).count()
    }

    /// Whether the name of the table's topic shows that every record in it is the table's. On any
    /// other topic, the header `waybill.origin` says whose a record is.
    pub fn owns_topic(&self, table: &Table) -> bool {
        let topic = self.topic_for(table);
        !self.is_scripted
            && topic.generated
            && !topic.sanitized
            && !topic.is_templated
            && self.times_named(&topic.name) == 0
    }

    /// The value of the header `waybill.origin`. Repairs compare it with what earlier releases
    /// wrote, so it must not change.
    pub fn origin(&self, table: &Table) -> String {
        format!("{}/{table}", self.pipeline)
    }

    /// The topics that these tables' records go to.
    pub fn topics(&self, tables: &[Arc<Table>]) -> Vec<String> {
        let names: BTreeSet<_> = tables.iter().map(|table| self.topic_for(table).name).collect();
        names.into_iter().collect()
    }

    fn suffix(&self) -> &str {
        let usual = if self.format == Format::IbmJson { "-json" } else { "" };
        self.kcop.topic_suffix.as_deref().unwrap_or(usual)
    }

    pub(crate) fn topic_for(&self, table: &Table) -> Topic {
        let mut topic = self.topic_before_routes(table);
        for route in &self.routes {
            topic.follow(route);
        }
        topic
    }

    fn topic_before_routes(&self, table: &Table) -> Topic {
        let generated = self.generated_name(table);
        let mapped = (self.settings_for(table).and_then(|settings| settings.topic.as_ref()))
            .or(self.catch_all())
            .or(kcop::for_table(&self.kcop.map_table, &generated))
            .or(self.kcop.map_default.as_ref());
        match mapped {
            Some(template) if route::is_template(template) => {
                let generated = template.contains("{table}");
                let topic = Topic::made_from(&route::fill(template, table));
                Topic { generated, is_catch_all: !generated, is_templated: true, ..topic }
            }
            Some(name) => {
                let is_catch_all = [&self.topic, &self.kcop.map_all, &self.kcop.map_default]
                    .iter()
                    .any(|all| all.as_ref() == Some(name));
                Topic { is_catch_all, ..Topic::named(name.clone()) }
            }
            None => {
                let mut topic = Topic::made_from(&generated);
                topic.name += self.suffix();
                topic
            }
        }
    }
}

/// The generated names in use, so that two tables do not share one by accident.
pub struct TopicClaims {
    /// For each topic, the names of its tables, among those known at the start. A table that
    /// replaces another has the same name, and must keep the same Avro subjects.
    tables_by_topic: HashMap<String, Vec<String>>,
    /// Each claimed topic and its table, keyed by the topic's name with `.` replaced by `_`. Kafka
    /// treats names that differ only in those characters as colliding.
    by_collision_key: HashMap<String, (String, String)>,
}

impl TopicClaims {
    pub fn new(config: &EncodingConfig, tables: &[Arc<Table>]) -> Self {
        let mut tables_by_topic = HashMap::<_, Vec<_>>::new();
        for table in tables {
            tables_by_topic
                .entry(config.topic_for(table).name)
                .or_default()
                .push(table.to_string());
        }
        Self { tables_by_topic, by_collision_key: HashMap::new() }
    }

    /// Whether other tables write to this topic too. The answer must not depend on the order in
    /// which tables appear in the log.
    pub fn is_shared(&self, table: &Table, topic: &Topic) -> bool {
        self.tables_by_topic
            .get(&topic.name)
            .map_or(topic.is_catch_all, |names| *names != [table.to_string()])
    }

    /// Claims a generated topic for `table`, and reports a name that is too long, sanitized or
    /// already claimed.
    pub fn claim(
        &mut self,
        config: &EncodingConfig,
        table: &Table,
        topic: &Topic,
    ) -> Option<Diagnostic> {
        if !topic.generated {
            let error = name_error(&topic.name)?;
            let message =
                format!("the topic for `{table}` would be `{}`: {}", topic.name, error.message);
            return Some(Diagnostic { message, ..error });
        }
        let name = &topic.name;
        let key = config.generated_name(table);
        let key =
            key.replace('\\', r"\\").replace(' ', r"\ ").replace(':', r"\:").replace('=', r"\=");
        let fix = if topic.is_templated {
            "name its topic in `tables`, or put `{schema}` in the template".into()
        } else {
            format!("name its topic in `tables`, or in `kcop`: {MAP_TABLE}{key}=<topic>")
        };
        if name.len() > MAX_NAME {
            let message = format!("the topic for `{table}` is over {MAX_NAME} characters long");
            return Some(Diagnostic::error(message).fix(fix));
        }
        let entry = self.by_collision_key.entry(name.replace('.', "_"));
        let (taken, owner) = entry.or_insert_with(|| (name.clone(), table.to_string()));
        let diagnostic = if *owner == table.to_string() {
            if !topic.sanitized {
                return None;
            }
            Diagnostic::warning(format!(
                "Kafka does not allow the name of `{table}`, so its topic is `{name}`"
            ))
        } else if taken == name && !topic.is_templated && config.format.debezium().is_some() {
            Diagnostic::warning(format!(
                "`{owner}` and `{table}` share the topic `{name}`, as in Debezium"
            ))
        } else {
            Diagnostic::error(format!(
                "the topics for `{owner}` and `{table}` collide, as `{name}`"
            ))
        };
        Some(diagnostic.fix(fix))
    }
}
