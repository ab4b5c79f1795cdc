//! The `debezium` format's envelope, keys and schemas. The `types` tests cover its values.

use serde_json::{Value, json};

use crate::harness::{Record, Shop, assert_lines};

fn capture(sink: &str, schema: &str, changes: &str) -> (Shop, Vec<Record>) {
    let shop = Shop::new(schema);
    shop.configure("", &format!("format: debezium, {sink}"));
    shop.catch_up();
    shop.sql(changes);
    shop.catch_up();
    let records = shop.records();
    (shop, records)
}

/// Each record as a line, with the envelope cut down to its operation and images.
fn lines(records: &[Record]) -> Vec<String> {
    let line = |record: &Record| {
        let value = record.json();
        let value =
            value["op"].as_str().map(|op| format!("{op} {} {}", value["before"], value["after"]));
        Record { value, topic: String::new(), ..record.clone() }.line().trim().to_owned()
    };
    records.iter().map(line).collect()
}

#[test]
fn each_operation_and_key_change_gets_debeziums_envelope_and_tombstone() {
    let (_, records) = capture(
        "truncate: record",
        "CREATE TABLE a (id numeric(3,1) PRIMARY KEY, v int NOT NULL DEFAULT 7);
         CREATE TABLE k (v int); ALTER TABLE k REPLICA IDENTITY FULL;
         INSERT INTO a VALUES (0.1, 1)",
        "UPDATE a SET v = 2; UPDATE a SET id = 0.2; DELETE FROM a;
         INSERT INTO k VALUES (1); UPDATE k SET v = 2; DELETE FROM k; TRUNCATE k",
    );
    assert_lines(
        &lines(&records),
        r#"{"id":"AQ=="} r null {"id":"AQ==","v":1}
           {"id":"AQ=="} u null {"id":"AQ==","v":2}
           {"id":"AQ=="} d {"id":"AQ==","v":null} null __debezium.newkey={"id":0.2}
           {"id":"AQ=="} null __debezium.newkey={"id":0.2}
           {"id":"Ag=="} c null {"id":"Ag==","v":2} __debezium.oldkey={"id":0.1}
           {"id":"Ag=="} d {"id":"Ag==","v":null} null
           {"id":"Ag=="} null
           null c null {"v":1}
           null u {"v":1} {"v":2}
           null d {"v":2} null
           null t null null"#,
    );
}

#[test]
fn the_source_block_gives_each_changes_position_and_snapshot_marker() {
    let (shop, records) = capture(
        "",
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (LIKE a INCLUDING ALL);
         CREATE TABLE c (LIKE a INCLUDING ALL); CREATE TABLE d (LIKE a INCLUDING ALL);
         INSERT INTO a VALUES (1), (2), (3); INSERT INTO c VALUES (1), (2)",
        "INSERT INTO b VALUES (1)",
    );
    let marks: Vec<_> =
        records.iter().map(|record| record.json()["source"]["snapshot"].clone()).collect();
    assert_eq!(
        marks,
        ["first", "true", "last_in_data_collection", "first_in_data_collection", "last", "false"]
    );

    let source = records[5].json()["source"].take();
    let micros = source["ts_us"].as_i64().unwrap();
    let lsn = &source["lsn"];
    let expected = json!({
        "version": concat!("waybill-", env!("CARGO_PKG_VERSION")),
        "connector": "postgresql",
        "name": shop.name,
        "ts_ms": records[5].timestamp,
        "ts_us": micros,
        "ts_ns": micros * 1000,
        "snapshot": "false",
        "db": shop.name,
        "schema": "public",
        "table": "b",
        "txId": shop.sql("SELECT xmin FROM b").parse::<u64>().unwrap(),
        "lsn": lsn,
        "sequence": source["sequence"],
        "xmin": null,
        "origin": null,
        "origin_lsn": null,
    });
    assert_eq!(source, expected);
    assert_eq!(micros / 1000, records[5].timestamp);
    assert!(source["sequence"].as_str().unwrap().ends_with(&format!(",\"{lsn}\"]")));
    assert!(lsn.as_u64().unwrap() < records[5].position().unwrap().0);
}

#[test]
fn unchanged_values_get_placeholders_and_inexact_ones_an_exact_header() {
    let shop = Shop::new(
        "CREATE TABLE t (id int PRIMARY KEY, b bytea, i interval, s text[]);
         ALTER TABLE t ALTER b SET STORAGE EXTERNAL, ALTER s SET STORAGE EXTERNAL;
         INSERT INTO t VALUES (1, repeat('b', 3000)::bytea, '1 hour', ARRAY[repeat('s', 3000)])",
    );
    shop.configure("large_values: omit", "format: debezium");
    shop.catch_up();
    shop.sql("UPDATE t SET i = '1 month'");
    shop.catch_up();
    let records = shop.records();
    assert_eq!(records[0].header_names(), ["waybill.order", "waybill.row"]);
    assert_lines(
        &lines(&records[1..]),
        concat!(
            r#"{"id":1} u null {"b":"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==","i":2629800000000,"#,
            r#""id":1,"s":["__debezium_unavailable_value"]} waybill.exact={"i":"P1M"}"#,
            r#" waybill.unchanged=b,s"#,
        ),
    );
}

#[test]
fn decimals_can_be_sent_as_strings_or_doubles() {
    for (mode, expected) in
        [("string", json!(["1.50", "NAN", "2.25"])), ("double", json!([1.5, "NaN", 2.25]))]
    {
        let schema = "CREATE TABLE t (id int PRIMARY KEY, a numeric(4,2), b numeric, c money);
            INSERT INTO t VALUES (1, 1.5, 'NaN', 2.25)";
        let after = capture(&format!("decimals: {mode}"), schema, "").1[0].json()["after"].take();
        assert_eq!(json!([after["a"], after["b"], after["c"]]), expected);
    }
}

#[test]
fn no_record_contradicts_its_schema() {
    let (shop, records) = capture(
        "schemas: true",
        "CREATE TABLE t (id serial PRIMARY KEY, d date NOT NULL, a int[])",
        "INSERT INTO t (d, a) VALUES ('1970-01-02', '{1}'), ('infinity', '{{1}}');
         DELETE FROM t WHERE id = 1",
    );
    let key = concat!(
        r#"{"schema":{"type":"struct","fields":[{"type":"int32","optional":false,"default":0,"#,
        r#""field":"id"}],"optional":false,"name":"NAME.public.t.Key"},"payload":{"id":1}}"#,
    );
    assert_eq!(records[0].key.as_deref(), Some(&*key.replace("NAME", &shop.name)));
    assert_eq!(records[0].json()["schema"]["name"], shop.topic("t.Envelope"));

    let declared = |record: &Record, image: &str| {
        let value = record.json();
        let describe = |field: &Value| {
            format!(
                "{} {} {}",
                field["type"].as_str().unwrap(),
                field["optional"],
                value["payload"][image][field["field"].as_str().unwrap()]
            )
        };
        value["schema"]["fields"][0]["fields"].as_array().unwrap()[1..]
            .iter()
            .map(describe)
            .collect::<Vec<_>>()
    };
    assert_eq!(declared(&records[0], "after"), ["int32 false 1", "array true [1]"]);
    assert_eq!(
        declared(&records[1], "after"),
        [r#"string true "infinity""#, r#"string true "[[1]]""#]
    );
    assert_eq!(declared(&records[2], "before"), ["int32 true null", "array true null"]);
    assert_eq!(records[3].value, None);
}
