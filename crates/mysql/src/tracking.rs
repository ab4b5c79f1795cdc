//! What the pipeline's file and the binlog's DDL mean for each table's state.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use waybill_core::{Result, Table, TablePattern};
use waybill_database::SnapshotMode;
use waybill_database::snapshot::TableProgress;
use waybill_database::tables::{Cause, Repair, TableName, TableState, Tables};

use crate::checkpoint::{SourceState, TableDetails};
use crate::table_event::TableEvent;
use crate::wire::Connection;
use crate::{Settings, catalog, settings};

/// Gives each captured table a state, at a first start.
pub fn start(
    captured: &BTreeSet<TableName>,
    settings: &Settings,
    tables: &mut Tables<TableDetails>,
) {
    tables.clear();
    for name in captured {
        tables.edit(name, |state| {
            state.lacks_old_rows = lacks_old_rows(settings);
            state.snapshot = (!state.lacks_old_rows).then(TableProgress::default);
        });
    }
}

/// Handles the tables that have joined or left the file since `earlier` was stored, and migrates a
/// version 1 checkpoint.
pub fn resume(
    earlier: SourceState,
    captured: &BTreeSet<TableName>,
    settings: &Settings,
    tables: &mut Tables<TableDetails>,
) {
    let [patterns, excluded] = [&earlier.tables, &earlier.excluded]
        .map(|spellings| Vec::from_iter(spellings.iter().filter_map(|it| TablePattern::parse(it))));
    let was_selected = |name: &&TableName| {
        patterns.iter().any(|pattern| settings::matches(pattern, &name.schema, &name.table))
            && !excluded
                .iter()
                .any(|pattern| pattern.matches_in_any_case(&name.schema, &name.table))
    };
    if let Some(unfinished) = earlier.snapshot {
        tables.set_withheld(earlier.withheld);
        for name in captured.iter().filter(was_selected) {
            tables.edit(name, |state| state.lacks_old_rows = lacks_old_rows(settings));
        }
        for pending in unfinished {
            let name = TableName::new(&pending.schema, &pending.table);
            tables.edit(&name, |state| state.snapshot = Some(pending.progress));
        }
    }
    let left = tables.all_live().map(|state| state.name.clone());
    for name in Vec::from_iter(left.filter(|name| !settings.selects(&name.schema, &name.table))) {
        tables.drop_table(&name);
    }
    for name in captured.iter().filter(|name| !was_selected(name)) {
        let has_unsent_rows = !lacks_old_rows(settings);
        if tables.get(name).is_some() {
            tables.edit(name, |state| state.dropped_at = None);
            let repair = Repair { has_unsent_rows, ..Repair::new(Cause::Gap) };
            if !tables.suspect(name, repair) && has_unsent_rows {
                tables.backfill(name, TableProgress::send_again());
            }
        } else if has_unsent_rows {
            tracing::info!("capturing `{name}`, and backfilling its rows");
            tables.backfill(name, TableProgress::default());
        } else {
            tracing::warn!(
                "capturing `{name}` from the checkpoint on: with `snapshot: never`, its earlier \
                 rows are not sent"
            );
            tables.edit(name, |state| state.lacks_old_rows = true);
        }
    }
}

/// Takes from the catalog the key of each table that the log has not shown yet. The table's topic
/// has that key from its snapshot.
pub fn learn_keys(control: &mut Connection, tables: &mut Tables<TableDetails>) -> Result<()> {
    let unknown = tables.all_live().filter(|state| state.details.key.is_none());
    let names = unknown.map(|state| (&*state.name.schema, &*state.name.table));
    for table in catalog::describe(control, names)? {
        let key = table.key.iter().map(|&index| table.columns[index].name.to_lowercase());
        let name = TableName::new(&table.schema, &table.name);
        tables.edit(&name, |state| state.details.key = Some(key.collect()));
    }
    Ok(())
}

fn lacks_old_rows(settings: &Settings) -> bool {
    settings.options.snapshot == SnapshotMode::Never
}

