//! A small blocking client for MySQL's protocol.
//!
//! The usual drivers do not know MariaDB's GTIDs, verify no checksums, and allocate every value of
//! every row. This client parses packets in place, in the receive buffer.

mod bytes;
mod login;
pub mod server_error;

use std::str::FromStr;
use std::time::{Duration, Instant};

use waybill_core::{Error, Result, Stop};
pub use waybill_database::net::Bytes;
use waybill_database::net::{Input, Socket};

pub use self::bytes::{MysqlFields, is_set};
use self::server_error::ServerError;

const HEADER_BYTES: usize = 4;
/// A packet with a payload of this length is continued in the next packet.
const MAX_PAYLOAD_LENGTH: usize = 0xFF_FFFF;
/// The largest possible `max_allowed_packet`, plus room for an event's header.
pub const MAX_PACKET: usize = (1 << 30) + 4096;

const OK_PACKET: u8 = 0;
const EOF_PACKET: u8 = 0xFE;
const ERR_PACKET: u8 = 0xFF;
/// Stands for a null in a text result row.
const NULL_COLUMN: u8 = 0xFB;

const COM_QUIT: u8 = 1;
const COM_QUERY: u8 = 3;
const COM_STMT_PREPARE: u8 = 22;
const COM_STMT_EXECUTE: u8 = 23;
const COM_STMT_CLOSE: u8 = 25;

/// The rows of a text result set. A null is read as an empty string.
pub type Rows = Vec<Vec<String>>;

/// A connection to the server, and the packet that it last received.
pub struct Connection {
    socket: Socket,
    input: Input,
    /// The reassembled payload of a packet that was split into several parts.
    joined: Vec<u8>,
    /// The length of the current packet, or `None` if the packet is in `joined`.
    length: Option<usize>,
    sequence: u8,
    stop: Stop,
    /// How long the server may be silent while an answer is due.
    pub timeout: Option<Duration>,
    /// The prepared statement whose rows are arriving.
    statement: Option<u32>,
    is_mariadb: bool,
    pub version: [u32; 3],
    /// The session's id in the handshake. A pooler gives one of its own.
    pub greeted_as: u32,
}

impl Connection {
    fn new(socket: Socket, stop: &Stop, timeout: Duration) -> Self {
        Self {
            socket,
            input: Input::default(),
            joined: Vec::new(),
            length: Some(0),
            sequence: 0,
            stop: stop.clone(),
            timeout: Some(timeout),
            statement: None,
            is_mariadb: false,
            version: [0; 3],
            greeted_as: 0,
        }
    }

    pub fn stop(&self) -> &Stop {
        &self.stop
    }

    pub fn is_mariadb(&self) -> bool {
        self.is_mariadb
    }

