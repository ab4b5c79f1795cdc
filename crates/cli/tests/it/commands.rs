//! `--dry-run`, the sinks with no checkpoint, `tail`, `reset` and `check --connect`.

use serde_json::{Value, json};

use crate::harness::{KAFKA, Running, Shop, assert_lines, create_topic, topic_names, until};

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, raw bytea); INSERT INTO t VALUES (1, '\\xff');";
/// Selects the publications and slots that a pipeline has left in the database.
const LEFT: &str = "SELECT pubname FROM pg_publication UNION ALL SELECT slot_name \
    FROM pg_replication_slots WHERE database = '$NAME'";

#[test]
fn a_dry_run_needs_no_broker_and_leaves_nothing() {
    let shop = Shop::new(TABLE);
    shop.configure("", "tables: {t: {headers: [raw]}}");
    let dry_run = || {
        Running::spawn(shop.command(&["run", "pipeline.yaml", "--dry-run"]).env_remove("BROKERS"))
    };
    let mut running = dry_run();
    running.await_log("streaming from slot");
    shop.sql("DELETE FROM t");
    running.await_that("the tombstone", |running| running.printed().lines().count() == 2);
    let printed = running.stop().stdout;
    let lines: Vec<Value> =
        printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let expected = json!({
        "topic": shop.topic("t"),
        "partition": null,
        "offset": null,
        "timestamp": lines[0]["timestamp"].as_i64().unwrap(),
        "key": r#"{"id":1}"#,
        "value": r#"{"id":1,"raw":"/w=="}"#,
        "headers": [["raw", {"base64": "/w=="}]],
    });
    assert_eq!((&lines[0], &lines[1]["value"]), (&expected, &Value::Null));
    assert_eq!(shop.sql(LEFT), "");
    assert!(topic_names(&shop.name).is_empty() && topic_names(&shop.checkpoint_topic()).is_empty());

    let mut running = dry_run();
    running.await_log("streaming from slot");
    running.kill();
    until("its sessions to end", || {
        shop.sql(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = '$NAME' \
             AND application_name = 'waybill'",
        ) == "0"
    });
    assert!(shop.sql(LEFT).contains("dry_run"));
    shop.catch_up();
    assert!(!shop.sql(LEFT).contains("dry_run"));
}

#[test]
fn a_dry_run_or_a_log_sink_does_not_disturb_the_real_pipeline() {
    let shop = Shop::new(TABLE);
    let running = shop.start();
    assert_eq!(
        shop.waybill("run", &["--dry-run", "--until-caught-up"]).succeeded().stdout.lines().count(),
        1
    );
    running.stop();
    shop.sql("DELETE FROM t");
    shop.configure_all("", "log:", "");
    shop.try_catch_up().exited(1, &["belongs to a pipeline that delivers to Kafka"]);
    shop.configure("", "");
    shop.catch_up();
    assert_eq!(shop.records().len(), 2);
}

#[test]
fn a_sink_with_no_checkpoint_resumes_from_the_slot_only_after_a_complete_snapshot() {
    let shop = Shop::new(TABLE);
    shop.configure_all("", "log: {kcop: {header.jcfs: ENTTYP}}", "");
    shop.crash_at("after-commit:2");
    let printed = shop.catch_up().stdout;
    let (start, end) = printed.split_once(" EventTime - ").unwrap();
    assert_eq!(start, shop.topic(r#"t Payload - {"id":1,"raw":"/w=="} Keys - {"id":1}"#));
    assert_eq!(
        end.trim_start_matches(char::is_numeric),
        " Headers - A_ENTTYP: RR,  ID - out-0-0\n"
    );

    shop.sql(
        "INSERT INTO t VALUES (2); CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (3)",
    );
    let payloads = |printed: String| {
        printed.lines().map(|line| line.split(' ').nth(3).unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(payloads(shop.catch_up().stdout), [r#"{"id":2,"raw":null}"#, r#"{"id":3}"#]);

    shop.sql("INSERT INTO u VALUES (4)");
    shop.configure_all("", "blackhole", "");
    assert_eq!(shop.catch_up().said(&["delivered 1 records"]).stdout, "");
    shop.catch_up().said(&["delivered 0 records"]);
}

#[test]
fn tail_shows_only_what_is_committed() {
    let shop = Shop::new(TABLE);
    let topic = shop.topic("t");
    let tail = |flags: &[&str]| {
        Running::spawn(shop.command(&["tail", &topic, "--brokers", &KAFKA.brokers]).args(flags))
    };
    tail(&["--until-caught-up"]).wait().exited(1, &["does not exist"]);
    let mut following = tail(&[]);
    following.await_log("waiting for it");

    create_topic(&topic, 3, &[]);
    shop.catch_up();
    shop.sql("DELETE FROM t");
    shop.crash_at("before-commit:records");
    shop.catch_up();

    let printed =
        tail(&["--json", "--from-beginning", "--until-caught-up"]).wait().succeeded().stdout;
    let lines: Vec<Value> =
        printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let shown: Vec<_> = lines
        .iter()
        .map(|line| {
            json!([
                line["partition"],
                line["offset"],
                line["timestamp"],
                line["key"],
                line["value"]
            ])
        })
        .collect();
    let stored: Vec<_> = shop
        .records()
        .into_iter()
        .map(|r| json!([r.partition, r.offset, r.timestamp, r.key, r.value]))
        .collect();
    assert_eq!((shown.len(), shown), (2, stored));
    assert_eq!(tail(&["--until-caught-up"]).wait().succeeded().stdout, "");

    following.await_that("the tombstone", |running| running.printed().contains("null (tombstone)"));
    assert_eq!(following.stop().stdout.matches(r#"key      {"id":1}"#).count(), 2);
}

#[test]
fn reset_needs_confirmation_and_a_stopped_pipeline_and_the_next_run_starts_over() {
    let shop = Shop::new(TABLE);
    let running = shop.start();
    shop.waybill("reset", &[]).exited(2, &["--yes"]);
    shop.waybill("reset", &["--yes"]).exited(1, &["is running"]);
    running.stop();
    shop.waybill("reset", &["--yes"])
        .exited(0, &["dropped slot", "dropped publication", "dropped checkpoint topic"]);
    assert_eq!(shop.sql(LEFT), "");
    shop.waybill("reset", &["--yes"]).succeeded();
    shop.catch_up();
    assert_lines(&shop.lines(), &"t {\"id\":1} {\"id\":1,\"raw\":\"/w==\"}\n".repeat(2));
}

#[test]
fn check_finds_every_name_that_the_database_lacks_and_changes_nothing() {
    let shop = Shop::new("CREATE TABLE orders (id int PRIMARY KEY, customer_id int)");
    shop.configure(
        "tables: [orders, public.ordres]",
        "tables: {orders: {key: [custmer_id]}}, kcop: {HEADER_COLUMNS_NAME.public.order: id}",
    );
    shop.waybill("check", &[]).succeeded();
    shop.waybill("check", &["--connect"]).exited(
        2,
        &[
            "did you mean `public.orders`?",
            "table `public.orders` has no column `custmer_id`",
            " ^^^^^^^^^^\n",
            "did you mean `customer_id`?",
            &format!("the closest key is `HEADER_COLUMNS_{}`", shop.topic("orders")),
        ],
    );
    shop.configure("", "");
    shop.waybill("check", &["--connect"]).succeeded();
    assert_eq!(shop.sql(LEFT), "");
    assert!(topic_names(&shop.name).is_empty() && topic_names(&shop.checkpoint_topic()).is_empty());
}
