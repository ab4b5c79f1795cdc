//! Gathering the two sides of one comparison: some tables' rows, and one sink's records.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use waybill_core::{
    Batch, Encoder, KeyWatch, MessageBuffer, Record, Recovery, Result, Stop, Table,
};
use waybill_database::backfill::row_hash;
use waybill_format::replay::{Images, RecordCodec, StoredRecord};
use waybill_kafka::{Extent, TailRecord, TopicScanner};
use waybill_schema_registry::InMemoryRegistry;

use super::MirroredOutput;
use super::dead_letter_keys::DeadLetterKeys;
use super::digest::{self, Column, Entry, NULL, Owner, Seen};
use super::history::History;
use super::offset_set::locator;
use super::spill::Spill;

/// Bounds the column names that are remembered, in case a stranger's records have ever new ones.
const MAX_NAMES: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Nothing may be changed, so no schema is registered.
    Verify,
    Repair,
}

pub struct Comparison {
    encoder: Box<dyn Encoder>,
    /// Reads what `encoder` writes.
    row_codec: Box<dyn RecordCodec>,
    pub(super) record_codec: Box<dyn RecordCodec>,
    topics: BTreeMap<String, TopicState>,
    /// The values of the origin header that name a compared table.
    origins: HashSet<String>,
    /// The added fields that describe a change, and so differ between a row and its record.
    metadata_fields: Vec<String>,
    /// The partitions as they were before the tables were read.
    pub earlier: Vec<Extent>,
    /// The partitions as they were read.
    pub(super) extents: Vec<Extent>,
    spill: Spill,
    /// The name of each column, by its digest.
    pub names: HashMap<u64, String>,

    /// The rows that the sink cannot encode, whose keys are therefore unknown.
    pub bad_rows: u64,
    /// The messages that a script wrote with no key.
    pub unkeyed_messages: u64,
    /// If present, only the rows that have these dead letters are compared.
    pub(super) dead_letters: Option<DeadLetterKeys>,
}

#[derive(Default)]
struct TopicState {
    /// The topic has a compared table's generated name.
    is_owned: bool,
    /// A compared table's records have no keys.
    has_keyless_table: bool,
    /// The digests of the names of the keyless tables' columns.
    columns: HashSet<u64>,
    /// Why the records with no key cannot be counted.
    uncountable: Option<&'static str>,
}

impl Comparison {
    /// Notes where the topics of `tables` end. Call it before the tables are read.
    pub fn begin(
        output: &MirroredOutput,
        tables: &[Arc<Table>],
        purpose: Purpose,
        scanner: &TopicScanner,
    ) -> Result<Self> {
        let mut config = output.config.clone();
        if purpose == Purpose::Verify && config.registration.registry.is_some() {
            config.registration.registry = Some(Arc::new(InMemoryRegistry::default()));
        }
        let mut topics = BTreeMap::<_, TopicState>::new();
        for table in tables {
            for name in output.topics_of(table) {
                let topic = topics.entry(name).or_default();
                topic.is_owned |= config.owns_topic(table);
                topic.has_keyless_table |= !output.has_keys(table) && !output.is_scripted();
            }
        }
        let earlier = scanner.extents(&Vec::from_iter(topics.keys().cloned()))?;
        for extent in earlier.iter().filter(|extent| extent.is_cut) {
            topics.entry(extent.topic.clone()).or_default().uncountable =
                Some("retention has cut its topic");
        }
        Ok(Self {
            row_codec: output.codec(&config),
            record_codec: output.codec(&output.config),
            origins: tables.iter().map(|table| config.origin(table)).collect(),
            metadata_fields: config.metadata_fields(),
            encoder: output.encoder(config, tables),
            topics,
            earlier,
            extents: Vec::new(),
            spill: Spill::default(),
            names: HashMap::new(),
            bad_rows: 0,
            unkeyed_messages: 0,
            dead_letters: None,
        })
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.topics.contains_key(topic)
    }

