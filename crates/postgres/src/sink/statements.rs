//! Three ways to write a window of changes as SQL, from the fastest to the most literal.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use waybill_core::row_messages::{DELETE, INSERT, READ, TRUNCATE, UNKNOWN_CELL};

use super::cells::{Cell, cells};
use super::target::{Target, TargetColumn};
use super::window::{Change, Window};
use crate::wire::{Parameter, Statement};

fn list(items: impl IntoIterator<Item = impl AsRef<str>>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.as_ref().to_owned())).join(separator)
}

fn is_whole(row: &str) -> bool {
    !row.contains(UNKNOWN_CELL) || cells(row).all(Cell::is_known)
}

/// A `COPY` and its lines for each table, if the window holds only whole new rows.
pub fn copies(window: &Window) -> Option<Vec<(String, Vec<u8>)>> {
    let copy = |target: &Target| {
        let names = list(target.columns.iter().map(|column| &column.name), ", ");
        let sql = format!("COPY {} ({names}) FROM STDIN", target.name);
        target.takes_copy.then_some((sql, Vec::new()))
    };
    let mut copies = window.targets.iter().map(|it| copy(it)).collect::<Option<Vec<_>>>()?;
    for Change { table, op, new, .. } in window.changes(window.all()) {
        let row = new.filter(|row| matches!(op, INSERT | READ) && is_whole(row))?;
        copies[table].1.extend_from_slice(row.as_bytes());
        copies[table].1.push(b'\n');
    }
    Some(copies)
}

/// What a window's changes add up to, in one table.
#[derive(Default)]
struct Net<'a> {
    /// The last row of each key, and whether it is deleted.
    rows: Vec<(&'a str, bool)>,
    /// The index in `rows` of each key.
    by_key: HashMap<Vec<Cell<'a>>, usize>,
    is_truncated: bool,
}

/// The net effect of a window, as one statement.
pub struct Merge {
    pub statement: Statement,
    /// A key changed, or was deleted and came back. The target's cascades would not see that.
    pub hides_cascades: bool,
}

/// PostgreSQL checks foreign keys at the end of a statement, so one statement for all tables needs
/// no order among them. `None` if a change has no net form: its row is partial, or has no key.
pub fn merge(window: &Window, part: Range<usize>) -> Option<Merge> {
    let mut nets = Vec::from_iter(window.targets.iter().map(|_| Net::default()));
    let mut hides_cascades = false;
    for Change { table, op, old, new } in window.changes(part) {
        let (key, net) = (&window.targets[table].shape.key, &mut nets[table]);
        net.is_truncated |= op == TRUNCATE;
        if !new.is_none_or(is_whole) || (key.is_empty() && old.is_some()) {
            return None;
        } else if key.is_empty() {
            net.rows.extend(new.map(|row| (row, false)));
            continue;
        }
        let key_of = |row| Vec::from_iter(key.iter().filter_map(|&index| cells(row).nth(index)));
        let [old, new] = [old, new].map(|row| row.map(|row| (key_of(row), row)));
        let old = old.filter(|(key, _)| new.as_ref().is_none_or(|(other, _)| key != other));
        hides_cascades |= old.is_some() && op != DELETE;
        for (change, is_deleted) in [(old, true), (new, false)] {
            let Some((key, row)) = change else { continue };
            match net.by_key.entry(key) {
                Entry::Occupied(entry) => {
                    let earlier = std::mem::replace(&mut net.rows[*entry.get()], (row, is_deleted));
                    hides_cascades |= earlier.1;
                }
                Entry::Vacant(entry) => {
                    entry.insert(net.rows.len());
                    net.rows.push((row, is_deleted));
                }
            }
        }
    }
    let mut statement = Statement::default();
    let parts = window.targets.iter().zip(&nets).enumerate();
    let parts = parts.filter(|(_, (_, net))| net.is_truncated || !net.rows.is_empty());
    let parts =
        parts.map(|(number, (target, net))| merge_table(target, net, number, &mut statement));
    let sql = format!("WITH {} SELECT", list(parts.collect::<Vec<_>>(), ", "));
    Some(Merge { statement: Statement { sql, ..statement }, hides_cascades })
}

fn merge_table(target: &Target, net: &Net<'_>, number: usize, statement: &mut Statement) -> String {
    let Target { name, columns, shape, .. } = target;
    // Binds the given columns of the deleted or of the other rows, as the relation `v`.
    let mut unnest = |indexes: &[usize], is_deleted: bool| {
        let mut arrays = Vec::from_iter(indexes.iter().map(|_| Parameter::array()));
        let mut row_cells = Vec::new();
        for (row, _) in net.rows.iter().filter(|row| row.1 == is_deleted) {
            row_cells.clear();
            row_cells.extend(cells(row));
            for (array, &index) in arrays.iter_mut().zip(indexes) {
                let text = row_cells.get(index).and_then(|cell| cell.text());
                array.push(text.as_deref().map(str::as_bytes));
            }
        }
        let arrays = list(arrays.into_iter().map(|array| statement.bind(array) + "::text[]"), ", ");
        format!("unnest({arrays}) v({})", list(indexes.iter().map(|it| format!("c{it}")), ", "))
    };
    let value = |&index: &usize| format!("v.c{index}{}", columns[index].cast);
    if net.is_truncated {
        // Unlike `TRUNCATE`, this leaves the rows visible to readers that began earlier.
        return format!("d{number} AS (DELETE FROM {name})");
    }
    let mut parts = Vec::new();
    let mut after_deletes = String::new();
    if net.rows.iter().any(|(_, is_deleted)| *is_deleted) {
        let matches = shape.key.iter().map(|it| format!("t.{} = {}", columns[*it].name, value(it)));
        let (keys, matches) = (unnest(&shape.key, true), list(matches, " AND "));
        parts.push(format!(
            "d{number} AS (DELETE FROM {name} t USING {keys} WHERE {matches} RETURNING 1)"
        ));
        // The deletes must run first, since a new row may have a deleted one's unique value.
        after_deletes = format!("WHERE (SELECT count(*) FROM d{number}) >= 0");
    }
    if net.rows.iter().any(|(_, is_deleted)| !is_deleted) {
        let written = Vec::from_iter((0..columns.len()).filter(|&it| !columns[it].is_generated));
        let values = list(written.iter().map(value), ", ");
        let select = format!("SELECT {values} FROM {} {after_deletes}", unnest(&written, false));
        parts.push(format!("i{number} AS ({})", upsert(target, &written, &select)));
    }
    parts.join(", ")
}

