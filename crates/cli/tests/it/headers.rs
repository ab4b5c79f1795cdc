//! Headers, topic names and the per-table settings.

use crate::harness::{Shop, assert_lines, check, topic_names};

#[test]
fn header_properties_give_headers_in_order_on_rows_and_tombstones() {
    let shop = Shop::new(
        r#"CREATE TABLE "§t" (id int PRIMARY KEY, raw bytea, note text, at date);
           INSERT INTO "§t" VALUES (1, '\xff00', NULL, '2024-01-02')"#,
    );
    let properties = "\u{FEFF}# as saved on Windows\r\n\r\nheader.jcfs = ENTTYP, ,\\\r\n  CODE\r\n\
        header.prefix:X_\r\n\
        HEADER_COLUMNS_NAME.subscrip.sourcedb.PUBLIC.\\u00a7t=raw,note,at,id\r\n\
        headers.include.table.name=TRUE\r\nheaders.include.table.schema true\r\n\
        headers.include.sourceid=true\r\n";
    shop.write("headers.properties", properties.replace("NAME", &shop.name));
    shop.configure("", "instance: NAME, subscription: SUBSCRIPTION1, kcop: headers.properties");
    shop.catch_up().said(&["Kafka does not allow the name of `public.§t`"]);
    shop.sql(r#"UPDATE "§t" SET note = '', raw = NULL; DELETE FROM "§t""#);
    shop.catch_up();

    let shorten = |line: &String| {
        let line = line.strip_prefix("NAME.subscrip.sourcedb.public._t ").unwrap();
        line.strip_suffix(" X_TableName=§t X_TableSchema=public X_SourceId=SUBSCRIP")
            .unwrap()
            .to_owned()
    };
    assert_lines(
        &shop.lines().iter().map(shorten).collect::<Vec<_>>(),
        r#"{"id":1} {"id":1,"raw":"/wA=","note":null,"at":"2024-01-02"} X_A_ENTTYP=RR X_A_CODE=U \
               X_raw=[255, 0] X_note=null X_at=2024-01-02 X_id=1
           {"id":1} {"id":1,"raw":null,"note":"","at":"2024-01-02"} X_A_ENTTYP=UP X_A_CODE=R \
               X_raw=null X_note= X_at=2024-01-02 X_id=1
           {"id":1} null X_A_ENTTYP=DL X_A_CODE=R X_id=1"#,
    );
}

#[test]
fn journal_control_fields_become_headers() {
    let shop = Shop::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (0)");
    let fields = "CCID, SEQNO, CNTRRN, LIBRARY, OBJECT, MEMBER, JOURNAL, SYSTEM, USER, TIMSTAMP, \
        UTC_TIMESTAMP";
    shop.configure("", &format!("time_zone: Asia/Tokyo, kcop: {{header.jcfs: [{fields}]}}"));
    shop.catch_up();
    shop.sql("INSERT INTO t VALUES (1), (2)");
    shop.catch_up();

    let records = shop.records();
    assert_eq!(records[0].header("A_CCID"), Some("0"));
    let last = &records[2];
    let found: Vec<_> =
        fields.split(", ").map(|field| last.header(&format!("A_{field}")).unwrap()).collect();
    let xid = shop.sql("SELECT xmin FROM t WHERE id = 2");
    let lsn = last.position().unwrap().0.to_string();
    assert_eq!(
        found[..9],
        [&xid, &lsn, "2", "public", "t", "t", &format!("waybill_{}", shop.name), "127.0.0.1", ""]
    );
    for (text, zone) in [(found[9], "Asia/Tokyo"), (found[10], "UTC")] {
        let to_millis = format!(
            "SELECT to_char(to_timestamp({} / 1000.0) AT TIME ZONE '{zone}', \
             'YYYY-MM-DD HH24:MI:SS.MS')",
            last.timestamp
        );
        assert!(
            text.starts_with(&shop.sql(&to_millis)) && text.ends_with("000000") && text.len() == 32,
            "{text}"
        );
    }
}

#[test]
fn topics_are_mapped_in_order_of_precedence() {
    let schema = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY);
        INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)";
    for (sink, expected) in [
        ("kcop: {MAP_ALL: NAME.all, MAP_TABLE_NAME.public.a: NAME.x}", &["NAME.all"][..]),
        (
            "kcop: {MAP_DEFAULT: NAME.rest, MAP_TABLE_NAME.public.a: NAME.x}",
            &["NAME.rest", "NAME.x"],
        ),
        (
            "topic_prefix: NAME-P, kcop: {kafka.topic.suffix: -v1, \
             MAP_TABLE_NAME-p.public.a: NAME.x}",
            &["NAME-P.public.b-v1", "NAME.x"],
        ),
        ("topic: NAME.one, tables: {a: {topic: NAME.own}}", &["NAME.one", "NAME.own"]),
    ] {
        let shop = Shop::new(schema);
        shop.configure("", sink);
        shop.catch_up();
        let topics: Vec<_> =
            topic_names(&shop.name).iter().map(|name| name.replace(&shop.name, "NAME")).collect();
        assert_eq!(topics, expected);
    }
}

