//! A map, a transformer or a sink as a step: asking, asking again, and restarting.

use std::time::Duration;

use waybill_core::{Error, Message, Recovery, Result, Step, Stop};

use crate::link::{Link, MAX_MESSAGE, restart};
use crate::map::{Map, Transformer};
use crate::sink::Sink;
use crate::stream::Wait;
use crate::view::{Reply, View};
use crate::{OnFailure, Role, Settings};

const DROP: &str = "U+005C__DROP__";
const AGAIN: [&str; 2] = ["U+005C__FAIL__", "U+005C__NACK__"];
/// A message that breaks a function this often in a row, given alone, is a bad record.
const MAX_BREAKS: u32 = 5;
const MAX_RESULT_MIB: usize = 1024;

/// One role's protocol.
pub trait Conversation: Send {
    fn ask(&mut self, round: &mut Round<'_>, wait: Wait<'_>) -> Result<()>;
}

pub enum Answer {
    /// With the replies gathered so far, of which a sink has none.
    Gathered,
    Failed(String),
    Fallback,
    /// The function cannot be brought to answer.
    None(Error),
}

/// Messages that are asked about together.
pub struct Round<'a> {
    /// Followed by a message's index, makes an id that no other round or run has.
    prefix: String,
    retries: u32,
    slots: Vec<Slot<'a>>,
    bytes: usize,
}

struct Slot<'a> {
    index: usize,
    message: &'a Message,
    replies: Vec<Reply>,
    answer: Option<Answer>,
}

impl<'a> Round<'a> {
    fn new(settings: &Settings, slots: Vec<Slot<'a>>, retries: u32) -> Self {
        let prefix = format!("{}-{:016x}-", settings.name, fastrand::u64(..));
        Self { prefix, retries, slots, bytes: 0 }
    }

    pub fn questions(&self) -> impl Iterator<Item = (String, View)> {
        let question = |(index, slot): (usize, &Slot<'_>)| {
            (format!("{}{index}", self.prefix), View::of(slot.message, self.retries))
        };
        self.slots.iter().enumerate().map(question)
    }

    pub fn gather(&mut self, id: &str, replies: impl Iterator<Item = Reply>) -> Result<()> {
        for reply in replies {
            self.bytes += size_of::<Message>() + reply.value.len();
            self.slot(id)?.replies.push(reply);
        }
        if self.bytes > MAX_RESULT_MIB << 20 {
            return Err(Error::retry(format!(
                "its results pass the limit of {MAX_RESULT_MIB} MiB"
            )));
        }
        Ok(())
    }

    pub fn answer(&mut self, id: &str, answer: Answer) -> Result<()> {
        self.slot(id).map(|slot| slot.answer = Some(answer))
    }

    fn slot(&mut self, id: &str) -> Result<&mut Slot<'a>> {
        let index = id.strip_prefix(&self.prefix).and_then(|index| index.parse::<usize>().ok());
        let slot =
            index.and_then(|index| self.slots.get_mut(index)).filter(|slot| slot.answer.is_none());
        slot.ok_or_else(|| {
            Error::retry("it answered under an id that it was not given, or answered twice")
        })
    }
}

pub struct Function {
    settings: Settings,
    running: Option<(Link, Box<dyn Conversation>)>,
    has_warned_of_header: bool,
    /// A message that the function has answered. If it fails on this too, it is down, and the
    /// message that it was given is not at fault.
    known_good: Option<Message>,
}

fn start(settings: &Settings, stop: &Stop) -> Result<(Link, Box<dyn Conversation>)> {
    match settings.role {
        Role::Transformer => Transformer::start(settings, stop),
        role if role.is_sink() => Sink::start(settings, stop),
        _ => Map::start(settings, stop),
    }
}

/// Whether a new process of the function still answers a message that it answered before.
fn is_working(settings: &Settings, known_good: Option<&Message>, stop: &Stop) -> Result<bool> {
    let Some(message) = known_good else { return Ok(true) };
    let (_link, mut conversation) = restart(&settings.name, stop, || start(settings, stop))?;
    let slot = Slot { index: 0, message, replies: Vec::new(), answer: None };
    let mut round = Round::new(settings, vec![slot], 0);
    _ = conversation.ask(&mut round, Wait { timeout: settings.timeout, stop });
    Ok(round.slots[0].answer.is_some())
}

impl Function {
    /// Returns once it is ready.
    pub fn start(settings: Settings, stop: &Stop) -> Result<Self> {
        let running = start(&settings, stop)
            .map_err(|error| error.context(format!("function `{}`", settings.name)))?;
        tracing::info!("function `{}` is ready", settings.name);
        Ok(Self { settings, running: Some(running), has_warned_of_header: false, known_good: None })
    }

