//! The connector's formats, topics and operations.

use super::Translation;
use super::converters::Kind;
use super::document::{EVERY_TABLE, Map};
use super::placeholders::has_placeholder;
use crate::import::text::{Options, quoted, without_password};

const TIME_MODES: [&str; 6] = [
    "adaptive",
    "adaptive_time_microseconds",
    "connect",
    "isostring",
    "microseconds",
    "nanoseconds",
];
const SUBJECT_STRATEGIES: [&str; 3] =
    ["TopicNameStrategy", "RecordNameStrategy", "TopicRecordNameStrategy"];

impl Translation {
    pub(super) fn begin_sink(&mut self, options: &Options) {
        let Self { sink, converters, prefix, delimiter, .. } = self;
        sink.extend("brokers", options.brokers.clone());
        if converters.is_guessed {
            sink.note(
                "The connector leaves a converter to its worker, whose settings may differ from this.
                 To take them from there, run `waybill init` with --worker FILE.",
            );
        }
        sink.set(
            "format",
            if converters.value == Kind::Avro { "debezium-avro" } else { "debezium" },
        );
        if converters.value != Kind::Avro {
            sink.set("schemas", (converters.value == Kind::JsonWithSchema).to_string());
        }
        if !prefix.is_empty() {
            sink.set_text("topic_prefix", prefix);
        }
        if delimiter != "." {
            sink.set_text("topic", &[prefix, "{schema}", "{table}"].join(delimiter));
        }
    }

    /// The settings for decimals, times, binary values and intervals, as the keys of a sink.
    pub(super) fn value_modes(&self) -> Map {
        let mut settings = self.settings.clone();
        let mut modes = Map::default();
        let decimals = settings.word("decimal.handling.mode", &["precise", "string", "double"]);
        let is_number =
            self.converters.has_number_decimals && decimals.is_none_or(|it| it == "precise");
        modes.set_if("decimals", if is_number { Some("number") } else { decimals });
        modes.set_if("times", settings.word("time.precision.mode", &TIME_MODES));
        modes.set_if(
            "binary",
            settings.word("binary.handling.mode", &["bytes", "base64", "base64-url-safe", "hex"]),
        );
        modes.set_if("intervals", settings.word("interval.handling.mode", &["numeric", "string"]));
        modes
    }

    pub(super) fn end_sink(&mut self) {
        let modes = self.value_modes();
        for (ours, theirs) in [
            ("decimals", "decimal.handling.mode"),
            ("times", "time.precision.mode"),
            ("binary", "binary.handling.mode"),
            ("intervals", "interval.handling.mode"),
        ] {
            if modes.has(ours) {
                self.settings.take(theirs);
            }
        }
        self.sink.append(modes);
        self.translate_converters();
        self.translate_operations();
        self.translate_own_topics();
        self.translate_producer();
        self.sink.note("Debezium sends no such headers. Remove this line to have them.");
        self.sink.set("transaction_headers", "false");
        self.sink.note(
            "As in Debezium, topics are not compacted or repaired. Remove this to have both.",
        );
        self.sink.set("mirror", "false");
        let tolerances =
            [("all", true), ("none", false), ("fail", false), ("warn", true), ("skip", true)];
        let keys = ["errors.tolerance", "event.processing.failure.handling.mode"];
        if keys.map(|key| self.settings.choose(key, &tolerances)).contains(&Some(true)) {
            self.top.note(
                "The connector skipped a record that it could not send. waybill also reports it.",
            );
            self.top.set("on_bad_record", "dead-letter");
        }
    }

