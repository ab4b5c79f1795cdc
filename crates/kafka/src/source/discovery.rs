//! Finds which of the subscribed topics and partitions exist.

use std::collections::{BTreeMap, BTreeSet};

use waybill_core::Result;

use super::checkpoint::{Partition, Subscription};
use super::consumer::{Consumer, describe};
use super::{Selection, Settings};

/// Above this many topics, one metadata request for the whole cluster is quicker than one for each.
const MAX_SINGLE_TOPIC_REQUESTS: usize = 20;

pub fn topics_of(partitions: &[Partition]) -> BTreeSet<&str> {
    partitions.iter().map(|(topic, _)| topic.as_str()).collect()
}

/// Returns the subscription, and its partitions that exist, sorted. `controlled` is the
/// subscription to use if control messages select the topics.
pub fn discover(
    consumer: &Consumer,
    settings: &Settings,
    controlled: &Subscription,
) -> Result<(Subscription, Vec<Partition>)> {
    let mut counts = BTreeMap::new();
    let subscription = match &settings.selection {
        Selection::Topics(topics) => Subscription::Topics(topics.iter().cloned().collect()),
        Selection::Partitions(topics, numbers) => Subscription::Partitions(
            topics
                .iter()
                .flat_map(|topic| numbers.iter().map(|&number| (topic.clone(), number)))
                .collect(),
        ),
        Selection::Pattern(pattern) => {
            counts = consumer.topics(None)?;
            counts.retain(|topic, _| pattern.matches(topic));
            Subscription::Topics(counts.keys().cloned().collect())
        }
        Selection::Control => controlled.clone(),
    };
    let names: BTreeSet<_> = match &subscription {
        Subscription::Nothing => BTreeSet::new(),
        Subscription::Topics(topics) => topics.iter().collect(),
        Subscription::Partitions(partitions) => partitions.iter().map(|(topic, _)| topic).collect(),
    };
    if counts.is_empty() && names.len() > MAX_SINGLE_TOPIC_REQUESTS {
        counts = consumer.topics(None)?;
        counts.retain(|topic, _| names.contains(topic));
    }
    for name in names {
        if !counts.contains_key(name) {
            counts.extend(consumer.topics(Some(name))?);
        }
    }
    let all = counts
        .into_iter()
        .flat_map(|(topic, count)| (0..count).map(move |number| (topic.clone(), number)));
    let existing = match &subscription {
        Subscription::Partitions(only) => {
            all.filter(|partition| only.contains(partition)).collect()
        }
        _ => all.collect(),
    };
    Ok((subscription, existing))
}

/// Names a topic or partition that a control message adds, and that does not exist.
pub fn find_missing_addition(
    before: &Subscription,
    after: &Subscription,
    existing: &[Partition],
) -> Option<String> {
    match after {
        Subscription::Nothing => None,
        Subscription::Topics(topics) => {
            let existing_topics = topics_of(existing);
            let was_subscribed =
                |topic| matches!(before, Subscription::Topics(old) if old.contains(topic));
            topics
                .iter()
                .find(|&topic| !existing_topics.contains(&**topic) && !was_subscribed(topic))
                .map(|topic| format!("topic `{topic}`"))
        }
        Subscription::Partitions(partitions) => {
            let was_subscribed = |partition| match before {
                Subscription::Partitions(old) => old.contains(partition),
                _ => false,
            };
            partitions
                .iter()
                .find(|&partition| {
                    existing.binary_search(partition).is_err() && !was_subscribed(partition)
                })
                .map(describe)
        }
    }
}
