//! A pipeline from a database to the tables of a PostgreSQL sink.

mod comparison;
mod mirror;
mod verify;

pub(crate) use self::mirror::TargetMirror;
pub use self::verify::{TargetSummary, verify};
