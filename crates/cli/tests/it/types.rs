//! Every PostgreSQL type, as a real server renders it, through the snapshot and the stream.

use serde_json::value::RawValue;

use waybill_testkit::{Postgres, install, output};

use crate::harness::{Shop, assert_lines, join_continued};

const TYPES: &str = "CREATE EXTENSION hstore; CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('ok', 'a,\"b\"'); CREATE DOMAIN good AS mood;
    CREATE DOMAIN price AS numeric(6,2); CREATE TYPE pair AS (n int, s text);
    CREATE TYPE nest AS (p pair, at date[]); CREATE DOMAIN ints AS int[];";

/// Every setting that shapes a value's text, at its most awkward.
const HOSTILE: &str = "SET DateStyle = 'German, DMY'; SET IntervalStyle = sql_standard;
    SET TimeZone = 'Asia/Kathmandu'; SET extra_float_digits = -10; SET bytea_output = escape;
    SET client_encoding = LATIN1; SET search_path = public;
    SET standard_conforming_strings = off; SET quote_all_identifiers = on;
    SET default_transaction_read_only = on";

/// Type, literal, `json` form, and `debezium` form where that differs.
const VALUES: &str = r#"
    bool           | t                              | true
    int2           | -32768                         | -32768
    int8           | 9223372036854775807            | 9223372036854775807
    oid            | 4294967295                     | 4294967295
    float4         | 1.1                            | 1.1
    float4         | 1e-45                          | 1e-45 | 1.4E-45
    float8         | 0.30000000000000004            | 0.30000000000000004
    float8         | -0                             | -0.0
    float8         | -Infinity                      | "-Infinity"
    numeric(5,2)   | -1.28                          | -1.28 | "gA=="
    numeric(5,2)   | NaN                            | "NaN"
    numeric        | 1.500                          | 1.500 | {"scale":3,"value":"Bdw="}
    numeric        | Infinity                       | "Infinity"
    numeric(45)    | 1e40                           | 10000000000000000000000000000000000000000 \
                   | "HWMp8cNcpL+rufVhAAAAAAA="
    money          | -1234.56                       | -1234.56 | "/h3A"
    char(3)        | é                              | "é  "
    text           | a"\😀                          | "a\"\\\uD83D\uDE00"
    bytea          | \x00ff5c                       | "AP9c"
    bit(1)         | 1                              | "1" | true
    bit(9)         | 100000010                      | "100000010" | "AgE="
    varbit         | 0011                           | "0011" | "Aw=="
    date           | 2024-02-29                     | "2024-02-29" | 19782
    date           | 0001-12-31 BC                  | "0000-12-31" | -719163
    date           | 5874897-12-31                  | "+5874897-12-31" | 2145042905
    date           | -infinity                      | "-infinity"
    time           | 24:00                          | "24:00:00" | 86400000000
    time(3)        | 00:00:01.5                     | "00:00:01.500000" | 1500
    timetz         | 01:02:03.5-03:30:07            | "01:02:03.500000-03:30:07" \
                   | "01:02:03.5-03:30:07"
    timestamp      | 1969-12-31 23:59:59.999999     | "1969-12-31T23:59:59.999999" | -1
    timestamp(0)   | 1970-01-01 00:00:02            | "1970-01-01T00:00:02.000000" | 2000
    timestamp      | 294276-12-31 23:59:59          | "+294276-12-31T23:59:59.000000"
    timestamp      | infinity                       | "infinity"
    timestamptz(3) | 0100-01-01 02:00+02 BC         | "-0099-01-01T00:00:00.000000Z" \
                   | "-0099-01-01T00:00:00.000Z"
    interval       | 1 mon -1 day 00:00:00.5        | "P1M-1DT0.5S" | 2543400500000
    interval       | -178000000 years               | "P-178000000Y"
    uuid           | A0000000000000000000000000000001 | "a0000000-0000-0000-0000-000000000001"
    json           | {"a":  1, "a": 2}              | "{\"a\":  1, \"a\": 2}"
    jsonb          | null                           | "null"
    inet           | ::1/64                         | "::1/64"
    point          | (1,-2)                         | "(1,-2)" \
                   | {"x":1.0,"y":-2.0,"wkb":"AQEAAAAAAAAAAADwPwAAAAAAAADA","srid":null}
    tstzrange      | [2024-01-01 02:00+02,)         | "[\"2024-01-01 00:00:00+00\",)"
    int4multirange | {[1,3),[5,6]}                  | "{[1,3),[5,7)}"
    regclass       | t                              | "public.t"
    int2vector     | 1 2                            | "1 2"
    name           | n                              | "n"
    citext         | MiXed                          | "MiXed"
    good           | a,"b"                          | "a,\"b\""
    price[]        | {1,NULL,NaN}                   | [1.00,null,"NaN"] | ["ZA==",null,"NaN"]
    int[]          | [0:1][1:2]={{1,2},{3,NULL}}    | [[1,2],[3,null]]
    ints[]         | {"{1}","{}"}                   | [[1],[]]
    text[]         | {"",NULL,"NULL","a,\"\\"}      | ["",null,"NULL","a,\"\\"]
    bytea[]        | {"\\x01"}                      | ["AQ=="]
    box[]          | {(1,1),(0,0);(2,2),(0,0)}      | ["(1,1),(0,0)","(2,2),(0,0)"]
    mood[]         | {}                             | []
    hstore         | a=>NULL, "b\""=>"c"            | {"a":null,"b\"":"c"} \
                   | "{\"a\":null,\"b\\\"\":\"c\"}"
    pair           | (,"")                          | {"n":null,"s":""} | "{\"n\":null,\"s\":\"\"}"
    nest           | ("(1,""x y"")",{infinity})     | {"p":{"n":1,"s":"x y"},"at":["infinity"]} \
                   | "{\"p\":{\"n\":1,\"s\":\"x y\"},\"at\":[\"infinity\"]}"
