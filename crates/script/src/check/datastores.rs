//! Checks the source and target datastores.

use waybill_core::{Diagnostic, Span, near_miss};
use waybill_format::check_topic_name;

use super::Checker;
use super::names::same_name;
use crate::description::Shape;
use crate::program::{MessageFormat, Target};
use crate::syntax::{DatastoreCommand, DescribedBy, Name};
use crate::url::{KafkaUrl, Suffix, URL_SYNTAX};

const SOURCE_KINDS: [&str; 6] = ["UTSCDC", "IMSCDC", "VSAMCDC", "ORACLECDC", "BINARY", "JSON"];

impl<'a> Checker<'a> {
    pub(super) fn datastores(&mut self, start: &Span) {
        let syntax = self.syntax;
        self.report_duplicates(
            "a datastore",
            syntax.datastores.iter().filter_map(|command| command.alias.as_ref()),
        );
        self.report_duplicates("a group", syntax.groups.iter());
        for group in (0..syntax.groups.len()).map(Some).chain([None]) {
            let members = syntax.descriptions.iter().filter(|command| command.group == group);
            self.report_duplicates("a description", members.map(|command| &command.alias));
        }
        for (command, description) in syntax.descriptions.iter().zip(self.descriptions) {
            if let Some(key) = &command.key {
                for part in key {
                    self.key_part(description, part);
                }
            }
        }

        let read = syntax.processes.first().and_then(|process| process.source.as_ref());
        let is_read = |command: &&DatastoreCommand| {
            command.alias.as_ref().zip(read).is_some_and(|(alias, read)| same_name(alias, read))
        };
        let is_written = |command: &DatastoreCommand| {
            let exceptions = syntax.datastores.iter().filter_map(|other| other.exception.as_ref());
            let mut written =
                syntax.processes.iter().flat_map(|process| &process.targets).chain(exceptions);
            KafkaUrl::has_scheme(&command.url.value)
                || written
                    .any(|name| command.alias.as_ref().is_some_and(|alias| same_name(alias, name)))
        };
        let source = syntax
            .datastores
            .iter()
            .find(is_read)
            .or_else(|| syntax.datastores.iter().find(|command| !is_written(command)));
        match source {
            Some(command) => self.source(command),
            None => self.source.descriptions = (0..self.descriptions.len()).collect(),
        }
        for command in syntax
            .datastores
            .iter()
            .filter(|&command| source.is_none_or(|source| !std::ptr::eq(source, command)))
        {
            if is_written(command) {
                self.add_target(command, source.and_then(|source| source.exception.as_ref()));
            } else {
                let message = "a script has one source, and its targets must be Kafka topics";
                self.diagnostics.push(command.url.error(message).fix(URL_SYNTAX));
            }
        }
        self.source.exception = source.and_then(|source| self.target(source.exception.as_ref()?));
        self.report_missing_commands(source.is_some(), start);
    }

    fn report_missing_commands(&mut self, has_source: bool, start: &Span) {
        let syntax = self.syntax;
        let from = syntax
            .procedures
            .iter()
            .map(|procedure| &procedure.source)
            .chain(syntax.processes.iter().map(|process| &process.source))
            .flatten()
            .next();
        let source = self.source_alias.or(from).map_or("CDCIN", |name| &name.value);
        let span = syntax.procedures.last().map_or(start, |procedure| &procedure.name.span);
        if !has_source {
            let aliases: Vec<_> = self
                .descriptions
                .iter()
                .filter(|description| !matches!(description.shape, Shape::Database))
                .map(|description| description.alias.value.as_str())
                .collect();
            let aliases = if aliases.is_empty() { "DUMMY".into() } else { aliases.join(", ") };
            self.diagnostics.push(
                Diagnostic::error("the script has no source datastore")
                    .at(from.map_or(span, |name| &name.span))
                    .fix(format!(
                        "add DATASTORE cdc://host/agent/engine OF UTSCDC AS {source} \
                         DESCRIBED BY {aliases};"
                    )),
            );
        }
        if syntax.processes.is_empty() {
            let target = self.targets.first().map_or("TARGET", |target| &target.alias);
            let calls: Vec<_> = syntax
                .procedures
                .iter()
                .take(8)
                .map(|procedure| format!("CALLPROC({})", procedure.name.value))
                .collect();
            let body =
                if calls.is_empty() { format!("REPLICATE({target})") } else { calls.join(" ") };
            self.diagnostics.push(
                Diagnostic::error("the script has no `PROCESS INTO`, so nothing would run")
                    .at(span)
                    .fix(format!("add PROCESS INTO {target} SELECT {{ {body} }} FROM {source};")),
            );
        }
    }

