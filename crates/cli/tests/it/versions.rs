//! Behaviour that only some releases of PostgreSQL have.

use std::sync::LazyLock;

use waybill_testkit::{Postgres, install};

use crate::harness::{Shop, assert_lines};

/// A stream on this release can miss a table that is published while it is being written to.
static UNFIXED: LazyLock<Postgres> = LazyLock::new(|| start("16.4"));

fn start(version: &str) -> Postgres {
    Postgres::start_from(install::postgres_of(version).unwrap(), "").unwrap()
}

#[test]
fn a_table_that_is_being_written_to_when_it_is_published_is_followed() {
    for users_own in [false, true] {
        let shop = Shop::on(&UNFIXED, "CREATE PUBLICATION p");
        shop.configure(if users_own { "publication: p" } else { "" }, "");
        let mut running = shop.start();
        let mut writer = shop.connect();
        writer.batch_execute("CREATE TABLE t (id int PRIMARY KEY)").unwrap();
        writer.batch_execute("BEGIN; INSERT INTO t VALUES (1)").unwrap();
        if users_own {
            shop.sql("ALTER PUBLICATION p ADD TABLE t");
        }
        running.await_log("`public.t`");
        writer.batch_execute("INSERT INTO t VALUES (2); COMMIT").unwrap();
        running.await_that("the snapshot", |_| shop.records().len() == 2);
        shop.sql("INSERT INTO t VALUES (3)");
        shop.await_confirmed(&mut running);
        assert_eq!(shop.replay("t"), [r#"{"id":1}"#, r#"{"id":2}"#, r#"{"id":3}"#]);
    }
}

#[test]
fn stored_generated_columns_are_sent_from_18_on_and_virtual_ones_are_named() {
    let server = start("18");
    for mode in ["only", "initial"] {
        let shop = Shop::on(
            &server,
            "CREATE TABLE t (id int PRIMARY KEY, s int GENERATED ALWAYS AS (id * 2) STORED,
                             v int GENERATED ALWAYS AS (id * 3) VIRTUAL);
             INSERT INTO t VALUES (1)",
        );
        shop.configure(&format!("snapshot: {mode}"), "");
        shop.catch_up().said(&["its records lack them: v\n"]);
        assert_lines(&shop.lines(), r#"t {"id":1} {"id":1,"s":2}"#);
        shop.waybill("verify", &[]).succeeded();
    }
}
