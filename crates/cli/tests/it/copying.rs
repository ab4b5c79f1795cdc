//! The PostgreSQL sink.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use waybill_testkit::{Postgres, psql};

use crate::harness::background::run_beside;
use crate::harness::{MARIADB, MYSQL, Shop, bank, until};

/// A source with `schema`, and a pipeline to a target with `target_schema`.
fn pair(schema: &str, target_schema: &str, sink: &str) -> [Shop; 2] {
    let [source, target] = [schema, target_schema].map(Shop::new);
    source.configure_copy(&target, sink);
    [source, target]
}

/// Runs `changes` in the source and delivers them, and compares the tables of both sides.
#[track_caller]
fn assert_copied([source, target]: &[Shop; 2], changes: &str, tables: &[&str]) {
    source.sql(changes);
    source.catch_up();
    for table in tables {
        let rows = format!("SELECT to_jsonb(it)::text FROM {table} it ORDER BY 1");
        assert!(target.sql(&rows) == source.sql(&rows), "{table} differs after {changes}");
    }
}

const FAMILY: &str = "
    CREATE TABLE parent (id int PRIMARY KEY, code text UNIQUE, boss int REFERENCES parent);
    CREATE TABLE child (id int PRIMARY KEY,
        parent int REFERENCES parent ON UPDATE CASCADE ON DELETE CASCADE);";
const FOREIGN_KEYS: &str =
    "SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f' ORDER BY 1";

#[test]
fn immediate_foreign_keys_and_unique_columns_accept_each_transaction() {
    let shops = pair(FAMILY, FAMILY, "create: false");
    for changes in [
        "",
        "INSERT INTO parent VALUES (1, 'a', 2), (2, 'b', 1), (3, 'c', NULL);
         INSERT INTO child VALUES (1, 1), (2, 3)",
        "BEGIN; UPDATE parent SET code = 'x' WHERE id = 1; UPDATE parent SET code = 'a' WHERE id = 2;
         UPDATE parent SET code = 'b' WHERE id = 1; COMMIT",
        "UPDATE parent SET id = 4 WHERE id = 3",
        "WITH first AS (INSERT INTO child VALUES (3, 5) RETURNING 1)
         INSERT INTO parent SELECT 5, 'e' FROM first",
        "BEGIN; DELETE FROM parent WHERE id = 5; INSERT INTO parent VALUES (6, 'e'); COMMIT",
        "DELETE FROM parent WHERE id IN (1, 2)",
        "BEGIN; TRUNCATE parent, child; INSERT INTO parent VALUES (4, 'again'); COMMIT",
    ] {
        assert_copied(&shops, changes, &["parent", "child"]);
    }
}

#[test]
fn a_snapshot_drops_a_foreign_key_only_until_its_rows_satisfy_it() {
    let rows = "INSERT INTO parent SELECT n FROM generate_series(1, 40000) n;
        INSERT INTO child SELECT id, id FROM parent";
    let shops = pair(&format!("{FAMILY}{rows}"), FAMILY, "create: false");
    let [source, target] = &shops;
    source.try_catch_up().exited(1, &["child_parent_fkey", "DROP CONSTRAINT"]);
    source.configure_copy(target, "");
    source.crash_at("after-commit:records");
    assert_eq!(target.sql("SELECT name FROM waybill.dropped_constraints"), "child_parent_fkey");
    assert_copied(&shops, "", &["parent", "child"]);
    assert_eq!(target.sql(FOREIGN_KEYS), source.sql(FOREIGN_KEYS));

    // One statement, whose first rows refer to its last, is more than the sink applies at once.
    let forward = "INSERT INTO parent SELECT n, n, 90000 FROM generate_series(50000, 90000) n";
    assert_copied(&shops, forward, &["parent"]);
    assert_eq!(target.sql(FOREIGN_KEYS), source.sql(FOREIGN_KEYS));

    // A change of the stream that breaks a foreign key is never let through.
    target.sql("DELETE FROM parent WHERE id = 1");
    source.sql("INSERT INTO child VALUES (0, 1)");
    source.try_catch_up().exited(1, &["the target refuses a change", "child_parent_fkey"]);
    assert_eq!(target.sql(FOREIGN_KEYS), source.sql(FOREIGN_KEYS));
}

