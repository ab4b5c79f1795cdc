//! A user-defined source.
//!
//! Messages are acknowledged only after their commit, so a crash between the two makes the source
//! deliver them again. The checkpoint therefore holds a fingerprint of each message that may not
//! have been acknowledged. Such a message is in doubt: if it comes again, it is acknowledged and
//! skipped.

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

use crate::connection::{Connection, MAX_MESSAGE_BYTES, restart};
use crate::stream::{BidiStream, Wait};
use crate::{Settings, view};

/// Reading pauses while this many messages await their acknowledgement.
const MAX_UNACKNOWLEDGED: usize = 2000;
/// The most fingerprints kept after a restart. The oldest are dropped first.
const MAX_IN_DOUBT: usize = 10_000;
/// How long after a restart a message in doubt may still be delivered again.
const REDELIVERY_WINDOW: Duration = Duration::from_secs(600);
const IDLE_PAUSE: Duration = Duration::from_millis(10);

/// The source's part of the checkpoint. It is stored data: every later release must read it.
#[derive(Serialize, Deserialize)]
struct SourceCheckpoint {
    /// For each message, the first eight bytes, big-endian, of the SHA-256 of its partition, offset
    /// and payload.
    unacknowledged: Vec<u64>,
}

/// A source that reads from a user's function.
pub struct UserSource {
    settings: Settings,
    name: Arc<str>,
    until_caught_up: bool,
    dry_run: bool,
    stop: Stop,
    running: Option<Running>,
    ack_state: Arc<AckState>,
    /// How many messages have been read, which is also the newest message's number.
    messages: u64,
    in_doubt_since: Instant,
}

struct Running {
    connection: Connection,
    reads: BidiStream<ReadRequest, ReadResponse>,
    acks: BidiStream<AckRequest, AckResponse>,
}

/// State that the source shares with its positions.
#[derive(Default)]
struct AckState {
    /// Messages that are read and not yet acknowledged, in order.
    pending: Mutex<VecDeque<Pending>>,
    /// The number of the newest committed message.
    confirmed: AtomicU64,
}

struct Pending {
    number: u64,
    fingerprint: u64,
    /// `None` if the message is in doubt, because the connection that delivered it has gone.
    offset: Option<Offset>,
}

impl AckState {
    fn pending(&self) -> MutexGuard<'_, VecDeque<Pending>> {
        lock(&self.pending)
    }
}

impl Running {
    fn start(settings: &Settings, stop: &Stop) -> Result<Self> {
        let connection = Connection::start(settings, stop, async |channel| {
            Ok(SourceClient::new(channel).is_ready(()).await?.get_ref().ready)
        })?;
        let mut client = SourceClient::new(connection.channels[0].clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let handshake = Some(Handshake { sot: true });
        let wait = Wait { timeout: settings.timeout, stop };
        let reads = BidiStream::open(
            ReadRequest { request: None, handshake },
            async |requests| client.read_fn(requests).await,
            |answer| answer.handshake == handshake,
            wait,
        )?;
        let acks = BidiStream::open(
            AckRequest { request: None, handshake },
            async |requests| client.ack_fn(requests).await,
            |answer| answer.handshake == handshake,
            wait,
        )?;
        Ok(Self { connection, reads, acks })
    }
}

impl UserSource {
    /// Starts the function and waits until it is ready. In a dry run, nothing is acknowledged.
    pub fn start(
        settings: Settings,
        until_caught_up: bool,
        dry_run: bool,
        stop: &Stop,
    ) -> Result<Self> {
        let running = Running::start(&settings, stop)
            .map_err(|error| error.context(format!("function `{}`", settings.name)))?;
        tracing::info!("function `{}` is ready", settings.name);
        Ok(Self {
            name: settings.name.as_str().into(),
            settings,
            until_caught_up,
            dry_run,
            stop: stop.clone(),
            running: Some(running),
            ack_state: Arc::default(),
            messages: 0,
            in_doubt_since: Instant::now(),
        })
    }

    /// Acknowledges the committed messages, and returns how many others still await
    /// acknowledgement.
    fn acknowledge(&mut self, running: &mut Running, stop: &Stop) -> Result<usize> {
        let confirmed = self.ack_state.confirmed.load(Ordering::Acquire);
        let is_due = |pending: &Pending| pending.number <= confirmed && pending.offset.is_some();
        let offsets = Vec::from_iter(
            self.ack_state
                .pending()
                .iter()
                .filter(|pending| is_due(pending))
                .filter_map(|pending| pending.offset.clone()),
        );
        if !offsets.is_empty() && !self.dry_run {
            running.acks.send(AckRequest {
                request: Some(ack_request::Request { offsets }),
                handshake: None,
            });
            running.acks.next(Wait { timeout: self.settings.timeout, stop })?;
        }
        let mut pending = self.ack_state.pending();
        let window_is_over = self.in_doubt_since.elapsed() > REDELIVERY_WINDOW;
        pending.retain(|pending| !is_due(pending) && (pending.offset.is_some() || !window_is_over));
        Ok(pending.iter().filter(|pending| pending.offset.is_some()).count())
    }

