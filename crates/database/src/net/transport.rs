//! A TCP or Unix socket.

use std::io::{self, ErrorKind, Read, Write};
use std::net::ToSocketAddrs;
use std::time::Duration;

use socket2::{Domain, SockAddr, TcpKeepalive, Type};

/// The longest that a read blocks, and so how soon a stop is noticed.
const READ_TIMEOUT: Duration = Duration::from_millis(50);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const PACING_DELAY: Duration = Duration::from_millis(30);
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

    /// While paced, a read that emptied the socket is followed by a pause, so that input gathers.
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
