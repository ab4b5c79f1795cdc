//! A message's key and its JSON.

use std::borrow::Cow;
use std::cell::RefMut;
use std::sync::Arc;

use waybill_core::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND};
use waybill_core::{Error, Op, Type, Value};
use waybill_format::datetime::{self, Fraction};
use waybill_format::json::JsonBuffer;
use waybill_format::{UNAVAILABLE, plain};

use super::context::{Route, Run};
use super::image::Subscripts;
use super::mapping::MappedImage;
use super::outcome::Outcome;
use super::state::CommitTime;
use super::template::Template;
use crate::description::{Kind, Segment};
use crate::hex::write_hex;
use crate::program::{KeyField, Metadata, Options, TargetLayout};
use crate::url::Suffix;
use crate::value::{self, Val, store_clock};

/// The subscripts of a field's first, or only, occurrence.
pub const FIRST_OCCURRENCE: Subscripts = [0; _];

/// Writes the key and the JSON value of one message.
pub struct Writer<'r, 'a> {
    pub run: &'r Run<'a>,
    pub layout: &'a TargetLayout,
    pub options: &'a Options,
    pub labels: &'a [String],
    pub current: MappedImage<'r, 'a>,
    /// The JSON will be transcoded to Avro, which cannot omit a member. An unchanged value that the
    /// source did not send is then written as a placeholder, because null would be wrong.
    pub is_for_avro: bool,
}

