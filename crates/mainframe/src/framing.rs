//! Where one record of a file ends and the next begins.

use std::borrow::Cow;

use crate::{Encoding, Layout, RawRecord};

/// The size of a record descriptor word (RDW) or block descriptor word (BDW).
const PREFIX_BYTES: usize = 4;
/// The flag of an extended block descriptor word, whose other 31 bits are the block's length.
const EXTENDED_BLOCK: u32 = 1 << 31;
/// The limit on a line, and on a spanned record with its descriptor words.
const MAX_FRAME_BYTES: usize = 32 << 20;
pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// With this byte DOS programs end a file.
pub(crate) const CONTROL_Z: u8 = 0x1A;

/// How the records of a file are delimited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// Every record has the same length.
    Fixed,
    /// Each record ends in a line end, and may lack its trailing spaces.
    Lines,
    /// Each record is as long as its own counts and its type make it.
    Layout,
    /// Each record follows a record descriptor word.
    Rdw(DescriptorFormat),
    /// As `Rdw`, with the records grouped in blocks that each follow a block descriptor word.
    Blocked(DescriptorFormat),
}

/// How a descriptor word holds its length. File transfer tools differ in this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DescriptorFormat {
    /// Whether the length includes the word's own four bytes.
    pub counts_itself: bool,
    /// Whether the length is little-endian, in the last two bytes. IBM's format is big-endian, in
    /// the first two.
    pub little_endian: bool,
}

/// The result of looking for the next record.
#[derive(Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    /// A record, whose data starts after `skip` bytes and whose frame takes `length` in all.
    /// `block_left` is the number of bytes of the block that follow it.
    Record { data: Cow<'a, [u8]>, skip: usize, length: usize, block_left: u64 },
    /// An empty line, whose ending has this many bytes.
    Blank(usize),
    /// This many bytes hold no record: an editor put them at the file's start or end.
    Nothing(usize),
    /// The input must have at least this many bytes.
    Needs(usize),
    /// No record can be found here, for the given reason, and so no later one either.
    Broken(String),
}

/// Finds the records of one file.
#[derive(Clone, Copy)]
pub struct Splitter<'a> {
    pub framing: Framing,
    /// The length of a fixed record, and the greatest of any other.
    pub length: usize,
    /// `None` if a script describes the records.
    pub layout: Option<&'a Layout>,
    pub encoding: Encoding,
}

/// One part of a record, behind its descriptor words.
struct Segment {
    skip: usize,
    length: usize,
    /// 0 for a whole record; 1, 3 and 2 for the first, a middle and the last part of a spanned one.
    code: u8,
    block_left: u64,
}

impl DescriptorFormat {
    pub const IBM: Self = Self { counts_itself: true, little_endian: false };

    /// Returns the length of the data after a descriptor word, and the word's other two bytes.
    fn read(self, [a, b, c, d]: [u8; PREFIX_BYTES]) -> (Option<usize>, [u8; 2]) {
        let (length, rest) = if self.little_endian {
            (u16::from_le_bytes([c, d]), [a, b])
        } else {
            (u16::from_be_bytes([a, b]), [c, d])
        };
        let own = if self.counts_itself { PREFIX_BYTES } else { 0 };
        (usize::from(length).checked_sub(own), rest)
    }

