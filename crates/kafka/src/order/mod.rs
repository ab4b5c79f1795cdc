//! The order of a pipeline's records across its topics: numbering them, and reading them back in
//! that order. `docs/ordered-reading.md` describes the method.

mod assignment;
mod cut;
mod merge;
mod numbering;
mod position;
mod reader;
#[cfg(test)]
mod tests;

pub use self::cut::Upstream;
pub use self::merge::{OrderedRecord, Step};
pub(crate) use self::numbering::Numbering;
pub use self::numbering::is_numbered_by;
pub use self::position::ReadPosition;
pub use self::reader::{OrderedReader, ReaderSettings};
