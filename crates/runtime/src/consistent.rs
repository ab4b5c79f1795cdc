//! The Kafka source with `consistent`: another pipeline's records, as transactions of row changes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::value::RawValue;
use waybill_config::ConsistentSettings;
use waybill_core::{
    Batch, Diagnostic, Error, Flow, Header, Lease, MessageRef, Result, Resume, Source, Stop, Table,
    Transaction,
};
use waybill_decode::{RowContext, RowDecoder};
use waybill_kafka::order::{
    OrderedReader, OrderedRecord, ReadPosition, Step, Upstream, is_numbered_by,
};

/// A catch-up is committed in pieces of this size, since it may hold the whole of every table.
const CATCH_UP_PIECE_BYTES: usize = 64 << 20;
/// How long one read waits for a record that is on its way.
const MAX_WAIT: Duration = Duration::from_millis(40);

pub struct ConsistentSource {
    settings: ConsistentSettings,
    stop: Stop,
    session: Option<Session>,
    /// Where `start: end` first began, for a retry that comes before any checkpoint.
    start: Option<ReadPosition>,
}

struct Session {
    reader: OrderedReader,
    decoder: RowDecoder,
    transaction: Option<Arc<Transaction>>,
    /// The bytes since the last commit.
    bytes: usize,
    /// The last boundary was not committed, since a catch-up goes on.
    uncommitted: Option<ReadPosition>,
}

impl ConsistentSource {
    pub fn new(settings: ConsistentSettings) -> Self {
        Self { settings, stop: Stop::default(), session: None, start: None }
    }

    /// The inner error says why the other pipeline cannot be read yet.
    fn upstream(settings: &ConsistentSettings, stop: &Stop) -> Result<Result<Upstream>> {
        Upstream::read(&settings.reader.client, &settings.reader.pipeline, stop)
    }

    /// The present shapes of the tables, if the other pipeline has run.
    pub fn preflight(
        settings: &ConsistentSettings,
        stop: &Stop,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Result<Option<Vec<Arc<Table>>>> {
        let upstream = match Self::upstream(settings, stop)? {
            Ok(upstream) => upstream,
            Err(error) => {
                diagnostics.push(error.diagnostic.into_warning());
                return Ok(None);
            }
        };
        let mut decoder = RowDecoder::default();
        for (name, value) in &upstream.state.entries {
            decoder.describe(name, value)?;
        }
        diagnostics.extend(upstream.check_topics(&settings.reader)?);
        Ok(Some(decoder.tables(&settings.reader.topics)))
    }

    /// How many of the other pipeline's records come after `position`, if that is known.
    pub fn lag(
        settings: &ConsistentSettings,
        position: Option<&RawValue>,
        stop: &Stop,
    ) -> Result<Option<u64>> {
        let parse = |json| ReadPosition::parse(json, &settings.reader.pipeline);
        let order = position.map(parse).transpose()?.map_or(0, |position| position.order);
        Ok(Self::upstream(settings, stop)?.ok().map(|upstream| upstream.records_after(order)))
    }
}

impl Source for ConsistentSource {
    fn lease(&mut self, stop: &Stop) -> Result<Lease> {
        self.stop = stop.clone();
        Ok(Lease::NotOffered)
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        let settings = &self.settings.reader;
        let position = match resume {
            Resume::From(json) => Some(ReadPosition::parse(json, &settings.pipeline)?),
            Resume::Fresh | Resume::Untracked => self.start.clone(),
        };
        let upstream = Upstream::wait_for(settings, &self.stop)?;
        let mut reader = OrderedReader::open(settings, upstream, position, &self.stop)?;
        let mut uncommitted = None;
        if settings.starts_at_end && !matches!(resume, Resume::From(_)) {
            uncommitted = Some(self.start.get_or_insert_with(|| reader.position()).clone());
        }
        tracing::info!("reading the transactions of pipeline `{}`", settings.pipeline);
        let decoder = RowDecoder::new(self.settings.registry.clone());
        self.session = Some(Session { reader, decoder, transaction: None, bytes: 0, uncommitted });
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        let session =
            self.session.as_mut().ok_or_else(|| Error::retry("the source is not open"))?;
        if session.transaction.is_none() {
            // The place of `start: end` is stored before any record follows it.
            session.commit(batch)?;
        }
        let mut waiting_since = None;
        while !batch.is_full() {
            for (name, value) in std::mem::take(&mut session.reader.state_entries) {
                session.decoder.describe(&name, &value)?;
            }
            match session.reader.step() {
                Step::Record(record) => session.add(record, &self.settings, batch)?,
                Step::Boundary { .. } => {
                    session.uncommitted = Some(session.reader.position());
                    if !session.reader.is_catching_up() || session.bytes > CATCH_UP_PIECE_BYTES {
                        session.commit(batch)?;
                    }
                }
                Step::Idle => {
                    session.commit(batch)?;
                    if session.reader.is_finished() {
                        return Ok(Flow::Finished);
                    } else if !batch.entries.is_empty() || waiting_since.is_some() {
                        return Ok(Flow::Live);
                    }
                    waiting_since = Some(Instant::now());
                    session.reader.fetch()?;
                }
                Step::Blocked
                    if waiting_since.get_or_insert_with(Instant::now).elapsed() > MAX_WAIT =>
                {
                    break;
                }
                Step::Blocked => session.reader.fetch()?,
            }
        }
        Ok(Flow::Backlog)
    }

    fn close(&mut self) {
        self.session = None;
    }
}

impl Session {
    fn add(
        &mut self,
        record: OrderedRecord,
        settings: &ConsistentSettings,
        batch: &mut Batch,
    ) -> Result<()> {
        self.uncommitted = None;
        let Some(message) = record.buffer.messages().next() else { return Ok(()) };
        if self.decoder.is_own_topic(message.topic)
            && !settings.reader.topics.contains(message.topic)
        {
            return Ok(());
        }
        if record.order.is_none()
            && message
                .header(Header::ORDER)
                .is_some_and(|it| is_numbered_by(it, &settings.own_name))
        {
            let topic = message.topic;
            return Err(Error::stop(format!(
                "the sink writes to `{topic}`, which the source reads"
            ))
            .fix("choose other topics for the sink"));
        }
        self.bytes += record.buffer.capacity();
        let transaction = self.transaction.get_or_insert_with(|| begin(&record, &message));
        let context = RowContext {
            transaction: transaction.clone(),
            offset: record.offset as u64,
            order: record.order,
            is_catch_up: record.is_catch_up,
        };
        self.decoder.decode(record.buffer, context, batch)
    }

    /// Commits at the last boundary, unless a record has followed it.
    fn commit(&mut self, batch: &mut Batch) -> Result<()> {
        let Some(position) = self.uncommitted.take() else { return Ok(()) };
        self.decoder.end_transaction(batch)?;
        (self.transaction, self.bytes) = (None, 0);
        batch.commit(Arc::new(position));
        Ok(())
    }
}

/// The transaction that begins with `record`. A catch-up, a snapshot or a repair is named after the
/// place of its first record.
fn begin(record: &OrderedRecord, message: &MessageRef<'_>) -> Arc<Transaction> {
    let id = match record.transaction.as_deref().filter(|_| !record.is_catch_up) {
        Some(id) => id.into(),
        None => {
            format!("{}:{}:{}", message.topic, message.partition.unwrap_or_default(), record.offset)
        }
    };
    Arc::new(Transaction {
        label: Some(String::clone(&id)),
        id,
        log_position: record.order.unwrap_or_default(),
        time: message.timestamp_millis.saturating_mul(1000),
        ..Transaction::default()
    })
}
