//! `/metrics`, in Prometheus' text format.

use serde_json::Value;
use waybill_engine::Metrics;

use super::State;

/// Each one's name, its place in the status, and its meaning.
const METRICS: [(&str, &str, &str); 16] = [
    ("records_total", "/records", "Records committed"),
    ("bytes_total", "/bytes", "Their bytes, before compression"),
    ("commits_total", "/commits", "Transactions committed to the sink"),
    ("recoveries_total", "/recoveries", "Restarts from the checkpoint after an error"),
    ("dead_letters_total", "/dead_letters", "Records replaced by dead letters"),
    ("skipped_total", "/skipped", "Records that gave no message"),
    ("truncates_total", "/truncates", "Truncations of captured tables"),
    ("split_transactions_total", "/split_transactions", "Source transactions delivered in parts"),
    ("healthy", "/healthy", "1 unless progress has stalled"),
    ("stall_seconds", "/stall_seconds", "Time without progress"),
    ("lag_seconds", "/lag_seconds", "Age of the oldest record on its way"),
    ("lag_bytes", "/lag_bytes", "Log that is not yet delivered"),
    ("retained_wal_bytes", "/retained_wal_bytes", "Log that the slot keeps on the database's disk"),
    ("database_up", "/database_up", "1 if the database answers questions about its log"),
    ("snapshot_done", "/progress/done", "Rows of a snapshot, or bytes of a file, read so far"),
    ("snapshot_size", "/progress/total", "An estimate of how many there are"),
];

pub fn render(state: &State) -> String {
    // A pipeline's name needs no escaping.
    let (status, label) = (state.to_json(), format!(r#"pipeline="{}""#, state.name));
    let head = |name: &str, kind: &str, help: &str| {
        format!("# HELP waybill_{name} {help}\n# TYPE waybill_{name} {kind}\n")
    };
    let mut text = String::new();
    for (name, place, help) in METRICS {
        let number = match status.pointer(place) {
            Some(&Value::Bool(truth)) => u8::from(truth).into(),
            Some(Value::Null) => continue,
            found => found.cloned().unwrap_or(0.into()),
        };
        text += &head(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        text += &format!("waybill_{name}{{{label}}} {number}\n");
    }
    text += &head("standby", "gauge", "1 while another instance runs the pipeline");
    text += &format!("waybill_standby{{{label}}} {}\n", u8::from(status["state"] == "standby"));
    text += &head("commit_seconds", "histogram", "Time that a commit takes");
    let counts = state.metrics.commits_within.each_ref().map(|count| count.get());
    let all = counts.into_iter().fold(state.metrics.commits.get(), u64::max);
    let bounds = Metrics::COMMIT_MILLIS.map(|millis| (millis as f64 / 1e3).to_string());
    for (bound, count) in bounds.into_iter().zip(counts).chain([("+Inf".into(), all)]) {
        text += &format!("waybill_commit_seconds_bucket{{{label},le=\"{bound}\"}} {count}\n");
    }
    text + &format!(
        "waybill_commit_seconds_sum{{{label}}} {}\nwaybill_commit_seconds_count{{{label}}} {all}\n",
        status["commit_seconds"]
    )
}
