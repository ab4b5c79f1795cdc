//! Transfers between accounts, and an audit of what Kafka shows of them.
//!
//! The rows themselves say which transaction wrote them, how many rows that wrote, and which version
//! of an account they are. So the audit trusts waybill's headers only for order across keys.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::database::Session;
use super::sql::series;
use super::{Reader, Record, Shop};

const BUSY_ACCOUNTS: u64 = 50;
const WRITERS: u64 = 3;
pub const TABLES: [&str; 2] = ["accounts", "transfers"];

pub fn schema(accounts: u64) -> String {
    let unit = "unit int8 DEFAULT 0, parts int DEFAULT 3";
    format!(
        "CREATE TABLE accounts (id int PRIMARY KEY, balance int DEFAULT 0, version int DEFAULT 0, {unit});
         CREATE TABLE transfers (id serial PRIMARY KEY, memo text, {unit});
         INSERT INTO accounts (id) SELECT n FROM {}", series(accounts)
    )
}

/// Runs `work` while transfers go on, through any restart of the server.
pub fn under_load<T>(shop: &Shop, accounts: u64, work: impl FnOnce() -> T) -> T {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let done = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _also_on_failure = SetOnDrop(done);
        (0..WRITERS)
            .for_each(|seed| _ = scope.spawn(move || transfer_until(shop, accounts, seed, done)));
        work()
    })
}

fn transfer_until(shop: &Shop, accounts: u64, seed: u64, done: &AtomicBool) {
    let (mut client, mut random) = (connect(shop), fastrand::Rng::with_seed(seed));
    while !done.load(Ordering::Relaxed) {
        // Spread over the table, so that some are ahead of a snapshot and some behind it.
        let mut pair =
            [(); 2].map(|()| 1 + random.u64(..BUSY_ACCOUNTS) * (accounts / BUSY_ACCOUNTS));
        pair.sort();
        let ([from, to], amount) = (pair, random.u8(..));
        let end = if random.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" };
        let unit = new_unit();
        let pause = shop.database.sleep_function();
        let update =
            format!("UPDATE accounts SET version = version + 1, unit = {unit}, balance = balance");
        let transfer = format!(
            "BEGIN; {update} - {amount} WHERE id = {from}; INSERT INTO transfers (unit) VALUES ({unit});
             {update} + {amount} WHERE id = {to}; SELECT {pause}(0.01); {end}"
        );
        if client.execute(&transfer).is_err() {
            drop(client);
            client = connect(shop);
        }
    }
}

fn connect(shop: &Shop) -> Box<dyn Session> {
    waybill_testkit::wait_for("the server", || Ok(shop.database.connect(&shop.url).ok())).unwrap()
}

/// Names a transaction in its rows.
pub fn new_unit() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Follows the topics, and notes each record that breaks the promise.
#[derive(Default)]
pub struct Audit {
    pub findings: Vec<String>,
    pub snapshotted: HashSet<u64>,
    pub transfers: HashSet<u64>,
    /// Each account's newest version and balance. Every update adds one to the version.
    accounts: HashMap<u64, (u64, i64)>,
    /// How many rows are still to come, of each transaction that has shown some.
    partial: BTreeMap<u64, u64>,
    last_position: HashMap<(String, i32, Option<String>), (u64, u64)>,
}

impl Audit {
    pub fn read(&mut self, reader: &mut Reader) {
        reader.read().iter().for_each(|record| self.observe(record));
    }

    /// Takes a snapshot that was begun under load on trust, as the stream's starting point.
    pub fn start_from<'a>(&mut self, snapshot: impl Iterator<Item = &'a Record>) {
        for row in snapshot.map(Record::json) {
            let id = row["id"].as_u64().unwrap();
            match row["version"].as_u64().zip(row["balance"].as_i64()) {
                Some(state) => assert!(
                    self.accounts.insert(id, state).is_none() && self.snapshotted.insert(id)
                ),
                None => assert!(self.transfers.insert(id)),
            }
        }
    }

    pub fn is_whole(&self) -> bool {
        self.partial.is_empty()
    }

    pub fn observe(&mut self, record: &Record) {
        let (row, position) = (record.json(), record.position());
        let [id, unit, parts] = ["id", "unit", "parts"].map(|name| row[name].as_u64().unwrap());
        let mut find = |is_so, what| {
            self.findings.extend(bool::then(is_so, || format!("{what}: {}", record.line())))
        };
        if let Some(version) = row["version"].as_u64() {
            let seen = self.accounts.insert(id, (version, row["balance"].as_i64().unwrap()));
            let due = seen.unwrap_or_default().0 + u64::from(position.is_some());
            find(version > due, "lost, or yet to come");
            find(
                version < due || (position.is_none() && !self.snapshotted.insert(id)),
                "repeated, or late",
            );
        } else {
            find(position.is_some() && !self.transfers.insert(id), "repeated");
        }
        let Some(position) = position else { return };
        let earlier = self.last_position.insert(
            (record.topic.clone(), record.partition, record.gtid_source().map(String::from)),
            position,
        );
        find(earlier >= Some(position), "out of commit order");
        let left = self.partial.remove(&unit).unwrap_or(parts) - 1;
        self.partial.extend((left > 0).then_some((unit, left)));
    }

    /// Once all is delivered: every finding, with what differs from the tables.
    pub fn finish(mut self, shop: &Shop) -> Vec<String> {
        self.findings
            .extend(self.partial.keys().map(|unit| format!("partial: transaction {unit}")));
        let ids = shop.sql("SELECT id FROM transfers");
        let transfers = HashSet::from_iter(ids.lines().map(|id| id.parse().unwrap()));
        self.findings
            .extend(transfers.difference(&self.transfers).map(|id| format!("lost: transfer {id}")));
        self.findings.extend(
            self.transfers.difference(&transfers).map(|id| format!("invented: transfer {id}")),
        );
        for row in shop.sql("SELECT id, version, balance FROM accounts").lines() {
            let id = row.split('|').next().unwrap().parse().unwrap();
            let shown = self
                .accounts
                .get(&id)
                .map(|(version, balance)| format!("{id}|{version}|{balance}"));
            if shown.as_deref() != Some(row) || !self.snapshotted.contains(&id) {
                self.findings.push(format!("lost: account {row}"));
            }
        }
        self.findings
    }
}
