//! The converters of a connector's keys and values.

use super::settings::Settings;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Json,
    JsonWithSchema,
    Avro,
    String,
    /// Passes bytes on as they are.
    Bytes,
}

impl Kind {
    /// The name in `key_converter` and `value_converter`, if there is one.
    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::Json => Some("json"),
            Self::JsonWithSchema => Some("json-with-schema"),
            Self::String => Some("string"),
            Self::Avro | Self::Bytes => None,
        }
    }
}

pub struct Converters {
    pub key: Kind,
    pub value: Kind,
    /// Neither the connector nor its worker's file names both converters.
    pub is_guessed: bool,
    /// The value converter's own settings that are not yet translated.
    pub of_value: Settings,
    /// Whether exact decimals are written as JSON numbers.
    pub has_number_decimals: bool,
}

impl Converters {
    /// Takes the converters out of `settings`. A connector that names none has its worker's.
    pub fn take(settings: &mut Settings, mut worker: Option<Settings>) -> Self {
        let mut take = |name: &str| {
            let prefix = format!("{name}.");
            let mut own = (settings.take(name), settings.split_off(&prefix));
            if own.0.is_none()
                && let Some(worker) = &mut worker
            {
                own = (worker.take(name), worker.split_off(&prefix));
            }
            let (class, mut options) = own;
            let schemas = options.flag("schemas.enable");
            options.flag("replace.null.with.default");
            let kind = match class.as_deref().map(|class| class.rsplit('.').next().unwrap_or(class))
            {
                None if schemas.is_none() => None,
                None | Some("JsonConverter") if schemas == Some(false) => Some(Kind::Json),
                None | Some("JsonConverter") => Some(Kind::JsonWithSchema),
                Some("AvroConverter") if !class.iter().any(|it| it.contains("apicurio")) => {
                    Some(Kind::Avro)
                }
                Some("StringConverter") => Some(Kind::String),
                Some("ByteArrayConverter" | "BinaryDataConverter" | "ByteBufferConverter") => {
                    Some(Kind::Bytes)
                }
                Some(_) => {
                    settings.refuse(
                        name,
                        "waybill writes JSON, and Avro as Confluent's converter does",
                    );
                    None
                }
            };
            let is_numeric =
                options.choose("decimal.format", &[("NUMERIC", true), ("BASE64", false)]);
            (kind, class.is_some(), is_numeric == Some(true), options)
        };
        let (key, has_key_class, has_number_keys, mut of_key) = take("key.converter");
        let (value, has_value_class, has_number_decimals, of_value) = take("value.converter");
        // waybill has one registry and one form of decimal, for keys and values alike.
        for name in of_key.names_with("") {
            if of_key.get(&name) == of_value.get(&name) {
                of_key.take(&name);
            }
        }
        let value = value.unwrap_or(Kind::JsonWithSchema);
        let key = key.unwrap_or(if value == Kind::Bytes { Kind::String } else { value });
        if has_number_keys && !has_number_decimals {
            of_key.refuse("decimal.format", "waybill writes decimals alike in keys and values");
        }
        settings.put_back("key.converter.", of_key);
        Self {
            key,
            value,
            is_guessed: !(has_key_class && has_value_class),
            of_value,
            has_number_decimals,
        }
    }
}
