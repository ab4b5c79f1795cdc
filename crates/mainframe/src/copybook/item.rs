//! The items of a copybook, and how each is stored.

use crate::number::Sign;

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
