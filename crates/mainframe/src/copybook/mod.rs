//! COBOL copybooks: from text, to words, to entries, to a tree of items.

mod copy;
mod entry;
mod item;
mod parse;
mod picture;
pub(crate) mod placement;
#[cfg(test)]
mod tests;
pub(crate) mod tree;
mod words;

pub use self::copy::Library;
pub use self::item::{Item, Member, Number, Occurs, Storage};
use self::placement::Placement;

/// COBOL's own limit for `OCCURS` within `OCCURS`.
pub const MAX_DIMENSIONS: usize = 7;
const MAX_OCCURRENCES: usize = 1_000_000;
const MAX_ITEMS: usize = 20_000;
const MAX_RECORD_BYTES: usize = 16 << 20;

/// A parsed copybook. Items refer to each other by their index in `items`.
#[derive(Debug, Clone, PartialEq)]
pub struct Copybook {
    /// The items in source order, so each group precedes its children. Item 0 is the root, which
    /// stands for the whole record and holds the 01 levels.
    pub items: Vec<Item>,
    /// Where the items lie when every `OCCURS` has its maximum count.
    pub(crate) max_placements: Vec<Placement>,
    /// Whether any `OCCURS` has `DEPENDING ON`, so that placements differ between records.
    pub(crate) is_variable: bool,
}

impl Copybook {
    /// The record's name: that of the first item, if it is an 01-level group that does not repeat.
    pub fn name(&self) -> Option<&str> {
        let first = &self.items[*self.items[0].children.first()?];
        if first.form != Storage::Group || self.has_member(1) {
            return None;
        }
        first.name.as_deref()
    }

    fn has_member(&self, item: usize) -> bool {
        self.items[0].members.iter().any(|member| member.item == item)
    }

    /// The record's size in bytes when every `OCCURS` has its maximum count.
    pub fn size(&self) -> usize {
        self.size_of(0)
    }

    /// The maximum size in bytes of one occurrence of an item.
    pub fn size_of(&self, item: usize) -> usize {
        self.max_placements[item].size
    }

    /// The offset of an item's first occurrence, when every `OCCURS` has its maximum count.
    pub fn offset_of(&self, item: usize) -> usize {
        self.max_placements[item].offset
    }

    pub fn has_double_bytes(&self) -> bool {
        self.items.iter().any(|item| matches!(item.form, Storage::DoubleByte(_)))
    }

    /// The item and its descendants, which follow it.
    pub(crate) fn subtree(&self, item: usize) -> std::ops::Range<usize> {
        let last_children =
            std::iter::successors(Some(item), |&it| self.items[it].children.last().copied());
        item..last_children.last().unwrap_or(item) + 1
    }

    /// The named elementary items that fill this byte range exactly, or `None` if there are no such
    /// items. Only the first alternative of a `REDEFINES` is considered.
    pub fn items_at(&self, offset: usize, length: usize) -> Option<Vec<usize>> {
        let mut found = Vec::new();
        let mut next = offset;
        let mut waiting = vec![0];
        while let Some(index) = waiting.pop()
            && next < offset + length
        {
            let item = &self.items[index];
            let placement = &self.max_placements[index];
            waiting.extend(item.members.iter().rev().map(|member| member.item));
            if item.form != Storage::Group && item.dimensions.is_empty() && placement.offset == next
            {
                found.push(index);
                next += placement.size;
            }
        }
        (next == offset + length).then_some(found)
    }
}
