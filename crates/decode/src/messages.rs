//! Decodes row changes from message values, such as a request's body or a Kafka record.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use waybill_core::calendar::now_micros;
use waybill_core::{
    Batch, Decoder, Error, Header, Message, Record, RecordLocation, Result, Transaction, Values,
};

use crate::journal::{self, Head};
use crate::{DebeziumDecoder, Tables, autocommit_transaction, is_whole_object};

/// The limit on the lines that are held for open transactions, over all streams.
const MAX_HELD_MIB: usize = 256;
const TRANSACTION_HEADERS: [&str; 6] =
    ["waybill.txn", "waybill.seq", "waybill.count", "waybill.split", Header::ORDER, Header::ROW];

/// The format of the changes in a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notation {
    Journal,
    Debezium,
}

/// The [`Decoder`] for journal lines and Debezium's JSON.
pub struct MessageDecoder {
    notation: Notation,
    tables: Tables,
    envelopes: DebeziumDecoder,
    unknown_fields: HashSet<String>,
    /// The open transactions of each stream.
    open: HashMap<Option<usize>, OpenTransactions>,
    held_bytes: usize,
}

/// One stream's journal transactions that have not committed yet.
#[derive(Default)]
struct OpenTransactions {
    transactions: HashMap<String, OpenTransaction>,
    /// Each transaction's start offset and name, ordered so that the oldest is first.
    starts: BTreeSet<(u64, String)>,
    /// The previous line, if it was a damaged change that names no transaction.
    stray: Option<RecordLocation>,
}

#[derive(Default)]
struct OpenTransaction {
    start: u64,
    lines: Vec<Line>,
    /// A bad line that names no transaction, and so may belong to this one.
    stray: Option<RecordLocation>,
}

impl OpenTransactions {
    fn push(&mut self, txn: String, line: Line, stray: Option<RecordLocation>) {
        let open = self.transactions.entry(txn).or_insert_with_key(|txn| {
            let start = stray.as_ref().unwrap_or(&line.location).offset;
            self.starts.insert((start, txn.clone()));
            OpenTransaction { start, lines: Vec::new(), stray }
        });
        open.lines.push(line);
    }

    fn take(&mut self, txn: &str) -> OpenTransaction {
        let open = self.transactions.remove(txn).unwrap_or_default();
        self.starts.remove(&(open.start, txn.into()));
        open
    }

    fn record_stray_line(&mut self, line: &Line) {
        for open in self.transactions.values_mut() {
            open.stray.get_or_insert_with(|| line.location.clone());
        }
        self.stray = journal::may_be_a_change(&line.text).then(|| line.location.clone());
    }
}

struct Line {
    text: Vec<u8>,
    location: RecordLocation,
    headers: Arc<[Header]>,
}

impl Line {
    fn size(&self) -> usize {
        size_of::<Self>() + self.text.len() + self.headers.iter().map(Header::size).sum::<usize>()
    }
}

/// A record, with the headers of the message that carried it.
type DecodedRecord = (Record, Arc<[Header]>);

impl MessageDecoder {
    pub fn new(notation: Notation, tables: Tables) -> Self {
        Self {
            notation,
            tables,
            envelopes: DebeziumDecoder::default(),
            unknown_fields: HashSet::new(),
            open: HashMap::new(),
            held_bytes: 0,
        }
    }

    fn read_journal(
        &mut self,
        stream: Option<usize>,
        line: Line,
        values: &mut Values,
        decoded: &mut Vec<DecodedRecord>,
    ) {
        let open = self.open.entry(stream).or_default();
        let stray = open.stray.take();
        let mut transaction = autocommit_transaction(&line.location, now_micros());
        let (ended, bad_commit) = match Head::parse(&line.text, &mut self.unknown_fields) {
            Head { txn: None, fault: Some(error), .. } => {
                open.record_stray_line(&line);
                return decoded
                    .push((Record::bad(line.location, error, &line.text, None), line.headers));
            }
            Head { txn: None, .. } => {
                (OpenTransaction { lines: vec![line], ..OpenTransaction::default() }, None)
            }
            Head { txn: Some(txn), commit: None, .. } => {
                self.held_bytes += line.size();
                return open.push(txn, line, stray);
            }
            Head { txn: Some(txn), commit: Some(commit), fault } => {
                let ended = open.take(&txn);
                self.held_bytes -= ended.lines.iter().map(Line::size).sum::<usize>();
                transaction = commit.apply(Transaction { label: Some(txn), ..transaction });
                (ended, fault.map(|error| (line, error)))
            }
        };
        let transaction = Arc::new(transaction);
        let start = decoded.len();
        for Line { text, location, headers } in &ended.lines {
            let record =
                journal::record(text, location.clone(), &transaction, 1, &mut self.tables, values);
            decoded.push((record, headers.clone()));
        }
        if let Some((Line { text, location, headers }, error)) = bad_commit {
            decoded.push((Record::bad(location, error, &text, Some(transaction.clone())), headers));
        }
        let records = &mut decoded[start..];
        let first_bad = records.iter().position(|(record, _)| matches!(record, Record::Bad(_)));
        if let Some(bad_line) =
            first_bad.and_then(|index| records[index].0.location().cloned()).or(ended.stray)
        {
            for ((record, _), line) in records.iter_mut().zip(ended.lines) {
                if !matches!(record, Record::Bad(_)) {
                    *record = journal::withheld(&line.text, line.location, &transaction, &bad_line);
                }
            }
            // The bad line goes first, so that a pipeline that halts reports it as the cause.
            records[..=first_bad.unwrap_or_default()].rotate_right(1);
        }
    }

