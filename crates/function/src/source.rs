//! A user's source.
//!
//! Messages are acknowledged only after their commit, so a crash between the two makes the source
//! deliver them again. The checkpoint therefore holds a fingerprint of each message that may not
//! have been acknowledged, and one that comes again is acknowledged and passed over.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use numaflow::proto::source::source_client::SourceClient;
use numaflow::proto::source::{
    AckRequest, AckResponse, Handshake, NackRequest, Offset, ReadRequest, ReadResponse,
    ack_request, nack_request, read_request, read_response,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use waybill_core::calendar::now_micros;
use waybill_core::{
    Batch, Error, Flow, Header, Lease, Message, Position, Record, RecordLocation, Recovery, Result,
    Resume, Source, Stop, Unit, lock,
};

use crate::link::{Link, MAX_MESSAGE, restart};
use crate::stream::{Duplex, Wait};
use crate::{Settings, view};

const MAX_UNACKNOWLEDGED: usize = 2000;
const MAX_DOUBTFUL: usize = 10_000;
/// How long after a break a message may still come again.
const DOUBT_LASTS: Duration = Duration::from_secs(600);
const IDLE: Duration = Duration::from_millis(10);

/// The source's part of the checkpoint. It is stored data: every later release must read it.
#[derive(Serialize, Deserialize)]
struct Stored {
    /// The first eight bytes, big-endian, of the SHA-256 of each one's partition, offset and payload.
    unacknowledged: Vec<u64>,
}

pub struct UserSource {
    settings: Settings,
    name: Arc<str>,
    until_caught_up: bool,
    dry_run: bool,
    stop: Stop,
    running: Option<Running>,
    books: Arc<Books>,
    messages: u64,
    doubtful_since: Instant,
}

struct Running {
    link: Link,
    reads: Duplex<ReadRequest, ReadResponse>,
    acks: Duplex<AckRequest, AckResponse>,
}

#[derive(Default)]
struct Books {
    /// Read and not yet acknowledged, in order.
    open: Mutex<VecDeque<Open>>,
    confirmed: AtomicU64,
}

struct Open {
    number: u64,
    fingerprint: u64,
    /// None if the process that gave it has gone. It may then come again.
    offset: Option<Offset>,
}

impl Books {
    fn open(&self) -> MutexGuard<'_, VecDeque<Open>> {
        lock(&self.open)
    }
}

impl Running {
    fn start(settings: &Settings, stop: &Stop) -> Result<Self> {
        let link = Link::start(settings, stop, async |channel| {
            Ok(SourceClient::new(channel).is_ready(()).await?.get_ref().ready)
        })?;
        let mut client =
            SourceClient::new(link.channels[0].clone()).max_decoding_message_size(MAX_MESSAGE);
        let (handshake, wait) =
            (Some(Handshake { sot: true }), Wait { timeout: settings.timeout, stop });
        let reads = Duplex::open(
            ReadRequest { request: None, handshake },
            async |requests| client.read_fn(requests).await,
            |answer| answer.handshake == handshake,
            wait,
        )?;
        let acks = Duplex::open(
            AckRequest { request: None, handshake },
            async |requests| client.ack_fn(requests).await,
            |answer| answer.handshake == handshake,
            wait,
        )?;
        Ok(Self { link, reads, acks })
    }
}

impl UserSource {
    /// Returns once it is ready. In a dry run it acknowledges nothing.
    pub fn start(
        settings: Settings,
        until_caught_up: bool,
        dry_run: bool,
        stop: &Stop,
    ) -> Result<Self> {
        let running = Running::start(&settings, stop)
            .map_err(|error| error.context(format!("function `{}`", settings.name)))?;
        tracing::info!("function `{}` is ready", settings.name);
        let (name, stop, books) = (settings.name.as_str().into(), stop.clone(), Arc::default());
        Ok(Self {
            settings,
            name,
            until_caught_up,
            dry_run,
            stop,
            running: Some(running),
            books,
            messages: 0,
            doubtful_since: Instant::now(),
        })
    }

    /// Returns how many are still to be acknowledged.
    fn acknowledge(&mut self, running: &mut Running, stop: &Stop) -> Result<usize> {
        let confirmed = self.books.confirmed.load(Ordering::Acquire);
        let is_due = |open: &Open| open.number <= confirmed && open.offset.is_some();
        let offsets = Vec::from_iter(
            self.books
                .open()
                .iter()
                .filter(|open| is_due(open))
                .filter_map(|open| open.offset.clone()),
        );
        if !offsets.is_empty() && !self.dry_run {
            running.acks.send(AckRequest {
                request: Some(ack_request::Request { offsets }),
                handshake: None,
            });
            running.acks.next(Wait { timeout: self.settings.timeout, stop })?;
        }
        let (mut open, doubt_is_over) =
            (self.books.open(), self.doubtful_since.elapsed() > DOUBT_LASTS);
        open.retain(|open| !is_due(open) && (open.offset.is_some() || !doubt_is_over));
        Ok(open.iter().filter(|open| open.offset.is_some()).count())
    }

