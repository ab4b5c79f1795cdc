//! One exchange with a function: a set of messages, and the answer for each.

use waybill_core::{Error, Message, Result};

use crate::Settings;
use crate::stream::Wait;
use crate::view::{Reply, View};

const MAX_RESULT_MIB: usize = 1024;

/// One role's protocol.
pub trait Protocol: Send {
    fn exchange(&mut self, round: &mut Round<'_>, wait: Wait<'_>) -> Result<()>;
}

pub enum Answer {
    /// With the replies gathered so far, of which a sink has none.
    Success,
    Failed(String),
    Fallback,
    /// The function cannot be brought to answer.
    BadRecord(Error),
}

/// Messages that are asked about together.
pub struct Round<'a> {
    /// Followed by a message's index, makes an id that no other round or run has.
    prefix: String,
    retries: u32,
    pub slots: Vec<Slot<'a>>,
    bytes: usize,
}

pub struct Slot<'a> {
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

    pub fn requests(&self) -> impl Iterator<Item = (String, View)> {
        let request = |(index, slot): (usize, &Slot<'_>)| {
            (format!("{}{index}", self.prefix), View::of(slot.message, self.retries))
        };
        self.slots.iter().enumerate().map(request)
    }

    pub fn add_replies(&mut self, id: &str, replies: impl Iterator<Item = Reply>) -> Result<()> {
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
