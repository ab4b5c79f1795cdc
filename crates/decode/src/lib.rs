//! Decodes row changes that were captured elsewhere: journal lines, Debezium's JSON, raw record bytes
//! and the records of another pipeline. The only I/O is the calls to the schema registry.

mod cells;
mod debezium;
pub mod journal;
mod messages;
mod rows;
mod tables;

use std::sync::Arc;

pub use debezium::DebeziumDecoder;
pub use messages::{MessageDecoder, Notation};
pub use rows::{RowContext, RowDecoder};
pub use tables::{Tables, autocommit_transaction};
use waybill_core::{Error, Result};
use waybill_mainframe::Layout;

/// How the raw bytes of a record are decoded into columns.
#[derive(Clone)]
pub enum RecordLayout {
    Copybook(Arc<Layout>),
    /// The bytes are passed on undecoded, for a script to read.
    Script,
    /// No layout is configured, so a record of raw bytes stops the pipeline.
    Nothing,
}

impl RecordLayout {
    pub fn copybook(&self) -> Option<&Layout> {
        if let Self::Copybook(layout) = self { Some(layout) } else { None }
    }
}

/// Whether `line` is exactly one JSON object.
pub fn is_whole_object(line: &[u8]) -> bool {
    text(line).and_then(cells::Object::parse).is_ok()
}

/// The error for a line that is not valid text.
pub fn not_text() -> Error {
    Error::bad_record("it is not valid text").fix("write it as UTF-8")
}

fn text(line: &[u8]) -> Result<&str> {
    str::from_utf8(line).map_err(|_| not_text())
}
