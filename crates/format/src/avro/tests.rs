//! The writers against the reader. Other people's readers are run in `cli`.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::read::Parsed;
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

fn through(json: &str) -> Result<String, Unfit> {
    let mut datum = Vec::new();
    transcode(&mut datum, &schema(), json.as_bytes(), BytesAs::Base64)?;
    Ok(String::from_utf8(Parsed::new(schema().to_json().as_bytes()).unwrap().read(&datum).unwrap())
        .unwrap())
}

proptest! {
    #[test]
    fn json_comes_back_from_avro(n: i64, texts in vec("(?s).{0,70}", 0..70), sum in r"-?[1-9][0-9]{0,37}\.[0-9]{2}", bytes: Vec<u8>) {
        let texts = render(|out| out.separated(*b"[]", &texts, |out, text| out.string(text)));
        let bytes = render(|out| out.base64(&bytes));
        let start = format!(r#"{{"n":{n},"texts":{texts},"sum":{sum},"#);
        let back = through(&format!(r#"{start}"second":{{"9 b":{bytes}}}}}"#)).unwrap();
        prop_assert_eq!(back, format!(r#"{start}"first":null,"second":{{"_9_b":{bytes}}}}}"#));
    }

    #[test]
    fn what_is_read_of_any_bytes_is_json(datum in vec(select(&[0u8, 1, 2, 4, 0x61, 0xFF][..]), 0..9), which in 0..3usize) {
        let list = r#"{"type":"record","name":"L","fields":[{"name":"next","type":["null","L",{"type":"map","values":"L"}]}]}"#;
        let endless = r#"{"type":"record","name":"L","fields":[{"name":"next","type":"L"}]}"#;
        let parsed = Parsed::new([&schema().to_json(), list, endless][which].as_bytes()).unwrap();
        prop_assert!(parsed.read(&datum).is_none_or(|json| serde_json::from_slice::<serde_json::Value>(&json).is_ok()));
    }
}

#[test]
fn what_does_not_fit_is_named() {
    for (json, field) in [
        (r#"{"n":9223372036854775808}"#, "n"),
        (r#"{"n":1,"texts":[]}"#, "sum"),
        (r#"{"n":1,"texts":[],"sum":0.001}"#, "sum"),
        (r#"{"n":1,"texts":[],"sum":"NaN"}"#, "sum"),
        (&format!(r#"{{"n":1,"texts":[],"sum":{}}}"#, "9".repeat(39)), "sum"),
    ] {
        assert_eq!(through(json).unwrap_err().path, [field]);
    }
}
