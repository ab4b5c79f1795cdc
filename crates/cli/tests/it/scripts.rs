//! Scripts as steps and by themselves. The language is tested in its own crate.

use crate::harness::{KAFKA, Shop, assert_lines, create_topic, encoding_variants};

const KEYED: &str = r#"
    NAME.staff NY7 {"object_name":"HR.OFFICE","change_op":"I",\
        "after_image":{"STATE":"NY","NUMBER":7,"CITY":"Albany"}} A_ENTTYP=PT
    NAME.staff NY42 {"object_name":"HR.EMPLOYEE","change_op":"I",\
        "after_image":{"STATE":"NY","NUMBER":42,"NAME":"Employee 42","SALARY":5200.00}} A_ENTTYP=PT
    NAME.staff NY7 {"object_name":"HR.OFFICE","change_op":"D",\
        "before_image":{"STATE":"NY","NUMBER":7}} A_ENTTYP=DL"#;

fn lines_by_offset(shop: &Shop) -> Vec<String> {
    let mut lines: Vec<_> = shop.records().into_iter().zip(shop.lines()).collect();
    lines.sort_by_key(|(record, _)| (record.topic.clone(), record.offset));
    lines.into_iter().map(|(_, line)| line).collect()
}

#[test]
fn the_keys_example_runs_from_postgres_and_a_journal_with_and_without_zero_bytes() {
    for (pipeline, has_zeros) in [
        ("postgres.yaml", false),
        ("postgres.yaml", true),
        ("journal.yaml", false),
        ("journal.yaml", true),
    ] {
        let shop = Shop::new("");
        let read = shop.copy_example("keys");
        let mut expected = KEYED.to_owned();
        if has_zeros {
            let script = read("keys.sqd").replace("staff/ ", "staff/key ");
            shop.write_example("keys.sqd", &script);
            shop.run(&["check", pipeline]).exited(2, &["keys.sqd:15:15", "does not end in `/`"]);
            shop.write_example("keys.sqd", &script.replace("    SETURLKEY", "--"));
            expected = expected.replace("NY7", r"NY\07\0").replace("NY42", r"NY\042\0");
        }
        for sql in ["schema.sql", "changes.sql"] {
            shop.sql(&read(sql));
            let ended = shop.run(&["run", pipeline, "--until-caught-up"]).succeeded();
            assert!(!ended.stderr.contains("warning"), "{}", ended.stderr);
        }
        assert_lines(&lines_by_offset(&shop), &expected);
        let counts =
            shop.records().iter().filter_map(|record| record.number("waybill.count")).sum::<u64>();
        assert_eq!(counts, 3);
    }
}

#[test]
fn the_ims_example_runs_with_no_pipeline_file_and_delivers_once() {
    let shop = Shop::new("");
    _ = shop.copy_example("ims");
    let brokers = format!("BROKERS={}", KAFKA.brokers);
    shop.run(&["run", "cards.sqd"])
        .exited(2, &["parameter `BROKERS` has no value", "--set BROKERS="]);
    shop.run(&["check", "cards.sqd", "--connect", "--set", &brokers]).succeeded();
    assert_eq!(
        [(); 2]
            .map(|()| shop.run(&["run", "cards.sqd", "--set", &brokers]).succeeded().delivered()),
        [2, 0]
    );
    assert_lines(
        &shop.lines(),
        r#"NAME.cards 000123\0 {"object_name":"CARDDB.CARD","change_op":"I",\
               "parent_key":{"HOLDERID":123},"after_image":{"CARD-NO":"0001",\
               "EXPIRES":"2030-06-30"}}
           NAME.holders IMSU000123 {"object_name":"CARDDB.HOLDER","change_op":"I",\
               "after_image":{"HOLDER-ID":123,"BRANCH":"ALBANY","CREDIT-LIMIT":2500.00}}"#,
    );
    shop.run(&["reset", "cards.sqd", "--yes", "--set", &brokers])
        .succeeded()
        .said(&["dropped checkpoint topic"]);
}

