//! The source, the targets, and the key of each.

use waybill_core::{Located, Place, Problem, near_miss};
use waybill_format::check_topic_name;

use super::Checker;
use super::names::{is_named, lacks_field};
use crate::description::{Description, Shape};
use crate::program::{Layout, Operand, Target};
use crate::syntax::{DatastoreCommand, DescribedBy, Name, Reference};
use crate::url::{FORM, KafkaUrl, Suffix};

const SOURCE_KINDS: [&str; 6] = ["UTSCDC", "IMSCDC", "VSAMCDC", "ORACLECDC", "BINARY", "JSON"];

impl<'a> Checker<'a> {
    pub(super) fn datastores(&mut self, start: &Place) {
        let syntax = self.syntax;
        self.refuse_repeats(
            "a datastore",
            syntax.datastores.iter().filter_map(|command| command.alias.as_ref()),
        );
        self.refuse_repeats("a group", syntax.groups.iter());
        for group in (0..syntax.groups.len()).map(Some).chain([None]) {
            let members = syntax.descriptions.iter().filter(|command| command.group == group);
            self.refuse_repeats("a description", members.map(|command| &command.alias));
        }
        for (command, description) in syntax.descriptions.iter().zip(self.descriptions) {
            command.key.iter().flatten().for_each(|part| _ = self.key_part(description, part));
        }

        let read = syntax.processes.first().and_then(|process| process.source.as_ref());
        let is_read = |command: &&DatastoreCommand| {
            command.alias.as_ref().zip(read).is_some_and(|(alias, read)| is_named(alias, read))
        };
        let is_written = |command: &DatastoreCommand| {
            let exceptions = syntax.datastores.iter().filter_map(|other| other.exception.as_ref());
            let mut written =
                syntax.processes.iter().flat_map(|process| &process.targets).chain(exceptions);
            KafkaUrl::has_scheme(&command.url.value)
                || written
                    .any(|name| command.alias.as_ref().is_some_and(|alias| is_named(alias, name)))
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
            match is_written(command) {
                true => {
                    self.add_target(command, source.and_then(|source| source.exception.as_ref()))
                }
                false => self.problems.push(
                    command
                        .url
                        .error("a script has one source, and its targets are Kafka's")
                        .fix(FORM),
                ),
            }
        }
        self.source.exception = source.and_then(|source| self.target(source.exception.as_ref()?));
        self.report_missing(source.is_some(), start);
    }

    fn report_missing(&mut self, has_source: bool, start: &Place) {
        let syntax = self.syntax;
        let from = syntax
            .procedures
            .iter()
            .map(|it| &it.source)
            .chain(syntax.processes.iter().map(|it| &it.source))
            .flatten()
            .next();
        let source = self.source_alias.or(from).map_or("CDCIN", |name| &name.value);
        let place = syntax.procedures.last().map_or(start, |procedure| &procedure.name.place);
        if !has_source {
            let aliases: Vec<_> = self
                .descriptions
                .iter()
                .filter(|it| !matches!(it.form, Shape::Database))
                .map(|it| it.alias.value.as_str())
                .collect();
            let aliases = if aliases.is_empty() { "DUMMY".into() } else { aliases.join(", ") };
            self.problems.push(
                Problem::error("the script has no source datastore")
                    .at(from.map_or(place, |name| &name.place))
                    .fix(format!("add DATASTORE cdc://host/agent/engine OF UTSCDC AS {source} DESCRIBED BY {aliases};")),
            );
        }
        if syntax.processes.is_empty() {
            let target = self.targets.first().map_or("TARGET", |target| &target.alias);
            let calls: Vec<_> = syntax
                .procedures
                .iter()
                .take(8)
                .map(|it| format!("CALLPROC({})", it.name.value))
                .collect();
            let body =
                if calls.is_empty() { format!("REPLICATE({target})") } else { calls.join(" ") };
            self.problems.push(
                Problem::error("the script has no `PROCESS INTO`, so nothing would run")
                    .at(place)
                    .fix(format!("add PROCESS INTO {target} SELECT {{ {body} }} FROM {source};")),
            );
        }
    }

