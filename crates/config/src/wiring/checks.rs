//! Finding parts that are each valid, but do not go together.

use waybill_core::Diagnostic;
use waybill_format::EncodingConfig;
use waybill_kafka::source::Selection;

use super::nodes::Nodes;
use crate::debezium;
use crate::encoding::{self, FORMAT, TABLES, TOPIC, TRANSACTION_HEADERS};
use crate::pipeline::Source;
use crate::raw_graph::Role;
use crate::reader::Reader;
use crate::sink::Sink;

impl Nodes<'_> {
    pub fn check(&self, reader: &mut Reader<'_>) {
        self.check_at_most_one(reader, "database", |source| matches!(source, Source::Database(..)));
        self.check_at_most_one(reader, "source with `control`", |source| {
            let Source::Kafka { settings, .. } = source else { return false };
            matches!(settings.selection, Selection::Control)
        });
        for (index, part) in self.graph.parts.iter().enumerate() {
            if part.is_script() {
                reader.note(self.check_script_input(index));
            }
        }
        for (index, sink) in self.sinks() {
            self.check_format(reader, index, sink);
            self.check_row_settings(reader, index, sink);
            self.check_table_names(reader, sink);
            self.check_own_topics(reader, index, sink);
            if sink.kafka.is_some() {
                self.check_topic(reader, index, sink);
            }
            if self.graph.parts[index].kind.value == "postgres" {
                reader.note(self.check_postgres_sink(index, sink));
            }
        }
        self.check_one_cluster(reader);
    }

    fn check_at_most_one(&self, reader: &mut Reader<'_>, what: &str, is_one: fn(&Source) -> bool) {
        if let Some((second, _)) = self.sources().filter(|(_, source)| is_one(source)).nth(1) {
            let error =
                self.graph.parts[second].kind.error(format!("a pipeline has at most one {what}"));
            reader.report(error.fix("give this one a pipeline of its own"));
        }
    }

    /// A script must get row changes, straight from one source.
    fn check_script_input(&self, script: usize) -> Result<(), Diagnostic> {
        let parts = &self.graph.parts;
        let feeder = match Vec::from_iter(self.graph.feeders(script))[..] {
            [] => return Ok(()),
            [feeder] if parts[feeder].role == Role::Source => feeder,
            _ => {
                let error =
                    parts[script].kind.error("a script takes row changes straight from one source");
                return Err(error.fix("make it the first step, and join several scripts into one"));
            }
        };
        let kind = &parts[feeder].kind;
        match self.source(feeder) {
            None => Ok(()),
            Some(_) if self.gives_rows(feeder) => Ok(()),
            Some(Source::File(_)) => Err(kind
                .error("a script needs row changes, and this source gives plain lines")
                .fix("set `decode` to journal, debezium or records")),
            Some(_) => Err(kind
                .error("a script needs row changes, and this source gives plain messages")
                .fix("set `decode` to journal or debezium, or use a function")),
        }
    }

    /// The sink's format must suit every part at which rows are encoded for it.
    fn check_format(&self, reader: &mut Reader<'_>, index: usize, sink: &Sink) {
        let parts = &self.graph.parts;
        if sink.config.is_scripted && self.encoded_by(index).any(|part| !parts[part].is_script()) {
            let message =
                "this sink takes a script's messages, and also rows that it must write itself";
            let fix = "give each a sink of its own; Kafka sinks share one transaction";
            reader.report(parts[index].kind.error(message).fix(fix));
        }
        if sink.config.format.is_avro()
            && self.encoded_by(index).any(|part| parts[part].is_function())
        {
            reader.refuse(&sink.section, &[FORMAT.name()], |_| {
                Diagnostic::error(
                    "a function sees rows as JSON, and its results are not turned into Avro",
                )
                .fix("choose a JSON format, or use a script with a target `OF AVRO`")
            });
        }
    }

    /// A PostgreSQL sink takes rows straight from one source, whose position it can store.
    fn check_postgres_sink(&self, index: usize, sink: &Sink) -> Result<(), Diagnostic> {
        let refuse =
            |message: &str, fix: &str| Err(self.graph.parts[index].kind.error(message).fix(fix));
        if self.graph.parts.len() > 2 || self.graph.parts[index].retry.is_some() {
            return refuse(
                "a `postgres` sink takes rows straight from one source, and is the only sink",
                "choose and mask columns in its `tables`, and give other sinks another pipeline",
            );
        }
        match self.sources().next().map(|(_, source)| source) {
            Some(Source::Database(database, outbox))
                if outbox.is_some() || !database.message_topics().is_empty() =>
            {
                refuse("a table cannot take messages", "remove `outbox` and `messages`")
            }
            Some(Source::Database(database, _))
                if sink
                    .postgres
                    .as_ref()
                    .is_some_and(|it| database.is_at(&it.url.hosts, &it.url.database)) =>
            {
                refuse("the target is the database that is read", "copy to another database")
            }
            Some(source) if source.rows().is_none() => refuse(
                "a `postgres` sink needs rows, and this source gives messages",
                "give the source `decode`, or `consistent` if it reads a pipeline's topics",
            ),
            Some(_) | None => Ok(()),
        }
    }

    /// Heartbeats and transaction records need a database whose rows come straight to the sink.
    fn check_own_topics(&self, reader: &mut Reader<'_>, index: usize, sink: &Sink) {
        let is_of_database =
            self.sources().all(|(_, source)| matches!(source, Source::Database(..)));
        let is_direct = self.encoded_by(index).all(|part| part == index)
            && sink.destination.is_some()
            && self.graph.leaving(index).next().is_none();
        if !(is_of_database && is_direct) {
            let keys = [debezium::HEARTBEAT.name(), debezium::TRANSACTION_TOPIC.name()];
            reader.refuse(&sink.section, &keys, |key| {
                Diagnostic::error(format!(
                    "`{key}` needs a database as the only source, and no function or fallback"
                ))
            });
        }
    }

    /// Refuses an entry of the sink's `tables` that no table of the source can match.
    fn check_table_names(&self, reader: &mut Reader<'_>, sink: &Sink) {
        let row_sources: Vec<_> =
            self.sources().filter(|&(part, _)| self.gives_rows(part)).collect();
        let [(_, Source::Database(database, _))] = row_sources[..] else { return };
        let Some(captured) = database.table_patterns() else { return };
        for pattern in sink.config.tables.iter().map(|entry| &entry.table) {
            if !captured.iter().any(|source| source.may_overlap(&pattern.value)) {
                let name = pattern.value.to_string();
                let error = pattern.error(format!("`{name}` is not among the captured tables"));
                reader.report(error.suggest(&name, captured.iter().map(ToString::to_string)));
            }
        }
    }

    /// Rows that were encoded upstream with another sink's settings cannot be encoded again.
    fn check_row_settings(&self, reader: &mut Reader<'_>, index: usize, sink: &Sink) {
        let upstream = (0..self.nodes.len())
            .filter(|&part| self.graph.reachable_from(&[part]).contains(&index));
        for other_index in upstream.filter_map(|part| self.encoding_sinks[part]) {
            let Some(other) = self.sink(other_index) else { continue };
            if other_index == index {
                continue;
            }
            let other_name = &self.graph.parts[other_index].name.value;
            let reason = format!("rows are written once, with the settings of sink `{other_name}`");
            let excluded_there = excluded_columns(&other.config);
            if sink.config.tables.iter().any(|entry| entry.rules.hides_data()) {
                reader.refuse(&sink.section, &[TABLES.name()], |_| {
                    Diagnostic::error(format!("rows and columns cannot be hidden here: {reason}"))
                        .fix("hide them there")
                });
            } else if excluded_columns(&sink.config)
                .iter()
                .any(|column| !excluded_there.contains(column))
            {
                reader.refuse(&sink.section, &[TABLES.name()], |_| {
                    Diagnostic::error(format!("columns cannot be excluded here: {reason}"))
                        .fix("exclude them there")
                });
            } else if !self.encodes_rows(index) {
                let mut keys = encoding::KEYS.names();
                keys.retain(|key| ![TOPIC.name(), TRANSACTION_HEADERS.name()].contains(key));
                reader.refuse(&sink.section, &keys, |key| {
                    Diagnostic::warning(format!("`{key}` has no effect: {reason}"))
                });
            }
        }
    }

    /// Plain messages need a topic, and not one that their own source reads.
    fn check_topic(&self, reader: &mut Reader<'_>, index: usize, sink: &Sink) {
        let kind = &self.graph.parts[index].kind;
        let keeps_topic = sink.config.messages.keep.topic;
        let feeders = self.graph.feeders(index).filter(|&feeder| !self.gives_rows(feeder));
        for source in feeders.filter_map(|feeder| self.source(feeder)) {
            let diagnostic = match (source, &sink.config.topic) {
                (Source::Kafka { settings, .. }, topic) if keeps_topic || topic.is_some() => {
                    let is_read = keeps_topic
                        || topic.as_ref().is_some_and(|topic| settings.selection.covers(topic));
                    let is_same_cluster = sink
                        .kafka
                        .as_ref()
                        .is_some_and(|own| own.client.brokers() == settings.client.brokers());
                    if !is_read || !is_same_cluster {
                        continue;
                    }
                    let message =
                        "this sink writes to a topic that its source reads, which would never end";
                    kind.error(message).fix("choose another topic")
                }
                (Source::File(_), None) => kind
                    .error("the lines of a file need a topic")
                    .fix("add `topic: NAME` to the sink, or `decode` to the source"),
                (_, None) => {
                    kind.error("these messages need a topic").fix("add `topic: NAME` to the sink")
                }
                (_, Some(_)) => continue,
            };
            reader.report(diagnostic);
        }
    }

    /// All Kafka sinks share one producer, so they must have the same client settings.
    fn check_one_cluster(&self, reader: &mut Reader<'_>) {
        let mut clients = self.sinks().filter_map(|(index, sink)| {
            Some((&self.graph.parts[index], &sink.kafka.as_ref()?.client))
        });
        let Some((first, first_client)) = clients.next() else { return };
        for (part, _) in clients.filter(|(_, client)| *client != first_client) {
            let error = part.kind.error(format!(
                "this sink reaches Kafka in another way than `{}`, \
                 and a pipeline has one transaction",
                first.name.value
            ));
            reader.report(error.fix(
                "give both the same brokers and client settings; \
                 for another cluster, add a pipeline",
            ));
        }
    }
}

/// Each excluded column, with its table's pattern.
fn excluded_columns(config: &EncodingConfig) -> Vec<(String, &str)> {
    let mut columns = Vec::new();
    for entry in &config.tables {
        columns.extend(
            entry.exclude.iter().map(|column| (entry.table.value.to_string(), &*column.value)),
        );
    }
    columns
}
