//! `kill -9` again and again under concurrent transfers, checked by an independent reader.

use std::time::Duration;

use crate::harness::bank::{self, Audit};
use crate::harness::{MARIADB, MYSQL, Reader, Record, Shop, assert_lines, create_topic, until};

const KILLS: usize = 24;
const ACCOUNTS: u64 = 150_000;

#[test]
fn postgres_delivers_exactly_once_through_repeated_kills() {
    kill_again_and_again(&Shop::new(&bank::schema(ACCOUNTS)));
}

#[test]
fn mysql_delivers_exactly_once_through_repeated_kills() {
    kill_again_and_again(&Shop::on_mysql(&MYSQL, &bank::schema(ACCOUNTS)));
}

#[test]
fn mariadb_delivers_exactly_once_through_repeated_kills() {
    kill_again_and_again(&Shop::on_mysql(&MARIADB, &bank::schema(ACCOUNTS)));
}

fn kill_again_and_again(shop: &Shop) {
    let topics = bank::TABLES.map(|table| shop.topic(table));
    for topic in &topics {
        create_topic(topic, 3, &[]);
    }
    let mut reader = Reader::new(&topics);
    let mut audit = Audit::default();
    let mut random = fastrand::Rng::with_seed(1);

    shop.crash_at("after-commit:records");
    until("a part of the snapshot", || {
        audit.read(&mut reader);
        !audit.snapshotted.is_empty()
    });
    assert!((audit.snapshotted.len() as u64) < ACCOUNTS);
    // From here on, every transfer must arrive as a transaction.
    bank::under_load(shop, ACCOUNTS, || {
        for kill in 0..KILLS {
            let mut running = shop.spawn(&[]);
            running.await_that("work to begin", |running| {
                ["snapshot: ", "streaming from"].iter().any(|sign| running.log().contains(sign))
            });
            // However slow the machine, half of the kills fall after the snapshot.
            if kill == KILLS / 2 {
                running.await_that("the snapshot to end", |_| {
                    audit.read(&mut reader);
                    audit.snapshotted.len() as u64 == ACCOUNTS
                });
            }
            // This sleep only chooses when the kill comes.
            std::thread::sleep(Duration::from_millis(random.u64(..700)));
            assert_eq!(running.kill().code, None);

            // Partitions show a commit at different times, but waybill is not running, so a
            // transaction that was really cut short stays so.
            until("every transaction to be whole", || {
                audit.read(&mut reader);
                audit.is_whole()
            });
        }
    });
    shop.catch_up();
    audit.read(&mut reader);
    assert_lines(&audit.finish(shop), "");
}

#[test]
fn the_audit_finds_each_kind_of_damage() {
    let shop = &Shop::new(&bank::schema(50));
    shop.catch_up();
    bank::under_load(shop, 50, || {
        until("some transfers", || shop.sql("SELECT count(*) > 9 FROM transfers") == "t")
    });
    shop.catch_up();
    let records = shop.records();
    let findings = |damage: &dyn Fn(&mut Vec<Record>)| {
        let mut records = records.clone();
        let mut audit = Audit::default();
        damage(&mut records);
        for record in &records {
            audit.observe(record);
        }
        audit.finish(shop).join("\n")
    };
    assert_eq!(findings(&|_| {}), "");
    assert!(findings(&|all| _ = all.drain(53..56)).contains("lost: transfer"));
    assert!(findings(&|all| all.extend_from_within(53..56)).contains("repeated"));
    assert!(findings(&|all| all[53..59].rotate_left(3)).contains("out of commit order"));
    assert!(findings(&|all| _ = all.pop()).contains("partial"));
}
