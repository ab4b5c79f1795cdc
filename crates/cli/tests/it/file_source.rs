//! The file source, without a script.

use std::collections::HashMap;

use crate::harness::{
    Reader, Shop, Writer, assert_lines, create_topic, encoding_variants, join_continued,
    topic_names,
};

fn values(shop: &Shop) -> Vec<String> {
    shop.records().into_iter().map(|record| record.value.unwrap_or_default()).collect()
}

#[test]
fn lines_become_messages_in_any_encoding_and_with_any_line_ending() {
    let shop = Shop::new("");
    shop.configure_file("path: in.txt", "", "");
    shop.waybill("check", &[]).exited(2, &["the lines of a file need a topic"]);
    shop.configure_file("path: in.txt", "topic: NAME.lines", "");
    shop.try_catch_up().exited(1, &["in.txt cannot be read"]);
    for saved in encoding_variants("één\n two \n") {
        shop.write("in.txt", saved);
        let printed = shop.waybill("run", &["--dry-run"]).succeeded().stdout;
        let value = |line| {
            serde_json::from_str::<serde_json::Value>(line).unwrap()["value"]
                .as_str()
                .unwrap()
                .trim_end()
                .to_owned()
        };
        assert_eq!(printed.lines().map(value).collect::<Vec<_>>(), ["één", " two"]);
    }
    shop.catch_up();
    shop.append("in.txt", "more\n");
    shop.try_catch_up().exited(1, &["line 2 of in.txt was delivered when it had no line end"]);
    assert_eq!(values(&shop), ["één", " two"]);
}

#[test]
fn a_file_that_was_replaced_or_cut_short_is_noticed_and_a_copy_is_not() {
    let shop = Shop::new("");
    shop.configure_file("path: in.txt, follow: true", "topic: NAME.lines", "");
    let path = shop.write("in.txt", "a\nb\nc");
    assert_eq!(shop.catch_up().delivered(), 2);
    for (contents, said) in [("a\n", "cut short"), ("a\nB\nc\nd\n", "replaced or changed")] {
        shop.write("in.txt", contents);
        shop.try_catch_up().exited(1, &[said, "waybill reset"]);
    }

    let replace = |contents: &str| std::fs::rename(shop.write("new", contents), &path).unwrap();
    let follow = |delivered: usize, contents: &str| {
        let mut running = shop.spawn(&[]);
        running.await_log("file read");
        replace(contents);
        running.await_that("the new line", |_| values(&shop).len() == delivered);
        running
    };
    replace("a\nb\nc");
    let running = follow(3, "a\nb\ncd\n");
    replace("x\ny\nzz\nlonger\n");
    running.wait().exited(1, &["replaced or changed"]);
    replace("a\nb\ncd\n");
    let running = follow(4, "a\nb\ncd\ne\n");
    shop.write("in.txt", "rewritten in place\n");
    running.wait().exited(1, &["in.txt has been"]);
    assert_eq!(values(&shop), ["a", "b", "cd", "e"]);
}

#[test]
fn a_journal_is_delivered_at_its_commits() {
    let shop = Shop::new("");
    shop.configure_file(
        "path: in.jsonl, decode: journal",
        "topic: NAME.all, kcop: {header.jcfs: 'ENTTYP,CCID,USER,UTC_TIMESTAMP'}",
        "",
    );
    create_topic(&format!("{}.all", shop.name), 1, &[("retention.ms", "-1")]);
    let journal = join_continued(
        r#"{"txn":"A","op":"insert","table":"T","key":["ID"],\
               "after":{"ID":1,"N":1.50e1,"DOC":{"a":[1]}}}
           {"txn":"B","op":"UPDATE","table":"T","key":["ID"],\
               "before":{"ID":2},"after":{"ID":3},"user":"OWN"}
           {"txn":"B","op":"commit","time":1629472353086,"user":"BATCH"}
           {"txn":"A","op":"delete","table":"T","key":["ID"],"before":{"ID":4}}
        "#,
    );
    shop.write("in.jsonl", journal);
    shop.try_catch_up().exited(1, &["no commit for transaction `A`", "line 1 of in.jsonl"]);
    assert_eq!(shop.records().len(), 2);
    shop.append("in.jsonl", r#"{"txn":"A","op":"commit","time":"2021-08-21T00:00:00+02:00"}"#);
    shop.catch_up();
    let [b, a] = [
        "B A_USER=OWN A_UTC_TIMESTAMP=2021-08-20 15:12:33.086000000000",
        "A A_USER= A_UTC_TIMESTAMP=2021-08-20 22:00:00.000000000000",
    ];
    assert_lines(
        &shop.lines(),
        &format!(
            r#"NAME.all {{"ID":2}} null A_ENTTYP=DL A_CCID={b}
               NAME.all {{"ID":3}} {{"ID":3}} A_ENTTYP=UP A_CCID={b}
               NAME.all {{"ID":1}} {{"ID":1,"N":15.0,"DOC":{{"a":[1]}}}} A_ENTTYP=PT A_CCID={a}
               NAME.all {{"ID":4}} null A_ENTTYP=DL A_CCID={a}"#
        ),
    );
}

