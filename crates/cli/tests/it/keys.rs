//! Each key's last record is its row, however keys move.

use crate::harness::{Shop, assert_lines};

const DEFERRABLE: &str = "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v int);
    ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)";

#[track_caller]
fn assert_topic_is_table(shop: &Shop) {
    let rows = shop.sql(r#"SELECT row_to_json(t)::text COLLATE "C" FROM t ORDER BY 1"#);
    assert!(shop.replay("t") == Vec::from_iter(rows.lines()), "{:?}", &shop.replay("t").get(..9));
}

#[test]
fn a_deferrable_key_ends_with_the_row_that_keeps_it() {
    let shop = Shop::new(DEFERRABLE);
    shop.catch_up();
    for statements in [
        "UPDATE t SET id = id + 1",
        "UPDATE t SET id = 6 - id",
        "UPDATE t SET id = 3 WHERE v = 1; UPDATE t SET id = 9 WHERE v = 1",
        "INSERT INTO t VALUES (3, 7); UPDATE t SET v = 8 WHERE v = 2; DELETE FROM t WHERE v = 8",
        "INSERT INTO t SELECT * FROM t;
         DELETE FROM t WHERE ctid IN (SELECT min(ctid) FROM t GROUP BY id)",
        "INSERT INTO t VALUES (20, 20); SET CONSTRAINTS ALL IMMEDIATE; ALTER TABLE t ADD w int;
         DELETE FROM t WHERE id = 20; UPDATE t SET w = 1",
    ] {
        shop.sql(&format!("BEGIN; {statements}; COMMIT"));
        shop.catch_up();
        assert_topic_is_table(&shop);
    }
}

#[test]
fn a_large_transaction_on_a_deferrable_key_goes_through_disk_and_stays_in_order() {
    let shop = Shop::new(&format!(
        "{DEFERRABLE}; INSERT INTO t SELECT n, n FROM generate_series(4, 30000) n;
         CREATE TABLE other (id int PRIMARY KEY)"
    ));
    shop.catch_up();
    shop.sql("BEGIN; UPDATE t SET id = id + 1; INSERT INTO other VALUES (1); COMMIT");
    shop.catch_up();
    assert_topic_is_table(&shop);
    let last = shop.records().pop().unwrap();
    assert_eq!((last.number("waybill.count"), last.topic), (Some(30_002), shop.topic("other")));
}

#[test]
fn a_table_with_no_key_has_its_old_rows_in_a_header() {
    let shop = Shop::new("CREATE TABLE t (n int, card text); ALTER TABLE t REPLICA IDENTITY FULL");
    shop.configure("", "tables: {t: {exclude: card}}");
    shop.catch_up();
    shop.sql("INSERT INTO t VALUES (1, '4111'); UPDATE t SET n = 2; DELETE FROM t");
    shop.catch_up();
    assert_lines(
        &shop.lines(),
        r#"t null {"n":1}
           t null {"n":2} waybill.before={"n":1}
           t null null waybill.before={"n":2}"#,
    );
}

fn scripted(schema: &str, url: &str, body: &str) -> Shop {
    let shop = Shop::new(schema);
    shop.configure_all("", "kafka: {brokers: [${BROKERS}]}", "steps: {script: s.sqd}");
    write_script(&shop, url, body);
    shop
}

fn write_script(shop: &Shop, url: &str, body: &str) {
    let script = format!(
        "OPTIONS METADATA (change_op); DESCRIPTION TABLE public.t AS T;
         DATASTORE cdc://any OF UTSCDC AS CDCIN DESCRIBED BY T;
         DATASTORE kafka:///NAME.public.t{url} OF JSON FORMAT TOMBSTONE AS OUT DESCRIBED BY T;
         PROCESS INTO OUT SELECT {{ {body} }} FROM CDCIN;"
    );
    shop.write("s.sqd", script.replace("NAME", &shop.name));
}

/// Each record's key, and whether it is a tombstone.
fn keys(shop: &Shop) -> String {
    let show = |record: crate::harness::Record| {
        let sign = if record.value.is_some() { '+' } else { '-' };
        format!("{sign}{}", record.key.unwrap().replace('\0', ""))
    };
    Vec::from_iter(shop.records().into_iter().map(show)).join(" ")
}

#[test]
fn a_script_sends_a_tombstone_for_the_old_key_when_a_key_changes() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, region text, n int)";
    let changes = "INSERT INTO t VALUES (1, 'eu', 0); UPDATE t SET n = 1; UPDATE t SET id = 2;
                   UPDATE t SET region = 'us'";
    let full = &format!("{table}; ALTER TABLE t REPLICA IDENTITY FULL");
    let computed = "OUTMSG(0, 'seen') SETURLKEY(OUT, STRING(region, id)) REPLICATE(OUT)";
    for (schema, url, body, expected) in [
        (table, "/key", "OUTMSG(0, 'seen') REPLICATE(OUT)", "+1 +1 -1 +2 +2"),
        (full, "/", computed, "+eu1 +eu1 -eu1 +eu2 -eu2 +us2"),
    ] {
        let shop = scripted(schema, url, body);
        shop.catch_up();
        shop.sql(changes);
        let log = shop.catch_up().stderr;
        assert_eq!((&*keys(&shop), log.matches("INFO seen").count()), (expected, 4), "{log}");
    }
}

#[test]
fn a_script_keeps_the_rows_of_a_deferrable_key() {
    let shop = scripted(DEFERRABLE, "/key", "REPLICATE(OUT)");
    shop.catch_up();
    shop.sql("UPDATE t SET id = id + 1");
    shop.catch_up();
    assert_eq!(keys(&shop), "+1 +2 +3 -1 +2 +3 +4");
}

#[test]
fn check_finds_that_a_delete_would_stop_a_script_and_the_fix_frees_a_halted_one() {
    let table =
        "CREATE TABLE t (id int PRIMARY KEY, tenant text); INSERT INTO t VALUES (1, 'acme')";
    let shop = scripted(table, "/key", "IF tenant = 'acme' { REPLICATE(OUT) }");
    let said = ["a delete from `public.t` would stop", "field `tenant`"];
    let checked = shop.waybill("check", &["--connect"]).exited(2, &said);
    shop.sql(&checked.statements().concat());
    shop.catch_up();

    shop.sql("ALTER TABLE t REPLICA IDENTITY DEFAULT; DELETE FROM t");
    shop.try_catch_up().exited(1, &["CDCOP(source) = 'D' OR"]);
    write_script(&shop, "/key", "IF CDCOP(CDCIN) = 'D' OR tenant = 'acme' { REPLICATE(OUT) }");
    assert!(!shop.catch_up().stderr.contains("would stop"));
    assert_eq!(keys(&shop), "+1 -1");
}

#[test]
fn a_key_that_the_log_does_not_hold_is_refused() {
    let shop = Shop::new("CREATE TABLE t (id int PRIMARY KEY, email text)");
    shop.configure("", "tables: {t: {key: email}}");
    shop.try_catch_up().exited(2, &["does not hold the old value of `email`"]);
}
