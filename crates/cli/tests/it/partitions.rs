//! Partitions whose replica identity is not their parent's.

use crate::harness::{Shop, assert_lines};

#[test]
fn partitions_that_the_log_would_misreport_are_refused() {
    let shop = Shop::new(
        "CREATE TABLE a (n int) PARTITION BY LIST (n); ALTER TABLE a REPLICA IDENTITY FULL;
         CREATE TABLE a1 PARTITION OF a DEFAULT;
         CREATE TABLE b (n int PRIMARY KEY, code int NOT NULL) PARTITION BY LIST (n);
         CREATE TABLE b1 PARTITION OF b DEFAULT;
         CREATE UNIQUE INDEX code ON b1 (code); ALTER TABLE b1 REPLICA IDENTITY USING INDEX code;
         CREATE TABLE c (n int PRIMARY KEY) PARTITION BY LIST (n);
         CREATE UNLOGGED TABLE c1 PARTITION OF c DEFAULT; CREATE UNLOGGED TABLE scratch (n int)",
    );
    shop.waybill("check", &["--connect"]).exited(
        1,
        &[
            "partition `public.a1` of `public.a` has no replica identity",
            "error: the replica identity of partition `public.b1` lacks part of the key",
            "error: partition `public.c1` of `public.c` is unlogged",
            "warning: table `public.scratch` is unlogged",
        ],
    );
}

#[test]
fn a_new_partition_under_a_full_parent_loses_no_delete_and_invents_no_null() {
    let shop = Shop::new(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id);
         CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
         ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE t1 REPLICA IDENTITY FULL",
    );
    shop.configure("", "tables: {t: {headers: v}}");
    let mut running = shop.start();
    shop.sql(
        "CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); INSERT INTO t VALUES (1, 'a'), (2, 'b')",
    );
    running.await_log("lacks its parent's REPLICA IDENTITY FULL");
    shop.sql("DELETE FROM t");
    shop.await_confirmed(&mut running);
    running.stop();
    shop.catch_up();
    assert_lines(
        &shop.lines(),
        r#"t {"id":1} {"id":1,"v":"a"} v=a
           t {"id":2} {"id":2,"v":"b"} v=b
           t {"id":1} null v=a
           t {"id":2} null"#,
    );
}

#[test]
fn a_new_partition_with_no_key_is_given_its_parents_identity() {
    let shop = Shop::new(
        "CREATE TABLE t (n int) PARTITION BY LIST (n); ALTER TABLE t REPLICA IDENTITY FULL",
    );
    let mut running = shop.start();
    shop.sql("CREATE TABLE t1 PARTITION OF t DEFAULT; INSERT INTO t VALUES (1)");
    let identity = "SELECT relreplident FROM pg_class WHERE relname = 't1'";
    running.await_that("the identity", |_| shop.sql(identity) == "f");
    shop.sql("DELETE FROM t");
    shop.await_confirmed(&mut running);
    assert_lines(&shop.lines(), "t null {\"n\":1}\nt null null waybill.before={\"n\":1}");
}
