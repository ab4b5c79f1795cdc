//! Which partitions are read, as rebalances, control messages and new topics change that.
//!
//! Each change waits until all that was read has been committed. So a position never has to speak
//! for a partition that has since been given up.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::RDKafkaErrorCode as Code;
use waybill_core::{Batch, Decoder, Error, Flow, Recovery, Result, Stop};
use waybill_kafka_client::classify;

use super::checkpoint::{Mark, Partition, SourceState, Wanted};
use super::consumer::{Consumer, Rebalance, list_of};
use super::control::ControlCommand;
use super::feed::Feed;
use super::position::Assignment;
use super::start::Finder;
use super::survey::{newly_absent, survey, topics_of};
use super::{Keeper, Selection, Settings, Start};
use crate::topic_ids::TopicIds;
use crate::topics::Admin;

const LOOK_FOR_TOPICS_EVERY: Duration = Duration::from_secs(3);
const DRAIN_POLL: Duration = Duration::from_millis(2);

/// What outlasts a recovery.
pub struct Context {
    pub settings: Settings,
    pub decoder: Option<Box<dyn Decoder>>,
    pub orders: Receiver<ControlCommand>,
    pub stop: Stop,
    /// Where `--until-caught-up` ends.
    pub finish_at: Option<HashMap<Partition, i64>>,
    /// As the last session had them, for a pipeline with no checkpoint.
    pub topic_ids: TopicIds,
    /// What the replicas last committed, the oldest first.
    pub shared_marks: Vec<SourceState>,
}

pub struct Session {
    consumer: Consumer,
    admin: Arc<Admin>,
    keeper: Keeper,
    has_run: bool,
    /// The marks of the partitions being read are in `feed`, and newer.
    state: SourceState,
    feed: Feed,
    /// The wanted partitions that exist.
    listed: Vec<Partition>,
    looked: Instant,
    /// The group has yet to say which of them are this member's.
    awaits_group: bool,
    is_first_assignment: bool,
    change: Option<Change>,
    /// For the control message that the feed's first position stores.
    reply: Option<Sender<Result<()>>>,
}

enum Change {
    Group(Rebalance),
    ControlCommand(ControlCommand),
    Topics(Wanted, Vec<Partition>),
    /// The session has just opened.
    Start,
}

impl Session {
    pub fn open(
        context: &mut Context,
        keeper: Keeper,
        cluster: String,
        stored: Option<SourceState>,
    ) -> Result<Self> {
        let shared_marks = std::mem::take(&mut context.shared_marks);
        let Context { settings, stop, .. } = &*context;
        let is_controlled = matches!(settings.selection, Selection::Control);
        let has_run = stored.is_some();
        let mut state = stored.unwrap_or_default();
        if !has_run {
            state.topic_ids.clone_from(&context.topic_ids);
        }
        shared_marks.into_iter().for_each(|marks| state.absorb(marks));
        let admin = Arc::new(Admin::new(&settings.client)?);
        let wanted_before = std::mem::take(&mut state.wanted);
        if is_controlled && state.is_controlled {
            state.wanted = wanted_before.clone();
        }
        (state.cluster, state.is_controlled) = (cluster, is_controlled);
        let consumer = Consumer::new(settings, false, stop)?;
        let listed;
        (state.wanted, listed) = survey(&consumer, settings, &state.wanted)?;
        let finder = Finder { consumer: &consumer, admin: &admin, settings, keeper, has_run };
        finder.find(&listed, &mut state, |partition| match &wanted_before {
            Wanted::Topics(topics) => {
                topics.contains(&partition.0) || matches!(settings.selection, Selection::Pattern(_))
            }
            Wanted::Partitions(partitions) => partitions.contains(partition),
            Wanted::Nothing => false,
        })?;
        if settings.until_caught_up && context.finish_at.is_none() {
            context.finish_at =
                Some(listed.iter().cloned().zip(finder.offsets(&listed, &Start::End)?).collect());
        }
        Ok(Self {
            feed: Feed::idle(&state),
            consumer,
            admin,
            keeper,
            has_run,
            state,
            listed,
            looked: Instant::now(),
            awaits_group: false,
            is_first_assignment: true,
            change: Some(Change::Start),
            reply: None,
        })
    }

