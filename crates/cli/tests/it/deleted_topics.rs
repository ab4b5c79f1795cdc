//! Topics that are deleted and recreated, and groups whose offsets are gone.

use std::ops::Range;

use crate::harness::{Shop, Writer, create_topic, delete_group, delete_topic};

const COPY: &str = "{name: NAME, source: {kafka: {KAFKA, topics: NAME.in, start: beginning}},
                     sink: {kafka: {KAFKA, topic: NAME.out}}}";

fn numbers(range: Range<u32>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

#[test]
fn a_recreated_source_topic_is_read_from_its_beginning() {
    for source in [COPY.into(), COPY.replace("start:", "partitions: [0], start:")] {
        let shop = Shop::with(&source);
        let fill = |range| Writer::new(shop.named("in"), 1).values(0, numbers(range));
        fill(0..100);
        shop.catch_up();
        delete_topic(&shop.named("in"));
        fill(100..350);
        let mut running = shop.spawn(&[]);
        running.await_that("the second topic", |_| shop.values("out").last().unwrap() == "349");

        // waybill is frozen, so that it never sees the topic absent.
        running.signal("STOP");
        delete_topic(&shop.named("in"));
        fill(350..700);
        running.signal("CONT");
        running.await_that("the third topic", |_| shop.values("out").last().unwrap() == "699");
        assert_eq!(shop.values("out"), numbers(0..700));
    }
}

#[test]
fn expired_offsets_lose_and_repeat_nothing_with_or_without_replicas() {
    for [first, second] in [[&[][..]; 2], [&["--instance", "a"], &["--instance", "b"]]] {
        let shop = Shop::with(COPY);
        let input = Writer::new(shop.named("in"), 1);
        let run = |instance: &[&str], range| {
            input.values(0, numbers(range));
            shop.waybill("run", &[instance, &["--until-caught-up"]].concat()).succeeded();
        };
        run(first, 0..10);
        run(second, 10..20);
        delete_group(&format!("waybill.{}", shop.name));
        run(first, 20..30);
        assert_eq!(shop.values("out"), numbers(0..30));
    }
}

#[test]
fn a_sink_topic_that_is_deleted_is_filled_again() {
    let shop = Shop::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    shop.catch_up();
    delete_topic(&shop.topic("t"));
    let mut running = shop.start();
    running.await_that("the row", |_| shop.records().len() == 1);

    delete_topic(&shop.topic("t"));
    create_topic(&shop.topic("t"), 1, &[]);
    running.await_that("the row", |_| {
        shop.sql("SELECT pg_current_xact_id()");
        shop.records().len() == 1
    });
    assert_eq!(running.stop().stderr.matches("so its table is sent again").count(), 2);
    assert_eq!(shop.catch_up().delivered(), 0);
}

#[test]
fn deleting_the_checkpoint_topic_stops_a_running_pipeline() {
    let shop = Shop::new("");
    shop.configure_file("path: lines, follow: true", "topic: NAME.out", "");
    shop.write("lines", "a\n");
    let mut running = shop.spawn(&[]);
    running.await_that("the line", |_| shop.values("out") == ["a"]);
    delete_topic(&shop.checkpoint_topic());
    shop.append("lines", "b\n");
    running.wait().exited(1, &["was deleted while the pipeline ran"]);
    assert_eq!(shop.values("out"), ["a"]);
}
