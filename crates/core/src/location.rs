//! Where a record was read, for records that a table and a transaction do not identify.

use std::fmt;
use std::sync::Arc;

/// Identifies a record in errors and dead letters.
#[derive(Debug, Clone)]
pub struct RecordLocation {
    /// The name of the file, topic, table or source.
    pub name: Arc<str>,
    pub unit: Unit,
    /// The record's number, from 1. For Kafka, its offset.
    pub number: u64,
    /// In a file, the offset of the record's first byte. Otherwise the same as `number`.
    pub offset: u64,
}

/// What the input is made of.
#[derive(Debug, Clone, Copy)]
pub enum Unit {
    Line,
    Record,
    Kafka {
        partition: i32,
        timestamp_millis: Option<i64>,
    },
    Request,
    Message,
    /// A message that an application wrote to a database's log.
    Emitted {
        /// Formats a position in that log as the database does.
        format_position: fn(u64) -> String,
    },
    /// A table's row, numbered within a transaction or a snapshot.
    Row,
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Line => "line",
            Self::Record | Self::Kafka { .. } => "record",
            Self::Request => "request",
            Self::Row => "row",
            Self::Message | Self::Emitted { .. } => "message",
        }
    }
}

impl RecordLocation {
    pub fn new(name: &Arc<str>, unit: Unit, number: u64) -> Self {
        Self { name: name.clone(), unit, number, offset: number }
    }
}

impl fmt::Display for RecordLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, unit, number, offset } = self;
        match unit {
            Unit::Line | Unit::Record => {
                write!(f, "{} {number} of {name} (byte offset {offset})", unit.name())
            }
            Unit::Kafka { partition, .. } => {
                write!(f, "offset {offset} of topic `{name}`, partition {partition}")
            }
            Unit::Emitted { format_position } => {
                write!(f, "the message at {} in the log of `{name}`", format_position(*offset))
            }
            Unit::Request | Unit::Message | Unit::Row => {
                write!(f, "{} {number} of `{name}`", unit.name())
            }
        }
    }
}
