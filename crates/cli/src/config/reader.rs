//! Taking settings out of the YAML tree, and noting each problem on the way.
//!
//! A method that returns nothing has noted why, so callers carry on and the next mistake is found.

use std::collections::HashSet;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use waybill_core::properties::{self, Property};
use waybill_core::text_file::{self, Otherwise};
use waybill_core::{Diagnostic, Located, Span, TablePattern, near_miss};

use super::yaml::{Node, Yaml};

pub struct Reader<'a> {
    pub diagnostics: &'a mut Vec<Diagnostic>,
    /// Where the file's relative paths start.
    pub folder: PathBuf,
    /// That of a table whose name has none, once the source has said.
    pub default_schema: Option<String>,
}

/// A map with a fixed set of keys, in any letter case.
pub struct Section {
    /// The key that it stands under.
    span: Span,
    /// An entry that was misspelt is here under its right name, with no value.
    entries: Vec<(&'static str, Span, Option<Node>)>,
}

impl Section {
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.entry(name)?.1.filter(|node| !matches!(*node.value, Yaml::Null))
    }

    /// The place of the key, and the value, be it empty.
    pub fn entry(&self, name: &str) -> Option<(&Span, Option<&Node>)> {
        let (_, span, node) = self.entries.iter().find(|(known, ..)| *known == name)?;
        Some((span, node.as_ref()))
    }

    pub fn keys(&self) -> impl Iterator<Item = (&'static str, &Span)> {
        self.entries.iter().map(|(name, span, _)| (*name, span))
    }

    /// The first of several names for one setting that is present.
    pub fn either(&self, names: [&str; 2]) -> Option<&Node> {
        names.iter().find_map(|name| self.get(name))
    }

    pub fn missing(&self, name: &str, example: &str) -> Option<Diagnostic> {
        let span = match self.entry(name) {
            Some((_, None)) => return None,
            Some((span, _)) => span,
            None => &self.span,
        };
        Some(
            Diagnostic::error(format!("`{name}` is missing"))
                .at(span)
                .fix(format!("add `{name}: {example}`")),
        )
    }
}

