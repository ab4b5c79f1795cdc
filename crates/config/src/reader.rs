//! Taking values out of the YAML tree, and noting each mistake on the way.
//!
//! A method that returns None has noted why, so its caller carries on and finds the next mistake.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use waybill_core::properties::{self, Property};
use waybill_core::text_file::{self, NonUtf8};
use waybill_core::{Diagnostic, Located, Span, TablePattern, near_miss};
use waybill_postgres::Postgres;

use crate::yaml::{Node, Yaml};

pub struct Reader<'a> {
    pub diagnostics: &'a mut Vec<Diagnostic>,
    /// Where the file's relative paths start.
    pub folder: PathBuf,
    /// The schema of a table whose name has none. A source can change it, and is read before sinks.
    pub default_schema: String,
}

/// A map with a fixed set of keys, in any letter case.
pub struct Section {
    /// Where a missing key is reported.
    pub span: Span,
    /// A misspelt key is here under its right name with no value, so that it is reported only once.
    entries: Vec<(&'static str, Span, Option<Node>)>,
}

impl Section {
    pub fn empty(span: &Span) -> Self {
        Self { span: span.clone(), entries: Vec::new() }
    }

    /// The key's value, unless the key is absent or empty.
    pub fn get(&self, key: impl AsRef<str>) -> Option<&Node> {
        self.entry(key)?.1.filter(|node| !matches!(*node.value, Yaml::Null))
    }

    pub fn has(&self, key: impl AsRef<str>) -> bool {
        self.get(key).is_some()
    }

    /// The span of the key, and its value, even if that is empty.
    pub fn entry(&self, key: impl AsRef<str>) -> Option<(&Span, Option<&Node>)> {
        let (_, span, node) = self.entries.iter().find(|(name, ..)| *name == key.as_ref())?;
        Some((span, node.as_ref()))
    }

    pub fn keys(&self) -> impl Iterator<Item = (&'static str, &Span)> {
        self.entries.iter().map(|(name, span, _)| (*name, span))
    }

    /// The error for a key that has no value; or None if it was reported as misspelt.
    pub fn missing(&self, key: impl AsRef<str>, example: &str) -> Option<Diagnostic> {
        let name = key.as_ref();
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

impl<'a> Reader<'a> {
    pub fn for_file(path: &Path, diagnostics: &'a mut Vec<Diagnostic>) -> Self {
        Self {
            diagnostics,
            folder: path.parent().unwrap_or(path).into(),
            default_schema: Postgres::DEFAULT_SCHEMA.into(),
        }
    }

    pub fn report(&mut self, diagnostic: Diagnostic) {
        self.diagnostics.push(diagnostic);
    }

    /// Reports the result's error, if it is one.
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

    /// Reads a map with the `known` keys, and reports any other.
    pub fn section(&mut self, span: &Span, node: &Node, known: &[&'static str]) -> Section {
        let mut section = Section::empty(span);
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
            return (Section::empty(&node.span), node.clone());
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

    /// The items of a list; or the node itself, if it is no list.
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

    /// The choice that `text` names, in any letter case.
    pub fn pick<T: Copy>(&mut self, text: &Located<String>, choices: &[(&str, T)]) -> Option<T> {
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.value.trim()));
        self.note(found.map(|&(_, choice)| choice).ok_or_else(|| {
            let diagnostic = text.error(format!("`{}` is not one of the choices here", text.value));
            diagnostic.suggest(&text.value, choices.iter().map(|(name, _)| name))
        }))
    }

    pub fn table(&mut self, name: &Located<String>) -> Option<Located<TablePattern>> {
        let pattern = TablePattern::parse(&name.value)
            .map(|pattern| name.with(pattern.or_schema(&self.default_schema)));
        self.note(pattern.ok_or_else(|| {
            name.error("this is not a table's name").fix("write schema.table, with * for any text")
        }))
    }

    pub fn properties_file(&mut self, path: &Path, named_at: Option<&Span>) -> Vec<Property> {
        let file = text_file::read(path, NonUtf8::Latin1, text_file::SETTINGS_MIB)
            .map_err(|diagnostic| Diagnostic { span: named_at.cloned(), ..diagnostic });
        self.note(file).map(|file| properties::parse(&file, self.diagnostics)).unwrap_or_default()
    }
}

fn repeated(key: &Located<String>) -> Diagnostic {
    key.error(format!("`{}` is set twice", key.value)).fix("remove one")
}
