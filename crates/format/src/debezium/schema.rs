//! Kafka Connect's schemas, as its `JsonConverter` writes them. The order of properties matters:
//! a key's schema is part of the bytes that choose its partition.

use waybill_core::{Column, Type};

use super::connector::Connector;
use super::options::{Binary, Decimals, Intervals, Style};
use super::time;
use crate::avro;
use crate::json::{JsonBuffer, quote, render};

/// How a column is declared in one record. A record never contradicts its own schema, because
/// Connect's converter would refuse it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Declared {
    FromCatalog,
    /// The catalog says `NOT NULL`, but this record has no value.
    Optional,
    /// This record's value is unfit for the column's type, and is written as a string.
    String,
}

/// A Kafka Connect schema.
#[derive(Default)]
pub struct Schema {
    ty: &'static str,
    fields: Vec<Schema>,
    items: Option<Box<Schema>>,
    optional: bool,
    name: Option<String>,
    version: Option<u8>,
    doc: Option<&'static str>,
    parameters: Vec<(&'static str, String)>,
    /// The default value, as JSON.
    default: Option<&'static str>,
    /// The field's name, if this schema is a field of a struct.
    field: Option<String>,
}

impl Schema {
    pub fn of(ty: &'static str) -> Self {
        Self { ty, ..Self::default() }
    }

    pub fn logical(ty: &'static str, name: &str) -> Self {
        Self { name: Some(name.into()), version: Some(1), ..Self::of(ty) }
    }

    pub fn record(name: String, fields: Vec<Schema>) -> Self {
        Self { name: Some(name), fields, ..Self::of("struct") }
    }

    fn with(mut self, parameter: &'static str, value: impl ToString) -> Self {
        self.parameters.push((parameter, value.to_string()));
        self
    }

    pub fn required(self, field: &str) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    pub fn optional(self, field: &str) -> Self {
        Self { optional: true, ..self.required(field) }
    }

    pub fn array(items: Self) -> Self {
        Self { items: Some(Box::new(items)), ..Self::of("array") }
    }

    /// A record with a name and a version, as Debezium's own records have.
    pub fn versioned(name: &str, fields: Vec<Schema>) -> Self {
        Self { fields, ..Self::logical("struct", name) }
    }

    /// This field's schema, for a value that stands alone.
    pub fn unnamed(self) -> Self {
        Self { field: None, ..self }
    }

    pub fn nullable(self) -> Self {
        Self { optional: true, ..self }
    }

