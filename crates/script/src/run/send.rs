//! Sending one message to a target: its description, topic and headers.

use std::sync::Arc;

use waybill_core::{Change, Diagnostic, Error, Op};
use waybill_format::HeaderContext;
use waybill_format::avro::{BytesAs, EncodeError, SubjectSchema, transcode};

use super::context::{Address, Mode, Route, Run};
use super::mapping::{MappedImage, PairedImage};
use super::message::{FIRST_OCCURRENCE, Writer};
use super::outcome::Outcome;
use crate::description::names_match;
use crate::program::{KeyField, MessageFormat, Script, TargetLayout};
use crate::url::{Suffix, check_topic};
use crate::value::Val;

impl Script {
    /// The target's layout at `position`, or else the one that suits a record of `description`.
    pub(crate) fn layout(
        &self,
        target: usize,
        position: Option<usize>,
        description: usize,
    ) -> Option<&TargetLayout> {
        let target = &self.program.targets[target];
        let alias = |layout: &TargetLayout| &self.descriptions[layout.description].alias.value;
        let own = &self.descriptions[description].alias.value;
        let layouts = || target.layouts.iter();
        let is_of_source = |layout: &TargetLayout| {
            self.program.source.descriptions.iter().any(|&index| {
                self.descriptions[index].alias.value.eq_ignore_ascii_case(alias(layout))
            })
        };
        (position.or_else(|| target.layout_of.get(&description).copied()))
            .map(|position| &target.layouts[position])
            .or_else(|| layouts().find(|layout| alias(layout).eq_ignore_ascii_case(own)))
            // A target's only layout suits any record, unless it describes another of the source's
            // record types.
            .or_else(|| {
                layouts().next().filter(|only| target.layouts.len() == 1 && !is_of_source(only))
            })
    }
}

