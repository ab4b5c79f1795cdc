//! Resolves the column names in a sink's settings against one table, and reports mismatches.

use std::collections::HashSet;

use waybill_core::{ColumnName, Diagnostic, Exclusion, Located, OldRow, Table};

use crate::config::{EncodingConfig, TableSettings};
use crate::headers::{HeaderPlan, HeaderValue};
use crate::kcop;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    /// The table as it is now: a column that it lacks is a mistake in the settings.
    Current,
    /// A shape from the log, which may be older or newer than the settings.
    Logged,
}

/// Turns the column names in the settings into indexes.
pub struct Resolver<'a> {
    pub config: &'a EncodingConfig,
    pub table: &'a Table,
    pub settings: Option<&'a TableSettings>,
    pub strictness: Strictness,
    pub diagnostics: &'a mut Vec<Diagnostic>,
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
    pub fn excluded(&mut self) -> Vec<usize> {
        let (config, table) = (self.config, self.table);
        let mut excluded = Vec::new();
        for (name, exclusion) in config.entries_for(table).flat_map(TableSettings::exclusions) {
            let index = exclusion.column_names().iter().find_map(|name| table.column_like(name));
            excluded.extend(index);
            if index.is_none() && !exclusion.is_optional() {
                // A name that never matched may be a slip, which would let the column out.
                let may_be_typo = self.strictness == Strictness::Current
                    && !config.withheld.has_run_with(&exclusion);
                let diagnostic = self.no_such_column(name);
                self.diagnostics.push(if may_be_typo {
                    diagnostic
                } else {
                    diagnostic.into_warning()
                });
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

    pub fn check_old_rows(&mut self) {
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

    pub fn listed(&mut self, names: Option<&Vec<Located<String>>>) -> Vec<usize> {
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

    pub fn key(&mut self, excluded: &[usize]) -> Vec<usize> {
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

    pub fn headers(&mut self) -> HeaderPlan {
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
