//! The pipeline that equals a Debezium connector.
//!
//! Each part takes the settings that it translates out of [`Settings`]. Whatever is left at the end
//! is listed by name, and keeps the pipeline from running, so no setting is ever dropped unseen.

mod columns;
mod connector_file;
mod converters;
mod document;
mod expressions;
mod outbox;
mod overrides;
mod placeholders;
mod predicates;
mod settings;
mod sink;
mod source;
mod transforms;

use std::sync::Arc;

use waybill_core::{Diagnostic, SourceFile};
use waybill_format::route::Rewrite;

use self::converters::Converters;
use self::document::{Map, TableEntries};
use self::settings::Settings;
use super::text::Options;

/// A translation in progress.
struct Translation {
    settings: Settings,
    is_postgres: bool,
    version: Option<(u32, u32)>,
    /// The connector's `topic.prefix`, and what follows it and a schema in a topic's name.
    prefix: String,
    delimiter: String,
    /// The patterns of the captured tables, or `None` if all are.
    captured: Option<Vec<String>>,
    excluded: Vec<String>,
    converters: Converters,
    /// The routers so far.
    routes: Vec<Rewrite>,
    /// Whether the envelope has been taken off.
    is_flat: bool,
    /// Whether a delete gives a record, and whether a tombstone. A null row counts as a record.
    deletes: [bool; 2],
    has_null_rows: bool,
    outbox_table: Option<String>,
    top: Map,
    source: Map,
    sink: Map,
    tables: TableEntries,
}

/// The text of the pipeline that equals the Debezium connector in `file`. `worker` has the
/// properties of its Kafka Connect worker, and `version` is Debezium's major and minor version.
pub fn from_debezium(
    file: &Arc<SourceFile>,
    worker: Option<&Arc<SourceFile>>,
    version: Option<(u32, u32)>,
    options: &Options,
) -> Result<String, Diagnostic> {
    let mut settings = connector_file::read(file)?;
    let class = settings.take("connector.class").unwrap_or_default();
    let is_postgres = match class.rsplit('.').next() {
        Some("PostgresConnector") => true,
        Some("MySqlConnector" | "MariaDbConnector") => false,
        _ => {
            let message = format!(
                "{} is not a Debezium connector for PostgreSQL, MySQL or MariaDB",
                file.path
            );
            return Err(Diagnostic::error(message)
                .fix("give its JSON, its .properties file or its KafkaConnector"));
        }
    };
    let name = options.name_or(&settings.take("name").unwrap_or_default());
    let worker = worker.map(connector_file::read).transpose()?;
    let prefixes = ["topic.prefix", "database.server.name"].map(|key| settings.take(key));
    let mut translation = Translation {
        converters: Converters::take(&mut settings, worker),
        prefix: prefixes.into_iter().flatten().find(|it| !it.is_empty()).unwrap_or_default(),
        delimiter: settings.take("topic.delimiter").unwrap_or(".".into()),
        deletes: [true, settings.flag("tombstones.on.delete").unwrap_or(true)],
        settings,
        is_postgres,
        version,
        captured: None,
        excluded: Vec::new(),
        routes: Vec::new(),
        is_flat: false,
        has_null_rows: false,
        outbox_table: None,
        top: Map::default(),
        source: Map::default(),
        sink: Map::default(),
        tables: TableEntries::default(),
    };
    translation.begin_source();
    translation.begin_sink(options);
    translation.translate_columns();
    translation.translate_overrides();
    translation.translate_transforms();
    translation.end_source();
    translation.end_sink();
    Ok(translation.render(&name))
}

impl Translation {
    fn render(mut self, name: &str) -> String {
        self.settings.drop_unneeded(self.is_postgres);
        let mut text = String::new();
        let refused = self.settings.left();
        if !refused.is_empty() {
            let names = Vec::from_iter(refused.iter().map(|(name, _)| &**name));
            tracing::warn!(
                "waybill has no equivalent for these settings or their values: {}",
                names.join(", ")
            );
            text += "# waybill has no equivalent for these settings of the connector or their values:\n";
            for (name, reason) in &refused {
                text += &format!(
                    "#   {name}{}\n",
                    reason.map_or(String::new(), |it| format!(": {it}"))
                );
            }
            // `TODO` is an unknown key, so the file cannot run until the user has read the list.
            text += "TODO: without those settings this may send what the connector withheld, or \
                     send it in another form; mend it, then remove this line\n";
        }
        let mut root = Map::default();
        root.set("name", name);
        root.nest(
            "source",
            Map::of(if self.is_postgres { "postgres" } else { "mysql" }, self.source),
        );
        self.sink.nest("tables", self.tables.into_map());
        root.nest("sink", Map::of("kafka", self.sink));
        root.append(self.top);
        text + &root.render()
    }

    /// The topic that a table's records have before any transform.
    fn first_topic(&self, table: &str) -> String {
        [&*self.prefix, &table.replacen('.', &self.delimiter, 1)].join(&self.delimiter)
    }

    /// The name that the routers so far give to `topic`.
    fn routed(&self, topic: String) -> String {
        self.routes.iter().fold(topic, |topic, route| route.apply(&topic).unwrap_or(topic))
    }
}
