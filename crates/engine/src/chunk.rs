//! What the reader hands to the writer.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;

use waybill_core::{Error, MessageBuffer, Position, Result};

use crate::metrics::Counts;
use crate::table_metrics::Uncommitted;

/// Whole source transactions, ready to send.
pub struct Chunk {
    /// If present, the chunk is one large transaction, and `messages` is only the end of it.
    pub spill: Option<SpillFile>,
    pub messages: MessageBuffer,
    pub position: Arc<dyn Position>,
    pub counts: Counts,
    pub tables: Uncommitted,
    /// The source has more waiting.
    pub backlog: bool,
}

/// The start of a large transaction, in a file that has no name and so cannot outlive the process.
pub struct SpillFile {
    /// The source's id for the transaction.
    pub id: String,
    file: File,
    piece_lengths: Vec<usize>,
}

impl SpillFile {
    pub fn create(id: &str) -> io::Result<Self> {
        Ok(Self { id: id.into(), file: tempfile::tempfile()?, piece_lengths: Vec::new() })
    }

    pub fn append(&mut self, piece: &MessageBuffer) -> io::Result<()> {
        self.piece_lengths.push(piece.as_bytes().len());
        self.file.write_all(piece.as_bytes())
    }

    /// Reads the appended pieces back in order, one at a time.
    pub fn into_pieces(mut self) -> Result<impl Iterator<Item = Result<MessageBuffer>>> {
        self.file.rewind().map_err(Error::temp_file)?;
        Ok(self.piece_lengths.into_iter().map(move |length| {
            let mut bytes = vec![0; length];
            self.file.read_exact(&mut bytes).map_err(Error::temp_file)?;
            Ok(MessageBuffer::from_bytes(bytes))
        }))
    }
}
