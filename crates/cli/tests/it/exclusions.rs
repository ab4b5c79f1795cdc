//! An excluded column stays excluded, whatever DDL and the file's other entries say.

use crate::harness::{MARIADB, MYSQL, Shop, assert_lines};

const TABLE: &str = "CREATE TABLE u (id int PRIMARY KEY, gone int, card text, note text);
                     ALTER TABLE u DROP COLUMN gone";
const EXCLUDE: &str = "tables: {u: {exclude: [card]}}";

fn on_every_database() -> [Shop; 3] {
    [Shop::new(TABLE), Shop::on_mysql(&MYSQL, TABLE), Shop::on_mysql(&MARIADB, TABLE)]
}

#[test]
fn a_renamed_column_stays_withheld_through_restarts_snapshots_and_verify() {
    for shop in on_every_database() {
        shop.configure("", EXCLUDE);
        shop.catch_up();
        shop.sql(
            "INSERT INTO u VALUES (1, '4111', 'a');
             ALTER TABLE u RENAME COLUMN card TO tmp; ALTER TABLE u ADD card text;
             INSERT INTO u VALUES (2, '4111', 'b', '4111');
             ALTER TABLE u RENAME COLUMN tmp TO card_old; ALTER TABLE u RENAME COLUMN note TO memo;
             INSERT INTO u VALUES (3, '4111', 'c', '4111')",
        );
        shop.catch_up().said(&["`card_old`", "is withheld"]);
        shop.sql("INSERT INTO u VALUES (4, '4111', 'd', '4111')");
        shop.catch_up();
        assert_lines(
            &shop.lines(),
            r#"u {"id":1} {"id":1,"memo":"a"} waybill.repair=alter
               u {"id":2} {"id":2,"memo":"b"} waybill.repair=alter
               u {"id":1} {"id":1,"note":"a"}
               u {"id":2} {"id":2,"note":"b"}
               u {"id":3} {"id":3,"memo":"c"}
               u {"id":4} {"id":4,"memo":"d"}"#,
        );
        shop.waybill("snapshot", &["u"]).succeeded();
        let running = shop.spawn(&[]);
        shop.waybill("verify", &[]).exited(0, &["4 rows"]);
        running.stop();
        assert!(shop.lines().len() == 10 && !shop.lines().concat().contains("4111"));

        shop.configure("", "");
        shop.sql("INSERT INTO u VALUES (5, 'free', 'e', NULL)");
        shop.catch_up();
        assert!(shop.lines().last().unwrap().contains(r#""card_old":"free""#));
    }
}

#[test]
fn a_renamed_table_keeps_its_exclusions() {
    for shop in on_every_database() {
        shop.configure("", EXCLUDE);
        let mut running = shop.start();
        shop.sql("ALTER TABLE u RENAME TO v; INSERT INTO v VALUES (1, '4111', 'a')");
        running.await_that("the row", |_| shop.records().len() == 1);
        running.stop();
        shop.sql("ALTER TABLE v RENAME TO w; INSERT INTO w VALUES (2, '4111', 'b')");
        shop.catch_up();
        assert_lines(
            &shop.lines(),
            r#"w {"id":1} {"id":1,"note":"a"}
               v {"id":1} {"id":1,"note":"a"}
               w {"id":2} {"id":2,"note":"b"}"#,
        );
        shop.configure("", "tables: {u: {exclude: [card]}, w: {exclude: [ntoe]}}");
        shop.try_catch_up().exited(2, &["has no column `ntoe`"]);
    }
}

#[test]
fn columns_that_swap_names_are_both_withheld() {
    for shop in on_every_database() {
        shop.configure("", EXCLUDE);
        shop.catch_up();
        shop.sql(
            "ALTER TABLE u RENAME COLUMN card TO x; ALTER TABLE u RENAME COLUMN note TO card;
             ALTER TABLE u RENAME COLUMN x TO note; INSERT INTO u VALUES (1, '4111', 'a')",
        );
        shop.catch_up();
        assert_lines(&shop.lines(), r#"u {"id":1} {"id":1}"#);
    }
}

#[test]
fn a_row_logged_under_the_old_name_is_withheld_when_the_file_has_the_new_one() {
    let shop = Shop::new(TABLE);
    shop.configure("", EXCLUDE);
    shop.catch_up();
    shop.sql("INSERT INTO u VALUES (1, '4111', 'a'); ALTER TABLE u RENAME card TO pan");
    shop.configure("", "tables: {u: {exclude: [pan]}}");
    shop.catch_up();
    assert_lines(&shop.lines(), r#"u {"id":1} {"id":1,"note":"a"}"#);
}

#[test]
fn every_exclude_that_matches_a_table_applies() {
    let shop = Shop::new(&format!("{TABLE}; INSERT INTO u VALUES (1, '4111', 'a')"));
    shop.configure(
        "",
        concat!(
            r#"tables: {"public.*": {exclude: ["card?"]}, "*": {exclude: note}, "#,
            "public.u: {topic: NAME.own}}"
        ),
    );
    shop.catch_up();
    assert_lines(&shop.lines(), r#"NAME.own {"id":1} {"id":1}"#);
}

#[test]
fn a_pipeline_file_that_would_send_more_than_was_meant_is_refused() {
    let shop = Shop::new("");
    for (source, sink, said) in [
        ("tables: ", "", "`tables` is empty"),
        ("publication: ", "", "`publication` is empty"),
        ("", r#"tables: {"public.*": {topic: a}, "public.u*": {key: id}}"#, "can never apply"),
        ("", "tables: {u: {topic: a}, public.u: {key: id}}", "can never apply"),
        (
            "tables: [u]",
            "tables: {v: {exclude: ['card?']}}",
            "`public.v` is not among the captured",
        ),
        ("", "tables: {u: {include: [id]}}", "use one of: topic, bare_key"),
    ] {
        shop.configure(source, sink);
        shop.waybill("check", &[]).exited(2, &[said]);
    }
    shop.configure_text("{name: a, source: {kafka: {KAFKA, topics: t, partitions: }}, sink: log}");
    shop.waybill("check", &[]).exited(2, &["`partitions` is empty"]);
}
