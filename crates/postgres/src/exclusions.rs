//! Tracking excluded columns by their numbers, which no rename changes.

use std::collections::HashMap;

use serde::Deserialize;
use waybill_core::{ColumnName, ExcludedColumn, ExcludedColumns, Exclusion, Result};

use crate::catalog::CatalogTable;
use crate::lsn::Lsn;
use crate::slot::LOG_END;
use crate::wire::{Connection, literal};

/// A table's oid and a column's number.
type ColumnId = (u64, Option<u16>);

#[derive(Deserialize)]
struct Attribute {
    table_oid: u64,
    number: u16,
    name: String,
    /// The column's index among the columns that are not dropped.
    index: u16,
}

/// Keeps the checkpoint's excluded columns in step with the catalog.
#[derive(Default)]
pub struct WithheldTracker {
    /// Columns that were dropped, or that follow a dropped column. Each maps to an LSN by which the
    /// stream is past the drop, and to the column's new index.
    moved: HashMap<ColumnId, (Lsn, Option<u16>)>,
}

impl WithheldTracker {
    /// Returns `withheld`, brought up to date with the catalog. `stream` is how far the log has
    /// been read, or None if it is not being read.
    pub fn update(
        &mut self,
        control: &mut Connection,
        exclusions: &[Exclusion],
        tables: &[CatalogTable],
        stream: Option<Lsn>,
        mut withheld: ExcludedColumns,
    ) -> Result<ExcludedColumns> {
        withheld.set_exclusions(exclusions);
        if exclusions.is_empty() {
            return Ok(withheld);
        }
        let tables = HashMap::<u64, _>::from_iter(tables.iter().map(|it| (it.oid.into(), it)));
        let attributes = attributes(control, exclusions, &tables, &withheld)?;
        let current = HashMap::<ColumnId, _>::from_iter(
            attributes.iter().map(|it| ((it.table_oid, Some(it.number)), it)),
        );
        for column in &mut withheld.columns {
            let id = (column.table, column.number);
            let now = current.get(&id);
            if let Some(now) = now {
                column.name.clone_from(&now.name);
            }
            let index = now.map(|now| now.index);
            if index != column.max_index && stream.is_some() && !self.moved.contains_key(&id) {
                self.moved.insert(id, (control.value(&format!("SELECT {LOG_END}"))?, index));
            }
        }
        let passed =
            HashMap::<_, _>::from_iter(self.moved.extract_if(|_, (end, _)| stream >= Some(*end)));
        withheld.columns.retain_mut(|column| {
            if let Some(&(_, index)) = passed.get(&(column.table, column.number)) {
                column.max_index = index;
            }
            column.max_index.is_some()
        });
        for Attribute { table_oid, number, name, index } in attributes {
            let Some(table) = tables.get(&table_oid) else { continue };
            let excluded_as = ColumnName::new(&table.schema, &table.name, &name);
            let max_index = Some(if stream.is_some() { number - 1 } else { index });
            let column = ExcludedColumn {
                table: table_oid,
                number: Some(number),
                max_index,
                name,
                excluded_as,
            };
            let is_known = |known: &ExcludedColumn| {
                known.number == column.number && known.excluded_as == column.excluded_as
            };
            if exclusions.iter().any(|it| it.matches(&column.excluded_as))
                && !withheld.of_table(table_oid).any(is_known)
            {
                withheld.columns.push(column);
            }
        }
        Ok(withheld)
    }
}

/// The columns that have an excluded name, and those that were withheld before.
fn attributes(
    control: &mut Connection,
    exclusions: &[Exclusion],
    tables: &HashMap<u64, &CatalogTable>,
    withheld: &ExcludedColumns,
) -> Result<Vec<Attribute>> {
    let list = |items: &mut dyn Iterator<Item = String>| Vec::from_iter(items).join(",");
    let oids = tables.keys().copied().chain(withheld.columns.iter().map(|column| column.table));
    let names = exclusions.iter().flat_map(Exclusion::column_names);
    let known =
        withheld.columns.iter().map(|it| it.table << 16 | u64::from(it.number.unwrap_or(0)));
    control.select(&format!(
        "SELECT attrelid::int8 AS table_oid, attnum AS number, attname AS name,
            (SELECT count(*) FROM pg_attribute
             WHERE attrelid = a.attrelid AND attnum BETWEEN 1 AND a.attnum - 1
                AND NOT attisdropped) AS index
         FROM pg_attribute a
         WHERE attrelid = ANY('{{{}}}') AND attnum > 0 AND NOT attisdropped
            AND (lower(attname) IN ({}) OR (attrelid::int8 << 16 | attnum) = ANY('{{{}}}'))
         ORDER BY attrelid, attnum",
        list(&mut oids.map(|oid| oid.to_string())),
        list(&mut names.map(|name| literal(&name.to_ascii_lowercase()))),
        list(&mut known.map(|id| id.to_string())),
    ))
}
