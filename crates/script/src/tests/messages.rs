//! Topics, keys and JSON, for rows of columns.

use super::{assert_lines, run};

const JOURNAL: &str = concat!(
    r#"{"op":"insert","schema":"hr","table":"emp","after":{"no":42,"state":"NY ","pay":"1.5"}}"#,
    "\n",
    r#"{"op":"update","schema":"hr","table":"emp","before":{"no":42,"state":"NY ","pay":1.5},"#,
    r#""after":{"no":42,"state":null,"pay":2}}"#,
    "\n",
    r#"{"op":"delete","schema":"hr","table":"emp","before":{"no":42}}"#,
    "\n",
    r#"{"op":"insert","schema":"hr","table":"other","after":{"no":1}}"#,
);

fn script(options: &str, target: &str, body: &str) -> String {
    format!(
        "OPTIONS {options};
         DESCRIPTION DB2SQL /+ CREATE TABLE HR.EMP (NO INT PRIMARY KEY, STATE CHAR(3), \
             PAY DEC(5,2)) +/ AS STAFF TOPIC staff.v1;
         DESCRIPTION DB2SQL /+ CREATE TABLE BRIEF (ID INT, LABEL VARCHAR(9)) +/ AS BRIEF;
         DATASTORE cdc://h/a/e OF UTSCDC AS CDCIN DESCRIBED BY STAFF;
         DATASTORE {target} AS OUT;
         DECLARE N 3 0;
         PROCESS INTO OUT SELECT {{ {body} }} FROM CDCIN;"
    )
}

/// Asserts each message's topic, key and headers, ignoring its value.
#[track_caller]
fn check_routes(target: &str, body: &str, expected: &str) {
    let lines = run(
        &script("METADATA (seq)", &format!("{target} OF JSON DESCRIBED BY STAFF"), body),
        JOURNAL,
    );
    let without_value = |line: &String| match (line.find(" {"), line.rfind('}')) {
        (Some(start), Some(end)) => format!("{}{}", &line[..start], &line[end + 1..]),
        _ => line.clone(),
    };
    assert_eq!(lines.iter().map(without_value).collect::<Vec<_>>().join(" | "), expected);
}

#[test]
fn urls_choose_topic_partition_and_key() {
    let send = "REPLICATE(OUT)";
    let unsent = "error: the source did not send field `STATE`";
    check_routes("kafka:///t", send, "t null | t null | t null");
    check_routes("kafka://b:1/id/t/3", send, "t/3 null | t/3 null | t/3 null");
    check_routes("kafka:///a_*_z/key", send, &["a_staff.v1_z 42\\0"; 3].join(" | "));
    check_routes("KAFKA:///*/ROOT_KEY", send, &["staff.v1 42\\0"; 3].join(" | "));
    check_routes("kafka:///", send, &["staff.v1 null"; 3].join(" | "));
    check_routes(
        "kafka:///t/key KEY IS STATE, PAY",
        send,
        &format!(r"t NY \01.50\0 | t NY \01.50\0 | t \02.00\0 | {unsent}"),
    );
    check_routes(
        "kafka:///t/",
        "SETURLKEY(OUT, STRING(STATE, NO)) REPLICATE(OUT)",
        &format!("t NY 42 | t NY 42 | t 42 | {unsent}"),
    );
    check_routes(
        "kafka:///t/",
        "IF CDCOP(CDCIN) = 'I' { SETURLKEY(OUT, X'00') } \
         ELSE IF CDCOP(CDCIN) = 'D', { SETURL(OUT, 'kafka:///u/1') } REPLICATE(OUT)",
        r"t \0 | error: the target's URL ends in `/`, and no key is set | u/1 null",
    );
    check_routes("kafka:///t/key FORMAT TOMBSTONE", send, r"t 42\0 | t 42\0 | t 42\0 null");
}

#[test]
fn variables_outlive_a_record_but_urls_and_headers_do_not() {
    check_routes(
        "kafka:///t",
        "N = N + 1; SETHEADER(OUT, 'n', 0), SETHEADER(OUT, 'n', N) SETHEADER(OUT, 's', UPPER(STATE))
         CASE N WHEN 1 { SETURL(OUT, 'first') } WHEN 1 { } OTHERWISE { SETHEADER(OUT, 'later', '') }
         WHERE (N <> 2) { REPLICATE(OUT) }",
        "first null n=1 s=NY  | t null n=3 later=",
    );
    check_routes(
        "kafka:///t",
        "N = 1000",
        &["error: a value of length 4 does not fit variable `N`, of 3"; 3].join(" | "),
    );
}

#[test]
fn parameters_and_includes_expand_without_ending_literals_or_comments() {
    check_routes(
        "kafka:///%01",
        "-- %(NONE)\n /* %(WORD) */ SETHEADER(OUT, 'w', '<%(word)>') \
         IF NO@BEFORE = 42 {\n#INCLUDE send;\n}",
        &["out null w=<it's */ -->"; 3].join(" | "),
    );
}

