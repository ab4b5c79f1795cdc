//! A small blocking client for PostgreSQL's protocol.
//!
//! The usual drivers have no replication mode, and the replication crates copy every message and
//! choose when to read. One client for the catalog, `COPY` and the stream also means one TLS setup
//! and one set of session settings.

mod encoding;
mod login;
pub mod server_error;
pub mod tag;
mod writing;

use std::io;
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use bytes::BytesMut;
pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use postgres_protocol::message::frontend;
use serde::de::DeserializeOwned;
use waybill_core::{Error, Result, Stop, lock};
pub use waybill_database::net::Bytes;
use waybill_database::net::{Input, SockAddr, Socket, Transport};

pub use self::encoding::Encoding;
use self::server_error::ServerError;
pub use self::writing::{Parameter, Statement};

const PEER: &str = "PostgreSQL";
/// A message's tag and length.
const HEADER_BYTES: usize = 5;
/// The server cannot build a longer message.
const MAX_MESSAGE_BYTES: usize = 1 << 30;
/// A whole Terminate message.
const TERMINATE: &[u8] = b"X\0\0\0\x04";

/// What a connection is for, which decides its mode and its timeouts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Short statements, with a time limit.
    Control,
    Snapshot,
    Replication,
}

/// A query's result as text, with None for NULL.
pub type Rows = Vec<Vec<Option<String>>>;

/// One session on the server. Dropping it cancels any running statement.
pub struct Connection {
    /// Shared with the thread that sends replication status updates.
    socket: Arc<Mutex<Socket>>,
    /// Where to send a cancel request.
    address: SockAddr,
    input: Input,
    stop: Stop,
    /// How long the server may take to answer.
    timeout: Option<Duration>,
    /// A statement is running.
    busy: bool,
    /// The server process's id, and the secret that cancels its statements.
    backend: (i32, i32),
    /// The text of each prepared statement. Its index names it.
    prepared: Vec<String>,
    /// The server's major version.
    pub version: u32,
    minor_version: u32,
    /// The server was a standby when the session began. It may have been promoted since.
    pub is_standby: bool,
    /// The encoding in which to ask for rows.
    pub row_encoding: Encoding,
}

impl Connection {
    fn new(socket: Socket, address: SockAddr, stop: &Stop, timeout: Duration) -> Self {
        Self {
            socket: Arc::new(Mutex::new(socket)),
            address,
            input: Input::default(),
            stop: stop.clone(),
            timeout: Some(timeout),
            busy: false,
            backend: (0, 0),
            prepared: Vec::new(),
            version: 0,
            minor_version: 0,
            is_standby: false,
            row_encoding: Encoding::default(),
        }
    }

    /// Whether the server has this bug: if a table is published while a transaction is writing to
    /// it, a stream that is open at the time never sends the table's changes.
    pub fn misses_published_tables(&self) -> bool {
        const FIRST_FIXED: [(u32, u32); 4] = [(14, 18), (15, 13), (16, 9), (17, 5)];
        FIRST_FIXED
            .iter()
            .any(|&(major, minor)| self.version == major && self.minor_version < minor)
    }

    /// Whether the server is a standby now.
    pub fn is_in_recovery(&mut self) -> Result<bool> {
        Ok(self.value::<String>("SELECT pg_is_in_recovery()")? == "t")
    }

    pub fn backend_pid(&self) -> i32 {
        self.backend.0
    }

    pub fn stop(&self) -> &Stop {
        &self.stop
    }

