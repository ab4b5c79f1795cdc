//! The state of one run of the script on one record, which the built-in functions work on.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use waybill_core::{Change, Error, MessageBuffer, Op, RowRef, Value, Values};

use super::binding::Binding;
use super::image::{Image, ImageData, RowImage, Subscripts};
use super::mapping::{Assigned, PairedImage, pair};
use super::outcome::Outcome;
use super::state::State;
use crate::description::Shape;
use crate::program::Script;
use crate::url::KafkaUrl;
use crate::value::Val;

/// The most bytes that one record's run may assign and write in total.
const MAX_BYTES: usize = 256 << 20;

/// One run of the script on one record. Only `state` and `buffer` carry changes to the next run.
pub struct Run<'a> {
    pub script: &'a Script,
    pub state: &'a mut State,
    pub binding: &'a Binding,
    pub change: &'a Change,
    pub values: &'a Values,
    pub buffer: &'a mut MessageBuffer,
    /// The number of messages in the transaction so far.
    pub written: u64,
    pub(super) mode: Mode<'a>,
    /// The addresses of the keyed messages, if `mode` records them.
    pub(super) addresses: Vec<Address>,
    /// The old row of an update.
    pub before: Option<Image<'a>>,
    /// The new row, or the old row of a delete.
    pub current: Image<'a>,
    /// Whether `SETIMAGE` has switched reads to the old row.
    pub reads_before: bool,
    /// The occurrence that each running `NORM` has reached: description, field and index.
    pub occurrences: Vec<(usize, usize, u32)>,
    pub routes: Vec<Route<'a>>,
    pub assigned: Assigned<'a>,
    /// What `AUTOMAP` has filled, by target and description.
    pub automapped: Vec<((usize, usize), Vec<PairedImage<'a>>)>,
    /// The number of blocks run so far.
    pub(super) steps: usize,
    bytes: usize,
}

/// The URL, key and headers that the script has set for one target.
#[derive(Default)]
pub struct Route<'a> {
    pub target: usize,
    pub url: Option<KafkaUrl>,
    pub key: Option<Val<'a>>,
    pub headers: Vec<(std::borrow::Cow<'a, str>, Val<'a>)>,
}

/// Where a message with a key goes.
#[derive(Debug, PartialEq, Eq)]
pub struct Address {
    pub target: usize,
    pub topic: String,
    pub key: Vec<u8>,
}

/// What a run of the script sends.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    All,
    /// Sends every message, and records their addresses.
    Traced,
    /// Sends every message on a second run for the same record, so `OUTMSG` logs nothing.
    Repeated,
    /// Sends and logs nothing. The run only records addresses.
    Trial,
    /// Sends only the messages for these addresses.
    Only(&'a [Address]),
}

impl<'a> Run<'a> {
    #[expect(clippy::too_many_arguments)]
    pub(super) fn new(
        script: &'a Script,
        state: &'a mut State,
        binding: &'a Binding,
        index: usize,
        change: &'a Change,
        values: &'a Values,
        buffer: &'a mut MessageBuffer,
        mode: Mode<'a>,
    ) -> Outcome<Self> {
        let description = &*script.descriptions[index];
        let input = state.input;
        let is_raw = change.table.holds_records && !matches!(description.shape, Shape::Table(_));
        let image = |row: RowRef, is_key_only| {
            let row = values.row(row);
            let data = match row.get(0) {
                Value::Bytes(bytes) if is_raw => {
                    let offset = match &change.location {
                        Some(location) if script.program.source.is_record_file => {
                            Some(location.offset)
                        }
                        _ => None,
                    };
                    ImageData::of_bytes(description, bytes.into(), input.encoding, offset)?
                }
                _ => {
                    let absent_is_null =
                        input.is_json && !matches!(change.op, Op::Update | Op::Delete);
                    ImageData::Row(RowImage {
                        row,
                        binding,
                        is_json: input.is_json,
                        absent_is_null,
                        is_key_only,
                    })
                }
            };
            Outcome::Ok(Image { index, description, remedies: &script.program.remedies, data })
        };
        let row = change
            .after
            .or(change.before)
            .ok_or_else(|| Error::bad_record("the record has no image"))?;
        let before = match (change.op, change.before) {
            (Op::Update, Some(before)) => Some(image(before, false)?),
            (Op::Update, None) if !is_raw => Some(image(row, true)?),
            _ => None,
        };
        let current = image(row, false)?;
        Ok(Self {
            script,
            state,
            binding,
            change,
            values,
            buffer,
            written: 0,
            mode,
            addresses: Vec::new(),
            before,
            current,
            reads_before: false,
            occurrences: Vec::new(),
            routes: Vec::new(),
            assigned: Assigned::new(),
            automapped: Vec::new(),
            steps: 0,
            bytes: 0,
        })
    }

    /// Whether `OUTMSG` logs. It does not in the extra runs for a record, which would repeat it.
    pub fn may_log(&self) -> bool {
        matches!(self.mode, Mode::All | Mode::Traced)
    }

    /// Counts `bytes`, and a fixed overhead, against the record's memory limit.
    pub fn charge_bytes(&mut self, bytes: usize) -> Outcome<()> {
        self.bytes += bytes + size_of::<(Subscripts, Val<'_>)>();
        if self.bytes > MAX_BYTES {
            return Err(Error::bad_record(
                "the script passes the limit of 256 MiB set and written for a record",
            )
            .into());
        }
        Ok(())
    }

    /// The value of `CDCOP` for this record.
    pub fn operation_letter(&self) -> &'a str {
        let [insert, update, delete] = &self.script.program.options.letters;
        match self.change.op {
            Op::Update => update,
            Op::Delete => delete,
            Op::Insert | Op::Read(_) | Op::Truncate => insert,
        }
    }

    /// Pairs an image's fields with those of the description `target`. With `by_position`, fields
    /// pair by position if no name matches.
    pub fn paired(
        &mut self,
        image: &Image<'a>,
        target: usize,
        by_position: bool,
    ) -> Outcome<PairedImage<'a>> {
        let description = &self.script.descriptions[target];
        let pairing = match self.state.pairings.entry((image.index, target, by_position)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) if image.index == target => {
                new.insert(Arc::new((0..description.fields.len()).map(Some).collect())).clone()
            }
            Entry::Vacant(new) => {
                let Some(pairing) = pair(image.description, description, by_position) else {
                    let (from, to) = (&image.description.alias.value, &description.alias.value);
                    let error = Error::bad_record(format!(
                        "`{from}` and `{to}` share no name, and their `OCCURS` do not pair up by \
                         position"
                    ));
                    return Err(error.fix("assign the fields, and use APPLY").into());
                };
                new.insert(pairing.into()).clone()
            }
        };
        Ok(PairedImage { image: image.clone(), pairing, occurrences: self.occurrences.clone() })
    }

    /// The target's route, which is created on first use.
    pub fn route(&mut self, target: usize) -> &mut Route<'a> {
        let index =
            self.routes.iter().position(|route| route.target == target).unwrap_or_else(|| {
                self.routes.push(Route { target, ..Route::default() });
                self.routes.len() - 1
            });
        &mut self.routes[index]
    }
}
