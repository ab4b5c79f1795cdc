//! Running a script: from each record to the messages that it writes.
//!
//! A script is the pipeline's encoder. It writes into the message buffer, so the messages of a
//! record that fails half-way are removed as those of any other bad record are.

mod binding;
mod compaction;
mod context;
mod evaluate;
mod exception;
mod image;
mod ims;
mod key_change;
mod mapping;
mod message;
mod outcome;
mod send;
mod state;
mod tables;
mod template;
mod trial_delete;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use waybill_core::{
    Change, Encoder, Error, MessageBuffer, Op, Record, Rejection, Result, Table, Values,
};
use waybill_format::RecordEncoder;

use self::binding::Binding;
pub use self::context::Run;
use self::context::{Address, Mode};
pub use self::image::{Image, ImageData};
pub use self::message::write_instant;
use self::outcome::Failure;
pub use self::outcome::Outcome;
pub use self::state::SourceFormat;
use self::state::State;
use crate::program::Script;

/// Bounds the set of warnings that have been logged. Later warnings are dropped.
const MAX_WARNINGS: usize = 10_000;

/// Encodes records by running a script on each.
pub struct ScriptEncoder {
    script: Script,
    /// The binding of each table, by table id.
    bindings: FxHashMap<u64, Binding>,
    /// The warnings that have been given, so that none is logged twice.
    warned: HashSet<String>,
    state: State,
}

/// What one run of the script has written.
#[derive(Default)]
struct RunSummary {
    /// The number of messages in the transaction so far.
    written: u64,
    addresses: Vec<Address>,
}

impl State {
    fn reset_variables(&mut self, script: &Script) {
        self.variables =
            script.program.variables.iter().map(|variable| variable.initial.clone()).collect();
    }
}

impl ScriptEncoder {
    /// `tables` are those given to [`Script::bind_tables`], whose warnings are not logged again.
    pub fn new(
        script: Script,
        input: SourceFormat,
        sink: RecordEncoder,
        tables: &[Arc<Table>],
    ) -> Self {
        let warned = tables
            .iter()
            .filter_map(|table| Some(script.binding_warning(&script.bind(table))?.message))
            .collect();
        let state = State::new(input, sink);
        let mut encoder = Self { script, bindings: FxHashMap::default(), warned, state };
        encoder.start();
        encoder
    }

    /// Binds a new or altered table. If that rebuilds the program, variables keep their values by
    /// name.
    fn bind(&mut self, table: &Arc<Table>) -> Result<()> {
        let names: Vec<_> =
            self.script.program.variables.iter().map(|variable| variable.name.clone()).collect();
        if self.script.follow_and_check(table)? {
            self.bindings.clear();
            self.state.pairings.clear();
            self.state.schemas.take();
            let mut kept: HashMap<_, _> =
                names.into_iter().zip(self.state.variables.drain(..)).collect();
            let variables = self.script.program.variables.iter();
            self.state.variables = variables
                .map(|variable| {
                    kept.remove(&variable.name).unwrap_or_else(|| variable.initial.clone())
                })
                .collect();
        }
        let binding = self.script.bind(table);
        if let Some(warning) = self.script.binding_warning(&binding)
            && self.warned.len() < MAX_WARNINGS
            && self.warned.insert(warning.message.clone())
        {
            tracing::warn!("{warning}");
        }
        self.script.note_table(table, self.state.sink.config());
        self.bindings.insert(table.id, binding);
        Ok(())
    }

    fn encode_change(
        &mut self,
        change: &Change,
        values: &Values,
        earlier: u64,
        buffer: &mut MessageBuffer,
    ) -> Outcome<()> {
        if !self
            .bindings
            .get(&change.table.id)
            .is_some_and(|binding| Arc::ptr_eq(&binding.table, &change.table))
        {
            self.bind(&change.table)?;
        }
        if change.op == Op::Update && change.before.is_some() {
            return self.run_update(change, values, earlier, buffer);
        }
        self.run(change, values, earlier, buffer, Mode::All).map(drop)
    }

    /// Runs the script once on a change, whose table must be bound.
    fn run(
        &mut self,
        change: &Change,
        values: &Values,
        earlier: u64,
        buffer: &mut MessageBuffer,
        mode: Mode<'_>,
    ) -> Outcome<RunSummary> {
        let binding = &self.bindings[&change.table.id];
        let Some(description) = binding.description else { return Ok(RunSummary::default()) };
        let mut run = Run::new(
            &self.script,
            &mut self.state,
            binding,
            description,
            change,
            values,
            buffer,
            mode,
        )?;
        run.written = earlier;
        run.block(&self.script.program.main)?;
        Ok(RunSummary { written: run.written, addresses: run.addresses })
    }
}

impl Encoder for ScriptEncoder {
    fn start(&mut self) {
        self.state.reset_variables(&self.script);
    }

    fn encode(
        &mut self,
        record: &Record,
        values: &Values,
        earlier: u64,
        buffer: &mut MessageBuffer,
    ) -> Result<()> {
        let start = buffer.mark();
        let exception = self.script.program.source.exception;
        let reason = match record {
            Record::Change(change) if change.op != Op::Truncate => {
                match self.encode_change(change, values, earlier, buffer) {
                    Ok(()) => return Ok(()),
                    Err(Failure::Other(error)) => return Err(error),
                    Err(Failure::InvalidData(reason)) => reason,
                }
            }
            Record::Bad(bad) if exception.is_some() && bad.is_data_error() => {
                bad.reason.diagnostic.message.clone()
            }
            _ => return self.state.sink.encode(record, values, earlier, buffer),
        };
        let Some(target) = exception.map(|index| &self.script.program.targets[index]) else {
            return Err(Error::bad_record(reason).fix(
                "give the field an INVALID remedy, unless it is a count or a key; or give the \
                 source an EXCEPTION datastore",
            ));
        };
        tracing::warn!("{record} goes to the exception datastore: {reason}");
        buffer.rewind(start);
        let mut builder = exception::write(target, record, values, &reason, buffer);
        self.state.sink.number(&mut builder, record, earlier + 1);
        Ok(())
    }

    fn dead_letter(
        &mut self,
        record: &Record,
        values: &Values,
        reason: &Rejection,
        earlier: u64,
        buffer: &mut MessageBuffer,
    ) {
        self.state.sink.dead_letter(record, values, reason, earlier, buffer);
    }

    fn end_transaction(&mut self, count: u64, buffer: &mut MessageBuffer) -> Result<u64> {
        self.state.sink.end_transaction(count, buffer)
    }
}
