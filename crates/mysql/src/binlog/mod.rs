//! The connection on which the log arrives.

pub mod event;
mod group;
mod held;
pub mod statement;

use std::sync::Arc;
use std::time::Duration;

use waybill_core::{Error, Result, Stop};
use waybill_database::net::IdleTimeout;

use self::event::Event;
use self::group::Groups;
pub use self::group::{Committed, unreadable};
pub use self::held::Replay;
use crate::checkpoint::BinlogPosition;
use crate::gtid::Gtids;
use crate::server::START_OVER;
use crate::wire::server_error::{BINLOG_UNREADABLE, ServerError};
use crate::wire::{Connection, is_end, protocol_error};
use crate::{Settings, Url};

const COM_BINLOG_DUMP: u8 = 18;
const COM_BINLOG_DUMP_GTID: u8 = 30;
const HEARTBEAT: Duration = Duration::from_millis(500);
/// MariaDB sends no heartbeats while it searches a file for the start.
const MAX_SILENCE: Duration = Duration::from_secs(60);

pub struct Binlog {
    connection: Connection,
    pub groups: Groups,
    /// Each file says so of itself.
    has_checksums: bool,
    /// The end of the last event outside any group.
    pub place: BinlogPosition,
    idle_timeout: IdleTimeout,
}

/// Asks for all that follows `from`. A server ends an earlier reader with the same id, and it ends
/// the log for one with none.
pub fn request(
    connection: &mut Connection,
    from: &Gtids,
    reader_id: u32,
) -> Result<Result<(), ServerError>> {
    let nanos = HEARTBEAT.as_nanos();
    // Unless it is strict, MariaDB passes over a position that it never had, and all until the next from that server.
    connection.query(&format!(
        "SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', @master_heartbeat_period = {nanos},
         @source_heartbeat_period = {nanos}, @mariadb_slave_capability = 4, @slave_connect_state = '{from}',
         @slave_gtid_strict_mode = 1"
    ))?;
    let (no_flags, id) = (&[0, 0][..], &reader_id.to_le_bytes());
    if connection.is_mariadb() {
        connection.command(COM_BINLOG_DUMP, &[&4u32.to_le_bytes(), no_flags, id].concat())?;
    } else {
        let (no_file, set) = (&[0; 4], from.encode());
        let body =
            [no_flags, id, no_file, &4u64.to_le_bytes(), &(set.len() as u32).to_le_bytes(), &set]
                .concat();
        connection.command(COM_BINLOG_DUMP_GTID, &body)?;
    }
    Ok(connection.answer()?.map(drop))
}

impl Binlog {
    /// `from` is `delivered`, or earlier.
    pub fn open(
        settings: &Arc<Settings>,
        url: &Url,
        from: Gtids,
        delivered: &Gtids,
        stop: &Stop,
    ) -> Result<Self> {
        let mut connection = Connection::open(url, stop)?;
        let server_id = connection.value("SELECT @@server_id")?;
        // Far above the ids that people give their servers.
        let reader_id = 1 << 31
            | if settings.options.dry_run {
                fastrand::u32(..)
            } else {
                settings.fingerprint() as u32
            };
        request(&mut connection, &from, reader_id)?.map_err(explain)?;
        let groups = Groups::new(settings.clone(), from, delivered);
        let mut binlog = Self {
            connection,
            groups,
            has_checksums: false,
            place: BinlogPosition { server_id, ..BinlogPosition::default() },
            idle_timeout: IdleTimeout::new("the database", MAX_SILENCE),
        };
        binlog.take_packet()?;
        Ok(binlog)
    }

    /// Reads once, waiting a moment.
    pub fn fill(&mut self) -> Result<()> {
        self.idle_timeout.watch(|| self.connection.fill()).map(drop)
    }

    /// The next group, if all of it has arrived.
    pub fn next(&mut self) -> Result<Option<Committed>> {
        while self.connection.advance() {
            if let Some(committed) = self.take_packet()? {
                return Ok(Some(committed));
            }
        }
        Ok(None)
    }

    fn take_packet(&mut self) -> Result<Option<Committed>> {
        let mut bytes = match self.connection.packet() {
            [0, event @ ..] => event,
            packet if is_end(packet) => return Err(Error::retry("the database ended the stream")),
            packet => return Err(explain(ServerError::parse(packet))),
        };
        let kind = Event::length(bytes)
            .filter(|&length| length == bytes.len())
            .map(|_| bytes[4])
            .ok_or_else(protocol_error)?;
        if kind == event::FORMAT_DESCRIPTION {
            self.has_checksums = bytes[bytes.len() - 5] == 1;
            self.groups.start_file();
            return Ok(None);
        } else if event::HEARTBEATS.contains(&kind) {
            return Ok(None);
        } else if self.has_checksums {
            let BinlogPosition { file, offset, .. } = &self.place;
            let whole = bytes
                .split_last_chunk()
                .filter(|(rest, sum)| crc32fast::hash(rest) == u32::from_le_bytes(**sum));
            (bytes, _) = whole.ok_or_else(|| {
                Error::stop(format!("an event after offset {offset} of `{file}` fails its checksum"))
                    .fix(format!("run again; if it recurs the file is damaged, so connect to a replica, or {START_OVER}"))
            })?;
        }
        let mut event = Event::parse(bytes).ok_or_else(protocol_error)?;
        if kind == event::ROTATE {
            self.place.offset = event.body.uint_le(8).ok_or_else(protocol_error)?;
            self.place.file = String::from_utf8_lossy(event.body.0).into();
            return Ok(None);
        }
        let committed = self.groups.take(event)?;
        if event.end > 0 && !self.groups.is_within_one() {
            self.place.offset = event.end.into();
        }
        Ok(committed)
    }
}

fn explain(error: ServerError) -> Error {
    let is_gap = error.code == BINLOG_UNREADABLE;
    let error = Error::from(error).context("the binary log cannot be read");
    if is_gap {
        error.fix(format!(
            "connect to a server whose log goes on from the checkpoint; or {START_OVER}"
        ))
    } else {
        error
    }
}
