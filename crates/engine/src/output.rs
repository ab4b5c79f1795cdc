//! The ends of the graph: where records become a sink's messages, in the spool.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use waybill_core::{
    BufferMark, Encoder, Error, KeyWatch, MessageBuffer, MessageValidator, Record, Rejection,
    Result, Values,
};

use crate::spool::Spool;
use crate::{Counter, Target};

/// The encoder for one of the pipeline's sinks.
pub struct Output {
    pub encoder: Box<dyn Encoder>,
    pub on_reject: OnReject,
    /// How often the encoder is asked for a heartbeat. The source's positions must be such that one
    /// can be committed twice.
    pub heartbeat: Option<Duration>,
    /// Messages written, committed or not.
    pub seen: Arc<Counter>,
}

/// What happens to a record that an output rejects.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnReject {
    /// The pipeline's `on_bad_record` decides.
    BadRecord,
    Drop,
    Fallback(Target),
}

/// All the outputs of one attempt, and the spool that they write to.
pub(crate) struct Outputs<'a> {
    pub list: &'a mut [Output],
    validator: Option<Box<dyn MessageValidator>>,
    pub spool: Spool<'a>,
    states: Vec<OutputState>,
    scratch: MessageBuffer,
    /// The keys that a repair is about to delete.
    pub watch: Weak<KeyWatch>,
}

/// One output's share of the open source transaction. Each output numbers its own messages.
#[derive(Default)]
struct OutputState {
    count: u64,
    /// With several outputs, the messages of this output's newest record. They are held back
    /// because the transaction's last message must be marked at the commit. A single output needs
    /// no copy, since its last message is at the end of the spool.
    held: MessageBuffer,
    last_heartbeat: Option<Instant>,
}

impl<'a> Outputs<'a> {
    pub fn new(
        list: &'a mut [Output],
        validator: Option<Box<dyn MessageValidator>>,
        spool: Spool<'a>,
    ) -> Self {
        let states = list.iter().map(|_| OutputState::default()).collect();
        Self {
            list,
            validator,
            spool,
            states,
            scratch: MessageBuffer::default(),
            watch: Weak::new(),
        }
    }

    /// Encodes `record` for output `index`, as a dead letter if there is a `reason`. Returns how
    /// many messages that produced.
    pub fn write(
        &mut self,
        index: usize,
        record: &Record,
        values: &Values,
        reason: Option<&Rejection>,
    ) -> Result<u64> {
        let is_only_output = self.list.len() == 1;
        let encoder = &mut self.list[index].encoder;
        let state = &mut self.states[index];
        let spooled = self.spool.buffer.mark();
        let buffer = if is_only_output { &mut self.spool.buffer } else { &mut self.scratch };
        let start = buffer.mark();
        buffer.output = index as u16;
        let encoded = match reason {
            None => encoder.encode(record, values, state.count, buffer),
            Some(reason) => {
                encoder.dead_letter(record, values, reason, state.count, buffer);
                Ok(())
            }
        };
        let count = encoded
            .and_then(|()| validate(&mut self.validator, buffer, start))
            .inspect_err(|_| buffer.rewind(start))?;
        if count == 0 {
            return Ok(0);
        }
        if let Some(watch) = self.watch.upgrade() {
            for message in buffer.messages_from(start) {
                watch.note(message.topic, message.key);
            }
        }
        let bytes = buffer.mark().offset() - start.offset();
        self.spool.open.bytes += bytes as u64;
        state.count += count;
        self.spool.open.messages += count;
        if !is_only_output {
            state.release(&mut self.spool.buffer);
            std::mem::swap(&mut state.held, &mut self.scratch);
        }
        let transaction = record.transaction().map_or("", |transaction| &transaction.id);
        self.spool.spill_if_large(spooled, transaction)?;
        Ok(count)
    }

    /// Spools a repair's deletes, apart from those of keys that were written meanwhile.
    pub fn write_deletes(&mut self, deletes: &MessageBuffer, watch: &KeyWatch) -> Result<()> {
        for delete in deletes.messages().filter(|delete| watch.allows(delete)) {
            if let Some(validator) = &mut self.validator
                && let Err(error) = validator.validate(&delete)
            {
                let reason = error.into_rejection()?;
                tracing::warn!("a repair's delete is not sent: {}", reason.diagnostic());
                watch.rejected.fetch_add(1, Ordering::Relaxed);
                continue;
            }
            self.spool.buffer.push(&delete);
            self.spool.open.messages += 1;
            self.spool.open.bytes += delete.size() as u64;
            self.list[usize::from(delete.output)].seen.add(1);
        }
        Ok(())
    }

    /// Lets each encoder mark its last message, and moves any held messages to the spool.
    pub fn end_transaction(&mut self) -> Result<()> {
        let is_only_output = self.list.len() == 1;
        let outputs = self.list.iter_mut().zip(&mut self.states).enumerate();
        for (index, (output, state)) in outputs.filter(|(_, (_, state))| state.count > 0) {
            let count = std::mem::take(&mut state.count);
            let buffer = if is_only_output { &mut self.spool.buffer } else { &mut state.held };
            buffer.output = index as u16;
            let appended = output.encoder.end_transaction(count, buffer)?;
            self.spool.open.messages += appended;
            output.seen.add(count + appended);
            if !is_only_output {
                state.release(&mut self.spool.buffer);
            }
        }
        Ok(())
    }

    pub fn has_heartbeats(&self) -> bool {
        self.list.iter().any(|output| output.heartbeat.is_some())
    }

    /// Spools the heartbeats that are due, and returns whether any was. Call it between source
    /// transactions.
    pub fn write_heartbeats(&mut self) -> Result<bool> {
        let start = self.spool.buffer.mark();
        for (index, (output, state)) in self.list.iter_mut().zip(&mut self.states).enumerate() {
            let Some(interval) = output.heartbeat else { continue };
            if state.last_heartbeat.is_none_or(|last| last.elapsed() >= interval) {
                state.last_heartbeat = Some(Instant::now());
                self.spool.buffer.output = index as u16;
                output.encoder.heartbeat(&mut self.spool.buffer)?;
            }
        }
        let count = validate(&mut self.validator, &self.spool.buffer, start)?;
        self.spool.open.messages += count;
        Ok(count > 0)
    }

    /// Drops every message of the open source transaction.
    pub fn discard_transaction(&mut self) {
        self.states.fill_with(OutputState::default);
        self.spool.discard_open();
    }
}

impl OutputState {
    fn release(&mut self, buffer: &mut MessageBuffer) {
        for message in self.held.messages() {
            buffer.push(&message);
        }
        self.held.rewind(BufferMark::default());
    }
}

/// Checks and counts the messages from `start`.
fn validate(
    validator: &mut Option<Box<dyn MessageValidator>>,
    buffer: &MessageBuffer,
    start: BufferMark,
) -> Result<u64> {
    let mut count = 0;
    for message in buffer.messages_from(start) {
        if let Some(validator) = validator {
            validator.validate(&message)?;
        }
        count += 1;
    }
    // A length that overflowed its field reads as the end of the buffer.
    if buffer.mark().offset() - start.offset() >= u32::MAX as usize {
        return Err(
            Error::bad_record("its messages take more than 4 GiB").fix("exclude the column")
        );
    }
    Ok(count)
}
