//! Row changes that were captured elsewhere: journal lines, Debezium's JSON and record bytes.
//! Nothing here does I/O.

mod cells;
mod debezium;
pub mod journal;
mod messages;
mod tables;

use std::sync::Arc;

pub use debezium::Envelopes;
pub use messages::{MessageDecoder, Notation};
pub use tables::{Tables, lone_transaction};
use waybill_core::{Error, Result};
use waybill_mainframe::Copybook;

/// What describes the bytes of records.
#[derive(Clone)]
pub enum RecordLayout {
    Copybook(Arc<Copybook>),
    /// They are passed on as they are.
    Script,
    Nothing,
}

pub fn is_whole_object(line: &[u8]) -> bool {
    text(line).and_then(cells::Object::parse).is_ok()
}

pub fn not_text() -> Error {
    Error::bad_record("it is not valid text").fix("write it as UTF-8")
}

fn text(line: &[u8]) -> Result<&str> {
    str::from_utf8(line).map_err(|_| not_text())
}
