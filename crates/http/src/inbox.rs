//! Requests on their way from the server's thread to the pipeline, and the limits on them.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use hyper::StatusCode;
use tokio::sync::oneshot;
use waybill_core::{Message, lock};

use crate::Settings;
use crate::handling::ErrorResponse;
use crate::window::Key;

/// The most requests that may wait to be read by the pipeline.
const MAX_WAITING: usize = 500;
/// The most requests that may be in flight, from their headers to their response.
const MAX_UNANSWERED: usize = 2000;
/// The most bytes that requests in flight may hold, unless twice `max_body` is more.
const MAX_BYTES: usize = 64 << 20;

/// What the pipeline did with a request.
pub enum Verdict {
    Committed,
    /// A request with the same idempotency key was committed before.
    Duplicate,
    Refused(String),
}

/// One source's queue of requests.
pub struct Inbox {
    pub settings: Settings,
    /// The requests not yet read, or `None` once the pipeline has ended.
    waiting: Mutex<Option<VecDeque<QueuedRequest>>>,
    arrived: Condvar,
    load: Arc<Mutex<Load>>,
}

pub struct QueuedRequest {
    pub message: Message,
    pub id: String,
    pub caller: Caller,
}

/// The client that is waiting for a verdict. If this is dropped, the client hears that the outcome
/// is unknown.
pub struct Caller {
    pub permit: Permit,
    reply: oneshot::Sender<Verdict>,
}

/// The requests in flight: their number, their size and their idempotency keys.
#[derive(Default)]
struct Load {
    requests: usize,
    bytes: usize,
    keys: HashSet<Key>,
}

/// A request's share of the limits, and its claim on its idempotency key. Dropping it frees both.
pub struct Permit {
    load: Arc<Mutex<Load>>,
    max_bytes: usize,
    bytes: usize,
    pub key: Option<Key>,
}

/// The response for a request that may or may not have been committed.
pub fn outcome_unknown() -> ErrorResponse {
    ErrorResponse(
        StatusCode::INTERNAL_SERVER_ERROR,
        "the request may or may not have been committed; send it again, with the same \
         Idempotency-Key"
            .into(),
    )
}

fn busy() -> ErrorResponse {
    ErrorResponse(
        StatusCode::TOO_MANY_REQUESTS,
        "too many requests are waiting; send this one again in a moment".into(),
    )
}

impl Inbox {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            waiting: Mutex::new(Some(VecDeque::new())),
            arrived: Condvar::new(),
            load: Arc::default(),
        }
    }

    /// Admits a request before its body is read, unless too many are in flight or one has the same
    /// key.
    pub fn admit(&self, key: Option<Key>) -> Result<Permit, ErrorResponse> {
        let mut load = lock(&self.load);
        if load.requests >= MAX_UNANSWERED {
            return Err(busy());
        }
        if let Some(key) = key
            && !load.keys.insert(key)
        {
            return Err(ErrorResponse(
                StatusCode::CONFLICT,
                "a request with the same key is still under way".into(),
            ));
        }
        load.requests += 1;
        Ok(Permit {
            load: self.load.clone(),
            max_bytes: MAX_BYTES.max(self.settings.max_body * 2),
            bytes: 0,
            key,
        })
    }

    /// Queues a request for the pipeline, and returns the channel on which its verdict will come.
    pub fn submit(
        &self,
        message: Message,
        id: String,
        permit: Permit,
    ) -> Result<oneshot::Receiver<Verdict>, ErrorResponse> {
        let (reply, verdict) = oneshot::channel();
        match &mut *lock(&self.waiting) {
            None => return Err(outcome_unknown()),
            Some(waiting) if waiting.len() >= MAX_WAITING => return Err(busy()),
            Some(waiting) => {
                waiting.push_back(QueuedRequest { message, id, caller: Caller { permit, reply } })
            }
        }
        self.arrived.notify_one();
        Ok(verdict)
    }

    /// Takes the oldest request, waiting up to `wait` for one.
    pub fn take(&self, wait: Duration) -> Option<QueuedRequest> {
        let is_empty =
            |waiting: &mut Option<VecDeque<_>>| waiting.as_ref().is_none_or(VecDeque::is_empty);
        let mut waiting = lock(&self.waiting);
        if !wait.is_zero() {
            (waiting, _) = self
                .arrived
                .wait_timeout_while(waiting, wait, is_empty)
                .unwrap_or_else(PoisonError::into_inner);
        }
        waiting.as_mut()?.pop_front()
    }

    /// Drops the queued requests, and accepts no more.
    pub fn close(&self) {
        lock(&self.waiting).take();
    }
}

impl Caller {
    pub fn is_disconnected(&self) -> bool {
        self.reply.is_closed()
    }

    pub fn respond(self, verdict: Verdict) {
        // The permit goes first, so that a client which repeats the request at once finds its key
        // free.
        drop(self.permit);
        _ = self.reply.send(verdict);
    }
}

impl Permit {
    /// Counts `bytes` more against the inbox's limit, or fails if they do not fit.
    pub fn reserve(&mut self, bytes: usize) -> Result<(), ErrorResponse> {
        let mut load = lock(&self.load);
        if load.bytes + bytes > self.max_bytes {
            return Err(busy());
        }
        load.bytes += bytes;
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut load = lock(&self.load);
        load.requests -= 1;
        load.bytes -= self.bytes;
        if let Some(key) = &self.key {
            load.keys.remove(key);
        }
    }
}