    /// The server's name for [`waybill_core::Origin::product`].
    pub fn product(&self) -> &'static str {
        if self.is_mariadb { "mariadb" } else { "mysql" }
    }

    fn send(&mut self, mut packet: &[u8]) -> Result<()> {
        loop {
            let part = packet.split_off(..packet.len().min(MAX_PAYLOAD_LENGTH)).unwrap_or_default();
            let header = part.len() as u32 | u32::from(self.sequence) << 24;
            self.sequence = self.sequence.wrapping_add(1);
            self.socket.send(&[&header.to_le_bytes(), part].concat())?;
            if part.len() < MAX_PAYLOAD_LENGTH {
                return Ok(());
            }
        }
    }

    /// Sends a command, without waiting for the response.
    pub fn command(&mut self, code: u8, body: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.send(&[&[code], body].concat())
    }

    /// Moves to the next packet, if all of it has arrived.
    #[inline]
    pub fn advance(&mut self) -> bool {
        if self.length.is_none() {
            self.joined = Vec::new();
            self.length = Some(0);
        }
        while let Some(length) =
            self.next_length().filter(|length| HEADER_BYTES + length <= self.input.unread().len())
        {
            self.sequence = self.input.unread()[3].wrapping_add(1);
            self.input.consume(HEADER_BYTES + length);
            if length < MAX_PAYLOAD_LENGTH && self.joined.is_empty() {
                self.length = Some(length);
                return true;
            }
            self.joined.extend_from_slice(self.input.consumed(length));
            if length < MAX_PAYLOAD_LENGTH {
                self.length = None;
                return true;
            }
        }
        false
    }

    #[inline]
    fn next_length(&self) -> Option<usize> {
        Some(Bytes(self.input.unread()).u32_le()? as usize & MAX_PAYLOAD_LENGTH)
    }

    /// The payload of the packet that [`Connection::advance`] last moved to.
    #[inline]
    pub fn packet(&self) -> &[u8] {
        self.length.map_or(&self.joined, |length| self.input.consumed(length))
    }

    /// Reads from the socket once, waiting briefly for data. Returns whether any arrived.
    pub fn fill(&mut self) -> Result<bool> {
        if self.joined.len() > MAX_PACKET {
            return Err(protocol_error());
        }
        let needed = self.next_length().unwrap_or_default() + HEADER_BYTES;
        self.input.fill(&mut self.socket, needed)
    }

    /// Waits for the next packet.
    #[inline]
    pub fn next(&mut self) -> Result<&[u8]> {
        let mut silent_since = None;
        while !self.advance() {
            if self.fill()? {
                silent_since = None;
                continue;
            }
            self.stop.check()?;
            let silence = silent_since.get_or_insert_with(Instant::now).elapsed();
            if self.timeout.is_some_and(|timeout| silence > timeout) {
                return Err(Error::retry(format!(
                    "the database has not answered for {silence:.0?}"
                )));
            }
        }
        Ok(self.packet())
    }

    /// Waits for the next packet. The inner error is the server's, if it sent an error packet.
    #[inline]
    pub fn read_response(&mut self) -> Result<Result<Bytes<'_>, ServerError>> {
        let packet = self.next()?;
        Ok(if packet.first() == Some(&ERR_PACKET) {
            Err(ServerError::parse(packet))
        } else {
            Ok(Bytes(packet))
        })
    }

    /// Skips the column definitions of a result set.
    fn skip_definitions(&mut self) -> Result<()> {
        while !is_eof(self.read_response()??.0) {}
        Ok(())
    }

    /// Runs one or more statements, and returns the rows of all. The inner error is the server's,
    /// and leaves the connection usable.
    pub fn try_query(&mut self, sql: &str) -> Result<Result<Rows, ServerError>> {
        const SERVER_MORE_RESULTS_EXISTS: u16 = 8;
        self.command(COM_QUERY, sql.as_bytes())?;
        let mut rows = Rows::new();
        let mut is_in_rows = false;
        loop {
            let mut packet = match self.read_response()? {
                Ok(packet) => packet,
                Err(error) => return Ok(Err(error)),
            };
            let status = if is_in_rows && is_eof(packet.0) {
                packet.take(3).and_then(|_| packet.u16_le())
            } else if is_in_rows {
                rows.push(text_row(packet).ok_or_else(protocol_error)?);
                continue;
            } else if packet.u8() == Some(OK_PACKET) {
                packet.lenenc_int().and(packet.lenenc_int()).and_then(|_| packet.u16_le())
            } else {
                self.skip_definitions()?;
                is_in_rows = true;
                continue;
            };
            is_in_rows = false;
            if status.ok_or_else(protocol_error)? & SERVER_MORE_RESULTS_EXISTS == 0 {
                return Ok(Ok(rows));
            }
        }
    }

    /// Like [`Connection::try_query`], but treats an error from the server as any other.
    pub fn query(&mut self, sql: &str) -> Result<Rows> {
        Ok(self.try_query(sql)??)
    }

    /// Runs a query, and returns the first `N` columns of each row.
    pub fn select<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        let cut = |mut row: Vec<String>| {
            row.truncate(N);
            row.try_into().map_err(|_| protocol_error())
        };
        self.query(sql)?.into_iter().map(cut).collect()
    }

    /// Runs a query, and parses the first column of the first row.
    pub fn value<T: FromStr>(&mut self, sql: &str) -> Result<T> {
        self.query(sql)?
            .first()
            .and_then(|row| row.first()?.parse().ok())
            .ok_or_else(protocol_error)
    }

    /// Starts a `SELECT` as a prepared statement. Its rows then come in the binary protocol, which
    /// does not round floats as the text protocol does.
    pub fn start_scan(&mut self, sql: &str) -> Result<()> {
        // `CURSOR_TYPE_NO_CURSOR`, and an iteration count of 1.
        const NO_CURSOR_ONCE: [u8; 5] = [0, 1, 0, 0, 0];
        self.command(COM_STMT_PREPARE, sql.as_bytes())?;
        let mut prepared = self.read_response()??;
        let statement = prepared.u8().and(prepared.u32_le()).ok_or_else(protocol_error)?;
        self.skip_definitions()?;
        self.command(COM_STMT_EXECUTE, &[&statement.to_le_bytes()[..], &NO_CURSOR_ONCE].concat())?;
        self.statement = Some(statement);
        self.skip_definitions()
    }

    /// Moves to the scan's next row. Returns false at its end.
    #[inline]
    pub fn next_row(&mut self) -> Result<bool> {
        if !is_eof(self.read_response()??.0) {
            return Ok(true);
        }
        if let Some(statement) = self.statement.take() {
            self.command(COM_STMT_CLOSE, &statement.to_le_bytes())?;
        }
        Ok(false)
    }

    /// Releases this session's named locks, and waits briefly for the server to confirm.
    pub fn close(&mut self) {
        self.stop = Stop::default();
        self.timeout = Some(Duration::from_secs(1));
        _ = self.try_query("DO RELEASE_ALL_LOCKS()");
    }
}

impl Drop for Connection {
    /// Sends `COM_QUIT`, since the server counts and logs connections that end without it as
    /// aborted.
    fn drop(&mut self) {
        _ = self.command(COM_QUIT, &[]);
    }
}

/// Whether this is an EOF packet. A row can start with the same byte, but is then longer.
#[inline]
pub fn is_eof(packet: &[u8]) -> bool {
    packet.first() == Some(&EOF_PACKET) && packet.len() < 9
}

fn text_row(mut packet: Bytes<'_>) -> Option<Vec<String>> {
    let mut row = Vec::new();
    while !packet.0.is_empty() {
        row.push(match packet.0.strip_prefix(&[NULL_COLUMN]) {
            Some(rest) => {
                packet.0 = rest;
                String::new()
            }
            None => String::from_utf8_lossy(packet.lenenc_bytes()?).into(),
        });
    }
    Some(row)
}

pub fn protocol_error() -> Error {
    Error::stop("the server sent a packet that waybill cannot read")
        .fix("connect to MySQL or MariaDB itself, not through a proxy")
}

/// Quotes a name for SQL.
pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Quotes a schema and a table for SQL, and joins them.
pub fn qualified(schema: &str, table: &str) -> String {
    format!("{}.{}", identifier(schema), identifier(table))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Writes an SQL string literal in hexadecimal, which means the same under every `sql_mode`.
pub fn literal(text: &str) -> String {
    format!("_utf8mb4 x'{}'", hex(text.as_bytes()))
}
