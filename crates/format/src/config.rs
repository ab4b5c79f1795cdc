//! A sink's settings for what its messages look like.

use std::cmp::Reverse;
use std::time::Duration;

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use waybill_core::{
    ColumnName, CompactedTopics, ExcludedColumns, Exclusion, Located, Table, TablePattern,
};

use crate::added::Added;
use crate::avro::{Registration, legal_name};
use crate::debezium::{Converter, DebeziumOptions, Deletes};
use crate::kcop::Kcop;
use crate::message::MessageConfig;
use crate::route::Route;
use crate::shape::ShapeStore;
use crate::table_rules::{Named, TableRules};
use crate::target::TargetConfig;

/// In `columns`, stands for every column.
pub(crate) const ALL_COLUMNS: &str = "*";

/// The encoding of a row change's key and value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Json,
    /// `json` with nullable values wrapped as Avro unions, in topics that end in `-json`.
    IbmJson,
    JsonAudit,
    Debezium(DebeziumOptions),
    Avro,
    AvroAudit,
    AvroAuditRows,
    DebeziumAvro(DebeziumOptions),
}

impl Format {
    /// Names the format and the options that affect how consumers read it. The text is stored with
    /// the checkpoint, so it must not change.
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
        format!("`{name}`{}", self.debezium().unwrap_or_default().description())
    }

    pub fn is_avro(self) -> bool {
        matches!(self, Self::Avro | Self::AvroAudit | Self::AvroAuditRows | Self::DebeziumAvro(_))
    }

    /// Whether this is an audit format, which writes old rows and no tombstones.
    pub fn is_audit(self) -> bool {
        matches!(self, Self::JsonAudit | Self::AvroAudit | Self::AvroAuditRows)
    }

    /// The options of a Debezium format, or `None` for any other format.
    pub fn debezium(self) -> Option<DebeziumOptions> {
        if let Self::Debezium(options) | Self::DebeziumAvro(options) = self {
            Some(options)
        } else {
            None
        }
    }
}

/// What a sink does when a table is truncated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnTruncate {
    /// Sends nothing for the truncate itself: a repair deletes the rows' keys.
    #[default]
    Repair,
    Log,
    Halt,
    Record,
}

/// The prefix of a generated topic name, before `<schema>.<table>`.
#[derive(Debug, Clone)]
pub enum Naming {
    Prefix(String),
    /// IBM's `<instance>.<source id>.sourcedb`, with the whole name in lower case.
    Instance(String),
}

/// One entry of a sink's `tables`.
#[derive(Clone)]
pub struct TableSettings {
    pub table: Located<TablePattern>,
    pub topic: Option<String>,
    pub key: Option<Vec<Located<String>>>,
    /// The name of the table that the rows go to, in a sink that has tables.
    pub target: Option<String>,
    /// The key is its one column's value, and not an object.
    pub has_bare_key: bool,
    pub headers: Vec<Located<String>>,
    pub exclude: Vec<Located<String>>,
    /// Columns that Avro writes as strings, whatever their types.
    pub as_string: Vec<Located<String>>,
    /// Columns that Avro declares nullable, whatever the catalog says.
    pub as_nullable: Vec<Located<String>>,
    pub mirror: Option<bool>,
    pub rules: TableRules,
}

impl TableSettings {
    /// Each column that the entry excludes, or that its rules must follow through renames.
    pub fn exclusions(&self) -> impl Iterator<Item = Exclusion> {
        self.exclude.iter().chain(self.rules.tracked_columns()).map(|name| self.exclusion(name))
    }

    pub(crate) fn exclusion(&self, name: &Located<String>) -> Exclusion {
        Exclusion { table: self.table.value.clone(), column: name.value.clone() }
    }

    /// The indexes of the columns of `table` that `name` names, now or before a rename.
    pub(crate) fn columns_named(&self, table: &Table, name: &Located<String>) -> Vec<usize> {
        let exclusion = self.exclusion(name);
        let mut found = Vec::new();
        if self.applies_to(table) {
            found.extend(exclusion.column_names().iter().find_map(|name| table.column_like(name)));
        }
        for (index, former) in &table.former_names {
            if exclusion.matches(former) && !found.contains(index) {
                found.push(*index);
            }
        }
        found
    }

