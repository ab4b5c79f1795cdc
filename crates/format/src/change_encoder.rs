//! Encodes one row change as messages in the sink's format.

use std::mem::discriminant;

use waybill_core::{
    Change, Diagnostic, Error, MessageBuffer, MessageBuilder, OldRow, Op, Result, Row, Superseded,
    Transaction, Value, Values,
};

use crate::debezium::{Deletes, Event, TransactionWriter};
use crate::exact_documents;
use crate::filter::{RowFilter, Verdict};
use crate::headers::{HeaderContext, copy_headers};
use crate::json::{JsonBuffer, render};
use crate::plan::Plan;
use crate::resolver::replica_identity_fix;
use crate::rewriter::Extent;
use crate::shape::RowKind;
use crate::{EncodingConfig, Format, OnTruncate, plain};

/// Whether the messages of `change` get `waybill.txn` and `waybill.seq`.
pub fn has_transaction_headers(config: &EncodingConfig, change: &Change) -> bool {
    config.transaction_headers && !change.op.is_snapshot()
}

/// IBM's journal entry type (`ENTTYP`) for an operation.
pub fn entry_type(op: Op) -> &'static str {
    match op {
        Op::Insert => "PT",
        Op::Update => "UP",
        Op::Delete => "DL",
        Op::Truncate => "CR",
        Op::Read(_) => "RR",
    }
}

pub fn write_transaction_headers(
    builder: &mut MessageBuilder<'_>,
    transaction: &Transaction,
    sequence: u64,
) {
    builder.header("waybill.txn", Some(transaction.id.as_bytes()));
    builder.header_with("waybill.seq", |out| out.int(sequence));
}

/// Writes the messages of one change.
pub struct ChangeEncoder<'a> {
    pub config: &'a EncodingConfig,
    pub plan: &'a mut Plan,
    pub change: &'a Change,
    pub buffer: &'a mut MessageBuffer,
    /// How many messages the transaction has produced so far.
    pub sequence: u64,
    /// Holds the copies that the plan's rewriter makes.
    pub scratch: &'a mut Values,
    pub transactions: Option<&'a mut TransactionWriter>,
}

/// In a key change, the header that names the other key, and the row that has it.
type OtherKey<'a> = Option<(&'static str, Row<'a>)>;

/// What one message holds besides its event.
#[derive(Clone, Copy, Default)]
struct Parts<'a> {
    has_value: bool,
    other_key: OtherKey<'a>,
    /// The row is outside the table's filter, or may be, so only its key is sent.
    is_key_only: bool,
    /// The message is the tombstone that follows a delete's record.
    follows_delete: bool,
    /// Which half of an update the message is, if the update takes two.
    half: Option<RowKind>,
}

impl<'a> ChangeEncoder<'a> {
    pub fn encode(&mut self, before: Option<Row<'a>>, after: Option<Row<'a>>) -> Result<()> {
        let change = self.change;
        let event = Event { change, op: change.op, before, after, order: None };
        if change.op == Op::Truncate {
            self.truncate(event)
        } else if self.filter().is_empty() {
            self.encode_row(event)
        } else {
            self.encode_filtered(event)
        }
    }

    fn filter(&self) -> &RowFilter {
        if self.change.op.is_snapshot() { &self.plan.snapshot_filter } else { &self.plan.filter }
    }

    fn superseded(&self) -> Superseded {
        if self.plan.has_table_key { self.change.superseded } else { Superseded::default() }
    }