    /// Reads the descriptor words at the start of `bytes`. `block_left` is `None` if there are no blocks.
    fn segment(self, bytes: &[u8], mut block_left: Option<u64>) -> Result<Segment, Frame<'static>> {
        let word_at = |at: usize| {
            bytes
                .get(at..)
                .and_then(<[u8]>::first_chunk)
                .copied()
                .ok_or(Frame::Needs(at + PREFIX_BYTES))
        };
        let skip = if block_left == Some(0) { PREFIX_BYTES } else { 0 };
        if skip > 0 {
            let word = word_at(0)?;
            let length =
                match (u32::from_be_bytes(word).checked_sub(EXTENDED_BLOCK), self.read(word)) {
                    (Some(length), _) if !self.little_endian => {
                        (length as usize).checked_sub(PREFIX_BYTES)
                    }
                    (_, (length, [0, 0])) => length,
                    _ => None,
                };
            let invalid = || Frame::Broken(format!("{word:02X?} is not a block descriptor word"));
            block_left = Some(length.ok_or_else(invalid)? as u64);
        }
        let word = word_at(skip)?;
        let (Some(length), [code @ 0..=3, 0]) = self.read(word) else {
            return Err(Frame::Broken(format!("{word:02X?} is not a record descriptor word")));
        };
        let left =
            block_left.map_or(Some(0), |left| left.checked_sub((PREFIX_BYTES + length) as u64));
        let overrun = || Frame::Broken(format!("a record of {length} bytes overruns its block"));
        Ok(Segment {
            skip: skip + PREFIX_BYTES,
            length,
            code,
            block_left: left.ok_or_else(overrun)?,
        })
    }

    /// Reads a record, and joins its segments if it is spanned.
    fn record(self, bytes: &[u8], mut left: Option<u64>) -> Frame<'_> {
        let (mut joined, mut first_skip, mut at) = (Vec::new(), None, 0);
        while at < MAX_FRAME_BYTES {
            let Segment { skip, length, code, block_left } = match self.segment(&bytes[at..], left)
            {
                Ok(segment) => segment,
                Err(Frame::Needs(more)) => return Frame::Needs(at + more),
                Err(broken) => return broken,
            };
            if first_skip.is_some() != (code >= 2) {
                return Frame::Broken("the segments of a spanned record are out of order".into());
            }
            let end = at + skip + length;
            let Some(data) = bytes.get(at + skip..end) else { return Frame::Needs(end) };
            let skip = *first_skip.get_or_insert(skip);
            if code == 0 {
                return Frame::Record { data: data.into(), skip, length: end, block_left };
            }
            joined.extend_from_slice(data);
            if code == 2 {
                return Frame::Record { data: joined.into(), skip, length: end, block_left };
            }
            (at, left) = (end, left.and(Some(block_left)));
        }
        Frame::Broken("a spanned record passes the limit of 32 MiB".into())
    }
}