    /// Whether the entry matches the table, by its name or by one that it had before a rename.
    pub(crate) fn follows(&self, table: &Table) -> bool {
        let is_former = |(_, former): &(usize, ColumnName)| {
            self.table.value.matches_in_any_case(&former.schema, &former.table)
        };
        self.applies_to(table) || table.former_names.iter().any(is_former)
    }

    pub(crate) fn applies_to(&self, table: &Table) -> bool {
        self.table.value.matches_in_any_case(&table.schema, &table.name)
    }

    /// Whether the entry sets anything besides `exclude`, `mirror` and its rules. Only one entry can
    /// do so for a table.
    pub fn has_more_than_exclude(&self) -> bool {
        self.topic.is_some()
            || self.target.is_some()
            || self.has_bare_key
            || self.key.is_some()
            || [&self.headers, &self.as_string, &self.as_nullable].iter().any(|it| !it.is_empty())
    }
}

/// What an encoder needs in order to say which of its topics are safe to compact.
#[derive(Clone)]
pub struct Compaction {
    pub topics: CompactedTopics,
    /// The topics that the rest of the pipeline writes to. A `*` stands for `schema.table`.
    pub other_destinations: Vec<String>,
    /// Patterns of the topics that applications choose, in an outbox or with `waybill.send`.
    pub application_topics: Vec<String>,
}

/// How often, and to which topic, a sink says that its pipeline is running.
#[derive(Clone)]
pub struct Heartbeat {
    pub interval: Duration,
    pub topic: String,
}

/// A sink's settings for topics, keys, values and headers.
#[derive(Clone)]
pub struct EncodingConfig {
    /// The pipeline's name.
    pub pipeline: String,
    pub format: Format,
    pub naming: Naming,
    /// IBM CDC's source id, used in topic names and headers.
    pub source_id: String,
    /// The topic for everything that has no topic of its own in `tables`.
    pub topic: Option<String>,
    /// In place of `topic`, the template of each table's topic.
    pub topic_template: Option<String>,
    pub routes: Vec<Route>,
    pub heartbeat: Option<Heartbeat>,
    /// The topic for the records that begin and end each transaction.
    pub transaction_topic: Option<String>,
    pub dead_letter_topic: String,
    /// Whether dead letters may include rows. False if a script, a function or another sink may
    /// keep a column out of Kafka.
    pub dead_letters_hold_rows: bool,
    /// Whether dead letters may include keys. False if another sink may mask them.
    pub dead_letters_hold_keys: bool,
    pub tables: Vec<TableSettings>,
    /// The exclusions recorded in the source's checkpoint. Empty before the first run.
    pub withheld: ExcludedColumns,
    pub kcop: Kcop,
    pub transaction_headers: bool,
    pub truncate: OnTruncate,
    /// The sink's `mirror`, for the tables whose entries do not set it.
    pub mirror: bool,
    /// `None` if no topic of this encoder is to be compacted.
    pub compaction: Option<Compaction>,
    /// The time zone of the journal control field `TIMSTAMP`.
    pub time_zone: TimeZone,
    /// Whether a script chooses topics, keys and values, which leaves the sink only the headers.
    pub is_scripted: bool,
    /// The settings for records that are already messages.
    pub messages: MessageConfig,
    pub registration: Registration,
    /// Present if rows go to tables, and not to topics.
    pub target: Option<TargetConfig>,
    /// Present if rows get `waybill.row`, and their shapes are stored.
    pub shapes: Option<ShapeStore>,
}

impl EncodingConfig {
    /// The defaults for a pipeline of this name.
    pub fn new(name: &str) -> Self {
        Self {
            pipeline: name.into(),
            format: Format::default(),
            naming: Naming::Prefix(name.into()),
            source_id: Self::source_id_of(name),
            topic: None,
            topic_template: None,
            routes: Vec::new(),
            heartbeat: None,
            transaction_topic: None,
            dead_letter_topic: format!("{name}.dead-letter"),
            dead_letters_hold_rows: false,
            dead_letters_hold_keys: true,
            tables: Vec::new(),
            withheld: ExcludedColumns::default(),
            kcop: Kcop::default(),
            transaction_headers: true,
            truncate: OnTruncate::default(),
            mirror: true,
            compaction: None,
            time_zone: TimeZone::UTC,
            is_scripted: false,
            messages: MessageConfig::default(),
            registration: Registration::default(),
            target: None,
            shapes: None,
        }
    }

