//! Mistakes in pipeline files, and the encodings that editors save them in.

use std::process::Command;

use crate::harness::{Ended, Running, Shop};

const GOOD: &str = concat!(
    "name: shop\n",
    "source:\n",
    "  postgres:\n",
    "    url: postgres://app@db/shop\n",
    "sink:\n",
    "  kafka:\n",
    "    brokers: [kafka:9092]\n"
);

fn check(pipeline: impl AsRef<[u8]>) -> Ended {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("p.yaml"), pipeline).unwrap();
    std::fs::write(folder.path().join("bad.properties"), "\nheader.jcfs=ENTTYP,TIMESTAMP\n")
        .unwrap();
    Running::spawn(
        Command::new(env!("CARGO_BIN_EXE_waybill")).args(["check", "p.yaml"]).current_dir(&folder),
    )
    .wait()
}

#[test]
fn every_mistake_gets_its_line_a_caret_and_a_fix() {
    let ended = check(
        GOOD.replace("brokers", "borkers") + "    format: debezum\n    kcop: bad.properties\n",
    );
    let expected = "\
error: `TIMESTAMP` is not a journal control field
 --> bad.properties:2:20
  |
2 | header.jcfs=ENTTYP,TIMESTAMP
  |                    ^^^^^^^^^
  |
  = fix: did you mean `TIMSTAMP`?

error: unknown key `borkers`
 --> p.yaml:7:5
  |
7 |     borkers: [kafka:9092]
  |     ^^^^^^^
  |
  = fix: did you mean `brokers`?

error: `debezum` is not one of the choices here
 --> p.yaml:8:13
  |
8 |     format: debezum
  |             ^^^^^^^
  |
  = fix: did you mean `debezium`?

";
    assert_eq!(ended.exited(2, &[]).stderr, expected);
}

#[test]
fn each_mistake_in_a_pipeline_file_is_named() {
    for (more, said) in [
        ("    client: {transactional.id: mine}", "the transactional id is waybill's own"),
        ("    client: {acks: 1}", "`acks=1` would let records be lost"),
        ("    client: {enable.idempotence: false}", "would let records be lost"),
        ("    client: {linger.ms: soon}", "refuses `linger.ms`"),
        ("    client: absent.properties", "absent.properties cannot be read"),
        ("    topic: a b", "cannot hold ' '"),
        ("    partitions: 0", "from 1 to"),
        ("    schemas: true", "no effect without `format: debezium`"),
        ("    instance: i", "`subscription` is missing"),
        ("    kcop: {MODIFY_FIELD_1: x}", "ignoring it would change records"),
        ("    kcop: {headers.include.table.name: yes}", "not a boolean"),
        ("    topic: ${WAYBILL_UNSET}", "--set WAYBILL_UNSET="),
        ("    brokers: [b:1]", "`brokers` is set twice"),
        ("  log: {}", "`log` cannot stand beside `kafka`"),
        ("\ttopic: t", "not valid YAML"),
        ("---\nname: other", "second YAML document"),
    ] {
        check(format!("{GOOD}{more}\n")).exited(2, &[said, "p.yaml:"]);
    }
    check("").exited(2, &["`name` is missing", "`source` is missing", "`sink` is missing"]);
    check(GOOD.replace("shop\nsource", "my shop\nsource")).exited(2, &["cannot name a pipeline"]);
    check(format!("{GOOD}    kcop: {{headers.jcfs: ENTTYP}}\n"))
        .exited(0, &["did you mean `header.jcfs`?"]);
    check(format!(
        "{GOOD}    client: {{acks: all, buffer.memory: 33554432, key.serializer: a.B, \
         metrics.num.samples: 2}}\n"
    ))
    .exited(0, &["no setting `metrics.num.samples`"]);
}

#[test]
fn no_error_message_shows_a_password() {
    for pipeline in [
        GOOD.replace("app@db/shop", "app:hunter2@db:port/shop"),
        GOOD.replace("app@db/shop", "app:a/hunter2@db/shop"),
        GOOD.replace("url: postgres://app@db", "uri: postgres://app:hunter2@db"),
        GOOD.replace("url: postgres://app@db/shop", "url: host=db password=hunter2"),
        GOOD.replace("\n    url: postgres://app@db/shop", " postgres://app:hunter2@db"),
        GOOD.replace(
            "\n  postgres:\n    url: postgres://app@db/shop",
            " postgres://app:hunter2@db",
        ),
        format!("{GOOD}    format: host=db password=hunter2\n"),
        format!("{GOOD}    client: {{sasl.password: hunter2, acks: 0}}\n"),
        format!(
            "{GOOD}    client:\n      sasl.jaas.config: >\n        Module required\n        \
             password=\"hunter2\";\n"
        ),
        format!("{GOOD}    client:\n      sasl.password: \"hunter2\n"),
    ] {
        let ended = check(&pipeline).exited(2, &[]);
        assert!(!ended.stderr.contains("hunter2"), "{}", ended.stderr);
    }
}

#[test]
fn files_past_the_limits_are_refused() {
    check(GOOD.to_owned() + &"#\n".repeat(600_000)).exited(2, &["limit of 1 MiB"]);
    check(format!("a: {}{}", "[".repeat(100), "]".repeat(100))).exited(2, &["limit of 32 levels"]);
    let doubling: String =
        (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    check(format!("a0: &a0 x\n{doubling}")).exited(2, &["200000 values"]);
    check(b"name: caf\xe9").exited(2, &["not UTF-8"]);
}

#[test]
fn however_a_file_is_saved_the_records_are_the_same() {
    let shop = Shop::new(
        r#"CREATE TABLE t (id int PRIMARY KEY, "é" text); INSERT INTO t VALUES (1, 'x')"#,
    );
    let pipeline = concat!(
        "name: shop\n",
        "source:\n",
        "  postgres:\n",
        "    url: ${DATABASE_URL}\n",
        "    snapshot: only\n",
        "    tables: [public.t]\n",
        "sink:\n",
        "  kafka:\n",
        "    kcop: h.properties\n"
    );
    let properties = "HEADER_COLUMNS_shop.public.t=é\nheaders.include.table.name=true\n";
    let utf16 = |text: &str| {
        format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()
    };
    let windows =
        |text: &str| format!("\u{FEFF}\r\n{}", text.replace('\n', "\r\n\r\n")).into_bytes();
    let shouted = ["only", "public.t", "kafka", "kcop"]
        .iter()
        .fold(pipeline.to_owned(), |text, word| text.replace(word, &word.to_uppercase()));
    for (pipeline, properties) in [
        (pipeline.into(), properties.into()),
        (windows(pipeline), windows(properties)),
        (utf16(pipeline), utf16(properties)),
        (
            shouted.into_bytes(),
            properties.replace("true", "True ").chars().map(|c| c as u8).collect(),
        ),
    ] {
        shop.write("pipeline.yaml", pipeline);
        shop.write("h.properties", properties);
        let printed = shop.waybill("run", &["--dry-run"]).succeeded().stdout;
        assert!(
            printed.ends_with("\"headers\":[[\"é\",\"x\"],[\"TableName\",\"t\"]]}\n"),
            "{printed}"
        );
    }
}
