//! `waybill.order`, and `waybill tail --transactions`.

use serde_json::Value;

use crate::harness::{
    KAFKA, Running, Shop, Writer, alter_topic, assert_lines, bank, delete_records, delete_topic,
};

const SCHEMA: &str = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)";
const ALL: [&str; 2] = ["--from-beginning", "--until-caught-up"];

/// Each printed line as `txn` or `none`, its records as table and id, and `~` for a catch-up.
fn summary(printed: &str) -> Vec<String> {
    let line = |line: &str| {
        let group: Value = serde_json::from_str(line).unwrap();
        let mut words = vec![if group["txn"].is_null() { "none" } else { "txn" }.to_owned()];
        for record in group["records"].as_array().unwrap() {
            let table = record["topic"].as_str().unwrap().rsplit('.').next().unwrap();
            let id = record["key"].as_str().unwrap().trim_matches(|c: char| !c.is_ascii_digit());
            words.push(format!("{}{table}{id}", if record["value"].is_null() { "-" } else { "" }));
        }
        words.extend((group["catch_up"] == true).then(|| "~".into()));
        words.join(" ")
    };
    printed.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(line).collect()
}

fn history(shop: &Shop, topics: &[&str]) -> Vec<String> {
    summary(&shop.tail_transactions(&[&ALL, topics].concat()).wait().succeeded().stdout)
}

fn follow(shop: &Shop) -> Running {
    let mut tail = shop.tail_transactions(&[]);
    tail.await_log("reading the transactions");
    tail
}

#[test]
fn transactions_come_whole_and_in_order_across_topics_and_partitions() {
    let shop = Shop::new(&format!("{SCHEMA}; INSERT INTO a VALUES (1)"));
    shop.tail_transactions(&ALL).wait().exited(1, &["has no topic", "run it first"]);
    shop.configure("", "partitions: 12");
    let running = shop.start();
    let mut tail = follow(&shop);
    let mut expected = Vec::new();
    // The first record of `b` makes a new topic, and most partitions stay quiet throughout.
    for id in [10, 20, 30] {
        let [one, two] = [id + 1, id + 2];
        shop.sql(&format!(
            "BEGIN; INSERT INTO b VALUES ({two}); INSERT INTO a VALUES ({id});
             INSERT INTO b VALUES ({one}); DELETE FROM b WHERE id = {two}; COMMIT"
        ));
        expected.push(format!("txn b{two} a{id} b{one} -b{two}"));
        tail.await_that("the transaction", |it| summary(&it.printed()) == expected);
    }
    running.stop();

    // An aborted commit leaves no gap, and the next commit holds two transactions.
    shop.sql("INSERT INTO a VALUES (2); INSERT INTO b VALUES (2)");
    shop.crash_at("before-commit:records");
    shop.catch_up();
    expected.extend(["txn a2".into(), "txn b2".into()]);
    tail.await_that("the transactions", |it| summary(&it.printed()) == expected);
    assert!(!tail.stop().stderr.contains("catch-up"));

    expected.insert(0, "none a1".into());
    assert_eq!(history(&shop, &[]), expected);
    assert_lines(
        &history(&shop, &[&shop.topic("a")]),
        "none a1\ntxn a10\ntxn a20\ntxn a30\ntxn a2",
    );
    let mut text = shop.command(&["tail", "--transactions", "--pipeline", &shop.name]);
    let text = Running::spawn(text.args(["--brokers", &KAFKA.brokers]).args(ALL)).wait().stdout;
    assert_eq!(text.lines().filter(|line| line.starts_with("transaction ")).count(), 5, "{text}");
}

#[test]
fn a_reader_starts_while_the_writer_never_stops_committing() {
    let shop = Shop::new(&bank::schema(20));
    shop.configure("", "");
    shop.catch_up();
    let running = shop.start();
    bank::under_load(&shop, 20, || {
        let mut tail = follow(&shop);
        tail.await_that("a transfer", |it| it.printed().contains("transfers"));
        assert!(!tail.stop().stderr.contains("catch-up"));
    });
    running.stop();
}