    /// Derives IBM CDC's source id from a subscription name.
    pub fn source_id_of(subscription: &str) -> String {
        subscription.chars().take(8).collect()
    }

    /// Whether the messages of `table` have keys.
    pub fn has_key(&self, table: &Table) -> bool {
        self.settings_for(table)
            .and_then(|settings| settings.key.as_ref())
            .map_or(!table.key.is_empty(), |key| !key.is_empty())
    }

    /// Whether the table's topic is to be kept equal to the table.
    pub fn mirrors(&self, table: &Table) -> bool {
        let setting = self.by_specificity(table).into_iter().find_map(|entry| entry.mirror);
        setting.unwrap_or(self.mirror) && self.why_incomplete(table).is_none()
    }

    /// Why the table's records do not add up to its rows, if the settings leave some out.
    pub fn why_incomplete(&self, table: &Table) -> Option<&'static str> {
        let mut rules = self.tables.iter().filter(|it| it.follows(table)).map(|it| &it.rules);
        if self.format.debezium().is_some_and(|options| options.deletes == Deletes::None) {
            Some("its sink sends no deletes")
        } else if rules.clone().any(|rules| !rules.skipped.is_empty()) {
            Some("its sink skips some of its changes")
        } else if rules.any(|rules| !rules.snapshot_conditions.is_empty()) {
            Some("its sink has `snapshot_where`")
        } else {
            None
        }
    }

    /// The table's entries: those that name it, now or before a rename, and then the patterns that
    /// spell out the most of its name.
    pub(crate) fn by_specificity(&self, table: &Table) -> Vec<&TableSettings> {
        let mut entries = Vec::from_iter(self.tables.iter().filter(|entry| entry.follows(table)));
        entries.sort_by_key(|entry| {
            let pattern = &entry.table.value;
            let spelled = pattern.texts().concat().replace('*', "").len();
            let is_exact = pattern.is_exactly(&table.schema, &table.name);
            (pattern.has_wildcard(), !entry.applies_to(table), !is_exact, Reverse(spelled))
        });
        entries
    }

    /// The entry that supplies every setting but `exclude`, `mirror` and the rules: the one that
    /// names the table, or else the first pattern that matches it.
    pub(crate) fn settings_for(&self, table: &Table) -> Option<&TableSettings> {
        let entries = self.entries_for(table).filter(|entry| {
            let is_only_additive =
                (entry.mirror.is_some() || !entry.rules.is_empty()) && entry.exclude.is_empty();
            entry.has_more_than_exclude() || !(entry.table.value.has_wildcard() || is_only_additive)
        });
        entries.min_by_key(|TableSettings { table: pattern, .. }| {
            (pattern.value.has_wildcard(), !pattern.value.is_exactly(&table.schema, &table.name))
        })
    }

    pub(crate) fn entries_for<'a>(
        &'a self,
        table: &Table,
    ) -> impl Iterator<Item = &'a TableSettings> {
        self.tables.iter().filter(|entry| entry.applies_to(table))
    }

    /// The exclusions of every entry in `tables`.
    pub fn exclusions(&self) -> impl Iterator<Item = Exclusion> {
        self.tables.iter().flat_map(TableSettings::exclusions)
    }

    /// Whether a member of an earlier record may hold what is now excluded or masked. `name` may be
    /// spelt as Avro requires.
    pub fn withholds(&self, table: &Table, name: &str) -> bool {
        let is_named = |column: &str| {
            column.eq_ignore_ascii_case(name) || legal_name(column).eq_ignore_ascii_case(name)
        };
        let entries = self.by_specificity(table);
        let is_hidden = |entry: &TableSettings, hidden: &Located<String>| {
            let found = entry.columns_named(table, hidden);
            entry.exclusion(hidden).column_names().into_iter().any(is_named)
                || found.iter().any(|&index| is_named(&table.columns[index].name))
        };
        let is_unlisted =
            |index: usize| is_named(&table.columns[index].name) && !self.lists(table, index);
        // A renamed member counts too, since an earlier record may have it unmasked.
        let is_renamed =
            entries.iter().flat_map(|it| &it.rules.renames).any(|(_, to)| is_named(to));
        (0..table.columns.len()).any(is_unlisted)
            || entries.iter().any(|entry| {
                let masked = entry.rules.masks.iter().map(|(name, _)| name);
                entry
                    .exclude
                    .iter()
                    .chain(masked)
                    .any(|hidden| is_renamed || is_hidden(entry, hidden))
            })
    }

    /// Whether a column of some table's own key may be kept out of its messages.
    pub fn may_hide_keys(&self) -> bool {
        self.tables.iter().any(|entry| !entry.rules.masks.is_empty() || entry.key.is_some())
    }

    /// Whether a mask or a condition names a column of the table.
    pub fn masks_or_filters(&self, table: &Table) -> bool {
        self.tables.iter().any(|entry| {
            let masked = entry.rules.masks.iter().map(|(name, _)| name);
            let mut names = masked.chain(entry.rules.conditions.iter().map(|it| &it.column));
            names.any(|name| !entry.columns_named(table, name).is_empty())
        })
    }

    /// Whether the most specific `columns` lists the column. True if no entry has `columns`.
    pub(crate) fn lists(&self, table: &Table, column: usize) -> bool {
        let entries = self.by_specificity(table);
        let Some(entry) = entries.iter().find(|entry| entry.rules.columns.is_some()) else {
            return true;
        };
        let mut listed = entry.rules.columns.iter().flatten();
        listed.any(|name| match entry.columns_named(table, name)[..] {
            _ if name.value == ALL_COLUMNS => true,
            [only] => only == column,
            // After some DDL several columns may be the listed one, and only its name can tell.
            _ => entry.exclusion(name).column_names().contains(&&*table.columns[column].name),
        })
    }

    /// Whether encoding the table's rows needs this column's values.
    pub fn reads_column(&self, table: &Table, column: usize) -> bool {
        let entries = self.by_specificity(table);
        let is_named =
            |entry: &TableSettings, name| entry.columns_named(table, name).contains(&column);
        let is_tested = entries
            .iter()
            .any(|entry| entry.rules.conditions.iter().any(|it| is_named(entry, &it.column)));
        let is_excluded = entries.iter().any(|it| it.exclude.iter().any(|name| is_named(it, name)));
        is_tested || (!is_excluded && self.lists(table, column))
    }

    /// The fields or headers that `list` picks from each of the table's entries, in the file's order.
    /// Of several with one name, the last applies.
    pub(crate) fn added(
        &self,
        table: &Table,
        list: fn(&TableRules) -> &Named<Added>,
    ) -> Vec<(&str, &Added)> {
        let mut added = Vec::new();
        for (name, value) in self.entries_for(table).flat_map(|entry| list(&entry.rules)) {
            added.retain(|(earlier, _)| *earlier != name.value);
            added.push((&*name.value, value));
        }
        added
    }

    /// The names of the added fields that describe a change and not its row, as a record spells them.
    pub fn metadata_fields(&self) -> Vec<String> {
        let added = self.tables.iter().flat_map(|entry| &entry.rules.added_fields);
        let names =
            added.filter(|(_, it)| matches!(it, Added::Metadata(_))).map(|(name, _)| &name.value);
        names
            .map(|name| if self.format.is_avro() { legal_name(name) } else { name.clone() })
            .collect()
    }

    /// The converter of Debezium's keys, or `None` if they are in Avro or the format is another.
    pub(crate) fn key_converter(&self) -> Option<Converter> {
        let options = self.format.debezium()?;
        options.keys.or((!self.format.is_avro()).then(|| options.value_converter()))
    }

    /// The start of generated topic names, which Debezium's formats call the server's name.
    pub fn server_name(&self) -> &str {
        let (Naming::Prefix(name) | Naming::Instance(name)) = &self.naming;
        name
    }
}
