//! Every type, in the snapshot and in the stream.

use serde_json::{Value, json};
use waybill_testkit::{Flavour, Mysql};

use super::{both, values};
use crate::harness::{MARIADB, MYSQL, Shop, assert_lines, join_continued};

/// Type, value, its `json` form, and its `debezium` form if that differs.
const SHARED: &str = r#"
    year                   | 0                            | 0
    year                   | 2155                         | 2155
    bit(1)                 | 1                            | "1" | true
    bit(10)                | 3                            | "0000000011" | "AwA="
    tinyint                | -128                         | -128
    tinyint unsigned       | 255                          | 255
    smallint unsigned      | 65535                        | 65535
    mediumint              | -1                           | -1
    mediumint unsigned     | 16777215                     | 16777215
    int unsigned zerofill  | 4294967295                   | 4294967295
    bigint                 | -9223372036854775808         | -9223372036854775808
    bigint unsigned        | 18446744073709551615         | 18446744073709551615 \
                           | "18446744073709551615"
    float                  | 1.2345678e38                 | 1.2345678e+38
    double                 | -2.5e-300                    | -2.5e-300
    decimal(12,2)          | -0.01                        | -0.01 | "/w=="
    decimal(9,3) zerofill  | 0.256                        | 0.256 | "AQA="
    decimal(10,0)          | 0                            | 0 | "AA=="
    date                   | '0001-01-01'                 | "0001-01-01" | -719162
    date                   | '0000-00-00'                 | "0000-00-00"
    date                   | '2023-02-30'                 | "2023-02-30"
    datetime(3)            | '2024-00-00 10:00:00.5'      | "2024-00-00 10:00:00.500"
    datetime(1)            | '1969-12-31 23:59:59.9'      | "1969-12-31T23:59:59.900000" | -100
    timestamp null         | 0                            | "0000-00-00 00:00:00"
    timestamp(4) null      | '2038-01-19 03:14:07.0001'   | "2038-01-19T03:14:07.000100Z" \
                           | "2038-01-19T03:14:07.0001Z"
    time                   | '-838:59:59'                 | "-838:59:59" | -3020399000000
    time(2)                | '-00:00:00.01'               | "-00:00:00.010000" | -10000
    point                  | point(1, 2)                  | "AQEAAAAAAAAAAADwPwAAAAAAAABA" \
                           | {"x":1.0,"y":2.0,"wkb":"AQEAAAAAAAAAAADwPwAAAAAAAABA","srid":null}
    geometry               | ST_GeomFromText('POINT(0 0)', 3857) \
                           | "AQEAACARDwAAAAAAAAAAAAAAAAAAAAAAAA==" \
                           | {"wkb":"AQEAAAAAAAAAAAAAAAAAAAAAAAAA","srid":3857}
    char(100)              | 'é😀 '                       | "é\uD83D\uDE00"
    binary(4)              | x'01'                        | "AQAAAA=="
    varbinary(300)         | x'0000'                      | "AAA="
    tinyblob               | x''                          | ""
    longtext               | 'a"\n'                       | "a\"\n"
    text charset latin1    | _latin1 x'8081'              | "€<81>"
    char(2) charset utf16  | 'é'                          | "é"
    char(2) charset utf32  | 'é'                          | "é"
    text charset utf16le   | '😀'                         | "\uD83D\uDE00"
    varchar(9) charset sjis | 'a日ｱ?'                     | "a日ｱ?"
    enum('a,b','é') charset latin1 | 'é'                  | "é"
    enum('a')              | 'no member'                  | ""
    set('a','b','c','d','e','f','g','h','i') | 'i,a'      | "a,i"
    int                    | NULL                         | null"#;

const IN_MYSQL: &str = r#"
    json                   | '{"b": [1.0, null], "a": "é"}' | "{\"a\": \"é\", \"b\": [1.0, null]}"
    text charset gb18030   | 'a€😀'                       | "a€\uD83D\uDE00""#;

const IN_MARIADB: &str = r#"
    json                   | '{"b":  1}'                  | "{\"b\":  1}"
    uuid                   | '123e4567-e89b-12d3-a456-426655440000' \
                           | "123e4567-e89b-12d3-a456-426655440000"
    uuid                   | '123e4567-e89b-72d3-a456-426655440001' \
                           | "123e4567-e89b-72d3-a456-426655440001"
    inet6                  | '2001:db8::'                 | "2001:db8::"
    inet4                  | '10.0.0.0'                   | "10.0.0.0"
    text compressed        | repeat('a', 101)             | "<101>"
    varchar(255) compressed charset latin1 | 'é'          | "é"
    varchar(9) collate utf8mb4_uca1400_ai_ci | 'é'        | "é""#;