    pub fn read(&mut self, context: &mut Context, batch: &mut Batch) -> Result<Flow> {
        let is_drained = self.feed.is_confirmed(self.feed.serial);
        self.pass_on_confirmation(CommitMode::Async);
        if self.change.is_none() {
            self.change = self.next_change(context)?;
        }
        if self.change.is_some() {
            match self.change.take_if(|_| is_drained) {
                Some(change) => self.make(change, context, batch)?,
                None => context.stop.sleep(DRAIN_POLL)?,
            }
            return Ok(Flow::Live);
        }
        match self.feed.read(&self.consumer, context, batch)? {
            Some(error) if error.rdkafka_error_code() == Some(Code::AutoOffsetReset) => {
                self.feed.assignment.check_same_topics()?;
                return Err(self
                    .finder(context)
                    .explain_refusal(&self.feed.assignment.partitions, &self.feed.marks)?);
            }
            Some(error) if error.rdkafka_error_code() == Some(Code::TopicAuthorizationFailed) => {
                self.admin.require_reading(topics_of(&self.listed))?;
                return Err(classify(&error));
            }
            Some(error) => {
                self.consumer.tolerate(&error).map_err(|error| error.context("the Kafka source"))?
            }
            None => {}
        }
        Ok(match &context.finish_at {
            Some(ends) if !self.awaits_group && self.feed.has_reached(ends) => Flow::Finished,
            _ if batch.is_full() => Flow::Backlog,
            _ => Flow::Live,
        })
    }

    pub fn close(mut self, context: &mut Context) {
        self.let_go(context);
        context.topic_ids.clone_from(&self.state.topic_ids);
        if matches!(self.change, Some(Change::Group(_))) {
            _ = self.consumer.inner.unassign();
        }
    }

    fn pass_on_confirmation(&mut self, mode: CommitMode) {
        if let Some(reply) = self.reply.take_if(|_| self.feed.is_confirmed(1)) {
            _ = reply.send(Ok(()));
        }
        let is_last = matches!(mode, CommitMode::Sync);
        if let Some(offsets) =
            self.feed.confirmed.offsets(is_last).filter(|_| self.keeper != Keeper::Nothing)
            && let Err(error) = self.consumer.inner.commit(&offsets, mode)
        {
            tracing::warn!("the group's offsets cannot be committed: {error}");
        }
    }

