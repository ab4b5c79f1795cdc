//! A map, a transformer or a sink as a step, with retries and restarts.

use std::time::Duration;

use waybill_core::{Error, Message, Recovery, Result, Step, Stop};

use crate::connection::{Connection, MAX_MESSAGE_BYTES, restart};
use crate::map::{Map, Transformer};
use crate::round::{Answer, Protocol, Round, Slot};
use crate::sink::Sink;
use crate::stream::Wait;
use crate::view::Reply;
use crate::{OnFailure, Role, Settings};

/// The tag with which Numaflow's SDKs mark a result to be dropped.
const DROP_TAG: &str = "U+005C__DROP__";
/// The tags with which a function asks to be given the message again.
const RETRY_TAGS: [&str; 2] = ["U+005C__FAIL__", "U+005C__NACK__"];
/// A message that breaks a function this often in a row, given alone, is a bad record.
const MAX_FAILURES: u32 = 5;

/// A step that calls a user's map, transformer or sink.
pub struct Function {
    settings: Settings,
    running: Option<(Connection, Box<dyn Protocol>)>,
    has_warned_of_header: bool,
    /// A message that the function has answered. If the function now fails on this one too, the
    /// function is down, and the current message is not at fault.
    known_good: Option<Message>,
}

fn start(settings: &Settings, stop: &Stop) -> Result<(Connection, Box<dyn Protocol>)> {
    match settings.role {
        Role::Transformer => Transformer::start(settings, stop),
        role if role.is_sink() => Sink::start(settings, stop),
        _ => Map::start(settings, stop),
    }
}

/// Whether a new process of the function still answers a message that it answered before.
fn is_working(settings: &Settings, known_good: Option<&Message>, stop: &Stop) -> Result<bool> {
    let Some(message) = known_good else { return Ok(true) };
    let (_connection, mut protocol) = restart(&settings.name, stop, || start(settings, stop))?;
    let slot = Slot::new(0, message);
    let mut round = Round::new(settings, vec![slot], 0);
    _ = protocol.exchange(&mut round, Wait { timeout: settings.timeout, stop });
    Ok(round.slots[0].answer.is_some())
}

impl Function {
    /// Starts the function and waits until it is ready.
    pub fn start(settings: Settings, stop: &Stop) -> Result<Self> {
        let running = start(&settings, stop)
            .map_err(|error| error.context(format!("function `{}`", settings.name)))?;
        tracing::info!("function `{}` is ready", settings.name);
        Ok(Self { settings, running: Some(running), has_warned_of_header: false, known_good: None })
    }

