//! An open connection, whose socket does not block.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use rustix::event::{PollFd, PollFlags};
use waybill_core::{Error, Result};

use super::framing::{Awaited, Framing, LENGTH_BYTES, response_length};
use super::stream::{Stream, io_error};
use super::wire::{api_of, decode_response, encode_request, malformed};
use crate::messages::{Request, Response};
use crate::settings::Settings;

/// How much longer than a request's own timeout to wait for its response.
const RESPONSE_GRACE: Duration = Duration::from_secs(2);
/// Longer than any pause that a quota leads to in practice.
const MAX_THROTTLE: Duration = Duration::from_secs(300);
/// Room for all of most requests but their batches.
const FRAME_BYTES: usize = 512;
const READ_BYTES: usize = 16 << 10;

pub struct Connection {
    stream: Stream,
    framing: Framing,
    /// Encoded requests. A busy connection keeps this buffer, since a new one for each request
    /// fragments the heap.
    outgoing: Vec<u8>,
    /// How much of `outgoing` the socket has taken.
    written: usize,
    incoming: BytesMut,
    awaited: VecDeque<(Awaited, Request)>,
    /// When the connection last moved bytes, or got its first request after being idle.
    active_at: Instant,
    /// The broker has asked for no requests until then, and may read none.
    throttled_until: Instant,
    /// When the login must be renewed. The broker closes a connection whose login has expired.
    renew_at: Option<Instant>,
}

impl Connection {
    pub fn new(stream: Stream, framing: Framing, renew_at: Option<Instant>) -> Self {
        let now = Instant::now();
        Self {
            stream,
            framing,
            outgoing: Vec::new(),
            written: 0,
            incoming: BytesMut::new(),
            awaited: VecDeque::new(),
            active_at: now,
            throttled_until: now,
            renew_at,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.awaited.is_empty()
    }

    /// Whether the socket has taken every request. A frame copies its request's batches, so the
    /// next is best encoded only then.
    pub fn has_written_all(&self) -> bool {
        self.outgoing.is_empty()
    }

    /// Whether the connection should be replaced before its next request.
    pub fn is_spent(&self, max_idle: Duration, now: Instant) -> bool {
        self.renew_at.is_some_and(|at| at <= now)
            || (self.is_idle() && now > self.active_at + max_idle)
    }

    pub fn enqueue(&mut self, request: Request, settings: &Settings, now: Instant) -> Result<()> {
        let (api, versions) = api_of(&request);
        let version = self.framing.version(api, versions)?;
        self.outgoing.reserve((request.batch_bytes() + FRAME_BYTES).next_power_of_two());
        let write_body = |out: &mut _| encode_request(&request, version, settings, out);
        let awaited = self.framing.write_request(api, version, &mut self.outgoing, write_body)?;
        if self.is_idle() {
            self.active_at = now;
        }
        self.awaited.push_back((awaited, request));
        Ok(())
    }

    /// Writes as much as the socket takes.
    pub fn write(&mut self, now: Instant) -> Result<()> {
        while !self.has_written_all() && self.throttled_until <= now {
            match self.stream.write(&self.outgoing[self.written..]) {
                Ok(count) => self.written += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(io_error(error)),
            }
            if self.written == self.outgoing.len() {
                self.outgoing.clear();
                self.written = 0;
            }
            self.active_at = now;
        }
        Ok(())
    }

    /// Reads what has arrived, and passes each complete response to `deliver`.
    pub fn read(&mut self, now: Instant, deliver: &mut dyn FnMut(Response)) -> Result<()> {
        let mut buffer = [0; READ_BYTES];
        loop {
            let length = match self.stream.read(&mut buffer) {
                Ok(0) => return Err(io_error(ErrorKind::UnexpectedEof.into())),
                Ok(length) => length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(io_error(error)),
            };
            self.active_at = now;
            self.incoming.extend_from_slice(&buffer[..length]);
            while let Some(response) = self.take_response(now)? {
                deliver(response);
            }
            // A buffer holds a whole TLS record, so the socket shows whether there is more.
            if length < READ_BYTES {
                return Ok(());
            }
        }
    }

    fn take_response(&mut self, now: Instant) -> Result<Option<Response>> {
        let Some(&prefix) = self.incoming.first_chunk() else { return Ok(None) };
        let length = response_length(prefix)?;
        if self.incoming.len() < LENGTH_BYTES + length {
            return Ok(None);
        }
        self.incoming.advance(LENGTH_BYTES);
        let frame = self.incoming.split_to(length).freeze();
        let (awaited, request) =
            self.awaited.front().ok_or_else(|| malformed("it is for no request"))?;
        let (response, throttle_millis) =
            decode_response(request, awaited.version, &mut awaited.body_of(frame)?)?;
        self.awaited.pop_front();
        if self.is_idle() {
            self.outgoing.shrink_to_fit();
        }
        self.throttled_until =
            now + MAX_THROTTLE.min(Duration::from_millis(throttle_millis.try_into().unwrap_or(0)));
        Ok(Some(response))
    }

    /// Fails if a response is awaited, and the connection has been silent for too long.
    pub fn check_alive(&self, settings: &Settings, now: Instant) -> Result<()> {
        let limit = settings.request_timeout + RESPONSE_GRACE;
        if !self.is_idle() && now > self.active_at.max(self.throttled_until) + limit {
            return Err(Error::retry(format!("it has not answered for {limit:?}")));
        }
        Ok(())
    }

    /// When throttling ends, if requests are waiting for that.
    pub fn timer(&self, now: Instant) -> Option<Instant> {
        Some(self.throttled_until).filter(|&until| until > now && !self.outgoing.is_empty())
    }

    pub fn interest(&self, now: Instant) -> PollFd<'_> {
        let mut flags = PollFlags::IN;
        flags.set(PollFlags::OUT, !self.outgoing.is_empty() && self.throttled_until <= now);
        PollFd::new(self.stream.socket(), flags)
    }
}
