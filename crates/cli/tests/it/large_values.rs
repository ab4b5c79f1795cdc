//! Large (TOASTed) values that an update leaves out of PostgreSQL's log.

use std::thread;

use waybill_testkit::Postgres;

use crate::avro::{BARE, in_python};
use crate::encodings;
use crate::harness::{Shop, assert_lines, until};

const LENGTH: usize = 3000;

/// SQL for a value that is stored out of line.
fn large(letter: char) -> String {
    format!("repeat('{letter}', {LENGTH})")
}

/// SQL for a table with two rows, whose bodies are made of `a` and of `b`.
fn table(name: &str) -> String {
    format!(
        "CREATE TABLE {name} (id int PRIMARY KEY, n int, body text);
         ALTER TABLE {name} ALTER body SET STORAGE EXTERNAL;
         INSERT INTO {name} VALUES (1, 0, {}), (2, 0, {});",
        large('a'),
        large('b')
    )
}

/// A shop whose pipeline has a slot and sends only changes.
fn streaming(schema: &str, source: &str, sink: &str) -> Shop {
    let shop = Shop::new(schema);
    shop.configure(&format!("snapshot: never, {source}"), sink);
    shop.catch_up();
    shop
}

/// Shortens each large value to its letter and an ellipsis.
fn shorten(line: &str) -> String {
    let mut line = line.to_owned();
    for letter in ["a", "b", "c", "s", "λ"] {
        line = line.replace(&letter.repeat(LENGTH), &format!("{letter}…"));
    }
    line
}

#[track_caller]
fn assert_records(shop: &Shop, expected: &str) {
    assert_lines(&Vec::from_iter(shop.lines().iter().map(|line| shorten(line))), expected);
}