    /// Sends a row that enters the filter as an insert, and one that leaves it as a delete. If the
    /// log does not say whether the old row was inside, its key is deleted all the same.
    fn encode_filtered(&mut self, event: Event<'a>) -> Result<()> {
        let Change { table, location, .. } = self.change;
        let filter = self.filter();
        let test = |row: Row<'_>| filter.test(|index| row.get(index));
        // PostgreSQL logs no old row for an update that leaves the key as it is.
        let has_same_key = location.is_none() && table.old_row == OldRow::Key;
        let old = match (event.op, event.before, event.after) {
            (_, Some(old), _) => Some((old, test(old))),
            (Op::Update, None, Some(new)) => {
                let is_known = |index| has_same_key && table.key.contains(&index);
                let key = |index| if is_known(index) { new.get(index) } else { Value::Absent };
                Some((new, filter.test(key)))
            }
            _ => None,
        };
        let new = event.after.map(test);
        if let Some(Verdict::Unknown(index)) = new {
            return Err(self.untestable(index));
        }
        let superseded = self.superseded();
        let delete = Event { op: Op::Delete, after: None, ..event };
        match (old, new == Some(Verdict::Inside)) {
            (None | Some((_, Verdict::Inside | Verdict::Unknown(_))), true) => {
                return self.encode_row(event);
            }
            (Some((_, Verdict::Inside)), false) if event.before.is_some() => {
                self.encode_row(delete)?
            }
            // Under a deferrable key, another row may have been sent with this row's key.
            (Some((_, Verdict::Outside)), _) if !superseded.is_deferrable => {}
            (Some((row, _)), _) if !superseded.before => self.delete_key(event, row)?,
            _ => {}
        }
        match (event.after, new) {
            (_, Some(Verdict::Inside)) => {
                self.encode_row(Event { op: Op::Insert, before: None, ..event })
            }
            (Some(row), _) if superseded.is_deferrable && !superseded.after => {
                self.delete_key(event, row)
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn untestable(&self, index: usize) -> Error {
        let Change { table, location, .. } = self.change;
        let name = &table.columns[index].name;
        let error = Error::bad_record(format!("it lacks `{name}`, which the sink's `where` tests"));
        if location.is_some() {
            return error;
        }
        error.fix(format!(
            "set `large_values: fetch` (for later changes: {})",
            replica_identity_fix(table)
        ))
    }

    fn encode_row(&mut self, event: Event<'a>) -> Result<()> {
        let superseded = self.superseded();
        match (event.op, event.before, event.after) {
            (Op::Update | Op::Delete, ..) if self.config.format.is_audit() => self.audit(event),
            (Op::Delete, ..) if superseded.before => Ok(()),
            (Op::Delete, ..) => self.delete(event, Parts::default()),
            // A table's row keeps its other values, and its children, when its key changes.
            (Op::Update, ..) if self.plan.target.is_some() && !superseded.is_deferrable => {
                self.record(event, Parts::default())
            }
            (Op::Update, Some(old), Some(new)) if self.changes_key(old, new) => {
                // Under a deferrable key, the new key may still be another row's.
                let half = |kind| (!superseded.is_deferrable).then_some(kind);
                if !superseded.before {
                    let delete = Event { op: Op::Delete, after: None, ..event };
                    let (other_key, half) = (Some(("__debezium.newkey", new)), half(RowKind::Old));
                    self.delete(delete, Parts { other_key, half, ..Parts::default() })?;
                }
                if !superseded.after {
                    let insert = Event { op: Op::Insert, before: None, ..event };
                    let (other_key, half) = (Some(("__debezium.oldkey", old)), half(RowKind::New));
                    self.record(insert, Parts { other_key, half, ..Parts::default() })?;
                }
                Ok(())
            }
            _ if superseded.after && !self.config.format.is_audit() => Ok(()),
            _ => self.record(event, Parts::default()),
        }
    }

    /// Returns the event with its place in its transaction, or `None` if its operation is skipped.
    #[inline]
    fn admit(&mut self, event: Event<'a>) -> Result<Option<Event<'a>>> {
        let Self { config, change, .. } = *self;
        if self.plan.skipped.iter().any(|&op| discriminant(&op) == discriminant(&event.op)) {
            return Ok(None);
        }
        let Some(transactions) = &mut self.transactions else { return Ok(Some(event)) };
        if change.op.is_snapshot() {
            return Ok(Some(event));
        }
        if let Some(mut builder) = transactions.begin(self.buffer, config, change)? {
            self.sequence += 1;
            if config.transaction_headers {
                write_transaction_headers(&mut builder, &change.transaction, self.sequence);
            }
        }
        Ok(Some(Event { order: Some(transactions.count(&change.table)), ..event }))
    }

    /// Writes an event as one message with a value.
    fn record(&mut self, event: Event<'a>, parts: Parts<'a>) -> Result<()> {
        let Some(event) = self.admit(event)? else { return Ok(()) };
        self.message(event, Parts { has_value: true, ..parts })
    }

    /// Whether updates and deletes carry the old row in a header. In a table with no key and a value
    /// with no envelope, nothing else identifies the row.
    fn needs_old_row_in_header(&self) -> bool {
        let Plan { key, has_table_key, envelope, .. } = &*self.plan;
        key.is_empty()
            && *has_table_key
            && envelope.as_ref().is_none_or(|it| it.options().is_flat)
            && !self.config.format.is_audit()
    }

    /// Whether the written key changes. Floats and lists are compared as JSON, because 0.0 and -0.0
    /// are equal but written differently, and two NaNs are unequal but written alike.
    fn changes_key(&self, old: Row<'_>, new: Row<'_>) -> bool {
        self.plan.key.iter().any(|field| match (old.get(field.index), new.get(field.index)) {
            (old, _) if !old.is_known() => false,
            (old @ (Value::Float32(_) | Value::Float64(_) | Value::List(_)), new) => {
                let json = |value| render(|out| plain::write_value(out, &field.column.ty, value));
                json(old) != json(new)
            }
            (old, new) => old != new,
        })
    }

    fn delete(&mut self, event: Event<'a>, parts: Parts<'a>) -> Result<()> {
        let Some(event) = self.admit(event)? else { return Ok(()) };
        let deletes =
            self.plan.envelope.as_ref().map_or(Deletes::Tombstone, |it| it.options().deletes);
        let has_record = matches!(deletes, Deletes::Both | Deletes::Record | Deletes::NullRow);
        if has_record {
            self.message(event, Parts { has_value: true, ..parts })?;
        }
        let is_identified =
            !self.plan.key.is_empty() || (!has_record && self.needs_old_row_in_header());
        if is_identified && matches!(deletes, Deletes::Both | Deletes::Tombstone) {
            self.message(event, Parts { follows_delete: has_record, ..parts })?;
        }
        Ok(())
    }

    /// Deletes the key of `row`, and sends nothing else of it.
    fn delete_key(&mut self, event: Event<'a>, row: Row<'a>) -> Result<()> {
        if self.plan.key.is_empty() || self.config.format.is_audit() {
            return Ok(());
        }
        let delete = Event { op: Op::Delete, before: Some(row), after: None, ..event };
        self.delete(delete, Parts { is_key_only: true, ..Parts::default() })
    }

    fn audit(&mut self, event: Event<'a>) -> Result<()> {
        let table = &self.change.table;
        // A partition may log fewer old columns than its parent table's replica identity promises.
        let is_partial = |old: Row<'_>| {
            self.change.location.is_none()
                && self.plan.value.iter().any(|it| !old.get(it.index).is_known())
        };
        if event.before.is_none_or(is_partial) || table.old_row == OldRow::Key {
            let fix = match self.change.location {
                Some(_) => "have the capture send `before`".into(),
                None => format!(
                    "deliver it in another format (for later changes: {})",
                    replica_identity_fix(table)
                ),
            };
            return Err(Error::bad_record(
                "an audit format needs its old row, which the source did not send",
            )
            .fix(fix));
        }
        if self.config.format == Format::AvroAuditRows && event.op == Op::Update {
            let half = |kind| Parts { half: Some(kind), ..Parts::default() };
            self.record(Event { after: None, ..event }, half(RowKind::Old))?;
            return self.record(event, half(RowKind::New));
        }
        self.record(event, Parts::default())
    }

    fn truncate(&mut self, event: Event<'a>) -> Result<()> {
        let Change { table, transaction, location, .. } = self.change;
        let what = format!("table `{table}` was truncated in transaction {}", transaction.id);
        let can_be_repaired =
            location.is_none() && table.old_row != OldRow::Never && self.config.mirrors(table);
        match self.config.truncate {
            OnTruncate::Repair if can_be_repaired => Ok(()),
            OnTruncate::Repair | OnTruncate::Log => {
                tracing::warn!(
                    "{what}; its topic keeps the old rows (`truncate: record` tells consumers)"
                );
                Ok(())
            }
            OnTruncate::Halt => {
                let message = format!("{what}, and the sink has `truncate: halt`");
                Err(Error::mismatch(Diagnostic::error(message)).fix(
                    "set `truncate: repair`; or update the consumers, then set `truncate: log` \
                     or `truncate: record`",
                ))
            }
            OnTruncate::Record => {
                let has_value = self.plan.envelope.as_ref().is_some_and(|it| !it.options().is_flat);
                let Some(event) = self.admit(event)? else { return Ok(()) };
                self.message(event, Parts { has_value, ..Parts::default() })
            }
        }
    }

    #[inline]
    fn message(&mut self, event: Event<'a>, parts: Parts<'a>) -> Result<()> {
        if !self.plan.rewrites && !parts.is_key_only {
            return self.write(event, event.row(), parts);
        }
        let mut values = std::mem::take(self.scratch);
        values.clear();
        let Plan { rewriter, key, .. } = &*self.plan;
        let extent = if parts.is_key_only { Extent::Only(key) } else { Extent::Whole };
        let mut copy = |row| rewriter.copy(&mut values, row, extent, &event);
        let [before, after, other] =
            [event.before, event.after, parts.other_key.map(|(_, row)| row)]
                .map(|row| row.map(|row| copy(Some(row))));
        // A truncate has no row, but it has the added values.
        let row = after.or(before).unwrap_or_else(|| copy(None));
        let [before, after, other] =
            [before, after, other].map(|row| row.map(|row| values.row(row)));
        let other_key = parts.other_key.map(|(name, _)| name).zip(other);
        let written = self.write(
            Event { before, after, ..event },
            Some(values.row(row)),
            Parts { other_key, ..parts },
        );
        *self.scratch = values;
        written
    }

    /// Writes one message. `row` is the event's new row, or else its old one.
    fn write(&mut self, event: Event<'_>, row: Option<Row<'_>>, parts: Parts<'_>) -> Result<()> {
        if let Some(target) = &self.plan.target {
            self.sequence += 1;
            return target.write(self.buffer, event);
        }
        let Self { config, change, .. } = *self;
        let Parts { has_value, other_key, follows_delete, half, .. } = parts;
        let Plan { topic, key, table, .. } = &*self.plan;
        let key_row = if key.is_empty() { None } else { event.row() };
        if let Some(field) =
            key_row.and_then(|row| key.iter().find(|f| !row.get(f.index).is_known()))
        {
            if change.location.is_some() {
                return Err(Error::bad_record(format!(
                    "it lacks its key column `{}`",
                    field.column.name
                )));
            }
            let message = format!("the log does not hold its key column `{}`", field.column.name);
            return Err(Error::bad_record(message).fix(format!(
                "choose a `key` that the log holds (for later changes: {})",
                replica_identity_fix(table)
            )));
        }

        // Only its exact values identify a row with no key.
        let is_inexact = |old| {
            key.is_empty()
                && event.after.is_some()
                && self.plan.envelope.as_ref().is_some_and(|it| it.is_lossy(old))
        };
        let old_row = event.before.filter(|&old| self.needs_old_row_in_header() || is_inexact(old));
        let mut builder = self.buffer.begin(topic, change.transaction.time.div_euclid(1000));
        let entry_type = match event.op {
            // The new row of a key change is an insert in the envelope, but its entry type is still
            // that of an update.
            Op::Insert => entry_type(change.op),
            // The before image of an update, in `avro-audit-rows`.
            Op::Update if event.after.is_none() => "UB",
            op => entry_type(op),
        };
        match key_row {
            Some(row) => builder.field_with(|out| self.plan.write_key(out, config, row))?,
            None => builder.field(None),
        }
        if has_value {
            builder.field_with(|out| self.plan.write_value(out, config, event, row, entry_type))?;
        } else {
            builder.field(None);
        }
        let Plan { value, headers, envelope, schemas, .. } = &*self.plan;
        copy_headers(&mut builder, &change.headers);
        let schemas = schemas.as_ref().map(|schemas| schemas.json()).unwrap_or_default();
        headers.write(
            &mut builder,
            change,
            entry_type,
            row,
            &HeaderContext { described: &[], schemas, follows_delete },
        );
        if let Some(envelope) = envelope {
            if let Some((name, other)) = other_key {
                builder.header_with(name, |out| envelope.write_header_key(out, other));
            }
            if has_value && let Some(row) = row {
                envelope.write_exact_header(&mut builder, row);
            }
        }
        if event.op == Op::Truncate && !has_value && !headers.has_entry_type() {
            // Without this header, a consumer could not tell a truncate from any other null
            // message.
            builder.header(&format!("{}A_ENTTYP", config.kcop.prefix), Some(entry_type.as_bytes()));
        }
        if let Some(old) = old_row {
            builder.header_with("waybill.before", |out| plain::write_row(out, value, old, false));
        }
        if !self.plan.documents.is_empty() {
            let has_old_row = old_row.is_some() || config.format.is_audit();
            let new_or_only = row.filter(|_| has_value || has_old_row);
            let before = event.before.filter(|_| has_old_row && event.after.is_some());
            for (name, row) in [("waybill.exact", new_or_only), ("waybill.exact-before", before)] {
                if let Some(row) = row {
                    exact_documents::write_header(&mut builder, name, &self.plan.documents, row);
                }
            }
        }
        // A publication's row filter can turn an update into an insert, which may be partial too.
        if matches!(change.op, Op::Update | Op::Insert)
            && let Some(after) = event.after.filter(Row::has_unchanged)
        {
            let unchanged = value.iter().filter(|f| matches!(after.get(f.index), Value::Unchanged));
            let names: Vec<_> = unchanged.map(|field| field.column.name.as_str()).collect();
            if !names.is_empty() {
                builder.header("waybill.unchanged", Some(names.join(",").as_bytes()));
            }
        }
        if let Some(id) = &self.plan.shape_id {
            half.unwrap_or(RowKind::of(event.op)).write_header(&mut builder, id);
        }
        self.sequence += 1;
        if has_transaction_headers(config, change) {
            write_transaction_headers(&mut builder, &change.transaction, self.sequence);
        }
        Ok(())
    }
}