impl<'a> Run<'a> {
    /// The target's layout at `position`, or else the one that matches the record's description.
    pub fn layout(&self, target: usize, position: Option<usize>) -> Outcome<&'a TargetLayout> {
        let found = self.script.layout(target, position, self.current.index);
        let target = &self.script.program.targets[target];
        let own = &self.current.description.alias.value;
        let error = || {
            Error::bad_record(format!("`{}` has no description `{own}`", target.alias))
                .fix("name one as the second argument")
        };
        Ok(found.ok_or_else(error)?)
    }

    /// Writes one message to a target. `current` supplies the new row, or the old row of a delete,
    /// and `before` the old row of an update.
    pub fn write(
        &mut self,
        target: usize,
        layout: &'a TargetLayout,
        current: &[PairedImage<'a>],
        before: Option<&[PairedImage<'a>]>,
    ) -> Outcome<()> {
        let described = self.described_columns()?;
        let Self { script, change, .. } = *self;
        let no_route = Route::default();
        let route = self.routes.iter().find(|route| route.target == target).unwrap_or(&no_route);
        let index = layout.description;
        let declared = &script.program.targets[target];
        let mapped = |sources| MappedImage {
            target,
            index,
            description: &script.descriptions[index],
            assigned: &self.assigned,
            sources,
        };
        let writer = Writer {
            run: self,
            layout,
            options: &script.program.options,
            labels: &script.program.labels[index],
            current: mapped(current),
            is_for_avro: declared.format != MessageFormat::Json,
        };

        let url = route.url.as_ref().unwrap_or(&declared.url.value);
        let key = writer.key(url.suffix, route)?;
        let own_topic =
            route.url.as_ref().map(|url| url.topic_for(&script.descriptions[index].topic));
        if let Some(topic) = &own_topic {
            check_topic(topic)?;
        }
        let topic = own_topic.as_ref().unwrap_or(&layout.topic);
        let address = match (self.mode, &key) {
            (Mode::All | Mode::Repeated, _) | (_, None) => None,
            (_, Some(key)) => Some(Address { target, topic: topic.clone(), key: key.to_vec() }),
        };
        let is_sent = match self.mode {
            Mode::All | Mode::Traced | Mode::Repeated => true,
            Mode::Trial => false,
            Mode::Only(wanted) => address.as_ref().is_some_and(|address| wanted.contains(address)),
        };
        if !is_sent || self.is_superseded(layout, url.suffix) {
            return self.note_written(address, 0);
        }
        let mut value = self.state.scratch.take();
        value.clear();
        let is_tombstone = declared.has_tombstones && change.op == Op::Delete;
        if is_tombstone && key.is_none() {
            return Err(Error::bad_record("the record's tombstone would have no key")
                .fix("add `KEY IS`")
                .into());
        } else if !is_tombstone {
            writer.message(&mut value, before.map(mapped))?;
        }
        let unchanged = writer.unchanged();

        let start = self.buffer.mark();
        let published = self.published(target, layout, topic);
        if let Some(published) = &published
            && !is_tombstone
            && declared.format != MessageFormat::Json
        {
            value = self.in_avro(&value, published, declared.format)?;
        }
        let mut builder = self
            .buffer
            .begin(topic, change.transaction.time.div_euclid(1000))
            .in_partition(url.partition());
        builder.field(key.as_deref());
        builder.field((!is_tombstone).then_some(&value[..]));
        let context = HeaderContext {
            follows_delete: false,
            described: &described,
            schemas: [None, published.as_ref().map(|published| &*published.json)],
        };
        self.state.sink.write_headers(&mut builder, change, self.values, &context)?;
        for (name, value) in &route.headers {
            match value {
                Val::Unknown(_) => {}
                Val::Null => builder.header(name, None),
                value => builder.header_with(name, |out| value.write(out)),
            }
        }
        if let Some(names) = &unchanged {
            builder.header("waybill.unchanged", Some(names.as_bytes()));
        }
        self.written += 1;
        self.state.sink.write_transaction_headers(&mut builder, change, self.written);
        drop(builder);
        self.state.scratch.replace(value);
        self.note_written(address, self.buffer.mark().offset() - start.offset())
    }

    /// Records a message's address, and counts its size against the record's memory limit.
    fn note_written(&mut self, address: Option<Address>, bytes: usize) -> Outcome<()> {
        let held = address.as_ref().map_or(0, |address| address.key.len() + address.topic.len());
        if let Some(address) = address {
            self.addresses.push(address);
        }
        self.charge_bytes(bytes.max(held))
    }

    /// Whether the message has the table's key, and another row keeps that key.
    fn is_superseded(&self, layout: &TargetLayout, suffix: Suffix) -> bool {
        let Change { op, superseded, table, .. } = self.change;
        let description = &self.script.descriptions[layout.description];
        let is_in_key = |part: &KeyField| {
            let KeyField::Field(field) = *part else { return false };
            table
                .key
                .iter()
                .any(|&column| names_match(&table.columns[column].name, description.name_of(field)))
        };
        let is_superseded = if *op == Op::Delete { superseded.before } else { superseded.after };
        is_superseded
            && suffix == Suffix::Key
            && layout.key.len() == table.key.len()
            && layout.key.iter().all(is_in_key)
    }

    /// The message's schema, if its value or its headers need one.
    fn published(
        &self,
        target: usize,
        layout: &TargetLayout,
        topic: &str,
    ) -> Option<Arc<SubjectSchema>> {
        const MAX_CACHED_SCHEMAS: usize = 10_000;
        let declared = &self.script.program.targets[target];
        let sink = self.state.sink.config();
        if declared.format == MessageFormat::Json && !sink.kcop.schema_headers {
            return None;
        }
        let mut schemas = self.state.schemas.borrow_mut();
        if schemas.len() > MAX_CACHED_SCHEMAS {
            schemas.clear();
        }
        let source = self.current.index;
        let make =
            || self.script.publish(declared, layout, source, topic, &sink.registration).into();
        Some(
            schemas
                .entry(([target, layout.description, source], topic.into()))
                .or_insert_with(make)
                .clone(),
        )
    }

    /// Transcodes a message's JSON to Avro, with the framing that `format` asks for.
    fn in_avro(
        &self,
        json: &[u8],
        published: &SubjectSchema,
        format: MessageFormat,
    ) -> Outcome<Vec<u8>> {
        let registry = if format == MessageFormat::PlainAvro {
            None
        } else {
            self.state.sink.config().registration.registry.as_deref()
        };
        let mut datum = Vec::with_capacity(json.len());
        published.frame(&mut datum, registry)?;
        transcode(&mut datum, &published.schema, json, BytesAs::Hex).map_err(
            |EncodeError { path, reason }| {
                Error::bad_record(format!("field `{}` {reason}", path.join(".")))
                    .fix("give the target a description in which that field is text")
            },
        )?;
        Ok(datum)
    }

    /// Reads the fields of a raw record that the sink wants as headers. Only the script has the
    /// description to decode them.
    fn described_columns(&mut self) -> Outcome<Vec<(String, Option<Vec<u8>>)>> {
        if !self.change.table.holds_records {
            return Ok(Vec::new());
        }
        let names = self.state.sink.header_fields(&self.change.table)?;
        let description = self.current.description;
        let read = |name: String| {
            let is_wanted = |&field: &usize| {
                names_match(description.name_of(field), &name)
                    && description.fields[field].dimensions.is_empty()
            };
            let field = (1..description.fields.len()).find(is_wanted).ok_or_else(|| {
                Error::mismatch(Diagnostic::error(format!(
                    "`{}` has no field `{name}` for the sink's header",
                    description.alias.value
                )))
                .fix("correct `kcop` or `headers`")
            })?;
            let value = self.current.read(field, &FIRST_OCCURRENCE)?;
            Ok((name, (value != Val::Null).then(|| value.bytes().into())))
        };
        names.into_iter().map(read).collect()
    }
}
