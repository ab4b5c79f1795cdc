//! Avro: schemas, Confluent's framing, and decoding a datum for display.
//!
//! A value that its type cannot hold is an error. Nothing is clamped, rounded or nulled.

mod datum;
mod published;
mod read;
pub(crate) mod rows;
mod schema;
#[cfg(test)]
mod tests;
mod transcode;
mod unfit;

pub use published::{Published, Registration, Subjects};
pub use read::AvroToJson;
pub use schema::{Field, Schema, legal_name};
pub use transcode::{BytesAs, transcode};
pub use unfit::Unfit;
pub(crate) use unfit::{IS_NULL, IS_UNCHANGED, IS_UNREPRESENTABLE};
