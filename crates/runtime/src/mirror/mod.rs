//! Comparing topics with tables, for `waybill verify` and for repairs.
//!
//! Writes go on meanwhile, so there is no one moment at which a table and its topic can be read.
//! But the table is read between two moments of the topic: its end beforehand, and its end once
//! the pipeline has caught up afterwards. A row is right if its key had that value in the topic at
//! any time in between.
//!
//! Rows are encoded as the sink would encode them, and both sides are reduced to digests.

mod comparison;
mod dead_letter_keys;
mod digest;
mod history;
mod offset_set;
mod output;
mod policy;
mod repair;
mod spill;
mod topics;

pub use comparison::{Comparison, Purpose};
pub use history::Difference;
pub use output::MirroredOutput;
pub use topics::Topics;
