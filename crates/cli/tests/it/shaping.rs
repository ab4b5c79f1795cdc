//! The keys that choose, mask, rename, filter and route what a table sends.

use crate::harness::{MYSQL, Shop, assert_lines, check, check_in, create_topic, topic_names};

/// SHA-256 of `pepper` followed by `a@example.com`.
const HASHED: &str = "b933d59aaed37a1cf390cf5d081b2bc732116ea629ebd8fd26836f4b4d4849f0";

#[test]
fn a_row_that_leaves_a_filter_ends_its_key() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, region varchar(8), n int);
        INSERT INTO t VALUES (1, 'eu', 1), (2, 'us', 1), (3, NULL, 1), (4, 'uk', 10)";
    let changes =
        "UPDATE t SET region = 'us' WHERE id = 1; UPDATE t SET region = 'eu' WHERE id = 2;
        INSERT INTO t VALUES (5, 'us', 1), (6, 'uk', 9); UPDATE t SET n = 3 WHERE id = 2;
        DELETE FROM t WHERE id = 6";
    for shop in [Shop::new(schema), Shop::on_mysql(&MYSQL, schema)] {
        check_in(
            &shop,
            "tables: {t: {where: {region: [eu, uk], n: {below: 10}}, columns: [id, n]}}",
            changes,
            r#"t {"id":1} {"id":1,"n":1}
               t {"id":1} null
               t {"id":2} {"id":2,"n":1}
               t {"id":6} {"id":6,"n":9}
               t {"id":2} {"id":2,"n":3}
               t {"id":6} null"#,
        );
        shop.waybill("verify", &[]).succeeded();
    }
}

