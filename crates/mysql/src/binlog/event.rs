//! The events of the log, as far as their kinds and fixed fields.

use crate::gtid::{Gtid, Series, is_tag};
use crate::wire::{Bytes, MAX_PACKET, MysqlFields};

pub const HEADER_BYTES: usize = 19;

pub const QUERY: u8 = 2;
pub const ROTATE: u8 = 4;
pub const FORMAT_DESCRIPTION: u8 = 15;
pub const XID: u8 = 16;
pub const TABLE_MAP: u8 = 19;
pub const INCIDENT: u8 = 26;
pub const GTID: u8 = 33;
pub const ANONYMOUS_GTID: u8 = 34;
pub const XA_PREPARE: u8 = 38;
pub const PARTIAL_UPDATE: u8 = 39;
pub const PAYLOAD: u8 = 40;
pub const TAGGED_GTID: u8 = 42;
pub const MARIADB_GTID: u8 = 162;
pub const COMPRESSED_QUERY: u8 = 165;
pub const HEARTBEATS: [u8; 2] = [27, 41];
/// Known to change no row: shutdowns, the context of a statement, notes, lists of GTIDs and keys.
pub const HARMLESS: [u8; 13] = [3, 5, 13, 14, 28, 29, 35, 36, 37, 160, 161, 163, 164];

const LOG_EVENT_IGNORABLE_F: u16 = 0x80;

#[derive(Clone, Copy)]
pub struct Event<'a> {
    pub kind: u8,
    pub seconds: u32,
    pub server_id: u32,
    /// In its file.
    pub start: u32,
    pub end: u32,
    /// A reader that does not know its kind may pass over it, as replicas do.
    pub is_ignorable: bool,
    pub body: Bytes<'a>,
}

impl<'a> Event<'a> {
    /// With its header, and with any checksum.
    pub fn length(header: &[u8]) -> Option<usize> {
        Some(Bytes(header.get(9..)?).u32_le()? as usize)
            .filter(|length| (HEADER_BYTES..=MAX_PACKET).contains(length))
    }

    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut body = Bytes(bytes);
        let (seconds, kind, server_id) = (body.u32_le()?, body.u8()?, body.u32_le()?);
        let (length, end, flags) = (body.u32_le()?, body.u32_le()?, body.u16_le()?);
        let is_ignorable = flags & LOG_EVENT_IGNORABLE_F != 0;
        Some(Self {
            kind,
            seconds,
            server_id,
            start: end.wrapping_sub(length),
            end,
            is_ignorable,
            body,
        })
    }

    /// That of a table map, or of rows.
    pub fn table_id(mut self) -> Option<u64> {
        self.body.uint_le(6)
    }
}

/// The event that starts a group.
pub struct Begin {
    pub gtid: Gtid,
    /// Of the first commit, in microseconds.
    pub time: i64,
    /// MariaDB has no `BEGIN`, and says here whether the group is more than one statement.
    pub is_transaction: bool,
    pub is_xa: bool,
}

impl Begin {
    pub fn parse(Event { kind, seconds, server_id, mut body, .. }: Event<'_>) -> Option<Self> {
        const STANDALONE: u8 = 1;
        const PREPARED_XA: u8 = 64;
        let (gtid, micros, flags) = match kind {
            GTID => plain_gtid(body).map(|(gtid, micros)| (gtid, micros, STANDALONE))?,
            TAGGED_GTID => tagged_gtid(body).map(|(gtid, micros)| (gtid, micros, STANDALONE))?,
            _ => {
                let (number, domain) = (body.uint_le(8)?, body.u32_le()?);
                (Gtid { series: Series::Domain(domain), server_id, number }, 0, body.u8()?)
            }
        };
        let time =
            if micros == 0 { i64::from(seconds) * 1_000_000 } else { micros.try_into().ok()? };
        Some(Self {
            gtid,
            time,
            is_transaction: flags & STANDALONE == 0,
            is_xa: flags & PREPARED_XA != 0,
        })
    }
}

fn mysql_gtid(uuid: [u8; 16], tag: &str, number: u64) -> Option<Gtid> {
    let series = Series::Server {
        uuid: u128::from_be_bytes(uuid),
        tag: (!tag.is_empty()).then(|| tag.into()),
    };
    ((1..=i64::MAX as u64).contains(&number) && (tag.is_empty() || is_tag(tag))).then_some(Gtid {
        series,
        server_id: 0,
        number,
    })
}

