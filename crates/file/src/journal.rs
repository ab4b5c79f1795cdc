//! Journals, in which the lines of several transactions may be interleaved.
//!
//! Lines are read twice. The first pass records only where each transaction's lines are, and the
//! second pass decodes them after its commit. So an open transaction keeps only offsets in memory,
//! and a restart need only go back to the first line of the oldest open transaction.
//!
//! The first pass also finds bad lines. A transaction that has one is delivered as bad records.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use waybill_core::calendar::now_micros;
use waybill_core::{Batch, Error, Record, RecordLocation, Result, Transaction, Unit, Values};
use waybill_decode::journal::{self, Head};
use waybill_decode::{Tables, autocommit_transaction};

use crate::checkpoint::{FileCheckpoint, FilePosition};
use crate::input::Input;
use crate::lines::{Line, Lines};
use crate::window::Window;

/// The limit on transactions that are open at once.
const MAX_OPEN: usize = 100_000;
/// The limit on the line ranges of all open transactions together.
const MAX_RANGES: usize = 1_000_000;

/// Groups a journal's lines by transaction, and delivers each transaction at its commit.
pub struct Journal {
    /// The open transactions, by their `txn` field.
    open: HashMap<String, OpenTransaction>,
    /// The `start` of each open transaction.
    starts: BTreeSet<FilePosition>,
    /// The number of line ranges in all open transactions.
    ranges: usize,
    /// The offset at which the last non-blank line ended.
    last_end: u64,
    /// The start of the last non-blank line, if it was a damaged change that names no transaction.
    stray: Option<FilePosition>,
    committed: Option<CommittedTransaction>,
    second_pass: Window,
    /// The names of unknown fields for which a warning has been logged.
    unknown_fields: HashSet<String>,
    /// Scratch state for the first pass. It is separate so that table schemas reach the sink in
    /// commit order.
    trial: (Tables, Values),
}

/// Consecutive lines of one transaction.
#[derive(Clone, Copy)]
struct LineRange {
    start: FilePosition,
    end: u64,
}

/// A transaction that awaits its commit.
struct OpenTransaction {
    /// Where a restart must read from, to rebuild this transaction's state.
    start: FilePosition,
    ranges: Vec<LineRange>,
    bad_line: Option<BadLine>,
}

/// The line that makes a transaction bad.
#[derive(Clone, Copy)]
enum BadLine {
    /// A bad line that names this transaction.
    Own(LineRange),
    /// A damaged line that names no transaction, and may have belonged to this one. It was
    /// delivered as a bad record of its own.
    Stray(FilePosition),
}

/// A transaction that is being delivered.
struct CommittedTransaction {
    transaction: Arc<Transaction>,
    ranges: VecDeque<LineRange>,
    ordinal: u64,
    bad_line: Option<RecordLocation>,
}

impl Journal {
    /// `trial` is used only by the first pass, to find bad lines.
    pub fn new(trial: Tables) -> Self {
        Self {
            open: HashMap::new(),
            starts: BTreeSet::new(),
            ranges: 0,
            last_end: 0,
            stray: None,
            committed: None,
            second_pass: Window::default(),
            unknown_fields: HashSet::new(),
            trial: (trial, Values::default()),
        }
    }

    /// Where a restart must read from, to rebuild the open transactions.
    pub fn oldest_open(&self) -> Option<FilePosition> {
        self.starts.first().copied().or(self.stray)
    }

    /// The first pass over the input's next line. A line outside any transaction is appended to the
    /// batch at once.
    pub fn scan(
        &mut self,
        line: &Line<'_>,
        input: &Input,
        tables: &mut Tables,
        batch: &mut Batch,
    ) -> Result<()> {
        let start = input.window.at;
        let location = input.location(Unit::Line, start);
        let range = LineRange { start, end: start.offset + line.length as u64 };
        if input.file_at(start.offset).start >= self.last_end {
            // A range must lie in one file.
            self.last_end = u64::MAX;
        }
        let mut record = None;
        match Head::parse(line.bytes(), &mut self.unknown_fields) {
            Head { txn: Some(txn), commit: None, .. } => {
                self.add_change(txn, line, range, location)?
            }
            Head { txn: Some(txn), commit: Some(commit), fault } => {
                let mut transaction = autocommit_transaction(&location, now_micros());
                transaction.id.clone_from(&txn);
                transaction.label = Some(txn.clone());
                let mut committed = self.end(&txn, commit.apply(transaction), input);
                if let Some(error) = fault {
                    committed.bad_line.get_or_insert(location.clone());
                    record = Some(Record::bad(
                        location,
                        error,
                        line.bytes(),
                        Some(committed.transaction.clone()),
                    ));
                }
                if !input.is_rereading() {
                    self.committed = Some(committed);
                }
            }
            Head { txn: None, fault: Some(error), .. } => {
                for open in self.open.values_mut() {
                    open.bad_line.get_or_insert(BadLine::Stray(start));
                }
                self.stray = journal::may_be_a_change(line.bytes()).then_some(start);
                record = Some(Record::bad(location, error, line.bytes(), None));
            }
            Head { txn: None, .. } if input.is_rereading() => {}
            Head { txn: None, .. } => {
                let transaction = Arc::new(autocommit_transaction(&location, now_micros()));
                record = Some(journal::record(
                    line.bytes(),
                    location,
                    &transaction,
                    1,
                    tables,
                    &mut batch.values,
                ));
            }
        }
        self.stray.take_if(|stray| *stray != start);
        self.last_end = range.end;
        if let Some(record) = record
            && !input.is_rereading()
        {
            batch.push(record);
        }
        Ok(())
    }