#[test]
fn a_bad_journal_line_halts_its_transaction_or_becomes_a_dead_letter() {
    let shop = Shop::new("");
    shop.configure_file("path: in.jsonl, decode: journal", "", "");
    let lines = [
        r#"{"op":"insert","schema":"s","table":"t","after":{"id":1},"time":0}"#,
        r#"{"txn":7,"op":"insert","schema":"s","table":"t","after":{"id":2}}"#,
        r#"{"txn":7,"op":"insert","schema":"s","table":"t","after":[]}"#,
        r#"{"txn":7,"op":"commit"}"#,
        r#"{"op":"ins"#,
    ];
    shop.write("in.jsonl", lines.join("\n"));
    create_topic(&format!("{}.s.t", shop.name), 1, &[("retention.ms", "-1")]);
    shop.try_catch_up()
        .exited(1, &["line 3 of in.jsonl (byte offset 133)", "field `after` is not an object"]);
    assert_eq!(values(&shop), [r#"{"id":1}"#]);

    shop.configure_file("path: in.jsonl, decode: journal", "", "on_bad_record: dead-letter");
    shop.catch_up().said(&["dead letters: 3"]);
    assert_lines(
        &values(&shop),
        r#"{"position":{"file":"in.jsonl","line":3,"offset":133,"transaction":"7"},\
               "reason":"its field `after` is not an object"}
           {"position":{"file":"in.jsonl","line":2,"offset":67,"transaction":"7"},\
               "reason":"its transaction is not whole without line 3 of in.jsonl (byte offset 133)"}
           {"position":{"file":"in.jsonl","line":5,"offset":217},"reason":"it is not valid JSON, \
               at column 10"}
           {"id":1}"#,
    );
}

#[test]
fn no_kind_of_bad_line_lets_the_rest_of_its_transaction_through() {
    let change =
        |txn: u32| format!(r#"{{"op":"insert","table":"t","after":{{"id":{txn}}},"txn":{txn}}}"#);
    let commit = |txn: u32| format!(r#"{{"txn":{txn},"op":"commit"}}"#);
    let cut = || r#"{"op":"insert","table":"t","af"#.to_owned();
    let lines = [
        vec![change(1), change(2), r#"{"txn":1,"op":"insert","tab"#.into(), commit(1), commit(2)],
        vec![change(3), cut(), commit(3)],
        vec![change(4), r#"{"txn":4,"op":"commit","time":"2021-08-20T00:00:00+99:99"}"#.into()],
        vec![change(5), r#"{"txn":5,"op":"rollback"}"#.into()],
        vec!["not a change".into(), change(6), commit(6), cut()],
    ]
    .concat();
    let rest = [change(7), commit(7), change(8), commit(8)];
    for source in
        ["file: {path: in, follow: true,", "kafka: {KAFKA, topics: NAME.in, start: beginning,"]
    {
        let shop = Shop::with(&format!(
            "{{name: NAME, source: {{{source} decode: journal}}}}, sink: {{kafka: {{KAFKA}}}},
               on_bad_record: dead-letter}}"
        ));
        let input = Writer::new(shop.named("in"), 1);
        shop.write("in", "");
        for lines in [&lines[..], &rest] {
            shop.append("in", lines.join("\n") + "\n");
            input.values(0, lines);
            shop.catch_up();
        }
        let mut delivered = shop.values("t");
        delivered.sort();
        assert_eq!(delivered, [r#"{"id":2}"#, r#"{"id":6}"#, r#"{"id":8}"#], "{source}");
        assert_eq!(shop.values("dead-letter").len(), 11, "{source}");
    }
}

#[test]
fn a_journals_numbers_keep_every_digit() {
    const NUMBERS: [&str; 3] = ["18446744073709551617", "0.10000000000000000000001", "1.10"];
    let line = format!(
        r#"{{"op":"insert","table":"t","after":{{"a":{},"b":{},"c":[{}]}}}}"#,
        NUMBERS[0], NUMBERS[1], NUMBERS[2]
    );
    for (sink, top) in
        [("", ""), ("format: debezium, decimals: string", ""), ("", "steps: {script: s.sqd}")]
    {
        let shop = Shop::new("");
        shop.write("s.sqd", "REPLICATE DB2 cdc://any TO JSON kafka:///out;");
        shop.write("in.jsonl", &line);
        shop.configure_file("path: in.jsonl, decode: journal", sink, top);
        let sent = shop.waybill("run", &["--dry-run"]).succeeded().stdout;
        assert!(NUMBERS.iter().all(|digits| sent.contains(digits)), "{sent}");
    }
}

#[test]
fn old_timestamps_are_not_sent_to_a_topic_whose_retention_would_delete_them() {
    let kafka = waybill_testkit::Kafka::start("log.retention.ms=604800000").unwrap();
    let shop = Shop::new("");
    shop.configure_file("path: in.jsonl, decode: journal", "", "on_bad_record: dead-letter");
    shop.write("in.jsonl", r#"{"op":"insert","table":"t","after":{"id":1},"time":"2001-01-01"}"#);
    let run = || shop.waybill("run", &["--brokers", &kafka.brokers]);
    assert_eq!(run().exited(0, &["gets `retention.ms=-1`"]).delivered(), 1);
    shop.append("in.jsonl", "\n{\"op\":\"insert\",\"table\":\"t\",\"after\":{},\"time\":1}");
    assert_eq!(run().succeeded().delivered(), 1);

    create_topic(&shop.named("t"), 1, &[("retention.ms", "604800000")]);
    shop.try_catch_up().exited(1, &["older than the topic's `retention.ms`"]);
    assert_eq!(shop.records().len(), 0);
}

#[test]
fn decoding_debezium_json_gives_the_same_records_as_reading_postgres() {
    let shop = Shop::new(
        r"CREATE TABLE t (id int PRIMARY KEY, n numeric(6,2), v numeric, d date, at timestamp,
          tm time(3), b bytea, s text)",
    );
    let dry_run = |sink: &str| {
        shop.configure_all("", &format!("log: {{{sink}}}"), "");
        shop.waybill("run", &["--dry-run", "--until-caught-up"]).succeeded().stdout
    };
    shop.sql(
        r"INSERT INTO t VALUES (1, -0.5, 12.340, '1969-12-31', '2024-02-29 01:02:03.4',
          '23:59:59.5', '\x00ff', 'é'), (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL)",
    );
    let direct = dry_run("format: json");
    shop.write("in.jsonl", dry_run("format: debezium, schemas: true") + "null\n");

    shop.configure_file("path: in.jsonl, decode: debezium", "", "");
    shop.catch_up();
    let line = |line| {
        let record: serde_json::Value = serde_json::from_str(line).unwrap();
        format!("t {} {}", record["key"].as_str().unwrap(), record["value"].as_str().unwrap())
    };
    assert_eq!(shop.lines(), direct.lines().map(line).collect::<Vec<_>>());
    assert_eq!(shop.lines().len(), 2);
}

#[test]
fn a_growing_journal_arrives_whole_and_once_through_crashes() {
    const OPEN: usize = 5;
    let shop = Shop::new("");
    shop.configure_file("path: in.jsonl, decode: journal, follow: true", "topic: NAME.all", "");
    shop.write("in.jsonl", "");
    create_topic(&format!("{}.all", shop.name), 3, &[]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut open = Vec::from_iter((0..OPEN).map(|txn| (txn, Vec::new())));
    let mut next_id = 0;
    let mut committed = HashMap::new();
    let mut reader = Reader::new(&topic_names(&shop.name));
    let mut seen = HashMap::<_, Vec<_>>::new();

    for round in 0..12 {
        let mut text = String::new();
        for _ in 0..2000 {
            let (txn, ids) = &mut open[random.usize(..OPEN)];
            next_id += 1;
            if !ids.is_empty() && random.u8(..20) == 0 {
                text += &format!("{{\"txn\":{txn},\"op\":\"commit\"}}\n");
                committed.insert(
                    std::mem::replace(txn, OPEN + next_id).to_string(),
                    std::mem::take(ids),
                );
            } else {
                text += &format!(
                    "{{\"txn\":{txn},\"op\":\"insert\",\"table\":\"t\",\"key\":[\"id\"],\
                     \"after\":{{\"id\":{next_id}}}}}\n"
                );
                ids.push(next_id as u64);
            }
        }
        let (first, rest) = text.split_at(random.usize(200 * 60..text.len() - 200 * 60));
        shop.append("in.jsonl", first);
        shop.crash_at(["before-commit:1", "after-commit:1"][round % 2]);
        shop.append("in.jsonl", rest);
    }
    shop.catch_up();
    let mut records = reader.read();
    records.sort_by_key(|record| record.number("waybill.seq"));
    for record in records {
        seen.entry(record.header("waybill.txn").unwrap().to_owned())
            .or_default()
            .push(record.json()["id"].as_u64().unwrap());
    }
    assert!(seen == committed && committed.len() > 500);
}

#[test]
fn a_newer_instance_fences_the_older_which_exits() {
    let shop = Shop::new("");
    shop.configure_file("path: in.txt, follow: true", "topic: NAME.lines", "");
    shop.write("in.txt", "");
    let [older, mut newer] = [(); 2].map(|()| {
        let mut running = shop.spawn(&[]);
        running.await_log("file read");
        running
    });
    shop.append("in.txt", "once\n");
    older.wait().exited(1, &["a newer instance of this pipeline has fenced this one"]);
    newer.await_that("the line", |_| !values(&shop).is_empty());
    newer.stop();
    assert_eq!(values(&shop), ["once"]);
}
