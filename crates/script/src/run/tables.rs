//! Matches source tables with descriptions, and keeps the script up to date with their columns.

use std::collections::HashSet;
use std::sync::Arc;

use waybill_core::{Diagnostic, Result, Table};

use super::binding::Binding;
use super::trial_delete::unsent_field;
use crate::check::CheckMode;
use crate::description::{Description, Object, Shape, names_match};
use crate::program::Script;

impl Description {
    fn is_of_another_schema(&self, table: &Table) -> bool {
        let is_same =
            |schema: &String| table.schema.is_empty() || schema.eq_ignore_ascii_case(&table.schema);
        let database = self.segment.as_ref().map(|segment| &segment.database);
        let schema = self.object.as_ref().and_then(|object| object.schema.as_ref());
        !(schema.is_none_or(is_same) || database.is_some_and(is_same))
    }
}

impl Script {
    /// Finds a table's description. A match by table name beats one by alias; among the former, a
    /// match with a schema wins, and then one with the same letter case.
    pub(crate) fn description_of(&self, table: &Table) -> Option<usize> {
        let source = &self.program.source;
        if source.is_record_file && table.holds_records {
            return source.descriptions.first().copied();
        }
        let rank = |index: usize| {
            let description = &self.descriptions[index];
            let by_name = description.object.as_ref().filter(|object| {
                object.name.eq_ignore_ascii_case(&table.name)
                    && !description.is_of_another_schema(table)
            });
            match by_name {
                Some(object) => Some(
                    usize::from(object.name != table.name)
                        + 2 * usize::from(object.schema.is_none()),
                ),
                None if matches!(description.shape, Shape::Table(_)) => None,
                None => description.alias.value.eq_ignore_ascii_case(&table.name).then_some(4),
            }
        };
        let undescribed = if source.takes_any_table {
            self.syntax.descriptions.len()..self.descriptions.len()
        } else {
            0..0
        };
        let ranked = source
            .descriptions
            .iter()
            .copied()
            .chain(undescribed)
            .filter_map(|index| Some((rank(index)?, index)));
        ranked.min().map(|(_, index)| index)
    }

    /// Brings the descriptions that follow this table up to date. Returns whether any changed.
    fn follow(&mut self, table: &Arc<Table>) -> bool {
        let source = &self.program.source;
        let mut found = self.description_of(table);
        if found.is_none() && source.takes_any_table && !self.program.options.ignores_unmapped {
            let legal = |c: char| if waybill_core::topic::is_legal_char(c) { c } else { '_' };
            let schema = Some(table.schema.clone()).filter(|schema| !schema.is_empty());
            self.descriptions.push(Arc::new(Description {
                message_alias: None,
                topic: table.to_string().chars().map(legal).collect(),
                object: Some(Object { schema, name: table.name.clone() }),
                ..Description::new(source.url.with(table.to_string()), Shape::Table(None))
            }));
            found = Some(self.descriptions.len() - 1);
        }
        let mut has_changed = false;
        let source_descriptions = HashSet::<&usize>::from_iter(&source.descriptions);
        // A target's description may follow a table even if the source describes it another way.
        for index in (0..self.syntax.descriptions.len())
            .filter(|index| !source_descriptions.contains(index))
            .chain(found)
        {
            let description = &mut self.descriptions[index];
            let is_of_table = |Object { schema, name }: &Object| {
                name.eq_ignore_ascii_case(&table.name)
                    && schema
                        .as_ref()
                        .is_none_or(|schema| schema.eq_ignore_ascii_case(&table.schema))
            };
            if let Shape::Table(known) = &description.shape
                && (Some(index) == found || description.object.as_ref().is_some_and(is_of_table))
                && known.as_ref().is_none_or(|known| {
                    (&known.columns, &known.key) != (&table.columns, &table.key)
                })
            {
                Arc::make_mut(description).follow(table);
                has_changed = true;
            }
        }
        has_changed
    }

    /// Follows the table, and checks the script again if a description changed. Returns whether the
    /// program was rebuilt.
    pub(crate) fn follow_and_check(&mut self, table: &Arc<Table>) -> Result<bool> {
        if !self.follow(table) {
            return Ok(false);
        }
        let earlier = std::mem::take(&mut self.program.variables);
        let error = self
            .check_again(CheckMode::SchemaChange(&earlier))
            .into_iter()
            .find(Diagnostic::is_error);
        error.map_or(Ok(true), |error| {
            Err(waybill_core::Error::mismatch(error)
                .context(format!("the script does not fit `{table}`")))
        })
    }

