//! COBOL copybooks: from text, to words, to entries, to a tree of items.

mod entry;
mod picture;
#[cfg(test)]
mod tests;
mod tree;
mod words;

use std::sync::Arc;

use waybill_core::{Diagnostic, SourceFile, Span};

use self::words::Format;
use crate::number::Sign;
use crate::record::Placement;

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

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Item {
    /// None for `FILLER`.
    pub name: Option<String>,
    pub form: Form,
    pub occurs: Option<Occurs>,
    pub parent: Option<usize>,
    /// The repeating items around it, outermost first; and itself, if it repeats.
    pub dimensions: Vec<usize>,
    /// What a message carries of a group: the named items of each first alternative.
    pub members: Vec<Member>,
    pub(crate) children: Vec<usize>,
    pub(crate) redefines: bool,
    /// What `SYNC` aligns it to. For a group, the largest within.
    pub(crate) alignment: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub name: String,
    pub item: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Occurs {
    pub least: usize,
    pub most: usize,
    /// The item that holds the count.
    pub depending_on: Option<usize>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    #[default]
    Group,
    /// Of this many bytes.
    Text(usize),
    /// Of this many UTF-16 units.
    National(usize),
    Zoned(Number, Sign),
    Packed(Number),
    Binary(Number),
    /// Of 4 or 8 bytes.
    Float(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Number {
    /// Those that are stored.
    pub digits: usize,
    pub scale: i32,
    pub signed: bool,
}

impl Form {
    /// Zero for a group.
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Group => 0,
            Self::Text(size) | Self::Float(size) => size,
            Self::National(units) => units * 2,
            Self::Zoned(number, sign) => number.digits + usize::from(sign.separate),
            Self::Packed(number) => number.digits / 2 + 1,
            Self::Binary(Number { digits: ..=4, .. }) => 2,
            Self::Binary(Number { digits: ..=9, .. }) => 4,
            Self::Binary(Number { digits: ..=18, .. }) => 8,
            // Past IBM's limit, other compilers take the fewest bytes that hold digits and sign.
            Self::Binary(number) => {
                (10u128.pow(number.digits as u32).ilog2() as usize + 2).div_ceil(8)
            }
        }
    }

    pub fn number(self) -> Option<Number> {
        match self {
            Self::Zoned(number, _) | Self::Packed(number) | Self::Binary(number) => Some(number),
            _ => None,
        }
    }
}

impl Copybook {
    /// Nothing is returned if an error was added to `problems`.
    pub fn parse(file: &Arc<SourceFile>, diagnostics: &mut Vec<Diagnostic>) -> Option<Self> {
        let read = |format| {
            let mut found = Vec::new();
            let words = words::read(file, format)?;
            let entries = entry::parse(&words.words, &mut found);
            let copybook = match found.is_empty() {
                true => tree::build(entries, &Span::new(file, 0..0), &mut found),
                false => None,
            };
            Some(Reading { copybook, diagnostics: found, ends_in_period: words.ends_in_period })
        };
        // With no last period, the fixed format may have cut a clause off at column 72.
        let readings = [read(Format::Fixed), read(Format::Free)].into_iter().flatten();
        let best = readings.min_by_key(|reading| match reading.copybook {
            Some(_) => usize::from(!reading.ends_in_period),
            None => 2 + reading.diagnostics.len(),
        })?;
        diagnostics.extend(best.diagnostics);
        best.copybook
    }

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

struct Reading {
    copybook: Option<Copybook>,
    diagnostics: Vec<Diagnostic>,
    ends_in_period: bool,
}
