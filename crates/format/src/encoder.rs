//! From a record to the messages that tell it.

use std::collections::HashMap;
use std::sync::Arc;

use waybill_core::calendar::now_micros;
use waybill_core::{
    Change, Draft, Encoder, Error, Header, Message, Op, Outbox, Record, Result, Row, Table, Value,
    Values,
};

use crate::debezium::Event;
use crate::json::{JsonBuffer, render};
use crate::plan::{Plan, Strictness, replica_identity_fix};
use crate::topic::TakenTopics;
use crate::{Format, Layout, OnTruncate, plain};

pub struct RecordEncoder {
    layout: Layout,
    plans: HashMap<u64, Plan>,
    taken: TakenTopics,
    /// Whether the newest message has transaction headers, and so can take the count.
    last_is_numbered: bool,
}

impl RecordEncoder {
    /// `tables` are the shapes that the layout was checked against. Those in the log are compared
    /// with them, so that a rename cannot let an excluded column out.
    pub fn new(layout: Layout, tables: &[Arc<Table>]) -> Self {
        let mut taken = TakenTopics::default();
        let plan = |table: &Arc<Table>| {
            (table.id, Plan::new(&layout, table, Strictness::Current, &mut taken, &mut Vec::new()))
        };
        let plans = tables.iter().map(plan).collect();
        Self { layout, plans, taken, last_is_numbered: false }
    }

    fn plan(&mut self, table: &Arc<Table>) -> Result<Plan> {
        let mut problems = Vec::new();
        let plan =
            Plan::new(&self.layout, table, Strictness::Logged, &mut self.taken, &mut problems);
        let previous = self.plans.get(&table.id);
        problems.extend(previous.and_then(|previous| previous.check_successor(&plan)));
        if let Some(error) = problems.iter().find(|problem| problem.is_error()) {
            return Err(error.clone().into());
        }
        // The shapes of the start were checked, and their warnings shown, ahead of the run.
        if previous.is_some_and(|previous| previous.table.columns != table.columns) {
            tracing::info!("table `{table}` has changed shape");
            problems.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        Ok(plan)
    }

    fn encode_change(
        &mut self,
        change: &Change,
        values: &Values,
        earlier: u64,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let table = &change.table;
        let plan = match self.plans.get_mut(&table.id) {
            Some(plan) if Arc::ptr_eq(&plan.table, table) => plan,
            _ => {
                let plan = self.plan(table)?;
                self.plans.entry(table.id).insert_entry(plan).into_mut()
            }
        };
        let layout = &self.layout;
        let mut teller = Teller { layout, plan, change, outbox, told: earlier };
        let image = |row: Option<_>| row.map(|row| values.row(row));
        teller.tell(image(change.before), image(change.after))?;
        if teller.told > earlier {
            self.last_is_numbered = is_numbered(layout, change);
        }
        Ok(())
    }

    fn encode_message(&mut self, message: &Message, outbox: &mut Outbox) -> Result<()> {
        let Some(topic) = &self.layout.topic else {
            return Err(Error::stop("a message has no topic").fix("set `topic` on the sink"));
        };
        let mut draft = outbox.begin(topic, message.time.div_euclid(1000));
        draft.field(message.key.as_deref());
        draft.field(message.value.as_deref());
        copy_headers(&mut draft, &message.headers);
        self.last_is_numbered = false;
        Ok(())
    }
}

impl Encoder for RecordEncoder {
    fn encode(
        &mut self,
        record: &Record,
        values: &Values,
        earlier: u64,
        outbox: &mut Outbox,
    ) -> Result<()> {
        match record {
            Record::Change(change) => self.encode_change(change, values, earlier, outbox),
            Record::Message(message) => self.encode_message(message, outbox),
        }
    }

    fn dead_letter(
        &mut self,
        record: &Record,
        values: &Values,
        reason: &Error,
        earlier: u64,
        outbox: &mut Outbox,
    ) {
        const LONGEST_TEXT: usize = 1024;
        let clip = |text: &str| text[..text.floor_char_boundary(LONGEST_TEXT)].to_owned();
        let reason = clip(&reason.problem.message);
        let mut draft = outbox.begin(&self.layout.dead_letter_topic, now_micros() / 1000);
        self.last_is_numbered = false;
        let Record::Change(change) = record else {
            draft.field(Some(b"message"));
            return draft.field(Some(serde_json::json!({"reason": reason}).to_string().as_bytes()));
        };
        let fields = self.plans.get(&change.table.id).map(|plan| &plan.key);
        let key = fields.filter(|fields| !fields.is_empty()).zip(change.after.or(change.before));
        let key = key.map(|(fields, row)| {
            clip(&render(|out| plain::write_row(out, fields, values.row(row), false)))
        });
        let letter = serde_json::json!({
            "table": change.table.to_string(),
            "op": change.op.name(),
            "key": key,
            "position": {"transaction": change.transaction.id, "ordinal": change.ordinal},
            "reason": reason,
        });
        draft.field(Some(change.table.to_string().as_bytes()));
        draft.field(Some(letter.to_string().as_bytes()));
        if is_numbered(&self.layout, change) {
            number(&mut draft, change, earlier + 1);
            self.last_is_numbered = true;
        }
    }

