//! Faults of every kind in a seeded order, on three brokers, under concurrent transfers.
//!
//! The seed fixes which faults come and how long they last, but not what the servers are doing at
//! the time. `cargo xtask torture` runs more faults.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use waybill_testkit::{Cluster, Flavour, Postgres};

use self::Fault::*;
use crate::harness::bank::{self, Audit};
use crate::harness::database::Deployment;
use crate::harness::{
    Pair, Proxy, Reader, Relay, Running, Shop, assert_lines, program, sql, until,
};

const ACCOUNTS: u64 = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Pause,
    FreezeWithStandby,
    KillWithStandby,
    BrokerLoss,
    CoordinatorLoss,
    /// Cuts a broker off from the others, while waybill still reaches it.
    BrokerPartition,
    /// Two lasting faults at once, and a sudden one in their midst.
    Overlap,
    KafkaCut,
    KafkaStall,
    DatabaseCut,
    DatabaseStall,
    DelayedCommit,
    DatabaseRestart,
    /// Promotes a replica, if the deployment has one.
    Failover,
    FullDisk,
}

/// The relative frequency of each fault in a long run. Slow faults are rarer.
const SHARES: [(Fault, usize); 16] = [
    (Kill, 14),
    (Pause, 4),
    (FreezeWithStandby, 2),
    (KillWithStandby, 5),
    (BrokerLoss, 1),
    (CoordinatorLoss, 1),
    (BrokerPartition, 1),
    (Overlap, 5),
    (KafkaCut, 5),
    (KafkaStall, 3),
    (DatabaseCut, 5),
    (DatabaseStall, 2),
    (DelayedCommit, 5),
    (DatabaseRestart, 2),
    (Failover, 2),
    (FullDisk, 1),
];

/// These take half a minute each, and no source has a part in them.
const BROKER_FAULTS: [Fault; 3] = [BrokerLoss, CoordinatorLoss, BrokerPartition];

/// The state of one run.
struct Trial<'a> {
    shop: &'a Shop,
    server: &'a mut dyn Deployment,
    cluster: &'a mut Cluster,
    proxy: Proxy,
    relays: Vec<Relay>,
    planted_bug: &'a str,
    reader: Reader,
    audit: Audit,
    random: fastrand::Rng,
}

