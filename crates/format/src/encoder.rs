//! The sink's encoder: a plan for each table shape, dead letters, and transaction headers.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use waybill_core::calendar::now_micros;
use waybill_core::{
    Change, Draft, Encoder, Error, Outbox, Record, Rejection, Result, Table, Transaction, Values,
};

use crate::Layout;
use crate::dead_letter::DeadLetter;
use crate::headers::{HeaderValue, Particulars};
use crate::json::JsonBuffer;
use crate::plan::{Plan, Strictness};
use crate::teller::{Teller, copy_headers, entry_type, is_numbered, number};
use crate::topic::TakenTopics;

const MOST_WARNINGS: usize = 10_000;

pub struct RecordEncoder {
    layout: Layout,
    plans: HashMap<u64, Plan>,
    taken: TakenTopics,
    /// The warnings that have been shown.
    said: HashSet<String>,
    /// Whether the newest message has transaction headers, and so can take the count.
    last_is_numbered: bool,
}

impl RecordEncoder {
    /// `tables` are the shapes that the layout was checked against. Those in the log are compared
    /// with them, so that a rename cannot let an excluded column out.
    pub fn new(layout: Layout, tables: &[Arc<Table>]) -> Self {
        let (mut taken, mut problems) = (TakenTopics::new(&layout, tables), Vec::new());
        let plan = |table: &Arc<Table>| {
            (table.id, Plan::new(&layout, table, Strictness::Current, &mut taken, &mut problems))
        };
        let plans = tables.iter().map(plan).collect();
        let said = problems.into_iter().map(|problem| problem.message).collect();
        Self { layout, plans, taken, said, last_is_numbered: false }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    fn plan(&mut self, table: &Arc<Table>) -> Result<(&Layout, &mut Plan)> {
        let previous = match self.plans.entry(table.id) {
            Entry::Occupied(known) if Arc::ptr_eq(&known.get().table, table) => {
                return Ok((&self.layout, known.into_mut()));
            }
            other => other,
        };
        let mut problems = Vec::new();
        let plan =
            Plan::new(&self.layout, table, Strictness::Logged, &mut self.taken, &mut problems);
        if let Entry::Occupied(previous) = &previous {
            problems.extend(previous.get().check_successor(&plan));
        }
        if let Some(error) = problems.iter().find(|problem| problem.is_error()) {
            return Err(Error::mismatch(error.clone()));
        }
        for warning in problems {
            if self.said.len() < MOST_WARNINGS && self.said.insert(warning.message.clone()) {
                tracing::warn!("{warning}");
            }
        }
        Ok((&self.layout, previous.insert_entry(plan).into_mut()))
    }

    fn encode_change(
        &mut self,
        change: &Change,
        values: &Values,
        earlier: u64,
        outbox: &mut Outbox,
    ) -> Result<()> {
        let (layout, plan) = self.plan(&change.table)?;
        let mut teller = Teller { layout, plan, change, outbox, told: earlier };
        let image = |row: Option<_>| row.map(|row| values.row(row));
        teller.tell(image(change.before), image(change.after))?;
        if teller.told > earlier {
            self.last_is_numbered = is_numbered(layout, change);
        }
        Ok(())
    }

    /// The fields that [`RecordEncoder::write_headers`] needs of a table that holds records.
    pub fn header_fields(&mut self, table: &Arc<Table>) -> Result<Vec<String>> {
        let name = |(_, value): &(_, HeaderValue)| {
            if let HeaderValue::Described(name) = value { Some(name.clone()) } else { None }
        };
        Ok(self.plan(table)?.1.headers.headers.iter().filter_map(name).collect())
    }

    /// Adds the source's headers and the sink's to a message that a script wrote.
    pub fn write_headers(
        &mut self,
        draft: &mut Draft<'_>,
        change: &Change,
        values: &Values,
        particulars: &Particulars<'_>,
    ) -> Result<()> {
        copy_headers(draft, &change.headers);
        let row = change.after.or(change.before).map(|row| values.row(row));
        self.plan(&change.table)?.1.headers.write(
            draft,
            change,
            entry_type(change.op),
            row,
            particulars,
        );
        Ok(())
    }

    /// Adds the transaction headers, if the change is to have them.
    pub fn number_change(&mut self, draft: &mut Draft<'_>, change: &Change, sequence: u64) {
        self.number_in(
            draft,
            Some(&*change.transaction).filter(|_| !change.op.is_snapshot()),
            sequence,
        );
    }

    pub fn number(&mut self, draft: &mut Draft<'_>, record: &Record, sequence: u64) {
        match record {
            Record::Change(change) => self.number_change(draft, change, sequence),
            other => self.number_in(draft, other.transaction(), sequence),
        }
    }

    fn number_in(
        &mut self,
        draft: &mut Draft<'_>,
        transaction: Option<&Transaction>,
        sequence: u64,
    ) {
        let transaction = transaction.filter(|_| self.layout.transaction_headers);
        self.last_is_numbered = transaction.is_some();
        transaction.into_iter().for_each(|transaction| number(draft, transaction, sequence));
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
            Record::Message(message) => {
                let mut draft =
                    self.layout.passing.write(message, self.layout.topic.as_deref(), outbox)?;
                self.number(&mut draft, record, earlier + 1);
                Ok(())
            }
            Record::Bad(bad) if bad.is_about_the_data() => Err(bad.reason.clone()),
            Record::Bad(bad) => Err(bad.reason.clone().context(record)),
        }
    }

    fn dead_letter(
        &mut self,
        record: &Record,
        values: &Values,
        reason: &Rejection,
        earlier: u64,
        outbox: &mut Outbox,
    ) {
        let plan = match record {
            Record::Change(change) => self.plan(&change.table).ok(),
            _ => None,
        };
        let plan = plan.map(|(layout, plan)| (layout, &*plan));
        let DeadLetter { key, values } = DeadLetter::new(record, values, plan, reason);
        for (sequence, value) in (earlier + 1..).zip(values) {
            let mut draft = outbox.begin(&self.layout.dead_letter_topic, now_micros() / 1000);
            draft.field(Some(key.as_bytes()));
            draft.field(Some(value.as_bytes()));
            self.number(&mut draft, record, sequence);
        }
    }

    fn end_transaction(&mut self, count: u64, outbox: &mut Outbox) {
        if let Some(mut draft) = outbox.amend_last().filter(|_| self.last_is_numbered) {
            draft.header_with("waybill.count", |out| out.int(count));
        }
    }
}
