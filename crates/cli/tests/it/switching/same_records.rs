//! A connector on real Debezium, and the pipeline that `init` makes of it, record for record.

use serde_json::Value;

use crate::harness::{Connector, MARIADB, MYSQL, Shop};

const SALT: &str = "pepper";
/// Some record of the last change of each test has this text.
const END: &str = "the end";

const CUSTOMERS: &str = "
    CREATE TABLE customers (id int PRIMARY KEY, email varchar(40), name text, card varchar(16),
        note text, points int, balance numeric(8, 2), born date, seen timestamp(6));
    INSERT INTO customers VALUES
        (1, 'a@example.com', 'Ānanda', '4111', 'first', 5, 1.50, '1990-02-03', '2024-01-02 03:04:05.678901'),
        (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
    CREATE TABLE orders (id int PRIMARY KEY, region varchar(8) NOT NULL, note text);
    INSERT INTO orders VALUES (1, 'eu', 'old'), (2, 'us', NULL);";
const WHOLE_ROWS: &str =
    "ALTER TABLE customers REPLICA IDENTITY FULL; ALTER TABLE orders REPLICA IDENTITY FULL;";
const CHANGES: &str = "
    BEGIN;
    INSERT INTO customers VALUES
        (3, 'c@example.com', 'A longer name', '', 'x', 0, -20.05, '1969-12-31', '1969-12-31 23:59:59.5');
    INSERT INTO orders VALUES (3, 'eu', 'new'), (4, 'us', 'gone');
    COMMIT;
    UPDATE customers SET email = 'b@example.com', points = 6 WHERE id = 1;
    DELETE FROM customers WHERE id = 2;
    DELETE FROM orders WHERE id = 4;
    INSERT INTO orders VALUES (9, 'eu', 'the end');";

/// Runs Debezium with `properties`, and waybill with their translation, on one snapshot and on
/// `changes`. Returns how many records each gave.
fn compare(shop: &Shop, properties: &str, changes: &str) -> usize {
    let [theirs, ours] =
        ["d", "w"].map(|end| Connector::of(shop, &(shop.name.clone() + end), properties));
    theirs.start();
    let text = ours.translate(shop);
    let own_slot = text.lines().filter(|line| !line.trim().starts_with("publication:"));
    shop.write("pipeline.yaml", Vec::from_iter(own_slot).join("\n"));
    let catch_up = || {
        let ended = shop.waybill("run", &["--until-caught-up", "--set", &format!("SALT={SALT}")]);
        assert_eq!(ended.code, Some(0), "{}\n{text}", ended.stderr);
    };
    catch_up();
    theirs.await_that("Debezium's snapshot", || !theirs.records().is_empty());
    shop.sql(changes);
    catch_up();
    let is_postgres_14 = shop.database.source_key() == "postgres" && shop.version() == 14;
    let actual = comparable(&ours, is_postgres_14);
    let mut expected = Vec::new();
    let mut polls_since_end = 0;
    // Debezium's topics are written independently, so its last change may not be the last to arrive.
    theirs.await_that("Debezium's changes", || {
        expected = comparable(&theirs, is_postgres_14);
        if is_postgres_14 {
            drop_empty_transactions(&mut expected);
        }
        polls_since_end += u32::from(expected.iter().any(|line| line.contains(END)));
        polls_since_end > 0 && (expected == actual || polls_since_end > 10)
    });
    let only_in = |these: &[String], others: &[String]| {
        Vec::from_iter(these.iter().filter(|line| !others.contains(line)).cloned()).join("\n")
    };
    assert!(
        actual == expected,
        "only from Debezium:\n{}\n\nonly from waybill:\n{}\n\n{text}",
        only_in(&expected, &actual),
        only_in(&actual, &expected)
    );
    actual.len()
}

/// Each record as a line, in the order of its topic and key, without what differs from run to run.
fn comparable(connector: &Connector, is_postgres_14: bool) -> Vec<String> {
    let mut records = connector.records();
    for record in &mut records {
        record.headers.retain(|(name, _)| !name.starts_with("__debezium.context."));
        let Some(Ok(mut value)) = record.value.as_deref().map(serde_json::from_str::<Value>) else {
            continue;
        };
        normalize(if value.get("schema").is_some() { &mut value["payload"] } else { &mut value });
        // PostgreSQL 14 begins a transaction at its first change, published or not.
        let is_early_begin = is_postgres_14 && value["status"] == "BEGIN";
        if is_early_begin {
            drop_position(&mut value["id"]);
        }
        if is_early_begin || value["status"] == "END" {
            record.key = Some(value["id"].to_string());
        }
        record.value = Some(format!("({value})"));
    }
    records.sort_by_key(|record| (record.topic.clone(), record.key.clone(), record.offset));
    let mut lines =
        Vec::from_iter(records.iter().map(|it| it.line().replace(&connector.name, "PREFIX")));
    lines.dedup_by(|one, other| one == other && one.starts_with("__debezium-heartbeat."));
    lines
}

/// PostgreSQL 14 sends transactions that have no published change, and Debezium passes them on.
fn drop_empty_transactions(lines: &mut Vec<String>) {
    let topic_and_key = |line: &String| line.split(" (").next().unwrap().to_owned();
    let ends = lines.iter().filter(|line| line.contains(r#""event_count":0"#));
    let empty = Vec::from_iter(ends.map(topic_and_key));
    lines.retain(|line| !empty.contains(&topic_and_key(line)));
}

/// Cuts the position off PostgreSQL's id of a transaction, and leaves a GTID whole.
fn drop_position(id: &mut Value) {
    let text = id.as_str().unwrap();
    *id = if text.contains('-') { text } else { text.split(':').next().unwrap() }.into();
}

fn normalize(value: &mut Value) {
    const CLOCKS: [&str; 3] = ["ts_ms", "ts_us", "ts_ns"];
    fn blank(object: &mut Value, names: &[&str]) {
        for name in names {
            object.get_mut(name).map(Value::take);
        }
    }
    if value["status"] == "END" {
        value["data_collections"].as_array_mut().unwrap().sort_by_key(Value::to_string);
        // On PostgreSQL this id ends in a position: the commit's end in Debezium, its start here.
        drop_position(&mut value["id"]);
    } else {
        blank(value, &CLOCKS);
    }
    let is_snapshot = value["op"] == "r";
    if let Some(source) = value.get_mut("source") {
        blank(source, &["version", "sequence", "thread"]);
        if is_snapshot {
            blank(source, &CLOCKS);
            blank(source, &["lsn", "txId", "snapshot", "file", "pos", "gtid"]);
        }
    }
}

const MASKS: &str = r"
    column.exclude.list=.*\.customers\.note
    column.mask.hash.SHA-256.with.salt.pepper=.*\.customers\.email
    column.mask.with.6.chars=.*\.customers\.card
    column.truncate.to.3.chars=.*\.customers\.name";

#[test]
fn masks_keys_and_value_modes() {
    let shop = Shop::new(&format!(
        r"{CUSTOMERS}{WHOLE_ROWS}
          CREATE TABLE kinds (id int PRIMARY KEY, secret text, b bytea, i interval, t time(6), s timestamp(3));
          INSERT INTO kinds VALUES (1, 'é', '\x00fbff', '1 year 2 mons 3 days 04:05:06.78', '01:02:03.456789',
            '2024-01-02 03:04:05.678')"
    ));
    let properties = format!(
        r"{MASKS}
          column.mask.hash.v2.SHA-512.with.salt.pepper=public.kinds.secret
          message.key.columns=public.orders:region,id
          decimal.handling.mode=string
          time.precision.mode=connect
          binary.handling.mode=hex
          interval.handling.mode=string"
    );
    assert_eq!(
        compare(&shop, &properties, &format!("UPDATE kinds SET secret = 'b';{CHANGES}")),
        15
    );
}

#[test]
fn every_time_and_binary_mode_with_schemas() {
    for (times, binary) in [
        ("adaptive_time_microseconds", "base64"),
        ("isostring", "base64-url-safe"),
        ("microseconds", "bytes"),
        ("nanoseconds", "hex"),
    ] {
        let shop = Shop::new(
            r"CREATE TABLE t (id int PRIMARY KEY, note text, b bytea, d date, t3 time(3), t6 time(6),
                s3 timestamp(3), s6 timestamp(6), z timestamptz, n numeric(5, 2));
              INSERT INTO t VALUES (1, '', '\x00fbff', '2024-02-29', '01:02:03.4', '23:00:00.000001',
                '1969-12-31 23:59:00', '2024-01-02 03:04:05.678901', '2024-01-02 03:04:05.6+01', 1.5)",
        );
        let properties = format!(
            "time.precision.mode={times}\nbinary.handling.mode={binary}\ndecimal.handling.mode=double
             key.converter.schemas.enable=true\nvalue.converter.schemas.enable=true"
        );
        let changes = "INSERT INTO t SELECT 2, 'the end', b, d, t3, t6, s3, s6, z, n FROM t";
        assert_eq!(compare(&shop, &properties, changes), 2);
    }
}

const UNWRAP: &str = "transforms.unwrap.type=io.debezium.transforms.ExtractNewRecordState";

#[test]
fn flat_rows_with_each_handling_of_deletes() {
    for (mode, count) in [
        // Debezium no longer reads this option, so it does as by default.
        ("delete.handling.mode=rewrite", 11),
        ("delete.tombstone.handling.mode=drop", 9),
        ("delete.tombstone.handling.mode=rewrite-with-tombstone", 13),
        ("delete.tombstone.handling.mode=delete-to-tombstone", 11),
    ] {
        let properties = format!(
            "transforms=unwrap\n{UNWRAP}\ntransforms.unwrap.{mode}
             value.converter.decimal.format=NUMERIC"
        );
        let shop = Shop::new(&format!("{CUSTOMERS}{WHOLE_ROWS}"));
        assert_eq!(compare(&shop, &properties, CHANGES), count, "{mode}");
    }
}

#[test]
fn a_chain_of_field_transforms_with_predicates() {
    let properties = format!(
        r"transforms=unwrap,hide,mask,stars,add,header,route
          {UNWRAP}
          transforms.unwrap.delete.tombstone.handling.mode=rewrite
          transforms.unwrap.add.fields=op,table,source.db:database
          transforms.unwrap.add.headers=op,source.table
          transforms.hide.type=org.apache.kafka.connect.transforms.ReplaceField$Value
          transforms.hide.exclude=card
          transforms.hide.renames=name:full_name,id:number
          transforms.mask.type=org.apache.kafka.connect.transforms.MaskField$Value
          transforms.mask.fields=note,points
          transforms.mask.predicate=people
          transforms.stars.type=org.apache.kafka.connect.transforms.MaskField$Value
          transforms.stars.fields=email,full_name
          transforms.stars.replacement=***
          transforms.stars.predicate=people
          transforms.add.type=org.apache.kafka.connect.transforms.InsertField$Value
          transforms.add.static.field=tenant
          transforms.add.static.value=acme
          transforms.add.predicate=people
          transforms.add.negate=true
          transforms.header.type=org.apache.kafka.connect.transforms.InsertHeader
          transforms.header.header=from
          transforms.header.value.literal=shop
          transforms.route.type=org.apache.kafka.connect.transforms.RegexRouter
          transforms.route.regex=([^.]+)\.public\.(.*)
          transforms.route.replacement=acme.$2.$1
          predicates=people
          predicates.people.type=org.apache.kafka.connect.transforms.predicates.TopicNameMatches
          predicates.people.pattern=.*\.customers
          table.include.list=public.customers,public.orders"
    );
    for schemas in [false, true] {
        let shop = Shop::new(&format!("{CUSTOMERS}{WHOLE_ROWS}"));
        let properties = format!("{properties}\nvalue.converter.schemas.enable={schemas}");
        assert_eq!(compare(&shop, &properties, CHANGES), 11);
    }
}

#[test]
fn a_key_that_is_one_field_of_the_value() {
    let properties = format!(
        "table.exclude.list=public.customers
         key.converter=org.apache.kafka.connect.storage.StringConverter
         transforms=unwrap,key,bare
         {UNWRAP}
         transforms.unwrap.delete.tombstone.handling.mode=rewrite
         transforms.key.type=org.apache.kafka.connect.transforms.ValueToKey
         transforms.key.fields=region
         transforms.bare.type=org.apache.kafka.connect.transforms.ExtractField$Key
         transforms.bare.field=region"
    );
    assert_eq!(compare(&Shop::new(&format!("{CUSTOMERS}{WHOLE_ROWS}")), &properties, CHANGES), 6);
}

#[test]
fn shards_in_one_topic() {
    let shop = Shop::new(
        "CREATE TABLE t_1 (id int PRIMARY KEY, note text); CREATE TABLE t_2 (LIKE t_1 INCLUDING ALL);
         INSERT INTO t_1 VALUES (1, 'a'); INSERT INTO t_2 VALUES (1, 'b')",
    );
    let properties = r"key.converter.schemas.enable=true
        value.converter.schemas.enable=true
        transforms=shards
        transforms.shards.type=io.debezium.transforms.ByLogicalTableRouter
        transforms.shards.topic.regex=(.*)\.t_\d+
        transforms.shards.topic.replacement=$1.all
        transforms.shards.key.field.name=shard
        transforms.shards.key.field.regex=.*_(\d+)
        transforms.shards.key.field.replacement=$1";
    assert_eq!(compare(&shop, properties, "DELETE FROM t_1; UPDATE t_2 SET note = 'the end'"), 5);
}

#[test]
fn transaction_and_heartbeat_topics_skipped_operations_and_snapshot_overrides() {
    let properties = r"provide.transaction.metadata=true
        heartbeat.interval.ms=100
        tombstones.on.delete=false
        skipped.operations=u
        column.include.list=public.customers.(id|email),public.orders.*
        snapshot.select.statement.overrides=public.orders
        snapshot.select.statement.overrides.public.orders=SELECT * FROM public.orders WHERE region = 'eu' AND id < 5";
    let changes = CHANGES.replace("UPDATE", "BEGIN; UPDATE").replace("id = 2;", "id = 2; COMMIT;");
    assert_eq!(compare(&Shop::new(&format!("{CUSTOMERS}{WHOLE_ROWS}")), properties, &changes), 18);
}

const OUTBOX: &str = r#"
    CREATE TABLE outbox (id uuid PRIMARY KEY, aggregatetype text NOT NULL, aggregateid text NOT NULL,
        type text NOT NULL, payload jsonb);
    INSERT INTO outbox VALUES (gen_random_uuid(), 'order', '1', 'Made', '{"a": 1}')"#;
const EVENTS: &str = r#"
    INSERT INTO outbox VALUES
        (gen_random_uuid(), 'order', '2', 'Paid', '{"a": {"b": [1, 2], "c": null}, "d": 1.5, "e": "é"}'),
        (gen_random_uuid(), 'customer', '2', 'Left', NULL);
    UPDATE outbox SET type = 'Changed'; DELETE FROM outbox;
    INSERT INTO outbox VALUES (gen_random_uuid(), 'order', '3', 'Made', '{"a": "the end"}')"#;

#[test]
fn the_outbox_router() {
    for settings in [
        "",
        "key.converter.schemas.enable=true\nvalue.converter.schemas.enable=true",
        "key.converter=org.apache.kafka.connect.storage.StringConverter
         transforms.outbox.table.expand.json.payload=true
         transforms.outbox.route.tombstone.on.empty.payload=true
         transforms.outbox.table.fields.additional.placement=type:header:eventType",
        "transforms.outbox.table.fields.additional.placement=type:envelope:eventType",
    ] {
        let properties = format!(
            "table.include.list=public.outbox
             transforms=outbox
             transforms.outbox.type=io.debezium.transforms.outbox.EventRouter
             transforms.outbox.route.topic.replacement=PREFIX.${{routedByValue}}.events
             {settings}"
        );
        assert_eq!(compare(&Shop::new(OUTBOX), &properties, EVENTS), 4, "{settings}");
    }
}

#[test]
fn masks_modes_and_transactions_on_mysql_and_mariadb() {
    for server in [&*MYSQL, &*MARIADB] {
        let shop = Shop::on_mysql(server, &CUSTOMERS.replace("timestamp(6)", "datetime(6)"));
        let properties = format!(
            "{MASKS}\ndecimal.handling.mode=double\ntime.precision.mode=connect
             provide.transaction.metadata=true"
        );
        assert_eq!(compare(&shop, &properties, CHANGES), 23);
    }
}
