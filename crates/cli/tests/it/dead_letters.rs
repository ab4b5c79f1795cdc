//! Listing dead letters, and sending them again.

use serde_json::Value;

use crate::harness::{Shop, Writer, alter_topic, create_topic};

const POLICY: &str = "on_bad_record: dead-letter";

/// Creates a topic that takes only small records.
fn create_small(topic: &str) {
    create_topic(topic, 1, &[("max.message.bytes", "2000")]);
}

fn listed(shop: &Shop, flags: &[&str]) -> Vec<Value> {
    let ended = shop.waybill("dead-letters", &[&["--json"], flags].concat()).succeeded();
    ended.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_row_is_sent_again_as_it_is_now_and_only_once() {
    let shop = Shop::new(
        "CREATE TABLE t (id int PRIMARY KEY, note text); CREATE TABLE log (note text);
         ALTER TABLE log REPLICA IDENTITY FULL; INSERT INTO t VALUES (0, '')",
    );
    let topics = ["t", "log"].map(|table| shop.topic(table));
    topics.iter().for_each(|topic| create_small(topic));
    shop.configure_all("", "kafka: {brokers: [${BROKERS}]}", POLICY);
    assert_eq!(listed(&shop, &[]).len(), 0);
    let mut running = shop.start();
    shop.sql("INSERT INTO t VALUES (9, repeat('z', 5000))");
    shop.await_confirmed(&mut running);
    shop.waybill("dead-letters", &["--discard"]).succeeded();
    shop.sql(
        "INSERT INTO t SELECT n, repeat('x', 5000) FROM generate_series(1, 3) n;
         INSERT INTO log VALUES (repeat('y', 5000));
         UPDATE t SET note = 'newer' WHERE id = 2; DELETE FROM t WHERE id = 3",
    );
    shop.await_confirmed(&mut running);
    let keys = Vec::from_iter(
        listed(&shop, &[]).iter().filter_map(|it| Some(it["key"].as_str()?.to_owned())),
    );
    assert_eq!(keys, [r#"{"id":1}"#, r#"{"id":2}"#, r#"{"id":3}"#]);
    let text = shop.waybill("dead-letters", &[]).exited(0, &["4 dead letter(s)"]).stdout;
    assert!(text.contains(r#"public.t insert {"id":1}: "#), "{text}");

    running.stop();
    topics.iter().for_each(|topic| alter_topic(topic, "max.message.bytes", "100000"));
    let mut running = shop.start();
    shop.waybill("dead-letters", &["--resend"]).exited(0, &["1 message(s) sent", "3 row(s)"]);
    running.await_that("the row", |_| shop.replay("t").len() == 3);
    let differences = shop.waybill("verify", &[]).exited(1, &["1 key(s) differ"]).stdout;
    assert!(differences.contains(r#"{"id":9}"#), "{differences}");
    shop.waybill("dead-letters", &["--resend"]).exited(0, &["0 message(s) sent"]);
    assert!(!running.stop().stderr.contains("fenced"));
    let note = |value: &String| {
        serde_json::from_str::<Value>(value).unwrap()["note"].as_str().map(str::len)
    };
    assert_eq!(shop.values("public.t").len(), 4);
    assert_eq!(Vec::from_iter(shop.replay("t").iter().map(note)), [0, 5000, 5].map(Some));
    assert_eq!(Vec::from_iter(shop.values("public.log").iter().map(note)), [Some(5000)]);
    assert_eq!([listed(&shop, &[]).len(), listed(&shop, &["--all"]).len()], [0, 5]);
}

#[test]
fn a_message_whose_cause_remains_is_a_dead_letter_again() {
    let shop = Shop::new("");
    shop.sql(&shop.run(&["sql", "--max-bytes", "4000000"]).stdout);
    create_small(&shop.named("events"));
    shop.configure_all(
        "messages: {topics: [NAME.events]}",
        "kafka: {brokers: [${BROKERS}]}",
        POLICY,
    );
    shop.catch_up();
    shop.sql("SELECT waybill.send('$NAME.events', 'k', repeat('x', 3000000))");
    shop.catch_up();
    shop.waybill("dead-letters", &["--resend"])
        .exited(1, &["1 message(s) became dead letters again"]);
    assert_eq!([listed(&shop, &[]).len(), listed(&shop, &["--all"]).len()], [1, 2]);

    alter_topic(&shop.named("events"), "max.message.bytes", "5000000");
    let sink = "kafka: {brokers: [${BROKERS}], client: {max.request.size: 5000000}}";
    shop.configure_all("messages: {topics: [NAME.events]}", sink, POLICY);
    shop.waybill("dead-letters", &["--resend"]).exited(0, &["1 message(s) sent"]);
    assert!(shop.values("events") == ["x".repeat(3_000_000)]);
    assert_eq!(shop.catch_up().delivered(), 0);
}

#[test]
fn a_record_of_a_kafka_source_is_read_again() {
    let shop = Shop::with(&format!(
        "name: NAME\nsource: {{kafka: {{KAFKA, topics: [NAME.in], start: beginning}}}}\n\
         sink: {{kafka: {{KAFKA, topic: NAME.out}}}}\n{POLICY}"
    ));
    let large = "x".repeat(5000);
    Writer::new(shop.named("in"), 1).values(0, ["a", &large, "b"]);
    create_small(&shop.named("out"));
    shop.catch_up();
    alter_topic(&shop.named("out"), "max.message.bytes", "100000");
    shop.waybill("dead-letters", &["--resend"]).succeeded();
    let mut values = shop.values("out");
    values.sort();
    assert_eq!(values, ["a", "b", &large]);
}

#[test]
fn what_cannot_be_sent_again_is_named_and_can_be_discarded() {
    let shop = Shop::new("");
    let change = r#"{"op":"c","source":{"schema":"s","table":"t"},"after":{"a":1}}"#;
    shop.write("in.jsonl", format!("{change}\n{{oops\n"));
    shop.configure_file("path: in.jsonl, decode: debezium", "topic: NAME.out", POLICY);
    shop.catch_up();
    shop.waybill("dead-letters", &["--resend"]).exited(1, &["cannot be sent again", "--discard"]);
    assert_eq!(listed(&shop, &[]).len(), 1);
    shop.waybill("dead-letters", &["--discard"]).exited(0, &["1 dead letter(s) discarded"]);
    assert_eq!(listed(&shop, &[]).len(), 0);
    assert_eq!(shop.values("out"), [r#"{"a":1}"#]);
}

#[test]
fn a_message_that_another_sink_has_had_is_not_sent_again() {
    let shop = Shop::with(&format!(
        "kind: Pipeline
metadata: {{name: NAME}}
spec:
  {POLICY}
  vertices:
    - {{name: in, source: {{kafka: {{KAFKA, topics: [NAME.in], start: beginning}}}}}}
    - {{name: a, sink: {{kafka: {{KAFKA, topic: NAME.a}}}}}}
    - {{name: b, sink: {{kafka: {{KAFKA, topic: NAME.b}}}}}}
  edges: [{{from: in, to: a}}, {{from: in, to: b}}]"
    ));
    Writer::new(shop.named("in"), 1).values(0, ["x".repeat(5000)]);
    create_small(&shop.named("a"));
    shop.catch_up();
    shop.waybill("dead-letters", &["--resend"]).exited(1, &["cannot be sent again"]);
    assert_eq!(shop.values("b").len(), 1);
}