    fn source(&mut self, command: &'a DatastoreCommand) {
        self.source_alias = command.alias.as_ref();
        self.source.url = command.url.clone();
        self.source.takes_any_table = matches!(command.described_by, Some(DescribedBy::Dummy));
        self.source.descriptions = match self.source.takes_any_table {
            true => (self.syntax.descriptions.len()..self.descriptions.len()).collect(),
            false => self.described_by(command),
        };
        if let Some(key) = &command.key {
            self.source
                .descriptions
                .clone()
                .into_iter()
                .for_each(|index| _ = self.target_key(key, index));
            self.refuse_strangers(key, &self.source.descriptions.clone());
            self.problems.push(
                key[0]
                    .name
                    .warning("`KEY IS` has no effect on the source")
                    .fix("put it on the description or the target"),
            );
        }
        let Some(kind) = &command.kind else { return };
        let name = kind.value.to_ascii_uppercase();
        self.source.is_record_file = name == "BINARY";
        let first = self.source.descriptions.first().map(|&index| &self.descriptions[index].form);
        if self.source.is_record_file && !matches!(first, Some(Shape::Copybook(_) | Shape::Spoiled))
        {
            self.problems.push(kind.error("a record file's first description must be in COBOL"));
        } else if matches!(name.as_str(), "DELIMITED" | "AVRO") {
            self.problems.push(kind.error(format!("a source `OF {name}` is not supported")));
        } else if !SOURCE_KINDS.contains(&name.as_str()) && !name.ends_with("CDC") {
            self.problems.push(
                kind.error(format!("unknown type of datastore `{}`", kind.value))
                    .suggest(&name, SOURCE_KINDS),
            );
        }
    }