    fn end_transaction(&mut self, count: u64, outbox: &mut Outbox) {
        if let Some(mut draft) = outbox.amend_last().filter(|_| self.last_is_numbered) {
            draft.header_with("waybill.count", |out| out.int(count));
        }
    }
}

fn is_numbered(layout: &Layout, change: &Change) -> bool {
    layout.transaction_headers && !change.op.is_snapshot()
}

fn number(draft: &mut Draft<'_>, change: &Change, sequence: u64) {
    draft.header("waybill.txn", Some(change.transaction.id.as_bytes()));
    draft.header_with("waybill.seq", |out| out.int(sequence));
}

fn copy_headers(draft: &mut Draft<'_>, headers: &[Header]) {
    headers.iter().for_each(|header| draft.header(&header.key, header.value.as_deref()));
}

/// Writes the one to three messages of one change.
struct Teller<'a> {
    layout: &'a Layout,
    plan: &'a mut Plan,
    change: &'a Change,
    outbox: &'a mut Outbox,
    /// Messages of the transaction so far.
    told: u64,
}

/// In a key change, the header that names the other key, and the row that has it.
type OtherKey<'a> = Option<(&'static str, Row<'a>)>;

impl<'a> Teller<'a> {
    fn tell(&mut self, before: Option<Row<'a>>, after: Option<Row<'a>>) -> Result<()> {
        let change = self.change;
        let event = Event { change, op: change.op, before, after };
        match (change.op, before, after) {
            (Op::Truncate, ..) => self.truncate(event),
            (Op::Delete, ..) => self.delete(event, None),
            (Op::Update, Some(old), Some(new)) if self.changes_key(old, new) => {
                let delete = Event { op: Op::Delete, after: None, ..event };
                self.delete(delete, Some(("__debezium.newkey", new)))?;
                let insert = Event { op: Op::Insert, before: None, ..event };
                self.message(insert, "UP", true, Some(("__debezium.oldkey", old)))
            }
            (Op::Update, ..) => self.message(event, "UP", true, None),
            (Op::Insert, ..) => self.message(event, "PT", true, None),
            (Op::Read(_), ..) => self.message(event, "RR", true, None),
        }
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
            self.message(event, "DL", true, other_key)?;
        }
        if self.plan.key.is_empty() { Ok(()) } else { self.message(event, "DL", false, other_key) }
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
                Err(Error::stop(format!("{what}, and the sink has `truncate: halt`"))
                    .fix("see to the consumers, then set `truncate: log` or `truncate: record`"))
            }
            OnTruncate::Record => self.message(event, "CR", self.plan.envelope.is_some(), None),
        }
    }

    fn message(
        &mut self,
        event: Event<'a>,
        entry_type: &str,
        has_value: bool,
        other_key: OtherKey<'a>,
    ) -> Result<()> {
        let Self { layout, change, .. } = *self;
        let Plan { topic, key, value, headers, envelope, table } = &mut *self.plan;
        let unions = layout.format == Format::IbmJson;
        let row = event.after.or(event.before);
        let key_row = row.filter(|_| !key.is_empty());
        if let Some(field) =
            key_row.and_then(|row| key.iter().find(|f| !row.get(f.index).is_known()))
        {
            let message = format!("the log does not hold its key column `{}`", field.column.name);
            return Err(Error::bad_record(message).fix(format!(
                "choose a `key` that the log holds (for later changes: {})",
                replica_identity_fix(table)
            )));
        }

        let mut draft = self.outbox.begin(topic, change.transaction.time.div_euclid(1000));
        match (key_row, &*envelope) {
            (Some(row), Some(envelope)) => draft.field_with(|out| envelope.write_key(out, row)),
            (Some(row), None) => draft.field_with(|out| plain::write_row(out, key, row, unions)),
            (None, _) => draft.field(None),
        }
        match (&mut *envelope, row) {
            (Some(envelope), _) if has_value => {
                draft.field_with(|out| envelope.write_value(out, event, now_micros()));
            }
            (None, Some(row)) if has_value => {
                draft.field_with(|out| plain::write_row(out, value, row, unions));
            }
            _ => draft.field(None),
        }

        copy_headers(&mut draft, &change.headers);
        headers.write(&mut draft, change, entry_type, row);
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
        if let Some(after) = event.after.filter(|_| change.op == Op::Update) {
            let unchanged = value.iter().filter(|f| matches!(after.get(f.index), Value::Unchanged));
            let names: Vec<_> = unchanged.map(|field| field.column.name.as_str()).collect();
            if !names.is_empty() {
                draft.header("waybill.unchanged", Some(names.join(",").as_bytes()));
            }
        }
        self.told += 1;
        if is_numbered(layout, change) {
            number(&mut draft, change, self.told);
        }
        Ok(())
    }
}
