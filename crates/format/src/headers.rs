//! The headers that users ask for, such as journal control fields, and `waybill.origin`.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use waybill_core::calendar::MICROS_PER_SECOND;
use waybill_core::{Change, Diagnostic, Header, Located, MessageBuilder, Row, Type, Value};

use crate::json::JsonBuffer;
use crate::{datetime, plain};

/// One of IBM CDC's journal control fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JournalField {
    EntryType,
    LocalTime,
    UtcTime,
    TransactionNumber,
    LogPosition,
    Ordinal,
    Code,
    Schema,
    Table,
    Journal,
    Host,
    User,
    Job,
    Program,
    /// A field that no source provides, which is always empty.
    Empty,
}

const JOURNAL_FIELDS: [(&str, JournalField); 17] = [
    ("ENTTYP", JournalField::EntryType),
    ("TIMSTAMP", JournalField::LocalTime),
    ("UTC_TIMESTAMP", JournalField::UtcTime),
    ("CCID", JournalField::TransactionNumber),
    ("SEQNO", JournalField::LogPosition),
    ("CNTRRN", JournalField::Ordinal),
    ("CODE", JournalField::Code),
    ("LIBRARY", JournalField::Schema),
    ("OBJECT", JournalField::Table),
    ("MEMBER", JournalField::Table),
    ("JOURNAL", JournalField::Journal),
    ("SYSTEM", JournalField::Host),
    ("USER", JournalField::User),
    ("JOB", JournalField::Job),
    ("JOBUSER", JournalField::Empty),
    ("JOBNO", JournalField::Empty),
    ("PROGRAM", JournalField::Program),
];

impl JournalField {
    /// The fields that the audit formats include by default.
    pub const AUDITED: [(&str, Self); 3] =
        [JOURNAL_FIELDS[0], JOURNAL_FIELDS[1], JOURNAL_FIELDS[3]];

    /// Looks a field up by name, ignoring case, and returns it with its canonical name.
    pub fn named(name: &Located<String>) -> Result<(&'static str, Self), Diagnostic> {
        let found =
            JOURNAL_FIELDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name.value));
        found.copied().ok_or_else(|| {
            name.error(format!("`{}` is not a journal control field", name.value))
                .suggest(&name.value, JOURNAL_FIELDS.map(|(known, _)| known))
        })
    }

    pub fn write(self, out: &mut Vec<u8>, change: &Change, entry_type: &str, zone: &TimeZone) {
        let Change { table, transaction, .. } = change;
        match self {
            Self::EntryType => out.raw(entry_type),
            Self::LocalTime => datetime::journal_timestamp(out, local_time(transaction.time, zone)),
            Self::UtcTime => datetime::journal_timestamp(out, transaction.time),
            Self::TransactionNumber => match &transaction.label {
                Some(label) => out.raw(label),
                None => out.int(transaction.number),
            },
            Self::LogPosition => out.int(transaction.log_position),
            Self::Ordinal => out.int(change.ordinal),
            Self::Code => out.raw(if change.op.is_snapshot() { "U" } else { "R" }),
            Self::Schema => out.raw(&table.schema),
            Self::Table => out.raw(&table.name),
            Self::Journal => out.raw(&table.origin.journal),
            Self::Host => out.raw(&table.origin.host),
            Self::User => out.raw(transaction.author.user.as_deref().unwrap_or_default()),
            Self::Job => out.raw(transaction.author.job.as_deref().unwrap_or_default()),
            Self::Program => out.raw(transaction.author.program.as_deref().unwrap_or_default()),
            Self::Empty => {}
        }
    }
}

/// Shifts a time, in microseconds since 1970, by the zone's offset at that time.
pub fn local_time(time: i64, zone: &TimeZone) -> i64 {
    let instant = Timestamp::from_microsecond(time).unwrap_or_default();
    time.saturating_add(i64::from(zone.to_offset(instant).seconds()) * MICROS_PER_SECOND)
}

/// Where a header's value comes from.
pub enum HeaderValue {
    Journal(JournalField),
    /// A cell of the row, by its index.
    Column(usize, Type),
    /// A cell that describes the change, and that the tombstone after a delete's record lacks.
    Metadata(usize, Type),
    /// A named field of a raw record, which only a script can read.
    Described(String),
    Fixed(String),
    /// An Avro schema: the key's for 0, and the value's for 1.
    Schema(usize),
}

/// The header values that only the writer of a message's key and value can supply.
#[derive(Default)]
pub struct HeaderContext<'a> {
    /// The values of the raw record's fields that are sent as headers, by field name.
    pub described: &'a [(String, Option<Vec<u8>>)],
    /// The Avro schemas of the key and the value, as JSON.
    pub schemas: [Option<&'a str>; 2],
    /// The message is the tombstone that follows a delete's record.
    pub follows_delete: bool,
}

/// One table's headers, in order.
pub struct HeaderPlan {
    pub headers: Vec<(String, HeaderValue)>,
    /// The value of `waybill.origin`, unless the table owns its topic.
    pub origin: Option<String>,
    pub time_zone: TimeZone,
}

impl HeaderPlan {
    /// Writes the headers. A column that the source did not send gets no header.
    pub fn write(
        &self,
        builder: &mut MessageBuilder<'_>,
        change: &Change,
        entry_type: &str,
        row: Option<Row<'_>>,
        HeaderContext { described, schemas, follows_delete }: &HeaderContext<'_>,
    ) {
        for (key, source) in &self.headers {
            match source {
                HeaderValue::Journal(field) => builder
                    .header_with(key, |out| field.write(out, change, entry_type, &self.time_zone)),
                HeaderValue::Fixed(text) => builder.header(key, Some(text.as_bytes())),
                &HeaderValue::Schema(part) => builder.header(key, schemas[part].map(str::as_bytes)),
                HeaderValue::Described(name) => {
                    if let Some((_, value)) = described.iter().find(|(field, _)| field == name) {
                        builder.header(key, value.as_deref());
                    }
                }
                HeaderValue::Metadata(..) if *follows_delete => {}
                HeaderValue::Column(index, ty) | HeaderValue::Metadata(index, ty) => {
                    match row.map_or(Value::Absent, |row| row.get(*index)) {
                        Value::Absent | Value::Unchanged => {}
                        Value::Null => builder.header(key, None),
                        value => builder.header_with(key, |out| plain::write_text(out, ty, value)),
                    }
                }
            }
        }
        if let Some(origin) = &self.origin
            && change.location.is_none()
        {
            builder.header("waybill.origin", Some(origin.as_bytes()));
        }
    }

    pub fn has_entry_type(&self) -> bool {
        let is_entry_type =
            |source: &_| matches!(source, HeaderValue::Journal(JournalField::EntryType));
        self.headers.iter().any(|(_, source)| is_entry_type(source))
    }
}

pub fn copy_headers(builder: &mut MessageBuilder<'_>, headers: &[Header]) {
    for header in headers {
        builder.header(&header.key, header.value.as_deref());
    }
}
