//! `/metrics`, in Prometheus' text format.

use std::fmt::{Display, Write};

use waybill_database::tables::{Condition, TableStatus};
use waybill_engine::{Metrics, Phase, TableActivity};

use super::state::{State, name_of};

pub fn render(state: &State) -> String {
    let status = state.status();
    // A pipeline's name has no character that needs escaping.
    let mut page = Page { text: String::new(), label: format!(r#"pipeline="{}""#, status.name) };
    page.counter("records", status.records, "Records committed");
    page.counter("bytes", status.bytes, "Bytes of the committed records, before compression");
    page.counter("commits", status.commits, "Transactions committed to the sink");
    page.counter("recoveries", status.recoveries, "Restarts from the checkpoint after an error");
    page.counter("dead_letters", status.dead_letters, "Records replaced by dead letters");
    page.counter("skipped", status.skipped, "Records that gave no message");
    page.counter("truncates", status.truncates, "Truncations of captured tables");
    page.counter(
        "split_transactions",
        status.split_transactions,
        "Source transactions delivered in parts",
    );
    page.counter("repairs", status.repairs, "Repairs of a table's topic that have ended");
    page.counter("missed_tables", status.missed_tables, "Tables dropped before they were read");
    page.gauge(
        "uncaptured_tables",
        status.uncaptured_tables,
        "Selected tables that are not captured",
    );
    page.tables(&status.tables);
    page.activity(&status.activity);
    page.gauge("healthy", u8::from(status.healthy), "1 unless progress has stalled");
    page.gauge("stall_seconds", status.stall_seconds, "Time without progress");
    page.gauge("lag_seconds", status.lag_seconds, "Age of the oldest record not yet committed");
    if let Some(bytes) = status.lag_bytes {
        page.gauge("lag_bytes", bytes, "Log that is not yet delivered");
    }
    if let Some(bytes) = status.retained_wal_bytes {
        page.gauge("retained_wal_bytes", bytes, "Log that the slot keeps on the database's disk");
    }
    if let Some(is_up) = status.database_up {
        page.gauge("database_up", u8::from(is_up), "1 if the database answers status queries");
    }
    let (done, total) = status.progress.map_or((0, 0), |progress| (progress.done, progress.total));
    page.gauge("snapshot_done", done, "Rows of a snapshot, or bytes of a file, read so far");
    page.gauge("snapshot_size", total, "Estimated rows of a snapshot, or bytes of a file");
    let is_standby = status.state == name_of(Phase::Standby);
    page.gauge("standby", u8::from(is_standby), "1 while another instance runs the pipeline");
    page.commit_histogram(&state.metrics, status.commit_seconds);
    page.text
}

struct Page {
    text: String,
    /// The label that every sample has.
    label: String,
}

impl Page {
    fn counter(&mut self, name: &str, value: u64, help: &str) {
        let name = format!("{name}_total");
        self.header(&name, "counter", help);
        self.sample(&name, "", value);
    }

    fn gauge(&mut self, name: &str, value: impl Display, help: &str) {
        self.header(name, "gauge", help);
        self.sample(name, "", value);
    }

    fn tables(&mut self, tables: &[TableStatus]) {
        if tables.is_empty() {
            return;
        }
        self.header("tables", "gauge", "The number of tables in each state");
        for state in Condition::ALL {
            let count = tables.iter().filter(|table| table.state == state).count();
            self.sample("tables", &format!(r#",state="{}""#, state.name()), count);
        }
        self.header("table_state", "gauge", "1 for the state that a table is in");
        for TableStatus { table, state, .. } in tables {
            self.sample(
                "table_state",
                &format!(r#"{},state="{}""#, table_label(table), state.name()),
                1,
            );
        }
    }

    fn activity(&mut self, tables: &[TableActivity]) {
        if tables.is_empty() {
            return;
        }
        self.header("table_rows_total", "counter", "A table's rows that were sent, by operation");
        for TableActivity { table, rows, .. } in tables {
            for (op, count) in rows {
                self.sample(
                    "table_rows_total",
                    &format!(r#"{},op="{op}""#, table_label(table)),
                    count,
                );
            }
        }
        let mut family = |name, kind, help, value: fn(&TableActivity) -> Option<f64>| {
            self.header(name, kind, help);
            for (activity, value) in tables.iter().filter_map(|it| Some((it, value(it)?))) {
                self.sample(name, &table_label(&activity.table), value);
            }
        };
        family("table_bytes_total", "counter", "Bytes of a table's records", |it| {
            Some(it.bytes as f64)
        });
        family("table_dead_letters_total", "counter", "A table's dead letters", |it| {
            Some(it.dead_letters as f64)
        });
        family("table_lag_seconds", "gauge", "How late a table's changes are", |it| {
            Some(it.lag_seconds)
        });
        family(
            "table_last_change_timestamp_seconds",
            "gauge",
            "When the source committed the table's newest change that was sent",
            |it| Some(it.last_change? as f64 / 1e3),
        );
    }

    fn commit_histogram(&mut self, metrics: &Metrics, sum_seconds: f64) {
        self.header("commit_seconds", "histogram", "Time that a commit takes");
        let counts = metrics.commits_within.each_ref().map(|count| count.get());
        // The counters are read one by one, and the total must not be less than any bucket.
        let total = counts.into_iter().fold(metrics.commits.get(), u64::max);
        for (millis, count) in Metrics::COMMIT_MILLIS.into_iter().zip(counts) {
            let bound = format!(r#",le="{}""#, millis as f64 / 1e3);
            self.sample("commit_seconds_bucket", &bound, count);
        }
        self.sample("commit_seconds_bucket", r#",le="+Inf""#, total);
        self.sample("commit_seconds_sum", "", sum_seconds);
        self.sample("commit_seconds_count", "", total);
    }

    fn header(&mut self, name: &str, kind: &str, help: &str) {
        _ = writeln!(self.text, "# HELP waybill_{name} {help}\n# TYPE waybill_{name} {kind}");
    }

    fn sample(&mut self, name: &str, more_labels: &str, value: impl Display) {
        _ = writeln!(self.text, "waybill_{name}{{{}{more_labels}}} {value}", self.label);
    }
}

/// The label that names a table, after a comma.
fn table_label(table: &str) -> String {
    let escaped = table.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    format!(r#",table="{escaped}""#)
}
