//! The sink's encoder: a plan for each table shape, dead letters, and transaction headers.

use std::collections::HashSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use waybill_core::calendar::now_micros;
use waybill_core::{
    Change, Encoder, Error, MessageBuffer, MessageBuilder, Record, Rejection, Result, Table,
    Transaction, Values,
};

use crate::EncodingConfig;
use crate::change_encoder::{
    ChangeEncoder, entry_type, has_transaction_headers, write_transaction_headers,
};
use crate::dead_letter::{self, DeadLetter};
use crate::debezium::{HeartbeatWriter, TransactionWriter};
use crate::headers::{HeaderContext, HeaderValue, copy_headers};
use crate::json::JsonBuffer;
use crate::plan::Plan;
use crate::resolver::Strictness;
use crate::topic::TopicClaims;

/// Bounds the set of remembered warnings. Once it is full, new warnings are not logged.
const MAX_WARNINGS: usize = 10_000;

/// Encodes records as messages, following a sink's [`EncodingConfig`].
pub struct RecordEncoder {
    config: EncodingConfig,
    /// The plan for each table's latest shape, by table id.
    plans: FxHashMap<u64, Plan>,
    claims: TopicClaims,
    /// The warnings that have been shown.
    warned: HashSet<String>,
    /// Whether the newest message has transaction headers, and so can take `waybill.count`.
    last_has_transaction_headers: bool,
    scratch: Values,
    heartbeat: Option<HeartbeatWriter>,
    transactions: Option<TransactionWriter>,
    /// How to take the newest change out of `transactions`, should its messages be rejected.
    newest_counted: Option<Counted>,
}

/// A change that produced messages, and that the transaction topic counts.
struct Counted {
    /// How many messages its transaction had before it.
    earlier: u64,
    table: u64,
    /// How many changes had been counted before it.
    total: u64,
}

impl RecordEncoder {
    /// `tables` are the shapes that `config` was checked against. Shapes from the log are compared
    /// with them, so that renaming an excluded column cannot publish it.
    pub fn new(config: EncodingConfig, tables: &[Arc<Table>]) -> Self {
        let mut claims = TopicClaims::new(&config, tables);
        let mut diagnostics = Vec::new();
        let plan = |table: &Arc<Table>| {
            (
                table.id,
                Plan::new(&config, table, Strictness::Current, &mut claims, &mut diagnostics),
            )
        };
        let plans = tables.iter().map(plan).collect();
        let warned = diagnostics.into_iter().map(|diagnostic| diagnostic.message).collect();
        Self {
            heartbeat: HeartbeatWriter::new(&config),
            transactions: TransactionWriter::new(&config),
            config,
            plans,
            claims,
            warned,
            last_has_transaction_headers: false,
            scratch: Values::default(),
            newest_counted: None,
        }
    }

    pub fn config(&self) -> &EncodingConfig {
        &self.config
    }

    /// Returns the plan for this shape of the table, making it if the shape is new.
    fn plan(&mut self, table: &Arc<Table>) -> Result<(&EncodingConfig, &mut Plan)> {
        let previous = match self.plans.entry(table.id) {
            Entry::Occupied(known) if Arc::ptr_eq(&known.get().table, table) => {
                return Ok((&self.config, known.into_mut()));
            }
            other => other,
        };
        let mut diagnostics = Vec::new();
        let plan =
            Plan::new(&self.config, table, Strictness::Logged, &mut self.claims, &mut diagnostics);
        if let Entry::Occupied(previous) = &previous {
            diagnostics.extend(previous.get().check_successor(&plan));
        }
        if let Some(error) = diagnostics.iter().find(|diagnostic| diagnostic.is_error()) {
            return Err(Error::mismatch(error.clone()));
        }
        for warning in diagnostics {
            if self.warned.len() < MAX_WARNINGS && self.warned.insert(warning.message.clone()) {
                tracing::warn!("{warning}");
            }
        }
        self.config.note_table(table);
        Ok((&self.config, previous.insert_entry(plan).into_mut()))
    }

    fn encode_change(
        &mut self,
        change: &Change,
        values: &Values,
        earlier: u64,
        buffer: &mut MessageBuffer,
    ) -> Result<()> {
        let mut scratch = std::mem::take(&mut self.scratch);
        let mut transactions = self.transactions.take();
        let total = transactions.as_ref().map(TransactionWriter::total);
        let encoded = self.plan(&change.table).and_then(|(config, plan)| {
            let (scratch, transactions) = (&mut scratch, transactions.as_mut());
            let mut encoder = ChangeEncoder {
                config,
                plan,
                change,
                buffer,
                sequence: earlier,
                scratch,
                transactions,
            };
            let image = |row: Option<_>| row.map(|row| values.row(row));
            encoder.encode(image(change.before), image(change.after))?;
            Ok(encoder.sequence > earlier)
        });
        (self.scratch, self.transactions) = (scratch, transactions);
        if !matches!(encoded, Ok(false)) {
            self.newest_counted =
                total.map(|total| Counted { earlier, table: change.table.id, total });
        }
        if encoded? {
            self.last_has_transaction_headers = has_transaction_headers(&self.config, change);
        }
        Ok(())
    }

