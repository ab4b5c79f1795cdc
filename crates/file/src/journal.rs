//! Journals, in which the lines of several transactions may be interleaved.
//!
//! Lines are read twice. The first reading notes only where each transaction's lines are, and the
//! second follows its commit. So an open transaction holds only those places, and a restart needs
//! only to go back to the first line of the oldest one that was open.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use waybill_core::calendar::now_micros;
use waybill_core::{Batch, Error, Record, Result, Transaction, Unit};
use waybill_decode::journal::{self, Head};
use waybill_decode::{Tables, lone_transaction};

use crate::input::{Input, Window};
use crate::lines::{Line, Lines};
use crate::mark::{Mark, Point};

const MOST_OPEN: usize = 100_000;
const MOST_STRETCHES: usize = 1_000_000;

#[derive(Default)]
pub struct Journal {
    open: HashMap<String, Vec<Stretch>>,
    starts: BTreeSet<Point>,
    stretches: usize,
    /// Where the last line that was not blank ended.
    last_end: u64,
    committed: Option<Committed>,
    second_reading: Window,
    unknown_fields: HashSet<String>,
}

/// Neighbouring lines of one transaction.
struct Stretch {
    start: Point,
    end: u64,
}

/// A transaction that is being delivered.
struct Committed {
    transaction: Arc<Transaction>,
    stretches: VecDeque<Stretch>,
    ordinal: u64,
}

impl Journal {
    pub fn oldest_open(&self) -> Option<Point> {
        self.starts.first().copied()
    }

    /// Notes the input's next line. One that belongs to no transaction is appended at once.
    pub fn scan(
        &mut self,
        line: &Line<'_>,
        input: &Input,
        tables: &mut Tables,
        batch: &mut Batch,
    ) -> Result<()> {
        let (start, spot) = (input.window.at, input.spot(Unit::Line, input.window.at));
        let end = start.offset + line.length as u64;
        let follows = std::mem::replace(&mut self.last_end, end);
        match Head::parse(line.bytes(), &mut self.unknown_fields) {
            Ok(Head { txn: Some(txn), commit: None }) => {
                if self.open.len() >= MOST_OPEN || self.stretches >= MOST_STRETCHES {
                    return Err(Error::stop(format!(
                        "{spot} passes the limit of {MOST_OPEN} open transactions, in {MOST_STRETCHES} stretches of lines"
                    ))
                    .fix("check that each transaction has its `commit` line"));
                }
                let stretches = self.open.entry(txn).or_default();
                if stretches.is_empty() {
                    self.starts.insert(start);
                }
                match stretches.last_mut().filter(|last| last.end == follows) {
                    Some(last) => last.end = end,
                    None => {
                        stretches.push(Stretch { start, end });
                        self.stretches += 1;
                    }
                }
            }
            Ok(Head { txn: Some(txn), commit: Some(commit) }) => {
                let stretches = self.open.remove(&txn).unwrap_or_default();
                self.stretches -= stretches.len();
                stretches.first().map(|first| self.starts.remove(&first.start));
                let mut transaction = lone_transaction(&spot, now_micros());
                (transaction.id, transaction.label) = (txn.clone(), Some(txn));
                let transaction = Arc::new(commit.apply(transaction));
                let committed = Committed { transaction, stretches: stretches.into(), ordinal: 0 };
                self.committed = Some(committed).filter(|_| !input.is_rereading());
            }
            _ if input.is_rereading() => {}
            Ok(Head { txn: None, .. }) => {
                let transaction = Arc::new(lone_transaction(&spot, now_micros()));
                let record =
                    journal::record(line.bytes(), spot, &transaction, 1, tables, &mut batch.values);
                batch.push(record);
            }
            Err(error) => {
                batch.push(Record::bad(spot, error, line.bytes(), None));
            }
        }
        Ok(())
    }

    /// Appends the transaction whose commit was the last line scanned, until the batch is full.
    pub fn deliver(
        &mut self,
        input: &Input,
        lines: Lines,
        tables: &mut Tables,
        batch: &mut Batch,
    ) -> Result<()> {
        let (Some(committed), window) = (&mut self.committed, &mut self.second_reading) else {
            return Ok(());
        };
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
                    committed.ordinal += 1;
                    let (spot, values) = (input.spot(Unit::Line, window.at), &mut batch.values);
                    let record = journal::record(
                        line.bytes(),
                        spot,
                        &committed.transaction,
                        committed.ordinal,
                        tables,
                        values,
                    );
                    batch.push(record);
                }
                window.consume(line.length);
            }
        }
        Ok(())
    }

    /// Call at the end of the input.
    pub fn check_finished(&self, input: &Input) -> Result<()> {
        let first_lines =
            self.open.iter().filter_map(|(txn, stretches)| Some((stretches.first()?.start, txn)));
        let Some((start, txn)) = first_lines.min() else { return Ok(()) };
        Err(Error::stop(format!(
            "the file ends with no commit for transaction `{txn}`, which starts at {}; none of it was delivered",
            input.spot(Unit::Line, start)
        ))
        .fix("add its `commit` line, or remove its lines if it was rolled back; if the file is still being written, set `follow: true`"))
    }
}