    fn take_open(&mut self, stream: Option<usize>) -> HashMap<String, OpenTransaction> {
        let open = self.open.remove(&stream).unwrap_or_default().transactions;
        self.held_bytes -= open.values().flat_map(|it| &it.lines).map(Line::size).sum::<usize>();
        open
    }
}

impl Decoder for MessageDecoder {
    fn decode(
        &mut self,
        stream: Option<usize>,
        id: &str,
        message: &Message,
        batch: &mut Batch,
    ) -> Result<()> {
        let (Some(value), Some(location)) = (&message.value, &message.location) else {
            return Ok(());
        };
        // The source's transaction headers are dropped, because the sink writes new ones.
        let headers =
            message.headers.iter().filter(|header| !TRANSACTION_HEADERS.contains(&&*header.key));
        let headers: Arc<[Header]> = headers.cloned().collect();
        let mut decoded = Vec::new();
        for text in lines(value) {
            let location = location.clone();
            let headers = headers.clone();
            match self.notation {
                Notation::Journal => self.read_journal(
                    stream,
                    Line { text: text.into(), location, headers },
                    &mut batch.values,
                    &mut decoded,
                ),
                Notation::Debezium => {
                    let record = self.envelopes.decode(
                        message.key.as_deref(),
                        text,
                        location,
                        &mut self.tables,
                        &mut batch.values,
                    );
                    if let Some(record) = record {
                        decoded.push((record, headers));
                    }
                }
            }
        }
        if let Some(txn) = self.take_open(None).keys().min() {
            let error = Error::bad_record(format!("it has no commit for transaction `{txn}`"))
                .fix("add the `commit` line, or leave `txn` out");
            decoded = vec![(Record::bad(location.clone(), error, value, None), headers)];
        } else if self.held_bytes > MAX_HELD_MIB << 20 {
            return Err(Error::stop(format!(
                "at {location}, open transactions pass the limit of {MAX_HELD_MIB} MiB"
            ))
            .fix("check that each transaction has its `commit` line, in the same partition"));
        }
        // If every record belongs to one named journal transaction, that name is the id. Debezium's
        // `txId` cannot serve as one, because other messages share it.
        let mut names = decoded.iter().map(|(record, _)| record.transaction()?.label.as_deref());
        let id = match names.next().flatten() {
            Some(first)
                if self.notation == Notation::Journal && names.all(|name| name == Some(first)) =>
            {
                first.to_owned()
            }
            _ => id.to_owned(),
        };
        push_as_one_transaction(decoded, &id, batch);
        Ok(())
    }

    fn oldest_held(&self, stream: usize) -> Option<u64> {
        let open = self.open.get(&Some(stream))?;
        let oldest = open.starts.first().map(|&(offset, _)| offset);
        oldest.or(open.stray.as_ref().map(|location| location.offset))
    }

    fn forget(&mut self, stream: usize) {
        self.take_open(Some(stream));
    }
}

/// Splits a value into its non-blank lines, unless it is one JSON object spread over several.
fn lines(value: &[u8]) -> Vec<&[u8]> {
    let value = value.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(value);
    let lines =
        value.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.trim_ascii().is_empty());
    let lines: Vec<_> = lines.collect();
    if lines.len() > 1 && !is_whole_object(lines[0]) && is_whole_object(value) {
        vec![value]
    } else {
        lines
    }
}

/// Appends the records to `batch` as one transaction named `id`.
fn push_as_one_transaction(decoded: Vec<DecodedRecord>, id: &str, batch: &mut Batch) {
    for (ordinal, (mut record, headers)) in (1..).zip(decoded) {
        match &mut record {
            Record::Change(change) => {
                Arc::make_mut(&mut change.transaction).id = id.into();
                change.ordinal = ordinal;
                change.headers = headers.to_vec();
            }
            Record::Bad(bad) => {
                Arc::make_mut(bad.transaction.get_or_insert_default()).id = id.into()
            }
            Record::Message(_) => {}
        }
        batch.push(record);
    }
}
