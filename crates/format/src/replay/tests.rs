//! Reads back what the real encoder writes, in every format.

use std::sync::{Arc, Mutex};

use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value as Json, json};
use waybill_core::{
    Change, Column, Encoder, Header, LogFile, MessageRef, OldRow, Op, Origin, Record, Registry,
    SnapshotMark, Superseded, Table, Transaction, Type, Value, Values,
};

use super::*;
use crate::avro::AvroToJson;
use crate::headers::JournalField;
use crate::{DebeziumOptions, OnTruncate, RecordEncoder};

const READ: Op = Op::Read(SnapshotMark::Within);
const NOW: i64 = 1_700_000_000_000_001;
const OLD: [Value<'static>; 3] = [Value::Int(1), Value::Text("old"), Value::Decimal("1.50")];
const NEW: [Value<'static>; 3] = [Value::Int(1), Value::Text("new"), Value::Null];

#[derive(Default)]
struct MemoryRegistry(Mutex<Vec<String>>);

impl Registry for MemoryRegistry {
    fn id_of(&self, _: &str, schema: &str) -> Result<u32> {
        let mut schemas = self.0.lock().unwrap();
        if !schemas.iter().any(|known| known == schema) {
            schemas.push(schema.into());
        }
        Ok(schemas.iter().position(|known| known == schema).unwrap() as u32)
    }

    fn check(&self, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    fn schema(&self, id: u32) -> Result<Option<String>> {
        Ok(self.0.lock().unwrap().get(id as usize).cloned())
    }
}

/// Every format that has a codec: Avro both with a registry and with schema headers.
fn configs() -> Vec<EncodingConfig> {
    let options = DebeziumOptions::default();
    let formats = [
        (Format::Json, false),
        (Format::IbmJson, false),
        (Format::Debezium(options), false),
        (Format::Debezium(DebeziumOptions { schemas: true, ..options }), false),
        (Format::Avro, false),
        (Format::Avro, true),
        (Format::DebeziumAvro(options), false),
        (Format::DebeziumAvro(options), true),
    ];
    let config = |(format, has_registry): (Format, bool)| {
        let mut config =
            EncodingConfig { format, truncate: OnTruncate::Record, ..EncodingConfig::new("shop") };
        config.kcop.prefix = "x.".into();
        config.kcop.schema_headers = format.is_avro() && !has_registry;
        if has_registry {
            config.registration.registry = Some(Arc::new(MemoryRegistry::default()));
        }
        config
    };
    formats.map(config).into()
}

fn table(product: &'static str, key: &[usize]) -> Arc<Table> {
    let column = |(name, ty): (&str, Type)| Column {
        name: name.into(),
        ty,
        nullable: name != "id",
        computed_default: false,
        max_length: None,
        declared_type: None,
    };
    let decimal = Type::Decimal { precision: Some(8), scale: Some(2) };
    Arc::new(Table {
        id: 1,
        origin: Arc::new(Origin { product, ..Origin::default() }),
        schema: "public".into(),
        name: "orders".into(),
        columns: [("id", Type::Int64), ("a note", Type::Text), ("payload", decimal)]
            .map(column)
            .into(),
        key: key.into(),
        old_row: OldRow::Whole,
        holds_records: false,
        former_names: Vec::new(),
    })
}

fn transaction(table: &Table, time: i64, log_position: u64) -> Transaction {
    let log_file = (table.origin.product == "mysql").then(|| LogFile {
        name: format!("binlog.{time}").into(),
        server_id: 3,
        thread: None,
    });
    Transaction { time, log_position, log_file, number: 9, ..Transaction::default() }
}

/// Encodes one change. `old` and `new` are used only if `op` has such an image.
fn encode(
    config: &EncodingConfig,
    table: &Arc<Table>,
    op: Op,
    [old, new]: [[Value<'_>; 3]; 2],
) -> MessageBuffer {
    let mut values = Values::default();
    let mut row = |cells: [Value<'_>; 3]| {
        cells.into_iter().for_each(|cell| values.push(cell));
        values.end_row()
    };
    let header = |key: &str| Header { key: key.into(), value: Some(b"v"[..].into()) };
    let change = Change {
        table: table.clone(),
        transaction: transaction(table, 5_000, 7).into(),
        op,
        ordinal: 1,
        log_position: 7,
        log_row: 0,
        before: matches!(op, Op::Update | Op::Delete).then(|| row(old)),
        after: (!matches!(op, Op::Delete | Op::Truncate)).then(|| row(new)),
        superseded: Superseded::default(),
        headers: ["trace", "x.a note", "__debezium.oldkey"].map(header).into(),
        location: None,
    };
    let mut buffer = MessageBuffer::default();
    let mut encoder = RecordEncoder::new(config.clone(), &[]);
    encoder.encode(&Record::Change(change), &values, 0, &mut buffer).unwrap();
    buffer
}

fn with_record<T>(message: MessageRef<'_>, call: impl FnOnce(&StoredRecord<'_>) -> T) -> T {
    let MessageRef { topic, key, value, .. } = message;
    let headers = Vec::from_iter(message.headers());
    call(&StoredRecord { topic, partition: Some(4), key, value, headers: &headers })
}

fn read(config: &EncodingConfig, buffer: &MessageBuffer) -> Vec<Images<'static>> {
    let mut codec = config.codec();
    let mut read = |record: &StoredRecord<'_>| {
        let Images { key, after, before, is_before_unknown, is_truncate, unchanged } =
            codec.read(record).unwrap();
        let [key, after, before] = [key, after, before].map(|part| Some(part?.into_owned().into()));
        Images { key, after, before, is_before_unknown, is_truncate, unchanged }
    };
    buffer.messages().map(|message| with_record(message, &mut read)).collect()
}

fn delete(
    config: &EncodingConfig,
    table: &Table,
    last: &MessageBuffer,
    withheld: &[&str],
) -> MessageBuffer {
    let deletion = Deletion {
        output: 2,
        cause: "truncate",
        transaction: &transaction(table, NOW, 1 << 32 | 800),
        origin: Some("shop"),
        is_withheld: &|name| withheld.contains(&name),
    };
    let mut buffer = MessageBuffer::default();
    with_record(last.messages().next().unwrap(), |last| {
        config.codec().write_delete(last, &deletion, &mut buffer).unwrap();
    });
    buffer
}

/// The first message's value as JSON, with no schema.
fn envelope(config: &EncodingConfig, buffer: &MessageBuffer) -> Json {
    with_record(buffer.messages().next().unwrap(), |record| {
        let mut avro = AvroToJson::new(config.registration.registry.clone());
        let [_, json] = avro.convert([None, record.value], record.headers).unwrap();
        let json: Json = serde_json::from_slice(json.as_deref().or(record.value).unwrap()).unwrap();
        json.get("payload").unwrap_or(&json).clone()
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(32))]

    #[test]
    fn a_row_reads_back_alike_and_its_delete_has_its_key(
        id: i64,
        note in proptest::option::of(r#"(?s).{0,9}(\},"payload":)?"#),
    ) {
        let table = table("postgresql", &[0]);
        let note = note.as_deref().map_or(Value::Null, Value::Text);
        let rows = [[Value::Int(id), OLD[1], Value::Null], [Value::Int(id), note, OLD[2]]];
        for config in configs() {
            let written =
                [READ, Op::Insert, Op::Update].map(|op| encode(&config, &table, op, rows));
            let expected = read(&config, &written[0]);
            let Images { key, after, .. } = &expected[0];
            let parse =
                |json: Option<&[u8]>| serde_json::from_slice::<Json>(json.unwrap()).unwrap();
            prop_assert_eq!(parse(key.as_deref()), json!({ "id": id }));
            prop_assert_eq!(&parse(after.as_deref())["id"], id);

            let real_delete = read(&config, &encode(&config, &table, Op::Delete, rows));
            prop_assert_eq!(&real_delete[0], &Images { key: key.clone(), ..Images::default() });
            for last in &written {
                prop_assert_eq!(&read(&config, last), &expected);
                let deleted = delete(&config, &table, last, &[]);
                prop_assert_eq!(&read(&config, &deleted), &real_delete);
                let key = last.messages().next().unwrap().key;
                prop_assert!(deleted.messages().all(|message| message.key == key));
            }
        }
    }

    #[test]
    fn damaged_values_are_no_error(damage in vec((any::<usize>(), any::<u8>()), 1..4), cut: bool) {
        let table = table("postgresql", &[0]);
        for config in configs() {
            let whole = encode(&config, &table, Op::Update, [OLD, NEW]);
            let mut message = whole.messages().next().unwrap();
            let mut value = message.value.unwrap().to_vec();
            let length = value.len();
            for &(at, byte) in &damage {
                value[length - 1 - at % length.min(500)] = byte;
            }
            value.truncate(if cut { damage[0].0 % length } else { length });
            message.value = Some(&value);
            let mut damaged = MessageBuffer::default();
            damaged.push(&message);
            prop_assert!(read(&config, &damaged)[0].key.is_some());
            let deleted = delete(&config, &table, &damaged, &[]);
            prop_assert_eq!(deleted.messages().last().unwrap().value, None);
        }
    }

    #[test]
    fn a_strangers_value_matches_no_row(key: Vec<u8>, value: Vec<u8>) {
        let value = [b"\xff", &value[..]].concat();
        let key = Some(&key[..]);
        let record =
            StoredRecord { topic: "t", partition: None, key, value: Some(&value), headers: &[] };
        for config in configs() {
            let after = config.codec().read(&record).unwrap().after.unwrap();
            prop_assert_eq!(Some(after), Images::foreign(None, &value).after);
        }
    }
}

#[test]
fn a_delete_envelope_is_the_encoders_own_at_the_present_position() {
    for config in configs().iter().filter(|config| config.format.debezium().is_some()) {
        for product in ["postgresql", "mysql"] {
            let table = table(product, &[0]);
            let mut expected = envelope(config, &encode(config, &table, Op::Delete, [OLD, NEW]));
            for (name, time) in [("ts_ms", NOW / 1000), ("ts_us", NOW), ("ts_ns", NOW * 1000)] {
                expected[name] = time.into();
                expected["source"][name] = time.into();
            }
            let source = &mut expected["source"];
            if product == "mysql" {
                source["file"] = format!("binlog.{NOW}").into();
                source["pos"] = 800.into();
            } else {
                source["lsn"] = 4_294_968_096u64.into();
                source["sequence"] = r#"[null,"4294968096"]"#.into();
            }
            let last = encode(config, &table, READ, [NEW, OLD]);
            assert_eq!(envelope(config, &delete(config, &table, &last, &[])), expected);

            let withheld = ["a note", "a_note"];
            expected["before"] = Json::Null;
            assert_eq!(envelope(config, &delete(config, &table, &last, &withheld)), expected);
            let with_null = encode(config, &table, READ, [OLD, NEW]);
            let deleted = delete(config, &table, &with_null, &["payload"]);
            assert_eq!(envelope(config, &deleted)["before"]["id"], 1);
        }
    }
}

#[test]
fn a_delete_keeps_only_the_headers_that_still_hold() {
    let mut config = configs().remove(0);
    config.kcop.journal_fields =
        vec![("ENTTYP", JournalField::EntryType), ("TIMSTAMP", JournalField::LocalTime)];
    let table = table("postgresql", &[0]);
    let last = encode(&config, &table, Op::Update, [OLD, NEW]);
    let deleted = delete(&config, &table, &last, &["a note"]);
    let [message] = Vec::from_iter(deleted.messages())[..] else { panic!("not one message") };
    assert_eq!(
        (message.output, message.partition, message.timestamp_millis, message.value),
        (2, Some(4), NOW / 1000, None)
    );
    let headers =
        message.headers().map(|(name, value)| (name, str::from_utf8(value.unwrap()).unwrap()));
    assert_eq!(
        Vec::from_iter(headers),
        [
            ("trace", "v"),
            ("x.A_ENTTYP", "DL"),
            ("x.A_TIMSTAMP", "2023-11-14 22:13:20.000001000000"),
            ("waybill.repair", "truncate"),
            ("waybill.origin", "shop"),
        ]
    );
}

#[test]
fn records_with_no_key_give_their_old_row_or_say_that_they_cannot() {
    let table = table("postgresql", &[]);
    for config in configs() {
        let images = |op, rows| read(&config, &encode(&config, &table, op, rows)).remove(0);
        let inserted = images(Op::Insert, [NEW, OLD]);
        assert_eq!(inserted, Images { after: inserted.after.clone(), ..Images::default() });
        let is_known = !matches!(config.format, Format::IbmJson | Format::Avro);
        for op in [Op::Update, Op::Delete] {
            let changed = images(op, [OLD, NEW]);
            assert_eq!(changed.before, if is_known { inserted.after.clone() } else { None });
            assert_eq!(changed.is_before_unknown, !is_known);
            assert_eq!(changed.after.is_some(), op == Op::Update);
        }
        let truncated = images(Op::Truncate, [OLD, NEW]);
        assert_eq!(truncated, Images { is_truncate: true, ..Images::default() });
    }
}

#[test]
fn unchanged_columns_are_spelt_as_in_the_row() {
    let table = table("postgresql", &[0]);
    for config in configs() {
        let rows = [OLD, [Value::Int(1), Value::Unchanged, Value::Null]];
        let images = read(&config, &encode(&config, &table, Op::Update, rows));
        assert_eq!(
            images[0].unchanged,
            [if config.format.is_avro() { "a_note" } else { "a note" }]
        );
    }
}
