//! From real Debezium to waybill and back, while the table is written to.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use waybill_testkit::{Flavour, Mysql};

use crate::harness::background::run_beside;
use crate::harness::{Connector, MYSQL, Reader, Shop, sql, topic_names, until};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, x double precision DEFAULT 12000000);
    INSERT INTO t (id) VALUES (0)";

#[test]
fn reset_drops_a_named_slot_only_once_it_is_adopted() {
    let shop = Shop::new("CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION p FOR TABLE t");
    shop.sql("SELECT pg_create_logical_replication_slot('$NAME', 'pgoutput')");
    shop.configure("slot: NAME, publication: p", "");
    let slots = || shop.sql("SELECT count(*) FROM pg_replication_slots WHERE slot_name = '$NAME'");
    let slot = format!("slot `{}`", shop.name);
    assert!(!shop.waybill("reset", &[]).exited(2, &[]).stderr.contains(&slot));
    shop.waybill("reset", &["--yes"]).exited(0, &[&format!("{slot} is kept")]);
    assert_eq!(slots(), "1");
    shop.waybill("adopt", &[]).succeeded();
    shop.waybill("reset", &[]).exited(2, &[&slot, &shop.checkpoint_topic()]);
    shop.waybill("reset", &["--yes"]).succeeded();
    assert_eq!(slots(), "0");
}

#[test]
fn adopt_names_what_is_wrong_with_an_offset() {
    let shop = Shop::on_mysql(&MYSQL, TABLE);
    shop.waybill("adopt", &[]).exited(1, &["no offset of Debezium's was found"]);
    for (server, offset, said) in [
        ("other", "{}", "has no offset for"),
        (&*shop.name, r#"{"file":"b.1","pos":4}"#, "has no GTIDs"),
        (&*shop.name, r#"{"snapshot":"INITIAL","snapshot_completed":false}"#, "end of a snapshot"),
    ] {
        let entry = format!(r#"{{"partition":{{"server":"{server}"}},"offset":{offset}}}"#);
        shop.write("offsets.json", format!(r#"{{"offsets":[{entry}]}}"#));
        shop.waybill("adopt", &["--offsets", "offsets.json"]).exited(1, &[said]);
    }
    shop.waybill("adopt", &["--offsets", "nowhere"]).exited(1, &["`nowhere` is no file"]);
    shop.waybill("status", &["--debezium-offsets"]).exited(1, &["has read nothing"]);
}

#[test]
fn postgres_goes_from_debezium_to_waybill_and_back_with_each_row_sent_once() {
    go_there_and_back(&Shop::new(TABLE));
}

#[test]
fn mysql_goes_from_debezium_to_waybill_and_back_with_each_row_sent_once() {
    // The shared server's log would have other tests' DDL, some of which stops Debezium.
    let server = Mysql::start(Flavour::Mysql, "").unwrap();
    go_there_and_back(&Shop::on_mysql(&server, TABLE));
}

#[test]
fn mariadb_goes_from_debezium_to_waybill_and_back_with_each_row_sent_once() {
    let server = Mysql::start(Flavour::Mariadb, "").unwrap();
    go_there_and_back(&Shop::on_mysql(&server, TABLE));
}

/// Commits transactions of several statements of several rows, with ids that no other writer has.
fn write(shop: &Shop, next_id: &AtomicU64, done: &AtomicBool) {
    let mut session = sql::connect(&shop.url).unwrap();
    let pause = format!("SELECT {}(0.01);", shop.database.sleep_function());
    while !done.load(Ordering::Relaxed) {
        let insert = |_| {
            let ids = (0..fastrand::u8(1..6))
                .map(|_| format!("({})", next_id.fetch_add(1, Ordering::Relaxed)));
            format!("INSERT INTO t (id) VALUES {}; {pause}", Vec::from_iter(ids).join(","))
        };
        session
            .execute(&format!("BEGIN; {} COMMIT", String::from_iter((0..4).map(insert))))
            .unwrap();
    }
}

fn go_there_and_back(shop: &Shop) {
    // With so small a batch, Debezium usually stops inside a transaction.
    let connector =
        Connector::of(shop, &shop.name, "max.batch.size=3\nmax.queue.size=4\npoll.interval.ms=5");
    connector.start();
    let topic = shop.topic("t");
    connector.await_that("its snapshot", || topic_names(&topic).len() == 1);
    let mut reader = Reader::new(&[topic]);
    let mut sent = Vec::new();
    // Reads on, and counts the records since the sender last changed, if it is the one asked for.
    let mut count_from = |is_waybill: bool| {
        sent.extend(reader.read().iter().map(|record| {
            let value = record.json();
            let version = value["source"]["version"].as_str().unwrap();
            (value["after"]["id"].as_u64().unwrap(), version.starts_with("waybill"))
        }));
        sent.iter().rev().take_while(|(_, sender)| *sender == is_waybill).count()
    };
    connector.await_that("its first row", || count_from(false) == 1);
    connector.translate(shop);

    let next_id = AtomicU64::new(1);
    run_beside([0, 1].map(|_| |done: &AtomicBool| write(shop, &next_id, done)), || {
        connector.await_that("its stream", || count_from(false) > 300);
        if shop.database.source_key() == "postgres" {
            shop.waybill("adopt", &[]).exited(1, &["is in use"]);
        }
        connector.stop();
        shop.waybill("adopt", &[]).exited(0, &["Debezium's offset in topic", "with no snapshot"]);
        shop.waybill("adopt", &[]).exited(1, &["has a checkpoint already"]);
        let mut running = shop.spawn(&[]);
        running.await_that("its stream", |_| count_from(true) > 300);

        shop.waybill("verify", &[]).succeeded();

        shop.waybill("status", &["--debezium-offsets"]).exited(1, &["is running"]);
        running.stop();
        let offsets = shop.waybill("status", &["--debezium-offsets"]).succeeded().stdout;
        connector.request("PATCH", "offsets", &offsets);
        connector.request("PUT", "resume", "");
        connector.await_that("its stream", || count_from(false) > 300);
    });
    let last = next_id.into_inner();
    shop.sql(&format!("INSERT INTO t (id) VALUES ({last})"));
    until("the last row", || {
        let values = reader.read();
        sent.extend(
            values.iter().map(|record| (record.json()["after"]["id"].as_u64().unwrap(), false)),
        );
        sent.iter().any(|(id, _)| *id == last)
    });
    let mut times_sent = vec![0; last as usize + 1];
    for (id, _) in &sent {
        times_sent[*id as usize] += 1;
    }
    let is_wrong = |(_, (id, _)): &(usize, &(u64, bool))| times_sent[*id as usize] > 1;
    let repeated = Vec::from_iter(sent.iter().enumerate().filter(is_wrong));
    let lost = Vec::from_iter((0..times_sent.len()).filter(|&id| times_sent[id] == 0));
    assert!(lost.is_empty() && repeated.is_empty(), "lost: {lost:?}\nrepeated: {repeated:?}");
}
