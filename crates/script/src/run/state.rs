//! What a running script keeps from one record to the next.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use waybill_format::RecordEncoder;
use waybill_format::avro::SubjectSchema;
use waybill_mainframe::Encoding;

use super::mapping::Pairing;

use crate::value::Val;

/// What a script must know about its source.
#[derive(Debug, Clone, Copy, Default)]
pub struct SourceFormat {
    /// How the bytes of raw records are encoded.
    pub encoding: Encoding,
    /// The source's rows are JSON objects: an insert omits nulls, and bytes are in Base64.
    pub is_json: bool,
}

/// The key of a cached schema: the target, its description and the source's description; and the
/// topic.
type SchemaUse = ([usize; 3], String);

/// The variables, caches and buffers that outlive a record.
pub struct State {
    pub input: SourceFormat,
    pub(super) variables: Vec<Val<'static>>,
    /// Cached pairings, by source description, target description, and whether fields may pair by
    /// position.
    pub(super) pairings: HashMap<(usize, usize, bool), Arc<Pairing>>,
    pub(super) schemas: RefCell<HashMap<SchemaUse, Arc<SubjectSchema>>>,
    /// Reused for each message's value.
    pub(super) scratch: RefCell<Vec<u8>>,
    /// Adds the sink's headers, and writes dead letters.
    pub(super) sink: RecordEncoder,
}

impl State {
    pub(super) fn new(input: SourceFormat, sink: RecordEncoder) -> Self {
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
