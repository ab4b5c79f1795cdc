//! What a running script keeps from one record to the next.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use waybill_format::RecordEncoder;
use waybill_format::avro::Published;
use waybill_mainframe::Encoding;

use super::mapping::Pairing;

use crate::value::Val;

/// What the script must know of the source that it is bound to.
#[derive(Debug, Clone, Copy, Default)]
pub struct Input {
    pub encoding: Encoding,
    /// Its rows are JSON objects: an insert leaves nulls out, and bytes are in Base64.
    pub is_json: bool,
}

/// A target, its description and the source's; and a topic.
type SchemaUse = ([usize; 3], String);

/// What lasts from one record to the next.
pub struct State {
    pub input: Input,
    pub(super) variables: Vec<Val<'static>>,
    /// By source and target description, and whether position may decide.
    pub(super) pairings: HashMap<(usize, usize, bool), Arc<Pairing>>,
    pub(super) schemas: RefCell<HashMap<SchemaUse, Arc<Published>>>,
    /// Reused for each message's value.
    pub(super) scratch: RefCell<Vec<u8>>,
    /// Adds the sink's headers, and writes dead letters.
    pub(super) sink: RecordEncoder,
}

impl State {
    pub(super) fn new(input: Input, sink: RecordEncoder) -> Self {
        Self {
            input,
            variables: Vec::new(),
            pairings: HashMap::new(),
            schemas: RefCell::default(),
            scratch: RefCell::default(),
            sink,
        }
    }
}
