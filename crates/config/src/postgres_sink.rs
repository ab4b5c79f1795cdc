//! The `postgres` sink.

use waybill_core::Diagnostic;
use waybill_database::net::Password;
use waybill_format::{EncodingConfig, OnTruncate, TargetConfig};
use waybill_postgres::Url;
use waybill_postgres::sink::SinkSettings;

use crate::encoding;
use crate::key::{Defaulted, Key, key, keys};
use crate::reader::{Reader, Section};
use crate::source::{PasswordSource, parse_url};
use crate::table_rules::{self, NEW_NAME};
use crate::types::{Boolean, Entries, Map, Object, Parsed};

keys! {
    pub KEYS: "The `postgres` sink", "copying.md";
    /// The target database's URL, in libpq's form.
    URL: Key<Url> = key("url", &Parsed("URL", |text| parse_url(text, Url::parse)))
        .required("postgres://user:password@host/database");
    /// The password, as for a source.
    PASSWORD: Key<Password> = key("password", &PasswordSource);
    /// The schema of every table. The default is the source's, or else `public`.
    SCHEMA: Key<String> = key("schema", &NEW_NAME);
    /// Whether waybill creates missing tables and columns, and drops a foreign key for as long as a
    /// snapshot breaks it.
    CREATE: Defaulted<bool> = key("create", &Boolean).default("true");
    /// Settings by the name or the pattern of the source's tables.
    TABLES: Key<Entries<Section>> = key("tables", &Map(&Object(&TABLE_KEYS)));
}

keys! {
    TABLE_KEYS: "Target table", "copying.md", and encoding::COLUMN_KEYS, and table_rules::KEYS;
    /// The table that the rows go to, as `name` or `schema.name`, with no quotes.
    TABLE: Key<String> = key("table", &NEW_NAME);
}

/// Reads the sink's settings, and gives `config` those that shape the rows. In a dry run the rows
/// are printed as JSON, and there is no sink.
pub fn read(
    reader: &mut Reader<'_>,
    section: &Section,
    config: &mut EncodingConfig,
    is_dry_run: bool,
) -> Option<SinkSettings> {
    for (name, entry) in reader.get(section, TABLES).unwrap_or_default() {
        reader.refuse(&entry, &["add_headers", "rename_key"], |key| {
            Diagnostic::error(format!("`{key}` has no effect on a table"))
        });
        let target = reader.get(&entry, TABLE);
        let settings = encoding::table_settings(reader, &name, &entry, config.format);
        config.tables.extend(settings.map(|it| waybill_format::TableSettings { target, ..it }));
    }
    encoding::refuse_shadowed(reader, &config.tables);
    config.transaction_headers = false;
    config.truncate = OnTruncate::Record;
    let target = TargetConfig { schema: reader.get(section, SCHEMA), ..TargetConfig::default() };
    let (password, may_alter) = (reader.get(section, PASSWORD), reader.value(section, CREATE));
    let mut url = reader.get(section, URL).filter(|_| !is_dry_run)?;
    url.password = password.or(url.password);
    url.tls.resolve_paths(&reader.folder);
    let shapes = config.target.insert(target).shapes.clone();
    Some(SinkSettings { pipeline: config.pipeline.clone(), url, may_alter, shapes })
}
