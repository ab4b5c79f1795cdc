//! From a database through Kafka to the PostgreSQL sink.

use crate::harness::{Reader, Shop, Writer, post, until};

const FAMILY: &str = "
    CREATE TABLE parent (id int PRIMARY KEY, code text UNIQUE, boss int REFERENCES parent);
    CREATE UNIQUE INDEX folded ON parent (lower(code));
    CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON UPDATE CASCADE);";
const CONSTRAINTS: &str = "
    SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'public'::regnamespace
    UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1";

#[track_caller]
fn assert_copied([source, target]: [&Shop; 2], changes: &str, tables: &[&str]) -> String {
    source.sql(changes);
    source.catch_up();
    let log = target.catch_up().stderr;
    for table in tables {
        let rows = format!("SELECT it::text FROM {table} it ORDER BY 1");
        let file = std::fs::read_to_string(source.folder.path().join("pipeline.yaml")).unwrap();
        assert!(target.sql(&rows) == source.sql(&rows), "{table} differs with {file}");
    }
    log
}

#[test]
fn every_format_carries_keys_old_rows_and_unchanged_values() {
    let schema = format!(
        "{FAMILY} CREATE TABLE log (n numeric, at interval, doc json, docs jsonb[]);
         ALTER TABLE log REPLICA IDENTITY FULL;
         CREATE TABLE posts (id int, at date, body text NOT NULL, likes int, PRIMARY KEY (id, at));
         ALTER TABLE posts ALTER body SET STORAGE EXTERNAL;"
    );
    let whole =
        ["parent", "child", "posts"].map(|it| format!("ALTER TABLE {it} REPLICA IDENTITY FULL;"));
    for format in [
        "json",
        "debezium, schemas: true",
        "debezium, flatten: true, key_converter: string",
        "avro, schema_registry: '${REGISTRY}'",
        "json-audit",
    ] {
        let is_audit = format.contains("audit");
        let source =
            Shop::new(&[&*schema, &whole[..if is_audit { 3 } else { 0 }].concat()].concat());
        let target = Shop::new(FAMILY);
        source.configure(
            "large_values: omit",
            &format!("partitions: 4, truncate: record, format: {format}"),
        );
        let registry =
            if format.starts_with("avro") { "schema_registry: '${REGISTRY}'" } else { "" };
        target.configure_copy_of(&source, registry);
        source.catch_up();
        let log = assert_copied(
            [&source, &target],
            "INSERT INTO parent VALUES (1, 'a', 2), (2, 'b', 1), (3, 'c', NULL);
             INSERT INTO child VALUES (1, 1), (2, 3);
             BEGIN; UPDATE parent SET code = 'x' WHERE id = 1; UPDATE parent SET code = 'a' WHERE id = 2;
             UPDATE parent SET code = 'b' WHERE id = 1; COMMIT;
             UPDATE parent SET id = 4 WHERE id = 3; DELETE FROM child WHERE id = 1;
             INSERT INTO log VALUES (1, '1 day'), (1, '1 day'), (NULL, NULL), (2, '1 mon');
             DELETE FROM log WHERE ctid = '(0,1)' OR n IS NULL; UPDATE log SET n = 3 WHERE n = 2;
             INSERT INTO log SELECT n, NULL, doc, ARRAY[doc, NULL]::jsonb[] FROM generate_series(5, 7) n,
                 unnest(ARRAY['null', NULL, ' 1 ']::json[]) doc;
             DELETE FROM log WHERE n = 5 AND doc IS NOT NULL; UPDATE log SET n = 8 WHERE n = 6;
             INSERT INTO posts SELECT n, '2024-02-29', repeat('x', 9000), 0 FROM generate_series(1, 2) n;
             UPDATE posts SET likes = 1; UPDATE posts SET id = 3 WHERE id = 1;
             DELETE FROM posts WHERE id = 2;
             ALTER TABLE child ADD note text; INSERT INTO child VALUES (5, 4, 'new')",
            &["parent", "child", "log", "posts"],
        );
        assert!(!log.contains("dropped"), "{format}: {log}");
    }
}

#[test]
fn a_key_change_may_take_the_key_of_a_truncated_row_whose_delete_comes_later() {
    let [source, target] = [FAMILY; 2].map(Shop::new);
    source.configure("", "");
    target.configure_copy_of(&source, "");
    let shops = [&source, &target];
    assert_copied(shops, "INSERT INTO parent VALUES (1, 'a'), (2, 'b')", &["parent"]);
    let changes = "TRUNCATE parent, child; INSERT INTO parent VALUES (3, 'c');
        INSERT INTO child VALUES (1, 3); UPDATE parent SET id = 1";
    assert_copied(shops, changes, &["parent", "child"]);
}

