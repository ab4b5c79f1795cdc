//! Resolves the topic and key for each of a target's descriptions.

use waybill_core::{Diagnostic, Located};
use waybill_format::check_topic_name;

use super::Checker;
use super::names::{lacks_field, same_name};
use crate::description::{Description, Shape};
use crate::program::{KeyField, TargetLayout};
use crate::syntax::{DatastoreCommand, Reference};
use crate::url::{KafkaUrl, Suffix};

impl Checker<'_> {
    pub(super) fn layout(
        &mut self,
        target: &DatastoreCommand,
        url: Option<&Located<KafkaUrl>>,
        index: usize,
    ) -> TargetLayout {
        let description = &self.descriptions[index];
        let own = self.syntax.descriptions.get(index).and_then(|command| command.key.as_ref());
        let declared =
            target.key.as_ref().and_then(|key| self.target_key(key, index)).or_else(|| {
                // Errors in the description's own `KEY IS` have been reported.
                Some(own?.iter().filter_map(|part| key_part(description, part).ok()).collect())
            });
        let is_key_declared = declared.is_some();
        let key = declared.unwrap_or_else(|| {
            description.primary_key.iter().copied().map(KeyField::Field).collect()
        });

        let Some(url) = url else {
            return TargetLayout { description: index, topic: String::new(), key, is_key_declared };
        };
        if url.value.is_generic() {
            let fix =
                "give the description a `TOPIC` of letters, digits, dots, underscores and hyphens";
            self.report(
                check_topic_name(&description.alias.with(description.topic.clone()))
                    .map_err(|diagnostic| diagnostic.fix(fix)),
            );
        }
        let from_segments = || {
            self.source.descriptions.iter().any(|&index| self.descriptions[index].segment.is_some())
        };
        let is_settled = matches!(
            description.shape,
            Shape::Columns | Shape::Copybook(_) | Shape::Table(Some(_))
        );
        if matches!(url.value.suffix, Suffix::Key | Suffix::RootKey)
            && key.is_empty()
            && !is_key_declared
            && is_settled
            && !from_segments()
        {
            let warning = url.warning(format!(
                "`{}` has no key, so its messages get none",
                description.alias.value
            ));
            self.diagnostics.push(warning.fix("add `KEY IS` to the description or the target"));
        }
        TargetLayout {
            description: index,
            topic: url.value.topic_for(&description.topic),
            key,
            is_key_declared,
        }
    }

    /// The fields that a datastore's `KEY IS` gives one of its descriptions. `None` if it names no
    /// field of that description.
    pub(super) fn target_key(&mut self, key: &[Reference], index: usize) -> Option<Vec<KeyField>> {
        let description = &self.descriptions[index];
        let is_for_another = |part: &&Reference| {
            part.qualifiers.first().is_some_and(|first| {
                !same_name(first, &description.alias)
                    && self.descriptions.iter().any(|other| same_name(first, &other.alias))
            })
        };
        let parts: Vec<_> = key.iter().filter(|part| !is_for_another(part)).collect();
        if !parts.iter().any(|part| key_part(description, part).is_ok()) {
            return None;
        }
        // A name that no description has is reported once, for the datastore.
        let exists =
            |part: &&Reference| self.descriptions.iter().any(|other| key_part(other, part).is_ok());
        let parts: Vec<_> = parts.into_iter().filter(exists).collect();
        Some(parts.into_iter().filter_map(|part| self.key_part(description, part)).collect())
    }

    /// Reports the parts of a key that none of these descriptions has.
    pub(super) fn report_unknown_key_fields(&mut self, key: &[Reference], descriptions: &[usize]) {
        let all = || descriptions.iter().map(|&index| &self.descriptions[index]);
        for part in
            key.iter().filter(|part| all().all(|description| key_part(description, part).is_err()))
        {
            self.diagnostics.push(match descriptions {
                [] if self.source.takes_any_table => continue,
                &[only] => key_part(&self.descriptions[only], part)
                    .err()
                    .unwrap_or_else(|| part.name.error("unknown field")),
                _ => {
                    let diagnostic = part.name.error(format!(
                        "no description of this datastore has a field `{}`",
                        part.name.value
                    ));
                    diagnostic.suggest(
                        &part.name.value,
                        all().flat_map(|description| description.names()),
                    )
                }
            });
        }
    }

    pub(super) fn key_part(
        &mut self,
        description: &Description,
        part: &Reference,
    ) -> Option<KeyField> {
        let operand = self.report(key_part(description, part))?;
        if matches!((&operand, &description.shape), (KeyField::Missing(_), Shape::Table(Some(_)))) {
            self.report_absent_column(lacks_field(description, &part.name));
        }
        Some(operand)
    }
}

fn key_part(description: &Description, part: &Reference) -> Result<KeyField, Diagnostic> {
    let name = &part.name;
    let groups = match part.qualifiers.split_first() {
        Some((first, groups)) if same_name(first, &description.alias) => groups,
        _ => &part.qualifiers,
    };
    match (&description.find(groups, &name.value)[..], &description.shape) {
        ([], Shape::Invalid) => Ok(KeyField::Missing(name.value.clone())),
        ([], Shape::Table(_)) if groups.is_empty() => Ok(KeyField::Missing(name.value.clone())),
        ([], _) => Err(lacks_field(description, name)),
        (&[field], _)
            if description.fields[field].dimensions.is_empty()
                && part.subscripts.is_empty()
                && !part.is_before =>
        {
            Ok(KeyField::Field(field))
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
