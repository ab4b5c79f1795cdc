//! The settings that decide how Debezium's formats write values.

use super::connector::Connector;

/// Debezium's `decimal.handling.mode`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Decimals {
    #[default]
    Precise,
    String,
    Double,
}

/// The options of the Debezium formats.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DebeziumOptions {
    /// Whether each key and value includes its Kafka Connect schema.
    pub schemas: bool,
    pub decimals: Decimals,
}

/// The settings that decide a value's form, besides its type.
#[derive(Clone, Copy)]
pub struct Style {
    pub decimals: Decimals,
    pub connector: Connector,
}
