//! Records that Kafka will not take, and transactions too large for memory or for one commit.

use std::time::Duration;

use serde_json::json;

use crate::harness::{Proxy, Record, Running, Shop, alter_topic, assert_lines, create_topic};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, pad text)";
const KAFKA: &str = "kafka: {brokers: [${BROKERS}]}";
/// At 1,000 bytes each, these rows are about 1.5 times what the engine holds in memory.
const LARGE_ROWS: u64 = 12_000;

fn insert_large(shop: &Shop) {
    shop.sql(&format!(
        "INSERT INTO t VALUES (0);
         INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, {LARGE_ROWS}) n;
         INSERT INTO t VALUES ({LARGE_ROWS} + 1)"
    ));
}

/// Asserts that the rows of `insert_large` arrived once and in order. Returns the records of the
/// large transaction.
fn assert_large_is_whole(shop: &Shop) -> Vec<Record> {
    let mut records = shop.records();
    assert!(records.is_sorted_by_key(|record| record.offset));
    assert!(
        records.iter().map(|record| record.json()["id"].as_u64().unwrap()).eq(0..=LARGE_ROWS + 1)
    );
    let large: Vec<_> = records.drain(1..=LARGE_ROWS as usize).collect();
    assert!(large.iter().map(|record| record.number("waybill.seq").unwrap()).eq(1..=LARGE_ROWS));
    let counts: Vec<_> = large
        .iter()
        .filter_map(|record| Some((record.number("waybill.count")?, record.position()?.1)))
        .collect();
    assert_eq!(counts, [(LARGE_ROWS, LARGE_ROWS)]);
    large
}

#[test]
fn a_record_over_the_topics_limit_halts_or_becomes_a_dead_letter() {
    let shop = Shop::new(TABLE);
    create_topic(&shop.topic("t"), 1, &[("max.message.bytes", "2000")]);
    shop.catch_up();
    // Each of the first hundred rows fits the limit, though a batch of them does not.
    shop.sql(
        "INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 100) n;
         BEGIN; INSERT INTO t VALUES (101, 'a'), (102, repeat('private', 300)), (103, 'c'); COMMIT",
    );
    let halted = shop.try_catch_up().exited(
        1,
        &["record 2 (insert on `public.t`)", "over the limit of 2000", "max.message.bytes"],
    );
    assert!(!halted.stderr.contains("private"));
    assert_eq!(shop.records().len(), 100);

    shop.configure_all("", KAFKA, "on_bad_record: dead-letter");
    shop.catch_up().said(&["dead letters: 1"]);
    let records = &shop.records()[100..];
    let topics: Vec<_> =
        records.iter().map(|record| record.topic.replace(&shop.name, "")).collect();
    assert_eq!(topics, [".public.t", ".dead-letter", ".public.t"]);
    assert_eq!(records[2].number("waybill.count"), Some(3));
    let mut dead_letter = records[1].json();
    assert!(dead_letter["reason"].take().as_str().unwrap().contains("too large"));
    assert!(dead_letter["resend"].take().as_str().unwrap().contains("snapshot FILE public.t"));
    let position = json!({"transaction": records[0].header("waybill.txn"), "ordinal": 2});
    assert_eq!(
        dead_letter,
        json!({
            "table": "public.t",
            "op": "insert",
            "key": r#"{"id":102}"#,
            "position": position,
            "reason": null,
            "resend": null,
        })
    );
}

