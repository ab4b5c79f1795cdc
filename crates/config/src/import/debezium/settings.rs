//! A connector's settings that are not yet translated.

use std::collections::BTreeMap;

/// In the name of a hashing setting, the salt follows this.
pub const SALT: &str = ".with.salt.";

/// The prefixes of the settings that change no record, and that waybill has no need of.
const UNNEEDED: &str = "\
    tasks.max publication.autocreate.mode max.batch.size max.queue.size poll.interval.ms \
    exactly.once.support transaction.boundary database.server.id schema.history.internal \
    database.history offset. errors.log. errors.retry. errors.max.retries errors.deadletterqueue. \
    retriable.restart. connect. status.update.interval.ms slot.max.retries slot.retry.delay.ms \
    slot.failover lsn.flush. flush.lsn.source xmin.fetch.interval.ms snapshot.fetch.size \
    snapshot.lock snapshot.delay.ms snapshot.isolation.mode snapshot.tables.order.by.row.count \
    streaming.delay.ms min.row.count.to.stream.results incremental.snapshot. signal. read.only \
    notification. custom.metric.tags query.fetch.size binlog.buffer.size gtid.new.channel.position \
    database.tcpKeepAlive database.allowPublicKeyRetrieval database.serverTimezone \
    database.connectionTimeZone database.query.timeout.ms include.unknown.datatypes \
    schema.refresh.mode topic.cache.size topic.creation.enable config.providers \
    producer.override.acks producer.override.batch.size producer.override.linger.ms \
    producer.override.enable.idempotence producer.override.max.in.flight.requests.per.connection \
    producer.override.buffer.memory producer.override.retries _ comment #";
/// The prefixes of MySQL's settings, which the PostgreSQL connector ignores.
const OF_MYSQL: &str =
    "include.schema.changes include.query database.include.list database.whitelist";
/// Settings with the value at which Debezium does as waybill does.
const SAME: [(&str, &str); 11] = [
    ("slot.drop.on.stop", "false"),
    ("include.schema.changes", "false"),
    ("include.schema.comments", "false"),
    ("include.query", "false"),
    ("hstore.handling.mode", "json"),
    ("bigint.unsigned.handling.mode", "long"),
    ("skip.messages.without.change", "false"),
    ("extended.headers.enabled", "false"),
    ("unavailable.value.placeholder", waybill_format::UNAVAILABLE),
    ("schema.name.adjustment.mode", "none"),
    ("field.name.adjustment.mode", "none"),
];
/// Why some settings have no equivalent, by the prefix of their names.
const REASONS: [(&str, &str); 8] = [
    ("include.schema.changes", "waybill writes no topic of DDL statements"),
    ("include.query", "waybill sends no statements; on MariaDB, turn this off before the switch"),
    ("heartbeat.action.query", "waybill writes to no table, and its slot moves without that"),
    (
        "replica.identity.autoset",
        "waybill alters no table; tables keep the identity that they have",
    ),
    ("producer.override.", "put Kafka's client settings in the sink's `client`"),
    ("topic.creation.", "create those topics yourself, with the settings that they need"),
    ("snapshot.mode", "`waybill snapshot` sends a table again"),
    ("database.ssl.", "give PEM files as `ssl-ca`, `ssl-cert` and `ssl-key` in the URL"),
];

#[derive(Default, Clone)]
pub struct Settings {
    values: BTreeMap<String, String>,
    /// The settings that were taken and then found to have no equivalent, with the reason.
    refused: BTreeMap<String, &'static str>,
}

impl FromIterator<(String, String)> for Settings {
    fn from_iter<T: IntoIterator<Item = (String, String)>>(pairs: T) -> Self {
        let values = pairs.into_iter().map(|(key, value)| (key.trim().into(), value.trim().into()));
        Self { values: values.collect(), refused: BTreeMap::new() }
    }
}

impl Settings {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    pub fn take(&mut self, key: &str) -> Option<String> {
        self.values.remove(key)
    }

    /// Takes the setting only if `convert` can translate its value.
    pub fn convert<T>(&mut self, key: &str, convert: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        convert(self.get(key)?).inspect(|_| _ = self.take(key))
    }

    /// Translates a setting whose value is one of some words.
    pub fn choose<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Option<T> {
        self.convert(key, |value| {
            let found = choices.iter().find(|(theirs, _)| theirs.eq_ignore_ascii_case(value));
            found.map(|(_, ours)| *ours)
        })
    }

    /// Takes a setting whose value is one of `words`, which waybill spells alike.
    pub fn word(&mut self, key: &str, words: &[&'static str]) -> Option<&'static str> {
        self.choose(key, &Vec::from_iter(words.iter().map(|&word| (word, word))))
    }

    pub fn flag(&mut self, key: &str) -> Option<bool> {
        self.choose(key, &[("true", true), ("false", false)])
    }

    /// Takes a list with commas between its items. A missing one is empty.
    pub fn list(&mut self, key: &str) -> Vec<String> {
        let text = self.take(key).unwrap_or_default();
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect()
    }

    /// The first of some names for one setting that is in use. One with no value is taken.
    pub fn name_in_use(&mut self, names: &[&'static str]) -> Option<&'static str> {
        self.values.retain(|key, value| !value.is_empty() || !names.contains(&&**key));
        names.iter().copied().find(|name| self.values.contains_key(*name))
    }

    /// The names that start with `prefix`.
    pub fn names_with(&self, prefix: &str) -> Vec<String> {
        self.values.keys().filter(|key| key.starts_with(prefix)).cloned().collect()
    }

    /// Takes the settings whose names start with `prefix`, and returns them without it.
    pub fn split_off(&mut self, prefix: &str) -> Self {
        let taken = self.values.extract_if(.., |key, _| key.starts_with(prefix));
        taken.map(|(key, value)| (key[prefix.len()..].into(), value)).collect()
    }

    /// Puts back what is left of the result of [`Settings::split_off`].
    pub fn put_back(&mut self, prefix: &str, left: Self) {
        self.values
            .extend(left.values.into_iter().map(|(key, value)| (format!("{prefix}{key}"), value)));
        self.refused
            .extend(left.refused.into_iter().map(|(key, why)| (format!("{prefix}{key}"), why)));
    }

    pub fn refuse(&mut self, key: &str, reason: &'static str) {
        self.take(key);
        self.refused.insert(key.into(), reason);
    }

    pub fn drop_unneeded(&mut self, is_postgres: bool) {
        let ignored = if is_postgres { OF_MYSQL } else { "" };
        let unneeded =
            Vec::from_iter(UNNEEDED.split_whitespace().chain(ignored.split_whitespace()));
        self.values.retain(|key, _| !unneeded.iter().any(|prefix| key.starts_with(prefix)));
        for (key, value) in SAME {
            self.word(key, &[value]);
        }
    }

    /// The name of each setting that has no equivalent, with the reason if one is known. No value is
    /// given, since it may be a secret.
    pub fn left(&self) -> Vec<(String, Option<&'static str>)> {
        let reason =
            |key: &str| REASONS.iter().find(|(prefix, _)| key.starts_with(prefix)).map(|it| it.1);
        let unknown = self.values.keys().map(|key| (key, reason(key)));
        let all = BTreeMap::from_iter(
            unknown.chain(self.refused.iter().map(|(key, why)| (key, Some(*why)))),
        );
        let shown = |key: &str| match key.split_once(SALT) {
            Some((start, _)) => format!("{}{SALT}…", start.escape_debug()),
            None => key.escape_debug().to_string(),
        };
        all.into_iter().map(|(key, reason)| (shown(key), reason)).collect()
    }
}
