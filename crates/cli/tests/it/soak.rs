//! Long runs on a release build, for `cargo xtask soak`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use waybill_sender::{Config, Message, Senders};
use waybill_testkit::Postgres;

use crate::harness::{KAFKA, Proxy, Running, Shop, Writer, create_topic};

const MAX_MIB: u64 = 150;
const TABLE: &str =
    "CREATE TABLE t (id serial PRIMARY KEY, pad text DEFAULT repeat(md5(random()::text), 4))";

fn insert(rows: u64) -> String {
    format!("INSERT INTO t SELECT FROM generate_series(1, {rows})")
}

/// Checks the outcome: `verify` finds lost rows, and the delivered count finds repeated ones.
fn conclude(title: &str, shop: &Shop, running: Running) {
    let rows: usize = shop.sql("SELECT count(*) FROM t").parse().unwrap();
    let mut verify = Running::spawn(&mut shop.command(&["verify", "pipeline.yaml"]));
    // `verify` can take longer than the timeout of `wait`.
    while !verify.has_ended() {
        std::thread::sleep(Duration::from_secs(1));
    }
    verify.wait().succeeded();
    let peak = running.peak_memory_mib();
    println!("{title}: {rows} rows, peak memory {peak} MiB");
    assert_eq!(running.stop().delivered(), rows);
    assert!(peak < MAX_MIB);
}

#[test]
#[ignore = "a soak"]
fn a_transaction_of_five_million_rows_arrives_in_bounded_memory() {
    let server = Postgres::start("").unwrap();
    let shop = Shop::on(&server, TABLE);
    let running = shop.start();
    shop.sql(&insert(5_000_000));
    conclude("one transaction", &shop, running);
}

#[test]
#[ignore = "a soak"]
fn a_transaction_of_five_million_rows_reaches_a_copy_whole_in_bounded_memory() {
    let server = Postgres::start("").unwrap();
    let [source, target] = [TABLE, ""].map(|schema| Shop::on(&server, schema));
    source.configure("", "partitions: 12");
    target.configure_copy_of(&source, "");
    let writer = source.start();
    let mut reader = target.spawn(&[]);
    reader.await_log("reading the transactions");
    source.sql(&insert(5_000_000));
    // This can take longer than the timeout of `await_that`.
    while target.sql("SELECT EXISTS (TABLE t) FROM pg_sleep(1)") == "f" {
        assert!(!reader.has_ended(), "{}", reader.log());
    }
    let digest = "SELECT count(*), sum(hashtext(t::text)) FROM t";
    assert_eq!(target.sql(digest), source.sql(digest));
    let peaks = [&writer, &reader].map(Running::peak_memory_mib);
    println!("one transaction through Kafka: peak memory {peaks:?} MiB, to and from Kafka");
    assert!(peaks.iter().all(|&peak| peak < MAX_MIB));
}

#[test]
#[ignore = "a soak"]
fn a_ten_minute_broker_outage_loses_nothing_in_bounded_memory() {
    static IS_DOWN: AtomicBool = AtomicBool::new(false);
    let server = Postgres::start("").unwrap();
    let proxy = Proxy::start();
    let shop = Shop::on(&server, TABLE);
    proxy.on_request(|_, _| !IS_DOWN.load(Ordering::Relaxed));
    let mut running = shop.spawn(&["--brokers", &proxy.brokers]);
    running.await_log("streaming from slot");
    shop.sql(&insert(1));
    shop.await_confirmed(&mut running);
    IS_DOWN.store(true, Ordering::Relaxed);
    let start = Instant::now();
    let mut client = shop.connect();
    while start.elapsed() < Duration::from_secs(600) {
        client.batch_execute(&format!("{}; SELECT pg_sleep(0.05)", insert(200))).unwrap();
    }
    IS_DOWN.store(false, Ordering::Relaxed);
    conclude("an outage", &shop, running);
}

#[test]
#[ignore = "a soak"]
fn verify_finds_three_wrong_rows_among_a_million() {
    let shop = Shop::new(&format!("{TABLE}; {}", insert(1_000_000)));
    let topic = Writer::new(shop.topic("t"), 1);
    shop.catch_up();
    crate::verify::plant_and_find(&shop, &topic);
}

/// Each commit takes an epoch, and after 32,767 of them the brokers give out a new producer id.
#[tokio::test]
#[ignore = "takes minutes; run by `cargo xtask soak`"]
async fn a_producer_outlives_its_epochs() {
    const COMMITS: usize = 33_000;
    let shop = Shop::new("");
    create_topic(&shop.named("out"), 1, &[]);
    let config = Config::new([("bootstrap.servers", &*KAFKA.brokers)]).unwrap();
    let senders = Senders::new();
    for number in 0..COMMITS {
        let mut parent = senders.begin(());
        let message = Message::to(shop.named("out")).value(number.to_string());
        parent.sender(&config).await.unwrap().send(message).await.unwrap();
        parent.commit().await.unwrap();
    }
    assert!(shop.values("out").into_iter().eq((0..COMMITS).map(|number| number.to_string())));
}
