//! Transfers from PostgreSQL through Kafka to a second PostgreSQL, while everything is killed in turn.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use waybill_testkit::{Cluster, Postgres, psql};

use crate::harness::background::run_beside;
use crate::harness::{self, Running, Shop, bank, until};

const ACCOUNTS: u64 = 200;

/// Each transfer also swaps two unique values, and adds a row that refers to the transfer and to an account.
const RULES: &str = "
    ALTER TABLE accounts ADD seat int UNIQUE;
    CREATE TABLE entries (id serial PRIMARY KEY, account int NOT NULL REFERENCES accounts,
        transfer int NOT NULL REFERENCES transfers);";
const TRIGGER: &str = "
    UPDATE accounts SET seat = id;
    CREATE FUNCTION enter() RETURNS trigger LANGUAGE plpgsql AS $$
    DECLARE own int := (SELECT min(id) FROM accounts WHERE unit = NEW.unit);
        seats int[] := ARRAY(SELECT seat FROM accounts WHERE id IN (own, own + 1) ORDER BY id);
    BEGIN
        INSERT INTO entries (account, transfer) VALUES (own, NEW.id);
        UPDATE accounts SET seat = -own WHERE id = own;
        UPDATE accounts SET seat = seats[1] WHERE id = own + 1;
        UPDATE accounts SET seat = seats[2] WHERE id = own;
        RETURN NULL;
    END $$;
    CREATE TRIGGER enter AFTER INSERT ON transfers FOR EACH ROW EXECUTE FUNCTION enter()";

#[derive(Debug, Clone, Copy)]
enum Victim {
    Writer,
    Reader,
    Source,
    Target,
    Broker,
}

#[test]
fn postgres_a_copy_never_shows_a_wrong_total_while_pipelines_and_servers_are_killed() {
    use Victim::*;
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let mut random = fastrand::Rng::with_seed(number("WAYBILL_TORTURE_SEED").unwrap_or(1));
    let round = [Writer, Writer, Writer, Reader, Reader, Reader, Source, Target, Target, Broker];
    let count = number("WAYBILL_TORTURE_FAULTS").map_or(round.len(), |count| count as usize);
    let mut victims = Vec::from_iter(round.into_iter().cycle().take(count));
    random.shuffle(&mut victims);

    let mut cluster = Cluster::start().unwrap();
    let brokers = cluster.brokers.join(",");
    let servers = [(); 2].map(|()| Postgres::start("").unwrap());
    let source = Shop::on(&servers[0], &format!("{}; {RULES} {TRIGGER}", bank::schema(ACCOUNTS)));
    let target = Shop::on(&servers[1], &format!("{}; {RULES}", bank::schema(0)));
    source.configure("", "partitions: 12");
    // With `create: false` no constraint is ever dropped.
    target.configure_copy_of(&source, "");
    let file = std::fs::read_to_string(target.folder.path().join("pipeline.yaml")).unwrap();
    target.write("pipeline.yaml", file.replace("schema: public", "create: false"));
    let run = |shop: &Shop, command, flags: &[&str]| {
        shop.waybill(command, &[&["--brokers", &brokers], flags].concat()).succeeded()
    };
    let spawn = |shop: &Shop| shop.spawn(&["--brokers", &brokers]);
    run(&source, "run", &["--until-caught-up"]);
    run(&target, "run", &["--until-caught-up"]);

    let readings = AtomicU32::new(0);
    let audit = |done: &AtomicBool| {
        let totals = "SELECT pg_sleep(0.02), sum(balance), min(seat), count(*),
            sum(version) - (SELECT count(*) FROM transfers) - (SELECT count(*) FROM entries) FROM accounts";
        while !done.load(Ordering::Relaxed) {
            if let Ok(found) = psql(&target.url, totals) {
                assert_eq!(found, format!("|0|1|{ACCOUNTS}|0"));
                readings.fetch_add(1, Ordering::Relaxed);
            }
        }
    };
    let newest = |shop: &Shop| {
        let id = psql(&shop.url, "SELECT max(id) FROM transfers");
        id.ok().and_then(|id| id.parse::<u64>().ok()).unwrap_or_default()
    };
    let mut running = [&source, &target].map(spawn);
    let await_delivery = |[writer, reader]: &mut [Running; 2]| {
        let goal = newest(&source) + 1;
        reader.await_that("a new transfer", |_| {
            assert!(!writer.has_ended(), "{}", writer.log());
            newest(&target) >= goal
        });
        assert!(!reader.log().contains("catch-up"), "{}", reader.log());
    };
    run_beside([audit], || {
        bank::under_load(&source, ACCOUNTS, || {
            for &victim in &victims {
                await_delivery(&mut running);
                // This only chooses when the fault comes.
                std::thread::sleep(Duration::from_millis(random.u64(..300)));
                match victim {
                    Writer => drop(std::mem::replace(&mut running[0], spawn(&source))),
                    Reader => {
                        running[1].signal("KILL");
                        running[1] = spawn(&target);
                    }
                    Source => servers[0].control(&["restart", "-m", "immediate"]).unwrap(),
                    Target => servers[1].control(&["restart", "-m", "immediate"]).unwrap(),
                    Broker => {
                        cluster.kill(random.usize(..3));
                        await_delivery(&mut running);
                        cluster.start_stopped().unwrap();
                        let reader = harness::Reader::on(&brokers, &[]);
                        until("the broker to catch up", || reader.is_replicated());
                    }
                }
            }
            await_delivery(&mut running);
        });
        for shop in [&source, &target] {
            run(shop, "verify", &[]);
        }
    });
    for table in ["accounts", "transfers", "entries"] {
        let rows = format!("SELECT * FROM {table} ORDER BY id");
        assert!(source.sql(&rows) == target.sql(&rows), "{table}");
    }
    let readings = readings.into_inner();
    let transfers = target.sql("SELECT count(*) FROM transfers");
    println!("{count} kills, {transfers} transfers, {readings} readings of the total, none wrong");
    assert!(readings > 20);
}
