//! Reads a record's fields as a copybook describes them. A field is decoded only on request,
//! because the bytes of one `REDEFINES` alternative are rarely valid as another.

use std::borrow::Cow;
use std::fmt;

use waybill_core::Decimal;

use crate::copybook::placement::{Place, Placement, place, place_occurrence};
use crate::{CodePage, Copybook, Item, Storage, edited, number};

/// How a record's text and floats are encoded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Encoding {
    pub code_page: CodePage,
    /// Whether floats are IEEE 754. Otherwise they are in IBM's hexadecimal format.
    pub ieee_floats: bool,
}

/// The decoded value of one item.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar<'a> {
    /// The item lies past the end of a segment whose length varies.
    Null,
    Text(&'a str),
    Number(Decimal),
    Float32(f32),
    Float64(f64),
}

/// Invalid data in one field of a record.
#[derive(Debug, Clone, PartialEq)]
pub struct InvalidData {
    pub field: String,
    /// The field's byte offset in the record.
    pub offset: usize,
    /// What is wrong, worded to follow the field's name: "is not a packed decimal".
    pub what: String,
    /// The record's byte offset in its file, if the file holds the record's raw bytes.
    pub record_offset: Option<u64>,
}

impl fmt::Display for InvalidData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "field `{}`, at byte {} of the record", self.field, self.offset)?;
        if let Some(start) = self.record_offset {
            write!(f, " and {} of the file", start + self.offset as u64)?;
        }
        write!(f, ", {}", self.what)
    }
}

/// A record's bytes and the copybook that describes them. Methods identify an item by its index in
/// [`Copybook::items`].
#[derive(Clone)]
pub struct RawRecord<'a> {
    pub copybook: &'a Copybook,
    pub bytes: Cow<'a, [u8]>,
    /// Whether an item past the end of the record is null. Otherwise it is a [`InvalidData`].
    pub may_end_early: bool,
    /// The value for [`InvalidData::record_offset`].
    pub offset_in_file: Option<u64>,
    encoding: Encoding,
    placements: Cow<'a, [Placement]>,
}

impl<'a> RawRecord<'a> {
    pub fn new(
        copybook: &'a Copybook,
        bytes: impl Into<Cow<'a, [u8]>>,
        encoding: Encoding,
    ) -> Self {
        let placements = Cow::Borrowed(&copybook.max_placements[..]);
        let mut record = Self {
            copybook,
            bytes: bytes.into(),
            may_end_early: false,
            offset_in_file: None,
            encoding,
            placements,
        };
        if copybook.is_variable {
            record.place_with(place, 0, 0);
        }
        record
    }

    /// Places `item` at `offset` with the counts in this record, and returns where it ends.
    fn place_with(&mut self, place: Place, item: usize, offset: usize) -> usize {
        let Self { copybook, bytes, encoding, placements, .. } = self;
        let read = |item: usize, Placement { offset, size, .. }| {
            let bytes = bytes.get(offset..)?.get(..size)?;
            unscaled(&copybook.items[item], bytes, *encoding, &mut Vec::new())?.try_into().ok()
        };
        place(&copybook.items, item, (offset, None), placements.to_mut(), Some(&read)).0
    }

