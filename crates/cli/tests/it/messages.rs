//! `waybill.send`, and outbox tables.

use serde_json::{Value, json};

use crate::harness::{Running, Shop, assert_lines, create_topic, in_source_order};

pub fn shop(schema: &str, source: &str) -> Shop {
    let shop = Shop::new(schema);
    let definition = shop.run(&["sql"]).succeeded().stdout;
    shop.sql(&definition.repeat(2));
    shop.configure(&format!("messages: {{topics: ['NAME.out*']}}, {source}"), "partitions: 2");
    shop.catch_up();
    shop
}

#[test]
fn a_message_commits_or_rolls_back_with_its_transaction() {
    let shop = shop("CREATE TABLE t (id int PRIMARY KEY)", "");
    shop.sql(
        r#"BEGIN; INSERT INTO t VALUES (1);
           SELECT waybill.send('$NAME.out', 'k', 'text é', '{"a": "1", "n": null, "x": 1.10}');
           SAVEPOINT s; SELECT waybill.send('$NAME.out', 'k', 'undone'); ROLLBACK TO s;
           SELECT waybill.send('$NAME.out', NULL, '{"a": 1}'::jsonb,
               '[["r", "1"], ["r", {"base64": "/w=="}]]', partition => 1);
           SELECT waybill.send('$NAME.out', '', '\x0aff'::bytea),
               waybill.send('$NAME.out', 'gone', NULL); COMMIT;
           BEGIN; SELECT waybill.send('$NAME.out', 'k', 'rolled back'); ROLLBACK;
           SELECT pg_logical_emit_message(true, 'another program', 'x');"#,
    );
    shop.catch_up();
    assert_lines(
        &shop.lines(),
        r#"t {"id":1} {"id":1}
           NAME.out k text é a=1 n=null x=1.10
           NAME.out null {"a": 1} r=1 r=[255]
           NAME.out  [10, 255]
           NAME.out gone null"#,
    );
    let records = shop.records();
    assert!(
        records
            .iter()
            .all(|record| record.header("waybill.txn") == records[0].header("waybill.txn"))
    );
    assert_eq!((records[2].partition, records[4].number("waybill.count")), (1, Some(5)));
}

#[test]
fn a_non_transactional_message_is_sent_once_despite_a_rollback() {
    let shop = shop("CREATE TABLE t (id int PRIMARY KEY)", "tables: []");
    for value in ["a", "b"] {
        shop.sql(&format!(
            "INSERT INTO t VALUES (ascii('{value}')); BEGIN;
             SELECT waybill.send('$NAME.out', 'k', '{value}', transactional => false); ROLLBACK"
        ));
        assert_eq!((shop.catch_up().delivered(), shop.catch_up().delivered()), (1, 0));
    }
    assert_lines(&shop.lines(), "NAME.out k a\nNAME.out k b");
}

