//! What the start of a file says of its framing and its code page.

use crate::framing::BYTE_ORDER_MARK;
use crate::{CodePage, DescriptorFormat, Frame, Framing, RawRecord, Splitter};

/// The start of a file's data.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub bytes: &'a [u8],
    /// The size of all the data, unless the file may grow.
    pub size: Option<u64>,
    /// How many of the records are a header or a trailer, which need not fit the layout.
    pub spare_records: u64,
}

/// What a sample says against a splitter's framing.
#[derive(Debug, PartialEq, Eq)]
pub enum Objection {
    /// The file has this framing.
    Is(Framing),
    /// The file can be read in this framing too.
    MayBe(Framing),
}

impl Framing {
    /// The keys of a source that select this framing.
    pub fn settings(self) -> String {
        let (name, format) = match self {
            Self::Fixed => ("fixed", DescriptorFormat::IBM),
            Self::Lines => ("lines", DescriptorFormat::IBM),
            Self::Layout => ("layout", DescriptorFormat::IBM),
            Self::Rdw(format) => ("rdw", format),
            Self::Blocked(format) => ("blocked", format),
        };
        let own = if format.counts_itself { "" } else { ", rdw_counts_itself: false" };
        let order = if format.little_endian { ", rdw_byte_order: little" } else { "" };
        format!("framing: {name}{own}{order}")
    }
}

