//! A connection's byte stream, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::ssl::SslStream;
use waybill_core::{Error, Result};

use super::{Tls, Transport};

/// A connection whose I/O errors are retried, and name the server.
pub struct Socket {
    stream: Stream,
    /// The kind of server, for error messages.
    peer: &'static str,
}

enum Stream {
    Plain(Transport),
    Tls(SslStream<Transport>),
}

impl Socket {
    pub fn new(transport: Transport, peer: &'static str) -> Self {
        Self { stream: Stream::Plain(transport), peer }
    }

    /// Upgrades the connection to TLS, unless it is encrypted already.
    pub fn start_tls(&mut self, tls: &Tls, host: &str, timeout: Duration) -> Result<()> {
        if let Stream::Plain(plain) = &self.stream {
            let transport = plain.try_clone().map_err(|error| self.lost(&error))?;
            self.stream = Stream::Tls(tls.handshake(transport, host, timeout)?);
        }
        Ok(())
    }

    pub fn is_tls(&self) -> bool {
        matches!(self.stream, Stream::Tls(_))
    }

    /// Reads once, and returns the number of bytes read: 0 if the short read timeout expired.
    pub fn receive(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let read = match &mut self.stream {
            Stream::Plain(transport) => transport.read(buffer),
            Stream::Tls(stream) => stream.read(buffer),
        };
        match read {
            Ok(0) => Err(Error::retry(format!("{} closed the connection", self.peer))),
            Err(error) if is_timeout(&error) => Ok(0),
            read => read.map_err(|error| self.lost(&error)),
        }
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.stream {
            Stream::Plain(transport) => transport.write_all(bytes),
            Stream::Tls(stream) => stream.write_all(bytes),
        }
        .map_err(|error| self.lost(&error))
    }

    fn lost(&self, error: &io::Error) -> Error {
        let cause = if is_timeout(error) { "timed out".into() } else { error.to_string() };
        Error::retry(format!("the connection to {} failed: {cause}", self.peer))
    }

    /// While paced, reads pause so that input accumulates, which trades latency for throughput.
    pub fn set_paced(&mut self, paced: bool) {
        let transport = match &mut self.stream {
            Stream::Plain(transport) => transport,
            Stream::Tls(stream) => stream.get_mut(),
        };
        transport.set_paced(paced);
    }

    /// The server certificate's hash, as RFC 5929 defines it for channel binding.
    pub fn certificate_hash(&self) -> Option<Vec<u8>> {
        let Stream::Tls(stream) = &self.stream else { return None };
        let certificate = stream.ssl().peer_certificate()?;
        let digest =
            match certificate.signature_algorithm().object().nid().signature_algorithms()?.digest {
                Nid::MD5 | Nid::SHA1 => MessageDigest::sha256(),
                other => MessageDigest::from_nid(other)?,
            };
        Some(certificate.digest(digest).ok()?.to_vec())
    }
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
