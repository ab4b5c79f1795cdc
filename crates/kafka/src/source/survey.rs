//! Which of the wanted topics and partitions exist.

use std::collections::{BTreeMap, BTreeSet};

use waybill_core::Result;

use super::checkpoint::{Partition, Wanted};
use super::consumer::{Consumer, describe};
use super::{Selection, Settings};

/// For more topics, one request for all of the cluster's is quicker.
const MAX_ASKED_SINGLY: usize = 20;

pub fn topics_of(partitions: &[Partition]) -> BTreeSet<&str> {
    partitions.iter().map(|(topic, _)| topic.as_str()).collect()
}

/// What is wanted, and in order those of its partitions that exist.
pub fn survey(
    consumer: &Consumer,
    settings: &Settings,
    controlled: &Wanted,
) -> Result<(Wanted, Vec<Partition>)> {
    let mut counts = BTreeMap::new();
    let wanted = match &settings.selection {
        Selection::Topics(topics) => Wanted::Topics(topics.iter().cloned().collect()),
        Selection::Partitions(topics, numbers) => Wanted::Partitions(
            topics
                .iter()
                .flat_map(|topic| numbers.iter().map(|&number| (topic.clone(), number)))
                .collect(),
        ),
        Selection::Pattern(pattern) => {
            counts = consumer.topics(None)?;
            counts.retain(|topic, _| pattern.matches(topic));
            Wanted::Topics(counts.keys().cloned().collect())
        }
        Selection::Control => controlled.clone(),
    };
    let names: BTreeSet<_> = match &wanted {
        Wanted::Nothing => BTreeSet::new(),
        Wanted::Topics(topics) => topics.iter().collect(),
        Wanted::Partitions(partitions) => partitions.iter().map(|(topic, _)| topic).collect(),
    };
    if counts.is_empty() && names.len() > MAX_ASKED_SINGLY {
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
    let listed = all
        .filter(
            |partition| !matches!(&wanted, Wanted::Partitions(only) if !only.contains(partition)),
        )
        .collect();
    Ok((wanted, listed))
}

/// Names something that a control message adds, and that does not exist.
pub fn newly_absent(before: &Wanted, after: &Wanted, listed: &[Partition]) -> Option<String> {
    match after {
        Wanted::Nothing => None,
        Wanted::Topics(topics) => {
            let (existing, was_wanted) = (
                topics_of(listed),
                |topic| matches!(before, Wanted::Topics(old) if old.contains(topic)),
            );
            topics
                .iter()
                .find(|&topic| !existing.contains(&**topic) && !was_wanted(topic))
                .map(|topic| format!("topic `{topic}`"))
        }
        Wanted::Partitions(partitions) => {
            let was_wanted =
                |partition| matches!(before, Wanted::Partitions(old) if old.contains(partition));
            partitions
                .iter()
                .find(|&partition| {
                    listed.binary_search(partition).is_err() && !was_wanted(partition)
                })
                .map(describe)
        }
    }
}