impl Splitter<'_> {
    /// Finds the record at the start of `bytes`. `block_left` comes from the previous record's frame,
    /// and is zero for the first record. With `is_final`, no more bytes will come.
    #[inline]
    pub fn next<'b>(&self, bytes: &'b [u8], block_left: u64, is_final: bool) -> Frame<'b> {
        let of_length = |length| match bytes.get(..length) {
            Some(data) => Frame::Record { data: data.into(), skip: 0, length, block_left: 0 },
            None => Frame::Needs(length),
        };
        let frame = match (self.framing, self.layout) {
            _ if bytes.is_empty() => return Frame::Needs(1),
            (Framing::Layout, Some(layout)) => {
                match layout.length_of(&RawRecord::new(&layout.copybook, bytes, self.encoding)) {
                    Ok(length) => of_length(length.max(1)),
                    Err(_) if bytes.len() < self.length && !is_final => {
                        Frame::Needs(bytes.len() + 1)
                    }
                    Err(_) if self.is_end_of_file(bytes) => Frame::Needs(bytes.len() + 1),
                    Err(invalid) => Frame::Broken(invalid.to_string()),
                }
            }
            (Framing::Fixed | Framing::Layout, _) => of_length(self.length),
            (Framing::Lines, _) => self.line(bytes, is_final),
            (Framing::Rdw(format), _) => format.record(bytes, None),
            (Framing::Blocked(format), _) => format.record(bytes, Some(block_left)),
        };
        match frame {
            Frame::Needs(_) if is_final && block_left == 0 && self.is_end_of_file(bytes) => {
                Frame::Nothing(bytes.len())
            }
            frame => frame,
        }
    }

    /// Whether `bytes` are only what an editor or a transfer puts at the end of a file.
    pub fn is_end_of_file(&self, bytes: &[u8]) -> bool {
        let bytes = bytes.strip_suffix(&[CONTROL_Z]).unwrap_or(bytes);
        bytes.is_empty() || self.line_end(bytes) == Some(bytes.len())
    }

    /// The length of the line end that `bytes` start with. EBCDIC has two line feeds of its own.
    pub(crate) fn line_end(&self, bytes: &[u8]) -> Option<usize> {
        let is_feed = |byte| {
            byte == b'\n' || (self.encoding.code_page.is_ebcdic() && matches!(byte, 0x15 | 0x25))
        };
        match *bytes {
            [b'\r', feed, ..] if is_feed(feed) => Some(2),
            [feed, ..] if is_feed(feed) => Some(1),
            _ => None,
        }
    }

    /// Whether every field is text, so that no byte of a record can be a line end.
    pub fn is_text(&self) -> bool {
        self.layout.is_none_or(|it| it.copybook.items.iter().all(|item| item.form.is_display()))
    }

    fn line<'b>(&self, bytes: &'b [u8], is_final: bool) -> Frame<'b> {
        if bytes.starts_with(BYTE_ORDER_MARK) && !self.encoding.code_page.is_ebcdic() {
            return Frame::Nothing(BYTE_ORDER_MARK.len());
        }
        let ending_at = |at: usize| Some((at, self.line_end(bytes.get(at..)?)?));
        let first = (0..bytes.len()).find_map(ending_at);
        // A packed or binary field may hold the byte of a line end, so such records must be whole.
        let found = match first {
            Some((1.., _)) if first < Some((self.length, 0)) && !self.is_text() => {
                (self.length..bytes.len()).find_map(ending_at)
            }
            Some((0, _)) if !self.is_text() => ending_at(self.length)
                .or(first.filter(|_| is_final || bytes.len() > self.length + 1)),
            _ => first,
        };
        let (end, ending) = match found {
            Some(found) => found,
            None if bytes.len() > MAX_FRAME_BYTES => {
                return Frame::Broken("a line passes the limit of 32 MiB".into());
            }
            None if !is_final => return Frame::Needs(bytes.len() + 1),
            None => (
                bytes.len() - usize::from(bytes.ends_with(&[CONTROL_Z])),
                usize::from(bytes.ends_with(&[CONTROL_Z])),
            ),
        };
        let mut data = Cow::Borrowed(&bytes[..end]);
        if end == 0 {
            return Frame::Blank(ending);
        } else if end < self.length && self.is_text() {
            data.to_mut().resize(self.length, self.encoding.code_page.space());
        }
        Frame::Record { data, skip: 0, length: end + ending, block_left: 0 }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::hex;

    fn splitter(framing: Framing) -> Splitter<'static> {
        Splitter { framing, length: 3, layout: None, encoding: Encoding::default() }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(1000))]

        #[test]
        fn spanned_records_in_blocks_round_trip(
            records in vec(vec(vec(any::<u8>(), 0..300), 1..4), 0..4),
            segments_in_block in 1..4usize,
            counts_itself: bool,
            little_endian: bool,
        ) {
            let framed = |body: &[u8], code: u8| {
                let [high, low] = (body.len() as u16 + 4 * u16::from(counts_itself)).to_be_bytes();
                let word = if little_endian { [code, 0, low, high] } else { [high, low, code, 0] };
                [&word, body].concat()
            };
            let mut segments = Vec::new();
            for parts in &records {
                let code = |index| u8::from(index + 1 < parts.len()) + 2 * u8::from(index > 0);
                segments.extend(parts.iter().enumerate().map(|(index, part)| framed(part, code(index))));
            }
            let file = Vec::from_iter(segments.chunks(segments_in_block).flat_map(|it| framed(&it.concat(), 0)));

            let splitter = splitter(Framing::Blocked(DescriptorFormat { counts_itself, little_endian }));
            let (mut rest, mut left, mut found) = (&file[..], 0, Vec::new());
            while let Frame::Record { data, length, block_left, .. } = splitter.next(rest, left, true) {
                found.push(data.to_vec());
                (rest, left) = (&rest[length..], block_left);
            }
            prop_assert_eq!((found, left), (Vec::from_iter(records.iter().map(|it| it.concat())), 0));
        }
    }

    #[test]
    fn invalid_and_extended_descriptor_words_are_recognised() {
        let [rdw, blocked] =
            [Framing::Rdw, Framing::Blocked].map(|it| splitter(it(DescriptorFormat::IBM)));
        for broken in ["0003 0000", "C1C2 C3C4", "0005 0200 C1", "0005 0100 C1 0005 0000 C1"] {
            assert!(matches!(rdw.next(&hex(broken), 0, false), Frame::Broken(_)), "{broken}");
        }
        assert_eq!(rdw.next(&hex("0005 0100 C1"), 0, false), Frame::Needs(9));
        assert!(matches!(blocked.next(&hex("000C 0000 0009 0000"), 0, false), Frame::Broken(_)));
        let extended = hex("8001 0008 0004 0000");
        assert!(matches!(
            blocked.next(&extended, 0, false),
            Frame::Record { block_left: 0x1_0000, .. }
        ));
    }
}
