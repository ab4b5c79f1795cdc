//! Describing many topics at once.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::CString;

use rdkafka::error::RDKafkaErrorCode as Code;
use waybill_core::{Error, Result};
use waybill_kafka_client::{ffi, from_code};

use crate::acls::lacking;
use crate::topics::{Admin, Topic};

/// The most topics in one request.
pub const TOPICS_PER_REQUEST: usize = 250;

/// Topic ids, by topic name. An id distinguishes a topic from a deleted one of the same name.
pub type TopicIds = BTreeMap<String, String>;

impl Admin {
    pub fn describe(&self, names: &[&str]) -> Result<ffi::TopicDescriptions> {
        let names = Vec::from_iter(names.iter().filter_map(|&name| CString::new(name).ok()));
        if names.is_empty() {
            return Ok(Vec::new());
        }
        ffi::describe_topics(&self.client, &names)
            .map_err(|code| from_code(code, format!("topics cannot be described: {code}")))
    }

    /// Like [`Admin::find`], for up to [`TOPICS_PER_REQUEST`] topics. It leaves out any topic that
    /// has a problem, which `find` can then explain.
    pub fn find_all(
        &self,
        names: &[&str],
        operations: &[&str],
    ) -> Result<HashMap<String, Option<Topic>>> {
        let mut found = HashMap::new();
        let mut usable = Vec::new();
        for (name, described) in self.describe(names)? {
            match described {
                Ok(it)
                    if it.operations.is_empty()
                        || lacking(operations, &it.operations).is_empty() =>
                {
                    usable.push((name, it.partitions))
                }
                Err(Code::UnknownTopicOrPartition) => _ = found.insert(name, None),
                _ => {}
            }
        }
        let mut settings = self.topic_settings(usable.iter().map(|(name, _)| &**name))?;
        for (name, partitions) in usable {
            let settings = settings.remove(&name).unwrap_or_default();
            found.insert(name, Some(Topic { partitions, settings, ..Topic::default() }));
        }
        Ok(found)
    }

    /// The ids of the named topics that exist. Brokers older than 2.8 give every topic the same id.
    pub fn topic_ids<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<TopicIds> {
        let mut ids = TopicIds::new();
        // librdkafka refuses a request that names a topic twice.
        for names in Vec::from_iter(BTreeSet::from_iter(names)).chunks(TOPICS_PER_REQUEST) {
            let described = self.describe(names)?.into_iter();
            ids.extend(described.filter_map(|(name, topic)| Some((name, topic.ok()?.id))));
        }
        Ok(ids)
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
