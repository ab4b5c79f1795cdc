//! The connector's settings for columns: lists, masks and keys.

use waybill_core::TablePattern;
use waybill_format::hash::Algorithm;

use super::Translation;
use super::document::{EVERY_TABLE, Map, column_of};
use super::expressions::{column_patterns, patterns, table_patterns};
use super::placeholders::is_placeholder;
use super::settings::SALT;
use crate::import::text::quoted;

const UNTRANSLATABLE: &str = "list these columns by name, under the sink's `tables`";
/// Bounds the text that `column.mask.with.N.chars` puts in the file.
const MAX_STARS: usize = 1000;

/// Whether every table that `inner` matches also matches `outer`.
pub fn includes(outer: &str, inner: &str) -> bool {
    let [outer, inner] = [outer, inner].map(TablePattern::parse);
    outer.zip(inner).is_some_and(|(outer, inner)| outer.includes(&inner))
}

fn may_overlap(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(TablePattern::parse);
    one.zip(other).is_none_or(|(one, other)| one.may_overlap(&other))
}

impl Translation {
    pub(super) fn translate_columns(&mut self) {
        if let Some(key) = self.settings.name_in_use(&["column.exclude.list", "column.blacklist"]) {
            for (table, column) in self.take_columns(key, false) {
                self.tables.entry(&table).extend("exclude", [column_of(&table, &column)]);
            }
        }
        if let Some(key) = self.settings.name_in_use(&["column.include.list", "column.whitelist"]) {
            let listed = self.take_columns(key, true);
            let is_partly_shared = |(one, _): &(String, String)| {
                let is_nested = |other: &str| includes(one, other) || includes(other, one);
                listed.iter().any(|(other, _)| may_overlap(one, other) && !is_nested(other))
            };
            if listed.iter().any(is_partly_shared) {
                self.settings.refuse(key, UNTRANSLATABLE);
            }
            self.include_columns(&listed);
        }
        self.translate_masks();
        self.translate_keys();
    }

    /// Takes a list of columns, without those of tables that are not captured.
    fn take_columns(&mut self, key: &str, allows_all: bool) -> Vec<(String, String)> {
        let is_plain =
            |(_, column): &(String, String)| !column.contains('*') || (allows_all && column == "*");
        let columns = self
            .settings
            .convert(key, |text| column_patterns(text).filter(|all| all.iter().all(is_plain)));
        let Some(mut columns) = columns else {
            self.settings.refuse(key, UNTRANSLATABLE);
            return Vec::new();
        };
        columns.retain(|(table, _)| self.may_be_captured(table));
        columns
    }

    fn may_be_captured(&self, table: &str) -> bool {
        self.captured.as_ref().is_none_or(|all| all.iter().any(|it| may_overlap(it, table)))
    }

    /// Debezium sends a column that any expression matches, and no column of any other table.
    fn include_columns(&mut self, listed: &[(String, String)]) {
        for (table, _) in listed {
            let own = listed.iter().filter(|(other, _)| includes(other, table));
            let columns = own.map(|(other, column)| column_of(other, column));
            self.tables.entry(table).extend("columns", columns);
        }
        let is_listed =
            |captured: &String| listed.iter().any(|(table, _)| includes(table, captured));
        if !self.captured.as_ref().is_some_and(|captured| captured.iter().all(is_listed)) {
            self.tables.entry(EVERY_TABLE).extend("columns", []);
        }
    }

    /// Debezium applies the first mask that matches a column, in the order of these prefixes.
    fn translate_masks(&mut self) {
        let mut salts = Vec::new();
        for prefix in ["column.truncate.to.", "column.mask.with.", "column.mask.hash."] {
            for key in self.settings.names_with(prefix) {
                let Some(mask) = mask_of(prefix, &key[prefix.len()..], &mut salts) else {
                    continue;
                };
                for (table, column) in self.take_columns(&key, false) {
                    let masks = self.tables.entry(&table).map("mask");
                    let column = column_of(&table, &column);
                    if !masks.has(&column) {
                        masks.nest(&column, mask.clone());
                    }
                }
            }
        }
    }

    fn translate_keys(&mut self) {
        let rule = |text: &str| {
            let (tables, columns) = text.split_once(':')?;
            let columns = patterns(columns).filter(|all| !all.concat().contains('*'))?;
            Some(Vec::from_iter(
                table_patterns(tables)?.into_iter().map(|table| (table, columns.clone())),
            ))
        };
        let rules = |text: &str| {
            let rules = text
                .split(';')
                .filter(|it| !it.trim().is_empty())
                .map(rule)
                .collect::<Option<Vec<_>>>()?
                .concat();
            // Debezium joins the keys of every rule that matches a table, and waybill takes one.
            (rules.len() < 2 || rules.iter().all(|(table, _)| !table.contains('*')))
                .then_some(rules)
        };
        for (table, columns) in
            self.settings.convert("message.key.columns", rules).unwrap_or_default()
        {
            if self.may_be_captured(&table) {
                self.tables.entry(&table).extend("key", columns);
            }
        }
    }
}

/// The mask of the setting whose name is `prefix` and then `rest`. `salts` are those seen so far.
fn mask_of(prefix: &str, rest: &str, salts: &mut Vec<String>) -> Option<Map> {
    let mut mask = Map::default();
    let length = || rest.strip_suffix(".chars")?.parse::<u32>().ok();
    match prefix {
        "column.truncate.to." => mask.set("truncate", length()?.to_string()),
        "column.mask.with." => {
            let stars = Some(length()? as usize).filter(|&count| count <= MAX_STARS)?;
            mask.set("with", quoted(&"*".repeat(stars)));
        }
        _ => {
            let (algorithm, salt) = rest.split_once(SALT)?;
            let (style, algorithm) = algorithm
                .strip_prefix("v2.")
                .map_or(("debezium", algorithm), |it| ("debezium-v2", it));
            mask.set("hash", Algorithm::named(algorithm)?.0);
            mask.set("style", style);
            if is_placeholder(salt) {
                mask.set_text("salt", salt);
                return Some(mask);
            }
            let number = salts.iter().position(|known| known == salt).unwrap_or_else(|| {
                salts.push(salt.into());
                salts.len() - 1
            });
            let name = if number == 0 { "SALT".into() } else { format!("SALT_{}", number + 1) };
            mask.note(&format!(
                "The salt is not copied: set {name} to the text after `.with.salt.`."
            ));
            mask.set("salt", format!(r#""${{{name}}}""#));
        }
    }
    Some(mask)
}
