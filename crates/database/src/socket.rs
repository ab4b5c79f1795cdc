//! The bytes under a connection: TCP or a Unix socket, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::ToSocketAddrs;
use std::time::Duration;

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::ssl::SslStream;
use socket2::{Domain, SockAddr, TcpKeepalive, Type};
use waybill_core::{Error, Result};

use crate::Tls;

/// The longest that a read blocks, and so how soon a stop is noticed.
const READ_TIMEOUT: Duration = Duration::from_millis(50);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const PACE: Duration = Duration::from_millis(30);
/// Once this is full the server's kernel joins its small writes, which halves its work for each.
/// Across a network it would cap the rate, so there the system's own choice stands.
const LOOPBACK_WINDOW_BYTES: usize = 128 << 10;

/// A socket that can gather its input. PostgreSQL sends each change on its own, and a reader that
/// wakes for each doubles the server's work as well as its own.
#[derive(Debug)]
pub struct Transport {
    socket: socket2::Socket,
    paced: bool,
    drained: bool,
    may_narrow: bool,
}

impl Transport {
    pub fn connect(address: &SockAddr, timeout: Duration) -> io::Result<Self> {
        let socket = socket2::Socket::new(address.domain(), Type::STREAM, None)?;
        socket.connect_timeout(address, timeout)?;
        if address.domain() != Domain::UNIX {
            socket.set_tcp_nodelay(true)?;
            let probes = TcpKeepalive::new().with_time(Duration::from_secs(30));
            socket.set_tcp_keepalive(&probes.with_interval(Duration::from_secs(5)))?;
        }
        socket.set_read_timeout(Some(READ_TIMEOUT))?;
        socket.set_write_timeout(Some(WRITE_TIMEOUT))?;
        let may_narrow = address.as_socket().is_some_and(|peer| peer.ip().is_loopback());
        Ok(Self { socket, paced: false, drained: false, may_narrow })
    }

    /// Connects to the first of the host's addresses that answers, or to the socket at a path.
    pub fn open(host: &str, port: u16, timeout: Duration) -> io::Result<(Self, SockAddr)> {
        let addresses = if host.starts_with('/') {
            vec![SockAddr::unix(host)?]
        } else {
            (host, port).to_socket_addrs()?.map(SockAddr::from).collect()
        };
        let mut failure = io::Error::from(ErrorKind::AddrNotAvailable);
        for address in addresses {
            match Self::connect(&address, timeout) {
                Ok(transport) => return Ok((transport, address)),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.paced && self.drained {
            std::thread::sleep(PACE);
        }
        let count = self.socket.read(buffer)?;
        self.drained = count < buffer.len().min(64 << 10);
        Ok(count)
    }
}

impl Write for Transport {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Socket {
    stream: Stream,
    /// The kind of server, for messages.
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

    pub fn start_tls(&mut self, tls: &Tls, host: &str, timeout: Duration) -> Result<()> {
        if let Stream::Plain(plain) = &self.stream {
            let socket = plain.socket.try_clone().map_err(|error| self.lost(&error))?;
            self.stream =
                Stream::Tls(tls.handshake(Transport { socket, ..*plain }, host, timeout)?);
        }
        Ok(())
    }

    pub fn is_tls(&self) -> bool {
        matches!(self.stream, Stream::Tls(_))
    }

    /// Returns 0 if nothing arrived for a moment.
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

    pub fn set_paced(&mut self, paced: bool) {
        let transport = match &mut self.stream {
            Stream::Plain(transport) => transport,
            Stream::Tls(stream) => stream.get_mut(),
        };
        transport.paced = paced;
        if paced && std::mem::take(&mut transport.may_narrow) {
            _ = transport.socket.set_recv_buffer_size(LOOPBACK_WINDOW_BYTES);
        }
    }

    /// The server certificate's hash, as RFC 5929 has it for channel binding.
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
