//! Bytes read under a copybook. Nothing is decoded until it is asked for, because the bytes of
//! one `REDEFINES` are rarely valid as another.

use std::borrow::Cow;
use std::fmt;

use waybill_core::Decimal;

use crate::copybook::placement::{Placement, place};
use crate::{CodePage, Copybook, Form, Item, number};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Encoding {
    pub code_page: CodePage,
    /// In place of IBM's hexadecimal ones.
    pub ieee_floats: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scalar<'a> {
    /// It lies past the end of a segment whose length varies.
    Null,
    Text(&'a str),
    Number(Decimal),
    Float32(f32),
    Float64(f64),
}

/// Invalid data.
#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub field: String,
    /// From the start of the record.
    pub offset: usize,
    pub what: String,
    /// Where the record is in its file, if it is there as it is.
    pub record_offset: Option<u64>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "field `{}`, at byte {} of the record", self.field, self.offset)?;
        if let Some(start) = self.record_offset {
            write!(f, " and {} of the file", start + self.offset as u64)?;
        }
        write!(f, ", {}", self.what)
    }
}

#[derive(Clone)]
pub struct RawRecord<'a> {
    pub copybook: &'a Copybook,
    pub bytes: Cow<'a, [u8]>,
    /// Items past the end are null, and not a fault.
    pub may_end_early: bool,
    pub offset_in_file: Option<u64>,
    encoding: Encoding,
    places: Cow<'a, [Placement]>,
}

impl<'a> RawRecord<'a> {
    pub fn new(
        copybook: &'a Copybook,
        bytes: impl Into<Cow<'a, [u8]>>,
        encoding: Encoding,
    ) -> Self {
        let (bytes, mut places) = (bytes.into(), Cow::Borrowed(&copybook.longest[..]));
        if copybook.is_variable {
            let read = |holder: usize, place: Placement| {
                let bytes = bytes.get(place.offset..place.offset + place.size);
                let count =
                    bytes.and_then(|bytes| digits(copybook.items[holder].form, bytes, encoding));
                Some(count.and_then(|count| count.try_into().ok()).ok_or(()))
            };
            place(&copybook.items, 0, (0, None), places.to_mut(), &read);
        }
        Self { copybook, bytes, may_end_early: false, offset_in_file: None, encoding, places }
    }

    /// How often a repeating item occurs in this record.
    pub fn count(&self, item: usize) -> Result<usize, Fault> {
        self.placement(item).map(|place| place.count)
    }

    /// From one occurrence to the next. A sum of these, called a shift, picks an occurrence.
    pub fn stride(&self, item: usize) -> usize {
        self.places[item].size
    }

    /// As far as the record goes.
    #[inline(always)]
    pub fn bytes_of(&self, item: usize, shift: usize) -> Result<&[u8], Fault> {
        let place = self.placement(item)?;
        let rest = self.bytes.get(place.offset + shift..).unwrap_or_default();
        match rest.get(..place.size) {
            Some(bytes) => Ok(bytes),
            None if self.may_end_early => Ok(rest),
            None => Err(self.cut_off(item, shift)),
        }
    }

    /// `buffer` is reused to hold text. A group is read as text too.
    #[inline(always)]
    pub fn read<'t>(
        &self,
        item: usize,
        shift: usize,
        buffer: &'t mut Vec<u8>,
    ) -> Result<Scalar<'t>, Fault> {
        let (form, bytes) = (self.copybook.items[item].form, self.bytes_of(item, shift)?);
        let code_page = self.encoding.code_page;
        let (scalar, expected) = match form {
            _ if bytes.is_empty() && self.may_end_early => (Some(Scalar::Null), ""),
            Form::Group | Form::Text(_) => {
                (code_page.decode(bytes, buffer).map(Scalar::Text), "text in its code page")
            }
            Form::National(_) => {
                (CodePage::UTF_16.decode(bytes, buffer).map(Scalar::Text), "UTF-16")
            }
            _ if bytes.len() < form.size() => (None, "whole"),
            Form::Float(_) if !self.encoding.ieee_floats => {
                (number::hexadecimal_float(bytes).map(Scalar::Float64), "a float")
            }
            Form::Float(4) => {
                (bytes.try_into().map(f32::from_be_bytes).ok().map(Scalar::Float32), "")
            }
            Form::Float(_) => {
                (bytes.try_into().map(f64::from_be_bytes).ok().map(Scalar::Float64), "")
            }
            Form::Zoned(number, _) | Form::Packed(number) | Form::Binary(number) => {
                let digits = digits(form, bytes, self.encoding);
                let read = digits.and_then(|digits| Decimal::new(digits, number.scale));
                let expected = match form {
                    Form::Packed(_) => "a packed decimal",
                    Form::Binary(_) => "a number of 38 digits or fewer",
                    _ => "a zoned decimal",
                };
                (read.map(Scalar::Number), expected)
            }
        };
        match scalar {
            Some(scalar) => Ok(scalar),
            None => Err(self.misread(item, shift, bytes, expected)),
        }
    }

    #[inline(always)]
    fn placement(&self, item: usize) -> Result<&Placement, Fault> {
        match &self.places[item] {
            Placement { lost_after: Some(table), .. } => Err(self.miscounted(*table)),
            place => Ok(place),
        }
    }

    #[cold]
    fn cut_off(&self, item: usize, shift: usize) -> Fault {
        self.fault(
            item,
            shift,
            format!("is cut off: the record is short, with {} bytes", self.bytes.len()),
        )
    }

    #[cold]
    fn misread(&self, item: usize, shift: usize, bytes: &[u8], expected: &str) -> Fault {
        let shown: String = bytes.iter().take(20).map(|byte| format!("{byte:02X}")).collect();
        self.fault(item, shift, format!("is not {expected}: X'{shown}'"))
    }

    #[cold]
    fn miscounted(&self, table: usize) -> Fault {
        let Item { occurs, name, .. } = &self.copybook.items[table];
        let (least, most) = occurs.map_or((0, 0), |occurs| (occurs.least, occurs.most));
        let what = format!(
            "is not a count from {least} to {most}, for `{}`",
            name.as_deref().unwrap_or("FILLER")
        );
        self.fault(occurs.and_then(|occurs| occurs.depending_on).unwrap_or(table), 0, what)
    }

    fn fault(&self, item: usize, shift: usize, what: String) -> Fault {
        let field = self.copybook.items[item].name.clone().unwrap_or("FILLER".into());
        Fault {
            field,
            offset: self.places[item].offset + shift,
            what,
            record_offset: self.offset_in_file,
        }
    }
}

#[inline(always)]
fn digits(form: Form, bytes: &[u8], encoding: Encoding) -> Option<i128> {
    match form {
        Form::Zoned(_, sign) => number::zoned(bytes, sign, encoding.code_page.is_ebcdic()),
        Form::Packed(_) => number::packed(bytes),
        Form::Binary(number) => number::binary(bytes, number.signed),
        _ => None,
    }
}