"#;

fn fields(json: &str) -> std::collections::HashMap<String, Box<RawValue>> {
    serde_json::from_str(json).unwrap()
}

/// Type, literal and forms of each line of [`VALUES`].
fn cases(table: &str) -> Vec<Vec<&str>> {
    table.trim().lines().map(|line| line.split(" | ").map(str::trim).collect()).collect()
}

/// A shop whose table `t` has a column of each type, a row of the literals, and a row of nulls.
fn shop_of(cases: &[Vec<&str>]) -> Shop {
    let columns: String =
        cases.iter().enumerate().map(|(index, case)| format!(", c{index} {}", case[0])).collect();
    let literals: String = cases.iter().map(|case| format!(", '{}'", case[1])).collect();
    Shop::new(&format!(
        "{TYPES} CREATE TABLE t (id int PRIMARY KEY {columns});
         INSERT INTO t VALUES (1 {literals}), (2 {})",
        ", NULL".repeat(cases.len())
    ))
}

#[test]
fn every_type_reaches_a_target_table_unchanged() {
    let table = join_continued(VALUES);
    let cases = cases(&table);
    // One target has the source's own types, and in the other waybill chooses them.
    for (target, through_kafka) in [
        (shop_of(&cases), None),
        (Shop::new(""), None),
        (shop_of(&cases), Some("json")),
        (Shop::new(""), Some("debezium")),
        (
            shop_of(&cases),
            Some("debezium, schemas: true, decimals: string, times: isostring, binary: hex"),
        ),
    ] {
        let shop = shop_of(&cases);
        target.sql("DO 'BEGIN DELETE FROM t; EXCEPTION WHEN undefined_table THEN END'");
        target.sql(&HOSTILE.replace("SET ", "ALTER ROLE postgres IN DATABASE $NAME SET "));
        let rows = |shop: &Shop| {
            // waybill creates `numeric` in place of `money`, and carries no array's lower bounds.
            let text = |(index, case): (usize, &Vec<&str>)| match case[0] {
                "money" => format!("c{index}::numeric"),
                "regclass" => format!("c{index}::regclass"),
                _ if case[1].contains("]={") => format!("c{index}[:]"),
                _ => format!("c{index}"),
            };
            let columns = Vec::from_iter(cases.iter().enumerate().map(text)).join(", ");
            shop.sql(&format!(
                "SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = UTC;
                 SET extra_float_digits = 1; SET bytea_output = hex; SET client_encoding = UTF8;
                 SET quote_all_identifiers = off; SELECT {columns} FROM t ORDER BY id"
            ))
        };
        match through_kafka {
            Some(format) => shop.configure("", &format!("format: {format}")),
            None => shop.configure_copy(&target, ""),
        }
        target.configure_copy_of(&shop, "");
        for change in ["", "UPDATE t SET id = id", "UPDATE t SET id = id + 10"] {
            shop.sql(change);
            shop.catch_up();
            through_kafka.map(|_| target.catch_up());
            assert_eq!(rows(&target), rows(&shop), "after {change:?} in {through_kafka:?}");
        }
    }
}

fn every_type(format: &str, expected_at: usize) {
    let table = join_continued(VALUES);
    let cases = cases(&table);
    let shop = shop_of(&cases);
    let mut writer = shop.connect();
    shop.sql(&HOSTILE.replace("SET ", "ALTER ROLE postgres IN DATABASE $NAME SET "));
    shop.configure("", &format!("format: {format}"));
    shop.catch_up();
    writer
        .batch_execute("UPDATE t SET id = id WHERE id = 1; UPDATE t SET id = id WHERE id = 2")
        .unwrap();
    shop.catch_up();

    let rows: Vec<_> = (shop.records().into_iter().map(|record| fields(&record.value.unwrap())))
        .map(|value| value.get("after").map_or_else(|| value.clone(), |after| fields(after.get())))
        .collect();
    assert_eq!(rows.len(), 4);
    for (index, case) in cases.iter().enumerate() {
        let expected = case[expected_at.min(case.len() - 1)];
        let found: Vec<_> = rows.iter().map(|row| row[&format!("c{index}")].get()).collect();
        assert_eq!(found, [expected, "null", expected, "null"], "{} {}", case[0], case[1]);
    }
}

