//! A function's streams, and waiting for its answers.

use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Response, Status, Streaming};
use waybill_core::{Error, Result, Stop};

use crate::runtime::{POLL, RUNTIME};

/// What a function gets to finish in, once the pipeline is stopping.
pub const STOP_GRACE: Duration = Duration::from_secs(2);

/// How long to wait for a function. An error that says to retry means that its stream is broken.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    pub timeout: Duration,
    pub stop: &'a Stop,
}

impl Wait<'_> {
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

/// A two-way stream.
pub struct BidiStream<Q, A> {
    requests: UnboundedSender<Q>,
    answers: Streaming<A>,
}

impl<Q, A> BidiStream<Q, A> {
    /// `is_handshake` recognises the answer to `handshake`.
    pub fn open(
        handshake: Q,
        call: impl AsyncFnOnce(UnboundedReceiverStream<Q>) -> Result<Response<Streaming<A>>, Status>,
        is_handshake: impl Fn(&A) -> bool,
        wait: Wait<'_>,
    ) -> Result<Self> {
        let (requests, receiver) = unbounded_channel();
        // Some servers send nothing, not even their headers, until they have it.
        _ = requests.send(handshake);
        let mut stream = Self { requests, answers: wait.call(call(receiver.into()))?.into_inner() };
        if is_handshake(&stream.next(wait)?) {
            Ok(stream)
        } else {
            Err(Error::retry("it did not answer the handshake"))
        }
    }

    /// A broken stream shows when its answer is awaited.
    pub fn send(&self, request: Q) {
        _ = self.requests.send(request);
    }

    pub fn next(&mut self, wait: Wait<'_>) -> Result<A> {
        wait.call(self.answers.message())?.ok_or_else(|| Error::retry("it closed its stream"))
    }
}