    /// Brings the transaction topic's counts in line with the `earlier` messages that were kept.
    fn settle_counts(&mut self, earlier: u64) {
        let Some(transactions) = &mut self.transactions else { return };
        match self.newest_counted.take() {
            _ if earlier == 0 => transactions.clear(),
            Some(newest) if newest.earlier == earlier => {
                transactions.rewind(newest.table, newest.total)
            }
            _ => {}
        }
    }

    /// The key by which a dead letter would name the change's row.
    pub fn dead_letter_key(&mut self, change: &Change, values: &Values) -> Result<Option<String>> {
        let (config, plan) = self.plan(&change.table)?;
        Ok(dead_letter::row_key(config, plan, change, values).as_deref().map(dead_letter::clip))
    }

    /// For a table of raw records, the fields whose values [`RecordEncoder::write_headers`] needs.
    pub fn header_fields(&mut self, table: &Arc<Table>) -> Result<Vec<String>> {
        let name = |(_, value): &(_, HeaderValue)| {
            if let HeaderValue::Described(name) = value { Some(name.clone()) } else { None }
        };
        Ok(self.plan(table)?.1.headers.headers.iter().filter_map(name).collect())
    }

    /// Adds the source's headers and the sink's to a message that a script wrote.
    pub fn write_headers(
        &mut self,
        builder: &mut MessageBuilder<'_>,
        change: &Change,
        values: &Values,
        context: &HeaderContext<'_>,
    ) -> Result<()> {
        copy_headers(builder, &change.headers);
        let row = change.after.or(change.before).map(|row| values.row(row));
        self.plan(&change.table)?.1.headers.write(
            builder,
            change,
            entry_type(change.op),
            row,
            context,
        );
        Ok(())
    }

    /// Adds the transaction headers, unless they are turned off or the change is a snapshot row.
    pub fn write_transaction_headers(
        &mut self,
        builder: &mut MessageBuilder<'_>,
        change: &Change,
        sequence: u64,
    ) {
        let transaction = if change.op.is_snapshot() { None } else { Some(&*change.transaction) };
        self.number_in_transaction(builder, transaction, sequence);
    }

    /// Adds the transaction headers for a record of any kind, if it is to have them.
    pub fn number(&mut self, builder: &mut MessageBuilder<'_>, record: &Record, sequence: u64) {
        match record {
            Record::Change(change) => self.write_transaction_headers(builder, change, sequence),
            other => self.number_in_transaction(builder, other.transaction(), sequence),
        }
    }

    fn number_in_transaction(
        &mut self,
        builder: &mut MessageBuilder<'_>,
        transaction: Option<&Transaction>,
        sequence: u64,
    ) {
        self.last_has_transaction_headers = false;
        if self.config.transaction_headers
            && let Some(transaction) = transaction
        {
            write_transaction_headers(builder, transaction, sequence);
            self.last_has_transaction_headers = true;
        }
    }
}

impl Encoder for RecordEncoder {
    fn encode(
        &mut self,
        record: &Record,
        values: &Values,
        earlier: u64,
        buffer: &mut MessageBuffer,
    ) -> Result<()> {
        self.settle_counts(earlier);
        match record {
            Record::Change(change) => self.encode_change(change, values, earlier, buffer),
            Record::Message(_) if self.config.target.is_some() => {
                Err(Error::bad_record("it is a message, and a table takes only rows")
                    .fix("list only the tables' topics in the source's `topics`"))
            }
            Record::Message(message) => {
                let mut builder =
                    self.config.messages.write(message, self.config.topic.as_deref(), buffer)?;
                self.number(&mut builder, record, earlier + 1);
                Ok(())
            }
            Record::Bad(bad) if bad.is_data_error() => Err(bad.reason.clone()),
            Record::Bad(bad) => Err(bad.reason.clone().context(record)),
        }
    }

    fn dead_letter(
        &mut self,
        record: &Record,
        values: &Values,
        reason: &Rejection,
        earlier: u64,
        buffer: &mut MessageBuffer,
    ) {
        self.settle_counts(earlier);
        let has_masks = self.config.may_hide_keys() || !self.config.dead_letters_hold_keys;
        let plan = match record {
            Record::Change(change) => self.plan(&change.table).ok(),
            _ => None,
        };
        let plan = plan.map(|(config, plan)| (config, &*plan));
        let DeadLetter { key, values } = DeadLetter::new(record, values, plan, reason, has_masks);
        for (sequence, value) in (earlier + 1..).zip(values) {
            let mut builder = buffer.begin(&self.config.dead_letter_topic, now_micros() / 1000);
            builder.field(Some(key.as_bytes()));
            builder.field(Some(value.as_bytes()));
            self.number(&mut builder, record, sequence);
        }
    }

    fn end_transaction(&mut self, count: u64, buffer: &mut MessageBuffer) -> Result<u64> {
        self.settle_counts(count);
        let mut appended = 0;
        if let Some(transactions) = &mut self.transactions
            && let Some((mut builder, transaction)) = transactions.end(buffer, &self.config)?
        {
            appended = 1;
            self.number_in_transaction(&mut builder, Some(&transaction), count + 1);
        }
        if let Some(mut builder) = buffer.amend_last()
            && self.last_has_transaction_headers
        {
            builder.header_with("waybill.count", |out| out.int(count + appended));
        }
        Ok(appended)
    }

    fn heartbeat(&mut self, buffer: &mut MessageBuffer) -> Result<()> {
        self.heartbeat.as_ref().map_or(Ok(()), |heartbeat| heartbeat.write(buffer, &self.config))
    }
}
