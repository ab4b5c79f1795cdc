//! Turns the records of another pipeline back into row changes, by the shapes that it has stored.

mod renames;
mod table;
#[cfg(test)]
mod tests;
mod text;
mod value;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use waybill_core::{
    Batch, Change, Descriptions, Diagnostic, Error, Extensions, Header, Message, MessageBuffer,
    MessageRef, Op, Record, RecordLocation, Recovery, Registry, Result, Routing, RowRef,
    SnapshotMark, Superseded, Table, Transaction, Unit, Values,
};
use waybill_format::avro::AvroToJson;
use waybill_format::shape::{RowKind, Shape};

use self::renames::add_names;
use self::table::TableDecoder;

/// What the reader knows of a record.
#[derive(Clone)]
pub struct RowContext {
    pub transaction: Arc<Transaction>,
    pub offset: u64,
    /// The record's number in its pipeline, if it has one.
    pub order: Option<u64>,
    pub is_catch_up: bool,
}

#[derive(Default)]
pub struct RowDecoder {
    shapes: HashMap<Vec<u8>, Arc<TableDecoder>>,
    /// The ids of the shapes of each topic, oldest first.
    by_topic: HashMap<String, Vec<Vec<u8>>>,
    /// The id of each table's present shape.
    present: BTreeMap<String, Vec<u8>>,
    own_topics: HashSet<String>,
    /// The ids of the shapes of each sink and table id.
    by_table: HashMap<(usize, u64), Vec<Vec<u8>>>,
    /// The shape of each table's last row, by table id.
    last_shapes: HashMap<u64, Arc<TableDecoder>>,
    avro: AvroToJson,
    /// A delete or an old row, which the next record may repeat or complete.
    previous: Option<Previous>,
    topic: Arc<str>,
    /// The number of changes in the open transaction.
    count: u64,
}

struct Previous {
    buffer: MessageBuffer,
    context: RowContext,
    shape: Arc<TableDecoder>,
    /// It is an old row, and has not been added to a batch.
    is_pending: bool,
}

impl RowDecoder {
    pub fn new(registry: Option<Arc<dyn Registry>>) -> Self {
        Self { avro: AvroToJson::new(registry), ..Self::default() }
    }

    /// Takes note of one of the pipeline's state entries. An empty value deletes it.
    pub fn describe(&mut self, name: &str, value: &[u8]) -> Result<()> {
        if let Some(id) = name.strip_prefix(Descriptions::SHAPE)
            && !self.shapes.contains_key(id.as_bytes())
        {
            let is_sound = |it: &Shape| it.key.iter().all(|&(_, index)| index < it.columns.len());
            let shape = serde_json::from_slice(value).ok().filter(is_sound).ok_or_else(|| {
                Error::stop(format!("the checkpoint topic's entry `{name}` cannot be read"))
                    .fix("use the release of waybill that wrote it, or a later one")
            })?;
            self.by_topic.entry(shape.topic.clone()).or_default().push(id.into());
            self.add_shape(id.into(), shape);
        } else if name.starts_with(Descriptions::PRESENT_SHAPE) {
            self.present.insert(name.into(), value.into());
        } else if let Some(topic) = name.strip_prefix(Descriptions::OWN_TOPIC) {
            self.own_topics.insert(topic.into());
        }
        Ok(())
    }

    /// Adds a shape, so that a rule which hides a column follows it through renames. Shapes come in
    /// no order, so each learns the names of the others.
    fn add_shape(&mut self, id: Vec<u8>, shape: Shape) {
        let ids = self.by_table.entry((shape.sink, shape.table_id)).or_default();
        let mut former_names = Vec::new();
        for id in &*ids {
            let Some(other) = self.shapes.get_mut(id) else { continue };
            add_names(&mut former_names, &shape, &other.shape);
            let mut names = other.table.former_names.clone();
            add_names(&mut names, &other.shape, &shape);
            if names != other.table.former_names {
                *other = TableDecoder::new(other.shape.clone(), names).into();
            }
        }
        ids.push(id.clone());
        self.shapes.insert(id, TableDecoder::new(shape, former_names).into());
    }

