//! Resolves the column names in a sink's settings against one table, and reports mismatches.

use std::collections::HashSet;

use waybill_core::{ColumnName, Diagnostic, Exclusion, Located, OldRow, Table};

use crate::added::{Added, DELETED_FIELD, Metadata};
use crate::config::{ALL_COLUMNS, EncodingConfig, TableSettings};
use crate::debezium::Layout;
use crate::field::Field;
use crate::filter::{Condition, RowFilter};
use crate::headers::{HeaderPlan, HeaderValue};
use crate::kcop;
use crate::mask::{HashStyle, Mask};
use crate::rewriter::Rewriter;
use crate::table_rules::{Named, TableRules};
use crate::topic::Topic;

/// Which kind of table shape is being resolved, which decides whether a mismatch is an error.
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
    /// Finds a column, and reports it if it is missing. A missing `essential` column is always an
    /// error.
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

    /// Reports an error that DDL can cause, and that must not stop a running pipeline.
    fn report_survivable(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.push(match self.strictness {
            Strictness::Current => diagnostic.survivable(),
            Strictness::Logged => diagnostic.into_warning(),
        });
    }

    /// The columns that a rule of `entry` names, or named before they were renamed. Reports a name
    /// that matches nothing.
    fn tracked(&mut self, entry: &TableSettings, name: &Located<String>) -> Vec<usize> {
        let found = entry.columns_named(self.table, name);
        let exclusion = entry.exclusion(name);
        if found.is_empty() && entry.applies_to(self.table) && !exclusion.is_optional() {
            // A name that never matched may be a typo, which would publish the column.
            let may_be_typo = self.strictness == Strictness::Current
                && !self.config.withheld.has_run_with(&exclusion);
            let diagnostic = self.no_such_column(name);
            self.diagnostics.push(if may_be_typo { diagnostic } else { diagnostic.into_warning() });
        }
        found
    }

    /// As [`Resolver::tracked`], for a rule that hides the column. Warns of a column that is hidden
    /// only because of a former name.
    fn hidden(&mut self, entry: &TableSettings, name: &Located<String>, how: &str) -> Vec<usize> {
        let table = self.table;
        let found = self.tracked(entry, name);
        let exclusion = entry.exclusion(name);
        for (index, former) in table.former_names.iter().filter(|(_, it)| exclusion.matches(it)) {
            let now = ColumnName::new(&table.schema, &table.name, &table.columns[*index].name);
            if !exclusion.matches(&now) {
                let ColumnName { schema, table: former_table, column } = former;
                self.diagnostics.push(Diagnostic::warning(format!(
                    "column `{}` of `{table}` is withheld, since it was {how} as \
                 `{schema}.{former_table}.{column}`",
                    now.column
                )));
            }
        }
        found
    }

    /// The columns that are left out of the value, by `exclude` or by `columns`.
    fn excluded(&mut self) -> Vec<usize> {
        let Self { config, table, .. } = *self;
        let entries = config.by_specificity(table);
        let mut excluded = Vec::new();
        for entry in &entries {
            for name in &entry.exclude {
                excluded.extend(self.hidden(entry, name, "excluded"));
            }
        }
        if let Some(entry) = entries.iter().find(|entry| entry.rules.columns.is_some()) {
            for name in entry.rules.columns.iter().flatten().filter(|it| it.value != ALL_COLUMNS) {
                self.tracked(entry, name);
            }
            excluded.extend((0..table.columns.len()).filter(|&index| !config.lists(table, index)));
        }
        excluded
    }

    /// The mask of each column. Of several, the most specific entry's applies.
    pub fn masks(&mut self) -> Vec<Option<Mask>> {
        let mut masks = vec![None; self.table.columns.len()];
        for entry in self.config.by_specificity(self.table) {
            for (name, mask) in &entry.rules.masks {
                for index in self.hidden(entry, name, "masked") {
                    masks[index].get_or_insert_with(|| mask.clone());
                }
            }
        }
        masks
    }

    /// The filter that the conditions of all entries make. A condition that cannot be tested is an
    /// error, since leaving it out would send rows that are meant to be withheld.
    pub fn filter(&mut self, conditions: fn(&TableRules) -> Vec<&Condition>) -> RowFilter {
        let table = self.table;
        let mut filter = RowFilter::default();
        for entry in self.config.by_specificity(table) {
            for condition in conditions(&entry.rules) {
                let found = entry.columns_named(table, &condition.column);
                if found.is_empty() && !entry.exclusion(&condition.column).is_optional() {
                    self.diagnostics.push(self.no_such_column(&condition.column));
                }
                for index in found {
                    self.diagnostics
                        .extend(filter.add(index, &table.columns[index], condition).err());
                }
            }
        }
        filter
    }

    /// The new name of each column, if `renames` gives it one in any entry.
    fn renames(&mut self, renames: &[&Named<String>]) -> Vec<Option<String>> {
        let mut names = vec![None; self.table.columns.len()];
        for (old, new) in renames.iter().copied().flatten() {
            for index in self.listed(Some(&vec![old.clone()])) {
                names[index].get_or_insert_with(|| new.clone());
            }
        }
        names
    }

    /// Reports a key that a mask would make the same for different rows.
    fn check_masked_key(&mut self, key: &[usize], rewriter: &Rewriter) {
        let table = self.table;
        for &index in key {
            let name = &table.columns[index].name;
            match rewriter.mask(index) {
                Some(mask) if !mask.keeps_values_apart(&table.columns[index]) => {
                    let message = format!(
                        "the masked column `{name}` is in the key of `{table}`, so different rows \
                     would share a key"
                    );
                    let fix = "mask it with a `hash` of the `plain` style, or list other columns in `key`";
                    self.diagnostics.push(Diagnostic::error(message).fix(fix));
                }
                Some(Mask::Hash { style, .. }) if *style != HashStyle::Plain => {
                    self.diagnostics.push(Diagnostic::warning(format!(
                        "`{name}` is hashed in the key of `{table}` too, where Debezium sends it \
                     unmasked, so the keys differ from Debezium's"
                    )));
                }
                _ => {}
            }
        }
    }

    /// The fields of the key and the value. Those that are added are appended to `rewriter`.
    pub fn layout(
        &mut self,
        rewriter: &mut Rewriter,
        topic: &Topic,
        sends_deletes: bool,
    ) -> Layout {
        let Self { config, table, settings, .. } = *self;
        let excluded = self.excluded();
        let key = if config.is_scripted { Vec::new() } else { self.key(&excluded, sends_deletes) };
        self.check_masked_key(&key, rewriter);
        let as_string = self.listed(settings.map(|it| &it.as_string));
        let as_nullable = self.listed(settings.map(|it| &it.as_nullable));
        let rules = Vec::from_iter(config.by_specificity(table).into_iter().map(|it| &it.rules));
        let names = self.renames(&Vec::from_iter(rules.iter().map(|it| &it.renames)));
        let key_renames = rules.iter().map(|it| it.key_renames.as_ref().unwrap_or(&it.renames));
        let key_names = self.renames(&Vec::from_iter(key_renames));
        let field = |index: usize, names: &[Option<String>]| {
            let mut field = Field::new(index, rewriter.column(table, index));
            field.column.nullable |= as_nullable.contains(&index);
            field.as_string = as_string.contains(&index);
            match names.get(index) {
                Some(Some(name)) => field.renamed(name),
                _ => field,
            }
        };
        let kept = (0..table.columns.len()).filter(|index| !excluded.contains(index));
        let own_name = || format!("{}.{table}", config.server_name());
        let mut layout = Layout {
            name: topic.schema_name.clone().unwrap_or_else(own_name),
            key: key.iter().map(|&index| field(index, &key_names)).collect(),
            has_bare_key: !key.is_empty() && settings.is_some_and(|it| it.has_bare_key),
            header_key: key.iter().map(|&index| field(index, &[])).collect(),
            value: kept.map(|index| field(index, &names)).collect(),
            added: Vec::new(),
        };
        if layout.has_bare_key && key.len() > 1 {
            let message =
                format!("a bare key has one column, and the key of `{table}` has {}", key.len());
            self.diagnostics.push(Diagnostic::error(message).fix("name one column in `key`"));
        } else if !key.is_empty() && !layout.has_bare_key {
            for (name, text) in &topic.key_fields {
                layout.key.extend(rewriter.add(name, &Added::Text(text.clone())).map(
                    |mut field| {
                        field.column.nullable = false;
                        field
                    },
                ));
            }
        }
        let options = config.format.debezium();
        if options.is_some_and(|it| it.is_flat && it.has_delete_records()) {
            layout.value.extend(rewriter.add(DELETED_FIELD, &Added::Metadata(Metadata::Deleted)));
        }
        let has_envelope = options.is_some_and(|it| !it.is_flat);
        let fields = if has_envelope { &mut layout.added } else { &mut layout.value };
        for (name, value) in config.added(table, |rules| &rules.added_fields) {
            fields.extend(rewriter.add(name, value));
        }
        layout
    }

    /// Reports an audit format for a table whose log lacks whole old rows.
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

    /// Resolves a list of column names. A name that ends in `?` may be absent.
    fn listed(&mut self, names: Option<&Vec<Located<String>>>) -> Vec<usize> {
        let Some(names) = names else { return Vec::new() };
        let table = self.table;
        // A file's columns cannot be checked beforehand, so names match in any case.
        let index = |name: &Located<String>| {
            table.column_like(&name.value).or_else(|| {
                match name.value.strip_suffix(Exclusion::OPTIONAL) {
                    Some(bare) => table.column_like(bare),
                    None => self.column(name, false),
                }
            })
        };
        names.iter().filter_map(index).collect()
    }

    /// The key's columns: those that the settings list, or else the table's own.
    fn key(&mut self, excluded: &[usize], sends_deletes: bool) -> Vec<usize> {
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
            if table.key.is_empty()
                && table.old_row != OldRow::Never
                && self.config.target.is_none()
            {
                let loss = match self.config.format {
                    format if format.is_audit() => "",
                    format if format.debezium().is_some_and(|it| !it.is_flat) => {
                        " and no tombstones"
                    }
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
            if sends_deletes && table.old_row == OldRow::Key && !table.key.contains(&index) {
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

    pub fn headers(&mut self, rewriter: &mut Rewriter) -> HeaderPlan {
        let Self { config, table, .. } = *self;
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
                add(&name.value, HeaderValue::Column(index, rewriter.column(table, index).ty));
            }
        }
        if kcop.schema_headers {
            add("KeyRecordSchema", HeaderValue::Schema(0));
            add("ValueRecordSchema", HeaderValue::Schema(1));
        }
        if kcop.table_name {
            add("TableName", HeaderValue::Fixed(table.name.clone()));
        }
        if kcop.table_schema {
            add("TableSchema", HeaderValue::Fixed(table.schema.clone()));
        }
        if kcop.source_id {
            let key = kcop.source_id_key.as_deref().unwrap_or("SourceId");
            add(key, HeaderValue::Fixed(config.source_id.clone()));
        }
        for (name, value) in config.added(table, |rules| &rules.added_headers) {
            let Some(Field { index, column, .. }) = rewriter.add(name, value) else { continue };
            let describes_change = rewriter.describes_change(index);
            let make = if describes_change { HeaderValue::Metadata } else { HeaderValue::Column };
            headers.push((name.into(), make(index, column.ty)));
        }
        let mut seen = HashSet::new();
        for (key, _) in &headers {
            if key.starts_with("waybill.") {
                let message =
                    format!("the header `{key}` of `{table}` has a name reserved for waybill");
                self.diagnostics
                    .push(Diagnostic::error(message).fix("set `header.prefix` in `kcop`"));
            } else if !seen.insert(key) {
                let message = format!("records of `{table}` get the header `{key}` more than once");
                self.diagnostics.push(Diagnostic::warning(message));
            }
        }
        let origin = if config.owns_topic(table) { None } else { Some(config.origin(table)) };
        HeaderPlan { headers, origin, time_zone: config.time_zone.clone() }
    }
}

/// The statement that makes PostgreSQL log whole old rows of `table`.
pub fn replica_identity_fix(table: &Table) -> String {
    let quote = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    format!("ALTER TABLE {}.{} REPLICA IDENTITY FULL;", quote(&table.schema), quote(&table.name))
}
