//! Version 2 of the checkpoint: its size, and the upgrade from version 1.

use std::collections::HashSet;

use super::support::{Tail, out_of_step, status, tables};
use crate::checkpoints::{TABLES, restore, restore_postgres};
use crate::harness::{MARIADB, MYSQL, Reader, Record, Shop, assert_lines, in_source_order};

/// A snapshot of `b` was requested, and the row 2000 is inserted after the checkpoint.
const AFTER_THE_SNAPSHOT: &str = r#"a {"id":2000} {"id":2000}
                                    b {"id":1} {"id":1} waybill.repeat=true"#;
/// The snapshot had delivered `a` up to the key 1311.
const AFTER_A_PART: &str = r#"a {"id":1312} {"id":1312}
                              b {"id":1} {"id":1}"#;

fn is_checkpoint(shop: &Shop, record: &Record) -> bool {
    record.key.as_ref() == Some(&shop.name)
}

fn last_checkpoint(shop: &Shop) -> Record {
    let records = in_source_order(&[shop.checkpoint_topic()]);
    records.into_iter().rfind(|record| is_checkpoint(shop, record)).unwrap()
}

/// Upgrades through a crash. The topic of `a` lacks the row 1311, so a repair would show.
fn check_upgrade(shop: &Shop, expected: &str) {
    assert_eq!(last_checkpoint(shop).json()["version"], 1);
    shop.crash_at("after-commit:1");
    shop.catch_up();
    let mut tail = Tail::from_beginning(shop);
    assert_lines(&tail.lines(), expected);
    assert_eq!(last_checkpoint(shop).json()["version"], 2);
    assert_lines(&out_of_step(&status(shop)), "");

    shop.sql("ALTER TABLE b ADD c int DEFAULT 7");
    shop.catch_up();
    assert_lines(&tail.lines(), r#"b {"id":1} {"id":1,"c":7} waybill.repair=alter"#);
}

#[test]
fn a_postgres_checkpoint_is_upgraded_with_no_repair() {
    let saved = ["0/1D44838", "16396", "16397", "16386", "16391", "16398", "16399"];
    let shop = restore_postgres("postgres", saved);
    shop.sql("INSERT INTO a VALUES (2000)");
    check_upgrade(&shop, AFTER_THE_SNAPSHOT);

    let saved = ["0/2627758", "16412", "16413", "16402", "16407", "16414", "16415"];
    check_upgrade(&restore_postgres("postgres-mid-snapshot", saved), AFTER_A_PART);
}

/// The two flavours store the same form, so each takes one of the cases.
#[test]
fn a_mysql_checkpoint_is_upgraded_with_no_repair() {
    let shop = Shop::on_mysql(&MARIADB, TABLES);
    restore(&shop, "mariadb", &[("0-22143-5", &shop.sql("SELECT @@GLOBAL.gtid_binlog_pos"))]);
    shop.sql("INSERT INTO a VALUES (2000)");
    check_upgrade(&shop, AFTER_THE_SNAPSHOT);

    let shop = Shop::on_mysql(&MYSQL, TABLES);
    let saved = "74c285d3-0429-11f2-938e-02fc00000001:1-10";
    restore(&shop, "mysql-mid-snapshot", &[(saved, &shop.sql("SELECT @@GLOBAL.gtid_executed"))]);
    check_upgrade(&shop, AFTER_A_PART);
}

#[test]
fn the_cost_of_a_commit_does_not_grow_with_the_number_of_tables() {
    let shop = Shop::new(&tables(&["t"]));
    let size = || last_checkpoint(&shop).value.unwrap().len();
    shop.catch_up();
    let with_one = size();
    let create = |n| format!("CREATE TABLE t{n} (id int PRIMARY KEY);");
    shop.sql(&String::from_iter((0..200).map(create)));
    shop.catch_up();
    // The position and the commit's number can gain digits.
    assert!(size() <= with_one + 16, "{with_one} bytes became {}", size());

    let mut reader = Reader::new(&[shop.checkpoint_topic()]);
    let keys = HashSet::<_>::from_iter(reader.read().into_iter().map(|record| record.key));
    assert!(keys.len() > 200, "the checkpoint topic has {} keys", keys.len());

    // A start may write entries of its own, so only the second update's commit is examined.
    let mut running = shop.start();
    let mut update = || {
        shop.sql("UPDATE t SET v = v + 1");
        shop.await_confirmed(&mut running);
        reader.read()
    };
    update();
    let written = update();
    assert!(!written.is_empty());
    let cut = Some(format!("{} order", shop.name));
    assert!(written.iter().all(|it| is_checkpoint(&shop, it) || it.key == cut), "{written:?}");
}