#[test]
fn a_masked_column_shows_nowhere() {
    for format in ["json", "debezium", "debezium, flatten: true, schemas: true"] {
        let shop = Shop::new(
            "CREATE TABLE t (email text PRIMARY KEY, card text, pin int, note text);
             ALTER TABLE t REPLICA IDENTITY FULL; CREATE TABLE log (LIKE t);
             ALTER TABLE log REPLICA IDENTITY FULL;
             INSERT INTO t VALUES ('a@example.com', 'hush-1', 987654, '')",
        );
        for table in ["t", "log"] {
            create_topic(&shop.topic(table), 1, &[("max.message.bytes", "9000")]);
        }
        let masks = "{email: {hash: sha256, salt: pepper}, card: {with: '***'}, pin: blank}";
        let sink = format!(
            "kafka: {{brokers: [${{BROKERS}}], format: {format}, \
             tables: {{'*': {{mask: {masks}, headers: [email, card]}}}}}}"
        );
        shop.configure_all("", &sink, "on_bad_record: dead-letter");
        let mut shown = shop.catch_up().stderr;
        shop.sql(
            "UPDATE t SET email = 'b@example.com', card = 'hush-2';
             UPDATE t SET note = repeat('x', 20000); INSERT INTO log SELECT * FROM t; DELETE FROM t",
        );
        shown += &shop.catch_up().stderr;
        let verified = shop.waybill("verify", &[]);
        let letters = shop.waybill("dead-letters", &[]).succeeded().stdout;
        assert!(letters.lines().count() >= 2, "{letters}");
        let lines = shop.lines();
        assert!(lines.iter().any(|it| it.contains(&format!(r#"{{"email":"{HASHED}"}}"#))
            && it.contains(&format!("email={HASHED} card=***"))));
        shown += &[lines.join("\n"), letters, verified.stdout, verified.stderr].concat();
        for secret in ["example.com", "hush", r#":987654"#, "pepper"] {
            assert!(!shown.contains(secret), "{format} shows {secret}:\n{shown}");
        }
    }
}

#[test]
fn a_masked_column_that_is_renamed_or_misspelt_is_never_sent_clear() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, card text); INSERT INTO t VALUES (1, 'hush')";
    for shop in [Shop::new(schema), Shop::on_mysql(&MYSQL, schema)] {
        shop.configure("", "tables: {t: {mask: {crad: blank}}}");
        shop.try_catch_up().exited(2, &["crad", "did you mean `card`"]);
        shop.configure("", "tables: {t: {mask: {card: {truncate: 2}}}}");
        shop.catch_up();
        shop.sql("ALTER TABLE t RENAME COLUMN card TO pan; INSERT INTO t VALUES (2, 'hush')");
        shop.catch_up().said(&["`pan`", "was masked as"]);
        assert_eq!(shop.replay("t"), [r#"{"id":1,"pan":"hu"}"#, r#"{"id":2,"pan":"hu"}"#]);
    }
}

#[test]
fn a_list_of_columns_lets_no_other_through_after_ambiguous_ddl() {
    let shop = Shop::new("CREATE TABLE t (id int PRIMARY KEY, secret text, name text)");
    shop.configure("", "tables: {t: {columns: [id, name]}}, mirror: false");
    shop.catch_up();
    shop.sql(
        "INSERT INTO t VALUES (1, 'hush', 'a'); ALTER TABLE t DROP secret;
         ALTER TABLE t RENAME name TO n; INSERT INTO t VALUES (2, 'b')",
    );
    shop.try_catch_up().exited(1, &["list both names"]);
    shop.configure("", "tables: {t: {columns: [id, name?, n?]}}, mirror: false");
    shop.catch_up();
    assert_lines(
        &shop.lines(),
        r#"t {"id":1} {"id":1,"name":"a"}
           t {"id":2} {"id":2,"n":"b"}"#,
    );
}

#[test]
fn verify_and_repair_see_through_the_rules() {
    for format in ["json", "debezium", "debezium, flatten: true, deletes: record"] {
        let shop = Shop::new(
            "CREATE TABLE t (id int PRIMARY KEY, email text, region text);
             INSERT INTO t VALUES (1, 'a@example.com', 'eu'), (2, 'b', 'us'), (3, 'c', 'eu'), (4, 'd', 'eu')",
        );
        let rules = "mask: {email: {hash: sha256, salt: pepper}}, rename: {id: number}, \
            where: {region: eu}, add_fields: {op: '{op}', at: '{source.ts_ms}'}";
        shop.configure(
            "",
            &format!("format: {format}, topic: 'NAME.{{table}}', tables: {{t: {{{rules}}}}}"),
        );
        let mut running = shop.start();
        shop.sql("UPDATE t SET email = 'e' WHERE id = 3; DELETE FROM t WHERE id = 4");
        shop.waybill("verify", &[]).succeeded();
        let count = shop.values("t").len();
        assert!(shop.values("t").iter().any(|value| value.contains(HASHED)));

        // This rewrite changes rows with no record in the log.
        shop.sql(
            "ALTER TABLE t ALTER region TYPE text USING CASE id WHEN 1 THEN 'us' ELSE 'eu' END",
        );
        running.await_that("the repair", |_| shop.values("t").len() >= count + 2);
        shop.waybill("verify", &[]).succeeded();
        let mut records = shop.records();
        records.retain(|record| record.topic == shop.named("t") && record.position().is_none());
        assert!(records.iter().any(|record| record.key.as_deref() == Some(r#"{"number":2}"#)));
        assert_eq!(
            shop.values("t").len(),
            count + 2 + usize::from(format == "debezium"),
            "{format}"
        );
    }
}

#[test]
fn a_table_is_left_out_of_a_pattern() {
    let schema = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE secrets (note text);
        INSERT INTO a VALUES (1); INSERT INTO secrets VALUES ('hush')";
    for shop in [Shop::new(schema), Shop::on_mysql(&MYSQL, schema)] {
        shop.configure("exclude_tables: [secrest]", "");
        shop.try_catch_up().exited(2, &["no table", "secrets"]);
        shop.configure("exclude_tables: [SECRETS, 'tmp_*']", "topic: 'NAME-{table}'");
        shop.catch_up();
        shop.sql(
            "CREATE TABLE tmp_1 (id int PRIMARY KEY); INSERT INTO tmp_1 VALUES (1);
             UPDATE secrets SET note = ''; INSERT INTO a VALUES (2)",
        );
        shop.catch_up();
        assert_eq!(topic_names(&shop.name), [format!("{}-a", shop.name)]);

        shop.configure("exclude_tables: [secrets]", "topic: 'NAME-{table}'");
        shop.catch_up();
        assert_lines(
            &shop.lines(),
            r#"NAME-a {"id":1} {"id":1}
               NAME-tmp_1 {"id":1} {"id":1}
               NAME-a {"id":2} {"id":2}"#,
        );
    }
}

#[test]
fn operations_are_skipped_and_a_key_is_bare() {
    check(
        "tables: {t: {skip: [read, delete], bare_key: true, add_headers: {op: '{op}', v: '{{1}'}}}",
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)",
        "INSERT INTO t VALUES (2); DELETE FROM t",
        r#"t 2 {"id":2} op=c v={1}"#,
    );
}

#[test]
fn rules_that_cannot_hold_are_refused_before_anything_is_sent() {
    let shop =
        Shop::new("CREATE TABLE t (id int PRIMARY KEY, a text, n int); INSERT INTO t VALUES (1)");
    for (rules, said) in [
        ("mask: {id: blank}", "key"),
        ("mask: {a: {hash: sha256}}", "salt"),
        ("rename: {a: n}", "`n`"),
        ("where: {n: many}", "many"),
        ("where: {region: eu}", "region"),
        ("add_fields: {a: x}", "`a`"),
        ("add_fields: {b: '{opp}'}", "did you mean `op`"),
    ] {
        shop.configure("", &format!("tables: {{t: {{{rules}}}}}"));
        assert_ne!(shop.try_catch_up().said(&[said]).code, Some(0), "{rules}");
    }
    assert_eq!(topic_names(&shop.name), [""; 0]);
}
