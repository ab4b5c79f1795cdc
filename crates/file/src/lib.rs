//! The file source: lines, journals, Debezium's JSON and record files.

mod checkpoint;
mod input;
mod journal;
mod lines;
mod records;
mod source;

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
    /// The file holds binary records with this framing.
    Records(Framing),
}
