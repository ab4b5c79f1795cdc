//! IMS's concatenated key: the keys of a segment's ancestors, and then its own.

use waybill_core::{Decimal, Value};
use waybill_mainframe::{Encoding, RawRecord};

use super::context::Run;
use super::image::read_item;
use super::outcome::{Failure, Outcome};
use crate::description::{KeyPart, Kind, Segment};
use crate::value::Val;

/// The columns of a table of raw records: the record's bytes, and its concatenated key.
const RECORD_COLUMN: usize = 0;
const KEY_COLUMN: usize = 1;

impl<'a> Run<'a> {
    /// The name and value of each part of the record's concatenated key, root first. The segment's
    /// own key is included only if `with_own`.
    pub(super) fn concatenated_key(
        &self,
        segment: &'a Segment,
        with_own: bool,
    ) -> Outcome<Vec<(&'a str, Val<'static>)>> {
        let row = if self.change.table.holds_records {
            self.change.after.or(self.change.before)
        } else {
            None
        };
        let bytes = |column| match row.map(|row| self.values.row(row).get(column)) {
            Some(Value::Bytes(bytes)) => bytes,
            _ => &[],
        };
        let record = bytes(RECORD_COLUMN);
        let mut rest = bytes(KEY_COLUMN);
        let own = if with_own { segment.own.as_ref().map(|part| (part, record)) } else { None };
        let parts = segment.ancestors.iter().map(|part| (part, &[][..])).chain(own).map(
            |(part, record)| {
                let field = &part.field;
                let fault = |what: &str| {
                    Failure::InvalidData(format!(
                        "field `{}` of the concatenated key {what}",
                        field.name
                    ))
                };
                let bytes = rest
                    .split_off(..field.length)
                    .or_else(|| record.get(field.offset..)?.get(..field.length));
                let bytes =
                    bytes.ok_or_else(|| fault("is missing: `key_raw` is absent or short"))?;
                Ok((
                    field.name.as_str(),
                    decode(part, bytes, self.state.input.encoding)
                        .ok_or_else(|| fault("is invalid"))?,
                ))
            },
        );
        parts.collect()
    }
}

/// Decodes one part of a key by its segment's copybook, or else by its type in the DBD.
fn decode(part: &KeyPart, bytes: &[u8], encoding: Encoding) -> Option<Val<'static>> {
    let Some((copybook, offset, items)) = &part.layout else {
        return match part.field.ty {
            'C' => {
                encoding.code_page.decode(bytes, &mut Vec::new()).map(|text| text.to_owned().into())
            }
            'P' => Decimal::new(waybill_mainframe::packed(bytes)?, 0).map(Val::from),
            _ => Some(Val::Bytes(bytes.to_vec().into())),
        };
    };
    let record = RawRecord::new(copybook, [&vec![0; *offset], bytes].concat(), encoding);
    let read =
        |&item: &usize| read_item(&record, item, 0, Kind::of_item(copybook.items[item].form)).ok();
    if let [only] = &items[..] {
        return read(only);
    }
    let mut text = Vec::new();
    for item in items {
        read(item)?.write(&mut text);
    }
    String::from_utf8(text).ok().map(Val::from)
}
