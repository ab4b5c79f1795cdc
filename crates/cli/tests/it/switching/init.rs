//! The pipelines that `init` writes, and what it refuses.

use crate::harness::{KAFKA, Shop, encoding_variants};
use serde_json::json;

#[test]
fn the_pipeline_that_init_writes_from_a_url_runs_unedited() {
    let shop = Shop::new(
        r#"CREATE TABLE "Odd: ${x}" (id int PRIMARY KEY); CREATE TABLE clicks (page text);
           INSERT INTO "Odd: ${x}" VALUES (1); INSERT INTO clicks VALUES ('/')"#,
    );
    let text = shop
        .run(&["init", &shop.url.replace('@', ":hush@"), "--brokers", &KAFKA.brokers])
        .succeeded()
        .stdout;
    assert!(!text.contains("hush"), "{text}");
    shop.write("pipeline.yaml", text);
    assert_eq!(shop.catch_up().delivered(), 2);
    shop.sql("DELETE FROM clicks");
}

#[test]
fn init_lists_untranslated_connector_settings_without_their_values() {
    let shop = Shop::new("");
    let connector = json!({"name": "shop", "config": {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": "127.0.0.1",
        "database.user": "cdc",
        "database.password": "hush",
        "database.dbname": "shop",
        "table.include.list": r"public\.orders,sales\..*",
        "column.exclude.list": "public.orders.card",
        "column.mask.hash.SHA-256.with.salt.hush": "public.orders.email",
        "transforms": "own",
        "transforms.own.type": "com.example.Encrypt",
        "transforms.own.secret": "hush",
        "snapshot.mode": "custom",
        "decimal.handling.mode": "string",
    }});
    let refused = ["snapshot.mode, transforms.own (Encrypt)"];
    for variant in encoding_variants(&format!("{connector:#}")) {
        shop.write("connector.json", variant);
        let ended = shop.run(&["init", "connector.json"]).exited(0, &refused);
        for text in [
            r#"tables: [public.orders, "sales.*"]"#,
            "exclude: [card]",
            r#"salt: "${SALT}""#,
            "decimals: string",
            "\n    mirror: false\n",
        ] {
            assert!(ended.stdout.contains(text), "{text} is not in {}", ended.stdout);
        }
        assert!(!(ended.stdout.clone() + &ended.stderr).contains("hush"));
        shop.write("pipeline.yaml", &ended.stdout);
        shop.waybill("check", &["--set", "SALT=s"]).exited(2, &["`TODO`"]);
        shop.write("pipeline.yaml", ended.stdout.replace("TODO", "#"));
        shop.waybill("check", &["--set", "SALT=s"]).succeeded();
    }
    shop.write("connector.json", "[1]");
    shop.run(&["init", "connector.json"]).exited(2, &["not a Debezium connector"]);
}

#[test]
fn json_properties_and_a_strimzi_resource_give_the_same_pipeline() {
    let shop = Shop::new("");
    let files = [
        r#"{"name": "shop", "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": "${env:DB_HOST}", "database.user": "${file:db.properties:user}",
            "database.password": "${file:db.properties:password}", "database.dbname": "shop",
            "table.include.list": "public\\.a,public\\.b", "tombstones.on.delete": false}"#,
        r"# The shop
          name = shop
          connector.class: io.debezium.connector.postgresql.PostgresConnector
          database.hostname=${env:DB_HOST}
          database.user=${file:db.properties:user}
          database.password=${file:db.properties:password}
          database.dbname=shop
          table.include.list=public\\.a,public\\.b
          tombstones.on.delete=false",
        r"apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata: {name: shop}
spec:
  class: io.debezium.connector.postgresql.PostgresConnector
  tasksMax: 1
  config:
    database.hostname: ${env:DB_HOST}
    database.user: ${file:db.properties:user}
    database.password: ${file:db.properties:password}
    database.dbname: shop
    table.include.list: public\.a,public\.b
    tombstones.on.delete: false",
    ];
    shop.write("worker", "value.converter=org.apache.kafka.connect.json.JsonConverter\n");
    let translate = |bytes: Vec<u8>| {
        shop.write("connector", bytes);
        shop.run(&["init", "connector", "--worker", "worker"]).succeeded().stdout
    };
    let first = translate(files[0].into());
    for variant in files.into_iter().flat_map(encoding_variants) {
        assert_eq!(translate(variant), first);
    }
    for text in ["${file:db.properties:user}@${DB_HOST}/shop", "key: password", "schemas: true"] {
        assert!(first.contains(text), "{text} is not in {first}");
    }
    shop.write("pipeline.yaml", first);
    shop.write("db.properties", "user=cdc\npassword=p@ss#w/rd\n");
    shop.waybill("check", &["--set", "DB_HOST=127.0.0.1"]).succeeded();
}

