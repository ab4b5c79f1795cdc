//! Where a reader is, between two transactions. This is stored data: every later release must read it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use waybill_core::{Error, Position, Result};

pub type Offsets = BTreeMap<String, TopicOffsets>;

#[derive(Clone, Serialize, Deserialize)]
pub struct TopicOffsets {
    pub id: String,
    /// For each partition, an offset before which every record has been given out.
    pub offsets: Vec<i64>,
}

#[derive(Serialize, Deserialize)]
struct Stored<Text, Topics> {
    consistent: Text,
    order: u64,
    catch_up_until: u64,
    topics: Topics,
}

/// The offsets may lag behind `order`, so that many positions can share them. A reader that resumes
/// skips the records in between by their numbers.
#[derive(Clone)]
pub struct ReadPosition {
    pub(super) pipeline: Arc<str>,
    /// The number of the last record that was given out.
    pub order: u64,
    pub(super) catch_up_until: u64,
    pub(super) topics: Arc<Offsets>,
}

impl ReadPosition {
    /// Fails unless `json` is a position in the records of `pipeline`.
    pub fn parse(json: &RawValue, pipeline: &str) -> Result<Self> {
        let Stored::<String, Offsets> { consistent, order, catch_up_until, topics } =
            serde_json::from_str(json.get())
                .map_err(|_| Error::foreign_checkpoint("a Kafka source with `consistent`"))?;
        if consistent != pipeline {
            return Err(Error::stop(format!(
                "the checkpoint is in the records of `{consistent}`, and the source reads `{pipeline}`"
            ))
            .fix("correct `consistent`, or start over with `waybill reset`"));
        }
        Ok(Self { pipeline: pipeline.into(), order, catch_up_until, topics: topics.into() })
    }
}

impl Position for ReadPosition {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        serde_json::value::to_raw_value(&Stored {
            consistent: &*self.pipeline,
            order: self.order,
            catch_up_until: self.catch_up_until,
            topics: &*self.topics,
        })
    }

    fn confirm(self: Arc<Self>) {}
}