#[test]
fn tables_and_columns_are_created_and_follow_the_source() {
    let odd = r#""a ""b"";\"."'c'""#;
    let shops = pair(
        &format!(
            r#"CREATE SCHEMA "a ""b"";\"; CREATE TABLE {odd} ("$1" text PRIMARY KEY, j jsonb);
               CREATE TABLE log (n numeric, j json); ALTER TABLE log REPLICA IDENTITY FULL;
               CREATE TABLE posts (id int PRIMARY KEY, body text NOT NULL, likes int);
               ALTER TABLE posts ALTER body SET STORAGE EXTERNAL"#
        ),
        "",
        "",
    );
    for changes in [
        "",
        &format!(r"INSERT INTO {odd} VALUES (E'\t\n\\N''', '{{}}'), ('\U', NULL), ('', '1')"),
        &format!("UPDATE {odd} SET j = '2'; DELETE FROM {odd} WHERE \"$1\" = ''"),
        "INSERT INTO log VALUES (1, '[]'), (1, '[]'), (NULL, NULL), (2, '{}')",
        "DELETE FROM log WHERE ctid = '(0,1)' OR n IS NULL; UPDATE log SET n = 3 WHERE n = 2",
        "INSERT INTO posts VALUES (1, repeat('x', 9000), 0)",
        "UPDATE posts SET likes = 1; UPDATE posts SET id = 2",
        "ALTER TABLE posts ADD tags text[] DEFAULT '{old}'",
    ] {
        assert_copied(&shops, changes, &[odd, "log", "posts"]);
    }
    let [source, target] = &shops;
    assert_eq!(target.sql(&format!("SELECT DISTINCT pg_typeof(j) FROM {odd}")), "jsonb");
    let status = source.waybill("status", &[]).succeeded().stdout;
    assert!(status.contains("tables in step      3"), "{status}");

    source.sql("ALTER TABLE posts ALTER id TYPE bigint USING id + 1");
    source.catch_up().said(&["`public.posts` has drifted"]);
    target.sql("UPDATE log SET n = 9 WHERE n = 3; INSERT INTO log VALUES (1, '[]')");
    let lines = source.waybill("verify", &[]).exited(1, &["4 row(s) differ"]).stdout;
    assert!(lines.contains("extra      public.posts (2)"), "{lines}");
    target.sql(&format!("TRUNCATE {odd}, log, posts"));
    source.waybill("reset", &["--yes"]).exited(0, &["waybill.checkpoint"]);
    assert_copied(&shops, "", &[odd, "log", "posts"]);
    source.waybill("verify", &[]).exited(0, &["5 rows of 3 table(s)"]);
}

#[test]
fn a_mismatch_stops_with_the_statement_that_mends_it() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, n numeric, s text, at timestamp, b bytea);
        INSERT INTO t VALUES (1, 1.005, 'ab ', '2024-01-02 03:04:05.6', 'x')";
    let narrow = "CREATE TABLE t (id int, n numeric(9,2), s varchar(2), at date, b text)";
    let shops = pair(table, narrow, "create: false");
    let [source, target] = &shops;
    target.sql(&source.waybill("check", &["--connect"]).exited(1, &["unique index"]).stdout);
    for said in ["has `b` as text", "fit `n`", "fit `s`", "fit `at`"] {
        target.sql(&source.try_catch_up().exited(1, &[said]).statements().concat());
        assert_eq!(target.sql("SELECT count(*) FROM t"), "0");
    }
    assert_copied(&shops, "", &["t"]);
    source.sql("ALTER TABLE t ADD more int; UPDATE t SET more = 1");
    target.sql(&source.try_catch_up().exited(1, &["create: false"]).statements().concat());
    assert_copied(&shops, "", &["t"]);

    for (from, said) in
        [("generator: {}", "needs rows"), ("postgres: {url: 'postgres://u@h/d'}", "that is read")]
    {
        let sink = "sink: {postgres: {url: 'postgres://u@h/d'}}";
        source.configure_text(&format!("name: a\nsource: {{{from}}}\n{sink}"));
        source.waybill("check", &[]).exited(2, &[said]);
    }
}

#[test]
fn rules_shape_the_rows_and_a_bad_one_is_a_dead_letter() {
    let target = Shop::new("");
    let shop = Shop::on_mysql(
        &MYSQL,
        "CREATE TABLE t (id int PRIMARY KEY, card text, region text, note text);
         INSERT INTO t VALUES (1, 'hush', 'eu', 'a'), (2, 'hush', 'eu', 'b'), (3, 'hush', 'us', 'c')",
    );
    let rules =
        "table: people, mask: {card: {truncate: 1}}, where: {region: eu}, rename: {note: n}";
    let sink =
        format!("postgres: {{url: '{}', schema: s, tables: {{t: {{{rules}}}}}}}", target.url);
    shop.configure_all("", &sink, "on_bad_record: dead-letter");
    shop.catch_up();
    shop.sql(
        r"UPDATE t SET region = 'us' WHERE id = 1; INSERT INTO t VALUES (4, 'hush', 'eu', '\0')",
    );
    shop.catch_up();
    assert_eq!(target.sql("SELECT id, card, n FROM s.people"), "2|h|b");
    let letter = target.sql("SELECT letter FROM waybill.dead_letters");
    assert!(letter.contains("`n` has a zero byte") && !letter.contains("hush"), "{letter}");
}

