//! The topics in use, their partitions and their leaders.

use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use rustc_hash::FxHashMap;
use waybill_core::Error;

use super::backoff::Backoff;
use super::partition::Partition;
use crate::failure::{Cause, Failure, Subject};
use crate::messages::{Code, Leaders, Outcome, PartitionName, Request};
use crate::settings::Settings;

pub struct Topic {
    name: Arc<str>,
    /// For each partition, its index in [`Topics::partitions`].
    pub partitions: Vec<usize>,
    /// The largest batch to build. It shrinks when a broker refuses one as too large.
    pub batch_bytes: usize,
    /// The partition that takes records with no key, until its batch is sealed.
    sticky: usize,
    /// Its metadata is to be fetched.
    is_stale: bool,
    /// Since when a record has been waiting for the topic, or for a partition that it lacks.
    wanted_since: Option<Instant>,
    last_error: Option<Cause>,
    /// Why the last lookup failed, and when. Records fail at once until the next is due.
    failure: Option<(Failure, Instant)>,
}

#[derive(Default)]
pub struct Topics {
    pub all: Vec<Topic>,
    pub partitions: Vec<Partition>,
    by_name: FxHashMap<Arc<str>, usize>,
    /// The topic of the last record, which saves a hash lookup for most records.
    last_used: usize,
    has_stale: bool,
    is_request_in_flight: bool,
    backoff: Backoff,
    /// When all topics are next due to be fetched.
    refresh_at: Option<Instant>,
}

impl Topics {
    /// The topic's index. A new topic is added, with no partitions yet.
    #[inline]
    pub fn index(&mut self, name: &str, settings: &Settings) -> usize {
        if self.all.get(self.last_used).is_none_or(|topic| &*topic.name != name) {
            self.last_used = match self.by_name.get(name) {
                Some(&index) => index,
                None => self.add(name.into(), settings),
            };
        }
        self.last_used
    }

    fn add(&mut self, name: Arc<str>, settings: &Settings) -> usize {
        self.by_name.insert(name.clone(), self.all.len());
        self.all.push(Topic {
            name,
            partitions: Vec::new(),
            batch_bytes: settings.batch_bytes,
            sticky: fastrand::usize(..1 << 30),
            is_stale: false,
            wanted_since: None,
            last_error: None,
            failure: None,
        });
        self.all.len() - 1
    }

    /// The partition for a record that may go to any. It changes with each batch.
    pub fn sticky_partition(&mut self, topic: usize) -> usize {
        let Topic { partitions, sticky, .. } = &mut self.all[topic];
        let at = |turn: usize| partitions[turn % partitions.len()];
        if self.partitions[at(*sticky)].open.is_none() {
            let mut turns = (*sticky + 1..).take(partitions.len());
            let with_leader = turns.find(|&turn| self.partitions[at(turn)].leader.is_some());
            *sticky = with_leader.unwrap_or(*sticky);
        }
        at(*sticky)
    }

    /// Looks up a topic that lacks `partition`. It is pending until the lookup has failed.
    pub fn await_partition(
        &mut self,
        index: usize,
        partition: usize,
        settings: &Settings,
        now: Instant,
    ) -> Poll<Failure> {
        let topic = &mut self.all[index];
        topic.failure.take_if(|(_, failed_at)| now > *failed_at + Backoff::FAULT * 10);
        if let Some((failure, _)) = &topic.failure {
            return Poll::Ready(failure.clone());
        }
        let since = *topic.wanted_since.get_or_insert(now);
        let subject = Subject::Topic(topic.name.clone());
        let is_answered = !matches!(topic.last_error, Some(Cause::Other(_)));
        let timeout = if is_answered { settings.topic_timeout } else { settings.delivery_timeout };
        let failure = match topic.last_error.clone() {
            Some(Cause::Refused(refusal)) if !refusal.is_retriable() => {
                Failure::refused(subject, refusal)
            }
            _ if now < since + timeout => {
                self.mark_stale(index);
                return Poll::Pending;
            }
            None if !topic.partitions.is_empty() => {
                let fault = format!("it has no partition {partition}");
                Failure::other(subject, Error::retry(fault))
            }
            cause => Failure::timed_out(subject, timeout, cause),
        };
        topic.wanted_since = None;
        topic.last_error = None;
        topic.failure = Some((failure.clone(), now));
        Poll::Ready(failure)
    }

