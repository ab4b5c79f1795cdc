//! Debezium's transaction topic: a record before each transaction's first change, and one after its
//! last that counts the changes of each table.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use waybill_core::{Change, MessageBuffer, MessageBuilder, Result, Table, Transaction};

use super::converter::OwnTopic;
use super::schema::Schema;
use crate::config::EncodingConfig;
use crate::json::{JsonBuffer, quote, render};

/// A change's number among those of its transaction, and among those of its table there.
#[derive(Debug, Clone, Copy)]
pub struct Order {
    pub total: u64,
    pub of_table: u64,
}

/// Counts the open transaction's changes, and writes its two records.
pub struct TransactionWriter {
    topic: OwnTopic,
    open: Option<Arc<Transaction>>,
    total: u64,
    /// By table id: the number of tables that changed earlier, the table, and its count.
    tables: FxHashMap<u64, (usize, Arc<Table>, u64)>,
}

/// Writes Debezium's id for a transaction: the GTID, or PostgreSQL's id and a position within it.
pub fn write_transaction_id(out: &mut Vec<u8>, transaction: &Transaction, position: u64) {
    match &transaction.label {
        Some(gtid) => out.raw(gtid),
        None => {
            out.int(transaction.number);
            out.push(b':');
            out.int(position);
        }
    }
}

impl TransactionWriter {
    /// `None` if the sink has no transaction topic.
    pub fn new(config: &EncodingConfig) -> Option<Self> {
        let (string, int64) = (|| Schema::of("string"), || Schema::of("int64"));
        let counts = vec![string().required("data_collection"), int64().required("event_count")];
        let fields = vec![
            string().required("status"),
            string().required("id"),
            int64().optional("event_count"),
            Schema::array(Schema::versioned("event.collection", counts))
                .optional("data_collections"),
            int64().required("ts_ms"),
        ];
        let key = ("io.debezium.connector.common.TransactionMetadataKey", "id");
        let value =
            Schema::versioned("io.debezium.connector.common.TransactionMetadataValue", fields);
        let topic = OwnTopic::new(config, config.transaction_topic.as_ref()?, key, value);
        Some(Self { topic, open: None, total: 0, tables: FxHashMap::default() })
    }

    /// Forgets the open transaction, whose messages were committed or dropped.
    pub fn clear(&mut self) {
        self.open = None;
        self.total = 0;
        self.tables.clear();
    }

    /// Writes the record that begins the change's transaction, unless that has been written.
    pub fn begin<'a>(
        &mut self,
        buffer: &'a mut MessageBuffer,
        config: &EncodingConfig,
        change: &Change,
    ) -> Result<Option<MessageBuilder<'a>>> {
        if self.open.is_some() {
            return Ok(None);
        }
        self.open = Some(change.transaction.clone());
        let counts = r#""event_count":null,"data_collections":null"#;
        self.write(buffer, config, &change.transaction, "BEGIN", change.log_position, counts)
            .map(Some)
    }

    /// Counts one change of `table`.
    pub fn count(&mut self, table: &Arc<Table>) -> Order {
        let earlier_tables = self.tables.len();
        let (.., count) =
            self.tables.entry(table.id).or_insert_with(|| (earlier_tables, table.clone(), 0));
        *count += 1;
        self.total += 1;
        Order { total: self.total, of_table: *count }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Takes back the changes of `table` after the first `total`, because they were rejected.
    pub fn rewind(&mut self, table: u64, total: u64) {
        if let Some((.., count)) = self.tables.get_mut(&table) {
            *count -= self.total - total;
        }
        self.total = total;
        if total == 0 {
            self.clear();
        }
    }

    /// Writes the record that ends the open transaction, and returns it with that transaction.
    pub fn end<'a>(
        &mut self,
        buffer: &'a mut MessageBuffer,
        config: &EncodingConfig,
    ) -> Result<Option<(MessageBuilder<'a>, Arc<Transaction>)>> {
        let Some(transaction) = self.open.take() else { return Ok(None) };
        let mut tables = Vec::from_iter(self.tables.values().filter(|(.., count)| *count > 0));
        tables.sort_by_key(|(earlier_tables, ..)| earlier_tables);
        let tables = Vec::from_iter(tables.into_iter().map(|(_, table, count)| {
            format!(r#"{{"data_collection":{},"event_count":{count}}}"#, quote(&table.to_string()))
        }));
        let counts =
            format!(r#""event_count":{},"data_collections":[{}]"#, self.total, tables.join(","));
        self.clear();
        let builder =
            self.write(buffer, config, &transaction, "END", transaction.log_position, &counts)?;
        Ok(Some((builder, transaction)))
    }

    fn write<'a>(
        &self,
        buffer: &'a mut MessageBuffer,
        config: &EncodingConfig,
        transaction: &Transaction,
        status: &str,
        position: u64,
        counts: &str,
    ) -> Result<MessageBuilder<'a>> {
        let id = render(|out| write_transaction_id(out, transaction, position));
        let time = transaction.time.div_euclid(1000);
        let value =
            format!(r#"{{"status":"{status}","id":{},{counts},"ts_ms":{time}}}"#, quote(&id));
        self.topic.write(buffer, config, time, &id, &value)
    }
}
