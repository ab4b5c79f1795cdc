//! The Kafka source with `consistent`, in front of scripts and Kafka sinks.

use crate::harness::{Shop, Writer, assert_lines};

const SCHEMA: &str = "CREATE TABLE orders (id int PRIMARY KEY, email text, total numeric(6,2));
    CREATE TABLE lines (id int PRIMARY KEY, sku text)";

fn downstream(upstream: &Shop, rest: &str) -> Shop {
    let source = format!("source: {{kafka: {{KAFKA, consistent: {}}}}}", upstream.name);
    Shop::with(&format!("name: NAME\n{source}\n{rest}"))
}

/// The records in the order of sending, with their transaction headers.
fn numbered(shop: &Shop) -> Vec<String> {
    let mut records = shop.records();
    records.sort_by_key(|record| record.header("waybill.order").map(String::from));
    let line = |record: &crate::harness::Record| {
        let [seq, count] =
            ["waybill.seq", "waybill.count"].map(|it| record.header(it).unwrap_or("-"));
        format!("{seq}/{count} {}", record.line().replace(&shop.named(""), ""))
    };
    records.iter().map(line).collect()
}

#[test]
fn rows_are_encoded_anew_once_and_keep_their_transactions() {
    let upstream = Shop::new(&format!("{SCHEMA}; INSERT INTO orders VALUES (1, 'hush', 1)"));
    upstream.configure(
        "",
        "partitions: 5, format: debezium, transaction_topic: NAME.txn, \
         tables: {orders: {headers: [email]}}",
    );
    let shop =
        downstream(&upstream, "sink: {kafka: {KAFKA, tables: {orders: {exclude: [email]}}}}");
    shop.try_catch_up().exited(1, &["run it first"]);
    upstream.catch_up();
    upstream.sql(
        "BEGIN; INSERT INTO orders VALUES (2, 'hush', 19.9); INSERT INTO lines VALUES (7, 'tea');
         UPDATE orders SET id = 3 WHERE id = 1; COMMIT; DELETE FROM lines",
    );
    upstream.catch_up();
    let status = || shop.waybill("status", &["--json"]).succeeded().stdout;
    assert!(status().contains(r#""lag_records":12"#), "{}", status());
    shop.crash_at("before-commit:records");
    shop.crash_at("after-commit:records");
    shop.catch_up();
    assert!(status().contains(r#""lag_records":0"#));
    assert_lines(
        &numbered(&shop),
        r#"-/- public.orders {"id":1} {"id":1,"total":1.00}
           1/- public.orders {"id":2} {"id":2,"total":19.90}
           2/- public.lines {"id":7} {"id":7,"sku":"tea"}
           3/- public.orders {"id":1} null
           4/4 public.orders {"id":3} {"id":3,"total":1.00}
           1/1 public.lines {"id":7} null"#,
    );
    let ids = |shop: &Shop| {
        let mut ids = Vec::from_iter(
            shop.records().iter().filter_map(|it| it.header("waybill.txn").map(String::from)),
        );
        ids.dedup();
        ids
    };
    assert_eq!(ids(&shop), ids(&upstream));
}

#[test]
fn a_script_reads_the_rows_and_a_scripts_records_are_read_as_messages() {
    let upstream = Shop::new(SCHEMA);
    upstream.catch_up();
    let scripted = downstream(&upstream, "steps: [{script: job.sqd}]\nsink: {kafka: {KAFKA}}");
    scripted.write(
        "job.sqd",
        format!(
            "OPTIONS METADATA(change_op); DESCRIPTION TABLE public.lines AS LINES KEY IS id;
             DATASTORE cdc://in OF UTSCDC AS CDCIN DESCRIBED BY LINES;
             DATASTORE kafka:///{} OF JSON AS OUT DESCRIBED BY LINES;
             PROCESS INTO OUT SELECT {{ REPLICATE(OUT) }} FROM CDCIN;",
            scripted.named("out")
        ),
    );
    upstream.sql("INSERT INTO lines VALUES (1, 'tea'), (2, 'rum')");
    upstream.catch_up();
    scripted.catch_up();
    let last = downstream(&scripted, "sink: {kafka: {KAFKA}}");
    last.try_catch_up().exited(1, &["it has no topic"]);
    let last = downstream(&scripted, "sink: {kafka: {KAFKA, topic: NAME.out}}");
    last.catch_up();
    assert_lines(
        &numbered(&last),
        r#"1/- out null {"change_op":"I","after_image":{"id":1,"sku":"tea"}}
           2/2 out null {"change_op":"I","after_image":{"id":2,"sku":"rum"}}"#,
    );
    let table = Shop::new("");
    table.configure_copy_of(&scripted, "");
    table.try_catch_up().exited(1, &["a table takes only rows"]);
}

#[test]
fn mistakes_and_loops_are_refused_and_a_strangers_record_is_a_bad_one() {
    let upstream = Shop::new(&format!("{SCHEMA}; INSERT INTO lines VALUES (1, 'tea')"));
    let stranger = Writer::new(upstream.topic("lines"), 1);
    upstream.catch_up();
    let shop = Shop::new("");
    for (source, said) in [
        ("consistent: NAME", "its own records"),
        ("consistent: a, group: b", "cannot stand beside `consistent`"),
        ("consistent: 'a b'", "not a pipeline's name"),
        ("topics: [a], schema_registry: 'http://h'", "without `consistent`"),
    ] {
        shop.configure_text(&format!(
            "{{name: NAME, source: {{kafka: {{KAFKA, {source}}}}}, sink: log}}"
        ));
        shop.waybill("check", &[]).exited(2, &[said]);
    }
    shop.configure_copy_of(&upstream, &format!("topics: [{}]", upstream.topic("lnes")));
    shop.waybill("check", &["--connect"]).said(&["has not written to", "lines"]);

    let looping = downstream(
        &upstream,
        &format!("sink: {{kafka: {{KAFKA, topic_prefix: {}}}}}", upstream.name),
    );
    looping.spawn(&[]).wait().exited(1, &["which the source reads"]);

    let shop = downstream(&upstream, "sink: {kafka: {KAFKA}}\non_bad_record: dead-letter");
    stranger.record(0, 1, [Some(b"x"), Some(b"not JSON")], &[]);
    shop.catch_up().said(&["is not a row of `public.lines`"]);
    shop.catch_up();
    assert_eq!(shop.values("dead-letter").len(), 1);
}

#[test]
fn a_hidden_column_stays_hidden_through_renames_and_a_start_at_the_end_is_kept() {
    let upstream = Shop::new(&format!("{SCHEMA}; INSERT INTO orders VALUES (1, 'hush', 1)"));
    upstream.catch_up();
    let shop = Shop::with(&format!(
        "name: NAME\nsource: {{kafka: {{KAFKA, consistent: {}, start: end}}}}\n\
         sink: {{kafka: {{KAFKA, tables: {{orders: {{exclude: [email]}}}}}}}}",
        upstream.name
    ));
    shop.catch_up();
    upstream.sql(
        "ALTER TABLE orders RENAME email TO mail; ALTER TABLE orders ADD note text;
         INSERT INTO orders VALUES (2, 'hush', 2, 'new')",
    );
    upstream.catch_up();
    shop.catch_up();
    assert_lines(
        &numbered(&shop),
        r#"1/1 public.orders {"id":2} {"id":2,"total":2.00,"note":"new"}
           -/- public.orders {"id":1} {"id":1,"total":1.00,"note":null} waybill.repair=alter"#,
    );
}