#[test]
fn a_compacted_history_is_a_catch_up_after_which_the_constraints_are_back() {
    let [source, target] = [FAMILY; 2].map(Shop::new);
    let config = "min.compaction.lag.ms: 0, segment.ms: 100, min.cleanable.dirty.ratio: 0";
    source.configure("", &format!("topic_config: {{{config}}}"));
    target.configure_copy_of(&source, "");
    let shops = [&source, &target];
    assert_copied(shops, "INSERT INTO parent VALUES (1, 'a'), (2, 'b')", &["parent"]);
    // What compaction leaves of this takes `a` while row 1 has it, and refers to row 3 too early.
    // The padding puts the last update in a later statement of the sink.
    source.sql(
        "UPDATE parent SET code = 'x' WHERE id = 1; UPDATE parent SET code = 'a' WHERE id = 2;
         INSERT INTO parent VALUES (3, 'c'); INSERT INTO child VALUES (1, 3);
         INSERT INTO parent SELECT n, n || repeat('.', 1000) FROM generate_series(10, 2500) n;
         UPDATE parent SET code = 'b' WHERE id = 1; UPDATE parent SET code = 'd' WHERE id = 3",
    );
    let running = source.start();
    let mut next = 3000..;
    until("compaction", || {
        // Only a new record closes a segment, and the cleaner runs every 15 seconds.
        source.sql(&format!(
            "INSERT INTO parent VALUES ({}); SELECT pg_sleep(1)",
            next.next().unwrap()
        ));
        let values = Vec::from_iter(
            Reader::new(&[source.topic("parent")]).read().into_iter().flat_map(|it| it.value),
        );
        let has = |code| values.iter().any(|value| value.contains(&format!(r#""code":"{code}""#)));
        has("d") && !has("x") && !has("c")
    });
    running.stop();
    let log = assert_copied(shops, "", &["parent", "child"]);
    for said in ["some are gone", "`child_parent_fkey`", "`parent_code_key`", "`folded`"] {
        assert!(log.contains(said), "{said}: {log}");
    }
    assert_eq!(target.sql(CONSTRAINTS), source.sql(CONSTRAINTS));
    target.waybill("verify", &[]).succeeded();

    // A repair's deletes come table by table.
    assert_copied(
        shops,
        "TRUNCATE parent, child; INSERT INTO parent VALUES (1)",
        &["parent", "child"],
    );
    assert_eq!(target.sql(CONSTRAINTS), source.sql(CONSTRAINTS));
    target.sql("INSERT INTO parent VALUES (2); DELETE FROM parent WHERE id = 1");
    let lines = target.waybill("verify", &[]).exited(1, &["2 row(s) differ"]).stdout;
    assert_eq!(lines, "missing    public.parent (1)\nextra      public.parent (2)\n");
}

#[test]
fn records_from_before_the_order_are_copied_and_a_dropped_table_stops_the_sink() {
    let source = Shop::new(&format!(
        "{FAMILY} INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 1)"
    ));
    source.configure("", "transaction_headers: false, format: debezium");
    source.catch_up();
    source.sql("DELETE FROM parent WHERE id = 2; UPDATE parent SET code = 'a'");
    source.catch_up();
    source.configure("", "format: debezium");
    let target = Shop::new("");
    target.configure_copy_of(&source, "");
    assert_copied([&source, &target], "INSERT INTO parent VALUES (3)", &["parent", "child"]);
    assert_eq!(target.catch_up().delivered(), 0);

    target.sql("DROP TABLE child");
    source.sql("INSERT INTO child VALUES (2, 1)");
    source.catch_up();
    target.try_catch_up().exited(1, &["`public.child` was dropped", "waybill reset"]);
    target.waybill("reset", &["--yes"]).succeeded();
    assert_copied([&source, &target], "", &["parent", "child"]);
}

#[test]
fn journals_reach_tables_from_a_file_a_topic_and_a_request() {
    let line = |id| format!(r#"{{"op":"insert","table":"t","after":{{"id":{id},"n":1.50}}}}"#);
    let shop = Shop::new("");
    let configure = |name, source: &str| {
        let sink = "sink: {postgres: {url: '${DATABASE_URL}'}}";
        shop.configure_text(&format!("name: NAME{name}\nsource: {{{source}}}\n{sink}"))
    };
    shop.write("journal.jsonl", line(1) + "\n");
    configure("a", "file: {path: journal.jsonl, decode: journal}");
    shop.catch_up();

    Writer::new(shop.named("in"), 2).values(1, [line(2)]);
    configure("b", "kafka: {KAFKA, topics: [NAME.in], decode: journal, start: beginning}");
    shop.crash_at("before-commit:records");
    shop.crash_at("after-commit:records");
    shop.catch_up();

    configure("c", "http: {listen: '127.0.0.1:0', tls: off, decode: journal}");
    let mut running = shop.spawn(&[]);
    post(&running.url(), &[], line(3)).is(200, "");
    assert_eq!(shop.sql("SELECT * FROM t ORDER BY id"), "1|1.50\n2|1.50\n3|1.50");
    running.stop();
}

#[test]
fn a_snapshot_passes_a_deferred_foreign_key_that_is_then_added_by_hand() {
    let schema = "CREATE TABLE parent (id int PRIMARY KEY);
        CREATE TABLE child (id int PRIMARY KEY, parent int, data jsonb NOT NULL);";
    let add = "ALTER TABLE child ADD CONSTRAINT up FOREIGN KEY (parent) REFERENCES parent
        DEFERRABLE INITIALLY DEFERRED";
    let source = Shop::new(&format!("{schema} INSERT INTO child VALUES (1, 1, 'null')"));
    let target = Shop::new(&format!("{schema} {add}"));
    target.configure_copy_of(&source, "");
    let log = assert_copied([&source, &target], "SELECT", &["child"]);
    assert!(log.contains("is dropped until"), "{log}");
    target.sql(&format!("{add} NOT VALID"));
    assert_copied([&source, &target], "INSERT INTO parent VALUES (1)", &["parent"]);
    assert!(target.sql("SELECT name FROM waybill.dropped_constraints").is_empty());
}
