//! Where one record of a file ends and the next begins.

/// The size of a record descriptor word (RDW) or block descriptor word (BDW).
const PREFIX_BYTES: usize = 4;
/// The flag of an extended block descriptor word, whose other 31 bits are the block's length.
const EXTENDED_BLOCK: u32 = 1 << 31;

/// How the records of a file are delimited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// Every record has this many bytes.
    Fixed(usize),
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
pub enum Frame {
    /// A record of `length` bytes, which start after `skip` bytes of descriptor words.
    /// `is_spanned` marks one segment of a spanned record, and `block_left` is the number of bytes
    /// of the block that follow the record.
    Record { skip: usize, length: usize, is_spanned: bool, block_left: u64 },
    /// The input must have this many bytes before the descriptor words can be read.
    Needs(usize),
    /// A descriptor word is invalid, for the given reason, so no later record can be found either.
    Broken(String),
}

impl DescriptorFormat {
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

    /// Reads the record descriptor word at offset `skip`. `block_left` is `None` outside a block.
    fn record(self, bytes: &[u8], skip: usize, block_left: Option<u64>) -> Frame {
        let Some(&word) = bytes.get(skip..).and_then(<[u8]>::first_chunk) else {
            return Frame::Needs(skip + PREFIX_BYTES);
        };
        let (Some(length), [segment @ 0..=3, 0]) = self.read(word) else {
            return Frame::Broken(format!("{word:02X?} is not a record descriptor word"));
        };
        let left = block_left.map(|left| left.checked_sub((PREFIX_BYTES + length) as u64));
        let Some(block_left) = left.unwrap_or(Some(0)) else {
            return Frame::Broken(format!("a record of {length} bytes overruns its block"));
        };
        Frame::Record { skip: skip + PREFIX_BYTES, length, is_spanned: segment != 0, block_left }
    }
}

impl Framing {
    /// Finds the record at the start of `bytes`. `block_left` comes from the previous record's
    /// frame, and is zero for the first record.
    pub fn next(self, bytes: &[u8], block_left: u64) -> Frame {
        match self {
            Self::Fixed(length) => Frame::Record { skip: 0, length, is_spanned: false, block_left },
            Self::Rdw(prefix) => prefix.record(bytes, 0, None),
            Self::Blocked(prefix) if block_left > 0 => prefix.record(bytes, 0, Some(block_left)),
            Self::Blocked(prefix) => {
                let Some(&word) = bytes.first_chunk() else { return Frame::Needs(PREFIX_BYTES) };
                let extended = u32::from_be_bytes(word).checked_sub(EXTENDED_BLOCK);
                let length = match (extended, prefix.read(word)) {
                    (Some(length), _) if !prefix.little_endian => {
                        (length as usize).checked_sub(PREFIX_BYTES)
                    }
                    (_, (length, [0, 0])) => length,
                    _ => None,
                };
                match length {
                    Some(length) => prefix.record(bytes, PREFIX_BYTES, Some(length as u64)),
                    None => Frame::Broken(format!("{word:02X?} is not a block descriptor word")),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::hex;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(1000))]

        #[test]
        fn blocked_records_round_trip(
            blocks in vec(vec(vec(any::<u8>(), 0..300), 1..4), 0..4),
            counts_itself: bool,
            little_endian: bool,
        ) {
            let framed = |body: Vec<u8>| {
                let [high, low] = (body.len() as u16 + 4 * u16::from(counts_itself)).to_be_bytes();
                let word = if little_endian { [0, 0, low, high] } else { [high, low, 0, 0] };
                [word.to_vec(), body].concat()
            };
            let block =
                |records: &Vec<_>| framed(records.iter().cloned().flat_map(framed).collect());
            let file: Vec<u8> = blocks.iter().flat_map(block).collect();

            let framing = Framing::Blocked(DescriptorFormat { counts_itself, little_endian });
            let (mut rest, mut left, mut records) = (&file[..], 0, Vec::new());
            while let Frame::Record { skip, length, block_left, .. } = framing.next(rest, left) {
                records.push(rest[skip..][..length].to_vec());
                rest = &rest[skip + length..];
                left = block_left;
            }
            prop_assert_eq!((records, left), (blocks.concat(), 0));
        }
    }

    #[test]
    fn spanned_invalid_and_extended_descriptor_words_are_recognised() {
        let ibm = DescriptorFormat { counts_itself: true, little_endian: false };
        let (rdw, blocked) = (Framing::Rdw(ibm), Framing::Blocked(ibm));
        assert!(matches!(rdw.next(&hex("0009 0100"), 0), Frame::Record { is_spanned: true, .. }));
        assert!(matches!(rdw.next(&hex("0003 0000"), 0), Frame::Broken(_)));
        assert!(matches!(rdw.next(&hex("C1C2 C3C4"), 0), Frame::Broken(_)));
        assert!(matches!(blocked.next(&hex("000C 0000 0009 0000"), 0), Frame::Broken(_)));
        let extended = blocked.next(&hex("8001 0008 0004 0000"), 0);
        assert!(matches!(extended, Frame::Record { block_left: 0x1_0000, .. }));
    }
}
