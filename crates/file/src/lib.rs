//! The file source: lines, journals, Debezium's JSON and record files.

mod checkpoint;
mod input;
mod journal;
mod lines;
mod records;
mod rotation;
mod source;
mod survey;
mod walk;
mod window;

#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use source::FileSource;
pub use waybill_decode::RecordLayout;
use waybill_mainframe::{Encoding, Framing};

/// The `file` section of a pipeline file.
#[derive(Clone)]
pub struct Settings {
    pub path: PathBuf,
    /// At the end of the file, wait for it to grow, as `tail -f` does.
    pub follow: bool,
    pub decode: Decode,
    /// How the fields of binary records are described.
    pub layout: RecordLayout,
    /// How the fields of binary records are encoded.
    pub encoding: Encoding,
    /// With `follow`, finish at the size that the file had when it was first opened.
    pub until_caught_up: bool,
}

/// How the file's contents become records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decode {
    /// Each line is one message, and is not parsed.
    None,
    /// Each line is a JSON change or commit, and transactions may be interleaved.
    Journal,
    /// Each line is a Debezium change event in JSON.
    Debezium,
    Records(RecordFile),
}

/// How a file holds its binary records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RecordFile {
    pub framing: Framing,
    /// The length of a fixed record, and the greatest of any other.
    pub length: usize,
    /// What the user has stated is not questioned, as a default is.
    pub is_framing_stated: bool,
    pub is_ccsid_stated: bool,
    pub header: Margin,
    pub trailer: Margin,
}

/// What is skipped at one end of a file: first the bytes, and then the records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Margin {
    pub bytes: u64,
    pub records: u64,
}
