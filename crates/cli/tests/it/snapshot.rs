//! Snapshots: what they hold, and how they resume after a crash.

use std::collections::HashSet;
use std::sync::Once;

use waybill_testkit::{Postgres, psql};

use crate::harness::{Proxy, Shop, assert_lines};

#[test]
fn snapshot_never_skips_only_the_rows_older_than_the_pipeline() {
    let shop = Shop::new("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1)");
    shop.configure("snapshot: never", "");
    shop.catch_up();
    shop.sql(
        "INSERT INTO a VALUES (2); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (3)",
    );
    shop.catch_up();
    assert_lines(&shop.lines(), "b {\"id\":3} {\"id\":3}\na {\"id\":2} {\"id\":2}");
}

#[test]
fn snapshot_only_ends_by_itself_runs_once_and_leaves_nothing() {
    let shop = Shop::new(
        "CREATE TABLE t (n int); CREATE TABLE bare (); INSERT INTO t VALUES (1);
         INSERT INTO bare DEFAULT VALUES",
    );
    shop.configure("snapshot: only", "");
    shop.waybill("run", &[]).succeeded();
    shop.waybill("run", &[]).succeeded();
    assert_lines(&shop.lines(), "bare null {}\nt null {\"n\":1}");
    let left = "SELECT pubname FROM pg_publication UNION SELECT slot_name \
        FROM pg_replication_slots WHERE database = '$NAME'";
    assert_eq!(shop.sql(left), "");
}