impl<'r, 'a> Writer<'r, 'a> {
    pub fn segment(&self) -> Option<&'a Segment> {
        self.run.script.descriptions[self.run.binding.description?].segment.as_ref()
    }

    /// The message's Kafka key, as the URL's suffix chooses it.
    pub fn key<'k>(&self, suffix: Suffix, route: &'k Route<'_>) -> Outcome<Option<Cow<'k, [u8]>>> {
        let parts: Vec<Val<'_>> = match (suffix, self.segment()) {
            (suffix, _) if suffix != Suffix::SetKey && route.key.is_some() => {
                return Err(Error::bad_record(
                    "SETURLKEY set a key, but SETURL set a URL that does not end in `/`",
                )
                .fix("end the URL with `/`")
                .into());
            }
            (Suffix::None | Suffix::Partition(_), _) => return Ok(None),
            (Suffix::SetKey, _) => {
                let unset = || {
                    Error::bad_record("the target's URL ends in `/`, and no key is set")
                        .fix("call SETURLKEY first, with a value that is not null")
                };
                return Ok(Some(
                    route.key.as_ref().filter(|key| **key != Val::Null).ok_or_else(unset)?.bytes(),
                ));
            }
            (_, Some(segment))
                if suffix == Suffix::RootKey
                    || (!self.layout.is_key_declared && self.layout.key.is_empty()) =>
            {
                let parts = self.run.concatenated_key(
                    segment,
                    suffix == Suffix::Key || segment.ancestors.is_empty(),
                )?;
                parts
                    .into_iter()
                    .map(|(_, part)| part)
                    .take(if suffix == Suffix::Key { usize::MAX } else { 1 })
                    .collect()
            }
            _ => (self.layout.key.iter())
                .map(|part| match part {
                    KeyField::Field(field) => self.current.value(*field, &FIRST_OCCURRENCE),
                    KeyField::Missing(name) => Ok(Val::Unknown(name.into())),
                })
                .collect::<Outcome<_>>()?,
        };
        let mut key = Vec::new();
        for part in parts {
            part.known()?.write(&mut key);
            key.push(0);
        }
        Ok((!key.is_empty()).then(|| key.into()))
    }

    /// The `waybill.unchanged` header: the fields that an update did not change and the source did
    /// not send.
    pub fn unchanged(&self) -> Option<String> {
        if self.run.change.op != Op::Update {
            return None;
        }
        let members = self.current.description.fields[0].members.iter();
        let unchanged =
            members.filter(|member| is_unchanged(&self.current, member.item, &FIRST_OCCURRENCE));
        let names: Vec<_> = unchanged.map(|member| self.options.json_name(&member.name)).collect();
        (!names.is_empty()).then(|| names.join(","))
    }

    /// Writes the message's value to an empty buffer: its metadata, and then its images.
    pub fn message(&self, out: &mut Vec<u8>, before: Option<MappedImage<'r, 'a>>) -> Outcome<()> {
        if self.write_by_template(out, before.as_ref()).is_some() {
            return Ok(());
        }
        out.clear();
        out.push(b'{');
        for (member, _, label) in &self.options.metadata {
            member_if_any(out, label, |out| self.metadata(out, *member))?;
        }
        let label = if self.run.change.op == Op::Delete {
            r#""before_image":"#
        } else {
            r#""after_image":"#
        };
        member_if_any(out, label, |out| self.field(out, &self.current, 0, 0, &FIRST_OCCURRENCE))?;
        if let Some(before) = &before {
            member_if_any(out, r#""before_image":"#, |out| {
                self.field(out, before, 0, 0, &FIRST_OCCURRENCE)
            })?;
        }
        out.push(b'}');
        Ok(())
    }

    fn write_by_template(
        &self,
        out: &mut Vec<u8>,
        before: Option<&MappedImage<'r, 'a>>,
    ) -> Option<()> {
        let MappedImage { target, assigned, sources: [source], .. } = self.current else {
            return None;
        };
        if self.is_for_avro || !assigned.is_empty() {
            return None;
        }
        let mut templates = self.run.binding.templates.borrow_mut();
        let known = templates.iter().position(|((other, pairing), _)| {
            *other == target && Arc::ptr_eq(pairing, &source.pairing)
        });
        let index = known.unwrap_or_else(|| {
            templates.push(((target, source.pairing.clone()), Template::new(self)));
            templates.len() - 1
        });
        templates[index].1.as_ref()?.write(self, out, before)
    }

    pub fn metadata(&self, out: &mut Vec<u8>, member: Metadata) -> Outcome<()> {
        let change = self.run.change;
        match member {
            Metadata::ObjectName => out.string(&self.run.binding.object_name),
            Metadata::Alias => {
                if let Some(alias) = &self.current.description.message_alias {
                    out.string(alias);
                }
            }
            Metadata::StoreClock => out.extend_from_slice(&self.commit_time().store_clock),
            Metadata::Timestamp => out.extend_from_slice(&self.commit_time().timestamp),
            Metadata::Operation => out.string(self.run.operation_letter()),
            Metadata::Sequence => out.int(change.ordinal),
            Metadata::ParentKey | Metadata::Key => {
                let start = out.len();
                out.push(b'{');
                self.key_members(out, member)?;
                if out.len() == start + 1 { out.truncate(start) } else { out.push(b'}') }
            }
        }
        Ok(())
    }

    fn commit_time(&self) -> RefMut<'r, CommitTime> {
        let micros = self.run.change.transaction.time;
        let mut time = self.run.state.commit_time.borrow_mut();
        if time.micros.replace(micros) != Some(micros) {
            time.store_clock.clear();
            time.store_clock.quoted(|out| write_hex(out, &store_clock(micros)));
            time.timestamp.clear();
            time.timestamp.quoted(|out| write_instant(out, micros, self.options.precision));
        }
        time
    }

    fn key_members(&self, out: &mut Vec<u8>, member: Metadata) -> Outcome<()> {
        let is_own = member == Metadata::Key;
        if is_own {
            for part in &self.layout.key {
                if let KeyField::Field(field) = *part {
                    member_if_any(out, &self.labels[field], |out| {
                        self.field(out, &self.current, field, 0, &FIRST_OCCURRENCE)
                    })?;
                }
            }
            if !self.layout.key.is_empty() {
                return Ok(());
            }
        }
        let Some(segment) = self.segment() else { return Ok(()) };
        for (name, value) in self.run.concatenated_key(segment, is_own)? {
            member_if_any(
                out,
                &waybill_format::json::label(&self.options.json_name(name)),
                |out| {
                    self.value(out, Kind::AsSent, &value);
                    Ok(())
                },
            )?;
        }
        Ok(())
    }

    /// Writes a field within its first `depth` dimensions, or nothing if the source did not send
    /// it.
    #[inline(always)]
    fn field(
        &self,
        out: &mut Vec<u8>,
        image: &MappedImage<'r, 'a>,
        index: usize,
        depth: usize,
        at: &Subscripts,
    ) -> Outcome<()> {
        let field = &image.description.fields[index];
        if field.kind == Kind::Group || depth < field.dimensions.len() {
            return self.compound(out, image, index, depth, *at);
        }
        if self.is_for_avro && is_unchanged(image, index, at) {
            let is_bytes = field.kind == Kind::Bytes
                || matches!(
                    image.description.column_type(index),
                    Some(Type::Bytes | Type::Geometry { .. })
                );
            self.value(
                out,
                Kind::AsSent,
                &if is_bytes {
                    Val::Bytes(UNAVAILABLE.as_bytes().into())
                } else {
                    Val::Text(UNAVAILABLE.into())
                },
            );
            return Ok(());
        }
        if field.kind == Kind::AsSent
            && let Some((source, other)) = image.supplier(index, at)
            && matches!(source.image.description.fields[other].kind, Kind::AsSent | Kind::Bool)
            && let Some((ty, value)) = source.image.cell(other)
        {
            match value {
                Value::Absent | Value::Unchanged => {}
                Value::Int(number) => out.int(number),
                Value::Text(text) if matches!(ty, Type::Text) => self.text(out, text),
                _ => write_sent(out, ty, value),
            }
            return Ok(());
        }
        image.value(index, at).map(|value| self.value(out, field.kind, &value))
    }

    /// Writes a repeating field as an array, or a group as an object.
    fn compound(
        &self,
        out: &mut Vec<u8>,
        image: &MappedImage<'r, 'a>,
        index: usize,
        depth: usize,
        mut at: Subscripts,
    ) -> Outcome<()> {
        let field = &image.description.fields[index];
        let Some(&array) = field.dimensions.get(depth) else {
            out.push(b'{');
            for member in &field.members {
                member_if_any(out, &self.labels[member.item], |out| {
                    self.field(out, image, member.item, depth, &at)
                })?;
            }
            out.push(b'}');
            return Ok(());
        };
        let Some(count) = image.count(array)? else { return Ok(()) };
        out.push(b'[');
        for occurrence in 0..count {
            at[depth] = occurrence as u32;
            if occurrence > 0 {
                out.push(b',');
            }
            let start = out.len();
            self.field(out, image, index, depth + 1, &at)?;
            if out.len() == start {
                out.raw("null");
            }
        }
        out.push(b']');
        Ok(())
    }

    fn value(&self, out: &mut Vec<u8>, kind: Kind, value: &Val<'_>) {
        match value {
            Val::Unknown(_) => {}
            Val::Null => out.raw("null"),
            Val::Text(text) => self.text(out, text),
            Val::Bytes(bytes) => out.quoted(|out| write_hex(out, bytes)),
            Val::Number(number, _) if kind == Kind::Bool => {
                out.raw(if number.unscaled() == 0 { "false" } else { "true" })
            }
            Val::Number(number, _) => number.write(|piece| out.raw(piece)),
            Val::Float(float) => plain::write_value(out, &Type::Float64, Value::Float64(*float)),
        }
    }

    pub fn text(&self, out: &mut Vec<u8>, text: &str) {
        out.string(if self.options.strips_spaces { text.trim_end_matches(' ') } else { text });
    }
}

