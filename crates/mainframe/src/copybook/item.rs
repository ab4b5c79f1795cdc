//! The items of a copybook, and how each is stored.

use crate::number::Sign;

/// A group or an elementary item.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Item {
    /// The data name, or `None` for `FILLER`.
    pub name: Option<String>,
    pub level: u8,
    pub form: Storage,
    /// The picture and the usage, much as they were written.
    pub clauses: String,
    /// For an edited number, its picture with each repetition written out.
    pub(crate) symbols: Box<[char]>,
    /// The item repeats, and its occurrences differ in size, since each holds a count of its own.
    pub has_inner_count: bool,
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
    pub redefines: bool,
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
    /// Text of this many double-byte characters, with no shift codes.
    DoubleByte(usize),
    /// Text of this many bytes of UTF-8.
    Utf8(usize),
    Zoned(Number, Sign),
    /// A number as it is printed, in this many characters. One with no [`Number`] has an exponent.
    Edited {
        number: Option<Number>,
        length: usize,
        is_national: bool,
    },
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
            Self::Text(size) | Self::Utf8(size) | Self::Float(size) => size,
            Self::Edited { length, is_national, .. } => length << usize::from(is_national),
            Self::National(units) | Self::DoubleByte(units) => units * 2,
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
            Self::Edited { number, .. } => number,
            _ => None,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float(_) | Self::Edited { number: None, .. })
    }

    /// Whether the item is characters of the record's code page, which a transfer as text keeps.
    pub(crate) fn is_display(self) -> bool {
        matches!(
            self,
            Self::Group | Self::Text(_) | Self::Zoned(..) | Self::Edited { is_national: false, .. }
        )
    }
}
