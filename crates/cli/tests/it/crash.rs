//! `kill -9` again and again under concurrent transfers, checked by an independent reader.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::harness::{Reader, Record, Shop, create_topic, until};

const KILLS: usize = 24;
const ACCOUNTS: u64 = 150_000;
const BUSY_ACCOUNTS: u64 = 50;

/// Follows the topics, and fails at the first record that breaks the promise.
#[derive(Default)]
struct Audit {
    /// Each account's newest version. Every update adds one.
    versions: HashMap<u64, u64>,
    snapshotted: HashSet<u64>,
    transfers: HashSet<u64>,
    /// The transactions of which some records have been seen, but not all.
    partial: BTreeMap<String, Vec<(u64, Option<u64>)>>,
    whole: HashSet<String>,
    last_place: HashMap<(String, i32), (u64, u64)>,
}

impl Audit {
    fn take(&mut self, record: &Record) {
        let row = record.json();
        let id = row["id"].as_u64().unwrap();
        let place = record.place();
        if let Some(version) = row["version"].as_u64() {
            let seen = self.versions.insert(id, version).unwrap_or(0);
            assert_eq!(
                version,
                seen + u64::from(place.is_some()),
                "lost, repeated or out of order: {record:?}"
            );
            assert!(place.is_some() || self.snapshotted.insert(id), "read twice: {record:?}");
        } else if place.is_some() {
            assert!(self.transfers.insert(id), "repeated: {record:?}");
        }
        let Some(place) = place else { return };
        let earlier = self.last_place.insert((record.topic.clone(), record.partition), place);
        assert!(earlier < Some(place), "out of commit order: {record:?}");

        let transaction = record.header("waybill.txn").unwrap();
        let parts = self.partial.entry(transaction.into()).or_default();
        parts.push((place.1, record.number("waybill.count")));
        parts.sort();
        if *parts == [(1, None), (2, None), (3, Some(3))] {
            self.partial.remove(transaction);
            assert!(self.whole.insert(transaction.into()), "repeated: {record:?}");
        }
    }

    fn read(&mut self, reader: &mut Reader) {
        reader.read().iter().for_each(|record| self.take(record));
    }
}

fn transfer_until(shop: &Shop, seed: u64, done: &AtomicBool) {
    let (mut client, mut random) = (shop.connect(), fastrand::Rng::with_seed(seed));
    while !done.load(Ordering::Relaxed) {
        // Spread over the table, so that some are ahead of the snapshot and some behind it.
        let mut accounts =
            [(); 2].map(|()| 1 + random.u64(..BUSY_ACCOUNTS) * (ACCOUNTS / BUSY_ACCOUNTS));
        accounts.sort();
        let [from, to] = accounts;
        let end = if random.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" };
        let transfer = format!(
            "BEGIN; UPDATE accounts SET version = version + 1 WHERE id = {from}; INSERT INTO transfers DEFAULT VALUES;
             UPDATE accounts SET version = version + 1 WHERE id = {to}; SELECT pg_sleep(0.005); {end}"
        );
        client.batch_execute(&transfer).unwrap();
    }
}

/// Ends the writers also when the test fails.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn nothing_is_lost_repeated_reordered_or_left_in_part() {
    let shop = &Shop::new(&format!(
        "CREATE TABLE accounts (id int PRIMARY KEY, version int NOT NULL DEFAULT 0);
         CREATE TABLE transfers (id serial PRIMARY KEY); INSERT INTO accounts SELECT generate_series(1, {ACCOUNTS})"
    ));
    let topics = ["accounts", "transfers"].map(|table| shop.topic(table));
    topics.iter().for_each(|topic| create_topic(topic, 3, &[]));
    let (mut reader, mut audit) = (Reader::new(&topics), Audit::default());
    let mut random = fastrand::Rng::with_seed(1);
    let (done, mut kills_within_snapshot) = (&AtomicBool::new(false), 0);

    let mut running = Some(shop.spawn(&[]));
    // From here on, every transfer must arrive as a transaction.
    running.as_mut().unwrap().await_log("snapshot: ");
    std::thread::scope(|scope| {
        let _done = SetOnDrop(done);
        (0..3).for_each(|seed| _ = scope.spawn(move || transfer_until(shop, seed, done)));
        for _ in 0..KILLS {
            let mut running = running.take().unwrap_or_else(|| shop.spawn(&[]));
            running.await_that("work to begin", |running| {
                ["snapshot: ", "streaming from"].iter().any(|sign| running.log().contains(sign))
            });
            // Not a wait for anything: this chooses the moment of death.
            std::thread::sleep(Duration::from_millis(random.u64(..700)));
            assert_eq!(running.kill().code, None);

            // Partitions show a commit at different moments, but nothing else can mend one now.
            until("every transaction to be whole", || {
                audit.read(&mut reader);
                audit.partial.is_empty()
            });
            kills_within_snapshot += usize::from((audit.snapshotted.len() as u64) < ACCOUNTS);
        }
    });
    shop.catch_up();
    audit.read(&mut reader);

    assert!(
        kills_within_snapshot >= 2,
        "only {kills_within_snapshot} kills fell within the snapshot"
    );
    assert_eq!(audit.partial, BTreeMap::new());
    assert_eq!(audit.snapshotted.len() as u64, ACCOUNTS);
    let numbers =
        |sql| shop.sql(sql).split(['\n', '|']).map(|n| n.parse().unwrap()).collect::<Vec<u64>>();
    assert_eq!(audit.transfers, numbers("SELECT id FROM transfers").into_iter().collect());
    assert_eq!(audit.whole.len(), audit.transfers.len());
    assert!(
        numbers("SELECT id, version FROM accounts")
            .chunks(2)
            .all(|row| audit.versions[&row[0]] == row[1])
    );
    println!(
        "{KILLS} kills, {kills_within_snapshot} within the snapshot; {} transactions",
        audit.whole.len()
    );
}
