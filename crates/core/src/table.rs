//! Table shapes. A shape never changes: after DDL the source hands out a new one.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// What a column holds. Domains are resolved to their base type, and a type with no variant of
/// its own is `Text`, in the database's own spelling.
#[derive(Debug, Clone, PartialEq)]
pub enum Type {
    Bool,
    Int16,
    Int32,
    /// An unsigned value past its range is a decimal.
    Int64,
    Float32,
    Float64,
    /// With no scale, each value has its own.
    Decimal {
        precision: Option<u32>,
        scale: Option<i32>,
    },
    Text,
    Uuid,
    Json,
    /// JSON text that stays JSON in a message, where `Json` becomes a string.
    Document,
    Xml,
    Enum(Vec<String>),
    /// Text of any of these, with commas between them.
    Set(Vec<String>),
    Bytes,
    /// Text of `0` and `1`.
    Bits {
        length: Option<u32>,
        varying: bool,
    },
    Year,
    /// In this and the timestamps, a date that no calendar has is text: `0000-00-00`.
    Date,
    Time {
        precision: u8,
    },
    TimeTz,
    Timestamp {
        precision: u8,
    },
    TimestampTz {
        precision: u8,
    },
    Interval,
    /// Text of the form `(x,y)`.
    Point,
    /// Bytes: little-endian EWKB, which is WKB with any SRID in its header.
    Geometry {
        is_point: bool,
    },
    /// A list of text keys, each followed by its text or null value.
    Map,
    /// A list of elements, or of lists for each further dimension.
    Array(Box<Type>),
    /// A list with one value a member; or text, if the value does not have these members.
    Composite(Vec<(String, Type)>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    /// From the catalog, which may be newer than the row: a null can arrive regardless.
    pub nullable: bool,
    /// The column's default is a function call, such as a sequence's next value.
    pub computed_default: bool,
}

/// What the log holds of a row that was updated or deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OldRow {
    /// Only inserts are captured.
    Never,
    Key,
    Whole,
}

/// The system that a table's changes come from.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Origin {
    /// The database product's name in lower case, for formats that follow its conventions. Empty
    /// for changes that come from files or messages.
    pub product: &'static str,
    pub host: String,
    pub database: String,
    /// The log that is read: a replication slot, say.
    pub journal: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    /// The same for every shape of one table, through renames too if the log has a way to tell.
    pub id: u64,
    pub origin: Arc<Origin>,
    /// Empty if the source has none.
    pub schema: String,
    pub name: String,
    pub columns: Vec<Column>,
    /// Indexes into `columns`, in key order. Empty if the table has no key.
    pub key: Vec<usize>,
    pub old_row: OldRow,
    /// Its two columns are a record's bytes and its IMS key, for a script to describe.
    pub holds_records: bool,
    /// By index into `columns`, names under which a sink's `exclude` has matched them.
    pub former_names: Vec<(usize, ColumnName)>,
}

impl Table {
    pub fn column_index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// As spelled, or failing that in any letter case.
    pub fn column_like(&self, name: &str) -> Option<usize> {
        let is_alike = |column: &Column| column.name.eq_ignore_ascii_case(name);
        self.column_index(name).or_else(|| self.columns.iter().position(is_alike))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.schema.is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", self.schema, self.name)
    }
}

/// A column's full name. It is stored in checkpoints.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnName {
    pub schema: String,
    pub table: String,
    pub column: String,
}

impl ColumnName {
    pub fn new(schema: &str, table: &str, column: &str) -> Self {
        Self { schema: schema.into(), table: table.into(), column: column.into() }
    }
}
