//! Keeps excluded columns excluded when DDL in the binlog renames them or their tables.
//!
//! Every name that an excluded column has had stays withheld in that table, since a migration tool
//! may replace the table with a copy.

use waybill_core::{ColumnName, ExcludedColumn, ExcludedColumns, Exclusion};

use crate::binlog::statement::Rename;
use crate::settings::table_id;

/// The columns that must be withheld after this rename, and are not yet.
pub fn renamed(
    rename: &Rename<'_>,
    exclusions: &[Exclusion],
    withheld: &ExcludedColumns,
) -> Vec<ExcludedColumn> {
    let (schema, table) = rename.table;
    let id = table_id(schema, table);
    let by_name = exclusions
        .iter()
        .filter(|exclusion| exclusion.table.matches_in_any_case(schema, table))
        .flat_map(Exclusion::column_names)
        .map(|name| (name, ColumnName::new(schema, table, name)));
    let by_history =
        withheld.of_table(id).map(|column| (&*column.name, column.excluded_as.clone()));
    let (new_schema, new_table) = rename.new_name.unwrap_or(rename.table);
    let mut found = Vec::new();
    for (name, excluded_as) in by_name.chain(by_history) {
        let renamed =
            rename.columns.iter().find(|(old, _)| old.to_lowercase() == name.to_lowercase());
        let name = renamed.map_or(name, |&(_, new)| new);
        let now = ColumnName::new(new_schema, new_table, name);
        // Each sink has its own exclusions, so every one that matched must still match.
        let is_escaping =
            exclusions.iter().any(|rule| rule.matches(&excluded_as) && !rule.matches(&now));
        let table = table_id(new_schema, new_table);
        let column =
            ExcludedColumn { table, number: None, max_index: None, name: name.into(), excluded_as };
        if is_escaping && !withheld.columns.contains(&column) && !found.contains(&column) {
            found.push(column);
        }
    }
    found
}
