//! A function's streams, and waiting for its answers.

use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Response, Status, Streaming};
use waybill_core::{Error, Result, Stop};

use crate::runtime::{POLL, RUNTIME};

/// How long a wait for a function lasts before a stop can interrupt it.
pub const STOP_GRACE: Duration = Duration::from_secs(2);

/// How long to wait for a function. A retryable error from a wait means that the stream is broken.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    pub timeout: Duration,
    pub stop: &'a Stop,
}

impl Wait<'_> {
    /// Blocks until `future` completes, the timeout passes, or a stop interrupts the wait.
    pub fn on<T>(self, future: impl Future<Output = T>) -> Result<T> {
        RUNTIME.block_on(async {
            let mut future = pin!(future);
            let start = Instant::now();
            loop {
                if let Ok(output) = tokio::time::timeout(POLL * 5, &mut future).await {
                    return Ok(output);
                } else if start.elapsed() > self.timeout {
                    return Err(Error::retry(format!("it gave no answer for {:?}", self.timeout)));
                } else if start.elapsed() > STOP_GRACE {
                    self.stop.check()?;
                }
            }
        })
    }

    /// Like [`Wait::on`] for a gRPC call, whose failure becomes a retryable error.
    pub fn call<T>(self, future: impl Future<Output = Result<T, Status>>) -> Result<T> {
        const MAX_TEXT: usize = 500;
        self.on(future)?.map_err(|status| {
            let text = status.message();
            Error::retry(format!(
                "its stream broke: {}",
                text[..text.floor_char_boundary(MAX_TEXT)].escape_debug()
            ))
        })
    }
}

/// What a streaming gRPC call returns.
type CallResult<A> = Result<Response<Streaming<A>>, Status>;

/// A bidirectional gRPC stream, with requests of type `Q` and answers of type `A`.
pub struct BidiStream<Q, A> {
    requests: UnboundedSender<Q>,
    answers: Streaming<A>,
}

impl<Q, A> BidiStream<Q, A> {
    /// Opens the stream and exchanges handshakes. `is_handshake` recognises the answer to
    /// `handshake`.
    pub fn open(
        handshake: Q,
        call: impl AsyncFnOnce(UnboundedReceiverStream<Q>) -> CallResult<A>,
        is_handshake: impl Fn(&A) -> bool,
        wait: Wait<'_>,
    ) -> Result<Self> {
        let (requests, receiver) = unbounded_channel();
        // The handshake is queued first, because some servers send not even their headers without
        // it.
        _ = requests.send(handshake);
        let mut stream = Self { requests, answers: wait.call(call(receiver.into()))?.into_inner() };
        if is_handshake(&stream.next(wait)?) {
            Ok(stream)
        } else {
            Err(Error::retry("it did not answer the handshake"))
        }
    }

    /// Queues a request. If the stream is broken, the next call of `next` reports that.
    pub fn send(&self, request: Q) {
        _ = self.requests.send(request);
    }

    pub fn next(&mut self, wait: Wait<'_>) -> Result<A> {
        wait.call(self.answers.message())?.ok_or_else(|| Error::retry("it closed its stream"))
    }
}
