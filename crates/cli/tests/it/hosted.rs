//! PostgreSQL as services offer it: with a user who owns nothing, behind a pooler, or as a standby.

use std::sync::atomic::{AtomicBool, Ordering};

use waybill_testkit::{Pooler, Postgres, install, psql};

use crate::harness::background::run_beside;
use crate::harness::{POSTGRES, Shop, assert_lines, get, until};

#[test]
fn a_user_who_owns_nothing_needs_only_the_printed_statements() {
    let shop = Shop::new(
        "CREATE ROLE $NAME LOGIN; CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY, note text);
         CREATE TABLE s.log (note text); INSERT INTO s.t VALUES (1); CREATE TABLE other (id int)",
    );
    let url = format!("DATABASE_URL={}", shop.url.replace("postgres@", &format!("{}@", shop.name)));
    let waybill = |command, flag| shop.waybill(command, &[flag, "--set", &url]);
    let ask_administrator = |code, expected: &str| {
        let script = waybill("check", "--connect").exited(code, &["administrator"]).stdout;
        assert_lines(
            &Vec::from_iter(script.lines().map(|it| it.replace(&shop.name, "NAME"))),
            expected,
        );
        shop.sql(&script);
        assert_eq!(waybill("check", "--connect").succeeded().stdout, "");
    };
    shop.configure("tables: ['s.*'], insert_only: [s.log]", "");
    let generated = if shop.version() < 18 { "" } else { ", publish_generated_columns = stored" };
    let statements = format!(
        r#"ALTER ROLE "NAME" REPLICATION;
           CREATE PUBLICATION "waybill_NAME" WITH (publish = 'insert, update, delete, truncate', \
               publish_via_partition_root = true{generated});
           CREATE PUBLICATION "waybill_NAME_inserts" WITH (publish = 'insert, truncate', \
               publish_via_partition_root = true{generated});
           ALTER PUBLICATION "waybill_NAME_inserts" ADD TABLE ONLY "s"."log";
           GRANT USAGE ON SCHEMA "s" TO "NAME";
           GRANT SELECT ON "s"."log" TO "NAME";
           ALTER PUBLICATION "waybill_NAME" ADD TABLE ONLY "s"."t";
           GRANT SELECT ON "s"."t" TO "NAME";"#
    );
    ask_administrator(1, &statements);
    waybill("run", "--until-caught-up").succeeded();
    shop.sql(
        "INSERT INTO s.t VALUES (2); INSERT INTO s.log VALUES ('a'); UPDATE s.log SET note = ''",
    );

    // A table that is created later is named, and the others go on meanwhile.
    let mut running = shop.spawn(&["--set", &url, "--admin", "0"]);
    running.await_log("streaming from");
    shop.sql("CREATE TABLE s.later (id int PRIMARY KEY); INSERT INTO s.later VALUES (1)");
    running.await_log("s.later");
    shop.sql("DELETE FROM s.t WHERE id = 1");
    running.await_that("the delete", |_| shop.values("s.t").len() == 3);
    let metrics = format!("{}/metrics", running.admin());
    get(&metrics).is(200, &format!("waybill_uncaptured_tables{{pipeline=\"{}\"}} 1", shop.name));
    ask_administrator(
        0,
        r#"ALTER PUBLICATION "waybill_NAME" ADD TABLE ONLY "s"."later";
           GRANT SELECT ON "s"."later" TO "NAME";"#,
    );
    running.await_that("the new table", |_| shop.values("s.later") == [r#"{"id":1}"#]);
    shop.sql("ALTER TABLE s.t ADD n int DEFAULT 7");
    shop.waybill("verify", &["--set", &url]).succeeded();
    running.stop();
    assert_eq!(shop.values("s.log"), [r#"{"note":"a"}"#]);
    waybill("reset", "--yes").succeeded();
    assert_eq!(shop.sql("SELECT count(*) FROM pg_replication_slots WHERE database = '$NAME'"), "0");
}

#[test]
fn a_pooler_in_the_path_is_named() {
    let shop = Shop::new("CREATE TABLE t (id int PRIMARY KEY)");
    let lenient = "ignore_startup_parameters = options, extra_float_digits, replication";
    for settings in ["", &format!("pool_mode = transaction\n{lenient}"), lenient] {
        let pooler = Pooler::start(&POSTGRES, settings).unwrap();
        let url =
            format!("DATABASE_URL=postgres://postgres@127.0.0.1:{}/{}", pooler.port, shop.name);
        for (command, flag) in [("check", "--connect"), ("run", "--until-caught-up")] {
            shop.waybill(command, &[flag, "--set", &url]).exited(1, &["connection pooler"]);
        }
    }
}

#[test]
fn a_standby_is_read_before_and_after_its_promotion() {
    let primary =
        Postgres::start_from(install::postgres_of(install::NEWEST_POSTGRES).unwrap(), "").unwrap();
    let shop = Shop::on(&primary, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let standby = primary.standby().unwrap();
    let on_standby = |script: &str| psql(&standby.url(&shop.name), script).unwrap();
    let url = format!("DATABASE_URL={}", standby.url(&shop.name));
    let check = || shop.waybill("check", &["--connect", "--set", &url]);
    on_standby("ALTER SYSTEM SET hot_standby_feedback = off; SELECT pg_reload_conf()");
    until("the setting", || on_standby("SHOW hot_standby_feedback") == "off");
    let refused = check().exited(1, &["hot_standby_feedback", "on the primary"]);
    on_standby("ALTER SYSTEM SET hot_standby_feedback = on; SELECT pg_reload_conf()");
    shop.sql(&refused.stdout);
    until("the standby to be ready", || check().code == Some(0));

    // A standby can make a slot only while its primary writes.
    let keep_busy = |done: &AtomicBool| {
        while !done.load(Ordering::Relaxed) {
            shop.sql("SELECT pg_log_standby_snapshot(), pg_sleep(0.1)");
        }
    };
    let mut running = shop.spawn(&["--set", &url]);
    run_beside([keep_busy], || {
        running.await_log("streaming from");
        shop.sql("INSERT INTO t VALUES (2); CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)");
        running.await_log("public.u");
        shop.sql(&check().succeeded().stdout);
        running.await_that("the new table", |_| shop.values("public.u").len() == 1);
        shop.waybill("verify", &["--set", &url]).succeeded();
    });
    assert_eq!(
        shop.sql("SELECT count(*) FROM pg_replication_slots WHERE slot_type = 'logical'"),
        "0"
    );

    shop.sql("INSERT INTO t VALUES (3)");
    until("the standby's row", || on_standby("SELECT max(id) FROM t") == "3");
    primary.control(&["stop", "-m", "immediate"]).unwrap();
    standby.control(&["promote"]).unwrap();
    on_standby("INSERT INTO t VALUES (4)");
    running.await_that("the promoted server's row", |_| shop.values("public.t").len() >= 4);
    running.kill();
    on_standby("INSERT INTO t VALUES (5)");
    shop.waybill("run", &["--until-caught-up", "--set", &url]).succeeded();
    let expected = Vec::from_iter((1..=5).map(|id| format!(r#"{{"id":{id}}}"#)));
    assert_eq!(shop.values("public.t"), expected);
}
