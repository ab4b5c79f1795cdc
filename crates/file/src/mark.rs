//! The source's part of the checkpoint. It is stored data: every later release must read it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use waybill_core::{Error, Position, Result};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Point {
    pub offset: u64,
    /// The lines or records ahead of it.
    pub count: u64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Mark {
    /// Every transaction that ends by here is delivered.
    pub end: Point,
    /// The CRC-32 of all the bytes ahead of `end`.
    pub checksum: u32,
    /// The first line of the oldest journal transaction that is open at `end`.
    pub oldest_open: Option<Point>,
    /// What remains of the block that `end` is in.
    pub block_left: u64,
    /// The file ended within its last line or record.
    pub is_cut: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    file: Mark,
}

impl Mark {
    pub fn parse(json: &RawValue) -> Result<Self> {
        serde_json::from_str(json.get())
            .map(|Stored { file }| file)
            .map_err(|error| Error::foreign_checkpoint(format!("a file source: {error}")))
    }
}

impl Position for Mark {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        serde_json::value::to_raw_value(&Stored { file: *self })
    }

    fn confirm(self: Arc<Self>) {}
}

#[test]
fn what_version_1_stored_opens_whole() {
    let stored = r#"{"file":{"end":{"offset":90,"count":3},"checksum":7,"oldest_open":{"offset":30,"count":1},"block_left":4,"is_cut":true}}"#;
    let mark = Mark::parse(serde_json::from_str(stored).unwrap()).unwrap();
    assert_eq!(mark.to_json().unwrap().get(), stored);
}
