//! Name resolution: variables, datastores, descriptions and fields.

use waybill_core::Diagnostic;

use super::Checker;
use crate::description::{Description, Shape};
use crate::syntax::{Name, Reference};

/// A read resolves against the source, and an assignment against the targets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Source,
    Targets,
}

/// What a field reference resolves to.
pub enum Found {
    Field {
        description: usize,
        field: usize,
        targets: Vec<usize>,
    },
    /// The name may be a column of a table that has not been seen, or of another version of its
    /// schema.
    Missing,
}

pub fn same_name(a: &Name, b: &Name) -> bool {
    a.value.eq_ignore_ascii_case(&b.value)
}

pub fn lacks_field(description: &Description, name: &Name) -> Diagnostic {
    let message = format!("`{}` has no field `{}`", description.alias.value, name.value);
    name.error(message).suggest(&name.value, description.names())
}

impl Checker<'_> {
    /// Reports an unknown name, unless a command with an error would have defined it.
    pub(super) fn report_unknown(&mut self, name: &Name, what: &str, known: Vec<&str>) {
        if !self
            .syntax
            .invalid_names
            .iter()
            .any(|invalid| invalid.eq_ignore_ascii_case(&name.value))
        {
            let diagnostic = name.error(format!("there is no {what} named `{}`", name.value));
            // Aliases are often abbreviated by mistake, so suggest one that starts with the name.
            let longer = known.iter().find(|known| {
                known.to_ascii_uppercase().starts_with(&name.value.to_ascii_uppercase())
            });
            self.diagnostics.push(
                diagnostic.suggest(longer.unwrap_or(&name.value.as_str()), known.iter().copied()),
            );
        }
    }

    pub(super) fn variable(&self, name: &Name) -> Option<usize> {
        self.variables.iter().position(|variable| variable.name.eq_ignore_ascii_case(&name.value))
    }

    pub(super) fn target(&mut self, name: &Name) -> Option<usize> {
        let found =
            self.targets.iter().position(|target| target.alias.eq_ignore_ascii_case(&name.value));
        if found.is_none() {
            let aliases: Vec<_> = self.targets.iter().map(|target| target.alias.clone()).collect();
            self.report_unknown(
                name,
                "target datastore",
                aliases.iter().map(String::as_str).collect(),
            );
        }
        found
    }

    /// Reports `name` if it is not the source's alias. A missing source has already been reported.
    pub(super) fn check_source_alias(&mut self, name: &Name) {
        if let Some(alias) = self.source_alias.filter(|alias| !same_name(alias, name)) {
            self.report_unknown(name, "source datastore", vec![&alias.value]);
        }
    }

    /// Finds the description with this alias in `among`, or reports that there is none.
    pub(super) fn description(&mut self, name: &Name, among: &[usize], of: &str) -> Option<usize> {
        let descriptions = self.descriptions;
        let found =
            among.iter().copied().find(|&index| same_name(&descriptions[index].alias, name));
        if found.is_none() {
            self.report_unknown(
                name,
                &format!("description of {of}"),
                among.iter().map(|&index| &*descriptions[index].alias.value).collect(),
            );
        }
        found
    }

    /// Each description on a side, with the targets that have it.
    fn described(&self, side: Side, datastore: Option<&Name>) -> Vec<(usize, Vec<usize>)> {
        if side == Side::Source {
            return self.source.descriptions.iter().map(|&index| (index, Vec::new())).collect();
        }
        let mut users = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (index, target) in self.targets.iter().enumerate() {
            if datastore.is_none_or(|name| target.alias.eq_ignore_ascii_case(&name.value)) {
                for layout in &target.layouts {
                    users.entry(layout.description).or_default().push(index);
                }
            }
        }
        users.into_iter().collect()
    }

    /// Applies the datastore and description qualifiers. Returns the descriptions still in scope,
    /// and the remaining qualifiers, which must name groups.
    fn narrow<'q>(
        &self,
        side: Side,
        mut qualifiers: &'q [Name],
    ) -> (Vec<(usize, Vec<usize>)>, &'q [Name]) {
        let is_datastore = |name: &&Name| match side {
            Side::Source => self.source_alias.is_some_and(|alias| same_name(alias, name)),
            Side::Targets => {
                self.targets.iter().any(|target| target.alias.eq_ignore_ascii_case(&name.value))
            }
        };
        let datastore = qualifiers.first().filter(is_datastore);
        qualifiers = &qualifiers[usize::from(datastore.is_some())..];
        let mut scope = self.described(side, datastore);
        if let Some((alias, groups)) = qualifiers.split_first() {
            let is_meant =
                |(index, _): &(usize, _)| same_name(&self.descriptions[*index].alias, alias);
            if scope.iter().any(is_meant) {
                scope.retain(is_meant);
                qualifiers = groups;
            }
        }
        (scope, qualifiers)
    }

    /// Like `narrow`, for a reference that cannot name a group: a remaining qualifier is an error.
    pub(super) fn scope(&mut self, side: Side, qualifiers: &[Name]) -> Vec<(usize, Vec<usize>)> {
        let (scope, groups) = self.narrow(side, qualifiers);
        if let Some(unknown) = groups.first() {
            self.report_unknown_qualifier(side, unknown, &scope);
        }
        scope
    }

    fn report_unknown_qualifier(&mut self, side: Side, name: &Name, scope: &[(usize, Vec<usize>)]) {
        let descriptions = self.descriptions;
        let what = if side == Side::Source {
            "description of the source"
        } else {
            "description of a target"
        };
        self.report_unknown(
            name,
            what,
            scope.iter().map(|(index, _)| &*descriptions[*index].alias.value).collect(),
        );
    }

    /// Whether any target has a field of this name.
    pub(super) fn is_target_field(&self, name: &Name) -> bool {
        self.described(Side::Targets, None)
            .iter()
            .any(|(index, _)| !self.descriptions[*index].find(&[], &name.value).is_empty())
    }

    /// Resolves a field reference. Returns `None` after reporting an error. A column that a known
    /// table lacks gives [`Found::Missing`], and is reported only when the pipeline starts.
    pub(super) fn field(&mut self, side: Side, reference: &Reference) -> Option<Found> {
        let descriptions = self.descriptions;
        let name = &reference.name;
        let (scope, groups) = self.narrow(side, &reference.qualifiers);
        let in_scope = || scope.iter().map(|(index, _)| &descriptions[*index]);
        let mut found = scope.iter().flat_map(|(index, targets)| {
            descriptions[*index]
                .find(groups, &name.value)
                .into_iter()
                .map(move |field| (*index, field, targets))
        });
        match (found.next(), found.next()) {
            (Some((description, field, targets)), None) => {
                return Some(Found::Field { description, field, targets: targets.clone() });
            }
            (Some(first), Some(second)) => {
                let spell = |(index, field, targets): (usize, usize, &Vec<usize>)| {
                    let description = &descriptions[index];
                    let parent = description.fields[field]
                        .parent
                        .and_then(|parent| description.fields[parent].name.as_deref());
                    let qualifier = match targets.first() {
                        _ if first.0 == second.0 => parent.unwrap_or(&description.alias.value),
                        Some(&target)
                            if same_name(
                                &descriptions[first.0].alias,
                                &descriptions[second.0].alias,
                            ) =>
                        {
                            &self.targets[target].alias
                        }
                        _ => &description.alias.value,
                    };
                    format!("{qualifier}.{}", description.name_of(field))
                };
                let fix = format!("write {} or {}", spell(first), spell(second));
                self.diagnostics.push(
                    name.error(format!("several fields are named `{}`", name.value)).fix(fix),
                );
                return None;
            }
            (None, _) => {}
        }

        let names_a_field = |group: &&Name| {
            in_scope().any(|description| !description.find(&[], &group.value).is_empty())
        };
        if in_scope().any(|description| matches!(description.shape, Shape::Invalid)) {
            return None;
        } else if let Some(unknown) = groups.first().filter(|group| !names_a_field(group)) {
            self.report_unknown_qualifier(side, unknown, &scope);
            return None;
        } else if in_scope().any(|description| matches!(description.shape, Shape::Table(None)))
            || (scope.is_empty() && self.source.takes_any_table)
        {
            return Some(Found::Missing);
        }
        let diagnostic = match in_scope().next() {
            Some(only) if scope.len() == 1 && !reference.qualifiers.is_empty() => {
                lacks_field(only, name)
            }
            _ => {
                let variables = self.variables.iter().map(|variable| variable.name.as_str());
                let message = format!("there is no variable or field named `{}`", name.value);
                let known = || {
                    in_scope().flat_map(|description| description.names()).chain(variables.clone())
                };
                match name.value.rsplit_once('-') {
                    Some((left, right))
                        if known().any(|known| known.eq_ignore_ascii_case(left)) =>
                    {
                        name.error(message).fix(format!("to subtract, write {left} - {right}"))
                    }
                    _ => name.error(message).suggest(&name.value, known()),
                }
            }
        };
        if in_scope().any(|description| matches!(description.shape, Shape::Table(_))) {
            self.report_absent_column(diagnostic);
            return Some(Found::Missing);
        }
        self.report(Err(diagnostic))
    }
}
