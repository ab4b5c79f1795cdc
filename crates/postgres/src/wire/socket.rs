//! The bytes under a connection: TCP or a Unix socket, with or without TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::ToSocketAddrs;
use std::path::Path;
use std::time::{Duration, Instant};

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::PKey;
use openssl::ssl::{HandshakeError, SslConnector, SslMethod, SslStream, SslVerifyMode};
use openssl::x509::X509VerifyResult;
use openssl::x509::store::X509StoreBuilder;
use socket2::{Domain, SockAddr, TcpKeepalive, Type};
use waybill_core::{Error, Result};

use crate::Url;
use crate::url::SslMode;

/// The longest that a read blocks, and so how soon a stop is noticed.
const READ_TIMEOUT: Duration = Duration::from_millis(50);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const PACE: Duration = Duration::from_millis(30);
/// Once this is full the server's kernel joins its small writes, which halves its work for each.
/// Across a network it would cap the rate, so there the system's own choice stands.
const LOOPBACK_WINDOW_BYTES: usize = 128 << 10;

/// A socket that can gather its input. The server sends each change on its own, and a reader that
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

    /// Connects to the first of the host's addresses that answers.
    pub fn open(host: &str, port: u16, timeout: Duration) -> io::Result<(Self, SockAddr)> {
        let addresses = if host.starts_with('/') {
            vec![SockAddr::unix(format!("{host}/.s.PGSQL.{port}"))?]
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

pub enum Socket {
    Plain(Transport),
    Tls(SslStream<Transport>),
}

impl Socket {
    /// Starts TLS if `wanted`, unless the server has none and the URL can do without.
    pub fn negotiate(
        mut transport: Transport,
        url: &Url,
        host: &str,
        wanted: bool,
    ) -> Result<Self> {
        const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
        if !wanted || host.starts_with('/') {
            return Ok(Self::Plain(transport));
        }
        let deadline = Instant::now() + url.connect_timeout;
        transport.write_all(&SSL_REQUEST).map_err(lost)?;
        let mut answer = [0];
        while let Err(error) = transport.read_exact(&mut answer) {
            if !is_timeout(&error) || Instant::now() > deadline {
                return Err(lost(error));
            }
        }
        match answer[0] {
            b'S' => handshake(transport, url, host, deadline).map(Self::Tls),
            b'N' if url.ssl_mode == SslMode::Prefer => Ok(Self::Plain(transport)),
            b'N' => Err(Error::stop("the server does not offer TLS, which `sslmode` requires")
                .fix("set `ssl = on` on the server, or lower `sslmode`")),
            _ => Err(Error::retry("what answers there does not speak PostgreSQL's protocol")),
        }
    }

    /// Returns 0 if nothing arrived for a moment.
    pub fn receive(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let read = match self {
            Self::Plain(transport) => transport.read(buffer),
            Self::Tls(stream) => stream.read(buffer),
        };
        match read {
            Ok(0) => Err(Error::retry("PostgreSQL closed the connection")),
            Err(error) if is_timeout(&error) => Ok(0),
            read => read.map_err(lost),
        }
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Plain(transport) => transport.write_all(bytes).map_err(lost),
            Self::Tls(stream) => stream.write_all(bytes).map_err(lost),
        }
    }

    pub fn set_paced(&mut self, paced: bool) {
        let transport = match self {
            Self::Plain(transport) => transport,
            Self::Tls(stream) => stream.get_mut(),
        };
        transport.paced = paced;
        if paced && std::mem::take(&mut transport.may_narrow) {
            _ = transport.socket.set_recv_buffer_size(LOOPBACK_WINDOW_BYTES);
        }
    }

    /// The server certificate's hash, as RFC 5929 has it for channel binding.
    pub fn certificate_hash(&self) -> Option<Vec<u8>> {
        let Self::Tls(stream) = self else { return None };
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

fn lost(error: io::Error) -> Error {
    let cause = if is_timeout(&error) { "timed out".into() } else { error.to_string() };
    Error::retry(format!("the connection to PostgreSQL failed: {cause}"))
}

fn handshake(
    transport: Transport,
    url: &Url,
    host: &str,
    deadline: Instant,
) -> Result<SslStream<Transport>> {
    let session = connector(url)?.configure().map_err(|error| Error::stop(error.to_string()))?;
    let mut attempt =
        session.verify_hostname(url.ssl_mode == SslMode::VerifyFull).connect(host, transport);
    loop {
        attempt = match attempt {
            Ok(stream) => return Ok(stream),
            Err(HandshakeError::WouldBlock(stream)) if Instant::now() < deadline => {
                stream.handshake()
            }
            Err(HandshakeError::Failure(stream))
                if verifies(url) && stream.ssl().verify_result() != X509VerifyResult::OK =>
            {
                let reason = stream.ssl().verify_result();
                return Err(Error::stop(format!("the server's certificate is not trusted: {reason}"))
                    .fix("name its authority's certificate in `sslrootcert`, and use the host name that it bears"));
            }
            Err(error) => return Err(Error::retry(format!("TLS failed: {error}"))),
        };
    }
}

/// As in libpq, naming an authority turns verification on.
fn verifies(url: &Url) -> bool {
    url.ssl_mode >= SslMode::VerifyCa || url.root_certificate.is_some()
}

fn connector(url: &Url) -> Result<SslConnector> {
    fn load<E: std::fmt::Display>(name: &str, path: &Path, loaded: Result<(), E>) -> Result<()> {
        loaded.map_err(|error| {
            Error::stop(format!("`{name}` {} cannot be used: {error}", path.display()))
                .fix("name a readable PEM file; a relative path starts at the pipeline file")
        })
    }
    let broken = |error| Error::stop(format!("OpenSSL cannot start: {error}"));
    let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(broken)?;
    builder.set_read_ahead(true);
    if !verifies(url) {
        builder.set_verify(SslVerifyMode::NONE);
    }
    if let Some(path) = &url.root_certificate {
        // In place of the system's authorities, not beside them.
        builder.set_cert_store(X509StoreBuilder::new().map_err(broken)?.build());
        load("sslrootcert", path, builder.set_ca_file(path))?;
    }
    if let Some(path) = &url.certificate {
        load("sslcert", path, builder.set_certificate_chain_file(path))?;
        let path = url.key.as_ref().unwrap_or(path);
        let password = url.key_password.as_deref().unwrap_or_default();
        let loaded = std::fs::read(path).and_then(|pem| {
            let key = PKey::private_key_from_pem_passphrase(&pem, password.as_bytes())?;
            Ok(builder.set_private_key(&key)?)
        });
        load("sslkey", path, loaded)?;
    }
    Ok(builder.build())
}
