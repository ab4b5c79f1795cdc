//! The Kafka source.

use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::producer::{BaseRecord, Producer};

use crate::harness::{Reader, Shop, Writer, assert_lines, create_topic, in_source_order, producer};

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

fn pipeline(source: &str, sink: &str, top: &str) -> String {
    format!(
        "{{name: NAME, source: {{kafka: {{KAFKA, {source}}}}}, \
         sink: {{kafka: {{KAFKA, topic: NAME.out, {sink}}}}}, {top}}}"
    )
}

#[test]
fn records_pass_byte_for_byte_and_aborted_ones_do_not() {
    let shop = Shop::with(&pipeline(
        "topics: NAME.in, start: beginning",
        "keep: [partition, timestamp], partitions: 2",
        "",
    ));
    let input = Writer::new(shop.named("in"), 2);
    input.record(
        1,
        11,
        [Some(b"\xFF"), Some(b"\0\xFE")],
        &[("a", Some(b"\xFD")), ("b", None), ("a", Some(b""))],
    );
    input.record(1, 12, [Some(b""), None], &[]);
    input.record(0, 13, [None, Some(b"")], &[]);
    let expected = in_source_order(std::slice::from_ref(&input.topic));
    let aborted = producer(&shop.name);
    aborted.send(BaseRecord::<(), _>::to(&input.topic).payload("aborted")).unwrap();
    aborted.flush(TIMEOUT).and_then(|()| aborted.abort_transaction(TIMEOUT)).unwrap();
    assert_eq!((shop.catch_up().delivered(), shop.catch_up().delivered()), (3, 0));
    let whole = |records: Vec<crate::harness::Record>| {
        Vec::from_iter(
            records
                .into_iter()
                .map(|it| (it.partition, it.timestamp, it.key, it.value, it.headers)),
        )
    };
    assert_eq!(whole(in_source_order(&[shop.named("out")])), whole(expected));
}

#[test]
fn each_start_position_applies_until_an_offset_is_committed() {
    let input = Writer::new(Shop::new("").named("in"), 2);
    for (partition, time, value) in [(0, 1000, "a"), (0, 2000, "b"), (1, 3000, "c"), (1, 4000, "d")]
    {
        input.record(partition, time, [None, Some(value.as_bytes())], &[]);
    }
    let cases = [
        ("", ""),
        ("client: {auto.offset.reset: earliest}", "abcd"),
        ("start: Beginning, partitions: [1]", "cd"),
        ("start: end", ""),
        ("start: {time: 2000}", "bcd"),
        ("start: {time: '1970-01-01T00:00:03.5Z'}", "d"),
        ("partitions: [1, 0], start: {offsets: [1, -2]}", "abd"),
    ];
    let shops = cases.map(|(source, _)| {
        Shop::with(&pipeline(&format!("topics: {}, {source}", input.topic), "", ""))
    });
    let catch_up = || {
        shops
            .each_ref()
            .map(|shop| shop.spawn(&["--until-caught-up"]))
            .map(|running| running.wait().succeeded())
    };
    catch_up();
    input.values(1, ["e"]);
    catch_up();
    for (shop, (source, expected)) in shops.iter().zip(cases) {
        let mut values = shop.values("out");
        values.sort();
        assert_eq!(values.concat(), format!("{expected}e"), "{source}");
    }
    shops[1].waybill("reset", &["--yes"]).exited(0, &["dropped group", "dropped checkpoint"]);
    assert_eq!(shops[1].catch_up().delivered(), 5);
}

#[test]
fn a_new_topic_that_matches_the_pattern_is_read_from_its_beginning() {
    let shop = Shop::with(&pipeline(r"pattern: 'NAME\.in-\d'", "", ""));
    Writer::new(shop.named("in-1"), 1).values(0, ["old"]);
    let mut running = shop.spawn(&[]);
    running.await_log("reading 1 partition");
    Writer::new(shop.named("in-22"), 1).values(0, ["other"]);
    Writer::new(shop.named("in-2"), 1).values(0, ["new"]);
    running.await_that("the record", |_| !shop.values("out").is_empty());
    running.stop();
    assert_eq!(shop.values("out"), ["new"]);
}