    pub fn column(column: &Column, declared: Declared, in_key: bool, style: Style) -> Self {
        let ty = if declared == Declared::String { &Type::Text } else { &column.ty };
        // Debezium declares a zero for a serial key. A default is safe only where no null can
        // come, since the converter would put it in the null's place.
        let has_default = in_key && column.computed_default && declared == Declared::FromCatalog;
        Self {
            optional: column.nullable || declared != Declared::FromCatalog,
            default: match ty {
                _ if !has_default || column.nullable => None,
                Type::Int16 | Type::Int32 | Type::Int64 => Some("0"),
                Type::Uuid => Some(r#""00000000-0000-0000-0000-000000000000""#),
                _ => None,
            },
            ..Self::of_type(ty, style).required(&column.name)
        }
    }

    fn of_type(ty: &Type, style: Style) -> Self {
        match ty {
            Type::Bool | Type::Bits { length: Some(1), .. } => Self::of("boolean"),
            Type::Int16 => Self::of("int16"),
            Type::Int32 => Self::of("int32"),
            Type::Int64 => Self::of("int64"),
            Type::Float32 => Self::of("float"),
            Type::Float64 => Self::of("double"),
            &Type::Decimal { precision, scale } => {
                Self::decimal(precision, scale, style.options.decimals)
            }
            Type::Text | Type::Composite(_) => Self::of("string"),
            Type::Uuid => Self::logical("string", "io.debezium.data.Uuid"),
            Type::Json | Type::Document | Type::Map => {
                Self::logical("string", "io.debezium.data.Json")
            }
            Type::Xml => Self::logical("string", "io.debezium.data.Xml"),
            Type::Enum(members) if style.connector == Connector::Postgres => {
                Self::enumeration(&members.join(","))
            }
            Type::Enum(members) => Self::enumeration(
                &Vec::from_iter(members.iter().map(|it| it.replace(',', r"\,"))).join(","),
            ),
            Type::Set(members) => Self::logical("string", "io.debezium.data.EnumSet")
                .with("allowed", members.join(",")),
            Type::Year => Self::logical("int32", "io.debezium.time.Year"),
            Type::Bytes if style.options.binary == Binary::Bytes => Self::of("bytes"),
            Type::Bytes => Self::of("string"),
            Type::Bits { length, .. } => Self::logical("bytes", "io.debezium.data.Bits")
                .with("length", length.unwrap_or(i32::MAX as u32)),
            Type::Date | Type::Time { .. } | Type::Timestamp { .. } => {
                let (connect_type, name) = time::schema(ty, style.options.times);
                Self::logical(connect_type, &name)
            }
            Type::TimeTz => Self::logical("string", "io.debezium.time.ZonedTime"),
            Type::TimestampTz { .. } => Self::logical("string", "io.debezium.time.ZonedTimestamp"),
            Type::Interval if style.options.intervals == Intervals::String => {
                Self::logical("string", "io.debezium.time.Interval")
            }
            Type::Interval => Self::logical("int64", "io.debezium.time.MicroDuration"),
            Type::Geometry { is_point: false } => Self {
                fields: vec![Self::of("bytes").required("wkb"), Self::of("int32").optional("srid")],
                doc: Some("Geometry"),
                ..Self::logical("struct", "io.debezium.data.geometry.Geometry")
            },
            Type::Point | Type::Geometry { is_point: true } => Self {
                fields: vec![
                    Self::of("double").required("x"),
                    Self::of("double").required("y"),
                    Self::of("bytes").optional("wkb"),
                    Self::of("int32").optional("srid"),
                ],
                doc: Some("Geometry (POINT)"),
                ..Self::logical("struct", "io.debezium.data.geometry.Point")
            },
            Type::Array(element) => Self::array(Self::of_type(element, style).nullable()),
        }
    }

    fn enumeration(allowed: &str) -> Self {
        Self::logical("string", "io.debezium.data.Enum").with("allowed", allowed)
    }

    fn decimal(precision: Option<u32>, scale: Option<i32>, decimals: Decimals) -> Self {
        match (decimals, scale) {
            (Decimals::String, _) => Self::of("string"),
            (Decimals::Double, _) => Self::of("double"),
            (Decimals::Precise | Decimals::Number, Some(scale)) => {
                let schema = Self::logical("bytes", "org.apache.kafka.connect.data.Decimal")
                    .with("scale", scale);
                match precision {
                    Some(precision) => schema.with("connect.decimal.precision", precision),
                    None => schema,
                }
            }
            (Decimals::Precise | Decimals::Number, None) => Self {
                fields: vec![
                    Self::of("int32").required("scale"),
                    Self::of("bytes").required("value"),
                ],
                doc: Some("Variable scaled decimal"),
                ..Self::logical("struct", "io.debezium.data.VariableScaleDecimal")
            },
        }
    }

    /// `added` are the fields that follow Debezium's own.
    pub fn envelope(
        name: &str,
        connector: Connector,
        columns: impl Fn() -> Vec<Schema>,
        added: Vec<Schema>,
    ) -> Self {
        let image = |field| Self::record(format!("{name}.Value"), columns()).optional(field);
        let (string, int64) = (|| Self::of("string"), || Self::of("int64"));
        let snapshot = Self::enumeration(
            "true,first,first_in_data_collection,last_in_data_collection,last,false,incremental",
        );
        let common = [
            string().required("version"),
            string().required("connector"),
            string().required("name"),
            int64().required("ts_ms"),
            Self { default: Some(r#""false""#), ..snapshot }.optional("snapshot"),
            string().required("db"),
            string().optional("sequence"),
            int64().optional("ts_us"),
            int64().optional("ts_ns"),
        ];
        let own = match connector {
            Connector::Postgres => [
                string().required("schema"),
                string().required("table"),
                int64().optional("txId"),
                int64().optional("lsn"),
                int64().optional("xmin"),
                string().optional("origin"),
                int64().optional("origin_lsn"),
            ]
            .into(),
            Connector::Mysql | Connector::Mariadb => vec![
                string().optional("table"),
                int64().required("server_id"),
                string().optional("gtid"),
                string().required("file"),
                int64().required("pos"),
                Self::of("int32").required("row"),
                int64().optional("thread"),
                string().optional("query"),
            ],
        };
        let source = Self::versioned(
            &format!("io.debezium.connector.{}.Source", connector.name()),
            common.into_iter().chain(own).collect(),
        );
        let transaction = Self {
            fields: vec![
                string().required("id"),
                int64().required("total_order"),
                int64().required("data_collection_order"),
            ],
            ..Self::logical("struct", "event.block")
        };
        let mut fields = vec![
            image("before"),
            image("after"),
            source.required("source"),
            transaction.optional("transaction"),
            string().required("op"),
            int64().optional("ts_ms"),
            int64().optional("ts_us"),
            int64().optional("ts_ns"),
        ];
        fields.extend(added);
        Self { version: Some(2), ..Self::record(format!("{name}.Envelope"), fields) }
    }

    pub fn to_avro(&self) -> avro::Schema {
        let plain = match (self.ty, &self.items) {
            (_, Some(items)) => avro::Schema::Array(items.to_avro().into()),
            ("boolean", _) => avro::Schema::Boolean,
            ("int16" | "int32", _) => avro::Schema::Int,
            ("int64", _) => avro::Schema::Long,
            ("float", _) => avro::Schema::Float,
            ("double", _) => avro::Schema::Double,
            ("bytes", _) => avro::Schema::Bytes,
            ("struct", _) => {
                let fields = self.fields.iter().map(|it| {
                    avro::Field::new(it.field.as_deref().unwrap_or_default(), it.to_avro())
                });
                avro::Schema::record(self.name.as_deref().unwrap_or_default(), fields.collect())
            }
            _ => avro::Schema::String,
        };
        let attributes = self.avro_attributes(
            Some(plain.name()).filter(|name| !name.is_empty()).or(self.name.as_deref()),
        );
        let annotated = avro::Schema::Annotated(plain.into(), attributes);
        if self.optional { annotated.optional() } else { annotated }
    }

    /// The attributes that let Connect's Avro converter reconstruct this schema.
    fn avro_attributes(&self, name: Option<&str>) -> String {
        let number =
            |name| self.parameters.iter().find(|(known, _)| *known == name)?.1.parse::<u32>().ok();
        let mut attributes = String::new();
        if let Some(scale) = number("scale") {
            let precision = number("connect.decimal.precision").unwrap_or(64).max(scale);
            attributes +=
                &format!(r#","logicalType":"decimal","precision":{precision},"scale":{scale}"#);
        }
        for (property, json) in [
            ("type", (self.ty == "int16").then(|| quote(self.ty))),
            ("version", self.version.map(|version| version.to_string())),
            ("parameters", self.parameters_json()),
            ("name", name.map(quote)),
        ] {
            if let Some(json) = json {
                attributes += &format!(r#","connect.{property}":{json}"#);
            }
        }
        attributes
    }

    fn parameters_json(&self) -> Option<String> {
        let pairs = Vec::from_iter(
            self.parameters.iter().map(|(name, value)| format!("{}:{}", quote(name), quote(value))),
        );
        (!pairs.is_empty()).then(|| format!("{{{}}}", pairs.join(",")))
    }

    /// The JSON that precedes the payload: `{"schema":...,"payload":`.
    pub fn preamble(&self) -> String {
        render(|out| {
            out.raw(r#"{"schema":"#);
            self.write(out);
            out.raw(r#","payload":"#);
        })
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.raw(r#"{"type":"#);
        out.string(self.ty);
        if self.ty == "struct" {
            out.raw(r#","fields":"#);
            out.separated(*b"[]", &self.fields, |out, field| field.write(out));
        }
        if let Some(items) = &self.items {
            out.raw(r#","items":"#);
            items.write(out);
        }
        for (property, json) in [
            ("optional", Some(self.optional.to_string())),
            ("name", self.name.as_deref().map(quote)),
            ("version", self.version.map(|version| version.to_string())),
            ("doc", self.doc.map(quote)),
            ("parameters", self.parameters_json()),
            ("default", self.default.map(String::from)),
            ("field", self.field.as_deref().map(quote)),
        ] {
            if let Some(json) = json {
                out.raw(&format!(r#","{property}":{json}"#));
            }
        }
        out.push(b'}');
    }
}

/// Whether Debezium declares `ty` as a string.
pub fn is_string(ty: &Type, style: Style) -> bool {
    Schema::of_type(ty, style).ty == "string"
}