    /// Whether the lines of a committed transaction are yet to be appended.
    pub fn is_delivering(&self) -> bool {
        self.committed.is_some()
    }

    /// Adds a line to its open transaction, and decodes it on trial to learn whether it is bad.
    fn add_change(
        &mut self,
        txn: String,
        line: &Line<'_>,
        range: LineRange,
        location: RecordLocation,
    ) -> Result<()> {
        if self.open.len() >= MAX_OPEN || self.ranges >= MAX_RANGES {
            return Err(Error::stop(format!(
                "{location} exceeds the limit of {MAX_OPEN} open transactions, in {MAX_RANGES} \
                 stretches of lines"
            ))
            .fix("check that each transaction has its `commit` line"));
        }
        let open = self.open.entry(txn).or_insert_with(|| {
            let start = self.stray.unwrap_or(range.start);
            self.starts.insert(start);
            OpenTransaction { start, ranges: Vec::new(), bad_line: self.stray.map(BadLine::Stray) }
        });
        match open.ranges.last_mut().filter(|last| last.end == self.last_end) {
            Some(last) => last.end = range.end,
            None => {
                open.ranges.push(range);
                self.ranges += 1;
            }
        }
        if open.bad_line.is_none() {
            let (tables, values) = &mut self.trial;
            values.clear();
            let record =
                journal::record(line.bytes(), location, &Arc::default(), 1, tables, values);
            if matches!(record, Record::Bad(_)) {
                open.bad_line = Some(BadLine::Own(range));
            }
        }
        Ok(())
    }

    /// Closes the transaction `txn` at its commit line, and returns it ready for delivery.
    fn end(&mut self, txn: &str, transaction: Transaction, input: &Input) -> CommittedTransaction {
        let mut committed = CommittedTransaction {
            transaction: Arc::new(transaction),
            ranges: VecDeque::new(),
            ordinal: 0,
            bad_line: None,
        };
        let Some(open) = self.open.remove(txn) else { return committed };
        self.ranges -= open.ranges.len();
        self.starts.remove(&open.start);
        committed.ranges = open.ranges.into();
        committed.bad_line = open.bad_line.map(|line| match line {
            BadLine::Own(range) => {
                // The bad line goes first, so that a halt names it.
                committed.ranges.push_front(range);
                input.location(Unit::Line, range.start)
            }
            BadLine::Stray(start) => input.location(Unit::Line, start),
        });
        committed
    }

    /// Appends the transaction whose commit was the last line scanned, until the batch is full.
    pub fn deliver(
        &mut self,
        input: &mut Input,
        lines: &Lines,
        tables: &mut Tables,
        batch: &mut Batch,
    ) -> Result<()> {
        let Some(committed) = &mut self.committed else { return Ok(()) };
        let window = &mut self.second_pass;
        let mut lines = lines.clone();
        while !batch.is_full() {
            if !window.is_done() || !window.unread().is_empty() {
                lines.move_to(input, window.at.offset)?;
            }
            let line = lines.next(window);
            if window.is_done() && line.length == 0 {
                let Some(LineRange { start, end }) = committed.ranges.pop_front() else {
                    self.committed = None;
                    input.release_before(self.oldest_open().map_or(u64::MAX, |it| it.offset));
                    batch.commit(Arc::new(FileCheckpoint {
                        oldest_open: self.oldest_open(),
                        ..input.checkpoint()
                    }));
                    break;
                };
                window.seek(start, end);
            } else if !line.has_ending && !window.is_done() {
                if !input.fill_other(window)? {
                    return Err(input.changed_at(window.limit));
                }
            } else {
                if !line.is_blank() {
                    committed.append(
                        line.bytes(),
                        input.location(Unit::Line, window.at),
                        tables,
                        batch,
                    );
                }
                window.consume(line.length);
            }
        }
        Ok(())
    }

    /// Fails if a transaction is still open. Call at the end of the input.
    pub fn check_finished(&self, input: &Input) -> Result<()> {
        let first_lines =
            self.open.iter().filter_map(|(txn, open)| Some((open.ranges.first()?.start, txn)));
        let Some((start, txn)) = first_lines.min() else { return Ok(()) };
        Err(Error::stop(format!(
            "the file ends with no commit for transaction `{txn}`, which starts at {}; none of \
             it was delivered",
            input.location(Unit::Line, start)
        ))
        .fix(
            "add its `commit` line, or remove its lines if it was rolled back; if the file is \
             still being written, set `follow: true`",
        ))
    }
}

impl CommittedTransaction {
    fn append(
        &mut self,
        line: &[u8],
        location: RecordLocation,
        tables: &mut Tables,
        batch: &mut Batch,
    ) {
        // The bad line is read twice, first of all and again in file order. Deliver it only once.
        if self.ordinal > 0
            && self.bad_line.as_ref().is_some_and(|bad| bad.offset == location.offset)
        {
            return;
        }
        self.ordinal += 1;
        let record = journal::record(
            line,
            location.clone(),
            &self.transaction,
            self.ordinal,
            tables,
            &mut batch.values,
        );
        batch.push(match (&self.bad_line, record) {
            (Some(bad_line), Record::Change(_)) => {
                journal::withheld(line, location, &self.transaction, bad_line)
            }
            (_, record) => record,
        });
    }
}