#[test]
fn every_type_has_its_json_form_in_snapshot_and_stream() {
    every_type("json", 2);
}

#[test]
fn every_type_has_its_debezium_form_in_snapshot_and_stream() {
    every_type("debezium", 3);
}

/// The server renders random values, and must read waybill's text back as the same ones.
#[test]
fn random_values_survive_a_round_trip() {
    let insert = |first: u32| {
        format!(
            "SELECT setseed(0.{first});
             INSERT INTO t SELECT n,
                (random() - 0.5) * 10 ^ (random() * 600 - 300),
                round((random() * 1e9 - 5e8)::numeric, n % 9),
                timestamp '0001-01-01' + random() * interval '9998 years',
                (random() * interval '1 day')::time::timetz
                    AT TIME ZONE make_interval(mins => n % 1700 - 850),
                make_interval(months => (random() * 99 - 50)::int,
                    days => (random() * 99 - 50)::int, secs => random() * 1e6 - 5e5),
                (SELECT array_agg((SELECT string_agg(chr((1 + random() ^ 4 * 900)::int), '')
                    FROM generate_series(1, i + n % 3))) FROM generate_series(0, n % 4) i)
             FROM generate_series({first}, {first} + 499) n"
        )
    };
    let shop = Shop::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, f float8, n numeric, at timestamp, tz timetz, \
             i interval, a text[]); {}",
        insert(1)
    ));
    shop.catch_up();
    shop.sql(&insert(501));
    shop.catch_up();

    let rows: Vec<_> = shop.records().into_iter().map(|record| record.value.unwrap()).collect();
    let same = "SELECT count(*) FROM json_populate_recordset(NULL::t, $1::text::json) sent \
        JOIN t USING (id) WHERE sent::text = t::text";
    let same: i64 =
        shop.connect().query_one(same, &[&format!("[{}]", rows.join(","))]).unwrap().get(0);
    assert_eq!((rows.len(), same), (1000, 1000));
}

#[test]
fn an_altered_composite_type_is_followed_and_a_value_that_no_longer_fits_stays_text() {
    let shop =
        Shop::new("CREATE TYPE pair AS (a int); CREATE TABLE t (id int PRIMARY KEY, p pair)");
    shop.configure("", "mirror: false");
    let mut running = shop.start();
    shop.sql("INSERT INTO t VALUES (1, ROW(1))");
    running.await_that("the first row", |_| shop.records().len() == 1);
    shop.sql("ALTER TYPE pair ADD ATTRIBUTE b int; INSERT INTO t VALUES (2, ROW(1, 2))");
    shop.await_confirmed(&mut running);
    running.stop();
    shop.sql("INSERT INTO t VALUES (3, ROW(1, 2)); ALTER TYPE pair DROP ATTRIBUTE a");
    shop.catch_up();
    let values: Vec<_> =
        shop.records().iter().map(|record| record.json()["p"].to_string()).collect();
    assert_eq!(values, [r#"{"a":1}"#, r#"{"a":1,"b":2}"#, r#""(1,2)""#]);
}

#[test]
fn money_has_the_decimals_of_the_databases_currency() {
    let server = Postgres::start("").unwrap();
    let mut restart = server.command("pg_ctl");
    restart.env("LOCPATH", install::locales(&["ja_JP", "ar_KW"]).unwrap());
    output(restart.args(["-D", "data", "-l", "log", "-w", "restart"])).unwrap();
    for (locale, amount) in [("ja_JP", "1234"), ("ar_KW", "-1.234")] {
        let shop =
            Shop::on(&server, &format!("ALTER DATABASE $NAME SET lc_monetary = '{locale}.UTF-8'"));
        shop.sql(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, m money);
             INSERT INTO t VALUES (1, ({amount})::money)"
        ));
        shop.catch_up();
        shop.sql("UPDATE t SET id = 1");
        shop.catch_up();
        assert_eq!(shop.values("public.t"), vec![format!(r#"{{"id":1,"m":{amount}}}"#); 2]);
    }
}

#[test]
fn a_row_keeps_its_form_when_its_types_have_been_dropped() {
    let shop = Shop::new(
        "CREATE TYPE mood AS ENUM ('up', 'down'); CREATE DOMAIN count AS int;
         CREATE TYPE _odd AS ENUM ('x');
         CREATE TABLE t (id int PRIMARY KEY, m mood[], c count, o _odd)",
    );
    shop.catch_up();
    shop.sql(
        "INSERT INTO t VALUES (1, '{up,down}', 7, 'x'); CREATE TYPE mood2 AS ENUM ('up', 'down');
         ALTER TABLE t ALTER m TYPE mood2[] USING m::text[]::mood2[], ALTER c TYPE int, DROP o;
         DROP TYPE mood, count, _odd",
    );
    shop.catch_up();
    assert_lines(&shop.lines(), r#"t {"id":1} {"id":1,"m":["up","down"],"c":7,"o":"x"}"#);
}