fn is_unchanged(image: &MappedImage<'_, '_>, field: usize, at: &Subscripts) -> bool {
    let cell = image.supplier(field, at).and_then(|(source, field)| source.image.cell(field));
    matches!(cell, Some((_, Value::Unchanged)))
}

/// Appends a member to the open object, unless `write` writes no value.
#[inline]
fn member_if_any(
    out: &mut Vec<u8>,
    label: &str,
    write: impl FnOnce(&mut Vec<u8>) -> Outcome<()>,
) -> Outcome<()> {
    let start = out.len();
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    out.raw(label);
    let labelled = out.len();
    write(out)?;
    if out.len() == labelled {
        out.truncate(start);
    }
    Ok(())
}

/// Writes a column's value as JSON, with a script's forms for bytes and timestamps.
#[inline(always)]
pub fn write_sent(out: &mut Vec<u8>, ty: &Type, value: Value<'_>) {
    match value {
        Value::Bytes(bytes) => out.quoted(|out| write_hex(out, bytes)),
        Value::Timestamp { days, micros } => out.quoted(|out| value::timestamp(out, days, micros)),
        Value::List(list) => plain::write_list(out, ty, list, write_sent),
        _ => plain::write_value(out, ty, value),
    }
}

/// Writes an ISO 8601 time in UTC, with `precision` fractional digits.
pub fn write_instant(out: &mut Vec<u8>, epoch_micros: i64, precision: u8) {
    let unit = 10i64.pow(6u32.saturating_sub(precision.into())).min(MICROS_PER_SECOND);
    datetime::date(out, epoch_micros.div_euclid(MICROS_PER_DAY));
    out.push(b'T');
    datetime::time(
        out,
        epoch_micros.rem_euclid(MICROS_PER_DAY) / unit * unit,
        Fraction::Digits(precision),
    );
    out.extend((6..precision).map(|_| b'0'));
    out.push(b'Z');
}
