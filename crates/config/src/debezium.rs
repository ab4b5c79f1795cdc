//! The keys of Debezium's formats.

use std::time::Duration;

use waybill_core::Diagnostic;
use waybill_format::{
    Binary, Converter, DebeziumOptions, Decimals, Deletes, EncodingConfig, Heartbeat, Intervals,
    Times,
};

use crate::key::{Defaulted, Key, key, keys};
use crate::reader::{Reader, Section};
use crate::types::{self, Boolean, Choice, TimeSpan};

pub const CONVERTERS: Choice<Converter> = Choice(&[
    ("string", Converter::String),
    ("json", Converter::Json),
    ("json-with-schema", Converter::JsonWithSchema),
]);
const DECIMAL_MODES: Choice<Decimals> = Choice(&[
    ("precise", Decimals::Precise),
    ("string", Decimals::String),
    ("double", Decimals::Double),
    ("number", Decimals::Number),
]);
const TIME_MODES: Choice<Times> = Choice(&[
    ("adaptive", Times::Adaptive),
    ("adaptive_time_microseconds", Times::AdaptiveTimeMicroseconds),
    ("connect", Times::Connect),
    ("isostring", Times::IsoString),
    ("microseconds", Times::Microseconds),
    ("nanoseconds", Times::Nanoseconds),
]);
const BINARY_MODES: Choice<Binary> = Choice(&[
    ("bytes", Binary::Bytes),
    ("base64", Binary::Base64),
    ("base64-url-safe", Binary::Base64UrlSafe),
    ("hex", Binary::Hex),
]);
const INTERVAL_MODES: Choice<Intervals> =
    Choice(&[("numeric", Intervals::Numeric), ("string", Intervals::String)]);
const DELETE_MODES: Choice<Deletes> = Choice(&[
    ("both", Deletes::Both),
    ("record", Deletes::Record),
    ("tombstone", Deletes::Tombstone),
    ("null-row", Deletes::NullRow),
    ("none", Deletes::None),
]);

keys! {
    pub KEYS: "Debezium formats", "debezium-format.md", and VALUE_KEYS;
    /// Whether `format: debezium` puts Kafka Connect's schema beside each key and value.
    pub SCHEMAS: Defaulted<bool> = key("schemas", &Boolean).default("false");
    /// The converter of keys, if it is not that of values.
    KEY_CONVERTER: Key<Converter> = key("key_converter", &CONVERTERS);
    /// Whether the value is the row itself, with no envelope, as after `ExtractNewRecordState`.
    FLATTEN: Defaulted<bool> = key("flatten", &Boolean).default("false");
    /// What a delete sends: its `record`, a `tombstone`, `both`, `none`, or with `flatten` a
    /// `null-row`. The default is `both`; or `tombstone` with `flatten`.
    DELETES: Key<Deletes> = key("deletes", &DELETE_MODES);
    /// How often a heartbeat is sent. By default none is.
    pub HEARTBEAT: Key<Duration> = key("heartbeat", &TimeSpan);
    /// The topic of the heartbeats. The default is `__debezium-heartbeat.<topic_prefix>`.
    HEARTBEAT_TOPIC: Key<String> = key("heartbeat_topic", &types::TOPIC);
    /// A topic for a record at the start and the end of each transaction. It also fills each
    /// envelope's `transaction`.
    pub TRANSACTION_TOPIC: Key<String> = key("transaction_topic", &types::TOPIC);
}

keys! {
    pub VALUE_KEYS: "Debezium values", "debezium-format.md";
    /// How decimals are written, as by `decimal.handling.mode`. `number` is `precise` with the JSON
    /// converter's `decimal.format=NUMERIC`.
    DECIMALS: Defaulted<Decimals> = key("decimals", &DECIMAL_MODES).default("precise");
    /// How dates, times and timestamps with no zone are written, as by `time.precision.mode`.
    TIMES: Defaulted<Times> = key("times", &TIME_MODES).default("adaptive");
    /// How binary values are written, as by `binary.handling.mode`.
    BINARY: Defaulted<Binary> = key("binary", &BINARY_MODES).default("bytes");
    /// How intervals are written, as by `interval.handling.mode`.
    INTERVALS: Defaulted<Intervals> = key("intervals", &INTERVAL_MODES).default("numeric");
}

/// Reads the keys of [`VALUE_KEYS`].
pub fn value_options(reader: &mut Reader<'_>, section: &Section) -> DebeziumOptions {
    DebeziumOptions {
        decimals: reader.value(section, DECIMALS),
        times: reader.value(section, TIMES),
        binary: reader.value(section, BINARY),
        intervals: reader.value(section, INTERVALS),
        ..DebeziumOptions::default()
    }
}

pub fn options(reader: &mut Reader<'_>, section: &Section) -> DebeziumOptions {
    let is_flat = reader.value(section, FLATTEN);
    let usual = if is_flat { Deletes::Tombstone } else { Deletes::Both };
    let deletes = reader.get(section, DELETES).unwrap_or(usual);
    if deletes == Deletes::NullRow && !is_flat {
        reader.refuse(section, &[DELETES.name()], |_| {
            Diagnostic::error("an envelope cannot be a null row").fix("set `flatten: true`")
        });
    }
    DebeziumOptions {
        schemas: reader.value(section, SCHEMAS),
        keys: reader.get(section, KEY_CONVERTER),
        is_flat,
        deletes,
        ..value_options(reader, section)
    }
}

/// The options as Confluent's Avro converter takes them: it has no `schemas`, writes a null row as
/// a tombstone, and has only one form of exact decimal.
pub fn for_avro(options: DebeziumOptions) -> DebeziumOptions {
    let DebeziumOptions { deletes, decimals, .. } = options;
    DebeziumOptions {
        schemas: false,
        deletes: if deletes == Deletes::NullRow { Deletes::Tombstone } else { deletes },
        decimals: if decimals == Decimals::Number { Decimals::Precise } else { decimals },
        ..options
    }
}

/// Reads the keys of the heartbeat and transaction topics. Call it once the naming is read.
pub fn read_own_topics(reader: &mut Reader<'_>, section: &Section, config: &mut EncodingConfig) {
    let topic = reader.get(section, HEARTBEAT_TOPIC);
    if topic.is_some() && !section.has(HEARTBEAT) {
        reader.diagnostics.extend(section.missing(HEARTBEAT, "10s"));
    }
    let topic = topic.unwrap_or_else(|| format!("__debezium-heartbeat.{}", config.server_name()));
    let interval = reader.get(section, HEARTBEAT).filter(|interval| !interval.is_zero());
    config.heartbeat = interval.map(|interval| Heartbeat { interval, topic });
    config.transaction_topic = reader.get(section, TRANSACTION_TOPIC);
}
