//! Journals that are rotated while they are read, and while waybill is down.

use std::fs;
use std::time::{Duration, SystemTime};

use crate::harness::Shop;

fn insert(txn: &str, id: u32) -> String {
    format!(r#"{{"txn":"{txn}","op":"insert","table":"t","after":{{"id":{id}}}}}"#) + "\n"
}

fn commit(txn: &str) -> String {
    format!(r#"{{"txn":"{txn}","op":"commit"}}"#) + "\n"
}

#[test]
fn a_journal_is_followed_through_renames_copies_and_crashes() {
    let shop = Shop::new("");
    shop.configure_file("path: in.jsonl, decode: journal, follow: true", "partitions: 1", "");
    let path = |name: &str| shop.folder.path().join(name);
    let rename = |from: &str, to: &str| fs::rename(path(from), path(to)).unwrap();
    let ids = || Vec::from_iter(shop.records().iter().map(|it| it.json()["id"].as_u64().unwrap()));
    shop.write("in.jsonl", insert("long", 7) + &insert("a", 1) + &commit("a"));
    let mut running = shop.spawn(&[]);
    running.await_that("the first file", |_| ids() == [1]);

    // The writer goes on with the renamed file for a while.
    rename("in.jsonl", "in.jsonl.1");
    shop.write("in.jsonl", "");
    shop.append("in.jsonl.1", insert("b", 2));
    shop.append("in.jsonl", insert("b", 3) + &commit("b"));
    running.await_that("the second file", |_| ids() == [1, 2, 3]);

    // logrotate's `copytruncate`.
    rename("in.jsonl.1", "in.jsonl.2");
    fs::copy(path("in.jsonl"), path("in.jsonl.1")).unwrap();
    shop.write("in.jsonl", insert("c", 4) + &commit("c"));
    running.await_that("the third file", |_| ids() == [1, 2, 3, 4]);
    running.signal("KILL");

    for (age, name, text) in
        [(2, "in.jsonl-20240228", insert("d", 5)), (1, "in.jsonl-20240229", commit("d"))]
    {
        let time = SystemTime::now() - Duration::from_secs(age);
        fs::File::open(path("in.jsonl")).unwrap().set_modified(time).unwrap();
        rename("in.jsonl", name);
        shop.write("in.jsonl", text);
    }
    rename("in.jsonl-20240229", "in.jsonl-20240229.gz");
    shop.try_catch_up().exited(1, &["in.jsonl-20240229.gz was rotated and compressed"]);
    rename("in.jsonl-20240229.gz", "in.jsonl-20240229");
    rename("in.jsonl.2", "gone");
    shop.try_catch_up().exited(1, &["put the old file back"]);
    rename("gone", "in.jsonl.2");
    shop.crash_at("before-commit:records");
    shop.append("in.jsonl", commit("long"));
    shop.catch_up();
    assert_eq!(ids(), [1, 2, 3, 4, 5, 7]);

    // No transaction is open, so no rotated file is needed.
    for name in ["in.jsonl.1", "in.jsonl.2", "in.jsonl-20240228", "in.jsonl-20240229"] {
        fs::remove_file(path(name)).unwrap();
    }
    assert_eq!(shop.catch_up().delivered(), 0);
}