#[test]
fn however_a_scripts_files_are_saved_the_records_are_the_same() {
    let shop = Shop::new("");
    for (example, command, files) in [
        ("keys", "journal.yaml", &["journal.yaml", "keys.sqd", "tables.ddl", "changes.jsonl"][..]),
        ("ims", "cards.sqd", &["cards.sqd", "cards.dbd", "holder.cpy", "segments.jsonl"]),
    ] {
        let read = shop.copy_example(example);
        let records = || {
            let printed = shop
                .run(&["run", command, "--dry-run", "--set", "BROKERS=unused"])
                .succeeded()
                .stdout;
            let content = |line| {
                ["key", "value"].map(|part| {
                    serde_json::from_str::<serde_json::Value>(line).unwrap()[part].clone()
                })
            };
            printed.lines().map(content).collect::<Vec<_>>()
        };
        let expected = records();
        assert!(expected.len() > 1);
        for variant in 0..encoding_variants("").len() {
            for file in files {
                shop.write(file, &encoding_variants(&read(file))[variant]);
            }
            assert_eq!(records(), expected, "{example}, {variant}");
        }
    }
}

fn with_script(schema: &str, url: &str, body: &str, top: &str) -> Shop {
    let shop = Shop::new(schema);
    shop.configure_all(
        "",
        "kafka: {brokers: [${BROKERS}]}",
        &format!("steps: [{{script: job.sqd}}]\n{top}"),
    );
    shop.write_example(
        "job.sqd",
        &format!(
            "OPTIONS METADATA (change_op);
             DESCRIPTION TABLE public.orders AS ORDERS KEY IS id;
             DATASTORE cdc://unused OF UTSCDC AS CDCIN DESCRIBED BY ORDERS;
             DATASTORE {url} OF JSON AS OUT DESCRIBED BY ORDERS;
             PROCESS INTO OUT SELECT {{ {body} }} FROM CDCIN;"
        ),
    );
    shop
}

const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY, region text, card text);";

#[test]
fn a_table_description_follows_ddl_and_other_tables_are_skipped() {
    let schema = format!(
        "{ORDERS} CREATE TABLE other (id int PRIMARY KEY);
         INSERT INTO orders VALUES (1, 'eu', '4111')"
    );
    let body = "card = RIGHT(card, 2) SETHEADER(OUT, 'region', UPPER(region)) REPLICATE(OUT)";
    let shop = with_script(&schema, "kafka:///shop.out/key", body, "");
    let mut running = shop.start();
    shop.sql(
        r"INSERT INTO other VALUES (1);
          ALTER TABLE orders ADD paid bool, ADD at timestamptz, ADD tags bytea[];
          UPDATE orders SET paid = true, at = '2024-01-02 03:04:05+01',
              tags = ARRAY['\x00ff'::bytea];
          DELETE FROM orders",
    );
    shop.await_confirmed(&mut running);
    shop.sql("ALTER TABLE orders RENAME card TO pan; INSERT INTO orders VALUES (2, 'us', '4222')");
    running.wait().exited(
        1,
        &[
            "no description of `public.other`",
            "skipped: 1",
            "sets field `card`, which its table lacks",
            "job.sqd:5",
        ],
    );
    shop.try_catch_up().exited(2, &["`card`"]);
    assert_lines(
        &shop.lines(),
        r#"NAME.out 1\0 {"change_op":"I","after_image":{"id":1,"region":"eu","card":"11"}} region=EU
           NAME.out 1\0 {"change_op":"R","after_image":{"id":1,"region":"eu","card":"11",\
               "paid":true,"at":"2024-01-02 02:04:05.000000","tags":["00FF"]}} region=EU
           NAME.out 1\0 {"change_op":"D","before_image":{"id":1}}"#,
    );
}

#[test]
fn check_tests_a_script_alone_and_against_the_tables() {
    let shop = with_script(
        ORDERS,
        "kafka:///shop.out/",
        "SETURLKEY(OUT, ORDERS.regoin) REPLICATE(OUT)",
        "",
    );
    shop.run(&["check", "job.sqd"]).succeeded().said(&["no mistakes"]);
    shop.run(&["run", "job.sqd"])
        .exited(2, &["cannot run by itself", "steps: [{script: job.sqd}]"]);
    shop.waybill("check", &["--connect"])
        .exited(2, &["job.sqd:5", "^^^^^^", "did you mean `region`?"]);
    shop.configure_all(
        "",
        "log: {tables: {orders: {exclude: [card]}}}",
        "steps: [{script: job.sqd}]",
    );
    shop.waybill("check", &[]).exited(2, &["with a script, `tables` takes only `headers`"]);
}

