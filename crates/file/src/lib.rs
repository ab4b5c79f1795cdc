//! The file source: lines, journals, Debezium's JSON and record files.

mod cells;
mod debezium;
mod input;
mod journal;
mod lines;
mod mark;
mod records;
mod source;
mod tables;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;

pub use source::FileSource;
use waybill_mainframe::{Copybook, Encoding, Framing};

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

/// What describes the bytes of records.
#[derive(Clone)]
pub enum RecordLayout {
    Copybook(Arc<Copybook>),
    /// They are passed on as they are.
    Script,
    Nothing,
}
