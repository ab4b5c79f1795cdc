//! The source's part of the checkpoint. It is stored data: every later release must read it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use waybill_core::{Error, Position, Result};

/// A position in the file, at the start of a line or record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FilePosition {
    pub offset: u64,
    /// The number of lines or records before `offset`.
    pub count: u64,
}

/// Where to resume in the file, and how to tell that it is still the same file.
/// Positions count on from each rotated file to the next.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FileCheckpoint {
    /// Every transaction that ends at or before this position is delivered.
    pub end: FilePosition,
    /// The CRC-32 of the bytes from `start` to `end`.
    pub checksum: u32,
    /// The first line of the oldest journal transaction that is open at `end`.
    pub oldest_open: Option<FilePosition>,
    /// In a blocked record file, the number of bytes left in the block that contains `end`.
    pub block_left: u64,
    /// The file ended in the middle of its last line or record.
    pub is_cut: bool,
    /// The offset at which the file that holds `end` begins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start: u64,
    /// The rotated files before that one in which open transactions have lines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Arc<[Contents]>>,
    /// The records are read in the framing that the file was found to have, and not the one set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_framing_corrected: bool,
}

/// Identifies a file by the bytes that it starts with.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub start: u64,
    pub end: u64,
    pub checksum: u32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The stored form, whose key distinguishes this source's checkpoints from those of other sources.
#[derive(Serialize, Deserialize)]
struct StoredCheckpoint {
    file: FileCheckpoint,
}

impl FileCheckpoint {
    pub fn parse(json: &RawValue) -> Result<Self> {
        serde_json::from_str(json.get())
            .map(|StoredCheckpoint { file }| file)
            .map_err(|error| Error::foreign_checkpoint(format!("a file source: {error}")))
    }
}

impl Position for FileCheckpoint {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        serde_json::value::to_raw_value(&StoredCheckpoint { file: self.clone() })
    }

    fn confirm(self: Arc<Self>) {}
}

#[test]
fn version_1_reads_and_writes_back_unchanged() {
    let stored = concat!(
        r#"{"file":{"end":{"offset":90,"count":3},"checksum":7,"#,
        r#""oldest_open":{"offset":30,"count":1},"block_left":4,"is_cut":true}}"#
    );
    let checkpoint = FileCheckpoint::parse(serde_json::from_str(stored).unwrap()).unwrap();
    assert_eq!(checkpoint.to_json().unwrap().get(), stored);
}
