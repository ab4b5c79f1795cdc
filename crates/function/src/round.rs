//! One exchange with a function: a set of messages, and the answer for each.

use waybill_core::{Error, Message, Result};

use crate::Settings;
use crate::stream::Wait;
use crate::view::{Reply, View};

/// The limit on the total size of one round's replies.
const MAX_RESULT_MIB: usize = 1024;

/// One role's protocol.
pub trait Protocol: Send {
    /// Sends every request of `round`, and records the answers in it. Answers recorded before an
    /// error still count.
    fn exchange(&mut self, round: &mut Round<'_>, wait: Wait<'_>) -> Result<()>;
}

/// A function's final answer for one message.
pub enum Answer {
    /// The message succeeded, with the replies in its slot. A sink gives no replies.
    Success,
    /// A sink reported this failure, and the retry strategy decides what follows.
    Failed(String),
    /// A sink asked for the message to go to its fallback sink.
    Fallback,
    /// The function never answered: it broke each time that it was given this message.
    BadRecord(Error),
}

/// Messages that are sent to a function together.
pub struct Round<'a> {
    /// The start of each request's id, unique to this round. The slot's index follows it.
    prefix: String,
    retries: u32,
    pub slots: Vec<Slot<'a>>,
    /// The total size of the replies so far.
    bytes: usize,
}

/// One message, and what the function has returned for it.
pub struct Slot<'a> {
    /// The message's index among those that the step was given.
    pub index: usize,
    pub message: &'a Message,
    pub replies: Vec<Reply>,
    pub answer: Option<Answer>,
}

impl<'a> Slot<'a> {
    pub fn new(index: usize, message: &'a Message) -> Self {
        Self { index, message, replies: Vec::new(), answer: None }
    }
}

impl<'a> Round<'a> {
    pub fn new(settings: &Settings, slots: Vec<Slot<'a>>, retries: u32) -> Self {
        let prefix = format!("{}-{:016x}-", settings.name, fastrand::u64(..));
        Self { prefix, retries, slots, bytes: 0 }
    }

    /// The id and the contents of each request to send.
    pub fn requests(&self) -> impl Iterator<Item = (String, View)> {
        let request = |(index, slot): (usize, &Slot<'_>)| {
            (format!("{}{index}", self.prefix), View::of(slot.message, self.retries))
        };
        self.slots.iter().enumerate().map(request)
    }

    /// Adds results for the request `id`. A streaming map sends them in several responses.
    pub fn add_replies(&mut self, id: &str, replies: impl Iterator<Item = Reply>) -> Result<()> {
        for reply in replies {
            self.bytes += size_of::<Message>() + reply.value.len();
            self.slot(id)?.replies.push(reply);
        }
        if self.bytes > MAX_RESULT_MIB << 20 {
            return Err(Error::retry(format!(
                "its results exceed the limit of {MAX_RESULT_MIB} MiB"
            )));
        }
        Ok(())
    }

    /// Records the final answer for the request `id`.
    pub fn answer(&mut self, id: &str, answer: Answer) -> Result<()> {
        self.slot(id)?.answer = Some(answer);
        Ok(())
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
