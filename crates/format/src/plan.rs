//! A layout resolved against one table shape.

use std::collections::HashSet;
use std::sync::Arc;

use waybill_core::{Column, ColumnName, Diagnostic, Exclusion, Located, OldRow, Table};

use crate::body::{Audit, Schemas};
use crate::debezium::Envelope;
use crate::headers::{HeaderPlan, HeaderValue};

use crate::topic::TakenTopics;
use crate::{EncodingConfig, Naming, TableSettings, json, kcop};

#[derive(Clone)]
pub struct Field {
    pub index: usize,
    pub column: Column,
    /// `"name":`
    pub label: String,
    pub as_string: bool,
}

impl Field {
    pub fn of(table: &Table, index: usize) -> Self {
        let column = table.columns[index].clone();
        Self { index, label: json::label(&column.name), column, as_string: false }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    /// The table as it is now: a column that it lacks is a mistake in the settings.
    Current,
    /// A shape from the log, which may be older or newer than the settings.
    Logged,
}

pub struct Plan {
    pub table: Arc<Table>,
    pub topic: String,
    pub key: Vec<Field>,
    /// The key is the table's own, or is empty because the table has none.
    pub has_table_key: bool,
    pub value: Vec<Field>,
    pub headers: HeaderPlan,
    /// Present in Debezium's formats.
    pub envelope: Option<Envelope>,
    pub audit: Audit,
    /// Present for Avro, or for schema headers.
    pub schemas: Option<Schemas>,
}

impl Plan {
    /// The plan must not be run if an error was added to `problems`.
    pub fn new(
        config: &EncodingConfig,
        table: &Arc<Table>,
        strictness: Strictness,
        taken: &mut TakenTopics,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Self {
        let topic = config.topic_for(table);
        if !config.is_scripted {
            diagnostics.extend(taken.take(config, table, &topic));
        }
        let settings = config.settings_for(table);
        let mut resolver = Resolver { config, table, settings, strictness, diagnostics };
        let excluded = resolver.excluded();
        let key = if config.is_scripted { Vec::new() } else { resolver.key(&excluded) };
        let headers = resolver.headers();

        let [as_string, as_nullable] =
            [settings.map(|it| &it.as_string), settings.map(|it| &it.as_nullable)]
                .map(|names| resolver.listed(names));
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
        let is_shared = taken.is_shared(table, &topic);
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
        plan.schemas = has_schemas
            .then(|| Schemas::new(config, &plan, &format!("{server}.{table}"), is_shared));
        diagnostics.extend(plan.clash(config).map(|clash| {
            Diagnostic::error(format!("in `{table}`, {clash}"))
                .fix("exclude one in the sink's `tables`, or rename it")
        }));
        plan
    }

    /// Refuses a new shape that would publish what this one excludes, under another name. This is
    /// for the columns that the source does not follow through renames.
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
        let columns = self.table.columns.iter().enumerate();
        columns.filter(|&(index, it)| !carries(self, &it.name) && !is_followed(index, it)).find_map(|(_, column)| {
let name = &column.name;
            let now = match next.table.column_index(name) {
                Some(_) => carries(next, name).then_some(name)?,
                None => &renamed(column)?.column.name,
            };
            let message = format!(
                "the excluded column `{name}` of `{}` would now be sent, as `{now}` of `{}`",
                self.table, next.table
            );
            Some(
                Diagnostic::error(message)
                    .fix("list both names in the sink's `tables`, with `?` after a column that may be absent"),
            )
        })
    }
}

/// Turns the column names in the settings into indexes.
struct Resolver<'a> {
    config: &'a EncodingConfig,
    table: &'a Table,
    settings: Option<&'a TableSettings>,
    strictness: Strictness,
    diagnostics: &'a mut Vec<Diagnostic>,
}

