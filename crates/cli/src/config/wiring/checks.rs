//! Parts that are each in order, but do not go together.

use waybill_core::Diagnostic;
use waybill_format::EncodingConfig;
use waybill_kafka::source::Selection;

use super::Parts;
use crate::config::raw_graph::Role;
use crate::config::reader::Reader;
use crate::config::sink::Sink;
use crate::config::{Source, encoding};

impl Parts<'_> {
    pub(super) fn check_sources(&self, reader: &mut Reader<'_>) {
        let parts = &self.graph.parts;
        let mut at_most_one = |what: &str, is_one: fn(&Source) -> bool| {
            let second = (0..parts.len())
                .filter(|&index| self.sources[index].as_ref().is_some_and(is_one))
                .nth(1);
            reader.diagnostics.extend(second.map(|index| {
                parts[index]
                    .kind
                    .error(format!("a pipeline has at most one {what}"))
                    .fix("give this one a pipeline of its own")
            }));
        };
        at_most_one("database", |source| matches!(source, Source::Database(..)));
        at_most_one(
            "source with `control`",
            |source| matches!(source, Source::Kafka { settings, .. } if matches!(settings.selection, Selection::Control)),
        );
        for (index, part) in parts.iter().enumerate().filter(|(_, part)| part.is_script()) {
            let diagnostic = match Vec::from_iter(self.graph.feeders(index))[..] {
                [] => continue,
                [feeder] if parts[feeder].role == Role::Source => match &self.sources[feeder] {
                    Some(Source::File(_)) if !self.gives_rows(feeder) => parts[feeder]
                        .kind
                        .error("a script needs row changes, and this source gives plain lines")
                        .fix("set `decode` to journal, debezium or records"),
                    Some(_) if !self.gives_rows(feeder) => parts[feeder]
                        .kind
                        .error("a script needs row changes, and this source gives plain messages")
                        .fix("set `decode` to journal or debezium, or use a function"),
                    _ => continue,
                },
                _ => part
                    .kind
                    .error("a script takes row changes straight from one source")
                    .fix("make it the first step, and join several scripts into one"),
            };
            reader.diagnostics.push(diagnostic);
        }
    }

    fn gives_rows(&self, part: usize) -> bool {
        self.sources[part].as_ref().is_some_and(|source| source.rows().is_some())
    }

    pub(super) fn check_sinks(&self, reader: &mut Reader<'_>) {
        for (index, sink) in
            self.sinks.iter().enumerate().filter_map(|(index, sink)| Some((index, sink.as_ref()?)))
        {
            let part = &self.graph.parts[index];
            let mut written = (0..self.encoding_sinks.len())
                .filter(|&other| self.encoding_sinks[other] == Some(index));
            if sink.config.is_scripted && written.any(|other| !self.graph.parts[other].is_script())
            {
                let error = part.kind.error(
                    "this sink takes a script's messages, and also rows that it must write itself",
                );
                reader.diagnostics.push(
                    error.fix("give each a sink of its own; Kafka sinks share one transaction"),
                );
            }
            if sink.config.format.is_avro()
                && written.any(|other| self.graph.parts[other].is_function())
            {
                reader.refuse(&sink.section, &["format"], |_| {
                    Diagnostic::error(
                        "a function sees rows as JSON, and its results are not turned into Avro",
                    )
                    .fix("choose a JSON format, or use a script with a target `OF AVRO`")
                });
            }
            self.check_row_settings(reader, index, sink);
            self.check_table_names(reader, sink);
            if sink.kafka.is_some() {
                self.check_topic(reader, index, sink);
            }
        }
    }

    /// Refuses an entry of the sink's `tables` that no table of the source can match.
    fn check_table_names(&self, reader: &mut Reader<'_>, sink: &Sink) {
        let row_sources =
            Vec::from_iter(self.sources.iter().flatten().filter(|it| it.rows().is_some()));
        let [Source::Database(database, _)] = row_sources[..] else { return };
        let Some(captured) = database.table_patterns() else { return };
        for pattern in sink.config.tables.iter().map(|entry| &entry.table) {
            if !captured.iter().any(|source| source.may_overlap(&pattern.value)) {
                let name = pattern.value.to_string();
                let error = pattern.error(format!("`{name}` is not among the captured tables"));
                reader
                    .diagnostics
                    .push(error.suggest(&name, captured.iter().map(ToString::to_string)));
            }
        }
    }

    /// Rows that another sink's settings have written cannot be written again.
    fn check_row_settings(&self, reader: &mut Reader<'_>, index: usize, sink: &Sink) {
        let excluded = |config: &EncodingConfig| {
            let columns = config.tables.iter().flat_map(|it| {
                it.exclude.iter().map(|column| (it.table.value.to_string(), column.value.clone()))
            });
            columns.collect::<Vec<_>>()
        };
        let upstream = (0..self.encoding_sinks.len())
            .filter(|&other| self.graph.reach(&[other]).contains(&index));
        for encoding_sink in upstream
            .filter_map(|other| self.encoding_sinks[other])
            .filter(|&encoding_sink| encoding_sink != index)
        {
            let Some(other) = &self.sinks[encoding_sink] else { continue };
            let reason = format!(
                "rows are written once, with the settings of sink `{}`",
                self.graph.parts[encoding_sink].name.value
            );
            if excluded(&sink.config).iter().any(|column| !excluded(&other.config).contains(column))
            {
                reader.refuse(&sink.section, &["tables"], |_| {
                    Diagnostic::error(format!("columns cannot be excluded here: {reason}"))
                        .fix("exclude them there")
                });
            } else if !self.encoding_sinks.contains(&Some(index)) {
                let keys = Vec::from_iter(
                    encoding::KEYS
                        .into_iter()
                        .filter(|key| !["topic", "transaction_headers"].contains(key)),
                );
                reader.refuse(&sink.section, &keys, |key| {
                    Diagnostic::warning(format!("`{key}` has no effect: {reason}"))
                });
            }
        }
    }

    fn check_topic(&self, reader: &mut Reader<'_>, index: usize, sink: &Sink) {
        let (part, config) = (&self.graph.parts[index], &sink.config);
        for source in self
            .graph
            .feeders(index)
            .filter(|&feeder| !self.gives_rows(feeder))
            .filter_map(|feeder| self.sources[feeder].as_ref())
        {
            let diagnostic = match (source, &config.topic) {
                (Source::Kafka { settings, .. }, topic)
                    if config.passing.keep.topic || topic.is_some() =>
                {
                    let is_read = config.passing.keep.topic
                        || topic.as_ref().is_some_and(|topic| settings.selection.covers(topic));
                    if !is_read
                        || sink
                            .kafka
                            .as_ref()
                            .is_some_and(|own| own.client.brokers() != settings.client.brokers())
                    {
                        continue;
                    }
                    part.kind.error("this sink writes to a topic that its source reads, which would never end").fix("choose another topic")
                }
                (Source::File(_), None) => part
                    .kind
                    .error("the lines of a file need a topic")
                    .fix("add `topic: NAME` to the sink, or `decode` to the source"),
                (_, None) => part
                    .kind
                    .error("these messages need a topic")
                    .fix("add `topic: NAME` to the sink"),
                (_, Some(_)) => continue,
            };
            reader.diagnostics.push(diagnostic);
        }
    }
}
