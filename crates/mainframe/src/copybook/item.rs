//! The items of a copybook, and how each is stored.

use crate::number::Sign;

/// A group or an elementary item.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Item {
    /// The data name, or `None` for `FILLER`.
    pub name: Option<String>,
    pub form: Storage,
    pub occurs: Option<Occurs>,
    pub parent: Option<usize>,
    /// The repeating items that contain this item, outermost first, then the item itself if it
    /// repeats.
    pub dimensions: Vec<usize>,
    /// The fields that a message carries for this group: its named items, including those under a
    /// `FILLER`, but only the first alternative of a `REDEFINES`.
    pub members: Vec<Member>,
    pub(crate) children: Vec<usize>,
    /// Whether this item overlays an earlier sibling.
    pub(crate) redefines: bool,
    /// The boundary in bytes that `SYNC` aligns the item to. A group has its children's largest.
    pub(crate) alignment: usize,
}

/// A field of a group, under a name that is unique in that group.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub name: String,
    pub item: usize,
}

/// An `OCCURS` clause, with its minimum and maximum counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Occurs {
    pub min: usize,
    pub max: usize,
    /// The item that holds the count, for `DEPENDING ON`.
    pub depending_on: Option<usize>,
}

/// How an item is stored, as its `PICTURE` and `USAGE` say.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Storage {
    #[default]
    Group,
    /// Text of this many bytes.
    Text(usize),
    /// Text of this many UTF-16 code units.
    National(usize),
    Zoned(Number, Sign),
    Packed(Number),
    Binary(Number),
    /// A float of 4 or 8 bytes.
    Float(usize),
}

/// A numeric `PICTURE`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Number {
    /// The number of stored digits, which excludes any `P` positions.
    pub digits: usize,
    /// The number of digits after the decimal point. Trailing `P` positions make it negative.
    pub scale: i32,
    pub signed: bool,
}

impl Storage {
    /// The size in bytes of an elementary item, or zero for a group.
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