impl Resolver<'_> {
    fn column(&mut self, name: &Located<String>, essential: bool) -> Option<usize> {
        let index = self.table.column_index(&name.value);
        if index.is_none() {
            let diagnostic = self.no_such_column(name);
            if essential {
                self.diagnostics.push(diagnostic);
            } else {
                self.report_survivable(diagnostic);
            }
        }
        index
    }

    fn no_such_column(&self, name: &Located<String>) -> Diagnostic {
        name.error(format!("table `{}` has no column `{}`", self.table, name.value))
            .suggest(&name.value, self.table.columns.iter().map(|column| &column.name))
    }

    /// For an error that DDL can bring about, and that must not stop a running pipeline.
    fn report_survivable(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.push(match self.strictness {
            Strictness::Current => diagnostic.survivable(),
            Strictness::Logged => diagnostic.into_warning(),
        });
    }

    /// The columns that any entry's `exclude` names, or named before they were renamed.
    fn excluded(&mut self) -> Vec<usize> {
        let (config, table) = (self.config, self.table);
        let mut excluded = Vec::new();
        for (name, exclusion) in config.entries_for(table).flat_map(TableSettings::exclusions) {
            let index = exclusion.column_names().iter().find_map(|name| table.column_like(name));
            excluded.extend(index);
            if index.is_none() && !exclusion.is_optional() {
                // A name that never matched may be a slip, which would let the column out.
                let is_slip = self.strictness == Strictness::Current
                    && !config.withheld.has_run_with(&exclusion);
                let diagnostic = self.no_such_column(name);
                self.diagnostics.push(if is_slip { diagnostic } else { diagnostic.into_warning() });
            }
        }
        for (index, former) in &table.former_names {
            if !excluded.contains(index) && config.excludes(former) {
                excluded.push(*index);
                let ColumnName { schema, table: former_table, column } = former;
                self.diagnostics.push(Diagnostic::warning(format!(
                    "column `{}` of `{table}` is withheld, since it was excluded as \
                     `{schema}.{former_table}.{column}`",
                    table.columns[*index].name
                )));
            }
        }
        excluded
    }

    fn check_old_rows(&mut self) {
        let table = self.table;
        if self.config.format.is_audit()
            && table.old_row == OldRow::Key
            && self.strictness == Strictness::Current
        {
            let message = format!(
                "an audit format needs the old rows of `{table}`, and the log holds only their keys"
            );
            self.report_survivable(Diagnostic::error(message).fix(replica_identity_fix(table)));
        }
    }

    fn listed(&mut self, names: Option<&Vec<Located<String>>>) -> Vec<usize> {
        let (table, names) = (self.table, names.into_iter().flatten());
        // A file's columns cannot be checked beforehand, so their letter case must not matter.
        let index = |name: &Located<String>| {
            table.column_like(&name.value).or_else(|| {
                match name.value.strip_suffix(Exclusion::OPTIONAL) {
                    Some(bare) => table.column_like(bare),
                    None => self.column(name, false),
                }
            })
        };
        names.filter_map(index).collect()
    }

    fn key(&mut self, excluded: &[usize]) -> Vec<usize> {
        let table = self.table;
        let Some(names) = self.settings.and_then(|settings| settings.key.as_ref()) else {
            for &index in table.key.iter().filter(|index| excluded.contains(index)) {
                let name = &table.columns[index].name;
                let mut diagnostic = Diagnostic::error(format!(
                    "the excluded column `{name}` is in the key of `{table}`"
                ))
                .fix("list the key's columns in `key`, with or without this one");
                diagnostic.span = self.settings.map(|settings| settings.table.span.clone());
                self.diagnostics.push(diagnostic);
            }
            if table.key.is_empty() && table.old_row != OldRow::Never {
                let loss = match self.config.format {
                    format if format.is_audit() => "",
                    format if format.debezium().is_some() => " and no tombstones",
                    _ => ", with old rows in the header `waybill.before`",
                };
                self.diagnostics.push(
                    Diagnostic::warning(format!(
                        "`{table}` has no key, so it gets null keys{loss}"
                    ))
                    .fix("give it a primary key, or a `key` in the sink's `tables`"),
                );
            }
            return table.key.clone();
        };
        let mut key = Vec::new();
        for name in names {
            let Some(index) = self.column(name, true) else { continue };
            if table.old_row == OldRow::Key && !table.key.contains(&index) {
                let message = format!(
                    "the log does not hold the old value of `{}` in `{table}`: a delete will be \
                     a bad record, and a change of this column will leave the old key in place",
                    name.value
                );
                self.report_survivable(name.error(message).fix(replica_identity_fix(table)));
            }
            key.push(index);
        }
        key
    }

    fn headers(&mut self) -> HeaderPlan {
        let (config, table) = (self.config, self.table);
        let kcop = &config.kcop;
        let mut headers = Vec::new();
        let mut add = |key: &str, value| headers.push((format!("{}{key}", kcop.prefix), value));
        for &(name, field) in &kcop.journal_fields {
            add(&format!("A_{name}"), HeaderValue::Journal(field));
        }
        let from_kcop = kcop::for_table(&kcop.header_columns, &config.generated_name(table));
        let from_tables = self.settings.map(|settings| &settings.headers);
        for name in from_kcop.into_iter().chain(from_tables).flatten() {
            if table.holds_records {
                add(&name.value, HeaderValue::Described(name.value.clone()));
            } else if let Some(index) = self.column(name, false) {
                add(&name.value, HeaderValue::Column(index));
            }
        }
        for (part, key) in ["KeyRecordSchema", "ValueRecordSchema"]
            .into_iter()
            .enumerate()
            .filter(|_| kcop.schema_headers)
        {
            add(key, HeaderValue::Schema(part));
        }
        for (wanted, key, text) in [
            (kcop.table_name, "TableName", &table.name),
            (kcop.table_schema, "TableSchema", &table.schema),
            (
                kcop.source_id,
                kcop.source_id_key.as_deref().unwrap_or("SourceId"),
                &config.source_id,
            ),
        ] {
            if wanted {
                add(key, HeaderValue::Fixed(text.clone()));
            }
        }
        let mut seen = HashSet::new();
        for (key, _) in &headers {
            if key.starts_with("waybill.") {
                let message =
                    format!("the header `{key}` of `{table}` has a name kept for waybill");
                self.diagnostics
                    .push(Diagnostic::error(message).fix("set `header.prefix` in `kcop`"));
            } else if !seen.insert(key) {
                let message = format!("records of `{table}` get the header `{key}` more than once");
                self.diagnostics.push(Diagnostic::warning(message));
            }
        }
        HeaderPlan { headers, time_zone: config.time_zone.clone() }
    }
}

pub fn replica_identity_fix(table: &Table) -> String {
    let quote = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    format!("ALTER TABLE {}.{} REPLICA IDENTITY FULL;", quote(&table.schema), quote(&table.name))
}