#[test]
fn the_order_rises_across_a_reset_and_a_deleted_topic_and_a_reader_follows() {
    let shop = Shop::new(&format!("{SCHEMA}; INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)"));
    shop.catch_up();
    let mut tail = follow(&shop);
    shop.waybill("reset", &["--yes"]).succeeded();
    shop.catch_up();
    let records_of = |tail: &Running| summary(&tail.printed()).join(" ").replace("none ", "");
    tail.await_that("the new snapshot", |it| records_of(it).replace(" ~", "") == "a1 b1");
    for pair in shop.records().chunks(2) {
        assert!(
            pair[0].header("waybill.order").unwrap() < pair[1].header("waybill.order").unwrap()
        );
    }
    delete_topic(&shop.topic("b"));
    shop.catch_up();
    shop.sql("INSERT INTO b VALUES (2)");
    shop.catch_up();
    tail.await_that("the refilled topic", |it| records_of(it).ends_with(" b1 txn b2"));
    assert_eq!(records_of(&tail).matches("b1").count(), 2);
}

#[test]
fn records_with_no_order_come_first_and_expired_ones_are_not_waited_for() {
    let shop = Shop::new(&format!("{SCHEMA}; INSERT INTO a VALUES (1)"));
    let stranger = Writer::new(shop.topic("b"), 1);
    shop.configure("", "transaction_headers: false");
    shop.catch_up();
    assert_eq!(shop.records()[0].headers, []);
    shop.tail_transactions(&ALL).wait().exited(1, &["has not numbered its records"]);
    shop.configure("", "");
    shop.sql("BEGIN; INSERT INTO b VALUES (2); INSERT INTO a VALUES (2); COMMIT");
    shop.catch_up();
    assert_lines(&history(&shop, &[]), "none a1 ~\ntxn b2 a2 ~");

    let mut tail = follow(&shop);
    let foreign = [("waybill.order", Some(&b"7fffffffffffffff-zzzz"[..]))];
    stranger.record(0, 1, [Some(b"9"), Some(b"{}")], &foreign);
    tail.await_that("the stranger's record", |it| summary(&it.printed()) == ["none b9 ~"]);
    shop.sql("INSERT INTO b VALUES (3)");
    shop.catch_up();
    tail.await_that("the row", |it| summary(&it.printed()) == ["none b9 ~", "txn b3"]);

    alter_topic(&shop.topic("a"), "cleanup.policy", "delete");
    delete_records(
        &shop.topic("a"),
        shop.records().iter().rfind(|it| it.topic == shop.topic("a")).unwrap().offset + 1,
    );
    let ended = shop.tail_transactions(&[&ALL[..], &[&shop.topic("a")]].concat()).wait();
    assert_eq!(ended.exited(0, &["some are gone"]).stdout, "");
    let lines = history(&shop, &[]);
    assert!(lines.iter().all(|line| line.ends_with('~')), "{lines:?}");
    assert_eq!(lines.concat().matches('b').count(), 3);
}

#[test]
fn topics_that_hold_more_than_the_reader_can_are_merged_in_bounded_memory() {
    const ROWS: usize = 1500;
    let tables = ["a", "b", "c", "d"];
    let create = |table| format!("CREATE TABLE {table} (id int PRIMARY KEY, pad text);");
    let shop = Shop::new(&tables.map(create).concat());
    shop.configure("", "partitions: 3");
    shop.catch_up();
    for table in tables {
        shop.sql(&format!(
            "INSERT INTO {table} SELECT n, repeat(md5(n::text), 1000) FROM generate_series(1, {ROWS}) n"
        ));
    }
    shop.catch_up();
    let mut tail = shop.tail_transactions(&["--from-beginning"]);
    tail.await_that("four transactions", |it| it.printed_bytes() > (4 * ROWS * 32_000) as u64);
    tail.await_that("their end", |it| {
        it.printed().lines().count() == 4 && it.printed().ends_with("]}\n")
    });
    let peak = tail.peak_data_mib();
    assert!(peak < 150, "{peak} MiB, for 183 MiB of records");
    for (line, table) in tail.stop().stdout.lines().zip(tables) {
        let keys =
            line.split(r#""key":"{\"id\":"#).skip(1).map(|rest| rest.split('}').next().unwrap());
        assert!(keys.map(|id| id.parse::<usize>().unwrap()).eq(1..=ROWS), "{table}");
        assert_eq!(line.matches(&format!(r#""topic":"{}""#, shop.topic(table))).count(), ROWS);
    }
}