impl Splitter<'_> {
    /// Why a record's length does not fit the layout. Invalid data is left to whoever decodes it.
    pub fn misfit(&self, data: &[u8]) -> Option<String> {
        let (layout, length) = (self.layout?, data.len());
        if length > self.length {
            return Some(format!(
                "has {length} bytes, and the copybook describes at most {}",
                self.length
            ));
        } else if length >= layout.copybook.size() {
            return None;
        }
        let record = RawRecord::new(&layout.copybook, data, self.encoding);
        let needed = layout.least_length(&record).ok()?;
        (length < needed).then(|| format!("has {length} bytes, and the copybook needs {needed}"))
    }

    /// The number of records in the sample, if all of them fit.
    fn count_fitting(&self, sample: Sample<'_>) -> Option<usize> {
        let (mut rest, mut left, mut count, mut misfits) = (sample.bytes, 0, 0, 0);
        loop {
            match self.next(rest, left, sample.is_whole()) {
                Frame::Record { data, length, block_left, .. } => {
                    let fits =
                        (1..=self.length).contains(&data.len()) && self.misfit(&data).is_none();
                    (count, misfits) = (count + usize::from(fits), misfits + u64::from(!fits));
                    (rest, left) = (&rest[length..], block_left);
                }
                Frame::Blank(length) | Frame::Nothing(length) => rest = &rest[length..],
                Frame::Needs(_) if !sample.is_whole() || (rest.is_empty() && left == 0) => {
                    return (misfits <= sample.spare_records).then_some(count);
                }
                Frame::Needs(_) | Frame::Broken(_) => return None,
            }
        }
    }

    /// Checks the framing against the sample. Unless `is_stated`, the framing is only the default.
    pub fn objection(&self, sample: Sample<'_>, is_stated: bool) -> Option<Objection> {
        match self.framing {
            // A script's records may begin with what looks like a descriptor word, as IMS's do.
            Framing::Rdw(_) if self.layout.is_none() && self.count_fitting(sample).is_some() => {
                None
            }
            Framing::Rdw(format) => {
                let blocked = Self { framing: Framing::Blocked(format), ..*self };
                (blocked.count_fitting(sample) > Some(0)
                    || (self.count_fitting(sample).is_none() && blocked.count_frames(sample) > 0))
                    .then_some(Objection::Is(blocked.framing))
            }
            Framing::Fixed if !is_stated => {
                let is_uneven = sample.size.is_some_and(|it| it % self.length as u64 != 0);
                match self.guess_framing(sample)? {
                    Framing::Lines
                        if is_uneven
                            || self.has_even_lines(sample)
                            || self.has_whole_first_line(sample) =>
                    {
                        Some(Objection::Is(Framing::Lines))
                    }
                    _ if self.layout.is_none() => None,
                    other => Some(Objection::MayBe(other)),
                }
            }
            _ => None,
        }
    }

    /// How many records the descriptor words give, whatever the layout says of their lengths. Zero
    /// unless they fill the sample.
    fn count_frames(&self, sample: Sample<'_>) -> usize {
        Self { layout: None, length: usize::MAX, ..*self }.count_fitting(sample).unwrap_or_default()
    }

    /// The framing that the sample has, if it has any but fixed records.
    pub fn guess_framing(&self, sample: Sample<'_>) -> Option<Framing> {
        let formats = [(true, false), (false, false), (false, true), (true, true)].map(
            |(counts_itself, little_endian)| DescriptorFormat { counts_itself, little_endian },
        );
        let with_words =
            || formats.map(Framing::Blocked).into_iter().chain(formats.map(Framing::Rdw));
        let under = |framing| Self { framing, ..*self };
        let fitting = |framing| under(framing).count_fitting(sample);
        let starts = self.line_starts(sample.bytes);
        let ends_in_line_end =
            sample.is_whole() && matches!(starts[..], [_, .., end] if end == sample.bytes.len());
        let has_lines = self.has_line_ends(sample)
            && (fitting(Framing::Lines) > Some(0)
                || self.has_even_lines(sample)
                || self.has_whole_first_line(sample)
                || ends_in_line_end);
        // A descriptor word's length may hold the byte of a line end.
        let is_likely = |framing: &Framing| {
            let is_usual = matches!(
                framing,
                Framing::Rdw(DescriptorFormat::IBM) | Framing::Blocked(DescriptorFormat::IBM)
            );
            (is_usual || has_lines) && under(*framing).count_frames(sample) > 1
        };
        let varies = self.layout.is_some_and(|it| it.copybook.is_variable || it.types.len() > 1);
        let is_packed =
            || varies && fitting(Framing::Layout) > Some(sample.bytes.len().div_ceil(self.length));
        (with_words().find(|&it| fitting(it) > Some(0)).or_else(|| with_words().find(is_likely)))
            .or(has_lines.then_some(Framing::Lines))
            .or_else(|| is_packed().then_some(Framing::Layout))
    }

    /// The offset after each line end.
    fn line_starts(&self, bytes: &[u8]) -> Vec<usize> {
        (1..=bytes.len()).filter(|&at| self.line_end(&bytes[at - 1..]) == Some(1)).collect()
    }

    fn has_whole_first_line(&self, sample: Sample<'_>) -> bool {
        let bytes = sample.bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(sample.bytes);
        let ending = |at: usize| self.line_end(bytes.get(at..)?);
        ending(self.length).is_some()
            && (!self.is_text() || (0..self.length).all(|at| ending(at).is_none()))
    }

    /// Whether all lines have one length, apart from a header, a trailer and blank lines.
    fn has_even_lines(&self, sample: Sample<'_>) -> bool {
        let bytes = sample.bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(sample.bytes);
        let starts = self.line_starts(bytes);
        let lengths =
            starts.iter().scan(0, |start, &next| Some(next - std::mem::replace(start, next)));
        let lengths = Vec::from_iter(lengths.filter(|&it| it > 2));
        let usual = lengths.get(lengths.len() / 2).copied().unwrap_or_default();
        let others = lengths.iter().filter(|&&it| it != usual).count();
        lengths.len() > others + 1 && others as u64 <= sample.spare_records
    }

    /// Whether line ends follow the records, and are not just the last bytes of each fixed record.
    fn has_line_ends(&self, sample: Sample<'_>) -> bool {
        let starts = self.line_starts(sample.bytes);
        let is_padded = self.layout.is_none_or(|layout| layout.copybook.size() < self.length);
        let is_padding = |&at: &usize| is_padded && at % self.length == 0;
        let is_after_record = self.has_whole_first_line(sample);
        (starts.len() > 1 || sample.is_whole() || is_after_record)
            && !starts.iter().all(is_padding)
            && (self.is_text() || is_after_record)
    }
}