    pub fn socket(&self) -> MutexGuard<'_, Socket> {
        lock(&self.socket)
    }

    pub fn shared_socket(&self) -> Arc<Mutex<Socket>> {
        self.socket.clone()
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        write(&mut out).map_err(|error| {
            Error::stop(format!("a request cannot be sent to PostgreSQL: {error}"))
        })?;
        self.socket().send(&out)
    }

    /// The length of the first unread message, including its header, if the header has arrived.
    #[inline]
    fn message_length(&self) -> Option<usize> {
        let mut header = Bytes(self.input.unread());
        header.u8()?;
        Some((header.u32_be()? as usize).saturating_add(1).max(HEADER_BYTES))
    }

    /// The first unread message's tag and body, if all of it has arrived.
    #[inline]
    pub fn peek(&self) -> Option<(u8, &[u8])> {
        let message = self.input.unread().get(..self.message_length()?)?;
        Some((message[0], &message[HEADER_BYTES..]))
    }

    /// Drops the message that [`Connection::peek`] gave.
    #[inline]
    pub fn consume(&mut self) {
        self.input.consume(self.message_length().unwrap_or_default());
    }

    /// Reads once, with a short timeout, and returns whether anything arrived.
    pub fn fill(&mut self) -> Result<bool> {
        let needed = self.message_length().unwrap_or_default();
        if needed > MAX_MESSAGE_BYTES + HEADER_BYTES {
            return Err(protocol_error());
        }
        self.input.fill(&mut lock(&self.socket), needed)
    }

    /// Waits for the next message.
    pub fn next(&mut self) -> Result<(u8, &[u8])> {
        let mut silent_since = None;
        while self.peek().is_none() {
            if self.fill()? {
                silent_since = None;
                continue;
            }
            self.stop.check()?;
            let silence = silent_since.get_or_insert_with(Instant::now).elapsed();
            if self.timeout.is_some_and(|timeout| silence > timeout) {
                return Err(Error::retry(format!("PostgreSQL has not answered for {silence:.0?}")));
            }
        }
        let length = self.message_length().unwrap_or_default();
        self.input.consume(length);
        let message = self.input.consumed(length);
        Ok((message[0], &message[HEADER_BYTES..]))
    }

    /// Runs statements until they end or a copy starts. The inner error is a non-fatal error from
    /// the server, after which the connection can still be used.
    pub fn try_query(&mut self, sql: &str) -> Result<Result<Rows, ServerError>> {
        self.send(|out| frontend::query(sql, out))?;
        self.await_outcome()
    }

    fn await_outcome(&mut self) -> Result<Result<Rows, ServerError>> {
        self.busy = true;
        let mut outcome = Ok(Rows::new());
        loop {
            match (self.next()?, &mut outcome) {
                ((tag::DATA_ROW, body), Ok(rows)) => {
                    rows.push(data_row(body).ok_or_else(protocol_error)?)
                }
                ((tag::ERROR_RESPONSE, body), _) => match ServerError::parse(body) {
                    error if error.fatal => return Err(error.into()),
                    error => outcome = Err(error),
                },
                (
                    (tag::COPY_IN_RESPONSE | tag::COPY_OUT_RESPONSE | tag::COPY_BOTH_RESPONSE, _),
                    _,
                ) => return Ok(outcome),
                ((tag::READY_FOR_QUERY, _), _) => {
                    self.busy = false;
                    return Ok(outcome);
                }
                _ => {}
            }
        }
    }

    /// As [`Connection::try_query`], but a server error is a failure too.
    pub fn query(&mut self, sql: &str) -> Result<Rows> {
        Ok(self.try_query(sql)??)
    }

    /// Runs a query, and parses the first column of its first row.
    pub fn value<T: FromStr>(&mut self, sql: &str) -> Result<T> {
        cell(&self.query(sql)?, 0)
    }

    /// Runs a query that is asked about one table after another, with `arguments` for its
    /// parameters. It is planned only once, because planning takes far longer than running it.
    pub fn query_prepared(&mut self, sql: &str, arguments: &[&str]) -> Result<Rows> {
        let known = self.prepared.iter().position(|it| it == sql);
        let number = known.unwrap_or(self.prepared.len());
        if known.is_none() {
            self.query(&format!("PREPARE waybill_{number} AS {sql}"))?;
            self.prepared.push(sql.into());
        }
        let arguments = Vec::from_iter(arguments.iter().map(|it| literal(it))).join(", ");
        self.query(&format!("EXECUTE waybill_{number}({arguments})"))
    }

    /// Runs a `SELECT`, and deserializes each row, with its columns as fields.
    pub fn select<T: DeserializeOwned>(&mut self, sql: &str) -> Result<Vec<T>> {
        from_json(self.query(&as_json(sql))?)
    }

    /// As [`Connection::select_one`], for a query that suits [`Connection::query_prepared`].
    pub fn select_prepared<T: DeserializeOwned>(
        &mut self,
        sql: &str,
        arguments: &[&str],
    ) -> Result<Option<T>> {
        Ok(from_json(self.query_prepared(&as_json(sql), arguments)?)?.pop())
    }

    pub fn select_one<T: DeserializeOwned>(&mut self, sql: &str) -> Result<Option<T>> {
        Ok(self.select(sql)?.pop())
    }

    /// Gives `take` the next row of a `COPY TO STDOUT`. Returns false at the end of the rows.
    pub fn copy_row(&mut self, take: impl FnOnce(&[u8])) -> Result<bool> {
        loop {
            match self.next()? {
                (tag::COPY_DATA, row) => {
                    take(row.strip_suffix(b"\n").unwrap_or(row));
                    return Ok(true);
                }
                (tag::ERROR_RESPONSE, body) => return Err(ServerError::parse(body).into()),
                (tag::READY_FOR_QUERY, _) => {
                    self.busy = false;
                    return Ok(false);
                }
                _ => {}
            }
        }
    }

    /// Sends Terminate, and waits briefly for the server to close the connection. By then the
    /// server has read all that was sent, and has released the session's locks and slot.
    pub fn close(&mut self) {
        let mut socket = self.socket();
        socket.set_paced(false);
        let start = Instant::now();
        let mut discarded = vec![0; 64 << 10];
        if socket.send(TERMINATE).is_ok() {
            while start.elapsed() < Duration::from_secs(1) && socket.receive(&mut discarded).is_ok()
            {
            }
        }
        drop(socket);
        self.busy = false;
    }
}