#[test]
fn the_send_function_refuses_what_kafka_would_reject() {
    let mut client = shop("", "").connect();
    for (arguments, said) in [
        ("'a b', 'k', 'v'", "cannot name a Kafka topic"),
        ("NULL, 'k', 'v'", "cannot name a Kafka topic"),
        ("'t', 'k', repeat('x', 1000000)", "over the limit"),
        ("'t', 'k', 'v', '7'", "not headers"),
        (r#"'t', 'k', 'v', '{"Waybill.txn": 1}'"#, "not headers"),
        ("'t', 'k', 'v', partition => -1", "negative"),
    ] {
        let error = client.batch_execute(&format!("SELECT waybill.send({arguments})")).unwrap_err();
        assert!(error.as_db_error().unwrap().message().contains(said), "{error:?}");
    }
}

#[test]
fn no_message_can_halt_the_pipeline() {
    let shop = shop("", "");
    create_topic(&shop.named("out.small"), 1, &[("max.message.bytes", "3000")]);
    shop.sql(
        r"SELECT pg_logical_emit_message(true, 'waybill', '\xff00'::bytea);
          SELECT pg_logical_emit_message(false, 'waybill', E'{}\n');
          SELECT waybill.send('$NAME.secret', 'k', 'v');
          SELECT waybill.send('$NAME.out.small', 'k', repeat('x', 4000));
          SELECT waybill.send('$NAME.out_small', 'k', 'collides');
          SELECT waybill.send('$NAME.out', 'k', 'v', partition => 9);
          SELECT waybill.send('$NAME.out', 'k', 'good')",
    );
    shop.catch_up().said(&["dead letters: 6", "not among the source's `messages.topics`"]);
    assert_eq!(shop.values("out"), ["good"]);
    let dead_letters = in_source_order(&[shop.named("dead-letter")]);
    assert!(
        dead_letters.len() == 6
            && dead_letters.iter().all(|record| record.json()["value"]["base64"].is_string())
    );
}

#[test]
fn a_full_disk_stops_the_pipeline_and_rejects_no_message() {
    let shop = shop("CREATE TABLE t (id int PRIMARY KEY)", "");
    shop.sql(
        "BEGIN; INSERT INTO t SELECT generate_series(1, 100);
         SELECT count(waybill.send('$NAME.out', n::text, repeat('x', 10000))) \
             FROM generate_series(1, 1000) n;
         COMMIT",
    );
    let mut no_disk = shop.command(&["run", "pipeline.yaml", "--until-caught-up"]);
    Running::spawn(no_disk.env("TMPDIR", "/nonexistent")).wait().exited(1, &["cannot be held"]);
    assert_eq!(shop.records().len(), 0);
    shop.catch_up();
    assert_eq!((shop.values("public.t").len(), shop.values("out").len()), (100, 1000));
}

#[test]
fn a_dead_letter_holds_the_whole_message_however_large() {
    let shop = shop("", "");
    create_topic(&shop.named("out"), 1, &[("max.message.bytes", "3000")]);
    for length in [4000, 900_000] {
        shop.sql(&format!(
            r#"SELECT waybill.send('$NAME.out', '\xff'::bytea,
               convert_to(repeat('"', {length}), 'UTF8'), '{{"h": "1"}}', 0)"#
        ));
    }
    shop.catch_up().said(&["dead letters: 2"]);
    let dead_letters = in_source_order(&[shop.named("dead-letter")]);
    let large = dead_letters[1].json();
    let parts = &dead_letters[2..];
    assert_eq!(large["parts"], parts.len());
    let joined =
        String::from_iter(parts.iter().map(|it| it.json()["text"].as_str().unwrap().to_owned()));
    let held =
        [dead_letters[0].json()["record"].take(), serde_json::from_str::<Value>(&joined).unwrap()];
    for (mut record, length) in held.into_iter().zip([4000, 900_000]) {
        assert!(record["timestamp"].take().is_i64());
        let expected = json!({
            "topic": shop.named("out"), "partition": 0, "offset": null, "timestamp": null,
            "key": {"base64": "/w=="}, "value": "\"".repeat(length), "headers": [["h", "1"]],
        });
        assert!(record == expected, "the message of {length} bytes differs");
    }
}

#[test]
fn an_outbox_sends_its_inserts_and_nothing_else() {
    let shop = Shop::new(
        r#"CREATE TABLE t (id int PRIMARY KEY);
           CREATE TABLE outbox (id int, aggregatetype text, aggregateid text, type text,
               payload jsonb);
           INSERT INTO outbox VALUES (1, 'order', '7', 'old', '{"a": 1}')"#,
    );
    shop.configure("tables: t, outbox: {table: outbox, value: body}", "");
    shop.try_catch_up().exited(2, &["has no column `body`"]);
    shop.configure(
        "tables: t, outbox: {table: outbox, topic_prefix: NAME., headers: [id, type]}",
        "",
    );
    shop.catch_up();
    shop.sql(
        "BEGIN; INSERT INTO t VALUES (1);
         INSERT INTO outbox VALUES (2, 'order', '8', 'new', NULL); UPDATE outbox SET id = 0;
         DELETE FROM outbox; COMMIT; TRUNCATE outbox",
    );
    shop.catch_up();
    assert_lines(
        &shop.lines(),
        "NAME.order 7 {\"a\": 1} id=1 type=old\nt {\"id\":1} {\"id\":1}\n\
         NAME.order 8 null id=2 type=new",
    );
    assert_eq!(shop.records()[2].number("waybill.count"), Some(2));
    shop.sql("INSERT INTO outbox VALUES (4, 'order', '6', 'again', '{}')");
    shop.catch_up();
    shop.waybill("snapshot", &["outbox"]).succeeded();
    shop.catch_up();
    assert!(shop.lines().contains(&"NAME.order 6 {} id=4 type=again waybill.repeat=true".into()));
    shop.sql("INSERT INTO outbox VALUES (3, 'no topic', '9')");
    shop.try_catch_up().exited(1, &["of `public.outbox`", "cannot hold ' '"]);
    shop.sql("UPDATE outbox SET aggregatetype = 'order'");
    shop.configure("tables: [], outbox: public.outbox", "");
    assert!(
        shop.waybill("run", &["--dry-run", "--until-caught-up"])
            .succeeded()
            .stdout
            .starts_with(r#"{"topic":"outbox.event.order""#)
    );
}
