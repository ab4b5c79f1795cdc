//! The admin port, and control messages.

use crate::harness::{Running, Shop, Writer, post};

fn example() -> (Shop, Writer) {
    let shop = Shop::new("");
    _ = shop.copy_example("control");
    let input = Writer::new(shop.named("orders"), 2);
    input.values(0, ["a0", "a1"]);
    input.values(1, ["b0", "b1", "b2"]);
    (shop, input)
}

fn start(shop: &Shop) -> Running {
    let mut running = shop.spawn(&["--admin", "0"]);
    running.await_log("reading");
    running
}

#[track_caller]
fn send_control(shop: &Shop, running: &mut Running, action: &str, target: &str) {
    shop.run(&[
        "control",
        action,
        &target.replace("TOPIC", &shop.named("orders")),
        "--admin",
        &running.admin(),
    ])
    .succeeded();
}

#[track_caller]
fn expect(shop: &Shop, running: &mut Running, expected: &str) {
    running.await_that(expected, |_| shop.values("replayed").len() >= expected.split(' ').count());
    assert_eq!(shop.values("replayed").join(" "), expected);
}

#[test]
fn the_control_example_reads_exactly_the_requested_partitions_across_restarts() {
    let (shop, input) = example();
    let mut running = start(&shop);
    send_control(&shop, &mut running, "add", "TOPIC:0:-2");
    expect(&shop, &mut running, "a0 a1");
    send_control(
        &shop,
        &mut running,
        "add",
        r#"{"topicPartitionOffsets": [{"topic": "TOPIC", "partition": "1", "offset": 2}]}"#,
    );
    expect(&shop, &mut running, "a0 a1 b2");
    send_control(&shop, &mut running, "remove", "TOPIC:0");
    running.kill();
    input.values(0, ["a2"]);
    input.values(1, ["b3"]);
    let mut running = start(&shop);
    expect(&shop, &mut running, "a0 a1 b2 b3");
    send_control(&shop, &mut running, "remove", "TOPIC:1");
    input.values(1, ["b4"]);
    running.kill();
    let mut running = start(&shop);
    send_control(&shop, &mut running, "add", "TOPIC:1:end");
    send_control(&shop, &mut running, "add", "TOPIC:0");
    expect(&shop, &mut running, "a0 a1 b2 b3 a2");
    input.values(1, ["b5"]);
    expect(&shop, &mut running, "a0 a1 b2 b3 a2 b5");
    running.stop();
    assert_eq!(shop.values("replayed").len(), 6);
}

#[test]
fn a_bad_control_message_changes_nothing_and_an_added_topic_survives_a_restart() {
    let (shop, input) = example();
    let mut running = start(&shop);
    crate::harness::create_topic(&shop.named("replayed"), 1, &[]);
    let url = format!("{}/control", running.admin());
    let good = waybill_sender::create_message_add_topic_partition(&input.topic, 0, -2);
    for (bad, reason) in [
        ("{", "not valid JSON"),
        (r#"{"action":"KEEP","topics":[]}"#, "`action`"),
        (&good.replace("-2", "-4"), "`offset`"),
        (&good.replace(":0", ":9"), "does not exist"),
        (&good.replace("orders", "replayed"), "would never end"),
        (&waybill_sender::create_message_add_topic(&input.topic), "single partitions"),
    ] {
        post(&url, &[], format!("{good}\n{bad}")).is(400, reason);
    }
    post(&url, &[("Origin", "http://page.example")], &good).is(403, "");
    shop.run(&["control", "remove", &good, "--admin", &running.admin()])
        .exited(2, &["is not REMOVE"]);
    send_control(&shop, &mut running, "add", "TOPIC");
    running.kill();
    input.values(0, ["new"]);
    let mut running = start(&shop);
    expect(&shop, &mut running, "new");
    send_control(&shop, &mut running, "remove", "TOPIC");
    send_control(&shop, &mut running, "add", "TOPIC:1:2");
    expect(&shop, &mut running, "new b2");
}

#[test]
fn the_admin_port_needs_a_token_off_loopback_and_enforces_one_that_is_set() {
    let shop = Shop::with("{name: NAME, source: {generator: {rpu: 0}}, sink: log}");
    shop.waybill("run", &["--admin", "0.0.0.0:0"]).exited(2, &["WAYBILL_ADMIN_TOKEN"]);
    let mut running = Running::spawn(
        shop.command(&["run", "pipeline.yaml", "--admin", "0"]).env("WAYBILL_ADMIN_TOKEN", "hush"),
    );
    let admin = running.admin();
    let health = ureq::Agent::config_builder()
        .proxy(None)
        .build()
        .new_agent()
        .get(format!("{admin}/healthz"))
        .call();
    assert_eq!(health.unwrap().status(), 200);
    let control = ["control", "add", "t", "--admin", &admin];
    shop.run(&control).exited(1, &["WAYBILL_ADMIN_TOKEN"]);
    Running::spawn(shop.command(&control).env("WAYBILL_ADMIN_TOKEN", "hush"))
        .wait()
        .exited(2, &["no Kafka source with"]);
}
