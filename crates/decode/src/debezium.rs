//! Decodes Debezium's JSON, one record per line. A line is either an envelope, or an object with
//! the record's `key` and `value`.

use std::collections::HashMap;
use std::sync::Arc;

use num_bigint::BigInt;
use serde::Deserialize;
use serde_json::value::RawValue;
use waybill_core::calendar::{MICROS_PER_DAY, ParsedDateTime, now_micros};
use waybill_core::{Error, Op, Record, RecordLocation, Result, SnapshotMark, Type, Value, Values};

use crate::cells::{Cell, Cells, Object, base64, not_a, without_exponent};
use crate::tables::{TableIdentity, Tables, autocommit_transaction, keep_images};

/// Debezium's placeholder for a large value that an update did not change.
const UNAVAILABLE: &str = "__debezium_unavailable_value";
/// Enough for the unscaled bytes of about the widest number that PostgreSQL can store.
const MAX_DECIMAL_BYTES: usize = 64 << 10;
/// The schema cache is cleared once it holds more text than this.
const MAX_SCHEMA_BYTES: usize = 16 << 20;

type Columns = HashMap<String, Schema>;

/// A decoder of Debezium's envelopes.
#[derive(Default)]
pub struct DebeziumDecoder {
    /// A cache of parsed schemas, by their JSON text.
    schemas: HashMap<String, Arc<Columns>>,
    schema_bytes: usize,
}

/// The parts of a Kafka Connect schema that decoding needs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Schema {
    r#type: String,
    name: String,
    field: String,
    fields: Vec<Schema>,
    parameters: HashMap<String, String>,
}

impl DebeziumDecoder {
    /// Decodes a line into a change or a bad record, or `None` for a tombstone. If the line is the
    /// value of a Kafka record, `key` is that record's key.
    pub fn decode(
        &mut self,
        key: Option<&[u8]>,
        line: &[u8],
        location: RecordLocation,
        tables: &mut Tables,
        values: &mut Values,
    ) -> Option<Record> {
        let key = key.and_then(|key| str::from_utf8(key).ok()).filter(|key| key.starts_with('{'));
        let change = crate::text(line)
            .and_then(|text| self.change(key, text, location.clone(), tables, values));
        change.unwrap_or_else(|error| Some(Record::bad(location, error, line, None)))
    }

    fn change(
        &mut self,
        key: Option<&str>,
        text: &str,
        location: RecordLocation,
        tables: &mut Tables,
        values: &mut Values,
    ) -> Result<Option<Record>> {
        let (key, value) = match text.trim() {
            "null" => return Ok(None),
            text => match Object::parse(text)? {
                line if ["key", "value"]
                    .iter()
                    .all(|part| line.0.iter().any(|(name, _)| name == part)) =>
                {
                    (embedded(&line, "key")?, embedded(&line, "value")?)
                }
                _ => (key.map(String::from), Some(text.into())),
            },
        };
        let Some((schema, Some(envelope))) = value.as_deref().map(split_schema).transpose()? else {
            return Ok(None);
        };
        let key = key
            .as_deref()
            .map(split_schema)
            .transpose()?
            .and_then(|(_, key)| key)
            .unwrap_or_default();
        let key: Vec<_> = key.0.into_iter().map(|(name, _)| name.into_owned()).collect();
        let columns = self.columns_of(schema)?;

        let op = match envelope.text("op")?.as_deref() {
            Some("c") => Op::Insert,
            Some("u") => Op::Update,
            Some("d") => Op::Delete,
            Some("t") => Op::Truncate,
            Some("r") => Op::Read(SnapshotMark::Within),
            _ => {
                return Err(not_a("op", "c, u, d, r or t")
                    .fix("read only the topics that hold row changes"));
            }
        };
        let source = envelope.object("source")?.unwrap_or_default();
        let table = source
            .text("table")?
            .ok_or_else(|| Error::bad_record("it has no field `source.table`"))?;
        let schema = source.text("schema")?.or(source.text("db")?).unwrap_or_default();
        let [before, after] = ["before", "after"]
            .map(|name| envelope.object(name)?.map(|row| cells(row, &columns)).transpose());
        let name = TableIdentity { schema: &schema, table: &table, key: &key };
        let images = tables.of_objects(&name, keep_images(op, [before?, after?])?, values)?;

        let number = |name| source.member::<i64>(name, "a whole number");
        let time = number("ts_us")?.or(number("ts_ms")?.map(|millis| millis.saturating_mul(1000)));
        let time = time.filter(|time| (0..ParsedDateTime::YEAR_10000_MICROS).contains(time));
        let mut transaction = autocommit_transaction(&location, time.unwrap_or_else(now_micros));
        // Debezium's Oracle connector sends `txId` as text, and the others as a number.
        transaction.label = source.text("txId").ok().flatten().map(String::from);
        transaction.number = source.member("txId", "").ok().flatten().unwrap_or(transaction.number);
        Ok(Some(images.into_change(op, transaction.into(), 1, location)))
    }