impl Drop for Connection {
    /// Cancels a running statement, because a server that waits for a lock or a transaction does
    /// not notice that its client has gone.
    fn drop(&mut self) {
        if !self.busy {
            return self.close();
        }
        if let Ok(transport) = Transport::connect(&self.address, Duration::from_secs(1)) {
            let mut request = BytesMut::new();
            frontend::cancel_request(self.backend.0, self.backend.1, &mut request);
            _ = Socket::new(transport, PEER).send(&request);
        }
    }
}

fn as_json(select: &str) -> String {
    format!("SELECT row_to_json(selected) FROM ({select}) selected")
}

fn from_json<T: DeserializeOwned>(rows: Rows) -> Result<Vec<T>> {
    let parse = |json: String| {
        serde_json::from_str(&json).map_err(|error| {
            Error::retry(format!("the catalog gave an unexpected answer: {error}"))
        })
    };
    rows.into_iter().flatten().flatten().map(parse).collect()
}

/// Parses a column of the first row.
pub fn cell<T: FromStr>(rows: &Rows, column: usize) -> Result<T> {
    rows.first().and_then(|row| row.get(column)?.as_ref()?.parse().ok()).ok_or_else(protocol_error)
}

/// A table's quoted name, with its schema.
pub fn qualified(schema: &str, table: &str) -> String {
    format!("{}.{}", identifier(schema), identifier(table))
}

pub fn protocol_error() -> Error {
    Error::stop("the server sent a message that waybill cannot read")
        .fix("connect to PostgreSQL itself, not through a connection pooler")
}

fn data_row(body: &[u8]) -> Option<Vec<Option<String>>> {
    let mut body = Bytes(body);
    (0..body.u16_be()?)
        .map(|_| match usize::try_from(body.i32_be()?) {
            Ok(length) => Some(Some(String::from_utf8_lossy(body.take(length)?).into_owned())),
            Err(_) => Some(None),
        })
        .collect()
}
