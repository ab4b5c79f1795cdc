//! COBOL copybooks: from text, to words, to entries, to a tree of items.

mod entry;
mod item;
mod parse;
mod picture;
pub(crate) mod placement;
#[cfg(test)]
mod tests;
mod tree;
mod words;

pub use self::item::{Form, Item, Member, Number, Occurs};
use self::placement::Placement;

/// COBOL's own limit for `OCCURS` within `OCCURS`.
pub const MAX_DIMENSIONS: usize = 7;
const MAX_OCCURRENCES: usize = 1_000_000;
const MAX_ITEMS: usize = 20_000;
const MAX_RECORD: usize = 16 << 20;

#[derive(Debug, Clone, PartialEq)]
pub struct Copybook {
    /// Each group is ahead of its children. The first is the record, which holds the 01 levels.
    pub items: Vec<Item>,
    /// Where the items are when every `OCCURS` is at its most.
    pub(crate) longest: Vec<Placement>,
    pub(crate) is_variable: bool,
}

impl Copybook {
    /// The name of its first 01 level.
    pub fn name(&self) -> Option<&str> {
        let first = &self.items[*self.items[0].children.first()?];
        first.name.as_deref().filter(|_| first.form == Form::Group && !self.has_member(1))
    }

    fn has_member(&self, item: usize) -> bool {
        self.items[0].members.iter().any(|member| member.item == item)
    }

    /// In bytes, with every `OCCURS` at its most.
    pub fn size(&self) -> usize {
        self.size_of(0)
    }

    /// Of one occurrence.
    pub fn size_of(&self, item: usize) -> usize {
        self.longest[item].size
    }

    /// The named elementary items that fill these bytes exactly, in the first alternatives.
    pub fn items_at(&self, offset: usize, length: usize) -> Option<Vec<usize>> {
        let (mut found, mut next, mut waiting) = (Vec::new(), offset, vec![0]);
        while let Some(index) = waiting.pop().filter(|_| next < offset + length) {
            let (item, place) = (&self.items[index], &self.longest[index]);
            waiting.extend(item.members.iter().rev().map(|member| member.item));
            if item.form != Form::Group && item.dimensions.is_empty() && place.offset == next {
                found.push(index);
                next += place.size;
            }
        }
        (next == offset + length).then_some(found)
    }
}
