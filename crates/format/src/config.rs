//! A sink's settings for what its messages look like.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::tz::TimeZone;
use waybill_core::{ColumnName, Diagnostic, Exclusion, Located, Table, TablePattern, Withheld};

use crate::avro::Registration;
use crate::kcop::{HEADER_COLUMNS, MAP_TABLE};
use crate::plan::{Plan, Strictness};
use crate::topic::TakenTopics;
use crate::{DebeziumOptions, Decimals, Kcop, Naming, Passing};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Json,
    /// `json` with nullable values wrapped, in topics that end in `-json`.
    IbmJson,
    JsonAudit,
    Debezium(DebeziumOptions),
    Avro,
    AvroAudit,
    AvroAuditRows,
    DebeziumAvro(DebeziumOptions),
}

impl Format {
    /// Tells apart the formats that consumers read differently. It is stored with the checkpoint.
    pub fn description(self) -> String {
        let name = match self {
            Self::Json => "json",
            Self::IbmJson => "KcopJsonFormatIntegrated",
            Self::JsonAudit => "json-audit",
            Self::Debezium(_) => "debezium",
            Self::Avro => "avro",
            Self::AvroAudit => "avro-audit",
            Self::AvroAuditRows => "avro-audit-rows",
            Self::DebeziumAvro(_) => "debezium-avro",
        };
        let options = self.debezium().unwrap_or_default();
        let schemas = if options.schemas { " with schemas" } else { "" };
        let decimals = match options.decimals {
            Decimals::Precise => "",
            Decimals::String => " with string decimals",
            Decimals::Double => " with double decimals",
        };
        format!("`{name}`{schemas}{decimals}")
    }

    pub fn is_avro(self) -> bool {
        matches!(self, Self::Avro | Self::AvroAudit | Self::AvroAuditRows | Self::DebeziumAvro(_))
    }

    /// It tells old rows, and has no tombstones.
    pub fn is_audit(self) -> bool {
        matches!(self, Self::JsonAudit | Self::AvroAudit | Self::AvroAuditRows)
    }

