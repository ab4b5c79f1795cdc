//! What an operator sees: health, metrics, logs and `status`.

use serde_json::Value;
use waybill_testkit::psql;

use crate::harness::{POSTGRES, Proxy, Shop, get};

const TABLE: &str = "CREATE TABLE t (id serial PRIMARY KEY, secret text);
    INSERT INTO t (secret) VALUES ('private')";

fn metric(admin: &str, name: &str) -> f64 {
    let metrics = get(&format!("{admin}/metrics")).body;
    let line = metrics.lines().find(|line| line.starts_with(&format!("waybill_{name}{{")));
    line.map_or(f64::NAN, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

#[test]
fn health_and_metrics_follow_progress() {
    let shop = Shop::new(TABLE);
    let proxy = Proxy::start();
    let mut running =
        shop.spawn(&["--admin", "0", "--unhealthy-after", "3s", "--brokers", &proxy.brokers]);
    let admin = running.admin();
    let status = |path| get(&format!("{admin}/{path}")).status;
    running.await_that("the first row", |_| {
        metric(&admin, "records_total") == 1.0 && status("readyz") == 200
    });
    running.await_that("the slot's figures", |_| metric(&admin, "retained_wal_bytes") >= 0.0);
    assert!(metric(&admin, "bytes_total") > 20.0 && metric(&admin, "commit_seconds_count") > 1.0);

    // In the first outage there is nothing to deliver but a checkpoint, and no request fails.
    let stalled = proxy.stall();
    shop.sql("SELECT pg_current_xact_id()");
    running.await_that("the stall to show", |_| status("healthz") == 503);
    assert_eq!(metric(&admin, "recoveries_total"), 0.0);
    drop(stalled);
    running.await_that("health", |_| status("readyz") == 200);

    proxy.on_request(|_, _| false);
    shop.sql("INSERT INTO t DEFAULT VALUES");
    running.await_that("the stall to show", |_| {
        [status("healthz"), status("readyz")] == [503; 2]
            && metric(&admin, "lag_seconds") > 2.0
            && metric(&admin, "lag_bytes") > 0.0
    });
    proxy.on_request(|_, _| true);
    running.await_that("health", |_| {
        status("healthz") == 200 && metric(&admin, "records_total") == 2.0
    });
}

#[test]
fn a_database_that_does_not_answer_shows_in_the_log_the_status_and_the_metrics() {
    let shop = Shop::new(TABLE);
    let allow = |is_allowed| {
        let statement = format!("ALTER DATABASE {} ALLOW_CONNECTIONS {is_allowed}", shop.name);
        psql(&POSTGRES.url("postgres"), &statement).unwrap()
    };
    let mut running = shop.spawn(&["--admin", "0"]);
    let admin = running.admin();
    let status = || serde_json::from_str::<Value>(&get(&format!("{admin}/status")).body).unwrap();
    running.await_that("the first row", |_| {
        status()["records"] == 1 && status()["database_up"] == true
    });
    let kinds = Vec::from_iter(
        status()["vertices"].as_array().unwrap().iter().map(|it| it["kind"].clone()),
    );
    assert!(status()["state"] == "running" && kinds == ["postgres", "kafka"], "{}", status());
    allow(false);
    running.await_log("the database's lag cannot be measured");
    assert!(status()["database_error"].as_str().unwrap().contains("not currently accepting"));
    assert_eq!(metric(&admin, "database_up"), 0.0);
    allow(true);
    running.await_that("the lag", |_| metric(&admin, "database_up") == 1.0);
}

#[test]
fn every_line_of_a_json_log_is_json_including_the_final_error() {
    let shop = Shop::new(TABLE);
    let flags = ["--until-caught-up", "--log-format", "json"];
    let first = shop.waybill("run", &flags).succeeded();
    shop.sql("SELECT pg_drop_replication_slot('waybill_$NAME')");
    let log = first.stderr + &shop.waybill("run", &flags).exited(1, &[]).stderr;
    let lines =
        Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["message"].is_string()));
    let last = lines.last().unwrap();
    assert!(
        last["level"] == "ERROR" && last["fix"].as_str().unwrap().contains("waybill reset"),
        "{last}"
    );
}

#[test]
fn status_reports_whether_the_pipeline_runs_and_its_lag() {
    let shop = Shop::new(TABLE);
    let status = || {
        serde_json::from_str::<Value>(&shop.waybill("status", &["--json"]).succeeded().stdout)
            .unwrap()
    };
    assert!(status()["commits"] == 0 && status()["position"].is_null());
    let running = shop.start();
    assert!(status()["running"] == true && status()["position"].is_string());
    running.stop();
    shop.sql("INSERT INTO t SELECT generate_series(2, 10000)");
    assert!(status()["running"] == false && status()["lag_bytes"].as_u64() > Some(500_000));
    assert!(shop.waybill("status", &[]).stdout.contains("running             no\n"));
    shop.sql("SELECT pg_drop_replication_slot('waybill_$NAME')");
    shop.waybill("status", &[]).exited(1, &["is gone"]);
}