    /// Gets an answer for every slot, through any number of restarts.
    ///
    /// After a round with no answers, messages are sent one at a time, to find the one at fault.
    /// Each round with an answer doubles the size of the next.
    fn call_with_restarts<'a>(
        &mut self,
        mut remaining: Vec<Slot<'a>>,
        retries: u32,
        stop: &Stop,
    ) -> Result<Vec<Slot<'a>>> {
        let Self { settings, running, known_good, .. } = self;
        let mut answered = Vec::with_capacity(remaining.len());
        let mut round_size = remaining.len();
        let mut failures = 0;
        while !remaining.is_empty() {
            if running.take_if(|(connection, _)| connection.has_ended()).is_some() {
                tracing::warn!("function `{}` has ended; starting it again", settings.name);
            }
            let (_, protocol) = match running {
                Some(running) => running,
                None => running.insert(restart(&settings.name, stop, || start(settings, stop))?),
            };
            let slots: Vec<_> = remaining.drain(..round_size.min(remaining.len())).collect();
            let sent = slots.len();
            let retries = if settings.role.is_sink() { retries } else { 0 };
            let mut round = Round::new(settings, slots, retries);
            let outcome = protocol.exchange(&mut round, Wait { timeout: settings.timeout, stop });
            let (done, mut pending): (Vec<_>, Vec<_>) =
                round.slots.into_iter().partition(|slot| slot.answer.is_some());
            if done.is_empty() {
                failures += u32::from(sent == 1);
                round_size = 1;
            } else {
                failures = 0;
                round_size = round_size.saturating_mul(2);
            }
            if known_good.is_none()
                && let Some(slot) = done.first()
            {
                *known_good = Some(slot.message.clone());
            }
            answered.extend(done);
            let error = match outcome {
                Ok(()) if pending.is_empty() => continue,
                Ok(()) => Error::retry(format!("it left {} message(s) unanswered", pending.len())),
                Err(error) => error,
            };
            *running = None;
            if error.recovery() != Recovery::Retry {
                return Err(error);
            }
            tracing::warn!("function `{}`: {error}; starting it again", settings.name);
            for slot in &mut pending {
                slot.replies.clear();
            }
            // A sink that keeps breaking has more likely lost its own destination.
            let may_blame = !settings.role.is_sink();
            // A message is blamed only if the function works both before and after its last try.
            if may_blame
                && failures >= MAX_FAILURES - 1
                && !is_working(settings, known_good.as_ref(), stop)?
            {
                tracing::warn!("function `{}` fails on other messages too", settings.name);
                failures = 0;
            }
            if may_blame && failures >= MAX_FAILURES {
                let error = Error::bad_record(format!(
                    "function `{}` failed on it {failures} times: {error}",
                    settings.name
                ))
                .fix("fix the function");
                if let Some(slot) = pending.pop() {
                    answered.push(Slot { answer: Some(Answer::BadRecord(error)), ..slot });
                }
                failures = 0;
            }
            remaining.splice(..0, pending);
            stop.sleep(Duration::from_millis(50 << failures.min(7)))?;
        }
        Ok(answered)
    }

    /// Turns a slot's answer into the message's outcome. The outer error means that the message is
    /// to be retried, and holds the reason.
    fn resolve(
        &mut self,
        slot: &mut Slot<'_>,
        retries: u32,
    ) -> Result<Result<Vec<Message>>, String> {
        let name = &self.settings.name;
        let has_tag = |reply: &Reply, wanted: &[&str]| {
            reply.tags.iter().any(|tag| wanted.contains(&tag.as_str()))
        };
        let replies = std::mem::take(&mut slot.replies);
        let reason = match slot.answer.take() {
            Some(Answer::BadRecord(error)) => return Ok(Err(error)),
            Some(Answer::Fallback) if self.settings.has_fallback => {
                return Ok(Ok(vec![slot.message.clone()]));
            }
            Some(Answer::Fallback) => {
                let error = Error::stop(format!(
                    "sink `{name}` sent a message to a fallback sink, and has none"
                ));
                return Ok(Err(error.fix(
                    "give the sink a `fallback`; a fallback sink itself must answer with \
                     success or failure",
                )));
            }
            Some(Answer::Failed(reason)) => reason,
            _ if replies.iter().any(|reply| has_tag(reply, &RETRY_TAGS)) => {
                "it asked to be called again".into()
            }
            _ => {
                let kept = replies.into_iter().filter(|reply| !has_tag(reply, &[DROP_TAG]));
                let messages: Vec<_> = kept.map(|reply| reply.into_message(slot.message)).collect();
                self.warn_of_header(&messages);
                return Ok(Ok(messages));
            }
        };
        match self.settings.retry.after(retries) {
            OnFailure::Retry => Err(reason),
            OnFailure::Fallback => Ok(Ok(vec![slot.message.clone()])),
            OnFailure::Drop => {
                tracing::warn!(
                    "function `{name}` failed on a message, which is dropped after {retries} \
                     retries: {reason:.200?}"
                );
                Ok(Ok(Vec::new()))
            }
        }
    }

    /// Warns, once, that a function has set a header that it may not add.
    fn warn_of_header(&mut self, messages: &[Message]) {
        let ignored_header = |message: &Message| {
            message
                .metadata(Message::HEADERS)?
                .keys()
                .find(|key| !message.can_add_header(key))
                .cloned()
        };
        if !self.has_warned_of_header
            && let Some(key) = messages.iter().find_map(ignored_header)
        {
            self.has_warned_of_header = true;
            tracing::warn!(
                "function `{}` sets the header {key:.64?}, which is the source's or waybill's own, \
                 and so is ignored",
                self.settings.name
            );
        }
    }
}

impl Step for Function {
    fn apply(&mut self, messages: &[&Message], stop: &Stop) -> Result<Vec<Result<Vec<Message>>>> {
        let initial_outcome = |message: &&Message| {
            if message.size() < MAX_MESSAGE_BYTES {
                Ok(Vec::new())
            } else {
                Err(Error::bad_record("it is over the 64 MiB that a function can be sent"))
            }
        };
        let mut outcomes: Vec<_> = messages.iter().map(initial_outcome).collect();
        let indexes = Vec::from_iter((0..messages.len()).filter(|&index| outcomes[index].is_ok()));
        for chunk in indexes.chunks(self.settings.batch_size) {
            let mut remaining =
                Vec::from_iter(chunk.iter().map(|&index| Slot::new(index, messages[index])));
            for retries in (0..u32::MAX).chain(std::iter::repeat(u32::MAX)) {
                let mut reason = String::new();
                remaining = self
                    .call_with_restarts(remaining, retries, stop)
                    .map_err(|error| error.context(format!("function `{}`", self.settings.name)))?;
                remaining.retain_mut(|slot| match self.resolve(slot, retries) {
                    Ok(outcome) => {
                        outcomes[slot.index] = outcome;
                        false
                    }
                    Err(why) => {
                        reason = why;
                        true
                    }
                });
                if remaining.is_empty() {
                    break;
                }
                remaining.sort_by_key(|slot| slot.index);
                if retries.wrapping_add(1).is_power_of_two() {
                    tracing::warn!(
                        "function `{}` failed on {} message(s), and is asked again: {reason:.200?}",
                        self.settings.name,
                        remaining.len()
                    );
                }
                stop.check()?;
                stop.sleep(self.settings.retry.pause(retries))?;
            }
        }
        Ok(outcomes)
    }
}
