//! The settings that decide how Debezium's formats write values.

use super::connector::Connector;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Decimals {
    #[default]
    Precise,
    String,
    Double,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct DebeziumOptions {
    pub schemas: bool,
    pub decimals: Decimals,
}

/// What decides a value's form, besides its type.
#[derive(Clone, Copy)]
pub struct Style {
    pub decimals: Decimals,
    pub connector: Connector,
}
