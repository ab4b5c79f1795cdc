//! Which tables a transform's predicate lets it apply to.

use waybill_format::route::whole_match;

use super::Translation;
use super::columns::includes;
use super::document::EVERY_TABLE;
use super::expressions::{table_pattern, translate};
use super::placeholders::has_placeholder;
use super::settings::Settings;

/// The records that a transform applies to.
#[derive(Clone, PartialEq)]
pub enum Scope {
    /// The transform has no predicate.
    Everything,
    /// Every captured table, apart from an outbox.
    AllRows,
    /// The tables that match these patterns.
    Tables(Vec<String>),
    AllBut(Vec<String>),
    Tombstones,
}

impl Scope {
    /// The entries of the sink's `tables` that make up the scope, if any do.
    pub fn entries(&self) -> Option<Vec<String>> {
        match self {
            Self::Everything | Self::AllRows => Some(vec![EVERY_TABLE.into()]),
            Self::Tables(tables) => Some(tables.clone()),
            Self::AllBut(_) | Self::Tombstones => None,
        }
    }

    pub fn has_all_rows(&self) -> bool {
        matches!(self, Self::Everything | Self::AllRows)
    }
}

impl Translation {
    /// Takes a transform's predicate out of its `options`. `None` if its scope cannot be told.
    pub(super) fn scope(&self, options: &mut Settings, predicates: &Settings) -> Option<Scope> {
        let is_negated = options.flag("negate") == Some(true);
        let Some(name) = options.take("predicate").filter(|name| !name.is_empty()) else {
            return Some(Scope::Everything);
        };
        match predicates.get(&format!("{name}.type"))?.rsplit('.').next()? {
            "RecordIsTombstone" => {
                Some(if is_negated { Scope::Everything } else { Scope::Tombstones })
            }
            "TopicNameMatches" => {
                self.scope_of_topics(predicates.get(&format!("{name}.pattern"))?, is_negated)
            }
            _ => None,
        }
    }

    fn scope_of_topics(&self, expression: &str, is_negated: bool) -> Option<Scope> {
        if has_placeholder(&self.prefix) || has_placeholder(expression) {
            return None;
        }
        let mut rows = self.captured.clone().unwrap_or(vec![EVERY_TABLE.into()]);
        rows.retain(|table| Some(table) != self.outbox_table.as_ref());
        if !rows.concat().contains('*') {
            let expression = whole_match(expression).ok()?;
            let applies = |table: &&String| {
                expression.is_match(&self.routed(self.first_topic(table))) != is_negated
            };
            let tables = Vec::from_iter(rows.iter().filter(applies).cloned());
            return Some(if tables == rows { Scope::AllRows } else { Scope::Tables(tables) });
        }
        let mut tables = self.tables_of_topics(expression)?;
        tables.retain(|table| Some(table) != self.outbox_table.as_ref());
        let is_all = rows.iter().all(|row| tables.iter().any(|table| includes(table, row)));
        Some(match (is_negated, is_all) {
            (false, true) => Scope::AllRows,
            (false, false) => Scope::Tables(tables),
            (true, true) => Scope::Tables(Vec::new()),
            (true, false) if tables.is_empty() => Scope::AllRows,
            (true, false) => Scope::AllBut(tables),
        })
    }

    /// The patterns of the tables whose topics match, as long as topics have their first names.
    fn tables_of_topics(&self, expression: &str) -> Option<Vec<String>> {
        if !self.routes.is_empty() || self.delimiter != "." {
            return None;
        }
        let start = format!("{}.", self.prefix);
        let mut tables = Vec::new();
        for pattern in translate(expression)? {
            let fixed = pattern.split('*').next().unwrap_or_default();
            match (pattern.strip_prefix(&start), &pattern[fixed.len()..]) {
                // The transaction topic is named like no table.
                (Some(rest), "") if !rest.contains('.') => {}
                (Some(rest), _) => tables.push(table_pattern(rest.into())?),
                (None, wild) if wild.is_empty() || !start.starts_with(fixed) => {}
                (None, "*") => tables.push(EVERY_TABLE.into()),
                (None, wild) => {
                    let rest = wild.strip_prefix("*.").filter(|rest| !rest.contains('*'))?;
                    let any_schema = if rest.contains('.') { "" } else { "*." };
                    tables.push(table_pattern(format!("{any_schema}{rest}"))?);
                }
            }
        }
        Some(tables)
    }
}
