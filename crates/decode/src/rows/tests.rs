//! Rows through the encoder and back.

use std::sync::Arc;

use proptest::prelude::*;
use waybill_core::calendar::MICROS_PER_DAY;
use waybill_core::{
    Batch, Change, Column, Descriptions, Encoder, Entry, Header, Interval, MessageBuffer, OldRow,
    Op, Record, Table, Type, Value, Values,
};
use waybill_format::shape::ShapeStore;
use waybill_format::{DebeziumOptions, EncodingConfig, Format, RecordEncoder, Times};

use super::{RowContext, RowDecoder};

fn decode(decoder: &mut RowDecoder, messages: &MessageBuffer) -> Batch {
    let mut batch = Batch::default();
    for (order, message) in (1..).zip(messages.messages()) {
        let mut buffer = MessageBuffer::default();
        buffer.push(&message);
        let context = RowContext {
            transaction: Arc::default(),
            offset: 0,
            order: Some(order),
            is_catch_up: false,
        };
        decoder.decode(buffer, context, &mut batch).unwrap();
    }
    decoder.end_transaction(&mut batch).unwrap();
    batch
}

/// Encodes a change of key from `old` to `new`, and returns a decoder for it.
fn encode(
    format: Format,
    types: &[Type],
    [old, new]: [&[Value<'_>]; 2],
) -> (MessageBuffer, RowDecoder) {
    let column = |(index, ty): (usize, &Type)| Column::new(format!("c {index}"), ty.clone());
    let table = Arc::new(Table {
        id: 1,
        origin: Arc::default(),
        schema: "s".into(),
        name: "t".into(),
        columns: types.iter().enumerate().map(column).collect(),
        key: vec![0],
        old_row: OldRow::Whole,
        holds_records: false,
        former_names: Vec::new(),
    });
    let descriptions = Descriptions::default();
    let shapes = Some(ShapeStore { descriptions: descriptions.clone(), sink: 0 });
    let mut config = EncodingConfig { format, shapes, ..EncodingConfig::new("p") };
    config.kcop.schema_headers = format.is_avro();
    let mut values = Values::default();
    let [before, after] = [old, new].map(|row| {
        row.iter().for_each(|&value| values.push(value));
        Some(values.end_row())
    });
    let change = Record::Change(Change {
        table,
        transaction: Arc::default(),
        op: Op::Update,
        ordinal: 1,
        log_position: 0,
        log_row: 0,
        before,
        after,
        superseded: <_>::default(),
        headers: Vec::new(),
        location: None,
    });
    let mut buffer = MessageBuffer::default();
    RecordEncoder::new(config, &[]).encode(&change, &values, 0, &mut buffer).unwrap();
    let mut decoder = RowDecoder::new(None);
    for (name, value) in descriptions.after(0) {
        decoder.describe(&name, &value).unwrap();
    }
    (buffer, decoder)
}

fn formats() -> impl Strategy<Value = Format> {
    let debezium = (any::<[bool; 2]>(), prop_oneof![Just(Times::Adaptive), Just(Times::IsoString)])
        .prop_map(|([schemas, is_flat], times)| DebeziumOptions {
            schemas,
            is_flat,
            times,
            ..<_>::default()
        });
    let others = vec![
        Format::Json,
        Format::IbmJson,
        Format::JsonAudit,
        Format::Avro,
        Format::AvroAudit,
        Format::AvroAuditRows,
        Format::DebeziumAvro(<_>::default()),
    ];
    prop_oneof![debezium.prop_map(Format::Debezium), proptest::sample::select(others)]
}

proptest! {
    #[test]
    fn a_change_of_key_comes_back_as_one_update_with_the_same_values(
        format in formats(),
        (text, bytes, float) in (".{0,5}", any::<[u8; 3]>(), any::<f64>()),
        (fixed, free) in (r"-?[1-9][0-9]{0,45}\.[0-9]{2}", r"(0|-?[1-9][0-9]{0,45})(\.[0-9]{1,45})?"),
        (days, micros, offset) in (-2_000_000..90_000_000, 0..MICROS_PER_DAY, -50_000..50_000),
        (months, length) in (any::<i16>(), any::<i32>()),
    ) {
        let interval = Interval { months: months.into(), days, micros: length.into() };
        let (types, new): (Vec<_>, Vec<_>) = [
            (Type::Int64, Value::Int(2)),
            (Type::Text, Value::Text(&text)),
            (Type::Bytes, Value::Bytes(&bytes)),
            (Type::Float64, Value::Float64(float)),
            (Type::Decimal { precision: Some(50), scale: Some(2) }, Value::Decimal(&fixed)),
            (Type::Decimal { precision: None, scale: None }, Value::Decimal(&free)),
            (Type::Date, Value::Date(days)),
            (Type::Time { precision: 6 }, Value::Time(micros)),
            (Type::TimeTz, Value::TimeTz { micros, offset }),
            (Type::Timestamp { precision: 6 }, Value::Timestamp { days, micros }),
            (Type::TimestampTz { precision: 6 }, Value::Timestamp { days, micros }),
            (Type::Interval, Value::Interval(interval)),
            (Type::Bool, Value::Null),
        ].into_iter().unzip();
        let old = [&[Value::Int(1)], &new[1..]].concat();
        let (messages, mut decoder) = encode(format, &types, [&old, &new]);
        let batch = decode(&mut decoder, &messages);
        let [Entry::Record(Record::Change(change))] = &batch.entries[..] else { panic!("not one change") };
        prop_assert_eq!(change.op, Op::Update);
        prop_assert_eq!(batch.values.row(change.before.unwrap()).get(0), Value::Int(1));
        let after = batch.values.row(change.after.unwrap());
        prop_assert_eq!(Vec::from_iter((0..new.len()).map(|index| after.get(index))), new);
    }

    #[test]
    fn a_damaged_record_is_a_change_or_a_bad_record(
        format in formats(),
        edits in proptest::collection::vec((any::<proptest::sample::Index>(), "[-0-9eE.:TP\\[\\]{}\"é]"), 1..4),
    ) {
        let types = [Type::Int64, Type::Interval, Type::Timestamp { precision: 3 }, Type::TimeTz];
        let row = |id| [
            Value::Int(id),
            Value::Interval(Interval { months: 14, days: 3, micros: -5 }),
            Value::Timestamp { days: 9, micros: 1000 },
            Value::TimeTz { micros: 1, offset: 3600 },
        ];
        let (messages, mut decoder) = encode(format, &types, [&row(1), &row(2)]);
        let last = messages.messages().last().unwrap();
        let mut value = last.value.unwrap().to_vec();
        for (at, text) in edits {
            let at = at.index(value.len());
            value.splice(at..=at, text.into_bytes());
        }
        let mut damaged = MessageBuffer::default();
        let mut last = last;
        last.value = Some(&value);
        damaged.push(&last);
        prop_assert_eq!(decode(&mut decoder, &damaged).entries.len(), 1);
    }
}

#[test]
fn a_stored_shape_is_still_read() {
    let shape = r#"{"topic":"t","sink":0,"product":"postgresql","database":"d","schema":"s",
        "table":"t","table_id":7,"old_row":"key","key":[["k",0]],"has_bare_key":false,
        "format":{"debezium":{"schemas":false,"keys":null,"is_flat":true,"deletes":"tombstone",
            "decimals":"precise","times":"adaptive","binary":"bytes","intervals":"numeric"}},
        "columns":[{"name":"id","type":"int32","nullable":false,"is_only_in_key":true},
            {"name":"n","type":{"array":{"decimal":{"precision":5,"scale":2}}},"nullable":true}]}"#;
    let mut decoder = RowDecoder::new(None);
    decoder.describe("shapes/ab", shape.as_bytes()).unwrap();
    let mut buffer = MessageBuffer::default();
    let mut builder = buffer.begin("t", 0);
    builder.field(Some(br#"{"k":4}"#));
    builder.field(Some(br#"{"n":["/w=="]}"#));
    builder.header(Header::ROW, Some(b"cab"));
    drop(builder);
    let batch = decode(&mut decoder, &buffer);
    let [Entry::Record(Record::Change(change))] = &batch.entries[..] else { panic!("no change") };
    let row = batch.values.row(change.after.unwrap());
    assert_eq!(format!("{:?} {:?}", row.get(0), row.get(1)), r#"Int(4) List([Decimal("-0.01")])"#);
}