    /// Acknowledges what is committed, and then makes one read request.
    fn read_batch(&mut self, running: &mut Running, batch: &mut Batch) -> Result<Flow> {
        let stop = self.stop.clone();
        let before = self.messages;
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
                    ReadResponse { result: Some(result), .. } => self.append(result, batch),
                    ReadResponse { result: None, .. } => {}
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
        }
        if self.until_caught_up && unacknowledged == 0 {
            return Ok(Flow::Finished);
        }
        stop.sleep(IDLE_PAUSE).map(|()| Flow::Live)
    }

    /// Appends a message as a transaction of its own, which is empty if the message is a
    /// redelivery.
    fn append(&mut self, result: read_response::Result, batch: &mut Batch) {
        let read_response::Result { payload, offset, event_time, keys, headers, metadata } = result;
        let offset = offset.unwrap_or_default();
        let fingerprint = fingerprint(&offset, &payload);
        self.messages += 1;
        let mut pending = self.ack_state.pending();
        let is_repeat = pending
            .iter()
            .take_while(|pending| pending.offset.is_none())
            .any(|pending| pending.fingerprint == fingerprint);
        pending.push_back(Pending { number: self.messages, fingerprint, offset: Some(offset) });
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
        batch.commit(Arc::new(MessagePosition {
            ack_state: self.ack_state.clone(),
            number: self.messages,
        }));
    }

    /// Marks every unacknowledged message as one that may be delivered again.
    fn mark_in_doubt(&mut self) {
        let mut pending = self.ack_state.pending();
        for message in pending.iter_mut() {
            message.offset = None;
        }
        let excess = pending.len().saturating_sub(MAX_IN_DOUBT);
        pending.drain(..excess);
        self.in_doubt_since = Instant::now();
    }
}

fn fingerprint(Offset { offset, partition_id }: &Offset, payload: &[u8]) -> u64 {
    let mut digest = openssl::sha::Sha256::new();
    digest.update(&partition_id.to_be_bytes());
    digest.update(&(offset.len() as u32).to_be_bytes());
    digest.update(offset);
    digest.update(payload);
    let digest = digest.finish();
    u64::from_be_bytes(std::array::from_fn(|index| digest[index]))
}

impl Source for UserSource {
    fn lease(&mut self, stop: &Stop) -> Result<Lease> {
        self.stop = stop.clone();
        Ok(Lease::NotOffered)
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        let SourceCheckpoint { unacknowledged } = match resume {
            Resume::From(json) => serde_json::from_str(json.get())
                .map_err(|_| Error::foreign_checkpoint("a user's source"))?,
            Resume::Fresh | Resume::Untracked => SourceCheckpoint { unacknowledged: Vec::new() },
        };
        *self.ack_state.pending() = unacknowledged
            .into_iter()
            .map(|fingerprint| Pending { number: 0, fingerprint, offset: None })
            .collect();
        self.mark_in_doubt();
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        let mut running = match self.running.take() {
            Some(running) => running,
            None => restart(&self.name, &self.stop, || Running::start(&self.settings, &self.stop))?,
        };
        match self.read_batch(&mut running, batch) {
            Ok(flow) => {
                self.running = Some(running);
                Ok(flow)
            }
            Err(error) if error.recovery() == Recovery::Retry => {
                tracing::warn!("function `{}`: {error}; starting it again", self.name);
                self.mark_in_doubt();
                self.stop.sleep(IDLE_PAUSE * 10).map(|()| Flow::Live)
            }
            Err(error) => {
                // The function may be in mid-read, and is kept only for `close`.
                self.running = Some(running);
                Err(error)
            }
        }
    }

    fn close(&mut self) {
        let Some(mut running) = self.running.take() else { return };
        let stop = self.stop.clone();
        _ = self.acknowledge(&mut running, &stop);
        let offsets = Vec::from_iter(
            self.ack_state.pending().iter().filter_map(|pending| pending.offset.clone()),
        );
        // A sidecar outlives this connection, so it needs a nack to deliver these messages again.
        if !offsets.is_empty() {
            let request = NackRequest {
                request: vec![nack_request::Request { offsets, nack_options: None }],
            };
            let mut client = SourceClient::new(running.connection.channels[0].clone());
            _ = Wait { timeout: self.settings.timeout, stop: &stop }.call(client.nack_fn(request));
        }
    }
}

/// The position after the message with this number.
struct MessagePosition {
    ack_state: Arc<AckState>,
    number: u64,
}

impl Position for MessagePosition {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        let pending = self.ack_state.pending();
        let unacknowledged = pending
            .iter()
            .take_while(|pending| pending.number <= self.number)
            .map(|pending| pending.fingerprint)
            .collect();
        serde_json::value::to_raw_value(&SourceCheckpoint { unacknowledged })
    }

    fn confirm(self: Arc<Self>) {
        self.ack_state.confirmed.store(self.number, Ordering::Release);
    }
}

#[test]
fn a_version_1_checkpoint_matches_the_fingerprint() {
    let SourceCheckpoint { unacknowledged } =
        serde_json::from_str(r#"{"unacknowledged":[10156504852640991863]}"#).unwrap();
    assert_eq!(
        unacknowledged,
        [fingerprint(&Offset { offset: b"7".into(), partition_id: 1 }, b"x")]
    );
}