    fn next_change(&mut self, context: &Context) -> Result<Option<Change>> {
        if let Some(rebalance) = self.consumer.take_rebalance() {
            return Ok(Some(Change::Group(rebalance)));
        } else if let Ok(order) = context.orders.try_recv() {
            return Ok(Some(Change::ControlCommand(order)));
        } else if self.looked.elapsed() < LOOK_FOR_TOPICS_EVERY {
            return Ok(None);
        }
        let found = survey(&self.consumer, &context.settings, &self.state.wanted);
        self.looked = Instant::now();
        match found {
            Ok((wanted, listed)) => {
                self.feed.assignment.check_same_topics()?;
                Ok((listed != self.listed).then_some(Change::Topics(wanted, listed)))
            }
            Err(error) if error.recovery() == Recovery::Retry => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn make(&mut self, change: Change, context: &mut Context, batch: &mut Batch) -> Result<()> {
        match change {
            Change::Start => self.follow(context, batch),
            Change::Topics(wanted, listed) => {
                self.let_go(context);
                if let (Selection::Pattern(_), Wanted::Topics(topics)) =
                    (&context.settings.selection, &wanted)
                {
                    self.state.keep_topics(|topic| topics.contains(topic));
                }
                (self.state.wanted, self.listed) = (wanted, listed);
                self.follow(context, batch)
            }
            Change::ControlCommand(order) => self.obey(order, context, batch),
            Change::Group(rebalance) => {
                // The group gets its answer even if what follows fails.
                self.change = Some(Change::Group(Rebalance::Revoke));
                self.let_go(context);
                match rebalance {
                    Rebalance::Revoke => {
                        self.consumer.inner.unassign().map_err(|error| classify(&error))?
                    }
                    Rebalance::Assign(partitions) => self.accept(partitions, context, batch)?,
                }
                self.change = None;
                Ok(())
            }
        }
    }

    fn obey(
        &mut self,
        order: ControlCommand,
        context: &mut Context,
        batch: &mut Batch,
    ) -> Result<()> {
        match self.plan(&order, context) {
            Ok(Some((state, listed))) => {
                self.let_go(context);
                (self.state, self.listed) = (state, listed);
                self.follow(context, batch)?;
                if self.awaits_group {
                    self.feed = Feed::idle(&self.state);
                    self.feed.mark_time(batch);
                }
                self.reply = Some(order.reply);
            }
            outcome => _ = order.reply.send(outcome.map(drop)),
        }
        Ok(())
    }

    /// The ledger and the partitions that the order leads to, unless it changes nothing.
    fn plan(
        &self,
        order: &ControlCommand,
        context: &Context,
    ) -> Result<Option<(SourceState, Vec<Partition>)>> {
        let mut state = self.ledger_of_now();
        let (wanted, seeks) = order.apply(state.wanted.clone())?;
        if wanted == state.wanted && seeks.is_empty() {
            return Ok(None);
        }
        let (wanted, listed) = survey(&self.consumer, &context.settings, &wanted)?;
        if let Some(absent) = newly_absent(&state.wanted, &wanted, &listed) {
            return Err(Error::bad_record(format!("{absent} does not exist")));
        }
        if let Some((topic, _)) =
            listed.iter().find(|(topic, _)| context.settings.fed_topics.contains(topic))
        {
            return Err(Error::bad_record(format!(
                "the sink writes to topic `{topic}`, so reading it would never end"
            )));
        }
        let finder = self.finder(context);

        self.admin.require_reading(topics_of(&listed))?;
        finder.note_topic_ids(&listed, &mut state)?;
        let added = listed.iter().filter(|partition| {
            self.listed.binary_search(partition).is_err() && !seeks.contains_key(partition)
        });
        finder.find(&Vec::from_iter(added.cloned()), &mut state, |_| false)?;
        for (partition, &offset) in &seeks {
            state.set(partition, Mark::at(finder.seek(partition, offset)?));
        }
        state.wanted = wanted;
        Ok(Some((state, listed)))
    }

    /// Turns to the listed partitions: through the group, or at once.
    fn follow(&mut self, context: &Context, batch: &mut Batch) -> Result<()> {
        let shares = matches!(self.keeper, Keeper::Transaction | Keeper::Group);
        self.awaits_group =
            shares && matches!(self.state.wanted, Wanted::Topics(_)) && !self.listed.is_empty();
        // A new consumer has nothing fetched from the old offsets.
        self.consumer.leave();
        self.consumer = Consumer::new(&context.settings, self.awaits_group, &context.stop)?;
        if self.awaits_group {
            return self.subscribe();
        }
        let mut state = self.state.clone();
        self.finder(context).note_topic_ids(&self.listed, &mut state)?;
        self.state = state;
        let unmarked = Vec::from_iter(
            self.listed.iter().filter(|partition| self.state.mark(partition).is_none()).cloned(),
        );
        self.find(&unmarked, context)?;
        self.hold(self.listed.clone(), context, batch)
    }

    fn subscribe(&self) -> Result<()> {
        self.consumer
            .inner
            .subscribe(&Vec::from_iter(topics_of(&self.listed)))
            .map_err(|error| classify(&error))
    }

    fn accept(
        &mut self,
        partitions: Vec<Partition>,
        context: &Context,
        batch: &mut Batch,
    ) -> Result<()> {
        // A member that returns under its old id gets its old partitions, whatever it now asks for.
        if std::mem::take(&mut self.is_first_assignment)
            && topics_of(&partitions) != topics_of(&self.listed)
        {
            self.consumer.inner.unassign().map_err(|error| classify(&error))?;
            return self.follow(context, batch);
        }
        self.find(&partitions, context)?;
        self.awaits_group = false;
        self.hold(partitions, context, batch)
    }

    fn find(&mut self, partitions: &[Partition], context: &Context) -> Result<()> {
        let mut state = self.state.clone();
        self.finder(context).find(partitions, &mut state, |_| true)?;
        self.state = state;
        Ok(())
    }

    /// Starts reading, and has the offsets committed that it starts from.
    fn hold(
        &mut self,
        partitions: Vec<Partition>,
        context: &Context,
        batch: &mut Batch,
    ) -> Result<()> {
        let group = self
            .consumer
            .inner
            .group_metadata()
            .filter(|_| self.keeper == Keeper::Transaction)
            .map(Arc::new);
        self.feed = Feed::new(Assignment {
            pipeline: context.settings.pipeline.clone(),
            admin: Some(self.admin.clone()),
            shared_entry: context
                .settings
                .shared_entry_prefix()
                .map(|prefix| prefix + &context.settings.member),
            state: self.state.clone(),
            partitions,
            group,
        });
        let partitions = &self.feed.assignment.partitions;
        let offsets = self.feed.marks.iter().map(|mark| Offset::Offset(mark.offset()));
        list_of(partitions.iter().zip(offsets))
            .and_then(|list| self.consumer.inner.assign(&list))
            .map_err(|error| classify(&error))?;
        tracing::info!(
            "reading {} partition(s) of {:?}",
            partitions.len(),
            Vec::from_iter(topics_of(partitions))
        );
        self.feed.mark_time(batch);
        Ok(())
    }

    fn let_go(&mut self, context: &mut Context) {
        self.pass_on_confirmation(CommitMode::Sync);
        self.state = self.ledger_of_now();
        if let Some(decoder) = &mut context.decoder {
            (0..self.feed.marks.len()).for_each(|index| decoder.forget(index));
        }
        self.feed = Feed::idle(&self.state);
        self.awaits_group = self.consumer.joins;
    }

    fn ledger_of_now(&self) -> SourceState {
        let mut state = self.state.clone();
        self.feed
            .assignment
            .partitions
            .iter()
            .zip(&self.feed.marks)
            .for_each(|(partition, &mark)| state.set(partition, mark));
        state
    }

    fn finder<'a>(&'a self, context: &'a Context) -> Finder<'a> {
        Finder {
            consumer: &self.consumer,
            admin: &self.admin,
            settings: &context.settings,
            keeper: self.keeper,
            has_run: self.has_run,
        }
    }
}
