//! The pipeline file as it is being written. Values are already YAML.

use crate::import::text::{list, quoted};

/// The pattern of every table.
pub const EVERY_TABLE: &str = "*";

/// A YAML map, in the order of its keys' first use.
#[derive(Default, Clone)]
pub struct Map {
    entries: Vec<Entry>,
    /// The comment for the next key.
    comment: String,
}

#[derive(Clone)]
struct Entry {
    comment: String,
    key: String,
    value: Item,
}

#[derive(Clone)]
enum Item {
    Scalar(String),
    /// A list of texts, which are not yet quoted.
    Names(Vec<String>),
    Map(Map),
    Maps(Vec<Map>),
}

impl Map {
    pub fn of(key: &str, inner: Self) -> Self {
        let mut outer = Self::default();
        outer.nest(key, inner);
        outer
    }

    /// Puts a comment, which may have several lines, before the next key.
    pub fn note(&mut self, comment: &str) -> &mut Self {
        self.comment.extend(comment.lines().map(|line| format!("# {}\n", line.trim())));
        self
    }

    pub fn set(&mut self, key: &str, value: impl Into<String>) {
        *self.item(key) = Item::Scalar(value.into());
    }

    pub fn set_if(&mut self, key: &str, value: Option<impl Into<String>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    pub fn nest(&mut self, key: &str, inner: Self) {
        if !inner.entries.is_empty() {
            *self.item(key) = Item::Map(inner);
        }
    }

    /// Whether a key names this column, in any letter case and with or without `?`.
    pub fn has_column(&self, column: &str) -> bool {
        let name = column.trim_end_matches('?');
        self.entries.iter().any(|it| it.key.trim_end_matches('?').eq_ignore_ascii_case(name))
    }

    /// The map under `key`, which is made if necessary.
    pub fn map(&mut self, key: &str) -> &mut Self {
        match self.item(key) {
            Item::Map(map) => map,
            other => {
                *other = Item::Map(Self::default());
                let Item::Map(map) = other else { unreachable!("it was just set") };
                map
            }
        }
    }

    /// Adds names to the list under `key`, which is made if necessary.
    pub fn extend(&mut self, key: &str, names: impl IntoIterator<Item = String>) {
        let mut all = self.names(key).to_vec();
        for name in names {
            if !all.contains(&name) {
                all.push(name);
            }
        }
        *self.item(key) = Item::Names(all);
    }

    pub fn names(&self, key: &str) -> &[String] {
        if let Some(Item::Names(names)) = self.get(key) { names } else { &[] }
    }

    /// Adds a map to the list under `key`.
    pub fn push(&mut self, key: &str, map: Self) {
        match self.item(key) {
            Item::Maps(maps) => maps.push(map),
            other => *other = Item::Maps(vec![map]),
        }
    }

    pub fn append(&mut self, other: Self) {
        self.entries.extend(other.entries);
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn remove(&mut self, key: &str) {
        self.entries.retain(|entry| entry.key != key);
    }

    fn get(&self, key: &str) -> Option<&Item> {
        self.entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    fn item(&mut self, key: &str) -> &mut Item {
        let index = self.entries.iter().position(|entry| entry.key == key).unwrap_or_else(|| {
            let value = Item::Scalar(String::new());
            self.entries.push(Entry { comment: String::new(), key: key.into(), value });
            self.entries.len() - 1
        });
        self.entries[index].comment += &std::mem::take(&mut self.comment);
        &mut self.entries[index].value
    }

    pub fn render(&self) -> String {
        let indent = |text: String, first: &str| {
            let prefixes = std::iter::once(first).chain(std::iter::repeat(&"    "[..first.len()]));
            String::from_iter(
                prefixes.zip(text.lines()).map(|(prefix, line)| format!("{prefix}{line}\n")),
            )
        };
        let mut text = String::new();
        for Entry { comment, key, value } in &self.entries {
            let value = match value {
                Item::Scalar(value) => format!(" {value}\n"),
                Item::Names(names) => format!(" {}\n", list(names)),
                Item::Map(map) if map.entries.is_empty() => " {}\n".into(),
                Item::Map(map) => format!("\n{}", indent(map.render(), "  ")),
                Item::Maps(maps) => {
                    format!(
                        "\n{}",
                        String::from_iter(maps.iter().map(|it| indent(it.render(), "  - ")))
                    )
                }
            };
            text += &format!("{comment}{}:{value}", quoted(key));
        }
        text + &self.comment
    }
}

/// The entries of the sink's `tables`, by pattern.
#[derive(Default, Clone)]
pub struct TableEntries(pub Vec<(String, Map)>);

impl TableEntries {
    pub fn entry(&mut self, pattern: &str) -> &mut Map {
        let index = self.0.iter().position(|(known, _)| known == pattern).unwrap_or_else(|| {
            self.0.push((pattern.into(), Map::default()));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }

    /// Whether any entry has this key.
    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(_, entry)| entry.has(key))
    }

    pub fn into_map(self) -> Map {
        let every =
            self.0.iter().find(|(pattern, _)| pattern == EVERY_TABLE).map(|(_, it)| it.clone());
        let mut map = Map::default();
        for (pattern, mut entry) in self.0 {
            // An entry that names a table and excludes columns takes no key from a pattern.
            if let Some(every) = &every
                && entry.has("exclude")
                && !entry.has("key")
                && !pattern.contains('*')
            {
                let key = every.entries.iter().filter(|it| ["key", "bare_key"].contains(&&*it.key));
                entry.entries.extend(key.cloned());
            }
            map.nest(&pattern, entry);
        }
        map
    }
}

/// A column's name in the entry for `table`. A pattern may match tables that lack the column.
pub fn column_of(table: &str, column: &str) -> String {
    if table.contains('*') && column != "*" { format!("{column}?") } else { column.into() }
}
