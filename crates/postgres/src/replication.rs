//! The replication connection: the log coming in, and confirmations going out.
//!
//! The slot is confirmed only up to a position that the sink has committed. Confirming on send
//! looks equivalent, but a crash between send and commit would lose rows that PostgreSQL has
//! discarded. Confirmations double as signs of life, so a thread of their own keeps them going
//! while the reader waits for the sink or takes a snapshot.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use waybill_core::calendar::now_micros;
use waybill_core::{Error, Result, lock};
use waybill_database::net::{IdleTimeout, Socket};

use crate::checkpoint::Confirmed;
use crate::lsn::Lsn;
use crate::pgoutput::{self, EPOCH_MICROS};
use crate::slot::START_OVER;
use crate::wire::server_error::{
    OBJECT_IN_USE, OBJECT_NOT_IN_PREREQUISITE_STATE, ServerError, UNDEFINED_OBJECT,
};
use crate::wire::{Bytes, Connection, Encoding, identifier, protocol_error};

const STATUS_INTERVAL: Duration = Duration::from_millis(200);
/// How long a predecessor's server process gets to let go of the slot.
const SLOT_WAIT: Duration = Duration::from_secs(5);
/// For a server with no `wal_sender_timeout`.
const MAX_SILENCE: Duration = Duration::from_secs(600);

pub enum Event<'a> {
    Data {
        lsn: Lsn,
        sent_at: i64,
        message: &'a [u8],
    },
    /// Every transaction that commits ahead of `lsn` has been sent.
    Keepalive {
        lsn: Lsn,
    },
    Other,
}

pub struct Replication {
    pub connection: Connection,
    stream: Option<Stream>,
}

struct Stream {
    status: Arc<StatusSender>,
    /// Dropping this ends the thread that sends statuses.
    _status_thread: mpsc::Sender<()>,
    idle_timeout: IdleTimeout,
}

impl Replication {
    pub fn new(connection: Connection) -> Self {
        Self { connection, stream: None }
    }

    pub fn is_streaming(&self) -> bool {
        self.stream.is_some()
    }

    pub fn start(
        &mut self,
        slot: &str,
        from: Lsn,
        publications: &[String],
        with_messages: bool,
        confirmed: Arc<Confirmed>,
    ) -> Result<()> {
        let timeout = "SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout'";
        // A busy server answers within half of its own timeout.
        let max_silence = match self.connection.value(timeout)? {
            0 => MAX_SILENCE,
            millis => Duration::from_millis(millis).max(Duration::from_secs(10)),
        };
        let names = publications.iter().map(|name| identifier(name)).collect::<Vec<_>>().join(",");
        // The replication grammar has no backslash escapes, so `literal` does not suit it.
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {from} (proto_version '1', messages '{with_messages}', publication_names '{}')",
            identifier(slot),
            names.replace('\'', "''")
        );
        // The command is sent as UTF-8, which reads the same in another encoding only if it is ASCII.
        if !command.is_ascii() && !self.connection.row_encoding.is_utf8() {
            self.connection.row_encoding = Encoding::default();
        }
        self.connection
            .query(&format!("SET client_encoding = {}", self.connection.row_encoding.name))?;
        let start = Instant::now();
        while let Err(error) = self.connection.try_query(&command)? {
            if error.code != OBJECT_IN_USE || start.elapsed() > SLOT_WAIT {
                return Err(stream_error(error).context(format!("slot `{slot}` cannot be read")));
            }
            self.connection.stop().sleep(Duration::from_millis(50))?;
        }

        let status = Arc::new(StatusSender { confirmed, sent: Mutex::new(None) });
        let (status_thread, ended) = mpsc::channel();
        let (socket, shared) = (self.connection.shared_socket(), status.clone());
        std::thread::spawn(move || {
            while ended.recv_timeout(STATUS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                // If the reader holds the socket, it sends the status itself; and it will find
                // any error.
                _ = socket.try_lock().map(|mut socket| shared.send_if_due(&mut socket));
            }
        });
        self.stream = Some(Stream {
            status,
            _status_thread: status_thread,
            idle_timeout: IdleTimeout::new("PostgreSQL", max_silence),
        });
        Ok(())
    }

    /// Reads once, waiting a moment. Returns whether anything arrived.
    pub fn fill(&mut self, backlog: bool) -> Result<bool> {
        let Some(stream) = &mut self.stream else { return Ok(false) };
        let mut socket = self.connection.socket();
        socket.set_paced(backlog);
        stream.status.send_if_due(&mut socket)?;
        drop(socket);
        stream.idle_timeout.watch(|| self.connection.fill())
    }

    /// The next event, if all of it has arrived. It stays next until it is consumed.
    pub fn peek(&self) -> Result<Option<Event<'_>>> {
        match self.connection.peek() {
            None => Ok(None),
            Some((b'd', body)) => copy_data(Bytes(body)).map(Some).ok_or_else(protocol_error),
            Some((b'E', body)) => Err(stream_error(ServerError::parse(body))),
            Some((b'N', body)) => match ServerError::parse(body) {
                // From version 18 on, a missing publication is a mere warning, and rows are skipped.
                notice if notice.code == OBJECT_NOT_IN_PREREQUISITE_STATE => {
                    Err(stream_error(notice))
                }
                _ => Ok(Some(Event::Other)),
            },
            Some((b'S', _)) => Ok(Some(Event::Other)),
            Some((b'c' | b'C', _)) => Err(Error::retry("PostgreSQL ended the stream")),
            Some(_) => Err(protocol_error()),
        }
    }
}

impl Drop for Replication {
    fn drop(&mut self) {
        if let Some(stream) = self.stream.take() {
            _ = stream.status.send(&mut self.connection.socket());
            self.connection.close();
        }
    }
}

fn stream_error(error: ServerError) -> Error {
    let is_gap = matches!(&*error.code, OBJECT_NOT_IN_PREREQUISITE_STATE | UNDEFINED_OBJECT);
    let error = Error::from(error);
    if is_gap { error.fix(START_OVER) } else { error }
}

fn copy_data(mut body: Bytes<'_>) -> Option<Event<'_>> {
    let (kind, lsn) = (body.u8()?, Lsn(body.u64_be()?));
    match kind {
        b'k' => Some(Event::Keepalive { lsn }),
        b'w' => {
            let (_log_end, sent_at) = (body.u64_be()?, pgoutput::time(&mut body)?);
            Some(Event::Data { lsn, sent_at, message: body.0 })
        }
        _ => None,
    }
}

struct StatusSender {
    confirmed: Arc<Confirmed>,
    sent: Mutex<Option<Instant>>,
}

impl StatusSender {
    fn send_if_due(&self, socket: &mut Socket) -> Result<()> {
        let mut sent = lock(&self.sent);
        if sent.is_some_and(|sent| sent.elapsed() < STATUS_INTERVAL) {
            return Ok(());
        }
        *sent = Some(Instant::now());
        self.send(socket)
    }

    /// Always asks for a reply: that shows the connection to be alive, and where the log ends.
    fn send(&self, socket: &mut Socket) -> Result<()> {
        let lsn = &self.confirmed.lsn().0.to_be_bytes()[..];
        let now = (now_micros() - EPOCH_MICROS).to_be_bytes();
        socket.send(&[b"d\0\0\0\x26r", lsn, lsn, lsn, &now, &[1]].concat())
    }
}