    /// The present shapes of the tables in `topics`, or in any topic if there are none.
    pub fn tables(&self, topics: &HashSet<String>) -> Vec<Arc<Table>> {
        let present = self.present.values().filter_map(|id| self.shapes.get(id));
        let chosen = present.filter(|it| topics.is_empty() || topics.contains(&it.shape.topic));
        let by_id = BTreeMap::from_iter(chosen.map(|it| (it.table.id, it.table.clone())));
        by_id.into_values().collect()
    }

    /// Whether the topic holds dead letters, heartbeats or transaction records.
    pub fn is_own_topic(&self, topic: &str) -> bool {
        self.own_topics.contains(topic)
    }

    /// Appends the record in `buffer` to `batch`: as a change if it is a row, and else as a message.
    pub fn decode(
        &mut self,
        buffer: MessageBuffer,
        context: RowContext,
        batch: &mut Batch,
    ) -> Result<()> {
        let Some(record) = buffer.messages().next() else { return Ok(()) };
        let header = record.header(Header::ROW).and_then(RowKind::parse);
        let kind = header.map(|(kind, _)| kind);
        let shape = match header.and_then(|(_, id)| self.shapes.get(id)) {
            Some(shape) => Some(shape.clone()),
            None if kind.is_some()
                || context.order.is_none()
                || record.header(Header::REPAIR).is_some() =>
            {
                self.likely_shape(&record)
            }
            None => None,
        };
        let follows = |it: &Previous| {
            it.context.order.map(|order| order + 1) == context.order
                && shape.as_ref().is_some_and(|shape| Arc::ptr_eq(shape, &it.shape))
        };
        if let Some(previous) = self.previous.as_mut().filter(|it| follows(it))
            && record.value.is_none()
            && previous.buffer.messages().any(|it| it.value.is_some() && it.key == record.key)
            && record.key.is_some()
        {
            // This is the tombstone after a delete's record.
            previous.context.order = context.order;
            return Ok(());
        }
        // In a catch-up, the delete that freed the new key may be gone, so a pair stays apart unless
        // the new row needs the old one's values.
        let may_join = kind == Some(RowKind::New)
            && (!context.is_catch_up || record.header("waybill.unchanged").is_some());
        let old = self.previous.take_if(|it| it.is_pending && may_join && follows(it));
        self.end_pair(batch)?;
        let Some(shape) = shape else {
            batch.push(self.message(&record, &context));
            return Ok(());
        };
        self.check_one_sink(&shape)?;
        let is_pending = kind == Some(RowKind::Old);
        if !is_pending {
            let old = old.as_ref().and_then(|old| old.buffer.messages().next());
            self.push_change(&shape, &record, kind, old.as_ref(), &context, batch)?;
        }
        if is_pending || kind == Some(RowKind::Delete) {
            self.previous = Some(Previous { buffer, context, shape, is_pending });
        }
        Ok(())
    }

    /// Call this before each commit.
    pub fn end_transaction(&mut self, batch: &mut Batch) -> Result<()> {
        self.end_pair(batch)?;
        self.count = 0;
        Ok(())
    }

    /// An old row that no new one follows is a delete.
    fn end_pair(&mut self, batch: &mut Batch) -> Result<()> {
        let Some(Previous { buffer, context, shape, is_pending: true }) = self.previous.take()
        else {
            return Ok(());
        };
        let Some(record) = buffer.messages().next() else { return Ok(()) };
        self.push_change(&shape, &record, Some(RowKind::Delete), None, &context, batch)
    }

    /// For a record that names no known shape, the newest shape of the table that owns its topic, or
    /// that its `waybill.origin` names.
    fn likely_shape(&self, record: &MessageRef<'_>) -> Option<Arc<TableDecoder>> {
        let origin = record.header("waybill.origin").map(String::from_utf8_lossy);
        let origin = origin.as_ref().and_then(|origin| Some(origin.split_once('/')?.1));
        let mut shapes = (self.by_topic.get(record.topic)?.iter())
            .filter_map(|id| self.shapes.get(id))
            .filter(|shape| origin.is_none_or(|origin| origin == shape.table.to_string()));
        let newest = shapes.next_back()?;
        let is_same = |other: &Arc<Table>| {
            other.name == newest.table.name && other.schema == newest.table.schema
        };
        shapes.all(|other| is_same(&other.table)).then(|| newest.clone())
    }