#[test]
fn a_translated_connector_sends_neither_less_nor_more_than_the_original() {
    let shop = Shop::new("");
    let translate = |mut connector: serde_json::Value| {
        connector["connector.class"] = "PostgresConnector".into();
        connector["database.user"] = "cdc".into();
        shop.write("connector.json", connector.to_string());
        let text = shop.run(&["init", "connector.json", "--debezium", "3.2"]).succeeded().stdout;
        shop.write("pipeline.yaml", &text);
        (text, shop.waybill("check", &[]).code)
    };
    let (text, code) = translate(json!({"table.include.list": r"public\.(a|b),stock.*,.*\.log"}));
    assert!(
        text.contains(r#"[public.a, public.b, "stock*.*", "*.log"]"#) && code == Some(0),
        "{text}"
    );
    assert_eq!(
        translate(json!({"table.include.list": "a.b", "schema.include.list": "a"})).1,
        Some(0)
    );
    let masking = |mut connector: serde_json::Value| {
        let chain = json!({"transforms": "u,m", "transforms.u.type": "ExtractNewRecordState",
            "transforms.m.type": "MaskField$Value", "transforms.m.fields": "ssn"});
        for (key, value) in chain.as_object().unwrap() {
            connector.as_object_mut().unwrap().entry(key).or_insert(value.clone());
        }
        connector
    };
    let (text, code) = translate(masking(json!({"transforms": "u,r,m",
        "transforms.r.type": "ReplaceField$Value", "transforms.r.renames": "social:ssn"})));
    let is_masked = |column| text.contains(&format!("\"{column}?\": blank"));
    assert!(is_masked("social") && is_masked("ssn") && code == Some(0), "{text}");
    for withholding in [
        json!({"table.include.list": r"public\.t[0-9]+"}),
        json!({"table.exclude.list": r"public\.(?!orders).*"}),
        json!({"column.exclude.list": r"public\.t\.c[0-9]"}),
        json!({"column.mask.with.4.chars": r"public\.t\.c[0-9]"}),
        json!({"column.truncate.to.x.chars": "public.t.c"}),
        json!({"value.converter": "com.example.EncryptingConverter"}),
        json!({"transforms": "f", "transforms.f.type": "io.debezium.transforms.Filter",
               "transforms.f.condition": "value.after.public"}),
        json!({"transforms": "f", "transforms.f.type": "MaskField$Key", "transforms.f.fields": "a"}),
        json!({"snapshot.select.statement.overrides": "public.t",
               "snapshot.select.statement.overrides.public.t": "SELECT * FROM t WHERE f(a)"}),
        json!({"table.exclude.list": "public.user.secrets"}),
        json!({"column.include.list": "public.*.id,.*.users.name"}),
        json!({"snapshot.select.statement.overrides": "public.t",
               "snapshot.select.statement.overrides.public.t": "SELECT * FROM safe.t"}),
        masking(json!({"transforms.m.fields": "${env:HIDDEN}"})),
        masking(json!({"column.truncate.to.20.chars": "public.*.SSN"})),
        masking(json!({"topic.prefix": "my-app", "transforms.m.predicate": "p", "predicates": "p",
            "predicates.p.type": "TopicNameMatches", "predicates.p.pattern": "my.app.public.t"})),
        json!({"post.processors": "a"}),
    ] {
        let (text, code) = translate(withholding);
        assert!(text.contains("TODO: ") && code == Some(2), "{text}");
    }
    assert!(!shop.run(&["init", "host=db password=hush"]).exited(2, &[]).stderr.contains("hush"));
    assert!(shop.run(&["init"]).succeeded().stdout.contains("url: ${DATABASE_URL}"));
}

#[test]
fn a_flattening_connector_is_translated_only_for_a_known_version() {
    let shop = Shop::new("");
    shop.write(
        "connector",
        "connector.class=PostgresConnector\ntransforms=u\ntransforms.u.type=ExtractNewRecordState
         transforms.u.delete.handling.mode=rewrite\ntransforms.u.drop.tombstones=false",
    );
    for (flags, expected) in [
        (&[][..], "--debezium VERSION"),
        (&["--debezium", "2.7.4.Final"], "deletes: both"),
        (&["--debezium", "3.2"], "deletes: null-row"),
    ] {
        let text = shop.run(&[&["init", "connector"], flags].concat()).succeeded().stdout;
        assert!(text.contains(expected) && text.contains("TODO") == flags.is_empty(), "{text}");
    }
}
