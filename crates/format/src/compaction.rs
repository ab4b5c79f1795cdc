//! Decides whether a table's topic is safe to compact.
//!
//! Compaction keeps one record for each key, and refuses a record with none. So it is safe only if
//! one table alone writes the topic, and a key stands for one row.

use waybill_core::{OldRow, Table, glob};

use crate::config::{EncodingConfig, OnTruncate};
use crate::route::ANY_TEXT;
use crate::topic::Topic;

impl EncodingConfig {
    /// Tells the sink whether the table's topic is safe to compact. A script does so for its own
    /// topics, with [`EncodingConfig::note_topic`].
    pub fn note_table(&self, table: &Table) {
        if self.is_scripted || self.compaction.is_none() {
            return;
        }
        let topic = self.topic_for(table);
        let is_one_key_per_row = self.has_unique_key(table)
            && !self.format.is_audit()
            && self.truncate != OnTruncate::Record
            && self.is_sole_writer(table, &topic);
        self.note_topic(&topic.name, table, is_one_key_per_row);
    }

    /// Tells the sink that `table` writes to `topic`. `is_one_key_per_row` says that this encoder
    /// writes nothing else there, and gives each row a key of its own.
    pub fn note_topic(&self, topic: &str, table: &Table, is_one_key_per_row: bool) {
        let Some(compaction) = &self.compaction else { return };
        let is_of_database = !table.origin.product.is_empty();
        // A pattern as wide as `<prefix>.*` is not meant for topics that are named after tables.
        let is_for_applications = |pattern: &String| {
            pattern == topic || (glob(pattern, topic) && !self.owns_topic(table))
        };
        let is_shared = compaction.other_destinations.iter().any(|other| covers(other, topic))
            || compaction.application_topics.iter().any(is_for_applications);
        let is_compactable =
            is_one_key_per_row && is_of_database && !is_shared && self.mirrors(table);
        compaction.topics.note(topic, table, is_compactable);
    }

    /// Whether no two rows have the same key. A custom key may serve only to choose partitions, so
    /// it is trusted only if it includes the table's key, or is all that identifies a changed row.
    fn has_unique_key(&self, table: &Table) -> bool {
        let Some(custom) = self.settings_for(table).and_then(|entry| entry.key.as_ref()) else {
            return !table.key.is_empty();
        };
        if table.key.is_empty() {
            return !custom.is_empty() && table.old_row != OldRow::Never;
        }
        let is_listed = |name: &str| custom.iter().any(|listed| listed.value == name);
        table.key.iter().all(|&index| is_listed(&table.columns[index].name))
    }

    /// Whether these settings send no other table to the topic, not even one that is created later.
    fn is_sole_writer(&self, table: &Table, topic: &Topic) -> bool {
        if self.routes.iter().any(|route| covers(&route.topic.pattern(), &topic.name)) {
            return false;
        }
        if topic.generated {
            // Only Debezium's formats let two tables' sanitized names collide.
            let may_collide =
                topic.sanitized && !topic.is_templated && self.format.debezium().is_some();
            return !may_collide && self.times_named(&topic.name) == 0;
        }
        let is_of_pattern = self
            .settings_for(table)
            .is_some_and(|entry| entry.topic.is_some() && entry.table.value.has_wildcard());
        let generated = self.generated_pattern();
        let is_generated_for_another = self.destinations().iter().any(|pattern| {
            let is_own = *pattern == generated
                && topic.name.eq_ignore_ascii_case(&pattern.replace('*', &table.to_string()));
            pattern.contains('*') && covers(pattern, &topic.name) && !is_own
        });
        !topic.is_catch_all
            && !is_of_pattern
            && !is_generated_for_another
            && self.times_named(&topic.name) == 1
    }
}

/// Whether `destination` is `topic`, or gives it for some `schema.table` in place of its `*`.
fn covers(destination: &str, topic: &str) -> bool {
    if !destination.contains('*') {
        return destination == topic;
    }
    // IBM's generated names are in lower case.
    glob(&destination.to_lowercase(), &topic.to_lowercase())
        && (destination.contains(ANY_TEXT)
            || topic.matches('.').count() == destination.matches(['.', '*']).count())
}