    fn converse(&mut self, running: &mut Running, batch: &mut Batch) -> Result<Flow> {
        let (stop, before) = (self.stop.clone(), self.messages);
        let unacknowledged = self.acknowledge(running, &stop)?;
        if unacknowledged < MAX_UNACKNOWLEDGED {
            let Settings { batch_size, read_timeout, timeout, .. } = self.settings;
            let request = read_request::Request {
                num_records: batch_size as u64,
                timeout_in_ms: read_timeout.as_millis() as u32,
            };
            running.reads.send(ReadRequest { request: Some(request), handshake: None });
            loop {
                match running.reads.next(Wait { timeout: timeout + read_timeout, stop: &stop })? {
                    ReadResponse { status: Some(status), .. }
                        if status.code() == read_response::status::Code::Failure =>
                    {
                        return Err(Error::retry(format!(
                            "it failed to read: {:.200?}",
                            status.msg()
                        )));
                    }
                    ReadResponse { status: Some(status), .. } if status.eot => break,
                    ReadResponse { result, .. } => {
                        result.into_iter().for_each(|result| self.take(result, batch))
                    }
                }
                if self.messages - before > (batch_size + MAX_UNACKNOWLEDGED) as u64 {
                    return Err(Error::stop(format!(
                        "function `{}` gives far more messages than it is asked for",
                        self.name
                    ))
                    .fix("have it stop at `num_records`"));
                }
            }
        }
        if self.messages > before {
            return Ok(Flow::Live);
        } else if self.until_caught_up && unacknowledged == 0 {
            return Ok(Flow::Finished);
        }
        stop.sleep(IDLE).map(|()| Flow::Live)
    }

    fn take(&mut self, result: read_response::Result, batch: &mut Batch) {
        let read_response::Result { payload, offset, event_time, keys, headers, metadata } = result;
        let offset = offset.unwrap_or_default();
        let fingerprint = fingerprint(&offset, &payload);
        self.messages += 1;
        let mut open = self.books.open();
        let is_repeat = open
            .iter()
            .take_while(|open| open.offset.is_none())
            .any(|open| open.fingerprint == fingerprint);
        open.push_back(Open { number: self.messages, fingerprint, offset: Some(offset) });
        if !is_repeat {
            let mut message = Message {
                value: Some(payload),
                time: event_time.map_or_else(now_micros, view::micros),
                headers: headers.into_iter().map(|(key, value)| Header::new(key, value)).collect(),
                location: Some(RecordLocation::new(&self.name, Unit::Message, self.messages)),
                ..Message::default()
            };
            message.headers.sort_by(|one, other| one.key.cmp(&other.key));
            message.set_keys(keys);
            message.extensions.get_or_insert_default().metadata =
                metadata.map(view::user_metadata).unwrap_or_default();
            batch.push(Record::Message(message));
        }
        batch.commit(Arc::new(After { books: self.books.clone(), number: self.messages }));
    }

    /// Whatever is not acknowledged may now come again.
    fn doubt(&mut self) {
        let mut open = self.books.open();
        open.iter_mut().for_each(|open| open.offset = None);
        let excess = open.len().saturating_sub(MAX_DOUBTFUL);
        open.drain(..excess);
        self.doubtful_since = Instant::now();
    }
}

fn fingerprint(Offset { offset, partition_id }: &Offset, payload: &[u8]) -> u64 {
    let mut digest = openssl::sha::Sha256::new();
    [&partition_id.to_be_bytes()[..], &(offset.len() as u32).to_be_bytes(), offset, payload]
        .into_iter()
        .for_each(|part| digest.update(part));
    let digest = digest.finish();
    u64::from_be_bytes(std::array::from_fn(|index| digest[index]))
}

impl Source for UserSource {
    fn lease(&mut self, stop: &Stop) -> Result<Lease> {
        self.stop = stop.clone();
        Ok(Lease::NotOffered)
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        let Stored { unacknowledged } = match resume {
            Resume::From(json) => serde_json::from_str(json.get())
                .map_err(|_| Error::foreign_checkpoint("a user's source"))?,
            Resume::Fresh | Resume::Untracked => Stored { unacknowledged: Vec::new() },
        };
        *self.books.open() = unacknowledged
            .into_iter()
            .map(|fingerprint| Open { number: 0, fingerprint, offset: None })
            .collect();
        self.doubt();
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        let mut running = match self.running.take() {
            Some(running) => running,
            None => restart(&self.name, &self.stop, || Running::start(&self.settings, &self.stop))?,
        };
        match self.converse(&mut running, batch) {
            Ok(flow) => {
                self.running = Some(running);
                Ok(flow)
            }
            Err(error) if error.recovery() == Recovery::Retry => {
                tracing::warn!("function `{}`: {error}; starting it again", self.name);
                self.doubt();
                self.stop.sleep(IDLE * 10).map(|()| Flow::Live)
            }
            Err(error) => {
                // It may be in mid-read, and is kept only for `close`.
                self.running = Some(running);
                Err(error)
            }
        }
    }

    fn close(&mut self) {
        let Some(mut running) = self.running.take() else { return };
        let stop = self.stop.clone();
        _ = self.acknowledge(&mut running, &stop);
        let offsets =
            Vec::from_iter(self.books.open().iter().filter_map(|open| open.offset.clone()));
        // A sidecar outlives this, and must know to deliver them again.
        if !offsets.is_empty() {
            let request = NackRequest {
                request: vec![nack_request::Request { offsets, nack_options: None }],
            };
            let mut client = SourceClient::new(running.link.channels[0].clone());
            _ = Wait { timeout: self.settings.timeout, stop: &stop }.call(client.nack_fn(request));
        }
    }
}

struct After {
    books: Arc<Books>,
    number: u64,
}

impl Position for After {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        let open = self.books.open();
        let unacknowledged = open
            .iter()
            .take_while(|open| open.number <= self.number)
            .map(|open| open.fingerprint)
            .collect();
        serde_json::value::to_raw_value(&Stored { unacknowledged })
    }

    fn confirm(self: Arc<Self>) {
        self.books.confirmed.store(self.number, Ordering::Release);
    }
}

#[test]
fn what_version_1_stored_opens_whole() {
    let Stored { unacknowledged } =
        serde_json::from_str(r#"{"unacknowledged":[10156504852640991863]}"#).unwrap();
    assert_eq!(
        unacknowledged,
        [fingerprint(&Offset { offset: b"7".into(), partition_id: 1 }, b"x")]
    );
}
