//! The file source: lines, journals, Debezium's JSON and record files.

mod input;
mod journal;
mod lines;
mod mark;
mod records;
mod source;

#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use source::FileSource;
pub use waybill_decode::RecordLayout;
use waybill_mainframe::{Encoding, Framing};

#[derive(Clone)]
pub struct Settings {
    pub path: PathBuf,
    /// Wait for more at the end.
    pub follow: bool,
    pub decode: Decode,
    pub layout: RecordLayout,
    pub encoding: Encoding,
    pub until_caught_up: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decode {
    /// A message a line.
    None,
    Journal,
    Debezium,
    Records(Framing),
}
