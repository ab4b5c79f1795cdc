//! The dashboard and the alert rules, on a Prometheus that scrapes a running pipeline.

use std::process::Command;

use serde_json::Value;
use waybill_testkit::{Prometheus, install, output};

use crate::harness::{Shop, get, root};

#[test]
fn every_query_of_the_dashboard_and_the_alerts_finds_its_series() {
    let shop = Shop::new(
        r#"CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (1), (2);
           CREATE TABLE "a""b\" (id int PRIMARY KEY)"#,
    );
    shop.configure_all("", "kafka: {brokers: [${BROKERS}]}", "on_bad_record: dead-letter");
    let mut running = shop.spawn(&["--admin", "0"]);
    let admin = running.admin();
    let target = admin.trim_start_matches("http://").trim_end_matches('/');
    let prometheus = Prometheus::start(target, &root().join("deploy/alerts.yaml")).unwrap();
    let ask = |path, parameter: &str| {
        serde_json::from_str::<Value>(&prometheus.get(path, parameter).unwrap()).unwrap()["data"]
            .take()
    };
    // The values of a query's series, without those that are not numbers.
    let values = |query: &str| {
        let series = ask("query", &format!("query={query}"))["result"].take();
        let value = |series: &Value| series["value"][1].as_str().unwrap().parse::<f64>().unwrap();
        Vec::from_iter(series.as_array().unwrap().iter().map(value).filter(|it| it.is_finite()))
    };
    let rows = |op| values(&format!(r#"waybill_table_rows_total{{table="public.t",op="{op}"}}"#));
    running.await_that("the snapshot's rows", |_| rows("read") == [2.0]);
    shop.sql(
        "INSERT INTO t VALUES (3), (4), (5); UPDATE t SET note = '' WHERE id = 1;
         DELETE FROM t WHERE id > 3; INSERT INTO t VALUES (6, repeat('x', 2000000))",
    );
    running.await_that("the dead letter's alert", |_| {
        values(r#"ALERTS{alertname="WaybillGap",alertstate="firing"}"#) == [1.0]
    });
    assert_eq!(["insert", "update", "delete"].map(rows), [[3.0], [1.0], [2.0]]);
    assert_eq!(values(r#"waybill_table_dead_letters_total{table="public.t"}"#), [1.0]);
    assert_eq!(values(r#"waybill_table_bytes_total{table="public.a\"b\\"}"#), [0.0]);
    assert_eq!(values("time() - waybill_table_last_change_timestamp_seconds < bool 300"), [1.0]);

    let text = std::fs::read_to_string(root().join("deploy/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().filter_map(|it| it["targets"].as_array());
    let queries = Vec::from_iter(targets.flatten().map(|target| target["expr"].as_str().unwrap()));
    assert!(queries.len() > 10);
    for query in queries {
        let filled = query.replace("$pipeline", &shop.name).replace("$table", ".*");
        running
            .await_that(query, |_| !values(&filled.replace("$__rate_interval", "1m")).is_empty());
    }
    for variable in dashboard["templating"]["list"].as_array().unwrap() {
        let query = variable["query"].as_str().unwrap().replace("$pipeline", &shop.name);
        if let Some(arguments) = query.strip_prefix("label_values(") {
            let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
            assert!(
                !values(&format!(r#"{series} unless {{{label}="",job="waybill"}}"#)).is_empty()
            );
        }
    }

    for rule in ask("rules", "type=alert")["groups"][0]["rules"].as_array().unwrap() {
        let is_gap = rule["name"] == "WaybillGap";
        assert!(rule["health"] == "ok" && (is_gap || rule["state"] != "firing"), "{rule}");
        let words =
            rule["query"].as_str().unwrap().split(|c: char| !c.is_alphanumeric() && c != '_');
        for metric in words.filter(|word| word.starts_with("waybill_")) {
            running.await_that(metric, |_| !values(metric).is_empty());
        }
    }
    let mut lint = Command::new("sh");
    lint.args(["-c", r#""$0" check metrics <"$1""#]).arg(install::prometheus("promtool").unwrap());
    output(lint.arg(shop.write("metrics", get(&format!("{admin}/metrics")).body))).unwrap();
    running.stop();
    crate::harness::until("the alert that it is down", || {
        values(r#"ALERTS{alertname="WaybillDown"}"#) == [1.0]
    });
}