    /// Calls `visit` with the record as placed for each occurrence of an item that has an inner count.
    pub(crate) fn each_occurrence(
        &self,
        item: usize,
        mut visit: impl FnMut(&RawRecord<'_>) -> Result<(), InvalidData>,
    ) -> Result<(), InvalidData> {
        let Placement { mut offset, count, .. } = *self.placement(item)?;
        let mut record = RawRecord {
            bytes: Cow::Borrowed(&self.bytes),
            placements: self.placements.clone(),
            ..*self
        };
        for _ in 0..count {
            offset = record.place_with(place_occurrence, item, offset);
            visit(&record)?;
        }
        Ok(())
    }

    /// Where the last occurrence of an item ends, in the first occurrence of those around it.
    pub(crate) fn end_of(&self, item: usize) -> Result<usize, InvalidData> {
        let Placement { offset, size, count, .. } = *self.placement(item)?;
        if self.copybook.is_variable {
            // A count within the item may be invalid too.
            let children = self.copybook.items[item].children.iter();
            children
                .filter(|_| self.copybook.items[item].occurs.is_none())
                .try_for_each(|&child| self.end_of(child).map(drop))?;
        }
        let count = if self.copybook.items[item].has_inner_count { 1 } else { count };
        Ok(offset + size * count)
    }

    /// How often a repeating item occurs in this record.
    pub fn count(&self, item: usize) -> Result<usize, InvalidData> {
        self.placement(item).map(|placement| placement.count)
    }

    /// The distance in bytes from one occurrence of an item to the next. The `shift` that other
    /// methods take selects an occurrence: it is the sum of index times stride over each dimension.
    pub fn stride(&self, item: usize) -> usize {
        self.placements[item].size
    }

    /// The bytes of an item. With `may_end_early`, they stop at the end of the record.
    #[inline(always)]
    pub fn bytes_of(&self, item: usize, shift: usize) -> Result<&[u8], InvalidData> {
        let placement = self.placement(item)?;
        let rest = self.bytes.get(placement.offset + shift..).unwrap_or_default();
        match rest.get(..placement.size) {
            Some(bytes) => Ok(bytes),
            None if self.may_end_early => Ok(rest),
            None => Err(self.truncated_fault(item, shift)),
        }
    }

    /// Decodes an item, using the reusable `buffer` to hold text. A group is read as text.
    #[inline(always)]
    pub fn read<'t>(
        &self,
        item: usize,
        shift: usize,
        buffer: &'t mut Vec<u8>,
    ) -> Result<Scalar<'t>, InvalidData> {
        let form = self.copybook.items[item].form;
        let bytes = self.bytes_of(item, shift)?;
        let code_page = self.encoding.code_page;
        let (scalar, expected) = match form {
            _ if bytes.is_empty() && self.may_end_early => (Some(Scalar::Null), ""),
            Storage::Group | Storage::Text(_) => {
                (code_page.decode(bytes, buffer).map(Scalar::Text), "text in its code page")
            }
            Storage::DoubleByte(_) => (
                code_page.decode_double(bytes, buffer).map(Scalar::Text),
                "double-byte text in its code page",
            ),
            Storage::Utf8(_) => (CodePage::UTF_8.decode(bytes, buffer).map(Scalar::Text), "UTF-8"),
            Storage::National(_) => {
                (CodePage::UTF_16.decode(bytes, buffer).map(Scalar::Text), "UTF-16")
            }
            _ if bytes.len() < form.size() => (None, "whole"),
            Storage::Edited { .. } => {
                (self.read_edited(item, bytes, buffer), "a number of its picture")
            }
            Storage::Float(_) if !self.encoding.ieee_floats => {
                (number::hexadecimal_float(bytes).map(Scalar::Float64), "a float")
            }
            Storage::Float(4) => {
                (bytes.try_into().map(f32::from_be_bytes).ok().map(Scalar::Float32), "")
            }
            Storage::Float(_) => {
                (bytes.try_into().map(f64::from_be_bytes).ok().map(Scalar::Float64), "")
            }
            Storage::Zoned(number, _) | Storage::Packed(number) | Storage::Binary(number) => {
                let digits = digits(form, bytes, self.encoding);
                let read = digits.and_then(|digits| Decimal::new(digits, number.scale));
                let expected = match form {
                    Storage::Packed(_) => "a packed decimal",
                    Storage::Binary(_) => "a number of 38 digits or fewer",
                    _ => "a zoned decimal",
                };
                (read.map(Scalar::Number), expected)
            }
        };
        match scalar {
            Some(scalar) => Ok(scalar),
            None => Err(self.invalid_value_fault(item, shift, bytes, expected)),
        }
    }

    #[inline(never)]
    fn read_edited(
        &self,
        item: usize,
        bytes: &[u8],
        buffer: &mut Vec<u8>,
    ) -> Option<Scalar<'static>> {
        let item = &self.copybook.items[item];
        Some(match item.form.number() {
            Some(number) => {
                let text = edited_text(item, bytes, self.encoding, buffer)?;
                Scalar::Number(edited::decimal(&item.symbols, text, number.scale)?)
            }
            None => Scalar::Float64(edited::float(
                &item.symbols,
                edited_text(item, bytes, self.encoding, buffer)?,
            )?),
        })
    }

    /// Whether the item holds only spaces, only low-values or only high-values.
    pub(crate) fn is_blank(&self, item: usize, shift: usize) -> bool {
        let is_national =
            matches!(self.copybook.items[item].form, Storage::Edited { is_national: true, .. });
        let space = if is_national { [0, b' '] } else { [self.encoding.code_page.space(); 2] };
        let fills =
            |bytes: &[u8], fill: [u8; 2]| bytes.chunks(2).all(|pair| fill.starts_with(pair));
        self.bytes_of(item, shift)
            .is_ok_and(|bytes| [space, [0; 2], [0xFF; 2]].into_iter().any(|it| fills(bytes, it)))
    }

    #[inline(always)]
    fn placement(&self, item: usize) -> Result<&Placement, InvalidData> {
        match &self.placements[item] {
            Placement { invalid_count: Some(table), .. } => Err(self.invalid_count_fault(*table)),
            placement => Ok(placement),
        }
    }

    #[cold]
    fn truncated_fault(&self, item: usize, shift: usize) -> InvalidData {
        self.fault(
            item,
            shift,
            format!("is cut off: the record is short, with {} bytes", self.bytes.len()),
        )
    }

    #[cold]
    fn invalid_value_fault(
        &self,
        item: usize,
        shift: usize,
        bytes: &[u8],
        expected: &str,
    ) -> InvalidData {
        let shown: String = bytes.iter().take(20).map(|byte| format!("{byte:02X}")).collect();
        self.fault(item, shift, format!("is not {expected}: X'{shown}'"))
    }

    #[cold]
    fn invalid_count_fault(&self, table: usize) -> InvalidData {
        let Item { occurs, name, .. } = &self.copybook.items[table];
        let (min, max) = occurs.map_or((0, 0), |occurs| (occurs.min, occurs.max));
        let what = format!(
            "is not a count from {min} to {max}, for `{}`",
            name.as_deref().unwrap_or("FILLER")
        );
        self.fault(occurs.and_then(|occurs| occurs.depending_on).unwrap_or(table), 0, what)
    }

    pub(crate) fn fault(&self, item: usize, shift: usize, what: String) -> InvalidData {
        let field = self.copybook.items[item].name.clone().unwrap_or("FILLER".into());
        InvalidData {
            field,
            offset: self.placements[item].offset + shift,
            what,
            record_offset: self.offset_in_file,
        }
    }
}