    fn columns_of(&mut self, schema: Option<&RawValue>) -> Result<Arc<Columns>> {
        let text = schema.map_or("{}", RawValue::get);
        if let Some(columns) = self.schemas.get(text) {
            return Ok(columns.clone());
        }
        let envelope: Schema =
            serde_json::from_str(text).map_err(|_| not_a("schema", "a Kafka Connect schema"))?;
        let row =
            envelope.fields.into_iter().find(|field| field.field == "after").unwrap_or_default();
        let columns = Arc::new(Columns::from_iter(
            row.fields.into_iter().map(|column| (column.field.clone(), column)),
        ));
        if self.schema_bytes > MAX_SCHEMA_BYTES {
            *self = Self::default();
        }
        self.schema_bytes += text.len();
        self.schemas.insert(text.into(), columns.clone());
        Ok(columns)
    }
}

fn cells<'a>(row: Object<'a>, columns: &Columns) -> Result<Cells<'a>> {
    let mut cells = row.into_cells()?;
    for (name, cell) in &mut cells {
        if matches!(cell, Cell::Text(text) if text == UNAVAILABLE) {
            *cell = Cell::Plain(None, Value::Unchanged);
        } else if let Some(typed) =
            columns.get(&**name).map(|schema| schema.read(cell)).transpose()?.flatten()
        {
            *cell = typed;
        }
    }
    Ok(cells)
}

/// Returns the JSON in the member `name`, whether it is written inline or inside a string.
fn embedded(line: &Object<'_>, name: &str) -> Result<Option<String>> {
    let as_raw_json = |_| line.get(name).map(|json| json.map(|json| json.get().into()));
    line.text(name).map(|text| text.map(String::from)).or_else(as_raw_json)
}

/// Splits Kafka Connect's JSON into its schema, if it has one, and its payload.
fn split_schema(json: &str) -> Result<(Option<&RawValue>, Option<Object<'_>>)> {
    match Object::parse(json)? {
        outer
            if outer.0.len() == 2
                && outer.0.iter().all(|(name, _)| name == "schema" || name == "payload") =>
        {
            Ok((outer.get("schema")?, outer.object("payload")?))
        }
        payload => Ok((None, Some(payload))),
    }
}

impl Schema {
    /// Decodes a cell of a logical type, such as a date sent as a day count. Returns `None` if the
    /// cell is to be kept as it is.
    fn read(&self, cell: &Cell<'_>) -> Result<Option<Cell<'static>>> {
        let plain = |ty, value| Some(Cell::Plain(Some(ty), value));
        let timestamp = |micros: i64| {
            let (days, micros) =
                (micros.div_euclid(MICROS_PER_DAY) as i32, micros.rem_euclid(MICROS_PER_DAY));
            plain(Type::Timestamp { precision: 6 }, Value::Timestamp { days, micros })
        };
        let time = |micros| {
            if (0..=MICROS_PER_DAY).contains(&micros) {
                plain(Type::Time { precision: 6 }, Value::Time(micros))
            } else {
                None
            }
        };
        Ok(match (self.name.rsplit('.').next().unwrap_or_default(), cell) {
            ("Decimal", Cell::Text(text)) => {
                let scale = self.parameters.get("scale").and_then(|scale| scale.parse().ok());
                Some(Cell::Decimal(scale, self.decimal(text, scale)?.into()))
            }
            ("VariableScaleDecimal", Cell::Document(json)) => {
                let parts = Object::parse(json)?;
                let digits = self.decimal(
                    &parts.text("value")?.unwrap_or_default(),
                    parts.member("scale", "a number")?,
                )?;
                Some(Cell::Decimal(None, digits.into()))
            }
            ("Date", &Cell::Plain(_, Value::Int(days))) => {
                days.try_into().ok().and_then(|days| plain(Type::Date, Value::Date(days)))
            }
            ("Time", &Cell::Plain(_, Value::Int(millis))) => {
                millis.checked_mul(1000).and_then(time)
            }
            ("MicroTime", &Cell::Plain(_, Value::Int(micros))) => time(micros),
            ("Timestamp", &Cell::Plain(_, Value::Int(millis))) => {
                millis.checked_mul(1000).and_then(timestamp)
            }
            ("MicroTimestamp", &Cell::Plain(_, Value::Int(micros))) => timestamp(micros),
            (_, Cell::Text(text)) if self.r#type == "bytes" => {
                Some(match base64(&self.field, text)? {
                    bytes if bytes == UNAVAILABLE.as_bytes() => Cell::Plain(None, Value::Unchanged),
                    bytes => Cell::Bytes(bytes),
                })
            }
            _ => None,
        })
    }

    fn decimal(&self, text: &str, scale: Option<i32>) -> Result<String> {
        let bytes = Some(base64(&self.field, text)?)
            .filter(|bytes| (1..=MAX_DECIMAL_BYTES).contains(&bytes.len()));
        let digits = bytes.zip(scale).and_then(|(bytes, scale)| {
            let number =
                format!("{}e{}", BigInt::from_signed_bytes_be(&bytes), scale.checked_neg()?);
            without_exponent(&number).map(String::from)
        });
        digits.ok_or_else(|| not_a(&self.field, "a decimal with a scale up to 400"))
    }
}
