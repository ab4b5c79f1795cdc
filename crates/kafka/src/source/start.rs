//! Where each partition is read from.

use rdkafka::Offset;
use waybill_core::{Error, Result};
use waybill_kafka_client::{OFFSET_BEGINNING, OFFSET_END};

use super::checkpoint::{Partition, PartitionPosition, SourceState};
use super::consumer::{Consumer, describe};
use super::discovery::topics_of;
use super::offset_store::OffsetStore;
use super::{Settings, Start};
use crate::topics::Admin;

/// Chooses starting offsets from the checkpoint, the group's offsets and the `start` setting.
pub struct OffsetResolver<'a> {
    pub consumer: &'a Consumer,
    pub admin: &'a Admin,
    pub settings: &'a Settings,
    pub offset_store: OffsetStore,
    /// The pipeline has a checkpoint, so an offset that another program committed is an operator's
    /// reset, and is respected.
    pub has_run: bool,
}

impl OffsetResolver<'_> {
    /// Gives each partition a position in `state`. `is_new` says whether a partition has appeared
    /// since the pipeline subscribed to it. A new partition with no stored position is read from
    /// its beginning, whatever `start` says.
    pub fn resolve(
        &self,
        partitions: &[Partition],
        state: &mut SourceState,
        is_new: impl Fn(&Partition) -> bool,
    ) -> Result<()> {
        let Settings { pipeline, start, .. } = self.settings;
        let mut new = Vec::new();
        let mut unread = Vec::new();
        let replaced = self.refresh_topic_ids(partitions, state)?;
        for (partition, committed) in partitions.iter().zip(self.consumer.committed(partitions)?) {
            let committed = committed.and_then(|(offset, metadata)| {
                let accepts_foreign_offsets = self.has_run || *start == Start::Default;
                let id = state.topic_ids.get(&partition.0).map(String::as_str);
                match PartitionPosition::from_metadata(offset, &metadata, pipeline) {
                    Some((position, stored_id)) => {
                        (stored_id.is_none() || stored_id == id).then_some(position)
                    }
                    None => accepts_foreign_offsets.then_some(PartitionPosition::at(offset)),
                }
            });
            let known = state.position(partition);
            let found = match self.offset_store {
                OffsetStore::Checkpoint | OffsetStore::Nothing => known.or(committed),
                OffsetStore::Transaction | OffsetStore::Group => committed.or(known),
            };
            match found {
                Some(position) => state.set(partition, position),
                None if is_new(partition) || replaced.contains(&partition.0) => {
                    new.push(partition.clone())
                }
                None => unread.push(partition.clone()),
            }
        }
        for (partitions, start) in [(new, &Start::Beginning), (unread, start)] {
            for (partition, offset) in partitions.iter().zip(self.offsets(&partitions, start)?) {
                state.set(partition, PartitionPosition::at(offset));
            }
        }
        Ok(())
    }

    /// Stores the topics' current ids. Drops the positions of topics that were deleted and
    /// recreated, and returns their names.
    pub fn refresh_topic_ids(
        &self,
        partitions: &[Partition],
        state: &mut SourceState,
    ) -> Result<Vec<String>> {
        let replaced = state.set_topic_ids(self.admin.topic_ids(topics_of(partitions))?);
        for topic in &replaced {
            tracing::warn!(
                "topic `{topic}` was deleted and made again, so it is read from its beginning; \
                 what the old one held past the last offset read is lost"
            );
        }
        Ok(replaced)
    }

    /// Resolves the offset in a control message to one that exists in the partition.
    pub fn seek(&self, partition: &Partition, offset: i64) -> Result<i64> {
        let one =
            |start| self.offsets(std::slice::from_ref(partition), start).map(|found| found[0]);
        let (first, end) = (one(&Start::Beginning)?, one(&Start::End)?);
        match offset {
            OFFSET_BEGINNING => Ok(first),
            OFFSET_END => Ok(end),
            _ if (first..=end).contains(&offset) => Ok(offset),
            _ if self.settings.client.get("auto.offset.reset").is_none_or(|it| it == "error") => {
                Err(out_of_range(partition, offset, first, end))
            }
            _ => {
                let fault = out_of_range(partition, offset, first, end).diagnostic.message;
                tracing::warn!("{fault}; `auto.offset.reset` is {}", self.auto_offset_reset());
                one(&Start::Default)
            }
        }
    }

    /// The offset that `start` selects in each partition.
    pub fn offsets(&self, partitions: &[Partition], start: &Start) -> Result<Vec<i64>> {
        let at = |offset| {
            let found =
                self.consumer.offsets(partitions, offset)?.into_iter().collect::<Option<Vec<_>>>();
            found.ok_or_else(|| Error::retry("the brokers gave no offset for a partition"))
        };
        match start {
            Start::Beginning => at(Offset::Beginning),
            Start::End => at(Offset::End),
            Start::Default => match (self.auto_offset_reset(), partitions.first()) {
                ("error", Some(partition)) => Err(Error::stop(format!(
                    "the group has no offset for {}, and `auto.offset.reset` is none",
                    describe(partition)
                ))
                .fix("set `start` on the source")),
                ("earliest", _) => at(Offset::Beginning),
                _ => at(Offset::End),
            },
            &Start::TimeMillis(time) => {
                // Fetch the ends first, so that a record which arrives in between is not skipped.
                let ends = at(Offset::End)?;
                let found = self.consumer.offsets(partitions, Offset::Offset(time))?;
                Ok(found.into_iter().zip(ends).map(|(found, end)| found.unwrap_or(end)).collect())
            }
            Start::Offsets(offsets) => {
                let given = |(_, number): &Partition| {
                    offsets.iter().find(|(it, _)| it == number).map_or(0, |&(_, offset)| offset)
                };
                let ranges = at(Offset::Beginning)?.into_iter().zip(at(Offset::End)?);
                let resolve = |(partition, (first, end))| match given(partition) {
                    OFFSET_BEGINNING => Ok(first),
                    OFFSET_END => Ok(end),
                    offset if (first..=end).contains(&offset) => Ok(offset),
                    offset => {
                        Err(out_of_range(partition, offset, first, end).fix("correct `start`"))
                    }
                };
                partitions.iter().zip(ranges).map(resolve).collect()
            }
        }
    }

    /// The error to report after the brokers have rejected one of these positions as out of range.
    pub fn explain_out_of_range(
        &self,
        partitions: &[Partition],
        positions: &[PartitionPosition],
    ) -> Result<Error> {
        let ranges = self
            .offsets(partitions, &Start::Beginning)?
            .into_iter()
            .zip(self.offsets(partitions, &Start::End)?);
        let lost = partitions
            .iter()
            .zip(positions)
            .zip(ranges)
            .find(|((_, position), (first, end))| !(first..=end).contains(&&position.offset()));
        let Some(((partition, position), (first, end))) = lost else {
            return Ok(Error::retry("the brokers have refused an offset"));
        };
        Ok(out_of_range(partition, position.offset(), first, end).fix(format!(
            "records were deleted before they were read; to go on, move group `{}` with \
             kafka-consumer-groups.sh --reset-offsets, or start over with `waybill reset`",
            self.settings.group
        )))
    }

    fn auto_offset_reset(&self) -> &str {
        self.settings.client.get("auto.offset.reset").unwrap_or("latest")
    }
}

fn out_of_range(partition: &Partition, offset: i64, first: i64, end: i64) -> Error {
    Error::stop(format!(
        "offset {offset} is out of range for {}, whose offsets run from {first} to {end}",
        describe(partition)
    ))
}