    /// Gets an answer for each, through any number of restarts.
    fn ask<'a>(
        &mut self,
        mut left: Vec<Slot<'a>>,
        retries: u32,
        stop: &Stop,
    ) -> Result<Vec<Slot<'a>>> {
        let Self { settings, running, known_good, .. } = self;
        let (mut answered, mut at_once, mut breaks) =
            (Vec::with_capacity(left.len()), left.len(), 0);
        while !left.is_empty() {
            if running.take_if(|(link, _)| link.has_ended()).is_some() {
                tracing::warn!("function `{}` has ended; starting it again", settings.name);
            }
            let (_, conversation) = match running {
                Some(running) => running,
                None => running.insert(restart(&settings.name, stop, || start(settings, stop))?),
            };
            let slots: Vec<_> = left.drain(..at_once.min(left.len())).collect();
            let (asked, retries) = (slots.len(), if settings.role.is_sink() { retries } else { 0 });
            let mut round = Round::new(settings, slots, retries);
            let outcome = conversation.ask(&mut round, Wait { timeout: settings.timeout, stop });
            let (done, mut owed): (Vec<_>, Vec<_>) =
                round.slots.into_iter().partition(|slot| slot.answer.is_some());
            breaks = if done.is_empty() { breaks + u32::from(asked == 1) } else { 0 };
            at_once = if done.is_empty() { 1 } else { at_once.saturating_mul(2) };
            if let (None, Some(slot)) = (&known_good, done.first()) {
                *known_good = Some(slot.message.clone());
            }
            answered.extend(done);
            let error = match outcome {
                Ok(()) if owed.is_empty() => continue,
                Ok(()) => Error::retry(format!("it left {} message(s) unanswered", owed.len())),
                Err(error) => error,
            };
            *running = None;
            if error.recovery() != Recovery::Retry {
                return Err(error);
            }
            tracing::warn!("function `{}`: {error}; starting it again", settings.name);
            owed.iter_mut().for_each(|slot| slot.replies.clear());
            // A sink that keeps breaking has more likely lost its own destination.
            let may_blame = !settings.role.is_sink();
            // The function must work both before and after the message's last try.
            if may_blame
                && breaks >= MAX_BREAKS - 1
                && !is_working(settings, known_good.as_ref(), stop)?
            {
                tracing::warn!("function `{}` fails on other messages too", settings.name);
                breaks = 0;
            }
            if may_blame && breaks >= MAX_BREAKS {
                let error = Error::bad_record(format!(
                    "function `{}` failed on it {breaks} times: {error}",
                    settings.name
                ))
                .fix("mend the function");
                answered.extend(
                    owed.pop().map(|slot| Slot { answer: Some(Answer::None(error)), ..slot }),
                );
                breaks = 0;
            }
            left.splice(..0, owed);
            stop.sleep(Duration::from_millis(50 << breaks.min(7)))?;
        }
        Ok(answered)
    }

    /// What an answer comes to; or, if the function is to be asked again, why.
    fn judge(&mut self, slot: &mut Slot<'_>, retries: u32) -> Result<Result<Vec<Message>>, String> {
        let name = &self.settings.name;
        let has_tag = |reply: &Reply, wanted: &[&str]| {
            reply.tags.iter().any(|tag| wanted.contains(&tag.as_str()))
        };
        let replies = std::mem::take(&mut slot.replies);
        let reason = match slot.answer.take() {
            Some(Answer::None(error)) => return Ok(Err(error)),
            Some(Answer::Fallback) if self.settings.has_fallback => {
                return Ok(Ok(vec![slot.message.clone()]));
            }
            Some(Answer::Fallback) => {
                let error = Error::stop(format!(
                    "sink `{name}` sent a message to a fallback sink, and has none"
                ));
                return Ok(Err(error.fix("give the sink a `fallback`; a fallback sink itself must answer with success or failure")));
            }
            Some(Answer::Failed(reason)) => reason,
            _ if replies.iter().any(|reply| has_tag(reply, &AGAIN)) => {
                "it asked to be called again".into()
            }
            _ => {
                let kept = replies.into_iter().filter(|reply| !has_tag(reply, &[DROP]));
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
                    "function `{name}` failed on a message, which is dropped after {retries} retries: {reason:.200?}"
                );
                Ok(Ok(Vec::new()))
            }
        }
    }

    fn warn_of_header(&mut self, messages: &[Message]) {
        let refused = |message: &Message| {
            message.metadata(Message::HEADERS)?.keys().find(|key| !message.may_add(key)).cloned()
        };
        if !self.has_warned_of_header
            && let Some(key) = messages.iter().find_map(refused)
        {
            self.has_warned_of_header = true;
            tracing::warn!(
                "function `{}` sets the header {key:.64?}, which is the source's or waybill's own, and so is ignored",
                self.settings.name
            );
        }
    }
}

impl Step for Function {
    fn apply(&mut self, messages: &[&Message], stop: &Stop) -> Result<Vec<Result<Vec<Message>>>> {
        let too_large =
            || Err(Error::bad_record("it is over the 64 MiB that a function can be sent"));
        let mut outcomes: Vec<_> = messages
            .iter()
            .map(|it| if it.size() < MAX_MESSAGE { Ok(Vec::new()) } else { too_large() })
            .collect();
        let indexes = Vec::from_iter((0..messages.len()).filter(|&index| outcomes[index].is_ok()));
        for chunk in indexes.chunks(self.settings.batch_size) {
            let mut left = Vec::from_iter(chunk.iter().map(|&index| Slot {
                index,
                message: messages[index],
                replies: Vec::new(),
                answer: None,
            }));
            for retries in (0..u32::MAX).chain(std::iter::repeat(u32::MAX)) {
                let mut reason = String::new();
                left = self
                    .ask(left, retries, stop)
                    .map_err(|error| error.context(format!("function `{}`", self.settings.name)))?;
                left.retain_mut(|slot| {
                    self.judge(slot, retries)
                        .map(|outcome| outcomes[slot.index] = outcome)
                        .map_err(|why| reason = why)
                        .is_err()
                });
                if left.is_empty() {
                    break;
                }
                left.sort_by_key(|slot| slot.index);
                if retries.wrapping_add(1).is_power_of_two() {
                    tracing::warn!(
                        "function `{}` failed on {} message(s), and is asked again: {reason:.200?}",
                        self.settings.name,
                        left.len()
                    );
                }
                stop.check().and_then(|()| stop.sleep(self.settings.retry.pause(retries)))?;
            }
        }
        Ok(outcomes)
    }
}
