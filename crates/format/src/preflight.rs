//! Checks a sink's settings against the captured tables, before any row is encoded.

use std::sync::Arc;

use waybill_core::{Diagnostic, Table};

use crate::config::{EncodingConfig, TableSettings};
use crate::kcop::{HEADER_COLUMNS, MAP_TABLE};
use crate::plan::Plan;
use crate::resolver::Strictness;
use crate::topic::TopicClaims;

impl EncodingConfig {
    /// Reports every mismatch between these settings and the tables as they are now.
    pub fn check(&self, tables: &[Arc<Table>]) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        let mut claims = TopicClaims::new(self, tables);
        for table in tables {
            Plan::new(self, table, Strictness::Current, &mut claims, &mut diagnostics);
        }
        for entry @ TableSettings { table: pattern, .. } in &self.tables {
            if !tables.iter().any(|table| entry.applies_to(table)) {
                let name = pattern.value.to_string();
                let message = format!("`{name}` is not among the captured tables");
                // A misspelled table name is an error if it has exclusions, since the sink could
                // publish the columns that were meant to be left out.
                let diagnostic = if entry
                    .exclusions()
                    .all(|it| it.is_optional() || self.withheld.has_run_with(&it))
                {
                    pattern.warning(message)
                } else {
                    pattern.error(message)
                };
                diagnostics.push(diagnostic.suggest(&name, tables.iter().map(ToString::to_string)));
            }
        }
        let generated: Vec<_> = tables.iter().map(|table| self.generated_name(table)).collect();
        let header_keys = self.kcop.header_columns.iter().map(|(key, _)| (HEADER_COLUMNS, key));
        let map_keys = self.kcop.map_table.iter().map(|(key, _)| (MAP_TABLE, key));
        for (prefix, key) in header_keys.chain(map_keys) {
            let wanted = key.value.to_lowercase();
            let distance = |name: &&String| strsim::levenshtein(&name.to_lowercase(), &wanted);
            if generated.iter().all(|name| name.to_lowercase() != wanted) {
                let mut warning = key.warning(format!("`{prefix}{}` matches no table", key.value));
                let closest = generated.iter().min_by_key(distance);
                warning.fix = closest.map(|name| format!("the closest key is `{prefix}{name}`"));
                diagnostics.push(warning);
            }
        }
        diagnostics
    }

    /// Each subject that these tables' records need, with its schema.
    pub fn schemas(&self, tables: &[Arc<Table>]) -> Vec<(String, String)> {
        if !self.format.is_avro() {
            return Vec::new();
        }
        let mut claims = TopicClaims::new(self, tables);
        let plans = tables
            .iter()
            .map(|table| Plan::new(self, table, Strictness::Current, &mut claims, &mut Vec::new()));
        let published = plans
            .filter_map(|plan| plan.schemas)
            .flat_map(|schemas| schemas.key.into_iter().chain([schemas.value]));
        published.map(|it| (it.subject, it.json)).collect()
    }
}
