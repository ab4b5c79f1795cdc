//! Comparing a pipeline's topics with its tables.
//!
//! Writes go on meanwhile, so there is no one moment at which tables and topics can be read. But
//! the tables are read between two moments of the topics: their ends beforehand, and their ends
//! once the pipeline has caught up afterwards. A row is right if its key had that value in the
//! topic at any time in between.

mod comparison;
mod row;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use waybill_config::Pipeline;
use waybill_core::{
    Batch, Change, Diagnostic, Encoder, Entry, Error, Flow, MessageBuffer, OldRow, ReadProgress,
    Record, Result, Resume, Stop, Table,
};
use waybill_format::avro::AvroToJson;
use waybill_format::{EncodingConfig, RecordEncoder};
use waybill_kafka::{KafkaSink, Tail};
use waybill_schema_registry::InMemoryRegistry;

use self::comparison::{Comparison, Seen};
use self::row::RowReader;
use crate::checkpoint::{self, Endpoints};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A pipeline gives up its lease for a moment whenever it recovers, so it counts as stopped only
/// after this many polls in a row without one.
const MAX_POLLS_WITHOUT_LEASE: u32 = 10;
/// After this many polls the user is told what the command is waiting for.
const SILENT_POLLS: u64 = 10;

/// The comparison of one pipeline.
pub struct Verifier<'a> {
    pub pipeline: &'a Pipeline,
    pub endpoints: Endpoints,
    /// The result of [`encoding_of`].
    pub config: EncodingConfig,
    pub stop: &'a Stop,
}

/// The counts of a finished comparison.
pub struct Summary {
    pub tables: usize,
    pub rows: u64,
    /// The number of keys that are missing, extra or different.
    pub differences: u64,
}

