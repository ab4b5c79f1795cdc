//! A restart must accept whatever the running pipeline accepted, and refuse a change of format.

use crate::harness::{MYSQL, Shop, assert_lines};

#[test]
fn tables_that_a_running_pipeline_warns_of_stop_no_command() {
    let shop = Shop::new(
        "CREATE TABLE orders (id int PRIMARY KEY, tenant text, card text);
         INSERT INTO orders VALUES (1, 'a', '4111')",
    );
    shop.configure("", r#"tables: {"public.*": {headers: tenant, exclude: card}}"#);
    let mut running = shop.start();
    shop.sql(
        "CREATE TABLE orders_backup AS SELECT * FROM orders;
         CREATE TABLE notes (id int PRIMARY KEY); INSERT INTO notes VALUES (1);
         CREATE SCHEMA repack; ALTER EXTENSION plpgsql ADD SCHEMA repack;
         CREATE TABLE repack.table_1 AS SELECT * FROM orders;
         CREATE TABLE repack.log_1 (id int PRIMARY KEY, row orders);
         INSERT INTO repack.log_1 SELECT id, orders FROM orders",
    );
    running.await_log("has no column `tenant`");
    shop.await_confirmed(&mut running);
    let mut standby = shop.spawn(&[]);
    standby.await_log("standing by");
    running.stop();
    standby.await_log("streaming from");
    shop.waybill("snapshot", &["notes"]).succeeded();
    shop.waybill("verify", &[]).exited(0, &["`public.orders_backup` has no replica identity"]);
    shop.waybill("snapshot", &["orders_backup"]).exited(1, &["has no replica identity"]);
    shop.waybill("check", &["--connect"]).succeeded();
    standby.stop();
    shop.catch_up();
    assert_lines(
        &shop.lines(),
        r#"notes {"id":1} {"id":1}
           notes {"id":1} {"id":1} waybill.repeat=true
           orders {"id":1} {"id":1,"tenant":"a"} tenant=a"#,
    );
}

#[test]
fn a_new_mysql_table_without_a_header_column_stops_no_restart() {
    let shop = Shop::on_mysql(&MYSQL, "CREATE TABLE a (id int PRIMARY KEY, tenant text)");
    shop.configure("", r#"tables: {"NAME.*": {headers: tenant}}"#);
    shop.catch_up();
    shop.sql("CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1)");
    shop.catch_up().said(&["has no column `tenant`"]);
    assert_lines(&shop.lines(), r#"b {"id":1} {"id":1}"#);
}

#[test]
fn another_format_for_the_same_topics_is_refused_until_it_is_allowed() {
    let shop = Shop::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    shop.catch_up();
    shop.sql("INSERT INTO t VALUES (2)");
    shop.configure("", "format: debezium");
    let said = ["are in format `json`, and the file now has `debezium`", "format_change: allow"];
    shop.waybill("check", &["--connect"]).exited(1, &said);
    shop.try_catch_up().exited(1, &said);
    assert_eq!(shop.records().len(), 1);
    shop.configure("", "format: debezium, topic_prefix: NAME.v2");
    shop.catch_up();
    shop.configure("", "format: debezium");
    shop.try_catch_up().exited(1, &said);
    shop.configure("", "format: debezium, format_change: allow");
    shop.catch_up();
    shop.configure("", "format: debezium");
    shop.catch_up();
    shop.configure("", "format: debezium, decimals: string");
    shop.try_catch_up().exited(1, &["with string decimals"]);
}