#[test]
fn colliding_topic_names_are_refused_with_the_mapping_that_fixes_them() {
    let shop = Shop::new(
        r#"CREATE TABLE "a b" (id int PRIMARY KEY); CREATE TABLE "a.b" (id int PRIMARY KEY)"#,
    );
    let line = format!("MAP_TABLE_{}=<topic>", shop.topic("a.b"));
    shop.try_catch_up().exited(1, &["`public.a b` and `public.a.b` collide", &line]);
}

#[test]
fn a_table_can_set_its_key_header_columns_and_exclusions() {
    check(
        "kcop: {HEADER_COLUMNS_NAME.public.t: id}, \
         tables: {public.t: {key: [tenant, id], headers: [tenant], exclude: [card]}}",
        "CREATE TABLE t (id int PRIMARY KEY, tenant text, card text);
         ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 'a', '4111')",
        "UPDATE t SET tenant = 'b'",
        r#"t {"tenant":"a","id":1} {"id":1,"tenant":"a"} id=1 tenant=a
           t {"tenant":"a","id":1} null id=1 tenant=a
           t {"tenant":"b","id":1} {"id":1,"tenant":"b"} id=1 tenant=b"#,
    );
}

#[test]
fn a_key_that_the_log_lacks_stops_a_first_run_and_is_never_made_up() {
    let shop = Shop::new(
        "CREATE TABLE t (id int PRIMARY KEY, tenant text); INSERT INTO t VALUES (1, 'a')",
    );
    shop.configure("", "tables: {t: {key: [tenant, id]}}");
    let words = ["does not hold the old value of `tenant`", "REPLICA IDENTITY FULL"];
    shop.try_catch_up().exited(2, &words);
    shop.sql("ALTER TABLE t REPLICA IDENTITY FULL");
    shop.catch_up();
    shop.sql("ALTER TABLE t REPLICA IDENTITY DEFAULT");
    shop.catch_up().said(&words);
    shop.sql("DELETE FROM t");
    shop.try_catch_up().exited(1, &["delete on `public.t`", "key column `tenant`"]);
    assert_eq!(shop.records().len(), 1);
}

#[test]
fn ibms_json_class_wraps_nullable_values_and_transaction_headers_can_be_off() {
    let shop = Shop::new("CREATE TABLE t (id int PRIMARY KEY, a text, b int)");
    shop.configure(
        "",
        "transaction_headers: false, format: \
         com.datamirror.ts.target.publication.userexit.sample.kafka.KcopJsonFormatIntegrated",
    );
    shop.catch_up();
    shop.sql("INSERT INTO t VALUES (1, 'x', NULL)");
    shop.catch_up();
    assert_lines(&shop.lines(), r#"t-json {"id":1} {"id":1,"a":{"string":"x"},"b":null}"#);
    assert_eq!(shop.records()[0].headers, []);
}
