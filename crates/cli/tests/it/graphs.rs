//! Graphs: forks, joins, cycles, conditions and fallbacks.

use crate::functions::shop;
use crate::harness::{Shop, Writer, assert_lines, create_topic, post};

fn graph(vertices: &str, edges: &str) -> String {
    format!(
        "kind: Pipeline\nmetadata: {{name: NAME, labels: {{a: b}}}}\n\
         spec: {{vertices: [{vertices}], edges: [{edges}]}}"
    )
}

#[test]
fn tags_choose_the_edges_and_a_join_keeps_the_order() {
    let edge = |to, operator| {
        format!(
            "{{from: f, to: {to}, conditions: {{tags: {{operator: {operator}, values: [x, y]}}}}}}"
        )
    };
    let text = graph(
        "{name: in, source: LINES}, {name: f, function: RUN unary}, \
         {name: g, udf: {function: RUN batch}}, {name: any, sink: log}, {name: rest, sink: log}",
        &[
            "{from: in, to: f}, {from: g, to: rest}".into(),
            edge("any", "or"),
            edge("g", "and"),
            edge("rest", "not"),
        ]
        .join(","),
    );
    let mut logged = shop(&text, "1|2 #x #y|3 #x|4 #z").catch_up().logged();
    logged.sort_by_key(|line| line.starts_with("rest"));
    assert_lines(&logged, "any 2 #x #y\nany 3 #x\nrest 1\nrest 2 #x #y batch\nrest 4 #z");
}

#[test]
fn a_cycle_runs_until_its_iteration_limit() {
    let text = graph(
        "{name: in, source: LINES}, {name: f, function: RUN unary}, {name: out, sink: log}",
        "{from: in, to: f}, {from: f, to: f, conditions: {tags: {values: [again]}}}, \
         {from: f, to: out, conditions: {tags: {operator: not, values: [again]}}}",
    );
    let ended = shop(&text, "laps 3|next|laps -1")
        .try_catch_up()
        .exited(1, &["line 3 of", "the cycle through `f` 1000 times"]);
    assert_eq!(ended.logged(), ["out laps 0", "out next"]);
}

#[test]
fn several_sources_share_a_transaction_and_a_header_chooses_the_sink() {
    let shop = Shop::with(&graph(
        "{name: a, source: {http: {tls: off}}}, {name: b, source: {http: {tls: off}}},
         {name: k, source: {kafka: {KAFKA, topic: NAME.in}}}, {name: all, sink: log},
         {name: high, sink: {kafka: {KAFKA, topic: NAME.high, setKey: true}}}, \
         {name: plain, sink: {kafka: {KAFKA, topic: NAME.plain}}}",
        "{from: a, to: high, conditions: {headers: {X-Priority: [high, top]}}}, \
         {from: a, to: all}, {from: b, to: all}, {from: k, to: high}, {from: k, to: plain}",
    ));
    let input = Writer::new(shop.named("in"), 1);
    for (count, value) in [(2, "one"), (4, "two")] {
        let mut running = shop.spawn(&["--listen", "127.0.0.1:0"]);
        let url = running.url();
        post(&url, &[("x-priority", "top")], "urgent").is(200, "");
        post(&url, &[("x-priority", "low")], "calm").is(200, "");
        post(&url.replace("/a", "/b"), &[("x-priority", "top")], "other").is(200, "");
        input.record(0, 1, [Some(b"k"), Some(value.as_bytes())], &[]);
        running.await_that("the records", |_| shop.values("high").len() == count);
        assert_eq!(running.stop().logged(), ["all urgent", "all calm", "all other"]);
    }
    assert_eq!(shop.values("high"), ["urgent", "one", "urgent", "two"]);
    let lines = shop.lines();
    assert_eq!(lines[3], "NAME.high k two X-NF-Kafka-TopicName=NAME.in __key_len=1 __key_0=k");
    assert_eq!(lines[7], "NAME.plain null two X-NF-Kafka-TopicName=NAME.in __key_len=1 __key_0=k");
}

#[test]
fn what_kafka_refuses_goes_to_the_fallback_or_is_dropped() {
    for (beside, logged) in [("fallback: log", 1), ("retryStrategy: {onFailure: drop}", 0)] {
        let shop = shop(
            &format!(
                "{{name: NAME, source: LINES, sink: {{kafka: {{KAFKA, topic: NAME.out}}, \
                 {beside}}}}}"
            ),
            &format!("a|{}|b", "x".repeat(5000)),
        );
        create_topic(&shop.named("out"), 1, &[("max.message.bytes", "2000")]);
        assert_eq!(shop.catch_up().said(&["line 2 of"]).logged().len(), logged);
        assert_eq!(shop.values("out"), ["a", "b"]);
    }
}