#[test]
fn a_snapshot_holds_the_rows_and_columns_that_the_stream_carries() {
    let shop = Shop::new(
        "CREATE TABLE g (id int PRIMARY KEY, gone int, \
             twice int GENERATED ALWAYS AS (id * 2) STORED); ALTER TABLE g DROP gone;
         CREATE TABLE f (id int PRIMARY KEY, hidden int); INSERT INTO g VALUES (1);
         INSERT INTO f VALUES (1, 0), (2, 0)",
    );
    // Row filters and column lists came with version 15.
    let (narrowing, expected) = match shop.version() {
        14 => ("", [r#"{"id":1,"hidden":0}"#, r#"{"id":2,"hidden":0}"#, r#"{"id":1}"#].to_vec()),
        _ => ("(id) WHERE (id > 1)", [r#"{"id":2}"#, r#"{"id":1}"#].to_vec()),
    };
    shop.sql(&format!("CREATE PUBLICATION p FOR TABLE g, f {narrowing}"));
    shop.configure("publication: p", "");
    shop.catch_up();
    shop.sql("UPDATE f SET id = id; UPDATE g SET id = id");
    shop.catch_up();
    let values: Vec<_> = shop.records().into_iter().map(|record| record.value.unwrap()).collect();
    assert_eq!(values, expected.repeat(2));
}

#[test]
fn generated_columns_break_neither_writes_nor_keys() {
    let shop = Shop::new(
        "CREATE TABLE t (n int, id int GENERATED ALWAYS AS (n * 2) STORED PRIMARY KEY);
         INSERT INTO t VALUES (1)",
    );
    if shop.version() < 18 {
        shop.try_catch_up().exited(1, &["has a generated column, which the log would lack"]);
    }
    shop.sql("ALTER TABLE t REPLICA IDENTITY FULL");
    shop.catch_up();
    shop.sql("UPDATE t SET n = 1");
    shop.catch_up();
    let lines = if shop.version() < 18 {
        [r#"t null {"n":1}"#, r#"t null {"n":1} waybill.before={"n":1}"#]
    } else {
        [r#"t {"id":2} {"n":1,"id":2}"#; 2]
    };
    assert_eq!(shop.lines(), lines);
}

#[test]
fn a_snapshot_does_not_make_the_server_sort_a_table() {
    let shop = Shop::new(
        "CREATE TABLE t (id uuid PRIMARY KEY, pad text);
         INSERT INTO t SELECT gen_random_uuid(), repeat('x', 1000) FROM generate_series(1, 10000);
         CREATE TABLE mixed (a uuid NOT NULL, b text NOT NULL); INSERT INTO mixed SELECT * FROM t;
         CREATE UNIQUE INDEX ON mixed (a, b DESC); ALTER TABLE mixed REPLICA IDENTITY FULL; ANALYZE;
         ALTER DATABASE $NAME SET work_mem = 64; ALTER DATABASE $NAME SET effective_cache_size = 1",
    );
    // With so little memory, queries of the catalog can spill too. The limit leaves room for those.
    shop.sql(
        "ALTER DATABASE $NAME SET temp_file_limit = '4MB';
         ALTER DATABASE $NAME SET max_parallel_workers_per_gather = 0",
    );
    let sort = "SET enable_indexscan = off; SELECT count(pad) FROM (SELECT * FROM t ORDER BY id OFFSET 0) s";
    assert!(psql(&shop.url, sort).unwrap_err().to_string().contains("temp_file_limit"));
    assert_eq!(shop.catch_up().delivered(), 20_000);
}

/// Crashes the pipeline just after its first commit of snapshot rows, and returns their number.
fn crash_within_snapshot(shop: &Shop, rows: usize) -> usize {
    shop.crash_at("after-commit:records");
    crate::harness::until("the commit to show", || !shop.records().is_empty());
    let delivered = shop.records().len();
    assert!(delivered < rows, "the snapshot was not cut short");
    delivered
}

#[test]
fn a_snapshot_resumes_after_its_last_key_in_the_keys_own_order() {
    const ROWS: usize = 30_000;
    let shop = Shop::new(&format!(
        "CREATE EXTENSION citext; CREATE TABLE t (a citext, b int, PRIMARY KEY (a, b));
         INSERT INTO t SELECT chr(65 + n % 26 + n % 2 * 32) || E'''\\\\\\t', n \
             FROM generate_series(1, {ROWS}) n"
    ));
    crash_within_snapshot(&shop, ROWS);
    shop.catch_up().said(&["resuming the snapshot of `public.t`"]);
    let records = shop.records();
    assert!(records.iter().all(|record| record.header_names() == ["waybill.order", "waybill.row"]));
    let keys: HashSet<_> = records.iter().map(|record| &record.key).collect();
    assert_eq!((records.len(), keys.len()), (ROWS, ROWS));
}

#[test]
fn the_snapshot_of_a_keyless_table_starts_over_and_marks_its_repeats() {
    const ROWS: usize = 30_000;
    let shop = Shop::new(&format!("CREATE TABLE t AS SELECT generate_series(1, {ROWS}) n"));
    shop.configure("insert_only: [t]", "");
    let before = crash_within_snapshot(&shop, ROWS);
    shop.catch_up().said(&["may be sent a second time"]);
    let records = shop.records();
    let marked = records.iter().filter(|record| record.header("waybill.repeat") == Some("true"));
    assert_eq!((records.len(), marked.count()), (before + ROWS, ROWS));
}

#[test]
fn a_table_rewritten_after_the_snapshot_was_taken_is_not_read_as_empty() {
    let server = Postgres::start("").unwrap();
    let shop = Shop::on(
        &server,
        "CREATE TABLE a (id int PRIMARY KEY, pad text);
         INSERT INTO a SELECT generate_series(1, 30000), repeat('x', 1000);
         CREATE TABLE b (id int PRIMARY KEY); INSERT INTO b VALUES (1)",
    );
    // Table `a` is more than all the queues hold, so the snapshot is still reading it when `b` is
    // altered.
    let proxy = Proxy::start();
    let altered = Once::new();
    let url = shop.url.clone();
    let topic = shop.topic("a");
    proxy.on_request(move |api, request| {
        if Proxy::produces_to(&topic, api, request) {
            altered.call_once(|| _ = psql(&url, "ALTER TABLE b ALTER id TYPE bigint").unwrap());
        }
        true
    });
    let running = shop.spawn(&["--until-caught-up", "--brokers", &proxy.brokers]);
    running.wait().exited(0, &["altered, rewritten or truncated"]);
    let lines = shop.lines();
    assert_eq!((lines.len(), &*lines[30_000]), (30_001, r#"b {"id":1} {"id":1}"#));
}
