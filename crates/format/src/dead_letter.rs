//! Dead letters: what was rejected, why, and what is needed to send it again.
//!
//! For a record that can be read again, from a file, a topic or a table, the dead letter holds only
//! a reference. Any other record is included whole, split over further messages if it is large.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};
use waybill_core::{
    Change, Header, OldRow, Op, Record, RecordLocation, Rejection, Row, Unit, Values,
};

use crate::debezium::Event;
use crate::field::Field;
use crate::json::render;
use crate::line::MessageView;
use crate::plan::Plan;
use crate::rewriter::Extent;
use crate::{EncodingConfig, plain};

const MAX_TEXT_BYTES: usize = 1024;
const MAX_EXCERPT_BYTES: usize = 64 << 10;
/// Escaping can double a part's size, and the result must fit Kafka's default limit of 1 MiB.
const MAX_PART_BYTES: usize = 256 << 10;

/// The messages that report one rejected record. They share a key.
pub struct DeadLetter {
    pub key: String,
    /// One value per message: the report, and then the parts of a record too large to embed.
    pub values: Vec<String>,
}

impl DeadLetter {
    /// For a row change, `plan` is its table's plan, unless planning failed. `has_masks` says that
    /// the key of a row that could not be read may be one that is masked.
    pub fn new(
        record: &Record,
        values: &Values,
        plan: Option<(&EncodingConfig, &Plan)>,
        reason: &Rejection,
        has_masks: bool,
    ) -> Self {
        let mut report = json!({"reason": clip(&reason.diagnostic().message), "position": {}});
        let mut key = "message".into();
        if let Some(location) = record.location() {
            key = location.name.to_string();
            report["position"] = position(location);
        }
        if let Some(transaction) = record.transaction() {
            report["position"]["transaction"] = transaction.id.as_str().into();
        }
        let held = match (record, record.location().map(|location| location.unit)) {
            (Record::Change(change), _) => {
                key = change.table.to_string();
                describe_change(&mut report, change, values, plan)
            }
            (Record::Bad(bad), Some(Unit::Row)) => {
                report["key"] = bad.key.as_deref().filter(|_| !has_masks).map(clip_bytes).into();
                report["resend"] = "correct the value in the table: that update is sent".into();
                None
            }
            (_, Some(Unit::Line | Unit::Record | Unit::Kafka { .. })) => None,
            (Record::Message(message), _) => {
                let routing = message.routing();
                report["topic"] = routing.map(|routing| clip(&routing.topic)).into();
                report["key"] = message.key.as_deref().map(clip_bytes).into();
                report["value"] = message.value.as_deref().map(excerpt).into();
                Some(record_line(MessageView {
                    topic: routing.map_or("", |routing| &routing.topic),
                    partition: routing.and_then(|routing| routing.partition),
                    timestamp_millis: Some(message.time.div_euclid(1000)),
                    ..shown(message.key.as_deref(), message.value.as_deref(), &message.headers)
                }))
            }
            (Record::Bad(bad), _) => {
                report["value"] = excerpt(&bad.data);
                Some(record_line(shown(bad.key.as_deref(), Some(&bad.data), &bad.headers)))
            }
        };
        Self { key, values: with_record(report, held) }
    }
}

