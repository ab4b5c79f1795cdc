//! The messages that tell one change, in the sink's format.

use waybill_core::{
    Change, Draft, Error, Header, OldRow, Op, Outbox, Problem, Result, Row, Superseded,
    Transaction, Value,
};

use crate::debezium::Event;
use crate::headers::Particulars;
use crate::json::{JsonBuffer, render};
use crate::plan::{Plan, replica_identity_fix};
use crate::{Format, Layout, OnTruncate, plain};

pub fn is_numbered(layout: &Layout, change: &Change) -> bool {
    layout.transaction_headers && !change.op.is_snapshot()
}

pub fn entry_type(op: Op) -> &'static str {
    match op {
        Op::Insert => "PT",
        Op::Update => "UP",
        Op::Delete => "DL",
        Op::Truncate => "CR",
        Op::Read(_) => "RR",
    }
}

pub fn number(draft: &mut Draft<'_>, transaction: &Transaction, sequence: u64) {
    draft.header("waybill.txn", Some(transaction.id.as_bytes()));
    draft.header_with("waybill.seq", |out| out.int(sequence));
}

pub fn copy_headers(draft: &mut Draft<'_>, headers: &[Header]) {
    headers.iter().for_each(|header| draft.header(&header.key, header.value.as_deref()));
}

/// Writes the one to three messages of one change.
pub struct Teller<'a> {
    pub layout: &'a Layout,
    pub plan: &'a mut Plan,
    pub change: &'a Change,
    pub outbox: &'a mut Outbox,
    /// Messages of the transaction so far.
    pub told: u64,
}

/// In a key change, the header that names the other key, and the row that has it.
type OtherKey<'a> = Option<(&'static str, Row<'a>)>;

impl<'a> Teller<'a> {
    pub fn tell(&mut self, before: Option<Row<'a>>, after: Option<Row<'a>>) -> Result<()> {
        let change = self.change;
        let event = Event { change, op: change.op, before, after };
        let superseded =
            if self.plan.has_table_key { change.superseded } else { Superseded::default() };
        match (change.op, before, after) {
            (Op::Truncate, ..) => self.truncate(event),
            (Op::Update | Op::Delete, ..) if self.layout.format.is_audit() => self.audit(event),
            (Op::Delete, ..) if superseded.before => Ok(()),
            (Op::Delete, ..) => self.delete(event, None),
            (Op::Update, Some(old), Some(new)) if self.changes_key(old, new) => {
                if !superseded.before {
                    let delete = Event { op: Op::Delete, after: None, ..event };
                    self.delete(delete, Some(("__debezium.newkey", new)))?;
                }
                if !superseded.after {
                    let insert = Event { op: Op::Insert, before: None, ..event };
                    self.message(insert, true, Some(("__debezium.oldkey", old)))?;
                }
                Ok(())
            }
            _ if superseded.after && !self.layout.format.is_audit() => Ok(()),
            (Op::Update | Op::Insert | Op::Read(_), ..) => self.message(event, true, None),
        }
    }

    /// With no key, only the old row says which row an update or a delete is of.
    fn needs_old_row_in_header(&self) -> bool {
        let Plan { key, has_table_key, envelope, .. } = &*self.plan;
        key.is_empty() && *has_table_key && envelope.is_none() && !self.layout.format.is_audit()
    }

    /// Compares what would be written: 0.0 and -0.0 are equal but differ, and NaN is the reverse.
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

    fn delete(&mut self, event: Event<'a>, other_key: OtherKey<'a>) -> Result<()> {
        if self.plan.envelope.is_some() {
            self.message(event, true, other_key)?;
        }
        if self.plan.key.is_empty() && !self.needs_old_row_in_header() {
            return Ok(());
        }
        self.message(event, false, other_key)
    }