    /// Fails if two sinks send the same table, whose rows would then come twice.
    fn check_one_sink(&mut self, shape: &Arc<TableDecoder>) -> Result<()> {
        let last = self.last_shapes.entry(shape.table.id).or_insert_with(|| shape.clone());
        if Arc::ptr_eq(last, shape) {
            return Ok(());
        }
        let (one, other) = (&std::mem::replace(last, shape.clone()).shape, &shape.shape);
        if one.sink != other.sink && one.topic != other.topic {
            let message =
                format!("`{}` is in both `{}` and `{}`", shape.table, one.topic, other.topic);
            return Err(Error::mismatch(Diagnostic::error(message))
                .fix("list the topics of one sink in the source's `topics`"));
        }
        Ok(())
    }

    fn location(&mut self, record: &MessageRef<'_>, context: &RowContext) -> RecordLocation {
        if *self.topic != *record.topic {
            self.topic = record.topic.into();
        }
        let partition = record.partition.unwrap_or_default();
        let unit = Unit::Kafka { partition, timestamp_millis: Some(record.timestamp_millis) };
        RecordLocation::new(&self.topic, unit, context.offset)
    }

    /// The record's kind, and its old and new rows.
    fn rows(
        &mut self,
        shape: &TableDecoder,
        record: &MessageRef<'_>,
        kind: Option<RowKind>,
        values: &mut Values,
    ) -> Result<(RowKind, [Option<RowRef>; 2])> {
        let json = shape.json(record, &mut self.avro)?;
        let kind = kind.unwrap_or_else(|| shape.infer_kind(&json));
        Ok((kind, shape.rows(&json, kind, values)?))
    }

    fn push_change(
        &mut self,
        shape: &TableDecoder,
        record: &MessageRef<'_>,
        kind: Option<RowKind>,
        old: Option<&MessageRef<'_>>,
        context: &RowContext,
        batch: &mut Batch,
    ) -> Result<()> {
        let location = self.location(record, context);
        let transaction = context.transaction.clone();
        let decoded = self.rows(shape, record, kind, &mut batch.values).and_then(|(kind, rows)| {
            let Some(old) = old else { return Ok((kind, rows)) };
            let (_, [before, _]) = self.rows(shape, old, Some(RowKind::Old), &mut batch.values)?;
            Ok((RowKind::Update, [before, rows[1]]))
        });
        let (kind, [before, after]) = match decoded {
            Ok(decoded) => decoded,
            Err(error) if error.recovery() == Recovery::RejectRecord => {
                batch.push(Record::bad(location, error, &[], Some(transaction)));
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        self.count += 1;
        batch.push(Record::Change(Change {
            table: shape.table.clone(),
            op: match kind {
                RowKind::Insert | RowKind::New => Op::Insert,
                RowKind::Update => Op::Update,
                RowKind::Delete | RowKind::Old => Op::Delete,
                RowKind::Truncate => Op::Truncate,
                RowKind::Read => Op::Read(SnapshotMark::Within),
            },
            ordinal: self.count,
            log_position: context.order.unwrap_or(transaction.log_position),
            transaction,
            log_row: 0,
            before,
            after,
            superseded: Superseded::default(),
            // Any other header may hold a column that this pipeline hides.
            headers: headers(record, context, |_| false),
            location: Some(location),
        }));
        Ok(())
    }

    fn message(&mut self, record: &MessageRef<'_>, context: &RowContext) -> Record {
        let transaction = Some(context.transaction.clone());
        let routing = Some(Routing { topic: String::new(), partition: None, transaction });
        Record::Message(Message {
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            time: record.timestamp_millis.saturating_mul(1000),
            headers: headers(record, context, |name| !Header::is_reserved(name)),
            location: Some(self.location(record, context)),
            extensions: Some(Extensions { routing, ..Extensions::default() }.into()),
        })
    }
}

/// The headers that `is_kept` chooses, and those that say that the record is out of the source's order.
fn headers(
    record: &MessageRef<'_>,
    context: &RowContext,
    is_kept: fn(&str) -> bool,
) -> Vec<Header> {
    let is_passed_on =
        |name| name == Header::REPAIR || (name == Header::CATCH_UP && !context.is_catch_up);
    let kept = record.headers().filter(|&(name, _)| is_kept(name) || is_passed_on(name));
    let kept = kept.map(|(name, value)| Header { key: name.into(), value: value.map(Vec::from) });
    kept.chain(context.is_catch_up.then(|| Header::new(Header::CATCH_UP, "true"))).collect()
}