impl Verifier<'_> {
    /// Compares those of `tables` that can be compared, and calls `on_difference` with a line of
    /// text for each key that differs.
    pub fn run(
        &self,
        tables: Vec<Arc<Table>>,
        on_progress: &mut dyn FnMut(&ReadProgress),
        on_difference: &mut dyn FnMut(String) -> Result<()>,
    ) -> Result<Summary> {
        let (tables, topics) = comparable(&self.config, tables)?;
        let client = self.endpoints.kafka.client.clone();
        let tail = Tail { client, topics, from_beginning: true, until_caught_up: true };
        let earlier_ends = tail.end_offsets()?;
        let mut comparison = Comparison::default();
        let rows = self.read_tables(&tables, &mut comparison, on_progress)?;
        self.wait_until_caught_up()?;
        self.read_topics(tail, &earlier_ends, &mut comparison)?;

        let columns = tables.iter().flat_map(|table| &table.columns);
        let names = columns.flat_map(|column| row::names_of(&column.name)).collect();
        let mut summary = Summary { tables: tables.len(), rows, differences: 0 };
        let mut shared_keys = 0;
        comparison.finish(&mut |difference| {
            if difference.is_shared {
                shared_keys += 1;
                return Ok(());
            }
            summary.differences += 1;
            on_difference(difference.describe(&names))
        })?;
        if shared_keys > 0 {
            tracing::warn!("{shared_keys} key(s) are not compared: each is that of several rows");
        }
        Ok(summary)
    }

    /// Encodes each row as the pipeline would, and returns the number of rows.
    fn read_tables(
        &self,
        tables: &[Arc<Table>],
        comparison: &mut Comparison,
        on_progress: &mut dyn FnMut(&ReadProgress),
    ) -> Result<u64> {
        let registry = Arc::new(InMemoryRegistry::default());
        let mut config = self.config.clone();
        config.registration.registry = Some(registry.clone());
        let mut reader =
            RowReader { format: config.format, avro_to_json: AvroToJson::new(Some(registry)) };
        let mut encoder = RecordEncoder::new(config, tables);
        let ids = tables.iter().map(|table| table.id).collect();
        let mut source = self.endpoints.database.narrowed_to(ids).scan();
        let mut batch = Batch::default();
        // The scan has no checkpoint, so its tables lack the former names of excluded columns.
        let mut with_former_names = HashMap::<u64, Arc<Table>>::new();
        let mut count = 0;
        source.lease(self.stop)?;
        source.open(Resume::Untracked)?;
        loop {
            batch.clear();
            let flow = source.read(&mut batch)?;
            if let Some(progress) = &batch.progress {
                on_progress(progress);
            }
            let mut buffer = MessageBuffer::default();
            for entry in &mut batch.entries {
                match entry {
                    Entry::Record(record) => {
                        if let Record::Change(Change { table, .. }) = record {
                            let add_names = || {
                                self.config.withheld.with_former_names(Table::clone(table)).into()
                            };
                            *table =
                                with_former_names.entry(table.id).or_insert_with(add_names).clone();
                        }
                        encoder
                            .encode(record, &batch.values, 0, &mut buffer)
                            .map_err(|error| error.context(record))?;
                    }
                    Entry::Commit(position) => position.clone().confirm(),
                }
            }
            for message in buffer.messages() {
                count += 1;
                let headers: Vec<_> = message.headers().collect();
                if let Some(row) =
                    reader.read(message.topic, [message.key, message.value], &headers)?
                {
                    comparison.add(Seen::InTable, &row)?;
                }
            }
            if flow == Flow::Finished {
                source.close();
                return Ok(count);
            }
        }
    }

    fn wait_until_caught_up(&self) -> Result<()> {
        let Endpoints { source, database, kafka } = &self.endpoints;
        let sink = KafkaSink::new(kafka.clone());
        let is_reached = database.catch_up_target(self.stop)?;
        let mut polls_without_lease = 0;
        let mut has_requests = true;
        for poll in 0_u64.. {
            // One commit moves a request into the checkpoint, so the requests are read first.
            has_requests = has_requests && sink.has_snapshot_requests(self.stop)?;
            let stored = checkpoint::read(self.pipeline, *source, self.stop)?;
            if !has_requests && stored.is_some_and(|stored| is_reached(&stored.position)) {
                break;
            }
            let is_running = database.status(None, self.stop)?.is_running;
            polls_without_lease = if is_running { 0 } else { polls_without_lease + 1 };
            if polls_without_lease > MAX_POLLS_WITHOUT_LEASE {
                tracing::warn!(
                    "the pipeline is not running, so changes since it stopped show as differences"
                );
                break;
            }
            if poll == SILENT_POLLS {
                tracing::info!("waiting for the pipeline to catch up");
            }
            self.stop.sleep(POLL_INTERVAL)?;
        }
        Ok(())
    }

    /// `earlier_ends` are the partitions' end offsets from before the tables were read.
    fn read_topics(
        &self,
        mut tail: Tail,
        earlier_ends: &HashMap<(String, i32), i64>,
        comparison: &mut Comparison,
    ) -> Result<()> {
        let existing: HashSet<String> =
            tail.end_offsets()?.into_keys().map(|(topic, _)| topic).collect();
        if existing.is_empty() {
            return Ok(());
        }
        tail.topics = existing.into_iter().collect();
        let avro_to_json = AvroToJson::new(self.config.registration.registry.clone());
        let mut reader = RowReader { format: self.config.format, avro_to_json };
        tail.run(self.stop, |record| {
            let Some(record) = record else { return Ok(()) };
            let earlier_end = earlier_ends.get(&(record.topic.into(), record.partition));
            let seen = if earlier_end.is_some_and(|&end| record.offset < end) {
                Seen::Earlier
            } else {
                Seen::Meanwhile
            };
            match reader.read(record.topic, [record.key, record.value], &record.headers)? {
                Some(row) => comparison.add(seen, &row),
                None => Ok(()),
            }
        })
    }
}

/// The settings of the first Kafka sink whose records are the rows as they are. Call it after the
/// preflight, which completes them.
pub fn encoding_of(pipeline: &Pipeline) -> Result<EncodingConfig, Diagnostic> {
    let mut encoders = pipeline.outputs.iter().map(|output| &output.encoder);
    let plain = encoders.find(|it| {
        it.takes_rows && it.is_for_kafka && it.script.is_none() && !it.config.format.is_audit()
    });
    plain.map(|encoder| encoder.config.clone()).ok_or_else(|| {
        Diagnostic::error(
            "topics cannot be compared with tables through a script, a function or an audit format",
        )
    })
}

/// The tables whose rows can be found in their topics by key, and those topics.
fn comparable(
    config: &EncodingConfig,
    mut tables: Vec<Arc<Table>>,
) -> Result<(Vec<Arc<Table>>, Vec<String>)> {
    let topic_of = |table: &Arc<Table>| config.topics(std::slice::from_ref(table)).concat();
    let mut users = HashMap::<_, usize>::new();
    for table in &tables {
        *users.entry(topic_of(table)).or_default() += 1;
    }
    tables.retain(|table| {
        let reason = if !config.has_key(table) {
            "it has no key"
        } else if table.old_row == OldRow::Never {
            "only its inserts are captured"
        } else if users[&topic_of(table)] > 1 {
            "it shares its topic"
        } else {
            return true;
        };
        tracing::warn!("`{table}` is not compared: {reason}");
        false
    });
    let topics = config.topics(&tables);
    if tables.is_empty() {
        Err(Error::stop("no table can be compared"))
    } else {
        Ok((tables, topics))
    }
}