    fn translate_converters(&mut self) {
        let has_only_outbox = self.outbox_table.iter().eq(self.captured.iter().flatten())
            && self.outbox_table.is_some();
        let Self { settings, sink, converters, .. } = self;
        let (key, value) = (converters.key, converters.value);
        if !has_only_outbox {
            if matches!(value, Kind::String | Kind::Bytes) {
                settings.refuse("value.converter", "waybill writes rows as JSON or Avro");
            }
            match key.name() {
                _ if key == value => {}
                Some(name) => sink.set("key_converter", name),
                None => settings.refuse("key.converter", "a key is in Avro only if its value is"),
            }
        }
        let mut options = std::mem::take(&mut converters.of_value);
        if value == Kind::Avro {
            let registry = sink.map("schema_registry");
            let url = options.take("schema.registry.url").unwrap_or("http://localhost:8081".into());
            registry
                .set_text("url", &if has_placeholder(&url) { url } else { without_password(&url) });
            options.word("basic.auth.credentials.source", &["USER_INFO"]);
            if let Some(login) = options
                .take("basic.auth.user.info")
                .or(options.take("schema.registry.basic.auth.user.info"))
            {
                let written = login.split_once(':').filter(|_| !has_placeholder(&login));
                registry.set(
                    "username",
                    written.map_or(r#""${REGISTRY_USER}""#.into(), |(user, _)| quoted(user)),
                );
                registry.set("password", r#""${REGISTRY_PASSWORD}""#);
            }
            registry.set_if(
                "auto_register",
                options.flag("auto.register.schemas").map(|it| it.to_string()),
            );
            let strategy = |class: &str| {
                SUBJECT_STRATEGIES.into_iter().find(|it| class.rsplit('.').next() == Some(it))
            };
            registry.set(
                "subjects",
                options.convert("value.subject.name.strategy", strategy).unwrap_or("topic"),
            );
            for key in ["schema.name.adjustment.mode", "field.name.adjustment.mode"] {
                settings.word(key, &["avro"]);
            }
            settings.word("sanitize.field.names", &["true"]);
        } else if ![key, value].contains(&Kind::JsonWithSchema) {
            // No record has a schema's name in it.
            settings.take("schema.name.adjustment.mode");
        }
        settings.put_back("value.converter.", options);
    }

    fn translate_operations(&mut self) {
        let known = |text: &str| {
            let codes =
                Vec::from_iter(text.split(',').map(|code| code.trim().to_ascii_lowercase()));
            codes
                .iter()
                .all(|code| ["c", "u", "d", "t", "none"].contains(&&**code))
                .then_some(codes)
        };
        let codes = self.settings.convert("skipped.operations", known).unwrap_or(vec!["t".into()]);
        let is_skipped = |code: &str| codes.iter().any(|it| it == code);
        for (_, name) in [("c", "insert"), ("u", "update"), ("d", "delete")]
            .into_iter()
            .filter(|it| is_skipped(it.0))
        {
            self.tables.entry(EVERY_TABLE).extend("skip", [name.into()]);
        }
        if !is_skipped("t") && !self.is_flat {
            self.sink.set("truncate", "record");
        }
        let deletes = match self.deletes {
            [true, _] if self.has_null_rows => "null-row",
            [true, true] => "both",
            [true, false] => "record",
            [false, true] => "tombstone",
            [false, false] => "none",
        };
        if self.is_flat || deletes != "both" {
            self.sink.set("deletes", deletes);
        }
    }

    fn translate_own_topics(&mut self) {
        let settings = &mut self.settings;
        let interval = settings.convert("heartbeat.interval.ms", |text| text.parse::<u32>().ok());
        let prefixes =
            ["topic.heartbeat.prefix", "heartbeat.topics.prefix"].map(|key| settings.take(key));
        let prefix = prefixes.into_iter().flatten().next().unwrap_or("__debezium-heartbeat".into());
        let heartbeats = settings
            .take("topic.heartbeat.name")
            .unwrap_or([prefix, self.prefix.clone()].join(&self.delimiter));
        let suffix = settings.take("topic.transaction").unwrap_or("transaction".into());
        let has_transactions = settings.flag("provide.transaction.metadata") == Some(true);
        if let Some(millis @ 1..) = interval {
            self.sink.set("heartbeat", format!("{millis}ms"));
            let topic = self.routed(heartbeats);
            self.sink.set_text("heartbeat_topic", &topic);
        }
        if has_transactions {
            let topic = self.routed([self.prefix.clone(), suffix].join(&self.delimiter));
            self.sink.set_text("transaction_topic", &topic);
        }
    }

    fn translate_producer(&mut self) {
        let Self { settings, sink, .. } = self;
        for name in ["compression.type", "max.request.size"] {
            if let Some(value) = settings.take(&format!("producer.override.{name}")) {
                sink.map("client").set_text(name, &value);
            }
        }
        let mut defaults = settings.split_off("topic.creation.default.");
        if let Some(count) = defaults.take("partitions").filter(|count| count != "-1") {
            sink.set_text("partitions", &count);
        }
        if defaults.take("replication.factor").is_some_and(|factor| factor != "-1") {
            sink.note(
                "New topics get the brokers' default.replication.factor, and not the connector's.",
            );
        }
        for name in defaults.names_with("") {
            sink.map("topic_config").set_text(&name, &defaults.take(&name).unwrap_or_default());
        }
    }
}