/// Inserts what `select` gives for the `written` columns, over any row with the same key.
fn upsert(Target { name, columns, shape, .. }: &Target, written: &[usize], select: &str) -> String {
    let names = |indexes: &[usize]| list(indexes.iter().map(|&it| &columns[it].name), ", ");
    let insert =
        format!("INSERT INTO {name} ({}) OVERRIDING SYSTEM VALUE {select}", names(written));
    let others = written.iter().filter(|index| !shape.key.contains(index));
    let updates = list(others.map(|&it| format!("{0} = excluded.{0}", columns[it].name)), ", ");
    match (&*names(&shape.key), &*updates) {
        ("", _) => insert,
        (key, "") => format!("{insert} ON CONFLICT ({key}) DO NOTHING"),
        (key, _) => format!("{insert} ON CONFLICT ({key}) DO UPDATE SET {updates}"),
    }
}

/// A statement for each change, in the source's order.
pub fn one_by_one(window: &Window, part: Range<usize>) -> impl Iterator<Item = Statement> {
    window.changes(part).map(|change| {
        let mut statement = Statement::default();
        statement.sql = one(&window.targets[change.table], change, &mut statement);
        statement
    })
}

fn one(target: &Target, Change { old, new, .. }: Change<'_>, statement: &mut Statement) -> String {
    let Target { name, columns, shape, .. } = target;
    let [old, new] = [old, new].map(|row| row.map(|row| Vec::from_iter(cells(row))));
    let mut value = |row: &[Cell<'_>], index: usize| {
        let text = row.get(index).and_then(|cell| cell.text()).map(String::from);
        format!("{}::text{}", statement.bind(Parameter::text(text)), columns[index].cast)
    };
    let condition = old.as_ref().map(|old| {
        if !shape.key.is_empty() {
            let equal = |&index: &usize| format!("{} = {}", columns[index].name, value(old, index));
            return list(shape.key.iter().map(equal), " AND ");
        }
        // Rows are compared as text, since some types have no equality.
        let same = |(index, TargetColumn { name, declared, .. }): (usize, &TargetColumn)| {
            format!("{name}::text IS NOT DISTINCT FROM {}::{declared}::text", value(old, index))
        };
        let same = list(columns.iter().enumerate().map(same), " AND ");
        format!("(tableoid, ctid) = (SELECT tableoid, ctid FROM {name} WHERE {same} LIMIT 1)")
    });
    let Some(new) = new else {
        return format!("DELETE FROM {name} WHERE {}", condition.as_deref().unwrap_or("true"));
    };
    let is_written = |&index: &usize| {
        !columns[index].is_generated && new.get(index).is_some_and(|cell| cell.is_known())
    };
    let written = Vec::from_iter((0..columns.len()).filter(is_written));
    let values = Vec::from_iter(written.iter().map(|&index| value(&new, index)));
    let select = format!("SELECT {}", values.join(", "));

    let mut condition = match condition {
        Some(condition) => condition,
        None if shape.key.is_empty() => return upsert(target, &written, &select),
        // An insert that lacks a value would break a `NOT NULL` before it met the existing row.
        None => {
            let equal =
                |&index: &usize| format!("{} = {}", columns[index].name, value(&new, index));
            list(shape.key.iter().map(equal), " AND ")
        }
    };
    let is_kept = |index: usize| {
        shape.key.contains(&index)
            && old.as_ref().is_none_or(|old| old.get(index) == new.get(index))
    };
    let changed = written.iter().zip(&values).filter(|(index, _)| !is_kept(**index));
    let updates = list(changed.map(|(&it, value)| format!("{} = {value}", columns[it].name)), ", ");
    let mut stale = String::new();
    if shape.key.iter().all(is_written) && !shape.key.iter().all(|&it| is_kept(it)) {
        let new_key = written.iter().zip(&values).filter(|(index, _)| shape.key.contains(index));
        // The new key may belong to a row whose delete comes later, as after a truncate.
        stale = format!(
            "stale AS (DELETE FROM {name} WHERE {} AND NOT ({condition}) \
             AND EXISTS (SELECT FROM {name} WHERE {condition}) RETURNING 1), ",
            list(new_key.map(|(&it, value)| format!("{} = {value}", columns[it].name)), " AND ")
        );
        condition += " AND (SELECT count(*) FROM stale) >= 0";
    }
    let found = match &*updates {
        "" => format!("SELECT FROM {name} WHERE {condition}"),
        _ => format!("UPDATE {name} SET {updates} WHERE {condition} RETURNING 1"),
    };
    let select = format!("{select} WHERE NOT EXISTS (SELECT FROM found)");
    format!("WITH {stale}found AS ({found}) {}", upsert(target, &written, &select))
}