#[test]
fn a_record_error_holds_back_its_whole_transaction_or_becomes_a_dead_letter() {
    let body = "REPLICATE(OUT) SETHEADER(OUT, 'n', 1 / (id - 3)) \
        IF region = 'stop' { OUTMSG(8, 'told to') }";
    let shop = with_script(ORDERS, "kafka:///shop.out", body, "");
    shop.sql("ALTER TABLE orders REPLICA IDENTITY FULL");
    shop.catch_up();
    shop.sql(
        "INSERT INTO orders VALUES (1); INSERT INTO orders VALUES (2), (3);
         INSERT INTO orders VALUES (4), (5); UPDATE orders SET region = 'stop' WHERE id = 5",
    );
    shop.try_catch_up().exited(
        1,
        &["record 2 (insert on `public.orders`)", "DIVIDE: the divisor is zero", "job.sqd:5"],
    );
    assert_eq!(shop.records().len(), 1);

    shop.configure_all(
        "",
        "kafka: {brokers: [${BROKERS}]}",
        "steps: [{script: job.sqd}]\non_bad_record: dead-letter",
    );
    shop.try_catch_up().exited(1, &["code 8: told to", "dead letters: 1"]);
    let id = |record: &crate::harness::Record| record.json()["after_image"]["id"].as_i64();
    assert_eq!(
        shop.records().iter().map(id).collect::<Vec<_>>(),
        [Some(1), Some(2), None, Some(4), Some(5)]
    );
}

#[test]
fn a_url_can_name_the_partition() {
    let shop = with_script(
        ORDERS,
        "kafka:///shop.out/2",
        "IF id > 1 { SETURL(OUT, 'kafka:///shop.small/1') } REPLICATE(OUT)",
        "",
    );
    create_topic(&format!("{}.small", shop.name), 1, &[]);
    shop.catch_up();
    shop.sql("INSERT INTO orders VALUES (1); INSERT INTO orders VALUES (2)");
    shop.try_catch_up().exited(1, &["partition 1 of topic", "which has 1"]);
    assert_eq!(
        shop.records()
            .iter()
            .map(|record| (record.partition, record.key.clone()))
            .collect::<Vec<_>>(),
        [(2, None)]
    );
}

#[test]
fn a_record_file_can_have_several_descriptions_headers_and_an_exception_datastore() {
    let shop = Shop::new("");
    shop.write_example(
        "job.sqd",
        "OPTIONS METADATA (alias);
         DESCRIPTION COBOL /+ 01 R. 05 KIND PIC X. 05 REST PIC XX. +/ AS ANY;
         DESCRIPTION COBOL /+ 01 R. 05 KIND PIC X. 05 AMOUNT PIC S9V99 COMP-3. +/ AS SALE;
         DATASTORE file://unused OF BINARY AS IN DESCRIBED BY ANY, SALE EXCEPTION BAD;
         DATASTORE kafka:///shop.out OF JSON AS OUT DESCRIBED BY ANY, SALE;
         DATASTORE kafka:///shop.bad OF JSON AS BAD DESCRIBED BY DUMMY;
         PROCESS INTO OUT SELECT { \
             IF ANY.KIND = 'S' { REMAP(IN, SALE, GET_RAW_RECORD(IN, AFTER)) } \
             REPLICATE(OUT) } FROM IN;",
    );
    shop.write("data.bin", b"\xD5\xC1\xC2\xE2\x12\x5D\xE2\x1F\x5C");
    shop.configure_file(
        "path: data.bin, decode: records",
        "tables: {data: {headers: [KIND]}}",
        "steps: [{script: job.sqd}]",
    );
    shop.catch_up();
    assert_lines(
        &lines_by_offset(&shop)[1..],
        r#"NAME.out null {"alias":"ANY","after_image":{"KIND":"N","REST":"AB"}} KIND=N
           NAME.out null {"alias":"SALE","after_image":{"KIND":"S","AMOUNT":-1.25}} KIND=S"#,
    );
    let exceptions: Vec<_> = shop
        .records()
        .iter()
        .filter_map(|record| record.header("waybill.exception").map(String::from))
        .collect();
    assert_lines(
        &exceptions,
        "record 3 of data.bin (byte offset 6): field `AMOUNT`, at byte 1 of the record, \
             is not a packed decimal: X'1F5C'",
    );
}
