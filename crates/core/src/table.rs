//! Table shapes. A shape never changes: after DDL the source hands out a new one.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// What a column holds. Domains are resolved to their base type, and a type with no variant of
/// its own is `Text`, in the database's own spelling.
///
/// Its JSON is stored data: every later release must read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Bool,
    Int16,
    Int32,
    /// An unsigned value beyond this type's range arrives as a decimal.
    Int64,
    Float32,
    Float64,
    /// With no `scale`, each value has its own.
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
    /// Text: any number of these members, separated by commas.
    Set(Vec<String>),
    Bytes,
    /// Text of `0` and `1`.
    Bits {
        length: Option<u32>,
        varying: bool,
    },
    Year,
    /// In dates and timestamps, an invalid date such as `0000-00-00` arrives as text.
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
    /// A list with one value for each member; or text, if the value does not have these members.
    Composite(Vec<(String, Type)>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    /// What the catalog says. The catalog may be newer than the row, so a null can arrive
    /// regardless.
    pub nullable: bool,
    /// The column's default is a function call, such as a sequence's next value.
    pub computed_default: bool,
    /// The most characters that a `CHAR` or `VARCHAR` column is declared to hold.
    pub max_length: Option<u32>,
    /// The source's own name for a built-in type of which `ty` says less, such as `jsonb` or
    /// `bigint unsigned`.
    pub declared_type: Option<Arc<str>>,
}

impl Column {
    /// A nullable column with no default and no declared length.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty,
            nullable: true,
            computed_default: false,
            max_length: None,
            declared_type: None,
        }
    }
}

/// What the log holds of a row that was updated or deleted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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

/// One shape of a table: its columns and key between two DDL statements.
#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    /// An id that all shapes of one table share. It survives a rename if the log allows that.
    pub id: u64,
    pub origin: Arc<Origin>,
    /// The schema's name, or empty if the source has no schemas.
    pub schema: String,
    pub name: String,
    pub columns: Vec<Column>,
    /// Indexes into `columns`, in key order. Empty if the table has no key.
    pub key: Vec<usize>,
    pub old_row: OldRow,
    /// The table holds raw mainframe records, for a script to describe. Its two columns are a
    /// record's bytes and its IMS key.
    pub holds_records: bool,
    /// Names under which a sink's `exclude` has matched a column, each with the column's index.
    pub former_names: Vec<(usize, ColumnName)>,
}

impl Table {
    pub fn column_index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// The index of the column with exactly this name, or else with this name in any letter case.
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
