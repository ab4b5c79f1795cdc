//! Tests the Avro writers against waybill's own reader. The tests in `cli` use third-party readers.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::read::ParsedSchema;
use super::*;
use crate::json::{JsonBuffer, render};

fn schema() -> Schema {
    let inner = Schema::record("a.In", vec![Field::new("9 b", Schema::Bytes)]);
    let fields = [
        ("n", Schema::Long),
        ("texts", Schema::Array(Schema::String.optional().into())),
        ("sum", Schema::Decimal { precision: 40, scale: 2 }),
        ("first", inner.clone().optional()),
        ("second", inner.optional()),
    ];
    Schema::record("a.Out", fields.map(|(name, schema)| Field::new(name, schema)).into())
}

fn round_trip(json: &str) -> Result<String, EncodeError> {
    let mut datum = Vec::new();
    transcode(&mut datum, &schema(), json.as_bytes(), BytesAs::Base64)?;
    Ok(String::from_utf8(
        ParsedSchema::new(schema().to_json().as_bytes()).unwrap().read(&datum).unwrap(),
    )
    .unwrap())
}

proptest! {
    #[test]
    fn json_round_trips_through_avro(
        n: i64,
        texts in vec("(?s).{0,70}", 0..70),
        sum in r"-?[1-9][0-9]{0,37}\.[0-9]{2}",
        bytes: Vec<u8>,
    ) {
        let texts = render(|out| out.separated(*b"[]", &texts, |out, text| out.string(text)));
        let bytes = render(|out| out.base64(&bytes));
        let start = format!(r#"{{"n":{n},"texts":{texts},"sum":{sum},"#);
        let back = round_trip(&format!(r#"{start}"second":{{"9 b":{bytes}}}}}"#)).unwrap();
        prop_assert_eq!(back, format!(r#"{start}"first":null,"second":{{"_9_b":{bytes}}}}}"#));
    }

    #[test]
    fn arbitrary_bytes_decode_to_valid_json_or_nothing(
        datum in vec(select(&[0u8, 1, 2, 4, 0x61, 0xFF][..]), 0..9),
        which in 0..3usize,
    ) {
        let list = concat!(
            r#"{"type":"record","name":"L","fields":["#,
            r#"{"name":"next","type":["null","L",{"type":"map","values":"L"}]}]}"#,
        );
        let endless = r#"{"type":"record","name":"L","fields":[{"name":"next","type":"L"}]}"#;
        let usual = schema().to_json();
        let schemas = [usual.as_str(), list, endless];
        let parsed = ParsedSchema::new(schemas[which].as_bytes()).unwrap();
        if let Some(json) = parsed.read(&datum) {
            prop_assert!(serde_json::from_slice::<serde_json::Value>(&json).is_ok());
        }
    }
}

#[test]
fn transcode_errors_name_the_field() {
    for (json, field) in [
        (r#"{"n":9223372036854775808}"#, "n"),
        (r#"{"n":1,"texts":[]}"#, "sum"),
        (r#"{"n":1,"texts":[],"sum":0.001}"#, "sum"),
        (r#"{"n":1,"texts":[],"sum":"NaN"}"#, "sum"),
        (&format!(r#"{{"n":1,"texts":[],"sum":{}}}"#, "9".repeat(39)), "sum"),
    ] {
        assert_eq!(round_trip(json).unwrap_err().path, [field]);
    }
}