impl Reader<'_> {
    pub fn note<T>(&mut self, result: Result<T, Diagnostic>) -> Option<T> {
        result.map_err(|diagnostic| self.diagnostics.push(diagnostic)).ok()
    }

    /// A map whose keys are the user's to choose.
    pub fn entries(&mut self, node: &Node) -> Vec<(Located<String>, Node)> {
        let pairs = match &*node.value {
            Yaml::Map(pairs) => &pairs[..],
            Yaml::Null => &[],
            _ => {
                self.diagnostics.push(
                    node.error("expected settings here")
                        .fix("write `name: value` lines, indented alike"),
                );
                &[]
            }
        };
        let mut seen = HashSet::new();
        let mut entries = Vec::new();
        for (key, value) in pairs {
            let Some(key) = self.text(key) else { continue };
            if seen.insert(key.value.clone()) {
                entries.push((key, value.clone()));
            } else {
                self.diagnostics.push(repeated(&key));
            }
        }
        entries
    }

    pub fn section(&mut self, span: &Span, node: &Node, known: &[&'static str]) -> Section {
        let mut section = Section { span: span.clone(), entries: Vec::new() };
        let mut misspelt = Vec::new();
        for (key, value) in self.entries(node) {
            match known.iter().find(|name| name.eq_ignore_ascii_case(&key.value)) {
                Some(name) if section.entry(name).is_some() => {
                    self.diagnostics.push(repeated(&key))
                }
                Some(name) => section.entries.push((name, key.span, Some(value))),
                None => {
                    // A stray line can be anything, a password included.
                    let is_name = key.value.len() < 64
                        && key.value.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
                    let message = if is_name {
                        format!("unknown key `{}`", key.value)
                    } else {
                        "unknown key".into()
                    };
                    self.diagnostics.push(key.error(message).suggest(&key.value, known));
                    let meant = near_miss(&key.value, known.iter().copied());
                    misspelt.extend(
                        known
                            .iter()
                            .find(|&&name| Some(name) == meant)
                            .map(|&name| (name, key.span, None)),
                    );
                }
            }
        }
        section.entries.extend(misspelt);
        section
    }

    /// Takes these keys out of a map, and returns the rest of it.
    pub fn split(&mut self, node: &Node, keys: &[&'static str]) -> (Section, Node) {
        let Yaml::Map(pairs) = &*node.value else {
            return (Section { span: node.span.clone(), entries: Vec::new() }, node.clone());
        };
        let (taken, rest) = pairs
            .iter()
            .cloned()
            .partition(|(key, _)| keys.iter().any(|name| key.value.is_word(name)));
        (
            self.section(&node.span, &node.with(Yaml::Map(taken).into()), keys),
            node.with(Yaml::Map(rest).into()),
        )
    }

    /// Those of a list; or the node itself.
    pub fn items(node: &Node) -> &[Node] {
        if let Yaml::List(items) = &*node.value { items } else { std::slice::from_ref(node) }
    }

    /// Reports each of these keys that is present.
    pub fn refuse(
        &mut self,
        section: &Section,
        keys: &[&str],
        diagnostic: impl Fn(&str) -> Diagnostic,
    ) {
        let present = section.keys().filter(|(key, _)| keys.contains(key));
        self.diagnostics.extend(present.map(|(key, span)| diagnostic(key).at(span)));
    }

    /// For a key whose absence sends more, or protects less. With its last line commented out it is
    /// empty, and must not count as absent.
    pub fn unless_empty<'s>(&mut self, section: &'s Section, name: &str) -> Option<&'s Node> {
        if let Some((span, Some(node))) = section.entry(name)
            && matches!(*node.value, Yaml::Null)
        {
            self.diagnostics.push(
                Diagnostic::error(format!("`{name}` is empty"))
                    .at(span)
                    .fix("give it a value; or, if the default is what you want, remove the key"),
            );
        }
        section.get(name)
    }

    pub fn required<'s>(
        &mut self,
        section: &'s Section,
        name: &str,
        example: &str,
    ) -> Option<&'s Node> {
        let node = section.get(name);
        self.diagnostics.extend(section.missing(name, example).filter(|_| node.is_none()));
        node
    }

    /// A map with one key, which says what kind of thing its value sets up; or just that word.
    pub fn variant(
        &mut self,
        node: &Node,
        kinds: &[&'static str],
    ) -> Option<(Located<&'static str>, Node)> {
        let mut entries = match &*node.value {
            Yaml::Scalar(_) => vec![(self.text(node)?, node.with(Yaml::Null.into()))],
            _ => self.entries(node),
        };
        if entries.is_empty() && matches!(*node.value, Yaml::Map(_)) {
            self.diagnostics.push(node.error("this is empty").suggest("", kinds));
        }
        let is_kind =
            |key: &Located<String>| kinds.iter().any(|kind| kind.eq_ignore_ascii_case(&key.value));
        entries.sort_by_key(|(key, _)| !is_kind(key));
        for (key, _) in entries.iter().skip(1) {
            let message = format!("`{}` cannot stand beside `{}`", key.value, entries[0].0.value);
            self.diagnostics
                .push(key.error(message).fix("keep one; its settings are indented under it"));
        }
        let (key, value) = entries.into_iter().next()?;
        let choices: Vec<_> = kinds.iter().map(|&kind| (kind, kind)).collect();
        Some((key.with(self.pick(&key, &choices)?), value))
    }

    pub fn text(&mut self, node: &Node) -> Option<Located<String>> {
        self.note(match &*node.value {
            Yaml::Scalar(Ok(text)) if text.contains('\0') => {
                Err(node.error("this holds a zero byte"))
            }
            Yaml::Scalar(text) => text.clone().map(|text| node.with(text)),
            _ => Err(node.error("expected a single value here")),
        })
    }

    /// A list, or its only item.
    pub fn texts(&mut self, node: &Node) -> Vec<Located<String>> {
        Self::items(node).iter().filter_map(|item| self.text(item)).collect()
    }

    pub fn choice<T: Copy>(&mut self, node: Option<&Node>, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(node?)?;
        self.pick(&text, choices)
    }

    pub fn pick<T: Copy>(&mut self, text: &Located<String>, choices: &[(&str, T)]) -> Option<T> {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.value.trim()));
        self.note(found.map(|&(_, choice)| choice).ok_or_else(|| {
            let diagnostic = text.error(format!("`{}` is not one of the choices here", text.value));
            diagnostic.suggest(&text.value, choices.iter().map(|(name, _)| name))
        }))
    }

    pub fn boolean(&mut self, node: Option<&Node>) -> Option<bool> {
        self.choice(node, &[("true", true), ("false", false)])
    }

    pub fn number<T: FromStr + PartialOrd + Display>(
        &mut self,
        node: Option<&Node>,
        range: RangeInclusive<T>,
    ) -> Option<T> {
        let text = self.text(node?)?;
        let number = text.value.trim().parse().ok().filter(|number| range.contains(number));
        self.note(number.ok_or_else(|| {
            text.error(format!("expected a whole number from {} to {}", range.start(), range.end()))
        }))
    }

    pub fn table(&mut self, name: &Located<String>) -> Option<Located<TablePattern>> {
        let pattern = TablePattern::parse(&name.value).map(|pattern| {
            name.with(pattern.or_schema(self.default_schema.as_deref().unwrap_or("public")))
        });
        self.note(pattern.ok_or_else(|| {
            name.error("this is not a table's name").fix("write schema.table, with * for any text")
        }))
    }

    /// The path of a `.properties` file, or the properties as a map.
    pub fn properties(&mut self, node: Option<&Node>) -> Vec<Property> {
        let Some(node) = node else { return Vec::new() };
        if matches!(*node.value, Yaml::Scalar(_)) {
            let Some(path) = self.text(node) else { return Vec::new() };
            return self.properties_file(&self.folder.join(&path.value), Some(&path.span));
        }
        let entries = self.entries(node);
        let property = |(key, value): (Located<String>, Node)| {
            let items =
                if matches!(*value.value, Yaml::Null) { Vec::new() } else { self.texts(&value) };
            let joined = items.into_iter().map(|item| item.value).collect::<Vec<_>>().join(",");
            Property { key, value: value.with(joined) }
        };
        entries.into_iter().map(property).collect()
    }

    pub fn properties_file(&mut self, path: &Path, named_at: Option<&Span>) -> Vec<Property> {
        let file = text_file::read(path, Otherwise::Latin1, text_file::SETTINGS_MIB)
            .map_err(|diagnostic| Diagnostic { span: named_at.cloned(), ..diagnostic });
        self.note(file).map(|file| properties::parse(&file, self.diagnostics)).unwrap_or_default()
    }
}

fn repeated(key: &Located<String>) -> Diagnostic {
    key.error(format!("`{}` is set twice", key.value)).fix("remove one")
}