/// Handles what a transaction has done besides changing rows.
pub fn apply(event: TableEvent, settings: &Settings, tables: &mut Tables<TableDetails>) {
    match event {
        // The table existed, or was taken from the catalog while the stream was behind.
        TableEvent::Created(name) if tables.live(&name).is_some() => {}
        TableEvent::Created(name) => {
            if !take_name(&name, false, tables) {
                tables.edit(&name, |_| {});
            }
        }
        TableEvent::RenamedTo(name) => {
            let has_unsent_rows = !lacks_old_rows(settings);
            if take_name(&name, has_unsent_rows, tables) {
                return;
            }
            tables.edit(&name, |state| state.lacks_old_rows = true);
            if has_unsent_rows && tables.is_mirrored(&name, Cause::Swap) {
                tracing::info!("capturing `{name}`, and backfilling its rows");
                tables.backfill(&name, TableProgress::default());
            }
        }
        TableEvent::Dropped(name) => tables.drop_table(&name),
        TableEvent::SchemaDropped(schema) => {
            let names = tables.all_live().map(|state| state.name.clone());
            for name in Vec::from_iter(names.filter(|name| name.schema == schema)) {
                tables.drop_table(&name);
            }
        }
        TableEvent::Changed(name, cause) => suspect(&name, cause, tables),
        TableEvent::ColumnDropped(name, column) => {
            let Some(state) = tables.live(&name) else { return };
            if state.details.key.iter().flatten().any(|it| *it == column) {
                suspect(&name, Cause::Alter, tables);
            }
            tables.edit(&name, |state| _ = state.details.past_columns.insert(column));
        }
        TableEvent::ColumnAdded(name, column) => {
            let past = tables.live(&name).map(|state| &state.details.past_columns);
            if past.is_some_and(|past| past.contains(&column)) {
                suspect(&name, Cause::Alter, tables);
            }
        }
    }
}

/// A table that has no state is one that the stream has yet to see created.
fn suspect(name: &TableName, cause: Cause, tables: &mut Tables<TableDetails>) {
    if tables.live(name).is_some() {
        tables.suspect(name, Repair::new(cause));
    }
}

/// Handles a table that takes a name. Returns false if no table has had that name before.
fn take_name(name: &TableName, has_unsent_rows: bool, tables: &mut Tables<TableDetails>) -> bool {
    let Some(&TableState { was_unread, .. }) = tables.get(name) else { return false };
    tables.edit(name, |state| {
        state.dropped_at = None;
        state.details.key = None;
    });
    let has_unsent_rows = has_unsent_rows || was_unread;
    if tables.suspect(name, Repair { has_unsent_rows, ..Repair::new(Cause::Swap) }) {
        return true;
    }
    tracing::warn!("another table has taken the name `{name}`; its topic keeps what it has");
    if was_unread {
        tables.backfill(name, TableProgress::send_again());
    }
    true
}

/// The last shape that the log gave each table. A key can change with no DDL that says so, as when
/// a unique index is added to a table that has no primary key.
#[derive(Default)]
pub struct LoggedShapes(HashMap<u64, Arc<Table>>);

impl LoggedShapes {
    /// Bounds the cache.
    const MAX_TABLES: usize = 20_000;

    #[inline]
    pub fn note(
        &mut self,
        table: &Arc<Table>,
        settings: &Settings,
        tables: &mut Tables<TableDetails>,
    ) {
        if self.0.get(&table.id).is_some_and(|known| Arc::ptr_eq(known, table)) {
            return;
        }
        if self.0.len() >= Self::MAX_TABLES {
            self.0.clear();
        }
        self.0.insert(table.id, table.clone());
        if !settings.selects(&table.schema, &table.name) {
            return;
        }
        let name = TableName::of(table);
        if tables.live(&name).is_none() {
            // The table's creation was not logged, or was skipped.
            take_name(&name, false, tables);
        }
        let key =
            Some(Vec::from_iter(table.key.iter().map(|&it| table.columns[it].name.to_lowercase())));
        let earlier = tables.get(&name).and_then(|state| state.details.key.clone());
        let has_new_key = earlier.is_some() && earlier != key;
        tables.edit(&name, |state| {
            state.details.key = key;
            let columns = table.columns.iter().map(|column| column.name.to_lowercase());
            state.details.past_columns.extend(columns);
        });
        if has_new_key {
            suspect(&name, Cause::Alter, tables);
        }
    }
}
