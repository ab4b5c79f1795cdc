//! The settings that decide how Debezium's formats write values. Their JSON is stored in shapes.

use serde::{Deserialize, Serialize};

use super::connector::Connector;

/// Debezium's `decimal.handling.mode`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decimals {
    #[default]
    Precise,
    String,
    Double,
    /// `precise`, with the JSON converter's `decimal.format=NUMERIC`.
    Number,
}

/// Debezium's `time.precision.mode`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Times {
    #[default]
    Adaptive,
    AdaptiveTimeMicroseconds,
    Connect,
    IsoString,
    Microseconds,
    Nanoseconds,
}

/// Debezium's `binary.handling.mode`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binary {
    #[default]
    Bytes,
    Base64,
    Base64UrlSafe,
    Hex,
}

/// Debezium's `interval.handling.mode`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Intervals {
    #[default]
    Numeric,
    String,
}

/// The messages that a delete becomes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deletes {
    /// A record, and then a tombstone.
    #[default]
    Both,
    /// A record alone: the envelope, or the old row with `__deleted`.
    Record,
    Tombstone,
    /// A flat row that is null. Unlike a tombstone, the JSON converter writes it as `null`.
    NullRow,
    None,
}

/// One of Kafka Connect's converters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Converter {
    String,
    Json,
    JsonWithSchema,
}

/// The options of the Debezium formats.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DebeziumOptions {
    /// Whether each value includes its Kafka Connect schema.
    pub schemas: bool,
    /// The converter of keys, if it is not that of values.
    pub keys: Option<Converter>,
    /// Whether the value is the row itself, with no envelope.
    pub is_flat: bool,
    pub deletes: Deletes,
    pub decimals: Decimals,
    pub times: Times,
    pub binary: Binary,
    pub intervals: Intervals,
}

impl DebeziumOptions {
    /// The converter of values, unless they are in Avro.
    pub(crate) fn value_converter(self) -> Converter {
        if self.schemas { Converter::JsonWithSchema } else { Converter::Json }
    }

    /// Whether a delete's value holds its old row.
    pub(crate) fn has_delete_records(self) -> bool {
        matches!(self.deletes, Deletes::Both | Deletes::Record)
    }

    /// Names the options that affect how consumers read a record. The text is stored with the
    /// checkpoint, so it must not change.
    pub(crate) fn description(self) -> String {
        let decimals = match self.decimals {
            Decimals::Precise => None,
            Decimals::String => Some("string decimals"),
            Decimals::Double => Some("double decimals"),
            Decimals::Number => Some("number decimals"),
        };
        let times = match self.times {
            Times::Adaptive => None,
            Times::AdaptiveTimeMicroseconds => Some("adaptive_time_microseconds times"),
            Times::Connect => Some("connect times"),
            Times::IsoString => Some("isostring times"),
            Times::Microseconds => Some("microseconds times"),
            Times::Nanoseconds => Some("nanoseconds times"),
        };
        let binary = match self.binary {
            Binary::Bytes => None,
            Binary::Base64 => Some("base64 binary"),
            Binary::Base64UrlSafe => Some("base64-url-safe binary"),
            Binary::Hex => Some("hex binary"),
        };
        let keys = self.keys.map(|keys| match keys {
            Converter::String => "string keys",
            Converter::Json => "json keys",
            Converter::JsonWithSchema => "json-with-schema keys",
        });
        let schemas = self.schemas.then_some("schemas");
        let intervals = (self.intervals == Intervals::String).then_some("string intervals");
        let flat = self.is_flat.then_some("flat rows");
        let parts = [schemas, decimals, times, binary, intervals, keys, flat];
        parts.into_iter().flatten().map(|part| format!(" with {part}")).collect()
    }
}

/// The settings that decide a value's form, besides its type.
#[derive(Clone, Copy)]
pub struct Style {
    pub options: DebeziumOptions,
    pub connector: Connector,
}
