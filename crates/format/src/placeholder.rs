//! The placeholder for a value that the log omits, shared by the Debezium and Avro formats.

/// Stands for a large value that an update left alone.
pub const UNAVAILABLE: &str = "__debezium_unavailable_value";
