//! Mainframe data: the languages that describe it (COBOL copybooks, IMS DBDs and DDL), and the ways
//! it is stored (code pages, COBOL numbers and record framing). This crate does no I/O.

mod code_page;
mod columns;
mod copybook;
mod dbd;
mod ddl;
mod edited;
mod framing;
mod guess;
mod layout;
mod number;
mod record;
mod rows;

pub use code_page::CodePage;
pub use copybook::{Copybook, Item, Library, MAX_DIMENSIONS, Member, Number, Occurs, Storage};
pub use dbd::{Dbd, Segment, SequenceField};
pub use ddl::{SqlColumn, SqlTable, SqlType, parse_ddl};
pub use framing::{DescriptorFormat, Frame, Framing, Splitter};
pub use guess::{Objection, Sample};
pub use layout::{BlankNumbers, Layout, RecordType, Rule};
pub use number::packed;
pub use record::{Encoding, InvalidData, RawRecord, Scalar};

#[cfg(test)]
mod testing {
    use std::sync::Arc;

    use waybill_core::SourceFile;

    pub fn file(text: &str) -> Arc<SourceFile> {
        Arc::new(SourceFile { path: "test".into(), text: text.into() })
    }

    /// Parses pairs of hexadecimal digits, ignoring spaces.
    pub fn hex(text: &str) -> Vec<u8> {
        let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
        digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect()
    }
}