#[test]
fn a_string_that_is_not_text_is_a_bad_record() {
    let source = "topics: NAME.in, start: beginning, message_type: string";
    let shop = Shop::with(&pipeline(source, "", ""));
    Writer::new(shop.named("in"), 1).values(0, [&b"a"[..], b"\xFF", b"b"]);
    shop.try_catch_up().exited(1, &["offset 1 of topic", "is not UTF-8", "message_type: blob"]);
    shop.configure_text(&pipeline(source, "", "on_bad_record: dead-letter"));
    shop.catch_up();
    assert_eq!(shop.values("out"), ["a", "b"]);
    assert!(shop.values("dead-letter").concat().contains(r#""offset":1"#));
}

#[test]
fn without_a_kafka_sink_the_group_keeps_the_offsets_and_a_dry_run_commits_none() {
    let shop = Shop::with(
        "{name: NAME, source: {kafka: {KAFKA, topics: NAME.in, start: beginning}}, sink: log}",
    );
    let input = Writer::new(shop.named("in"), 1);
    input.values(0, ["a"]);
    assert_eq!(shop.catch_up().logged(), [format!("{} a", shop.name)]);
    input.values(0, ["b"]);
    assert_eq!(shop.waybill("run", &["--dry-run", "--until-caught-up"]).succeeded().delivered(), 1);
    assert_eq!(shop.catch_up().logged(), [format!("{} b", shop.name)]);
}

#[test]
fn changes_captured_elsewhere_get_headers_and_wait_for_their_commit() {
    let kcop = "kcop: {header.jcfs: ENTTYP}";
    let shop =
        Shop::with(&pipeline("topics: NAME.in, start: beginning, decode: journal", kcop, ""));
    let input = Writer::new(shop.named("in"), 1);
    let change = |txn, id| {
        let insert = r#""op":"insert","schema":"s","table":"t","key":["id"]"#;
        format!(r#"{{"txn":"{txn}",{insert},"after":{{"id":{id}}}}}"#)
    };
    input.values(0, [&change("A", 1), &change("B", 2), r#"{"txn":"B","op":"commit"}"#]);
    assert_eq!(shop.catch_up().delivered(), 1);
    input.values(0, [&change("A", 3), r#"{"txn":"A","op":"commit"}"#]);
    assert_eq!(shop.catch_up().delivered(), 2);
    shop.configure_text(&pipeline("topics: NAME.in, start: beginning, decode: debezium", kcop, ""));
    let envelope = br#"{"op":"u","after":{"id":4},"source":{"schema":"s","table":"t"}}"#;
    input.record(0, 1, [Some(br#"{"id":4}"#), Some(envelope)], &[("own", Some(b"1"))]);
    shop.catch_up();
    assert_lines(
        &Vec::from_iter(shop.lines().into_iter().filter(|line| line.starts_with("NAME.out"))),
        r#"NAME.out {"id":2} {"id":2} A_ENTTYP=PT
           NAME.out {"id":1} {"id":1} A_ENTTYP=PT
           NAME.out {"id":3} {"id":3} A_ENTTYP=PT
           NAME.out {"id":4} {"id":4} own=1 A_ENTTYP=UP"#,
    );
}

#[test]
fn the_replicas_example_loses_and_repeats_nothing_through_kills_and_rebalances() {
    let shop = Shop::new("");
    _ = shop.copy_example("replicas");
    let input = Writer::new(shop.named("orders"), 4);
    create_topic(&shop.named("orders-copy"), 1, &[]);
    let mut reader = Reader::new(&[shop.named("orders-copy")]);
    let mut copied = Vec::new();
    let is_over = AtomicBool::new(false);
    let start = |id: &str| {
        let mut running = shop.spawn(&["--instance", id]);
        running.await_log("reading 2 partition");
        running
    };
    let (rounds, mut last) = std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            let write = |round: usize| {
                for partition in 0..4 {
                    let values = (0..50).map(|n| format!("{partition} {}", round * 50 + n));
                    input.values(partition, values);
                }
            };
            (0..).take_while(|_| !is_over.load(Ordering::SeqCst)).map(write).count()
        });
        let _guard = SetOnDrop(&is_over);
        let mut a = shop.spawn(&["--instance", "a"]);
        a.await_log("reading 4 partition");
        let mut b = start("b");
        for round in 0..4 {
            let before = copied.len();
            b.await_that("more records", |_| {
                copied.extend(reader.read());
                copied.len() > before + 1000
            });
            a.kill();
            a = start("a");
            if round == 1 {
                // `b` stays frozen until the group gives its partitions to `a`.
                b.signal("STOP");
                a.await_log("reading 4 partition");
                b.signal("CONT");
            } else if round == 2 {
                b.stop();
                b = start("b");
            }
        }
        b.kill();
        is_over.store(true, Ordering::SeqCst);
        (writing.join().unwrap(), a)
    });
    // A killed replica's open transaction would hide later records until it timed out.
    let b = shop.spawn(&["--instance", "b"]);
    last.await_that("all records", |_| {
        copied.extend(reader.read());
        copied.len() >= rounds * 200
    });
    last.stop();
    b.stop();
    copied.extend(reader.read());
    for partition in ["0 ", "1 ", "2 ", "3 "] {
        let numbers = copied.iter().filter_map(|record| {
            record.value.as_ref()?.strip_prefix(partition)?.parse::<usize>().ok()
        });
        assert!(numbers.eq(0..rounds * 50), "partition {partition}");
    }
}

/// Sets the flag when dropped, so that a failed test does not leave the writer running.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}