fn plain_gtid(mut body: Bytes<'_>) -> Option<(Gtid, u64)> {
    const HAS_ORIGINAL: u64 = 1 << 55;
    let (_flags, uuid, number) = (body.u8()?, body.array()?, body.uint_le(8)?);
    let immediate = body.take(17).and_then(|_| body.uint_le(7)).unwrap_or_default();
    let micros = if immediate & HAS_ORIGINAL == 0 { immediate } else { body.uint_le(7)? };
    Some((mysql_gtid(uuid, "", number)?, micros))
}

/// In MySQL's newer serialisation: numbered fields, all of integers whose low bits give their length.
fn tagged_gtid(mut body: Bytes<'_>) -> Option<(Gtid, u64)> {
    fn number(body: &mut Bytes<'_>) -> Option<u64> {
        match body.0.first()?.trailing_ones() as usize + 1 {
            9 => body.u8().and(body.uint_le(8)),
            width => Some(body.uint_le(width)? >> width),
        }
    }
    fn field(body: &mut Bytes<'_>, id: u64) -> Option<u64> {
        number(body).filter(|&found| found == id).and(number(body))
    }
    let body = &mut body;
    let (_version, _size, _last_needed, _flags) =
        (number(body)?, number(body)?, number(body)?, field(body, 0)?);
    let mut uuid = [field(body, 1)? as u8; 16];
    for byte in &mut uuid[1..] {
        *byte = number(body)? as u8;
    }
    let (signed, tag_length) = (field(body, 2)?, field(body, 3)?);
    let tag = str::from_utf8(body.take(tag_length.try_into().ok()?)?).ok()?;
    let (_parent, _sequence, immediate) = (field(body, 4)?, field(body, 5)?, field(body, 6)?);
    Some((mysql_gtid(uuid, tag, signed >> 1)?, field(body, 7).unwrap_or(immediate)))
}

pub struct Query<'a> {
    pub thread: u32,
    /// The one in use.
    pub schema: &'a [u8],
    /// Of the text.
    pub collation: Option<u16>,
    pub text: std::borrow::Cow<'a, [u8]>,
}

impl<'a> Query<'a> {
    pub fn parse(kind: u8, mut body: Bytes<'a>) -> Option<Self> {
        let (thread, _duration, schema_length, _error) =
            (body.u32_le()?, body.u32_le()?, body.u8()?, body.u16_le()?);
        let (status, schema, _) = (body.prefixed(2)?, body.take(schema_length.into())?, body.u8()?);
        let text = if kind == COMPRESSED_QUERY { inflate(body)?.into() } else { body.0.into() };
        Some(Self { thread, schema, collation: client_collation(Bytes(status)), text })
    }
}

/// The variables ahead of it are always these.
fn client_collation(mut status: Bytes<'_>) -> Option<u16> {
    loop {
        match status.u8()? {
            0 | 3 => status.take(4)?,
            1 => status.take(8)?,
            6 => status.prefixed(1)?,
            4 => return status.u16_le(),
            _ => return None,
        };
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowsOp {
    Insert,
    Update,
    Delete,
}

/// What a kind of event says of its rows.
#[derive(Clone, Copy)]
pub struct RowsKind {
    pub op: RowsOp,
    pub has_extra: bool,
    pub is_compressed: bool,
}

impl RowsKind {
    pub fn of(kind: u8) -> Option<Self> {
        let first =
            [23, 30, 166, 169].into_iter().find(|first| (*first..first + 3).contains(&kind))?;
        let op = [RowsOp::Insert, RowsOp::Update, RowsOp::Delete][usize::from(kind - first)];
        Some(Self { op, has_extra: matches!(first, 30 | 169), is_compressed: first >= 166 })
    }
}

/// MariaDB's form for compressed events and columns.
pub fn inflate(mut packed: Bytes<'_>) -> Option<Vec<u8>> {
    use miniz_oxide::inflate::{decompress_to_vec_with_limit, decompress_to_vec_zlib_with_limit};
    const HAS_NO_WRAPPER: u8 = 8;
    let header = packed.u8().filter(|header| header >> 4 == 8)?;
    let length = usize::try_from(packed.uint_be((header & 7).into())?)
        .ok()
        .filter(|&length| length <= MAX_PACKET)?;
    let unpack = if header & HAS_NO_WRAPPER == 0 {
        decompress_to_vec_zlib_with_limit
    } else {
        decompress_to_vec_with_limit
    };
    unpack(packed.0, length + 1).ok().filter(|bytes| bytes.len() == length)
}