    fn source(&mut self, command: &'a DatastoreCommand) {
        self.source_alias = command.alias.as_ref();
        self.source.url = command.url.clone();
        self.source.takes_any_table = matches!(command.described_by, Some(DescribedBy::Dummy));
        self.source.descriptions = if self.source.takes_any_table {
            (self.syntax.descriptions.len()..self.descriptions.len()).collect()
        } else {
            self.described_by(command)
        };
        if let Some(key) = &command.key {
            for index in self.source.descriptions.clone() {
                self.target_key(key, index);
            }
            self.report_unknown_key_fields(key, &self.source.descriptions.clone());
            self.diagnostics.push(
                key[0]
                    .name
                    .warning("`KEY IS` has no effect on the source")
                    .fix("put it on the description or the target"),
            );
        }
        let Some(kind) = &command.kind else { return };
        let name = kind.value.to_ascii_uppercase();
        self.source.is_record_file = name == "BINARY";
        let first = self.source.descriptions.first().map(|&index| &self.descriptions[index].shape);
        if self.source.is_record_file && !matches!(first, Some(Shape::Copybook(_) | Shape::Invalid))
        {
            self.diagnostics.push(kind.error("a record file's first description must be in COBOL"));
        } else if matches!(name.as_str(), "DELIMITED" | "AVRO") {
            self.diagnostics.push(kind.error(format!("a source `OF {name}` is not supported")));
        } else if !SOURCE_KINDS.contains(&name.as_str()) && !name.ends_with("CDC") {
            self.diagnostics.push(
                kind.error(format!("unknown type of datastore `{}`", kind.value))
                    .suggest(&name, SOURCE_KINDS),
            );
        }
    }

    /// The indexes of the descriptions that a datastore's `DESCRIBED BY` names.
    fn described_by(&mut self, command: &DatastoreCommand) -> Vec<usize> {
        let Self { syntax, descriptions, .. } = *self;
        let earlier =
            || (0..command.descriptions_before).map(|index| (index, &syntax.descriptions[index]));
        let mut found = Vec::new();
        match &command.described_by {
            Some(DescribedBy::Dummy) => found.clone_from(&self.source.descriptions),
            Some(DescribedBy::Group(name)) => {
                match syntax.groups.iter().position(|group| same_name(group, name)) {
                    Some(group) => found.extend(
                        (0..syntax.descriptions.len())
                            .filter(|&index| syntax.descriptions[index].group == Some(group)),
                    ),
                    None => {
                        self.report_unknown(
                            name,
                            "group",
                            syntax.groups.iter().map(|group| &*group.value).collect(),
                        );
                        found.extend(earlier().map(|(index, _)| index));
                    }
                }
            }
            Some(DescribedBy::Aliases(names)) => {
                for name in names {
                    match earlier().rfind(|(_, description)| same_name(&description.alias, name)) {
                        Some((index, _)) if !found.contains(&index) => found.push(index),
                        Some(_) => {}
                        None if syntax
                            .descriptions
                            .iter()
                            .any(|later| same_name(&later.alias, name)) =>
                        {
                            self.diagnostics.push(
                                name.error("this description comes after its datastore")
                                    .fix("move it up"),
                            );
                            found.extend(
                                syntax
                                    .descriptions
                                    .iter()
                                    .position(|later| same_name(&later.alias, name)),
                            );
                        }
                        None => self.report_unknown(
                            name,
                            "description",
                            earlier().map(|(_, description)| &*description.alias.value).collect(),
                        ),
                    }
                }
            }
            // The parser has reported the missing clause.
            None => found.extend(earlier().map(|(index, _)| index)),
        }
        found.retain(|&index| !matches!(descriptions[index].shape, Shape::Database));
        found
    }