#[test]
fn each_sink_of_a_database_has_its_own_format_and_numbering() {
    let shop = Shop::with(&graph(
        "{name: db, source: {postgres: {url: '${DATABASE_URL}'}}}, \
         {name: a, sink: {kafka: {KAFKA, topic: NAME.a}}},
         {name: b, sink: {kafka: {KAFKA, topic: NAME.b, format: debezium}}}",
        "{from: db, to: a}, {from: db, to: b}",
    ));
    shop.sql("CREATE TABLE t (id int PRIMARY KEY)");
    shop.catch_up();
    shop.sql("INSERT INTO t VALUES (1), (2)");
    shop.catch_up();
    let shown = shop.records().into_iter().map(|record| {
        format!(
            "{} {} {:?}",
            record.json()["id"],
            record.json()["after"]["id"],
            record.number("waybill.count")
        )
    });
    assert_lines(
        &Vec::from_iter(shown),
        "1 null None\nnull 1 None\n2 null Some(2)\nnull 2 Some(2)",
    );
}

#[test]
fn the_generator_gives_whole_rounds_of_keys() {
    let shop = Shop::with(
        "{name: NAME, source: {generator: {rpu: 5, keyCount: 2, value: 7, msgSize: 10}}, \
         sink: {kafka: {KAFKA, topic: NAME.out}}}",
    );
    shop.catch_up();
    let shown = shop.records().into_iter().map(|it| {
        format!(
            "{} {} {}",
            it.key.as_ref().unwrap(),
            it.json()["value"],
            it.json()["padding"].as_array().unwrap().len()
        )
    });
    assert_lines(&Vec::from_iter(shown), &"key-0 7 2\nkey-1 7 2\n".repeat(2));
}

#[test]
fn graph_mistakes_and_unsupported_features_are_named() {
    let source = "{name: in, source: generator}";
    let sink = "{name: out, sink: log}";
    let through = "{from: in, to: f}, {from: f, to: out}";
    let shop = Shop::new("");
    for (vertex, edges, said) in [
        (
            "{name: f, udf: {container: {command: [x]}, groupBy: {}}}",
            through,
            "does not run `groupBy`",
        ),
        ("{name: f, udf: {builtin: {name: cat}}}", through, "does not run `builtin`"),
        (
            "{name: f, source: {nats: {}}}",
            "{from: in, to: out}, {from: f, to: out}",
            "does not run `nats`",
        ),
        (
            "{name: f, function: x}",
            "{from: in, to: f, onFull: discardLatest}, {from: f, to: out}",
            "`onFull: discardLatest`",
        ),
        ("{name: f, function: x}", "{from: in, to: f}, {from: f, to: outt}", "did you mean `out`?"),
        (
            "{name: f, function: x}",
            "{from: in, to: out}, {from: in, to: f}",
            "no sink can be reached from `f`",
        ),
        (
            "{name: f, function: x}",
            "{from: in, to: out}, {from: f, to: out}",
            "no source leads to `f`",
        ),
        (
            "{name: f, function: x}",
            "{from: in, to: out}, {from: out, to: f}",
            "cannot leave a sink",
        ),
        ("{name: f, function: x}", &[through; 2].join(","), "there twice"),
        ("{name: in, function: x}", "{from: in, to: out}", "two vertices are named `in`"),
        (
            "{name: f, function: x}",
            "{from: in, to: f}, {from: f, to: out, conditions: {tags: {values: []}}}",
            "at least one value",
        ),
        (
            "{name: f, udf: {function: x, retryStrategy: {onFailure: fallback}}}",
            through,
            "needs a sink with a `fallback`",
        ),
        (
            "{name: f, sink: {kafka: {KAFKA}}}",
            "{from: in, to: out}, {from: in, to: f}",
            "need a topic",
        ),
    ] {
        shop.configure_text(&graph(&[source, vertex, sink].join(","), edges));
        let ended = shop.waybill("check", &[]).exited(2, &[said]);
        assert!(ended.stderr.matches("error").count() <= 2, "{}", ended.stderr);
    }
    for (text, said) in [
        (
            "source: {kafka: {KAFKA, topics: t}}, sink: {kafka: {KAFKA, topic: t}}",
            "would never end",
        ),
        ("source: {kafka: {KAFKA, topics: t, start: oldest}}, sink: log", "means the end"),
        (
            "source: {kafka: {KAFKA, topics: t, start: {offsets: [1]}}}, sink: log",
            "one entry in `partitions`",
        ),
        (
            "source: {kafka: {KAFKA, control: true, pattern: t}}, sink: log",
            "cannot stand beside `control: true`",
        ),
        (
            "source: {postgres: {url: 'postgres://u@h'}}, \
             sink: {kafka: {KAFKA}, fallback: {log: {tables: {a.b: {exclude: c}}}}}",
            "cannot be excluded here",
        ),
    ] {
        shop.configure_text(&format!("{{name: n, {text}}}"));
        shop.waybill("check", &[]).exited(2, &[said]);
    }
    shop.configure_text(&graph(
        &[source, "{name: f, function: x, volumes: []}", sink].join(","),
        through,
    ));
    shop.waybill("check", &[]).exited(0, &["`volumes` is ignored"]);
    shop.waybill("check", &["--function", "ff=x"]).exited(2, &["did you mean `f`?"]);
}