#[test]
fn a_value_is_fetched_and_named_in_every_format() {
    for format in ["json", "debezium", &format!("avro, {BARE}")] {
        let shop = streaming(&table("t"), "", &format!("format: {format}"));
        shop.sql("UPDATE t SET n = 1 WHERE id = 1");
        shop.catch_up();
        let record = &shop.records()[0];
        assert_eq!(record.header("waybill.fetched"), Some("body"));
        assert_eq!(record.header("waybill.unchanged"), None);
        let value = match format {
            "json" | "debezium" => record.value.clone().unwrap(),
            _ => in_python(&shop.topic("t"), "").remove(0),
        };
        assert!(shorten(&value).contains(r#"{"id":1,"n":1,"body":"a…"}"#), "{value}");
    }
}

#[test]
fn omit_leaves_the_value_out() {
    let shop = streaming(&table("t"), "large_values: omit", "");
    shop.sql("UPDATE t SET n = 1 WHERE id = 1");
    shop.catch_up();
    assert_records(&shop, r#"t {"id":1} {"id":1,"n":1} waybill.unchanged=body"#);
}

#[test]
fn a_logged_value_of_the_same_transaction_is_used_and_follows_its_row() {
    let shop = streaming(&table("t"), "", "");
    shop.sql(&format!(
        "BEGIN; UPDATE t SET body = {} WHERE id = 1; UPDATE t SET id = 3 WHERE id = 1;
         UPDATE t SET n = 1 WHERE id = 3;
         UPDATE t SET n = 1 WHERE id = 2; UPDATE t SET n = 2 WHERE id = 2; COMMIT;
         UPDATE t SET n = 2 WHERE id = 3; UPDATE t SET body = NULL WHERE id = 3",
        large('c')
    ));
    shop.catch_up();
    assert_records(
        &shop,
        r#"t {"id":1} {"id":1,"n":0,"body":"c…"}
           t {"id":1} null
           t {"id":3} {"id":3,"n":0,"body":"c…"}
           t {"id":3} {"id":3,"n":1,"body":"c…"}
           t {"id":2} {"id":2,"n":1,"body":"b…"} waybill.fetched=body
           t {"id":2} {"id":2,"n":2,"body":"b…"} waybill.fetched=body
           t {"id":3} {"id":3,"n":2,"body":null} waybill.fetched=body
           t {"id":3} {"id":3,"n":2,"body":null}"#,
    );
}

#[test]
fn a_row_that_has_moved_ends_whole_and_one_that_has_gone_is_no_failure() {
    let shop = streaming(&(table("t") + &table("dropped")), "", "");
    shop.sql(
        "UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET id = 3 WHERE id = 1;
         UPDATE t SET n = 1 WHERE id = 2; DELETE FROM t WHERE id = 2;
         UPDATE dropped SET n = 1 WHERE id = 1; DROP TABLE dropped",
    );
    assert!(!shop.catch_up().stderr.contains("cannot be fetched"));
    assert_records(
        &shop,
        r#"t {"id":1} {"id":1,"n":1} waybill.unchanged=body
           t {"id":1} null waybill.fetched=body
           t {"id":3} {"id":3,"n":1,"body":"a…"} waybill.fetched=body
           t {"id":2} {"id":2,"n":1} waybill.unchanged=body
           t {"id":2} null
           dropped {"id":1} {"id":1,"n":1} waybill.unchanged=body"#,
    );
}

#[test]
fn every_kind_of_key_finds_its_row_by_its_index() {
    let keys = [
        ("citext", "'MiXed'"),
        ("text", r"E'it''s \\ \t\n \\N é'"),
        ("text", "repeat('k', 2100)"),
        ("varchar(9)", "'v'"),
        ("char(5)", "'ab'"),
        ("bit(3)", "'101'"),
        ("bytea", r"'\x00ff5c'"),
        ("float4", "0.1"),
        ("float8", "'NaN'"),
        ("numeric", "1.10"),
        ("money", "12.34"),
        ("timestamptz", "'0044-03-15 12:00:00.000001+02 BC'"),
        ("interval", "'-1 mon 2 days 0.5 s'"),
        ("cidr", "'10.0.0.0/8'"),
        ("text[]", r#"'{"a,b",NULL}'"#),
        ("int4range", "'[1,5)'"),
        ("jsonb", r#"'{"a": [1]}'"#),
        ("mood", "'ok'"),
        ("good_mood", "'ok'"),
        ("pair", "(1, 'x y')"),
    ];
    let mut schema = "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('ok');
        CREATE DOMAIN good_mood AS mood; CREATE TYPE pair AS (a int, b text);
        ALTER DATABASE $NAME SET enable_seqscan = off;"
        .to_owned();
    let mut updates = String::new();
    for (index, (ty, key)) in keys.iter().enumerate() {
        schema += &format!(
            r#"CREATE TABLE t{index} (column1 int, "k ""1" {ty}, n int, body text,
                   PRIMARY KEY ("k ""1", column1));
               ALTER TABLE t{index} ALTER body SET STORAGE EXTERNAL;"#
        );
        if *ty == "text" {
            schema += &format!(r#"ALTER TABLE t{index} ALTER "k ""1" SET STORAGE EXTERNAL;"#);
        }
        let (a, b) = (large('a'), large('b'));
        schema += &format!("INSERT INTO t{index} VALUES (1, {key}, 0, {b}), (2, {key}, 0, {a});");
        updates += &format!("UPDATE t{index} SET n = 1 WHERE column1 = 2;");
    }
    let shop = streaming(&schema, "", "");
    shop.sql(&updates);
    let scans = "SELECT count(*) FROM pg_stat_user_tables WHERE idx_scan > ";
    let await_scans = |count: u32| {
        let all_scanned = || shop.sql(&format!("{scans} {count}")) == keys.len().to_string();
        until("a scan of each key's index", all_scanned);
    };
    await_scans(0);
    let log = shop.catch_up().stderr;
    let records = shop.records();
    assert_eq!(records.len(), keys.len());
    for (record, key) in records.iter().zip(keys) {
        assert_eq!(record.json()["body"], "a".repeat(LENGTH), "{key:?}: {log}");
    }
    await_scans(1);
}

#[test]
fn partitions_are_read_and_inheritance_children_are_not() {
    let (a, b) = (large('a'), large('b'));
    let schema = format!(
        r#"CREATE TABLE p (id int PRIMARY KEY, n int, body text) PARTITION BY RANGE (id);
           ALTER TABLE p ALTER body SET STORAGE EXTERNAL; CREATE TABLE p1 PARTITION OF p DEFAULT;
           INSERT INTO p VALUES (1, 0, {a});
           {} CREATE TABLE child (PRIMARY KEY (id)) INHERITS (t);
           INSERT INTO child VALUES (1, 0, {b});
           CREATE TABLE u (id text NOT NULL, n int NOT NULL, body text);
           CREATE UNIQUE INDEX identity ON u (id COLLATE "POSIX" text_pattern_ops, n DESC);
           ALTER TABLE u REPLICA IDENTITY USING INDEX identity, ALTER body SET STORAGE EXTERNAL;
           INSERT INTO u VALUES ('k', 0, {a})"#,
        table("t")
    );
    let shop = streaming(&schema, "", "");
    shop.sql(
        "UPDATE p SET n = 1; UPDATE ONLY t SET n = 1 WHERE id = 1; DELETE FROM ONLY t WHERE id = 1;
         UPDATE u SET n = 0",
    );
    shop.catch_up();
    assert_records(
        &shop,
        r#"p {"id":1} {"id":1,"n":1,"body":"a…"} waybill.fetched=body
           t {"id":1} {"id":1,"n":1} waybill.unchanged=body
           t {"id":1} null
           u {"id":"k","n":0} {"id":"k","n":0,"body":"a…"} waybill.fetched=body"#,
    );
}

#[test]
fn values_are_read_in_the_databases_encoding() {
    let shop = encodings::shop(
        "ISO_8859_7",
        &format!(
            r"CREATE TABLE t (id text PRIMARY KEY, n int, body text);
              ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
              INSERT INTO t VALUES ('α', 0, {0} || E'\t\\'),
                  ('β', 0, {0} || convert_from('\xff', 'ISO_8859_7'))",
            large('λ')
        ),
    );
    shop.configure("snapshot: never", "");
    shop.catch_up();
    shop.sql("UPDATE t SET n = 1 WHERE id = 'α'; UPDATE t SET n = 1 WHERE id = 'β'");
    shop.catch_up().said(&["bytes that are no text"]);
    assert_records(
        &shop,
        r#"t {"id":"α"} {"id":"α","n":1,"body":"λ…\t\\"} waybill.fetched=body
           t {"id":"β"} {"id":"β","n":1} waybill.unchanged=body"#,
    );
}

#[test]
fn the_publications_present_row_filter_and_column_list_apply() {
    let shop = Shop::new(&(table("t") + &table("u") + &table("v")));
    if shop.version() < 15 {
        return;
    }
    shop.sql("CREATE PUBLICATION p FOR TABLE t WHERE (id > 1), u, v");
    shop.configure("snapshot: never, publication: p", "mirror: false");
    shop.catch_up();
    shop.sql(
        "UPDATE t SET id = 3 WHERE id = 1; UPDATE t SET n = 1 WHERE id = 2;
         UPDATE u SET n = 1 WHERE id = 1; UPDATE v SET n = 1 WHERE id = 1;
         ALTER PUBLICATION p SET TABLE t WHERE (id > 2), u (id, n)",
    );
    shop.catch_up();
    assert_records(
        &shop,
        r#"t {"id":3} {"id":3,"n":0,"body":"a…"} waybill.fetched=body
           t {"id":2} {"id":2,"n":1} waybill.unchanged=body
           u {"id":1} {"id":1,"n":1} waybill.unchanged=body
           v {"id":1} {"id":1,"n":1} waybill.unchanged=body"#,
    );
}

#[test]
fn a_missing_grant_or_row_security_is_one_warning_and_the_stream_goes_on() {
    let shop = Shop::new(&format!(
        "{} CREATE PUBLICATION p FOR TABLE t; CREATE ROLE $NAME LOGIN REPLICATION",
        table("t")
    ));
    shop.configure("publication: p, snapshot: never", "mirror: false");
    let url = format!("DATABASE_URL={}", shop.url.replace("postgres@", &format!("{}@", shop.name)));
    let warnings_after = |sql: &str| {
        shop.sql(sql);
        let log = shop.waybill("run", &["--until-caught-up", "--set", &url]).succeeded().stderr;
        log.matches(r#"GRANT SELECT ON "public"."t""#).count()
    };
    warnings_after("");
    let update = "UPDATE t SET n = n + 1 WHERE id = 1;";
    assert_eq!(warnings_after(&update.repeat(9)), 1);
    assert_eq!(warnings_after(&format!("GRANT SELECT (id, body) ON t TO $NAME; {update}")), 0);
    assert_eq!(warnings_after(&format!("ALTER TABLE t ENABLE ROW LEVEL SECURITY; {update}")), 1);
    assert_lines(
        &Vec::from_iter(shop.lines()[8..].iter().map(|line| shorten(line))),
        r#"t {"id":1} {"id":1,"n":9} waybill.unchanged=body
           t {"id":1} {"id":1,"n":10,"body":"a…"} waybill.fetched=body
           t {"id":1} {"id":1,"n":11} waybill.unchanged=body"#,
    );
}

#[test]
fn a_table_that_took_the_name_is_never_read() {
    let schema =
        format!("{} {} UPDATE other SET body = {}", table("t"), table("other"), large('s'));
    let shop = streaming(&schema, "tables: [t, old*]", "mirror: false");
    shop.sql(
        "UPDATE t SET n = 1 WHERE id = 1; ALTER TABLE t RENAME TO old; ALTER TABLE other RENAME TO t",
    );
    shop.catch_up();
    assert_records(&shop, r#"t {"id":1} {"id":1,"n":1,"body":"a…"} waybill.fetched=body"#);
}

#[test]
fn an_excluded_column_that_took_the_name_is_never_sent() {
    for renames in [
        "ALTER TABLE t RENAME body TO x; ALTER TABLE t RENAME secret TO body;
         ALTER TABLE t RENAME x TO secret",
        "ALTER TABLE t DROP body; ALTER TABLE t RENAME secret TO body;
         ALTER TABLE t ADD secret text",
    ] {
        let schema =
            format!("{} ALTER TABLE t ADD secret text; UPDATE t SET secret = 'hidden'", table("t"));
        let shop = streaming(&schema, "", "tables: {t: {exclude: [secret]}}");
        shop.sql(&format!("UPDATE t SET n = 1 WHERE id = 1; {renames}"));
        shop.catch_up();
        let lines = shop.lines();
        assert!(lines.len() == 1 && !lines[0].contains("hidden"), "{renames}: {lines:?}");
    }
}

#[test]
fn a_locked_table_does_not_hold_up_the_stream() {
    let shop = streaming(&(table("t") + &table("u")), "", "");
    let mut running = shop.start();
    running.signal("STOP");
    let updates = "UPDATE t SET n = n + 1 WHERE id = 1;".repeat(2000);
    let mut migration = shop.connect();
    migration.batch_execute(&format!("{updates} UPDATE u SET n = 1 WHERE id = 1")).unwrap();
    migration.batch_execute("BEGIN; LOCK t").unwrap();
    running.signal("CONT");
    running.await_that("the other table's record", |_| shop.values("public.u").len() == 1);
    assert_eq!(running.log().matches("has locked the table").count(), 1);
    let records = shop.records();
    assert!(records[..2000].iter().all(|it| it.header("waybill.unchanged") == Some("body")));
    assert_eq!(records[2000].header("waybill.fetched"), Some("body"));

    migration.batch_execute("COMMIT").unwrap();
    running.await_that("a fetched value", |_| {
        shop.sql("UPDATE t SET n = 0 WHERE id = 1");
        shop.records().last().unwrap().header("waybill.fetched").is_some()
    });
}

#[test]
fn a_commit_that_is_not_yet_visible_is_awaited_only_if_it_moved_the_row() {
    let server =
        Postgres::start("synchronous_standby_names = 'absent'\nsynchronous_commit = local")
            .unwrap();
    let shop = Shop::on(&server, &table("t"));
    shop.configure("snapshot: never", "");
    let commit = |sql: &str| {
        let mut client = shop.connect();
        let sql = format!("SET synchronous_commit = on; {sql}");
        thread::spawn(move || client.batch_execute(&sql).unwrap())
    };
    let mut running = shop.start();
    let in_place = commit("UPDATE t SET n = 1 WHERE id = 1");
    running.await_that("the update's record", |_| shop.records().len() == 1);
    let moved = commit("UPDATE t SET id = 3 WHERE id = 2");
    running.await_log("waits to fetch large values");
    running.stop();
    assert_eq!(shop.records().len(), 1);

    let mut running = shop.start();
    running.await_log("waits to fetch large values");
    shop.sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
    in_place.join().unwrap();
    moved.join().unwrap();
    running.await_that("the moved row", |_| shop.records().len() == 3);

    // With `*`, waybill is the standby, so the commit becomes visible only once it is delivered.
    shop.sql("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()");
    let is_standby = "SELECT sync_state FROM pg_stat_replication";
    running.await_that("waybill to be the standby", |_| shop.sql(is_standby) == "sync");
    let awaits_waybill = commit("UPDATE t SET id = 4 WHERE id = 3");
    running.await_that("the commit to end", |_| awaits_waybill.is_finished());
    running.stop().said(&["which may be waybill"]);
    assert_records(
        &shop,
        r#"t {"id":1} {"id":1,"n":1,"body":"a…"} waybill.fetched=body
           t {"id":2} null waybill.fetched=body
           t {"id":3} {"id":3,"n":0,"body":"b…"} waybill.fetched=body
           t {"id":3} null
           t {"id":4} {"id":4,"n":0} waybill.unchanged=body"#,
    );
}

#[test]
fn one_statement_on_many_large_rows_is_fetched_in_bounded_memory() {
    const ROWS: usize = 600;
    let schema = format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text);
         INSERT INTO t SELECT id, 0, repeat(md5(id::text), 16000) FROM generate_series(1, {ROWS}) id"
    );
    let shop = streaming(&schema, "", "");
    let mut running = shop.start();
    shop.sql("UPDATE t SET n = 1");
    shop.await_confirmed(&mut running);
    let peak = running.peak_data_mib();
    assert!(peak < 200, "{peak} MiB, for 293 MiB of values");
    let digests = shop.sql("SELECT md5(id::text) FROM t ORDER BY id");
    let records = shop.records();
    assert_eq!(records.len(), ROWS);
    for (record, digest) in records.iter().zip(digests.lines()) {
        assert!(record.value.as_ref().unwrap().contains(&digest.repeat(16000)), "{:?}", record.key);
    }
}
