//! IMS's concatenated key: the keys of a segment's ancestors, and then its own.

use waybill_core::{Decimal, Value};
use waybill_mainframe::{Encoding, RawRecord};

use super::context::Run;
use super::image::read_item;
use super::outcome::{Failure, Outcome};
use crate::description::{KeyPart, Kind, Segment};
use crate::value::Val;

impl<'a> Run<'a> {
    /// The parts of the key that the record's segment has, root first.
    pub(super) fn concatenated_key(
        &self,
        segment: &'a Segment,
        with_own: bool,
    ) -> Outcome<Vec<(&'a str, Val<'static>)>> {
        let row =
            self.change.after.or(self.change.before).filter(|_| self.change.table.holds_records);
        let bytes = |column| match row.map(|row| self.values.row(row).get(column)) {
            Some(Value::Bytes(bytes)) => bytes,
            _ => &[],
        };
        let (record, mut rest) = (bytes(0), bytes(1));
        let own = segment.own.iter().filter(|_| with_own).map(|part| (part, record));
        let parts = segment.ancestors.iter().map(|part| (part, &[][..])).chain(own).map(
            |(part, record)| {
                let field = &part.field;
                let fault = |what: &str| {
                    Failure::InvalidData(format!(
                        "field `{}` of its concatenated key {what}",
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
    items.iter().try_for_each(|item| read(item).map(|value| value.write(&mut text)))?;
    String::from_utf8(text).ok().map(Val::from)
}