    fn described_by(&mut self, command: &DatastoreCommand) -> Vec<usize> {
        let (syntax, descriptions) = (self.syntax, self.descriptions);
        let earlier =
            || (0..command.descriptions_before).map(|index| (index, &syntax.descriptions[index]));
        let mut found = Vec::new();
        match &command.described_by {
            Some(DescribedBy::Dummy) => found.clone_from(&self.source.descriptions),
            Some(DescribedBy::Group(name)) => {
                match syntax.groups.iter().position(|group| is_named(group, name)) {
                    Some(group) => found.extend(
                        (0..syntax.descriptions.len())
                            .filter(|&index| syntax.descriptions[index].group == Some(group)),
                    ),
                    None => {
                        self.unknown(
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
                    match earlier().rfind(|(_, description)| is_named(&description.alias, name)) {
                        Some((index, _)) if !found.contains(&index) => found.push(index),
                        Some(_) => {}
                        None if syntax
                            .descriptions
                            .iter()
                            .any(|later| is_named(&later.alias, name)) =>
                        {
                            self.problems.push(
                                name.error("this description comes after its datastore")
                                    .fix("move it up"),
                            );
                            found.extend(
                                syntax
                                    .descriptions
                                    .iter()
                                    .position(|later| is_named(&later.alias, name)),
                            );
                        }
                        None => self.unknown(
                            name,
                            "description",
                            earlier().map(|(_, it)| &*it.alias.value).collect(),
                        ),
                    }
                }
            }
            // That it lacks the clause has been said.
            None => found.extend(earlier().map(|(index, _)| index)),
        }
        found.retain(|&index| !matches!(descriptions[index].form, Shape::Database));
        found
    }

    fn add_target(&mut self, command: &DatastoreCommand, exception: Option<&Name>) {
        let Some(alias) = &command.alias else { return };
        let is_exception = exception.is_some_and(|name| is_named(name, alias));
        let url = KafkaUrl::parse(&command.url.value)
            .ok_or_else(|| command.url.error("this is not a Kafka URL").fix(FORM));
        let url = self.note(url).map(|url| command.url.with(url));
        let is_binary = is_exception
            && command.kind.as_ref().is_some_and(|kind| kind.value.eq_ignore_ascii_case("BINARY"));
        if let Some(kind) = command
            .kind
            .as_ref()
            .filter(|kind| !is_binary && !kind.value.eq_ignore_ascii_case("JSON"))
        {
            let message =
                format!("this release writes no targets `OF {}`", kind.value.to_ascii_uppercase());
            self.problems.push(kind.error(message).fix("write JSON"));
        }
        for word in
            command.format.iter().filter(|word| !word.value.eq_ignore_ascii_case("TOMBSTONE"))
        {
            self.problems.push(match word.value.to_ascii_uppercase().as_str() {
                "CONFLUENT" | "PLAIN" => word
                    .error("this format is Avro's, which this release does not write")
                    .fix("remove it"),
                other => word
                    .error(format!("unknown format `{}`", word.value))
                    .suggest(other, ["TOMBSTONE"]),
            });
        }
        if let Some(name) = &command.exception {
            self.problems.push(
                name.error("only the source has an exception datastore")
                    .fix("move this clause there"),
            );
        }

        let descriptions = self.described_by(command);
        command.key.iter().for_each(|key| self.refuse_strangers(key, &descriptions));
        let layouts = descriptions
            .into_iter()
            .map(|index| self.layout(command, url.as_ref(), index))
            .collect();
        // With a mistake in it, a URL that no call can object to.
        let url = url.unwrap_or_else(|| {
            command.url.with(KafkaUrl { suffix: Suffix::SetKey, ..KafkaUrl::default() })
        });
        let has_tombstones = !command.format.is_empty();
        if url.value.topic.is_empty() {
            self.keyed.insert(self.targets.len());
        } else if has_tombstones && matches!(url.value.suffix, Suffix::None | Suffix::Partition(_))
        {
            self.problems
                .push(url.error("a tombstone needs a key").fix("end the URL with /key or /"));
        } else if is_exception && url.value.is_generic() {
            self.problems.push(
                url.error("an exception datastore needs one topic").fix("name it, with no `*`"),
            );
        }
        if let Some(meant) = url
            .value
            .client_id
            .as_ref()
            .and_then(|_| near_miss(&url.value.topic, ["key", "root_key"]))
        {
            self.problems.push(
                url.warning(format!(
                    "this URL's topic is `{}`, and it has no key",
                    url.value.topic
                ))
                .fix(format!("did you mean `/{meant}`?")),
            );
        }
        let any_topic = url.with(url.value.topic_for("topic"));
        if !url.value.topic.is_empty() {
            self.note(check_topic_name(&any_topic));
        }
        self.targets.push(Target {
            alias: alias.value.clone(),
            url,
            is_binary,
            has_tombstones,
            layouts,
        });
    }

    fn layout(
        &mut self,
        target: &DatastoreCommand,
        url: Option<&Located<KafkaUrl>>,
        index: usize,
    ) -> Layout {
        let description = &self.descriptions[index];
        let own = self.syntax.descriptions.get(index).and_then(|command| command.key.as_ref());
        let declared =
            target.key.as_ref().and_then(|key| self.target_key(key, index)).or_else(|| {
                // Its mistakes have been reported.
                Some(own?.iter().filter_map(|part| key_part(description, part).ok()).collect())
            });
        let is_key_declared = declared.is_some();
        let key = declared.unwrap_or_else(|| {
            description.primary_key.iter().copied().map(Operand::Field).collect()
        });

        let Some(url) = url else {
            return Layout { description: index, topic: String::new(), key, is_key_declared };
        };
        if url.value.is_generic() {
            let fix =
                "give the description a `TOPIC` of letters, digits, dots, underscores and hyphens";
            self.note(
                check_topic_name(&description.alias.with(description.topic.clone()))
                    .map_err(|problem| problem.fix(fix)),
            );
        }
        let from_segments = self
            .source
            .descriptions
            .iter()
            .any(|&index| self.descriptions[index].segment.is_some());
        let is_settled =
            matches!(description.form, Shape::Columns | Shape::Copybook(_) | Shape::Table(Some(_)));
        if matches!(url.value.suffix, Suffix::Key | Suffix::RootKey)
            && key.is_empty()
            && !is_key_declared
            && is_settled
            && !from_segments
        {
            let warning = url.warning(format!(
                "`{}` has no key, so its messages get none",
                description.alias.value
            ));
            self.problems.push(warning.fix("add `KEY IS` to the description or the target"));
        }
        Layout {
            description: index,
            topic: url.value.topic_for(&description.topic),
            key,
            is_key_declared,
        }
    }

    /// What a datastore's `KEY IS` says of one of its descriptions, if anything.
    fn target_key(&mut self, key: &[Reference], index: usize) -> Option<Vec<Operand>> {
        let description = &self.descriptions[index];
        let is_for_another = |part: &&Reference| {
            part.qualifiers.first().is_some_and(|first| {
                !is_named(first, &description.alias)
                    && self.descriptions.iter().any(|other| is_named(first, &other.alias))
            })
        };
        let parts: Vec<_> = key.iter().filter(|part| !is_for_another(part)).collect();
        parts.iter().any(|part| key_part(description, part).is_ok()).then(|| {
            // A name that no description has is reported once, for the datastore.
            let exists = |part: &&Reference| {
                self.descriptions.iter().any(|other| key_part(other, part).is_ok())
            };
            let parts: Vec<_> = parts.into_iter().filter(exists).collect();
            parts.into_iter().filter_map(|part| self.key_part(description, part)).collect()
        })
    }

    /// Reports the parts of a key that none of these descriptions has.
    fn refuse_strangers(&mut self, key: &[Reference], descriptions: &[usize]) {
        let all = || descriptions.iter().map(|&index| &self.descriptions[index]);
        for part in
            key.iter().filter(|part| all().all(|description| key_part(description, part).is_err()))
        {
            self.problems.push(match descriptions {
                [] if self.source.takes_any_table => continue,
                &[only] => key_part(&self.descriptions[only], part)
                    .err()
                    .unwrap_or_else(|| part.name.error("unknown field")),
                _ => {
                    let problem = part.name.error(format!(
                        "no description of this datastore has a field `{}`",
                        part.name.value
                    ));
                    problem.suggest(
                        &part.name.value,
                        all().flat_map(|description| description.names()),
                    )
                }
            });
        }
    }

    fn key_part(&mut self, description: &Description, part: &Reference) -> Option<Operand> {
        let operand = self.note(key_part(description, part))?;
        if matches!((&operand, &description.form), (Operand::Missing(_), Shape::Table(Some(_)))) {
            self.note_absent(lacks_field(description, &part.name));
        }
        Some(operand)
    }
}

fn key_part(description: &Description, part: &Reference) -> Result<Operand, Problem> {
    let name = &part.name;
    let groups = match part.qualifiers.split_first() {
        Some((first, groups)) if is_named(first, &description.alias) => groups,
        _ => &part.qualifiers,
    };
    match (&description.find(groups, &name.value)[..], &description.form) {
        ([], Shape::Spoiled) => Ok(Operand::Missing(name.value.clone())),
        ([], Shape::Table(_)) if groups.is_empty() => Ok(Operand::Missing(name.value.clone())),
        ([], _) => Err(lacks_field(description, name)),
        (&[field], _)
            if description.fields[field].dimensions.is_empty()
                && part.subscripts.is_empty()
                && !part.is_before =>
        {
            Ok(Operand::Field(field))
        }
        ([_], _) => Err(name
            .error("a key's field cannot repeat, or have a subscript or @BEFORE")
            .fix("build this key with SETURLKEY")),
        _ => Err(name
            .error(format!(
                "`{}` has several fields named `{}`",
                description.alias.value, name.value
            ))
            .fix("write group.field")),
    }
}
