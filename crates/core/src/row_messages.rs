//! Row changes as messages, for a sink that applies them to tables.
//!
//! A message's partition is the number of its table's shape in [`TargetShapes`]. Its key is a letter
//! for the operation, then a tab and the old row if there is one; its value is the new row. A row has a cell for each
//! column, as in the text format of PostgreSQL's `COPY`. A message with no partition is a dead
//! letter. One with a header is in no order that the target's constraints need accept.

use std::sync::{Arc, Mutex};

use crate::{Table, lock};

pub const INSERT: u8 = b'c';
pub const UPDATE: u8 = b'u';
pub const DELETE: u8 = b'd';
pub const TRUNCATE: u8 = b't';
pub const READ: u8 = b'r';

pub const NULL_CELL: &str = r"\N";
/// The cell of a value that the source did not send.
pub const UNKNOWN_CELL: &str = r"\U";

/// The tables as an encoder writes them, with its rules applied. Clones share their contents.
#[derive(Clone, Default)]
pub struct TargetShapes(Arc<Mutex<Vec<Arc<Table>>>>);

impl TargetShapes {
    /// The number of this shape, which is added unless it is known.
    pub fn add(&self, shape: Table) -> i32 {
        let mut shapes = lock(&self.0);
        let known = shapes.iter().rposition(|it| it.id == shape.id && **it == shape);
        known.unwrap_or_else(|| {
            shapes.push(shape.into());
            shapes.len() - 1
        }) as i32
    }

    pub fn get(&self, number: i32) -> Option<Arc<Table>> {
        lock(&self.0).get(usize::try_from(number).ok()?).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Table>> {
        lock(&self.0).clone()
    }
}
