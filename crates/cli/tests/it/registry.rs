//! The schema registry: a real one, and a gateway in front of it for outages and passwords.

use std::process::Command;

use serde_json::json;
use waybill_testkit::install;

use crate::avro::{FRAMED, in_python};
use crate::harness::registry::{agent, set_rule, subjects};
use crate::harness::{REGISTRY, Running, Shop, assert_lines, root, until};

fn shop(sink: &str) -> Shop {
    let shop = Shop::new("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)");
    shop.configure("", &format!("format: avro, {sink}"));
    shop
}

#[test]
fn nullable_columns_come_and_go_and_an_incompatible_change_halts_until_allowed() {
    let shop = shop(FRAMED);
    shop.waybill("check", &["--connect"]).succeeded();
    shop.waybill("run", &["--dry-run", "--until-caught-up"]).succeeded();
    assert_eq!(subjects(&shop), [""; 0]);
    let mut running = shop.start();
    let subject = format!("{}-value", shop.topic("t"));
    set_rule(&subject, "BACKWARD");
    shop.sql(
        "ALTER TABLE t ADD note text; INSERT INTO t VALUES (2, 2, 'x'); ALTER TABLE t DROP note;
         INSERT INTO t VALUES (3, 3)",
    );
    shop.await_confirmed(&mut running);
    shop.sql(
        "BEGIN; INSERT INTO t VALUES (4, 4); ALTER TABLE t ALTER v TYPE text;
         INSERT INTO t VALUES (5, 'five'); COMMIT",
    );
    let said = [&*subject, "column `v` was null or int and is null or string"];
    running.wait().exited(1, &said);
    shop.waybill("check", &["--connect"]).exited(1, &said);
    assert_eq!(shop.records().len(), 3);
    set_rule(&subject, "NONE");
    shop.catch_up();
    assert_lines(
        &in_python(&shop.topic("t"), &REGISTRY.url),
        r#"[{"id":1},{"id":1,"v":1}]
           [{"id":2},{"id":2,"v":2,"note":"x"}]
           [{"id":3},{"id":3,"v":3}]
           [{"id":4},{"id":4,"v":4}]
           [{"id":5},{"id":5,"v":"five"}]
           [{"id":1},{"id":1,"v":"1"}]
           [{"id":2},{"id":2,"v":"2"}]
           [{"id":3},{"id":3,"v":"3"}]
           [{"id":4},{"id":4,"v":"4"}]"#,
    );
}

#[test]
fn subjects_follow_their_strategy() {
    for (sink, strategy, expected) in [
        ("topic: NAME.all", "subjects: topic", "NAME.all-key NAME.all-value"),
        (
            "topic: NAME.all",
            "subjects: RecordNameStrategy",
            "NAME.public.t.Key NAME.public.t.Value",
        ),
        (
            "topic: NAME.all",
            "subjects: topic-record",
            "NAME.all-NAME.public.t.Key NAME.all-NAME.public.t.Value",
        ),
    ] {
        let shop = shop(&format!("schema_registry: {{url: '${{REGISTRY}}', {strategy}}}, {sink}"));
        shop.catch_up();
        assert_eq!(subjects(&shop).join(" "), expected);
    }
    let shared = shop("kcop: {schema.registry.url: '${REGISTRY}', MAP_ALL: NAME.all}");
    shared.sql("CREATE TABLE u (id int PRIMARY KEY)");
    shared.catch_up();
    assert_eq!(subjects(&shared), ["NAME.all-NAME.public.t.Key", "NAME.all-NAME.public.t.Value"]);
}

#[test]
fn without_auto_register_check_prints_the_schemas_to_register() {
    let shop = shop("schema_registry: {url: '${REGISTRY}', auto_register: false}");
    shop.try_catch_up().exited(1, &["`auto_register` is false"]);
    assert_eq!(subjects(&shop), [""; 0]);
    let said = shop.waybill("check", &["--connect"]).exited(1, &[]).stderr;
    for (line, part) in
        said.lines().filter_map(|line| line.split_once("register this: ")).zip(["key", "value"])
    {
        let url = format!("{}/subjects/{}-{part}/versions", REGISTRY.url, shop.topic("t"));
        // Apicurio can fail a request that meets another test's.
        until("the registry to take the schema", || {
            let request = agent().post(&url).content_type("application/json");
            request.send(json!({"schema": line.1}).to_string()).is_ok()
        });
    }
    assert_eq!(shop.catch_up().delivered(), 1);
}

fn gateway(shop: &Shop) -> Running {
    shop.make_certificate();
    let mut python = Command::new(install::python().unwrap().join("python"));
    python.arg(root().join("crates/cli/tests/gateway.py")).arg(&REGISTRY.url);
    Running::spawn(python.current_dir(&shop.folder))
}

#[test]
fn a_transaction_gets_through_a_rate_limited_registry() {
    let tables = (1..=6).map(|n| format!("CREATE TABLE t{n} (id int PRIMARY KEY);"));
    let shop = Shop::new(&String::from_iter(tables));
    let mut gateway = gateway(&shop);
    let registry = format!("{{url: '{}', ca: c.pem, token: hush}}", gateway.url());
    shop.configure("", &format!("format: avro, schema_registry: {registry}"));
    shop.catch_up();
    shop.write("limited", "");
    let inserts = String::from_iter((1..=6).map(|n| format!("INSERT INTO t{n} VALUES (1);")));
    shop.sql(&format!("BEGIN; {inserts} COMMIT"));
    assert_eq!(shop.catch_up().said(&["HTTP status 429"]).delivered(), 6);
}

#[test]
fn a_registry_outage_is_retried_and_a_wrong_password_or_certificate_is_not() {
    let shop = shop("");
    let mut gateway = gateway(&shop);
    let url = gateway.url();
    let configure = |settings: &str| {
        shop.configure_all(
            "",
            &format!(
                "kafka: {{brokers: ${{BROKERS}}, format: avro, schema_registry: {{{settings}}}}}"
            ),
            "on_bad_record: dead-letter",
        )
    };
    configure(&format!("url: '{url}', token: hush"));
    shop.try_catch_up().exited(1, &["certificate is not trusted"]);
    configure(&format!("url: '{}', ca: c.pem", url.replace("://", "://app:husk@")));
    assert!(!shop.try_catch_up().exited(1, &["HTTP status 401"]).stderr.contains("husk"));
    configure(&format!("url: '{url}', ca: c.pem, token: hush, cert: c.pem, key: k.pem"));
    shop.waybill("check", &["--connect"]).succeeded();
    configure(&format!(
        "url: 'https://127.0.0.1:1,{url}', ca: c.pem, username: app, password: hush"
    ));
    let outage = shop.write("down", "");
    let mut running = shop.spawn(&["--until-caught-up"]);
    running.await_that("retries", |running| running.log().matches("HTTP status 503").count() > 1);
    std::fs::remove_file(outage).unwrap();
    running.wait().succeeded();
    assert_eq!(in_python(&shop.topic("t"), &REGISTRY.url).len(), shop.records().len());
    assert_eq!(shop.records().len(), 1);
}

#[test]
fn a_registry_that_reorders_fields_is_refused() {
    let sorting =
        waybill_testkit::Registry::start("-Dregistry.ccompat.use-canonical-hash=true").unwrap();
    let shop = shop(&format!("schema_registry: '{}'", sorting.url));
    shop.sql("ALTER TABLE t ADD first int");
    shop.try_catch_up().exited(1, &["fields in another order"]);
    assert!(shop.records().is_empty());
}
