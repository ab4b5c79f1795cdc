//! The options, and the names that they give a message's members.

use std::collections::{HashMap, HashSet};

use waybill_core::Diagnostic;
use waybill_format::json::label;

use super::Checker;

use crate::program::{MessageFormat, Metadata, Options, compatible_name};
use crate::syntax::{Name, Setting};

const METADATA: [(&str, Metadata); 8] = [
    ("object_name", Metadata::ObjectName),
    ("alias", Metadata::Alias),
    ("stck", Metadata::StoreClock),
    ("timestamp", Metadata::Timestamp),
    ("change_op", Metadata::Operation),
    ("seq", Metadata::Sequence),
    ("parent_key", Metadata::ParentKey),
    ("key", Metadata::Key),
];

impl Checker<'_> {
    pub(super) fn options(&mut self) -> Options {
        let mut options = Options {
            letters: ["I", "R", "D"].map(String::from),
            has_compatible_names: false,
            strips_spaces: false,
            precision: 6,
            ignores_unmapped: false,
            has_logical_decimals: false,
            namespace: None,
            registry: None,
            metadata: METADATA.map(|(name, member)| (member, name.into(), label(name))).into(),
        };
        for setting in &self.syntax.options {
            match &setting.value {
                Setting::Letters(letters) => options.letters.clone_from(letters),
                Setting::CompatibleNames => options.has_compatible_names = true,
                Setting::LogicalDecimals => options.has_logical_decimals = true,
                Setting::Namespace(name) => options.namespace = Some(name.clone()),
                Setting::Registry(url) => options.registry = Some(url.clone()),
                Setting::StripSpaces => options.strips_spaces = true,
                Setting::Precision(digits) => options.precision = *digits,
                Setting::IgnoreUnmapped => options.ignores_unmapped = true,
                Setting::Metadata(members) => {
                    let images =
                        ["after_image", "before_image"].map(|name| setting.with(name.to_owned()));
                    let names =
                        members.iter().map(|(name, renamed)| renamed.as_ref().unwrap_or(name));
                    self.report_duplicates("a member", images.iter().chain(names));
                    options.metadata =
                        members.iter().filter_map(|chosen| self.report(member(chosen))).collect();
                }
            }
        }
        options
    }

    /// Builds the JSON label of each target field, and reports fields whose names would collide.
    pub(super) fn labels(&mut self, options: &Options) -> Vec<Vec<String>> {
        let mut labels = vec![Vec::new(); self.descriptions.len()];
        let avro = self
            .targets
            .iter()
            .filter(|target| target.format != MessageFormat::Json)
            .flat_map(|target| &target.layouts);
        let in_avro = HashSet::<_>::from_iter(avro.map(|layout| layout.description));
        for index in
            self.targets.iter().flat_map(|target| &target.layouts).map(|layout| layout.description)
        {
            let description = &self.descriptions[index];
            if !labels[index].is_empty() {
                continue;
            }
            labels[index] = (0..description.fields.len())
                .map(|field| label(&options.json_name(description.name_of(field))))
                .collect();
            for group in description
                .fields
                .iter()
                .filter(|field| field.name.is_some() || field.parent.is_none())
            {
                let mut taken = HashMap::new();
                for member in &group.members {
                    let name = options.json_name(&member.name);
                    labels[index][member.item] = label(&name);
                    let name = if in_avro.contains(&index) { compatible_name(&name) } else { name };
                    if let Some(other) = taken.insert(name.clone(), &member.name) {
                        let message =
                            format!("`{other}` and `{}` would both be named `{name}`", member.name);
                        self.diagnostics.push(description.alias.error(message).fix(
                            if in_avro.contains(&index) {
                                "rename one"
                            } else {
                                "rename one, or remove AVRO COMPATIBLE NAMES"
                            },
                        ));
                    }
                }
            }
        }
        labels
    }
}

/// Resolves one entry of `METADATA` to its member, name and JSON label.
fn member(
    (name, renamed): &(Name, Option<Name>),
) -> Result<(Metadata, String, String), Diagnostic> {
    let found = METADATA.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name.value));
    let &(known, member) = found.ok_or_else(|| {
        name.error(format!("messages have no member `{}`", name.value))
            .suggest(&name.value, METADATA.map(|(known, _)| known))
    })?;
    let name = renamed.as_ref().map_or(known, |renamed| &renamed.value);
    Ok((member, name.into(), label(name)))
}