/// Sends `rows` through the snapshot and then through the stream, and returns all the values.
fn snapshot_then_stream(server: &Mysql, sink: &str, columns: &str, rows: &[String]) -> Vec<String> {
    let insert = format!(
        "SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO t VALUES ({})",
        rows.join("), (")
    );
    let shop = Shop::on_mysql(server, &format!("CREATE TABLE t ({columns}); {insert}"));
    shop.configure("", sink);
    shop.catch_up();
    shop.sql(&insert);
    shop.catch_up();
    values(&shop, "t")
}

#[test]
fn every_type_is_the_same_in_snapshot_and_stream() {
    for server in both() {
        let own = if server.flavour == Flavour::Mysql { IN_MYSQL } else { IN_MARIADB };
        let table = join_continued(&[SHARED, own].concat())
            .replace("<81>", "\u{81}")
            .replace("<101>", &"a".repeat(101));
        let cases = Vec::from_iter(
            table.lines().skip(1).map(|line| Vec::from_iter(line.split('|').map(str::trim))),
        );
        let listed = |cell: &dyn Fn(usize, &[&str]) -> String, separator| {
            Vec::from_iter(cases.iter().enumerate().map(|(index, case)| cell(index, case)))
                .join(separator)
        };
        let columns = listed(&|index, case| format!("c{index} {}", case[0]), ",");
        let row = listed(&|_, case| case[1].into(), ",");
        for (format, cell_index) in [("json", 2), ("debezium", 3)] {
            let expected = listed(
                &|index, case| format!(r#"{index}":{}"#, case.get(cell_index).unwrap_or(&case[2])),
                "\n",
            );
            let rows = snapshot_then_stream(
                server,
                &format!("format: {format}"),
                &columns,
                std::slice::from_ref(&row),
            );
            assert_eq!(rows.len(), 2);
            for row in rows {
                let (_, row) =
                    row.split(r#","source":"#).next().unwrap().split_once(r#"{"c"#).unwrap();
                assert_lines(
                    &Vec::from_iter(
                        row.strip_suffix('}').unwrap().split(r#","c"#).map(String::from),
                    ),
                    &expected,
                );
            }
        }
        assert_same_copy_through_kafka(server, &cases);
    }
}

/// A table that has come through Kafka must equal one that was copied straight from the server.
fn assert_same_copy_through_kafka(server: &Mysql, cases: &[Vec<&str>]) {
    // PostgreSQL has no date that the calendar lacks, and no text with a zero byte.
    let unstorable = ["0-00", "4-00", "02-3", "\\u0000"];
    let cases = cases.iter().filter(|case| !unstorable.iter().any(|it| case[2].contains(it)));
    let columns = cases.clone().enumerate().map(|(index, case)| format!(", c{index} {}", case[0]));
    let columns = String::from_iter(columns);
    let row = String::from_iter(cases.map(|case| format!(", {}", case[1])));
    let copy = |format: Option<&str>| {
        let shop = Shop::on_mysql(
            server,
            &format!(
                "CREATE TABLE t (id int PRIMARY KEY {columns}); SET sql_mode = ''; INSERT INTO t VALUES (1 {row})"
            ),
        );
        let target = Shop::new("");
        match format {
            Some(format) => shop.configure("", &format!("format: {format}")),
            None => shop.configure_copy(&target, "schema: public"),
        }
        shop.catch_up();
        target.configure_copy_of(&shop, "");
        format.map(|_| target.catch_up());
        target.sql("SELECT * FROM t").replace('|', "\n")
    };
    let direct = copy(None);
    assert!(direct.lines().count() > 30);
    for format in ["json", "debezium"] {
        assert_eq!(copy(Some(format)), direct, "{format}");
    }
}

/// The snapshot has the server's own text for most types, so it is the oracle for the stream.
#[test]
fn random_values_are_the_same_in_snapshot_and_stream() {
    let random = &mut fastrand::Rng::with_seed(1);
    let scales = [(1, 0), (9, 9), (10, 1), (18, 9), (27, 4), (65, 30)];
    let sets = "latin1 latin2 cp1251 koi8r swe7 tis620 big5 gbk gb2312 euckr ujis eucjpms cp932 \
        ucs2 utf8mb3";
    for server in both() {
        let mut columns = Vec::from_iter(
            scales.map(|(precision, scale)| format!("decimal({precision},{scale})")),
        );
        columns.extend((0..=6).flat_map(|digits| {
            ["time", "datetime", "timestamp"].map(|ty| format!("{ty}({digits}) null"))
        }));
        columns.extend(
            sets.split(' ')
                .map(|set| format!("text charset {set}"))
                .chain(["json".into(), "text".into()]),
        );
        let mut row = |_| {
            let mut digits = |max_length: usize| {
                String::from_iter((0..random.usize(..=max_length)).map(|_| random.digit(10)))
            };
            let mut cells = Vec::from_iter(scales.map(|(precision, scale)| {
                format!(
                    "{}0{}.{}0",
                    ["-", ""][digits(1).len()],
                    digits(precision - scale),
                    digits(scale)
                )
            }));
            for _ in 0..=6 {
                let seconds = format!(
                    "{}.{:06}",
                    random.i32(-3_020_398..3_020_398) >> random.u32(..24),
                    random.u32(..1_000_000)
                );
                cells.extend([
                    format!("SEC_TO_TIME({seconds})"),
                    format!("'5000-01-01' + INTERVAL {seconds} * 40001 SECOND"),
                    format!("FROM_UNIXTIME(1e9 + {seconds} * 301)"),
                ]);
            }
            let text = String::from_iter((0..40).flat_map(|_| {
                let block = [
                    'A'..='Z',
                    '¡'..='ž',
                    'Α'..='я',
                    'ก'..='ฮ',
                    '‐'..='₿',
                    'ぁ'..='ヶ',
                    '一'..='丿',
                    '가'..='갛',
                ];
                random.choice(block).map(|block| random.char(block))
            }));
            cells.extend(sets.split(' ').map(|set| format!("CONVERT('{text}' USING {set})")));
            cells.extend([format!("JSON_ARRAY({})", random_json(random, 3)), format!("'{text}'")]);
            cells.join(", ")
        };
        let rows = Vec::from_iter((0..300).map(&mut row));
        let columns =
            Vec::from_iter(columns.iter().enumerate().map(|(index, ty)| format!("c{index} {ty}")));
        let found = snapshot_then_stream(server, "", &columns.join(", "), &rows);
        assert_eq!(found.len(), 600);
        for (selected, logged) in found[..300].iter().zip(&found[300..]) {
            for (one, other) in selected.split(r#","c"#).zip(logged.split(r#","c"#)) {
                assert_eq!(one, other);
            }
            // Whatever a character set lacks became a question mark as it was stored.
            let row: Value = serde_json::from_str(logged).unwrap();
            let column = |index: usize| row[format!("c{index}")].as_str().unwrap().chars();
            assert!(
                column(27).zip(column(43)).all(|(stored, given)| stored == given || stored == '?')
            );
            assert!(
                column(34).zip(column(43)).all(|(stored, given)| stored == given || stored == '?')
            );
        }
    }
}

fn random_json(random: &mut fastrand::Rng, depth: u32) -> String {
    let count = random.usize(..4);
    match random.u8(..if depth == 0 { 9 } else { 14 }) {
        0 => (random.i64(..) >> random.u32(..64)).to_string(),
        1 => (random.u64(..) >> random.u32(..64)).to_string(),
        2 => format!("{}e{}", random.i64(..) >> random.u32(..64), random.i32(-35..20)),
        3 => format!("{}.{:03}", random.i16(..), random.u8(..)),
        4 => format!("CONVERT(x'{:02x}5c22c3a9' USING utf8mb4)", random.u8(..128)),
        5 => ["NULL", "TRUE", "FALSE", "1e300"][count].into(),
        6 => {
            ["DATE '2024-02-29'", "TIME '-101:02:03.4'", "TIMESTAMP '2024-02-29 01:02:03'", "-0e0"]
                [count]
                .into()
        }
        7 if random.u8(..30) == 0 => "REPEAT('long', 20000)".into(),
        7 | 8 => format!(
            "CAST(REPEAT('b', {}) AS BINARY)",
            random.choice([0, 1, 56, 57, 58, 114, 200]).unwrap()
        ),
        9..=11 => format!(
            "JSON_ARRAY({})",
            Vec::from_iter((0..count).map(|_| random_json(random, depth - 1))).join(", ")
        ),
        _ => format!(
            "JSON_OBJECT({})",
            Vec::from_iter(
                (0..count).map(|key| format!("'k{key}', {}", random_json(random, depth - 1)))
            )
            .join(", ")
        ),
    }
}

#[test]
fn debeziums_envelope_has_the_binlog_position() {
    for (server, connector, position) in
        [(&*MYSQL, "mysql", "@@gtid_executed"), (&*MARIADB, "mariadb", "@@last_gtid")]
    {
        let shop = Shop::on_mysql(
            server,
            "CREATE TABLE t (id int PRIMARY KEY, y year, s set('a'), u bigint unsigned, \
             d date NOT NULL)",
        );
        shop.configure("", "format: debezium, schemas: true");
        shop.catch_up();
        let after = shop.sql(&format!(
            "SET sql_mode = '';
             INSERT INTO t VALUES (1, 0, '', 1, '2000-01-01'), (2, 0, '', ~0, 0);
             SELECT {position}"
        ));
        shop.catch_up();
        let records = shop.records();
        let source = records[1].json()["payload"]["source"].take();
        let gtid = records[1].header("waybill.txn").unwrap();
        assert!(after.contains(gtid.split(':').next().unwrap()));
        let named = ["connector", "db", "table", "server_id", "gtid", "row", "snapshot", "ts_ms"]
            .map(|name| source[name].clone());
        assert_eq!(
            json!(named),
            json!([connector, shop.name, "t", server.port, gtid, 1, "false", records[1].timestamp])
        );
        let event = shop.sql(&format!(
            "SHOW BINLOG EVENTS IN {} FROM {} LIMIT 1",
            source["file"], source["pos"]
        ));
        assert!(event.contains("|Write_rows"), "{event}");
        let declared = Vec::from_iter(records.iter().map(|record| {
            let fields = record.json()["schema"]["fields"][0]["fields"].take();
            Vec::from_iter(fields.as_array().unwrap().iter().map(|it| {
                it["name"].as_str().or(it["type"].as_str()).unwrap().rsplit('.').next().unwrap()
            }))
            .join(" ")
        }));
        assert_eq!(declared, ["int32 Year EnumSet int64 Date", "int32 Year EnumSet string string"]);
    }
}

#[test]
fn bytes_that_are_invalid_in_the_columns_charset_are_a_bad_record() {
    let insert = |id| {
        format!("SET sql_mode = ''; INSERT INTO t VALUES ({id}, _cp1251 x'98'), ({id} + 1, 'я')")
    };
    let shop = Shop::on_mysql(
        &MYSQL,
        &format!("CREATE TABLE t (id int PRIMARY KEY, v text charset cp1251); {}", insert(1)),
    );
    shop.try_catch_up()
        .exited(1, &["its column `v` holds bytes that are no text", "where `id` is 1"]);
    shop.configure_all("", "kafka: {brokers: [${BROKERS}]}", "on_bad_record: dead-letter");
    shop.sql(&insert(3));
    shop.catch_up();
    assert_eq!(values(&shop, "t"), [4, 2, 4].map(|id| format!(r#"{{"id":{id},"v":"я"}}"#)));
    assert_eq!(shop.values("dead-letter").len(), 3);
    shop.sql("UPDATE t SET v = 'a' WHERE id = 1");
    shop.catch_up().said(&["an old value of `v`"]);
    assert_eq!(values(&shop, "t").pop().unwrap(), r#"{"id":1,"v":"a"}"#);
}

#[test]
fn avro_carries_mysqls_own_types() {
    let shop = Shop::on_mysql(
        &MYSQL,
        "CREATE TABLE t (id int PRIMARY KEY, y year, a point, b point, s set('a'), \
             u bigint unsigned);
         INSERT INTO t VALUES (1, 2001, point(1, 2), NULL, 'a', ~0)",
    );
    for (format, point) in [("avro", r#""a":"AQEAAAAA"#), ("debezium-avro", r#""a":{"x":1.0,"#)] {
        let dry_run = |more| {
            shop.configure(
                "",
                &format!("format: {format}, schema_registry: '${{REGISTRY}}', {more}"),
            );
            shop.waybill("run", &["--dry-run", "--until-caught-up"])
        };
        dry_run("").exited(1, &["as_string: [u]"]);
        let shown = dry_run("tables: {t: {as_string: [u]}}").succeeded().stdout.replace('\\', "");
        assert!(
            shown.contains(point)
                && shown.contains(r#""y":2001"#)
                && shown.contains(r#""u":"18446744073709551615""#),
            "{shown}"
        );
    }
}
