//! The connector's database, its tables and its snapshot.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use waybill_core::glob;

use super::Translation;
use super::expressions::{patterns, table_patterns};
use super::placeholders::escape_around;

const SNAPSHOT_MODES: [(&str, &str); 9] = [
    ("initial", "initial"),
    ("exported", "initial"),
    ("when_needed", "initial"),
    ("never", "never"),
    ("no_data", "never"),
    ("schema_only", "never"),
    ("recovery", "never"),
    ("schema_only_recovery", "never"),
    ("initial_only", "only"),
];
const UNTRANSLATABLE: &str = "write these names as patterns with `*`";

impl Translation {
    pub(super) fn begin_source(&mut self) {
        self.translate_url();
        self.translate_selection();
    }

    pub(super) fn end_source(&mut self) {
        let Self { settings, source, .. } = self;
        if let Some(tables) = &self.captured {
            source.note("Debezium ignores letter case here, and waybill does not.");
            source.extend("tables", tables.clone());
        }
        if !self.excluded.is_empty() {
            source.extend("exclude_tables", self.excluded.clone());
        }
        source.set_if("snapshot", settings.choose("snapshot.mode", &SNAPSHOT_MODES));
        let threads =
            |text: &str| text.parse::<u8>().ok().map(|count| count.clamp(1, 64).to_string());
        source.set_if("snapshot_threads", settings.convert("snapshot.max.threads", threads));
        if !self.is_postgres {
            return;
        }
        source.note(
            "Like Debezium, send a placeholder for a large value that an update did not change.
             Remove this line, and waybill fetches the value from the table.",
        );
        source.set("large_values", "omit");
        if settings.take("plugin.name").is_none_or(|plugin| plugin != "pgoutput") {
            source.note(
                "The connector's plugin is not pgoutput, so its slot must be copied before it can
                 be adopted. The manual's page on Debezium says how.",
            );
        }
        source.note("To go on where the connector stopped, run `waybill adopt`. To start afresh, remove these two.");
        for (key, theirs, default) in [
            ("slot", "slot.name", "debezium"),
            ("publication", "publication.name", "dbz_publication"),
        ] {
            source.set_text(key, settings.take(theirs).as_deref().unwrap_or(default));
        }
    }

    fn translate_url(&mut self) {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
        const ESCAPED_IN_QUERY: &AsciiSet = &ESCAPED.remove(b'/');
        let Self { settings, source, .. } = self;
        let (scheme, variable, options): (_, _, &[_]) = if self.is_postgres {
            ("postgres", "PGPASSWORD", &["sslmode", "sslrootcert", "sslcert", "sslkey"])
        } else {
            ("mysql", "MYSQL_PWD", &["ssl.mode"])
        };
        let mut take = |name: &str, set| {
            let value = settings.take(&format!("database.{name}"))?;
            Some(escape_around(&value, |text| utf8_percent_encode(text, set).to_string()))
        };
        let [user, database] =
            ["user", "dbname"].map(|name| take(name, ESCAPED).unwrap_or_default());
        let options = Vec::from_iter(options.iter().filter_map(|name| {
            Some(format!("{}={}", name.replace('.', "-"), take(name, ESCAPED_IN_QUERY)?))
        }));
        let host = settings.take("database.hostname").unwrap_or("localhost".into());
        let port =
            settings.take("database.port").map(|port| format!(":{port}")).unwrap_or_default();
        // The MySQL connector reads every database, so a name in the URL would narrow it.
        let database = if self.is_postgres { database } else { String::new() };
        let url = format!("{scheme}://{user}@{host}{port}/{database}?{}", options.join("&"));
        source.set_text("url", url.trim_end_matches('?'));
        let password = settings.take("database.password").unwrap_or_default();
        if !source.set_password("password", &password) {
            source.note(&format!("The password is not copied: set {variable}, or add `password`."));
        }
    }

    fn translate_selection(&mut self) {
        let schema_lists = if self.is_postgres {
            [
                ["schema.include.list", "schema.whitelist"],
                ["schema.exclude.list", "schema.blacklist"],
            ]
        } else {
            [
                ["database.include.list", "database.whitelist"],
                ["database.exclude.list", "database.blacklist"],
            ]
        };
        let settings = &mut self.settings;
        let mut list = |names: [&'static str; 2], translate: fn(&str) -> Option<Vec<String>>| {
            let key = settings.name_in_use(&names)?;
            let translated = settings.convert(key, translate);
            if translated.is_none() {
                settings.refuse(key, UNTRANSLATABLE);
            }
            Some((key, translated?))
        };
        let [schemas, excluded_schemas] = schema_lists.map(|names| list(names, patterns));
        let tables = list(["table.include.list", "table.whitelist"], table_patterns);
        let excluded = list(["table.exclude.list", "table.blacklist"], table_patterns);
        let all_in = |(_, schemas): (_, Vec<String>)| {
            Vec::from_iter(schemas.into_iter().map(|it| it + ".*"))
        };
        self.excluded = [excluded.map(|(_, tables)| tables), excluded_schemas.map(all_in)]
            .into_iter()
            .flatten()
            .flatten()
            .collect();
        self.captured = match (tables, schemas) {
            (Some((_, tables)), Some((key, schemas))) => {
                let both =
                    tables.iter().map(|table| within(table, &schemas)).collect::<Option<Vec<_>>>();
                if both.is_none() {
                    settings.refuse(key, "name each table's schema in `tables`");
                }
                Some(both.map_or(tables, |both| both.concat()))
            }
            (Some((_, tables)), None) => Some(tables),
            (None, schemas) => schemas.map(all_in),
        };
    }
}

/// The patterns of the tables that match `table`, and are in one of `schemas`. `None` if patterns
/// cannot say that.
fn within(table: &str, schemas: &[String]) -> Option<Vec<String>> {
    let (own, name) = table.split_once('.').unwrap_or(("*", "*"));
    let own_folded = own.to_lowercase();
    if schemas.iter().any(|schema| glob(&schema.to_lowercase(), &own_folded)) {
        return Some(vec![table.into()]);
    } else if !own.contains('*') {
        return Some(Vec::new());
    }
    let narrowed = schemas.iter().filter(|schema| glob(&own_folded, &schema.to_lowercase()));
    let is_exact = own == "*" || schemas.iter().all(|schema| !schema.contains('*'));
    is_exact.then(|| narrowed.map(|schema| format!("{schema}.{name}")).collect())
}