    fn format(&mut self, command: &DatastoreCommand, is_exception: bool) -> MessageFormat {
        let mut format = MessageFormat::Json;
        match command.kind.as_ref().map(|kind| (kind, kind.value.to_ascii_uppercase())) {
            Some((_, name)) if name == "AVRO" && !is_exception => format = MessageFormat::Avro,
            Some((kind, name)) if name != "JSON" && !(name == "BINARY" && is_exception) => {
                let (what, fix) = if is_exception {
                    ("exceptions", "write JSON or BINARY")
                } else {
                    ("targets", "write JSON or AVRO")
                };
                self.diagnostics
                    .push(kind.error(format!("waybill writes no {what} `OF {name}`")).fix(fix));
            }
            _ => {}
        }
        for word in &command.format {
            match word.value.to_ascii_uppercase().as_str() {
                "TOMBSTONE" => {}
                "CONFLUENT" | "PLAIN" if format == MessageFormat::Json => self.diagnostics.push(
                    word.error("this format is only for Avro").fix("remove it, or write `OF AVRO`"),
                ),
                "CONFLUENT" => format = MessageFormat::ConfluentAvro,
                "PLAIN" => format = MessageFormat::PlainAvro,
                other => self.diagnostics.push(
                    word.error(format!("unknown format `{}`", word.value))
                        .suggest(other, ["CONFLUENT", "PLAIN", "TOMBSTONE"]),
                ),
            }
        }
        format
    }

    fn add_target(&mut self, command: &DatastoreCommand, exception: Option<&Name>) {
        let Some(alias) = &command.alias else { return };
        let is_exception = exception.is_some_and(|name| same_name(name, alias));
        let url = KafkaUrl::parse(&command.url.value)
            .ok_or_else(|| command.url.error("this is not a Kafka URL").fix(URL_SYNTAX));
        let url = self.report(url).map(|url| command.url.with(url));
        let is_binary = is_exception
            && command.kind.as_ref().is_some_and(|kind| kind.value.eq_ignore_ascii_case("BINARY"));
        let format = self.format(command, is_exception);
        if let Some(name) = &command.exception {
            self.diagnostics.push(
                name.error("only the source has an exception datastore")
                    .fix("move this clause there"),
            );
        }

        let descriptions = self.described_by(command);
        if let Some(key) = &command.key {
            self.report_unknown_key_fields(key, &descriptions);
        }
        let layouts: Vec<_> = descriptions
            .into_iter()
            .map(|index| self.layout(command, url.as_ref(), index))
            .collect();
        // An invalid URL is replaced by one that causes no further errors in calls.
        let url = url.unwrap_or_else(|| {
            command.url.with(KafkaUrl { suffix: Suffix::SetKey, ..KafkaUrl::default() })
        });
        let has_tombstones =
            command.format.iter().any(|word| word.value.eq_ignore_ascii_case("TOMBSTONE"));
        if url.value.topic.is_empty() {
            self.keyed.insert(self.targets.len());
        } else if has_tombstones && matches!(url.value.suffix, Suffix::None | Suffix::Partition(_))
        {
            self.diagnostics
                .push(url.error("a tombstone needs a key").fix("end the URL with /key or /"));
        } else if is_exception && url.value.is_generic() {
            self.diagnostics.push(
                url.error("an exception datastore needs one topic").fix("name it, with no `*`"),
            );
        }
        if url.value.client_id.is_some()
            && let Some(meant) = near_miss(&url.value.topic, ["key", "root_key"])
        {
            self.diagnostics.push(
                url.warning(format!(
                    "this URL's topic is `{}`, and it has no key",
                    url.value.topic
                ))
                .fix(format!("did you mean `/{meant}`?")),
            );
        }
        let any_topic = url.with(url.value.topic_for("topic"));
        if !url.value.topic.is_empty() {
            self.report(check_topic_name(&any_topic));
        }
        self.targets.push(Target {
            alias: alias.value.clone(),
            url,
            is_binary,
            format,
            has_tombstones,
            layout_of: layouts
                .iter()
                .enumerate()
                .rev()
                .map(|(position, layout)| (layout.description, position))
                .collect(),
            layouts,
        });
    }
}
