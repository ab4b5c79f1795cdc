//! A second instance, and a second database server.

use waybill_testkit::{Postgres, install, psql};

use crate::harness::{Shop, get, until};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY)";

fn assert_ids(shop: &Shop, count: usize) {
    assert_eq!(
        shop.values("public.t"),
        Vec::from_iter((1..=count).map(|id| format!(r#"{{"id":{id}}}"#)))
    );
}

#[test]
fn a_second_instance_stands_by_without_fencing_and_takes_over() {
    let shop = Shop::new(TABLE);
    let mut first = shop.start();
    let mut second = shop.spawn(&["--admin", "0"]);
    let admin = second.admin();
    second.await_that("it to stand by", |_| get(&format!("{admin}/readyz")).body == "standby\n");
    shop.sql("INSERT INTO t VALUES (1)");
    shop.await_confirmed(&mut first);
    assert!(!first.kill().stderr.contains("trying again"));
    shop.sql("INSERT INTO t VALUES (2)");
    shop.await_confirmed(&mut second);
    assert_ids(&shop, 2);
}

#[test]
fn a_frozen_instance_loses_slot_and_lease_and_wakes_to_write_nothing() {
    let shop = Shop::new(TABLE);
    let mut first = shop.start();
    let mut second = shop.spawn(&[]);
    second.await_log("standing by");
    first.signal("STOP");
    // The server sends this row to the frozen instance's socket.
    shop.sql("INSERT INTO t VALUES (1)");
    shop.await_confirmed(&mut second);
    first.signal("CONT");
    first.await_log("standing by");
    shop.sql("INSERT INTO t VALUES (2)");
    shop.await_confirmed(&mut second);
    assert_eq!(first.stop().delivered(), 0);
    assert_ids(&shop, 2);
}

#[test]
fn a_failover_slot_carries_the_pipeline_to_a_promoted_server() {
    let primary =
        Postgres::start_from(install::postgres_of(install::NEWEST_POSTGRES).unwrap(), "").unwrap();
    let standby = primary.standby().unwrap();
    let shop = Shop::on(&primary, TABLE);
    shop.sql(
        "ALTER SYSTEM SET synchronized_standby_slots = standby; SELECT pg_reload_conf();
         INSERT INTO t VALUES (1)",
    );
    let adopter = Shop::on(&primary, "CREATE PUBLICATION p");
    adopter.sql("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')");
    adopter.configure("slot: theirs, publication: p", "");
    adopter.waybill("adopt", &[]).succeeded();
    assert_eq!(
        adopter.sql("SELECT failover FROM pg_replication_slots WHERE slot_name = 'theirs'"),
        "t"
    );
    drop(adopter);

    let both = format!(
        "DATABASE_URL=postgres://postgres@127.0.0.1:{},127.0.0.1:{}/{}",
        primary.port, standby.port, shop.name
    );
    let mut running = shop.spawn(&["--set", &both]);
    running.await_log("streaming from slot");
    shop.sql("INSERT INTO t VALUES (2)");
    until("the standby to have the slot", || {
        shop.sql("SELECT pg_log_standby_snapshot()");
        let ready = "SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary \
            AND slot_name <> 'theirs'";
        psql(&standby.url("postgres"), ready).unwrap() == "1"
    });
    shop.await_confirmed(&mut running);
    primary.control(&["stop", "-m", "immediate"]).unwrap();
    standby.control(&["promote"]).unwrap();
    psql(&standby.url(&shop.name), "INSERT INTO t VALUES (3)").unwrap();
    running.await_that("the new server's row", |_| shop.values("public.t").len() >= 3);
    assert_ids(&shop, 3);
}