#[test]
fn options_choose_a_messages_members_and_their_names() {
    let journal = concat!(
        r#"{"op":"update","table":"EMP","time":"2021-08-20-15.12.33.086193","before":{"NO":1},"#,
        r#""after":{"NO":1,"STATE":"é\"  ","PAY":1e2}}"#,
    );
    let send = |options| {
        run(&script(options, "kafka:///t OF JSON DESCRIBED BY STAFF", "REPLICATE(OUT)"), journal)
    };
    assert_lines(
        &send("PSEUDO NULL = NO"),
        concat!(
            r#"t null {"object_name":"HR.EMP","alias":"STAFF","stck":"DA30F61838AF1000","#,
            r#""timestamp":"2021-08-20T15:12:33.086193Z","change_op":"R","seq":1,"key":{"NO":1},"#,
            r#""after_image":{"NO":1,"STATE":"é\"  ","PAY":100.00},"before_image":{"NO":1}}"#,
        ),
    );
    assert_lines(
        &send(
            "CDCOP('c','u','d'), USE AVRO COMPATIBLE NAMES, STRIP TRAILING SPACES, \
             ISO8601 PRECISION 2, METADATA (change_op AS op, timestamp)",
        ),
        concat!(
            r#"t null {"op":"u","timestamp":"2021-08-20T15:12:33.08Z","after_image":{"no":1,"#,
            r#""state":"é\"","pay":100.00},"before_image":{"no":1}}"#,
        ),
    );
}

#[test]
fn assignments_reshape_a_row_for_another_description() {
    let reshape = |body| {
        run(
            &script(
                "METADATA (alias)",
                "kafka:///t/key OF JSON DESCRIBED BY BRIEF KEY IS ID",
                body,
            ),
            JOURNAL,
        )
    };
    assert_lines(
        &reshape("BRIEF.ID = NO * 2 LABEL = PAY APPLY(OUT)"),
        r#"t 84\0 {"alias":"BRIEF","after_image":{"ID":84,"LABEL":"1.50"}}
           t 84\0 {"alias":"BRIEF","after_image":{"ID":84,"LABEL":"2.00"}}
           t 84\0 {"alias":"BRIEF","before_image":{"ID":84}}"#,
    );
    assert_lines(
        &reshape("IF CDCOP(CDCIN) = 'R' { OUT.ID = 7 REPLICATE(OUT, BRIEF) }"),
        concat!(
            r#"t 7\0 {"alias":"BRIEF","after_image":{"ID":7,"LABEL":null},"#,
            r#""before_image":{"ID":7,"LABEL":"NY "}}"#,
        ),
    );
}

#[test]
fn declared_types_give_their_text_forms() {
    let script = |invalid| {
        format!(
            "OPTIONS METADATA (seq);
             DESCRIPTION SQLDDL /+ CREATE TABLE T (D DATE, T TIME, TS TIMESTAMP(9), B BLOB, \
                 F DOUBLE, N DEC(3,1)) +/ AS T;
             DATASTORE cdc://h OF UTSCDC AS S DESCRIBED BY T;
             DATASTORE kafka:///t OF JSON AS OUT DESCRIBED BY T; {invalid}
             PROCESS INTO OUT SELECT REPLICATE(OUT) FROM S;"
        )
    };
    let journal = concat!(
        r#"{"op":"insert","table":"T","after":{"D":"2024-02-29","T":"01.02.03","#,
        r#""TS":"2024-03-01T01:00:00.123456789+02:00","B":"AP8=","F":1e21,"N":1.25}}"#,
        "\n",
        r#"{"op":"insert","table":"T","after":{"D":"2023-02-29","N":"x"}}"#,
    );
    let first = concat!(
        r#"t null {"seq":1,"after_image":{"D":"2024-02-29","T":"01:02:03","#,
        r#""TS":"2024-02-29 23:00:00.123456789","B":"00FF","F":1e+21,"N":1.25}}"#,
    );
    assert_lines(&run(&script(""), journal), &format!("{first}\nerror: field `D` is not a date"));
    let remedied = concat!(
        r#"t null {"seq":1,"after_image":{"D":"0001-01-01","T":null,"TS":null,"B":null,"F":null,"#,
        r#""N":0.0}}"#,
    );
    assert_lines(
        &run(&script("INVALID D SET '0001-01-01'; INVALID S.ALLNUM SETZERO;"), journal),
        &format!("{first}\n{remedied}"),
    );
}

#[test]
fn a_replicator_script_sends_unmapped_tables_by_default() {
    let journal = concat!(
        r#"{"op":"insert","schema":"HR","table":"EMP","key":["NO"],"after":{"NO":1,"TAGS":["a"]}}"#,
        "\n",
        r#"{"op":"insert","schema":"HR","table":"A#B","after":{"OK":true}}"#,
    );
    let script = |options| {
        format!(
            "REPLICATE DB2 cdc://h/a/e TO JSON kafka:///x.*/key WITH 2 WORKERS;
             OPTIONS METADATA (object_name, alias){options};
             MAPPINGS SOURCE 'HR.EMP' TOPIC emp SUBJECT emp-value ALIAS STAFF;"
        )
    };
    let mapped =
        r#"x.emp 1\0 {"object_name":"HR.EMP","alias":"STAFF","after_image":{"NO":1,"TAGS":["a"]}}"#;
    let unmapped = r#"x.HR.A_B null {"object_name":"HR.A#B","after_image":{"OK":true}}"#;
    assert_eq!(run(&script(""), journal), [mapped, unmapped]);
    assert_eq!(run(&script(", IGNORE NOMAPPING"), journal), [mapped]);
}
