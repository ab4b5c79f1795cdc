//! The names that a column may have in the other shapes of its table.

use waybill_core::ColumnName;
use waybill_format::shape::Shape;

/// Adds what is new among the [`other_names`].
pub fn add_names(names: &mut Vec<(usize, ColumnName)>, shape: &Shape, other: &Shape) {
    for name in other_names(shape, other) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
}

/// Each column of `shape`, with each different name that it may have in `other`. Shapes do not
/// identify their columns, so one that was added in the place of a dropped one counts as renamed.
fn other_names(shape: &Shape, other: &Shape) -> Vec<(usize, ColumnName)> {
    let name = |column: &str| ColumnName::new(&other.schema, &other.table, column);
    let mut names = Vec::new();
    let missing = unshared(other, shape);
    for (index, place) in unshared(shape, other) {
        // Only PostgreSQL never moves a column.
        let is_near = |it: &&(usize, usize)| it.1 == place || shape.product != "postgresql";
        let candidates = missing.iter().filter(is_near);
        names.extend(candidates.map(|it| (index, name(&other.columns[it.0].name))));
    }
    if (&shape.schema, &shape.table) != (&other.schema, &other.table) {
        names.extend(shape.columns.iter().map(|column| name(&column.name)).enumerate());
    }
    names
}

/// The index of each column that `other` lacks, and how many shared columns come before it.
fn unshared(shape: &Shape, other: &Shape) -> Vec<(usize, usize)> {
    let is_unshared =
        |&index: &usize| other.columns.iter().all(|it| it.name != shape.columns[index].name);
    let indexes = (0..shape.columns.len()).filter(is_unshared);
    indexes.enumerate().map(|(count, index)| (index, index - count)).collect()
}
