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
use waybill_decode::{Tables, lone_transaction};

use crate::input::{Input, Window};
use crate::lines::{Line, Lines};
use crate::mark::{Mark, Point};

/// The limit on transactions that are open at once.
const MAX_OPEN: usize = 100_000;
/// The limit on the line ranges of all open transactions together.
const MAX_STRETCHES: usize = 1_000_000;

/// Groups a journal's lines by transaction, and delivers each transaction at its commit.
pub struct Journal {
    /// The open transactions, by their `txn` field.
    open: HashMap<String, Open>,
    /// The `start` of each open transaction.
    starts: BTreeSet<Point>,
    /// The number of line ranges in all open transactions.
    stretches: usize,
    /// The offset at which the last non-blank line ended.
    last_end: u64,
    /// The start of the last non-blank line, if it was a damaged change that names no transaction.
    stray: Option<Point>,
    committed: Option<Committed>,
    second_reading: Window,
    /// The names of unknown fields for which a warning has been logged.
    unknown_fields: HashSet<String>,
    /// Scratch state for the first pass. It is separate so that table schemas reach the sink in
    /// commit order.
    trial: (Tables, Values),
}

/// Consecutive lines of one transaction.
#[derive(Clone, Copy)]
struct Stretch {
    start: Point,
    end: u64,
}

/// A transaction that awaits its commit.
struct Open {
    /// Where a restart must read from, to rebuild this transaction's state.
    start: Point,
    stretches: Vec<Stretch>,
    bad_line: Option<BadLine>,
}

/// The line that makes a transaction bad.
#[derive(Clone, Copy)]
enum BadLine {
    /// A bad line that names this transaction.
    Own(Stretch),
    /// A damaged line that names no transaction, and may have belonged to this one. It was
    /// delivered as a bad record of its own.
    Stray(Point),
}

/// A transaction that is being delivered.
struct Committed {
    transaction: Arc<Transaction>,
    stretches: VecDeque<Stretch>,
    ordinal: u64,
    bad_line: Option<RecordLocation>,
}

impl Journal {
    /// `trial` is used only by the first pass, to find bad lines.
    pub fn new(trial: Tables) -> Self {
        Self {
            open: HashMap::new(),
            starts: BTreeSet::new(),
            stretches: 0,
            last_end: 0,
            stray: None,
            committed: None,
            second_reading: Window::default(),
            unknown_fields: HashSet::new(),
            trial: (trial, Values::default()),
        }
    }

    /// Where a restart must read from, to rebuild the open transactions.
    pub fn oldest_open(&self) -> Option<Point> {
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
        let stretch = Stretch { start, end: start.offset + line.length as u64 };
        let mut record = None;
        match Head::parse(line.bytes(), &mut self.unknown_fields) {
            Head { txn: Some(txn), commit: None, .. } => {
                self.note_change(txn, line, stretch, location)?
            }
            Head { txn: Some(txn), commit: Some(commit), fault } => {
                let mut transaction = lone_transaction(&location, now_micros());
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
                let transaction = Arc::new(lone_transaction(&location, now_micros()));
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
        self.last_end = stretch.end;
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
    fn note_change(
        &mut self,
        txn: String,
        line: &Line<'_>,
        stretch: Stretch,
        location: RecordLocation,
    ) -> Result<()> {
        if self.open.len() >= MAX_OPEN || self.stretches >= MAX_STRETCHES {
            return Err(Error::stop(format!(
                "{location} exceeds the limit of {MAX_OPEN} open transactions, in \
                 {MAX_STRETCHES} stretches of lines"
            ))
            .fix("check that each transaction has its `commit` line"));
        }
        let open = self.open.entry(txn).or_insert_with(|| {
            let start = self.stray.unwrap_or(stretch.start);
            self.starts.insert(start);
            Open { start, stretches: Vec::new(), bad_line: self.stray.map(BadLine::Stray) }
        });
        match open.stretches.last_mut().filter(|last| last.end == self.last_end) {
            Some(last) => last.end = stretch.end,
            None => {
                open.stretches.push(stretch);
                self.stretches += 1;
            }
        }
        if open.bad_line.is_none() {
            let (tables, values) = &mut self.trial;
            values.clear();
            let record =
                journal::record(line.bytes(), location, &Arc::default(), 1, tables, values);
            if matches!(record, Record::Bad(_)) {
                open.bad_line = Some(BadLine::Own(stretch));
            }
        }
        Ok(())
    }

    /// Closes the transaction `txn` at its commit line, and returns it ready for delivery.
    fn end(&mut self, txn: &str, transaction: Transaction, input: &Input) -> Committed {
        let mut committed = Committed {
            transaction: Arc::new(transaction),
            stretches: VecDeque::new(),
            ordinal: 0,
            bad_line: None,
        };
        let Some(open) = self.open.remove(txn) else { return committed };
        self.stretches -= open.stretches.len();
        self.starts.remove(&open.start);
        committed.stretches = open.stretches.into();
        committed.bad_line = open.bad_line.map(|line| match line {
            BadLine::Own(stretch) => {
                // The bad line goes first, so that a halt names it.
                committed.stretches.push_front(stretch);
                input.location(Unit::Line, stretch.start)
            }
            BadLine::Stray(start) => input.location(Unit::Line, start),
        });
        committed
    }

    /// Appends the transaction whose commit was the last line scanned, until the batch is full.
    pub fn deliver(
        &mut self,
        input: &Input,
        lines: Lines,
        tables: &mut Tables,
        batch: &mut Batch,
    ) -> Result<()> {
        let Some(committed) = &mut self.committed else { return Ok(()) };
        let window = &mut self.second_reading;
        while !batch.is_full() {
            let line = lines.next(window);
            if window.is_done() && line.length == 0 {
                let Some(Stretch { start, end }) = committed.stretches.pop_front() else {
                    self.committed = None;
                    batch
                        .commit(Arc::new(Mark { oldest_open: self.oldest_open(), ..input.mark() }));
                    break;
                };
                window.seek(start, end);
            } else if !line.is_ended && !window.is_done() {
                if !input.fill_other(window)? {
                    return Err(input.changed(input.window.at.offset));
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
            self.open.iter().filter_map(|(txn, open)| Some((open.stretches.first()?.start, txn)));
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

impl Committed {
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