fn edited_text<'t>(
    item: &Item,
    bytes: &[u8],
    encoding: Encoding,
    buffer: &'t mut Vec<u8>,
) -> Option<&'t str> {
    let is_national = matches!(item.form, Storage::Edited { is_national: true, .. });
    if is_national { CodePage::UTF_16 } else { encoding.code_page }.decode(bytes, buffer)
}

/// The unscaled value of a number of any form.
fn unscaled(item: &Item, bytes: &[u8], encoding: Encoding, buffer: &mut Vec<u8>) -> Option<i128> {
    digits(item.form, bytes, encoding).or_else(|| {
        let text =
            edited_text(item, bytes, encoding, buffer).filter(|_| !item.symbols.is_empty())?;
        edited::decimal(&item.symbols, text, 0).map(Decimal::unscaled)
    })
}

/// The unscaled value of a zoned, packed or binary item.
#[inline(always)]
fn digits(form: Storage, bytes: &[u8], encoding: Encoding) -> Option<i128> {
    match form {
        Storage::Zoned(_, sign) => number::zoned(bytes, sign, encoding.code_page.is_ebcdic()),
        Storage::Packed(_) => number::packed(bytes),
        Storage::Binary(number) => number::binary(bytes, number.signed),
        _ => None,
    }
}
