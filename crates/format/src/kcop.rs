//! IBM CDC's header and topic-mapping properties. KCOP is its Kafka custom operation processor.

use waybill_core::properties::Property;
use waybill_core::{Diagnostic, Located, near_miss};

use crate::headers::JournalField;
use crate::topic_name::check_topic_name;

pub const HEADER_COLUMNS: &str = "HEADER_COLUMNS_";
pub const MAP_TABLE: &str = "MAP_TABLE_";

const KEYS: [&str; 13] = [
    "audit.jcfs",
    "before.image.prefix",
    "schema.registry.url",
    "header.jcfs",
    "header.prefix",
    "headers.include.schema",
    "headers.include.table.name",
    "headers.include.table.schema",
    "headers.include.sourceid",
    "headers.sourceid.key",
    "kafka.topic.suffix",
    "MAP_ALL",
    "MAP_DEFAULT",
];

/// Settings keyed by a table's generated topic name.
pub type PerTable<T> = Vec<(Located<String>, T)>;

/// The settings from a sink's `kcop` properties.
#[derive(Debug, Clone, Default)]
pub struct Kcop {
    pub(crate) journal_fields: Vec<(&'static str, JournalField)>,
    pub(crate) header_columns: PerTable<Vec<Located<String>>>,
    pub(crate) audit_fields: Option<Vec<(&'static str, JournalField)>>,
    pub(crate) before_prefix: Option<String>,
    pub registry_url: Option<Located<String>>,
    pub schema_headers: bool,
    pub(crate) table_name: bool,
    pub(crate) table_schema: bool,
    pub(crate) source_id: bool,
    pub(crate) source_id_key: Option<String>,
    /// The prefix of every header name that the settings ask for.
    pub(crate) prefix: String,
    pub(crate) topic_suffix: Option<String>,
    pub(crate) map_all: Option<String>,
    pub(crate) map_default: Option<String>,
    pub(crate) map_table: PerTable<String>,
}

impl Kcop {
    /// Reads the properties, and adds every mistake in them to `diagnostics`.
    pub fn from_properties(properties: &[Property], diagnostics: &mut Vec<Diagnostic>) -> Self {
        let mut kcop = Self::default();
        for property in properties {
            if let Err(diagnostic) = kcop.set(property, diagnostics) {
                diagnostics.push(diagnostic);
            }
        }
        kcop
    }

    fn set(
        &mut self,
        property: &Property,
        diagnostics: &mut Vec<Diagnostic>,
    ) -> Result<(), Diagnostic> {
        let Property { key, value } = property;
        if let Some(topic) = key.value.strip_prefix(HEADER_COLUMNS) {
            self.header_columns.push((key.with(topic.into()), list(value)));
            return Ok(());
        }
        if let Some(topic) = key.value.strip_prefix(MAP_TABLE) {
            self.map_table.push((key.with(topic.into()), topic_name(value)?));
            return Ok(());
        }
        match key.value.as_str() {
            "header.jcfs" => self.journal_fields.extend(journal_fields(value, diagnostics)),
            "audit.jcfs" => self.audit_fields = Some(journal_fields(value, diagnostics)),
            "before.image.prefix" => self.before_prefix = Some(value.value.trim().into()),
            "schema.registry.url" => self.registry_url = Some(value.clone()),
            "header.prefix" => self.prefix = user_header(value)?,
            "headers.include.schema" => self.schema_headers = boolean(value)?,
            "headers.include.table.name" => self.table_name = boolean(value)?,
            "headers.include.table.schema" => self.table_schema = boolean(value)?,
            "headers.include.sourceid" => self.source_id = boolean(value)?,
            "headers.sourceid.key" => self.source_id_key = Some(user_header(value)?),
            "kafka.topic.suffix" => {
                check_topic_name(&value.with(format!("topic{}", value.value.trim())))?;
                self.topic_suffix = Some(value.value.trim().into());
            }
            "MAP_ALL" => self.map_all = Some(topic_name(value)?),
            "MAP_DEFAULT" => self.map_default = Some(topic_name(value)?),
            name if name.starts_with("MODIFY_SCHEMA_") || name.starts_with("MODIFY_FIELD_") => {
                return Err(key
                    .error(format!(
                        "`{name}` is not supported, and ignoring it would change records"
                    ))
                    .fix("remove this line, and have consumers use the source's names"));
            }
            name => {
                let warning = key.warning(format!("unknown property `{name}` is ignored"));
                return Err(match closest_key(name) {
                    Some(meant) => warning.fix(format!("did you mean `{meant}`?")),
                    None => warning,
                });
            }
        }
        Ok(())
    }
}

/// Finds the last setting whose key is the topic name `generated`, ignoring case.
pub fn for_table<'a, T>(settings: &'a PerTable<T>, generated: &str) -> Option<&'a T> {
    let generated = generated.to_lowercase();
    let setting = settings.iter().rfind(|(key, _)| key.value.to_lowercase() == generated);
    setting.map(|(_, value)| value)
}

fn journal_fields(
    value: &Located<String>,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<(&'static str, JournalField)> {
    let mut fields = Vec::new();
    for name in list(value) {
        match JournalField::named(&name) {
            Ok(field) => fields.push(field),
            Err(diagnostic) => diagnostics.push(diagnostic),
        }
    }
    fields
}

/// Suggests the property that a misspelled `name` was meant to be.
fn closest_key(name: &str) -> Option<String> {
    let head = name.split_once('.').map_or(name, |(head, _)| head);
    let with_table = head.match_indices('_').find_map(|(at, _)| {
        let prefix = near_miss(&name[..=at], [HEADER_COLUMNS, MAP_TABLE])?;
        Some(format!("{prefix}{}", &name[at + 1..]))
    });
    near_miss(name, KEYS).map(String::from).or(with_table)
}

/// Splits a comma-separated list. Each item gets its own span if the file spells it literally, and
/// otherwise the span of the whole list.
fn list(value: &Located<String>) -> Vec<Located<String>> {
    let written = value.span.file.text.get(value.span.bytes.clone()).unwrap_or_default();
    let items = value.value.split(',').map(str::trim).filter(|item| !item.is_empty());
    let mut searched = 0;
    let locate = |item: &str| {
        let mut located = value.with(item.to_owned());
        if let Some(at) = written[searched..].find(item) {
            let start = value.span.bytes.start + searched + at;
            located.span.bytes = start..start + item.len();
            searched += at + item.len();
        }
        located
    };
    items.map(locate).collect()
}

fn boolean(value: &Located<String>) -> Result<bool, Diagnostic> {
    value.value.trim().to_ascii_lowercase().parse().map_err(|_| {
        value.error(format!("`{}` is not a boolean", value.value)).fix("write true or false")
    })
}

fn topic_name(value: &Located<String>) -> Result<String, Diagnostic> {
    let name = value.with(value.value.trim().to_owned());
    check_topic_name(&name).map(|()| name.value)
}

/// Accepts a header name or prefix unless it is reserved for waybill.
fn user_header(value: &Located<String>) -> Result<String, Diagnostic> {
    if value.value.starts_with("waybill.") {
        return Err(value
            .error("headers that start with `waybill.` are waybill's own")
            .fix("rename it"));
    }
    Ok(value.value.clone())
}