    pub fn debezium(self) -> Option<DebeziumOptions> {
        if let Self::Debezium(options) | Self::DebeziumAvro(options) = self {
            Some(options)
        } else {
            None
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnTruncate {
    #[default]
    Log,
    Halt,
    Record,
}

#[derive(Debug, Clone)]
pub struct TableSettings {
    pub table: Located<TablePattern>,
    pub topic: Option<String>,
    pub key: Option<Vec<Located<String>>>,
    pub headers: Vec<Located<String>>,
    pub exclude: Vec<Located<String>>,
    /// In Avro, whatever their types.
    pub as_string: Vec<Located<String>>,
    /// In Avro, whatever the catalog says.
    pub as_nullable: Vec<Located<String>>,
}

impl TableSettings {
    /// Each name in `exclude`, and what it excludes.
    pub fn exclusions(&self) -> impl Iterator<Item = (&Located<String>, Exclusion)> {
        self.exclude.iter().map(|name| {
            (name, Exclusion { table: self.table.value.clone(), column: name.value.clone() })
        })
    }

    fn applies_to(&self, table: &Table) -> bool {
        self.table.value.matches_in_any_case(&table.schema, &table.name)
    }

    /// Whether it sets anything that only one entry can set for a table.
    pub fn has_more_than_exclude(&self) -> bool {
        self.topic.is_some()
            || self.key.is_some()
            || [&self.headers, &self.as_string, &self.as_nullable].iter().any(|it| !it.is_empty())
    }
}

#[derive(Clone)]
pub struct EncodingConfig {
    pub format: Format,
    pub naming: Naming,
    pub source_id: String,
    /// One topic for everything that has none of its own in `tables`.
    pub topic: Option<String>,
    pub dead_letter_topic: String,
    /// False if a script, a function or another sink may keep a column out of Kafka.
    pub dead_letters_hold_rows: bool,
    pub tables: Vec<TableSettings>,
    /// From the source's checkpoint, if the pipeline has run.
    pub withheld: Withheld,
    pub kcop: Kcop,
    pub transaction_headers: bool,
    pub truncate: OnTruncate,
    /// For `TIMSTAMP`.
    pub time_zone: TimeZone,
    /// A script chooses topics, keys and values, so only headers are the sink's.
    pub is_scripted: bool,
    pub passing: Passing,
    pub registration: Registration,
}

impl EncodingConfig {
    /// The defaults for a pipeline of this name.
    pub fn new(name: &str) -> Self {
        Self {
            format: Format::default(),
            naming: Naming::Prefix(name.into()),
            source_id: Self::source_id_of(name),
            topic: None,
            dead_letter_topic: format!("{name}.dead-letter"),
            dead_letters_hold_rows: false,
            tables: Vec::new(),
            withheld: Withheld::default(),
            kcop: Kcop::default(),
            transaction_headers: true,
            truncate: OnTruncate::default(),
            time_zone: TimeZone::UTC,
            is_scripted: false,
            passing: Passing::default(),
            registration: Registration::default(),
        }
    }

    pub fn source_id_of(subscription: &str) -> String {
        subscription.chars().take(8).collect()
    }

    /// Everything that is amiss between these settings and the tables as they are now.
    pub fn check(&self, tables: &[Arc<Table>]) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        let mut taken = TakenTopics::new(self, tables);
        for table in tables {
            Plan::new(self, table, Strictness::Current, &mut taken, &mut diagnostics);
        }
        for entry @ TableSettings { table: pattern, .. } in &self.tables {
            if !tables.iter().any(|table| entry.applies_to(table)) {
                let name = pattern.value.to_string();
                let message = format!("`{name}` is not among the captured tables");
                // Carrying on could publish the very column that was meant to be left out.
                let diagnostic = if entry
                    .exclusions()
                    .all(|(_, it)| it.is_optional() || self.withheld.has_run_with(&it))
                {
                    pattern.warning(message)
                } else {
                    pattern.error(message)
                };
                diagnostics.push(diagnostic.suggest(&name, tables.iter().map(ToString::to_string)));
            }
        }
        let generated: Vec<_> = tables.iter().map(|table| self.generated_name(table)).collect();
        let header_keys = self.kcop.header_columns.iter().map(|(key, _)| (HEADER_COLUMNS, key));
        let map_keys = self.kcop.map_table.iter().map(|(key, _)| (MAP_TABLE, key));
        for (prefix, key) in header_keys.chain(map_keys) {
            let wanted = key.value.to_lowercase();
            let distance = |name: &&String| strsim::levenshtein(&name.to_lowercase(), &wanted);
            if generated.iter().all(|name| name.to_lowercase() != wanted) {
                let mut warning = key.warning(format!("`{prefix}{}` matches no table", key.value));
                let closest = generated.iter().min_by_key(distance);
                warning.fix = closest.map(|name| format!("the closest key is `{prefix}{name}`"));
                diagnostics.push(warning);
            }
        }
        diagnostics
    }

    /// The topics that these tables' records go to.
    pub fn topics(&self, tables: &[Arc<Table>]) -> Vec<String> {
        let names: BTreeSet<_> = tables.iter().map(|table| self.topic_for(table).name).collect();
        names.into_iter().collect()
    }

    pub fn gives_keys(&self, table: &Table) -> bool {
        self.settings_for(table)
            .and_then(|settings| settings.key.as_ref())
            .map_or(!table.key.is_empty(), |key| !key.is_empty())
    }

    /// Each subject that these tables' records need, with its schema.
    pub fn schemas(&self, tables: &[Arc<Table>]) -> Vec<(String, String)> {
        let mut taken = TakenTopics::new(self, tables);
        let plans = tables
            .iter()
            .filter(|_| self.format.is_avro())
            .map(|table| Plan::new(self, table, Strictness::Current, &mut taken, &mut Vec::new()));
        let published = plans
            .filter_map(|plan| plan.schemas)
            .flat_map(|schemas| schemas.key.into_iter().chain([schemas.value]));
        published.map(|it| (it.subject, it.json)).collect()
    }

    /// The entry for all but `exclude`: the one that names the table, or else the first pattern that
    /// matches it.
    pub(crate) fn settings_for(&self, table: &Table) -> Option<&TableSettings> {
        let entries = self
            .entries_for(table)
            .filter(|entry| entry.has_more_than_exclude() || !entry.table.value.has_wildcard());
        entries.min_by_key(|TableSettings { table: pattern, .. }| {
            (pattern.value.has_wildcard(), !pattern.value.spells(&table.schema, &table.name))
        })
    }

    pub(crate) fn entries_for<'a>(
        &'a self,
        table: &Table,
    ) -> impl Iterator<Item = &'a TableSettings> {
        self.tables.iter().filter(|entry| entry.applies_to(table))
    }

    pub fn exclusions(&self) -> impl Iterator<Item = Exclusion> {
        self.tables.iter().flat_map(TableSettings::exclusions).map(|(_, exclusion)| exclusion)
    }

    pub(crate) fn excludes(&self, name: &ColumnName) -> bool {
        self.exclusions().any(|exclusion| exclusion.matches(name))
    }
}