#[test]
fn a_dead_letter_holds_a_row_that_no_key_can_find_but_not_its_excluded_columns() {
    let shop = Shop::new("CREATE TABLE log (n numeric, card text, pad text)");
    create_topic(&shop.topic("log"), 1, &[("max.message.bytes", "2000")]);
    let sink = "kafka: {brokers: [${BROKERS}], tables: {log: {exclude: [card]}}}";
    shop.configure_all("insert_only: [log]", sink, "on_bad_record: dead-letter");
    shop.catch_up();
    shop.sql("INSERT INTO log VALUES (0.12345678901234567890123, '4111', repeat('x', 3000))");
    shop.catch_up();
    let row = format!(r#"{{"n":0.12345678901234567890123,"pad":"{}"}}"#, "x".repeat(3000));
    let [dead_letter] = &shop.values("dead-letter")[..] else { panic!() };
    assert!(
        dead_letter.ends_with(&format!(r#""record":{{"before":null,"after":{row}}}}}"#)),
        "{dead_letter}"
    );
}

#[test]
fn a_running_pipeline_notices_a_raised_topic_size_limit() {
    let shop = Shop::new(TABLE);
    create_topic(&shop.topic("t"), 1, &[("max.message.bytes", "2000")]);
    shop.configure_all("", KAFKA, "on_bad_record: dead-letter");
    let mut running = shop.start();
    let insert = "INSERT INTO t SELECT count(*), repeat('x', 3000) FROM t";
    shop.sql(insert);
    running.await_that("a dead letter", |_| shop.values("dead-letter").len() == 1);
    alter_topic(&shop.topic("t"), "max.message.bytes", "9000");
    running.await_that("a row", |_| {
        shop.sql(insert);
        !shop.values("public.t").is_empty()
    });
}

#[test]
fn a_large_row_is_limited_only_by_its_topics_max_message_bytes() {
    let shop = Shop::new(&format!("{TABLE}; INSERT INTO t VALUES (1, repeat('é', 2000000))"));
    create_topic(&shop.topic("t"), 1, &[("max.message.bytes", "5000000")]);
    shop.catch_up();
    shop.sql("INSERT INTO t SELECT 2, pad FROM t");
    shop.catch_up();
    let pads: Vec<_> =
        shop.records().iter().map(|record| record.json()["pad"] == "é".repeat(2_000_000)).collect();
    assert_eq!(pads, [true, true]);
}

#[test]
fn a_compacted_topic_gets_no_record_without_a_key() {
    let shop = Shop::new("CREATE TABLE t AS SELECT 1 n");
    create_topic(&shop.topic("t"), 1, &[("cleanup.policy", "compact")]);
    shop.configure("insert_only: [t]", "");
    shop.try_catch_up().exited(1, &["it has no key, which the compacted topic"]);
    assert_lines(&shop.lines(), "");
}

#[test]
fn a_transaction_larger_than_memory_and_the_queue_goes_through_disk() {
    let shop = Shop::new(TABLE);
    shop.configure("", "client: {buffer.memory: 1000000}");
    shop.catch_up();
    insert_large(&shop);
    let mut no_disk = shop.command(&["run", "pipeline.yaml"]);
    Running::spawn(no_disk.env("TMPDIR", "/nonexistent"))
        .wait()
        .exited(1, &["cannot be held in /nonexistent", "TMPDIR"]);
    assert_eq!(shop.records().len(), 1);

    shop.catch_up();
    assert_large_is_whole(&shop);
}

/// The large transaction needs about six seconds through this proxy.
fn behind_a_slow_link(max_millis: u32, top: &str) -> (Shop, Proxy) {
    let shop = Shop::new(TABLE);
    let proxy = Proxy::start();
    shop.catch_up();
    insert_large(&shop);
    proxy.on_request(|_, request| {
        std::thread::sleep(Duration::from_nanos(500) * request.len() as u32);
        true
    });
    let client = "client: {transaction.timeout.ms: 4000, compression.type: none}";
    let sink = format!(
        "kafka: {{brokers: [{}], max_transaction_timeout_ms: {max_millis}, {client}}}",
        proxy.brokers
    );
    shop.configure_all("", &sink, top);
    (shop, proxy)
}

#[test]
fn a_transaction_that_overruns_gets_the_longest_time_the_brokers_allow() {
    let (shop, _proxy) = behind_a_slow_link(3_000_000, "");
    shop.catch_up().said(&["sending it again with the longest"]);
    assert!(
        assert_large_is_whole(&shop).iter().all(|record| record.header("waybill.split").is_none())
    );
}

#[test]
fn a_transaction_that_overruns_the_max_timeout_halts_with_none_of_it_delivered() {
    let (shop, _proxy) = behind_a_slow_link(4000, "");
    shop.try_catch_up().exited(1, &["none of it was delivered", "on_large_transaction: split"]);
    assert_eq!(shop.records().len(), 1);
}

#[test]
fn a_transaction_that_is_split_on_request_arrives_once_through_a_crash() {
    let (shop, _proxy) = behind_a_slow_link(4000, "on_large_transaction: split");
    shop.crash_at("within-split:2");
    assert!((2..LARGE_ROWS as usize).contains(&shop.records().len()));

    let mut tail = shop.tail_transactions(&["--from-beginning", "--until-caught-up"]);
    tail.await_that("the first part", |it| it.printed_bytes() > 100_000);

    shop.configure("", "");
    shop.catch_up().said(&["split transactions: 1"]);
    let printed = tail.wait().succeeded().stdout;
    let sizes = printed.lines().map(|line| line.matches(r#"{"topic""#).count());
    assert_eq!(sizes.max(), Some(LARGE_ROWS as usize));
    assert!(
        assert_large_is_whole(&shop)
            .iter()
            .all(|record| record.header("waybill.split") == Some("true"))
    );
}
