//! A TCP or Unix socket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::ToSocketAddrs;
use std::time::Duration;

use socket2::{Domain, SockAddr, TcpKeepalive, Type};

/// The longest that a read blocks, and so how soon a stop is noticed.
const READ_TIMEOUT: Duration = Duration::from_millis(50);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause before a paced read, if the previous read emptied the socket.
const PACING_DELAY: Duration = Duration::from_millis(30);
/// The receive buffer of a paced loopback connection. Once it is full, the server's kernel
/// coalesces small writes, which halves the work for each. Across a network so small a buffer would
/// cap throughput, so there the system's default is kept.
const LOOPBACK_WINDOW_BYTES: usize = 128 << 10;
/// A read of this size suggests that more is waiting, even if it does not fill the buffer.
const FULL_READ_BYTES: usize = 64 << 10;

/// A socket that can batch its reads. PostgreSQL sends each change on its own, and a reader that
/// wakes for each one doubles the server's work as well as its own.
#[derive(Debug)]
pub struct Transport {
    socket: socket2::Socket,
    paced: bool,
    /// The last read emptied the socket.
    drained: bool,
    /// The peer is on loopback, and the receive buffer has not been shrunk yet.
    may_shrink_window: bool,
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
        let may_shrink_window = address.as_socket().is_some_and(|peer| peer.ip().is_loopback());
        Ok(Self { socket, paced: false, drained: false, may_shrink_window })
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

    pub(super) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { socket: self.socket.try_clone()?, ..*self })
    }

    /// While paced, a read that emptied the socket is followed by a pause, so that input
    /// accumulates.
    pub(super) fn set_paced(&mut self, paced: bool) {
        self.paced = paced;
        if paced && std::mem::take(&mut self.may_shrink_window) {
            _ = self.socket.set_recv_buffer_size(LOOPBACK_WINDOW_BYTES);
        }
    }
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.paced && self.drained {
            std::thread::sleep(PACING_DELAY);
        }
        let count = self.socket.read(buffer)?;
        self.drained = count < buffer.len().min(FULL_READ_BYTES);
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
