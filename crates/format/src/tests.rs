//! Tests the codecs against independent readers. The tests in `cli` cover whole records, from a
//! real database.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use num_bigint::BigInt;
use proptest::prelude::*;
use waybill_core::{Interval, Type, Value};

use crate::decimal;
use crate::json::{JsonBuffer, render};
use crate::line::MessageView;
use crate::plain;

proptest! {
    #[test]
    fn json_strings_round_trip(text in "(?s)[\\x00-\\x7f😀é]{0,3}[a-z]{0,30}.?[a-z]{0,9}") {
        let json = render(|out| out.string(&text));
        prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn decimals_are_minimal_twos_complement(
        whole in "-?[0-9]{1,18}|-?[0-9]{19,45}",
        fraction in "[0-9]{0,6}",
        other_scale in proptest::option::of(-3..9i32),
    ) {
        let scale = other_scale.unwrap_or(fraction.len() as i32);
        let text = format!("{whole}.{fraction}");
        let digits: BigInt = format!("{whole}{fraction}").parse().unwrap();
        let scaled = digits * BigInt::from(10).pow((scale + 9) as u32);
        let divisor = BigInt::from(10).pow(fraction.len() as u32 + 9);
        let expected = (&scaled % &divisor == BigInt::ZERO)
            .then(|| format!("\"{}\"", STANDARD.encode((scaled / divisor).to_signed_bytes_be())));

        let mut out = Vec::new();
        let fits = decimal::write_unscaled(&mut out, text.trim_end_matches('.'), scale);
        prop_assert_eq!(fits.then(|| String::from_utf8(out).unwrap()), expected);
    }

    #[test]
    fn timestamps_agree_with_a_date_library(
        days in -719_528..2_932_800i32,
        micros in 0..86_400_000_000i64,
    ) {
        let ty = Type::TimestampTz { precision: 6 };
        let text = render(|out| plain::write_text(out, &ty, Value::Timestamp { days, micros }));
        let parsed: jiff::Timestamp = text.parse().unwrap();
        prop_assert_eq!(parsed.as_microsecond(), i64::from(days) * 86_400_000_000 + micros);
    }
}

#[test]
fn keys_are_escaped_as_jackson_escapes_them() {
    assert_eq!(render(|out| out.string("\x1f/é😀\x7f")), "\"\\u001F/é\\uD83D\\uDE00\x7f\"");
}

#[test]
fn extreme_values_have_exact_text_forms() {
    let interval = |months, days, micros| Value::Interval(Interval { months, days, micros });
    for (value, expected) in [
        (Value::Date(-719_529), "-0001-12-31"),
        (Value::Date(2_932_897), "+10000-01-01"),
        (Value::Time(86_400_000_000), "24:00:00"),
        (Value::TimeTz { micros: 500_000, offset: -19_815 }, "00:00:00.500000-05:30:15"),
        (interval(0, 0, 0), "PT0S"),
        (interval(-13, 2, -500_000), "P-1Y-1M2DT-0.5S"),
        (interval(0, 0, i64::MIN), "PT-2562047788H-54.775808S"),
        (Value::Float64(1e21), "1000000000000000000000"),
        (Value::Float32(f32::NEG_INFINITY), "-Infinity"),
    ] {
        assert_eq!(render(|out| plain::write_text(out, &Type::Text, value)), expected);
    }
}

#[test]
fn stray_bytes_and_control_characters_are_shown_safely() {
    let shown = MessageView {
        topic: "t",
        partition: None,
        offset: None,
        timestamp_millis: Some(1),
        key: Some(b"\xff"),
        value: Some(b"\x1b[2J"),
        headers: vec![("h", None)],
    };
    assert_eq!(
        render(|out| shown.write_record_line(out)),
        concat!(
            r#"{"topic":"t","partition":null,"offset":null,"timestamp":1,"key":{"base64":"/w=="},"#,
            r#""value":"\u001B[2J","headers":[["h",null]]}"#,
            "\n"
        )
    );
    assert_eq!(
        render(|out| shown.write_block(out)),
        "t  1970-01-01T00:00:00.001Z\n  key      \\xff\n  value    \\u{1b}[2J\n  headers  h=null\n"
    );
}