impl Trial<'_> {
    /// Starts waybill behind the proxy and the relays. `limits` is shell code to run first.
    fn spawn(&self, limits: &str) -> Running {
        let mut command = Command::new("sh");
        command.args(["-c", &format!(r#"{limits} exec "$0" "$@""#)]).arg(program());
        let url = self.relays.iter().fold(self.shop.url.clone(), |url, relay| relay.divert(&url));
        command.args(["run", "pipeline.yaml"]).env("DATABASE_URL", url);
        command
            .args(["--brokers", &self.proxy.brokers])
            .env("BROKERS", &self.cluster.brokers[0])
            .env("WAYBILL_PLANTED_BUG", self.planted_bug);
        Running::spawn(command.current_dir(self.shop.folder.path()))
    }

    /// Chooses when a fault comes, or how long it lasts. No test outcome waits on this sleep.
    fn sleep_randomly(&mut self, max_millis: u64) {
        std::thread::sleep(Duration::from_millis(self.random.u64(..max_millis)));
    }

    /// Makes a new transfer, and waits for it to arrive.
    fn await_delivery(&mut self, running: &mut Running) {
        let unit = bank::new_unit();
        let insert = format!(
            "INSERT INTO transfers (unit, parts) VALUES ({unit}, 1);
             SELECT id FROM transfers WHERE unit = {unit}"
        );
        let id = self.shop.sql(&insert).parse().unwrap();
        running.await_that("delivery to go on", |_| {
            self.audit.read(&mut self.reader);
            self.audit.transfers.contains(&id)
        });
    }

    /// Waits for every transaction to be complete. Partitions show a commit at different times, but
    /// waybill is not running, so a transaction that was really cut short stays so.
    fn await_whole(&mut self) {
        until("every transaction to be whole", || {
            self.audit.read(&mut self.reader);
            self.audit.is_whole() || !self.audit.findings.is_empty()
        });
    }

    fn standby(&self) -> Running {
        let mut standby = self.spawn("");
        standby.await_log("standing by");
        standby
    }

    fn overlap(&mut self, mut running: Running) -> Running {
        let mut lasting = [BrokerPartition, KafkaCut, KafkaStall, DatabaseStall];
        self.random.shuffle(&mut lasting);
        let pauses = [(); 3].map(|()| Duration::from_millis(self.random.u64(..700)));
        let sudden = self.random.choice([Kill, Pause, DatabaseCut]).unwrap();
        let mut kafka_stall = None;
        let mut database_stalls = Vec::new();
        for (fault, pause) in lasting.into_iter().zip(pauses).take(2) {
            match fault {
                BrokerPartition => self.cluster.isolate(Some(self.random.usize(..3))),
                KafkaCut => self.proxy.on_request(|_, _| false),
                // The stalled requests arrive in the end, even those of a killed process.
                KafkaStall => kafka_stall = Some(self.proxy.stall()),
                _ => database_stalls.extend(self.relays.iter().map(Relay::stall)),
            }
            std::thread::sleep(pause);
        }
        match sudden {
            Kill => {
                running.kill();
                running = self.spawn("");
            }
            Pause => running.signal("STOP"),
            _ => self.relays.iter().for_each(Relay::cut),
        }
        std::thread::sleep(pauses[2]);
        self.cluster.isolate(None);
        self.proxy.on_request(|_, _| true);
        drop((kafka_stall, database_stalls));
        running.signal("CONT");
        running
    }

    /// Causes the fault, and returns the instance that runs afterwards.
    fn inflict(&mut self, fault: Fault, mut running: Running) -> Running {
        match fault {
            Kill => {
                assert_eq!(running.kill().code, None);
                self.await_whole();
                return self.spawn("");
            }
            Pause => {
                running.signal("STOP");
                self.sleep_randomly(1000);
                running.signal("CONT");
            }
            FreezeWithStandby => {
                let mut standby = self.standby();
                running.signal("STOP");
                self.await_delivery(&mut standby);
                let before = running.log().len();
                running.signal("CONT");
                running
                    .await_that("it to stand by", |it| it.log()[before..].contains("standing by"));
                standby.kill();
            }
            KillWithStandby => {
                let standby = self.standby();
                running.kill();
                return standby;
            }
            BrokerLoss | CoordinatorLoss => {
                let others = if fault == BrokerLoss { self.random.usize(1..3) } else { 0 };
                self.cluster.kill((self.proxy.coordinator() + others) % 3);
                self.await_delivery(&mut running);
                self.cluster.start_stopped().unwrap();
                until("the broker to catch up", || self.reader.is_replicated());
            }
            BrokerPartition => {
                let isolated = (self.proxy.coordinator() + self.random.usize(..2)) % 3;
                self.cluster.isolate(Some(isolated));
                let topics = bank::TABLES.map(|table| self.shop.topic(table));
                let other = &self.cluster.brokers[(isolated + 1) % 3];
                until("the broker to drop out", || !Reader::on(other, &topics).is_replicated());
                self.sleep_randomly(12_000);
                self.cluster.isolate(None);
                self.await_delivery(&mut running);
                until("the broker to catch up", || self.reader.is_replicated());
            }
            Overlap => return self.overlap(running),
            KafkaCut => {
                self.proxy.on_request(|_, _| false);
                self.sleep_randomly(500);
                self.proxy.on_request(|_, _| true);
            }
            KafkaStall => {
                let _stalled = self.proxy.stall();
                self.sleep_randomly(2000);
            }
            DatabaseCut => {
                for relay in &self.relays {
                    relay.cut();
                }
            }
            DatabaseStall => {
                let _stalled = Vec::from_iter(self.relays.iter().map(Relay::stall));
                // Long enough, at times, for the lease to lapse.
                std::thread::sleep(Duration::from_millis(self.random.u64(..6000)));
            }
            DelayedCommit => {
                let answer = self.proxy.delay_a_commit();
                let code = answer.recv_timeout(Duration::from_secs(120)).unwrap();
                assert_ne!(code, 0, "the broker took a stray commit request");
            }
            DatabaseRestart => self.server.restart(&mut self.random),
            Failover => self.server.fail_over(),
            FullDisk => {
                running.stop();
                let cramped = self.spawn("trap '' XFSZ; ulimit -f 2000;");
                let unit = bank::new_unit();
                let rows = sql::series(200);
                self.shop.sql(&format!(
                    "INSERT INTO transfers (memo, unit, parts) \
                     SELECT repeat('x', 60000), {unit}, 200 FROM {rows}"
                ));
                cramped.wait().exited(1, &["a large transaction cannot be held", "TMPDIR"]);
                self.await_whole();
                return self.spawn("");
            }
        }
        running
    }
}

/// Returns the audit's findings, and how many transfers it saw.
fn run(
    server: &mut dyn Deployment,
    cluster: &mut Cluster,
    faults: &[Fault],
    seed: u64,
    planted_bug: &str,
) -> (Vec<String>, usize) {
    let ports = server.ports();
    let shop = &Shop::at(&server.admin_url(), &bank::schema(ACCOUNTS));
    let brokers = cluster.brokers.join(",");
    shop.sql("INSERT INTO transfers (unit) VALUES (0)");
    let catch_up =
        || shop.waybill("run", &["--until-caught-up", "--brokers", &brokers]).succeeded();
    // That row is not a transfer. Delivering it creates the topic, and then it is removed.
    catch_up();
    shop.sql(shop.database.clear_transfers());
    let mut trial = Trial {
        proxy: Proxy::in_front_of(&cluster.brokers),
        relays: ports.into_iter().map(Relay::in_front_of).collect(),
        reader: Reader::on(&brokers, &bank::TABLES.map(|table| shop.topic(table))),
        audit: Audit::default(),
        random: fastrand::Rng::with_seed(seed),
        shop,
        server,
        cluster,
        planted_bug,
    };
    let mut running = trial.spawn("");
    bank::under_load(shop, ACCOUNTS, || {
        trial.await_delivery(&mut running);
        for (number, &fault) in faults.iter().enumerate() {
            trial.sleep_randomly(200);
            let start = Instant::now();
            running = trial.inflict(fault, running);
            trial.await_delivery(&mut running);
            println!("{} {fault:?}: over after {:.1?}", number + 1, start.elapsed());
        }
        running.stop();
    });
    catch_up();
    trial.audit.read(&mut trial.reader);
    let transfers = trial.audit.transfers.len();
    (trial.audit.finish(shop), transfers)
}

#[test]
fn postgres_delivers_exactly_once_through_faults_and_a_planted_bug_is_caught() {
    let cluster = &mut Cluster::start().unwrap();
    let start = || Postgres::start("").unwrap();
    let (findings, _) = run(&mut start(), cluster, &[Kill, Kill], 1, "stale-checkpoint");
    assert!(findings.iter().any(|finding| finding.starts_with("repeated")), "{findings:?}");
    println!("with a planted bug: {} findings", findings.len());
    torture(&mut start(), cluster, &[]);
}

#[test]
fn mysql_delivers_exactly_once_through_faults() {
    let cluster = &mut Cluster::start().unwrap();
    torture(&mut Pair::start(Flavour::Mysql), cluster, &BROKER_FAULTS);
}

#[test]
fn mariadb_delivers_exactly_once_through_faults() {
    let cluster = &mut Cluster::start().unwrap();
    torture(&mut Pair::start(Flavour::Mariadb), cluster, &BROKER_FAULTS);
}

/// A short run has each fault once, but for those in `left_out`.
fn torture(server: &mut dyn Deployment, cluster: &mut Cluster, left_out: &[Fault]) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seed = number("WAYBILL_TORTURE_SEED").unwrap_or(1);
    let mut faults = match number("WAYBILL_TORTURE_FAULTS") {
        Some(count) => {
            let round = SHARES.iter().flat_map(|&(fault, share)| std::iter::repeat_n(fault, share));
            round.cycle().take(count as usize).collect()
        }
        None => Vec::from_iter(
            SHARES.iter().map(|&(fault, _)| fault).filter(|it| !left_out.contains(it)),
        ),
    };
    fastrand::Rng::with_seed(seed).shuffle(&mut faults);
    faults.retain(|&fault| fault != Failover || server.can_fail_over());
    let (findings, transfers) = run(server, cluster, &faults, seed, "");
    let mut counts = BTreeMap::<_, usize>::new();
    for fault in &faults {
        *counts.entry(fault).or_default() += 1;
    }
    println!("seed {seed}: {transfers} transfers, {} findings, through {counts:?}", findings.len());
    assert_lines(&findings, "");
}