impl Sample<'_> {
    fn is_whole(self) -> bool {
        self.size == Some(self.bytes.len() as u64)
    }

    /// The code page of a file that is ASCII text. In EBCDIC every letter and digit is above 127.
    pub fn ascii_code_page(self) -> Option<CodePage> {
        const MIN_BYTES: usize = 6;
        let is_plain = |byte: &&u8| byte.is_ascii_alphanumeric() || b" \r\n".contains(byte);
        let plain = self.bytes.iter().filter(is_plain).count();
        let high = self.bytes.iter().filter(|byte| !byte.is_ascii()).count();
        let is_utf8 =
            str::from_utf8(self.bytes).map_or_else(|it| it.error_len().is_none(), |_| true);
        let is_ascii = plain >= MIN_BYTES && plain * 4 >= self.bytes.len() * 3 && high * 10 < plain;
        let page = if is_utf8 && high > 0 { CodePage::UTF_8 } else { CodePage::LATIN_1 };
        (is_ascii || self.bytes.starts_with(BYTE_ORDER_MARK)).then_some(page)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use waybill_core::Diagnostic;

    use super::*;
    use crate::testing::file;
    use crate::{BlankNumbers, Copybook, Encoding, Layout};

    const RDW: Framing = Framing::Rdw(DescriptorFormat::IBM);
    const BLOCKED: Framing = Framing::Blocked(DescriptorFormat::IBM);

    /// The objection to reading a whole file of one field in `framing`.
    fn objection(picture: &str, framing: Framing, bytes: &[u8]) -> Option<Objection> {
        let text = file(&format!("01 R. 05 F PIC {picture}."));
        let library = |_: &str, _: &str| Err(Diagnostic::error("no library"));
        let copybook = Copybook::parse(&text, &library, &mut Vec::new()).unwrap();
        let layout = Layout::new(copybook, &[], BlankNumbers::Null, &mut Vec::new()).unwrap();
        let encoding = Encoding { code_page: CodePage::LATIN_1, ieee_floats: false };
        let length = layout.copybook.size();
        let sample = Sample { bytes, size: Some(bytes.len() as u64), spare_records: 0 };
        Splitter { framing, length, layout: Some(&layout), encoding }.objection(sample, false)
    }

    /// A picture of text, and records that fill it. None is blank.
    fn text_records() -> impl Strategy<Value = (String, Vec<String>)> {
        (1..40usize).prop_flat_map(|length| {
            let record = "[A-Z0-9][A-Z0-9 ]{0,40}";
            let record = record.prop_map(move |text| format!("{text:length$.length$}"));
            (Just(format!("X({length})")), vec(record, 1..12))
        })
    }

    fn behind_descriptor_word(data: &[u8]) -> Vec<u8> {
        [&(data.len() as u16 + 4).to_be_bytes(), &[0, 0], data].concat()
    }

    proptest! {
        #[test]
        fn fixed_records_of_text_draw_no_objection((picture, records) in text_records()) {
            prop_assert_eq!(objection(&picture, Framing::Fixed, records.concat().as_bytes()), None);
        }

        #[test]
        fn lines_are_never_taken_for_fixed_records(
            (picture, records) in text_records(),
            end in "\r?\n",
            is_trimmed: bool,
        ) {
            let lines = records.iter().map(|it| if is_trimmed { it.trim_end() } else { it });
            let text = String::from_iter(lines.flat_map(|line| [line, &end]));
            let found = objection(&picture, Framing::Fixed, text.as_bytes());
            let may_ask = is_trimmed && found == Some(Objection::MayBe(Framing::Lines));
            prop_assert!(may_ask || found == Some(Objection::Is(Framing::Lines)), "{found:?}");
        }

        #[test]
        fn descriptor_words_are_never_taken_for_data(
            (picture, records) in text_records(),
            records_in_block in 1..4usize,
        ) {
            let framed = Vec::from_iter(records.iter().map(|it| behind_descriptor_word(it.as_bytes())));
            let blocks = framed.chunks(records_in_block);
            let blocks = Vec::from_iter(blocks.flat_map(|it| behind_descriptor_word(&it.concat())));
            let under = |framing, bytes: &[u8]| objection(&picture, framing, bytes);
            prop_assert_eq!(under(Framing::Fixed, &framed.concat()), Some(Objection::MayBe(RDW)));
            prop_assert_eq!(under(Framing::Fixed, &blocks), Some(Objection::MayBe(BLOCKED)));
            prop_assert_eq!(under(RDW, &framed.concat()), None);
            prop_assert_eq!(under(RDW, &blocks), Some(Objection::Is(BLOCKED)));
        }

        #[test]
        fn no_sample_causes_a_panic(
            bytes in vec(prop_oneof![0..16u8, any::<u8>()], 0..40),
            picture in r"X\([1-9]\)|9\([1-9]\) COMP-3",
        ) {
            for framing in [Framing::Fixed, RDW] {
                objection(&picture, framing, &bytes);
            }
        }
    }
}