    fn audit(&mut self, event: Event<'a>) -> Result<()> {
        let table = &self.change.table;
        // A partition may log less than its table says.
        let is_partial = |old: Row<'_>| {
            self.change.spot.is_none()
                && self.plan.value.iter().any(|it| !old.get(it.index).is_known())
        };
        if event.before.is_none_or(is_partial) || table.old_row == OldRow::Key {
            let fix = match self.change.spot {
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
        if self.layout.format == Format::AvroAuditRows && event.op == Op::Update {
            self.message(Event { after: None, ..event }, true, None)?;
        }
        self.message(event, true, None)
    }

    fn truncate(&mut self, event: Event<'a>) -> Result<()> {
        let Change { table, transaction, .. } = self.change;
        let what = format!("table `{table}` was truncated in transaction {}", transaction.id);
        match self.layout.truncate {
            OnTruncate::Log => {
                tracing::warn!(
                    "{what}; its topic keeps the old rows (`truncate: record` tells consumers)"
                );
                Ok(())
            }
            OnTruncate::Halt => {
                let message = format!("{what}, and the sink has `truncate: halt`");
                Err(Error::mismatch(Problem::error(message))
                    .fix("see to the consumers, then set `truncate: log` or `truncate: record`"))
            }
            OnTruncate::Record => self.message(event, self.plan.envelope.is_some(), None),
        }
    }

    fn message(
        &mut self,
        event: Event<'a>,
        has_value: bool,
        other_key: OtherKey<'a>,
    ) -> Result<()> {
        let Self { layout, change, .. } = *self;
        let Plan { topic, key, table, .. } = &*self.plan;
        let row = event.after.or(event.before);
        let key_row = row.filter(|_| !key.is_empty());
        if let Some(field) =
            key_row.and_then(|row| key.iter().find(|f| !row.get(f.index).is_known()))
        {
            if change.spot.is_some() {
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

        let old_row = if self.needs_old_row_in_header() { event.before } else { None };
        let mut draft = self.outbox.begin(topic, change.transaction.time.div_euclid(1000));
        let entry_type = match event.op {
            // The new row of a key change is an insert in the envelope, and an update here.
            Op::Insert => entry_type(change.op),
            Op::Update if event.after.is_none() => "UB",
            op => entry_type(op),
        };
        match key_row {
            Some(row) => draft.field_with(|out| self.plan.write_key(out, layout, row))?,
            None => draft.field(None),
        }
        match has_value {
            true => draft
                .field_with(|out| self.plan.write_value(out, layout, event, row, entry_type))?,
            false => draft.field(None),
        }
        let Plan { value, headers, envelope, schemas, .. } = &*self.plan;
        copy_headers(&mut draft, &change.headers);
        let schemas = schemas.as_ref().map(|schemas| schemas.json()).unwrap_or_default();
        headers.write(
            &mut draft,
            change,
            entry_type,
            row,
            &Particulars { described: &[], schemas },
        );
        if let Some(envelope) = envelope {
            if let Some((name, other)) = other_key {
                draft.header_with(name, |out| envelope.write_header_key(out, other));
            }
            if let Some(row) = row.filter(|_| has_value) {
                envelope.write_exact_header(&mut draft, row);
            }
        } else if event.op == Op::Truncate && !headers.has_entry_type() {
            // Nothing else would tell this message from a stray null.
            draft.header(&format!("{}A_ENTTYP", layout.kcop.prefix), Some(entry_type.as_bytes()));
        }
        if let Some(old) = old_row {
            draft.header_with("waybill.before", |out| plain::write_row(out, value, old, false));
        }
        if let Some(after) = event.after.filter(|_| change.op == Op::Update) {
            let unchanged = value.iter().filter(|f| matches!(after.get(f.index), Value::Unchanged));
            let names: Vec<_> = unchanged.map(|field| field.column.name.as_str()).collect();
            if !names.is_empty() {
                draft.header("waybill.unchanged", Some(names.join(",").as_bytes()));
            }
        }
        self.told += 1;
        if is_numbered(layout, change) {
            number(&mut draft, &change.transaction, self.told);
        }
        Ok(())
    }
}
