//! The placeholder for a value that the log omits.

/// Debezium's placeholder for a large value that an update did not change.
pub const UNAVAILABLE: &str = "__debezium_unavailable_value";