/// Adds a change's details to `report`. Returns the row's images as JSON, if the dead letter is to
/// include them.
fn describe_change(
    report: &mut Json,
    change: &Change,
    values: &Values,
    plan: Option<(&EncodingConfig, &Plan)>,
) -> Option<String> {
    let Change { table, op, .. } = change;
    report["table"] = table.to_string().into();
    report["op"] = op.name().into();
    report["position"]["ordinal"] = change.ordinal.into();
    let write = |fields: &[Field], row| {
        masked_json(fields, change, values.row(row), plan.map(|(_, plan)| plan))
    };
    let key = plan.and_then(|(config, plan)| row_key(config, plan, change, values));
    let shows_key = plan.is_some_and(|(config, _)| config.dead_letters_hold_keys);
    report["key"] = key.as_deref().filter(|_| shows_key).map(clip).into();
    if change.location.is_some() {
        return None;
    }

    let is_in_table = *op != Op::Delete
        && table.old_row != OldRow::Never
        && key.is_some_and(|key| key.len() <= MAX_TEXT_BYTES);
    let Some((_, plan)) = plan.filter(|(config, plan)| {
        config.dead_letters_hold_rows
            && plan.snapshot_filter.is_empty()
            && (!is_in_table || config.format.is_audit())
    }) else {
        report["resend"] = match op {
            Op::Delete => "produce a tombstone for the row's key".into(),
            _ => format!(
                "the row is in its table: run `waybill dead-letters FILE --resend`, or \
                 `waybill snapshot FILE {table}`"
            ),
        }
        .into();
        return None;
    };
    let [before, after] = [change.before, change.after]
        .map(|row| row.map_or("null".into(), |row| write(&plan.value, row)));
    Some(format!(r#"{{"before":{before},"after":{after}}}"#))
}

/// The key by which a dead letter names a change's row, as JSON. `None` if the row has no key.
pub fn row_key(
    config: &EncodingConfig,
    plan: &Plan,
    change: &Change,
    values: &Values,
) -> Option<String> {
    let table = &change.table;
    let own_key = || table.key.iter().map(|&index| Field::new(index, table.columns[index].clone()));
    let fields = if config.is_scripted { own_key().collect() } else { plan.key.clone() };
    let row = change.after.or(change.before).filter(|_| !fields.is_empty())?;
    Some(masked_json(&fields, change, values.row(row), Some(plan)))
}

fn masked_json(fields: &[Field], change: &Change, row: Row<'_>, plan: Option<&Plan>) -> String {
    let mut masked = Values::default();
    let event = Event { change, op: change.op, before: None, after: None, order: None };
    let copy = plan.map(|plan| plan.rewriter.copy(&mut masked, Some(row), Extent::Whole, &event));
    render(|out| plain::write_row(out, fields, copy.map_or(row, |copy| masked.row(copy)), false))
}

fn shown<'a>(
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
    headers: &'a [Header],
) -> MessageView<'a> {
    let headers = headers.iter().map(|header| (&*header.key, header.value.as_deref())).collect();
    MessageView {
        topic: "",
        partition: None,
        offset: None,
        timestamp_millis: None,
        key,
        value,
        headers,
    }
}

fn record_line(shown: MessageView<'_>) -> String {
    let mut line = render(|out| shown.write_record_line(out));
    line.pop();
    line
}

/// Returns the report with `record` embedded, or followed by the parts of `record` if it is large.
fn with_record(mut report: Json, record: Option<String>) -> Vec<String> {
    let Some(record) = record else { return vec![report.to_string()] };
    if record.len() <= MAX_PART_BYTES {
        // The record is spliced in as text, because parsing it into a `Json` would round long
        // numbers.
        let mut text = report.to_string();
        text.pop();
        return vec![format!(r#"{text},"record":{record}}}"#)];
    }
    let mut rest = &*record;
    let mut parts = Vec::new();
    while !rest.is_empty() {
        let (text, after) = rest.split_at(rest.floor_char_boundary(MAX_PART_BYTES));
        let part = json!({"part": parts.len() + 1, "position": report["position"], "text": text});
        parts.push(part.to_string());
        rest = after;
    }
    report["parts"] = parts.len().into();
    parts.insert(0, report.to_string());
    parts
}

pub fn clip(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}

fn clip_bytes(bytes: &[u8]) -> String {
    clip(&String::from_utf8_lossy(bytes))
}

fn excerpt(value: &[u8]) -> Json {
    let start = &value[..value.len().min(MAX_EXCERPT_BYTES)];
    json!({"base64": STANDARD.encode(start), "length": value.len()})
}

fn position(RecordLocation { name, unit, number, offset }: &RecordLocation) -> Json {
    match unit {
        Unit::Line | Unit::Record => {
            json!({"file": &**name, unit.name(): number, "offset": offset})
        }
        Unit::Kafka { partition, .. } => {
            json!({"topic": &**name, "partition": partition, "offset": offset})
        }
        Unit::Request | Unit::Message | Unit::Emitted { .. } | Unit::Row => {
            json!({"source": &**name, unit.name(): number})
        }
    }
}