    pub fn mark_stale(&mut self, topic: usize) {
        self.all[topic].is_stale = true;
        self.has_stale = true;
    }

    /// Whether a metadata request is due.
    pub fn needs_request(&mut self, settings: &Settings, now: Instant) -> bool {
        if self.refresh_at.is_none_or(|at| at <= now) {
            self.refresh_at = Some(now + settings.metadata_max_age);
            for index in 0..self.all.len() {
                self.mark_stale(index);
            }
        }
        self.has_stale && !self.is_request_in_flight && self.backoff.is_over(now)
    }

    /// The request for the stale topics, and their indexes. A request that may create topics names
    /// only those that a record is waiting for, and the others stay stale.
    pub fn request(&mut self, settings: &Settings) -> (Request, Vec<usize>) {
        let is_awaited = |topic: &Topic| {
            topic.wanted_since.is_some()
                || topic.partitions.iter().any(|&it| self.partitions[it].has_sealed())
        };
        let mut stale =
            Vec::from_iter((0..self.all.len()).filter(|&index| self.all[index].is_stale));
        let count = stale.len();
        let creates_topics =
            settings.creates_topics && stale.iter().any(|&it| is_awaited(&self.all[it]));
        stale.retain(|&index| !creates_topics || is_awaited(&self.all[index]));
        self.has_stale = stale.len() < count;
        self.is_request_in_flight = true;
        let topics = stale.iter().map(|&index| self.all[index].name.clone()).collect();
        (Request::Metadata { topics, creates_topics }, stale)
    }

    /// `may_shrink` is false for a transactional producer, which fails and is replaced instead.
    pub fn on_response(
        &mut self,
        asked: &[usize],
        answers: Vec<Outcome<Leaders>>,
        may_shrink: bool,
        now: Instant,
    ) {
        self.is_request_in_flight = false;
        let mut is_news = false;
        for (&index, answer) in asked.iter().zip(answers) {
            let topic = &mut self.all[index];
            topic.is_stale = false;
            let leaders = match answer {
                Ok(leaders) if leaders.is_empty() => Err(Code::LeaderNotAvailable.into()),
                other => other,
            };
            topic.last_error = leaders.as_ref().err().cloned().map(Cause::Refused);
            let Ok(leaders) = leaders else { continue };
            // Fewer partitions may be old metadata. If a leader denies having one, the topic was
            // recreated.
            if may_shrink
                && topic
                    .partitions
                    .iter()
                    .skip(leaders.len())
                    .any(|&it| self.partitions[it].is_denied())
            {
                topic.partitions.truncate(leaders.len());
            }
            for (number, leader) in leaders.into_iter().enumerate() {
                if number == topic.partitions.len() {
                    topic.partitions.push(self.partitions.len());
                    topic.wanted_since = None;
                    topic.failure = None;
                    let name = PartitionName { topic: topic.name.clone(), index: number as i32 };
                    self.partitions.push(Partition::new(name, index, now));
                }
                is_news |= self.partitions[topic.partitions[number]].set_leader(leader);
            }
        }
        if is_news {
            self.backoff = Backoff::default();
        } else {
            // Asking again at once would give the same answer.
            self.backoff.failures = self.backoff.failures.min(4);
            self.backoff.fail(now, Backoff::FAULT);
        }
    }

    /// Whatever still needs the topics marks them stale again.
    pub fn on_lost(&mut self, asked: &[usize], cause: &Cause) {
        self.is_request_in_flight = false;
        for &index in asked {
            self.all[index].last_error = Some(cause.clone());
        }
    }

    pub fn timer(&self) -> Option<Instant> {
        self.backoff.until.filter(|_| self.has_stale)
    }
}