#[test]
fn mysqls_types_get_columns_that_hold_them() {
    let insert = |id: u64| {
        format!(
            "INSERT INTO t VALUES ({id}, 255, -0.01, 1.1, -2.5e-300, '-838:59:58.5', 2155,
                '0001-01-01', '9999-12-31 23:59:59.999999', '2024-01-02 03:04:05', 5, x'00ff', 'b',
                'a,b', '[1]', 'é😀')"
        )
    };
    for server in [&*MYSQL, &*MARIADB] {
        let shop = Shop::on_mysql(
            server,
            "CREATE TABLE t (id bigint unsigned PRIMARY KEY, a tinyint unsigned, b decimal(65,30),
                c float, d double, e time(1), f year, g date, h datetime(6), i timestamp NULL,
                j bit(4), k blob, l enum('a','b'), m set('a','b'), n json, o varchar(2))",
        );
        let target = Shop::new("");
        shop.configure_copy(&target, "schema: public");
        for id in [1, u64::MAX] {
            shop.sql(&insert(id));
            shop.catch_up();
        }
        let row = "255|-0.010000000000000000000000000000|1.1|-2.5e-300|-838:59:58.5|2155|0001-01-01|\
            9999-12-31 23:59:59.999999|2024-01-02 03:04:05+00|0101|\\x00ff|b|a,b|[1]|é😀";
        assert_eq!(
            target.sql("SELECT * FROM t ORDER BY id"),
            format!("1|{row}\n{}|{row}", u64::MAX)
        );
    }
}

#[test]
fn a_mainframe_file_becomes_a_table_once_and_the_newest_instance_wins() {
    let shop = Shop::with(
        "name: NAME
source:
  file: {path: items.dat, decode: records, copybook: item.cpy, ccsid: 819, follow: true}
sink: {postgres: {url: '${DATABASE_URL}'}}",
    );
    shop.write(
        "item.cpy",
        "01 ITEM.\n05 SKU PIC X(3).\n05 PRICE PIC S9V99 OCCURS 2.\n05 MAKER.\n10 NR PIC 9(3).",
    );
    shop.write("items.dat", "tea19{02J007");
    shop.crash_at("before-commit:records");
    shop.crash_at("after-commit:records");
    let rows = || shop.sql(r#"SELECT * FROM "ITEM" ORDER BY 1"#);
    let mut first = shop.spawn(&[]);
    shop.append("items.dat", "rum10{10{008");
    first.await_that("its row", |_| rows().contains("rum"));
    let owner = || shop.sql("SELECT owner FROM waybill.checkpoint");
    let first_owner = owner();
    let second = shop.spawn(&[]);
    until("the takeover", || owner() != first_owner);
    shop.append("items.dat", "gin00A00B009");
    first.wait().exited(1, &["fenced"]);
    until("the row", || rows().contains("gin"));
    second.stop();
    assert_eq!(
        rows(),
        "gin|{0.01,0.02}|{\"NR\":9}\nrum|{1.00,1.00}|{\"NR\":8}\ntea|{1.90,-0.21}|{\"NR\":7}"
    );
}

#[test]
fn a_reader_of_the_target_never_sees_half_a_transfer_through_kills_and_restarts() {
    const ACCOUNTS: u64 = 1000;
    let server = Postgres::start("").unwrap();
    let [source, target] = [Shop::new(&bank::schema(ACCOUNTS)), Shop::on(&server, "")];
    source.configure_copy(&target, "");
    source.catch_up();
    let readings = AtomicU32::new(0);
    let audit = |done: &AtomicBool| {
        // Each transfer adds a row, and raises the versions of two accounts.
        let totals = "SELECT sum(balance), sum(version) - 2 * (SELECT count(*) FROM transfers)
            FROM accounts";
        while !done.load(Ordering::Relaxed) {
            if let Ok(found) = psql(&target.url, totals) {
                assert_eq!(found, "0|0");
                readings.fetch_add(1, Ordering::Relaxed);
            }
        }
    };
    let count = || target.sql("SELECT count(*) FROM transfers").parse::<u64>().unwrap();
    run_beside([audit], || {
        bank::under_load(&source, ACCOUNTS, || {
            for round in 0..8 {
                let mut running = source.spawn(&[]);
                if round % 4 == 3 {
                    running.await_log("streaming from");
                    server.control(&["restart", "-m", "immediate"]).unwrap();
                }
                let goal = count() + 50;
                running.await_that("more transfers", |_| count() >= goal);
                if round == 0 {
                    source.waybill("verify", &[]).succeeded();
                }
                running.kill();
            }
        });
        source.catch_up();
    });
    assert!(readings.into_inner() > 20);
    for table in bank::TABLES {
        let rows = format!("SELECT * FROM {table} ORDER BY id");
        assert!(source.sql(&rows) == target.sql(&rows), "{table}");
    }
}