    /// Matches a table with its description, and the description's fields with its columns.
    pub(super) fn bind(&self, table: &Arc<Table>) -> Binding {
        let index = self.description_of(table);
        let mut binding = Binding {
            templates: <_>::default(),
            table: table.clone(),
            description: index,
            columns: Vec::new(),
            object_name: table.to_string(),
        };
        let Some(description) = index.map(|index| &self.descriptions[index]) else {
            return binding;
        };
        binding.columns = (description.fields.iter())
            .map(|field| {
                if !field.dimensions.is_empty() || !field.members.is_empty() {
                    return None;
                }
                let name = field.name.as_ref()?;
                table.column_index(name).or_else(|| {
                    table.columns.iter().position(|column| names_match(&column.name, name))
                })
            })
            .collect();
        let declared = description
            .object
            .as_ref()
            .filter(|object| object.name.eq_ignore_ascii_case(&table.name));
        match (declared, &description.shape) {
            _ if self.program.source.is_record_file => {
                binding.object_name.clone_from(&description.alias.value)
            }
            (None, _) | (_, Shape::Table(_)) => {}
            (Some(Object { schema, name }), _) => {
                let database = description.segment.as_ref().map(|segment| &segment.database);
                let schema = match database.or(schema.as_ref()) {
                    Some(declared) if !description.is_of_another_schema(table) => declared,
                    _ => &table.schema,
                };
                binding.object_name =
                    if schema.is_empty() { name.clone() } else { format!("{schema}.{name}") };
            }
        }
        binding
    }

    /// A warning if the binding skips the table, matches it by alias alone, or omits columns.
    pub(super) fn binding_warning(&self, binding: &Binding) -> Option<Diagnostic> {
        let table = &binding.table;
        let Some(description) = binding.description.map(|index| &self.descriptions[index]) else {
            let warning = Diagnostic::warning(format!(
                "the script has no description of `{table}`, so its records are skipped"
            ));
            return (!self.program.options.ignores_unmapped).then_some(warning);
        };
        if description.is_of_another_schema(table) {
            let warning = description.alias.warning(format!(
                "`{table}` goes to `{}` by its alias alone, although that description is of \
                 another schema's table",
                description.alias.value
            ));
            return Some(
                warning.fix("if that is not intended, give the description another alias"),
            );
        }
        let unbound = table
            .columns
            .iter()
            .enumerate()
            .filter(|&(index, _)| !binding.columns.contains(&Some(index)));
        let names: Vec<_> = unbound.map(|(_, column)| column.name.as_str()).take(20).collect();
        (!names.is_empty() && !table.holds_records).then(|| {
            description.alias.warning(format!(
                "`{}` leaves out these columns of `{table}`: {}",
                description.alias.value,
                names.join(", ")
            ))
        })
    }

    /// Gives the script the source's current tables, and returns every mismatch between the two.
    pub fn bind_tables(&mut self, tables: &[Arc<Table>]) -> Vec<Diagnostic> {
        let warned: Vec<_> = self
            .check_again(CheckMode::Startup)
            .into_iter()
            .map(|diagnostic| diagnostic.message)
            .collect();
        for table in tables {
            self.follow(table);
        }
        let mut diagnostics = self.check_again(CheckMode::Startup);
        diagnostics.retain(|diagnostic| !warned.contains(&diagnostic.message));

        let is_valid = !diagnostics.iter().any(Diagnostic::is_error);
        let bindings: Vec<_> = tables.iter().map(|table| self.bind(table)).collect();
        for binding in &bindings {
            if let Some(warning) = self.binding_warning(binding) {
                diagnostics.push(warning);
            }
            if is_valid && let Some(diagnostic) = unsent_field(self, binding) {
                diagnostics.push(diagnostic);
            }
            let Some(index) = binding.description else { continue };
            let table = &binding.table;
            let description = &self.descriptions[index];
            for field in
                description.leaves(0).into_iter().filter(|&field| binding.columns[field].is_none())
            {
                let name = description.name_of(field);
                let warning = description.alias.warning(format!(
                    "table `{table}` has no column `{name}`, so messages leave it out"
                ));
                diagnostics
                    .push(warning.suggest(name, table.columns.iter().map(|column| &column.name)));
            }
        }
        let is_unused =
            |index: &&usize| bindings.iter().all(|binding| binding.description != Some(**index));
        for description in self
            .program
            .source
            .descriptions
            .iter()
            .filter(is_unused)
            .map(|&index| &self.descriptions[index])
        {
            let Some(Object { schema, name }) = &description.object else { continue };
            let name = schema.iter().chain([name]).cloned().collect::<Vec<_>>().join(".");
            let warning =
                description.alias.warning(format!("`{name}` is not among the captured tables"));
            diagnostics.push(warning.suggest(&name, tables.iter().map(ToString::to_string)));
        }
        diagnostics
    }
}