    /// Why the topic's records that have no key cannot be compared, if they cannot.
    pub fn why_uncountable(&self, topic: &str) -> Option<&'static str> {
        self.topics.get(topic).filter(|topic| topic.has_keyless_table)?.uncountable
    }

    /// Adds the rows of a compared table.
    pub fn add_rows(&mut self, batch: &Batch) -> Result<()> {
        self.add_batch(batch, Seen::InTable)
    }

    /// Adds the rows of a table that shares a topic, so that its keys do not count as extra.
    pub(super) fn add_other_rows(&mut self, batch: &Batch) -> Result<()> {
        self.add_batch(batch, Seen::InOtherTable)
    }

    fn add_batch(&mut self, batch: &Batch, seen: Seen) -> Result<()> {
        let mut buffer = MessageBuffer::default();
        for entry in &batch.entries {
            let waybill_core::Entry::Record(record) = entry else { continue };

            let Record::Change(change) = record else {
                self.bad_rows += 1;
                continue;
            };
            if let Some(keys) = &mut self.dead_letters
                && !keys.has_row(change, &batch.values)?
            {
                continue;
            }
            buffer.rewind(Default::default());
            match self.encoder.encode(record, &batch.values, 0, &mut buffer) {
                Ok(()) => {}
                Err(error) if error.recovery() == Recovery::RejectRecord => {
                    self.bad_rows += 1;
                    continue;
                }
                Err(error) => return Err(error),
            }
            let hash = change.after.map_or(0, |row| row_hash(&change.table, batch.values.row(row)));
            for message in buffer.messages() {
                let headers = Vec::from_iter(message.headers());
                let record = StoredRecord {
                    topic: message.topic,
                    partition: message.partition,
                    key: message.key,
                    value: message.value,
                    headers: &headers,
                };
                let images = self.row_codec.read(&record)?;
                self.add(&record, images, seen, Owner::Own, hash)?;
            }
        }
        Ok(())
    }

    /// Adds the topics' records. Call it once the pipeline has delivered all that the tables held
    /// when they were read.
    pub fn add_topics(&mut self, scanner: &TopicScanner, stop: &Stop) -> Result<()> {
        let extents = scanner.extents(&Vec::from_iter(self.topics.keys().cloned()))?;
        let earlier_end = |extent: &Extent| {
            let mut earlier = self.earlier.iter();
            let same =
                earlier.find(|it| (&it.topic, it.partition) == (&extent.topic, extent.partition));
            same.map_or(0, |earlier| earlier.offsets.end)
        };
        let earlier_ends = Vec::from_iter(extents.iter().map(earlier_end));
        scanner.read(&extents, stop, &mut |extent, record| {
            let seen =
                if record.offset < earlier_ends[extent] { Seen::Earlier } else { Seen::Meanwhile };
            let owner = self.owner_of(record);
            let stored = stored(record);
            let images = self.record_codec.read(&stored)?;
            self.add(&stored, images, seen, owner, locator(extent, record.offset))
        })?;
        self.extents = extents;
        Ok(())
    }

    fn owner_of(&self, record: &TailRecord<'_>) -> Owner {
        match record.headers.iter().rfind(|(name, _)| *name == "waybill.origin") {
            Some((_, origin)) => {
                let origin = origin.and_then(|origin| str::from_utf8(origin).ok());
                if origin.is_some_and(|origin| self.origins.contains(origin)) {
                    Owner::Own
                } else {
                    Owner::Foreign
                }
            }
            None if self.topics.get(record.topic).is_some_and(|topic| topic.is_owned) => Owner::Own,
            None => Owner::Unmarked,
        }
    }

    fn add(
        &mut self,
        record: &StoredRecord<'_>,
        images: Images<'_>,
        seen: Seen,
        owner: Owner,
        locator: u64,
    ) -> Result<()> {
        // A script's exception datastore is not among the topics.
        let Some(topic) = self.topics.get_mut(record.topic) else {
            self.bad_rows += 1;
            return Ok(());
        };
        let mut note_name = |digest, name: &str| {
            if seen == Seen::InTable && self.names.len() < MAX_NAMES {
                self.names.entry(digest).or_insert_with(|| name.into());
            }
        };
        let mut columns_of = |json: &[u8]| {
            digest::columns(json, &images.unchanged, &self.metadata_fields, &mut note_name)
        };
        let mut entry = Entry {
            seen,
            owner,
            is_keyless: images.key.is_none(),
            key: Vec::new(),
            raw_key: KeyWatch::hash(record.topic, record.key.unwrap_or_default()),
            locator,
            columns: None,
        };
        if let Some(key) = &images.key {
            entry.key = [record.topic.as_bytes(), b" ", key].concat();
            entry.columns = images.after.as_deref().map(columns_of);
            return self.spill.add(&entry);
        }
        if !topic.has_keyless_table || owner == Owner::Foreign {
            self.unkeyed_messages += u64::from(seen == Seen::InTable);
            return Ok(());
        }
        if record.headers.iter().any(|(name, _)| *name == "waybill.repeat") {
            topic.uncountable = Some("its topic holds rows that were sent twice");
        } else if images.is_truncate {
            topic.uncountable = Some("its topic holds a truncate");
        } else if images.is_before_unknown {
            topic.uncountable =
                Some("its format does not give the old rows of updates and deletes");
        }
        for (image, is_added) in [(&images.before, false), (&images.after, true)] {
            let Some(image) = image else { continue };
            let row = topic.digest_of_row(columns_of(image), seen);
            entry.key =
                format!("{} (a row with no key, whose digest is {row:016x})", record.topic).into();
            entry.columns = is_added.then(Vec::new);
            self.spill.add(&entry)?;
        }
        Ok(())
    }

    /// Calls `visit` with each key, as its topic and its JSON, and that key's history.
    pub fn for_each_key(
        &mut self,
        stop: &Stop,
        mut visit: impl FnMut(&Self, &str, &[u8], &History) -> Result<()>,
    ) -> Result<()> {
        std::mem::take(&mut self.spill).finish(stop, &mut |key, history| {
            let (topic, key) =
                key.split_at(key.iter().position(|&byte| byte == b' ').unwrap_or_default());
            let topic = str::from_utf8(topic).unwrap_or_default();
            if history.is_keyless() && self.why_uncountable(topic).is_some() {
                return Ok(());
            }
            visit(self, topic, key.trim_ascii_start(), history)
        })
    }
}

impl TopicState {
    /// A digest that is the same for a row that was sent before a column was added or dropped.
    fn digest_of_row(&mut self, mut columns: Vec<Column>, seen: Seen) -> u64 {
        if seen == Seen::InTable {
            self.columns.extend(columns.iter().map(|[name, _]| name));
        }
        columns.retain(|[name, value]| *value != NULL && self.columns.contains(name));
        digest::digest(columns)
    }
}

pub(super) fn stored<'a>(record: &'a TailRecord<'a>) -> StoredRecord<'a> {
    StoredRecord {
        topic: record.topic,
        partition: Some(record.partition),
        key: record.key,
        value: record.value,
        headers: &record.headers,
    }
}
