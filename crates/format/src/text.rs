//! The text forms of values, for other crates: ISO 8601, and plain decimals.

pub use crate::datetime::{Fraction, date, journal_timestamp, time, timestamp, zone};
pub use crate::plain::write_text as write;
