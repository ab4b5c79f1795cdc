//! Topic ids, which distinguish a topic from a deleted one of the same name.

use std::collections::BTreeMap;
use std::ffi::CString;

use waybill_core::{Error, Result};
use waybill_kafka_client::{ffi, from_code};

use crate::topics::Admin;

/// Topic ids, by topic name.
pub type TopicIds = BTreeMap<String, String>;

impl Admin {
    /// The ids of the named topics that exist. Brokers older than 2.8 give every topic the same id.
    pub fn topic_ids<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<TopicIds> {
        let names = Vec::from_iter(names.into_iter().filter_map(|name| CString::new(name).ok()));
        if names.is_empty() {
            return Ok(TopicIds::new());
        }
        let topics = ffi::describe_topics(&self.client, &names)
            .map_err(|code| from_code(code, format!("the ids of topics cannot be read: {code}")))?;
        Ok(topics.into_iter().flatten().map(|topic| (topic.name, topic.id)).collect())
    }

    /// Returns a retriable error if a topic in `known` now has another id.
    pub fn check_same_topics(&self, known: &TopicIds) -> Result<()> {
        let now = self.topic_ids(known.keys().map(String::as_str))?;
        match now.iter().find(|&(name, id)| known.get(name) != Some(id)) {
            Some((name, _)) => Err(Error::retry(format!("topic `{name}` has a new id"))),
            None => Ok(()),
        }
    }
}
