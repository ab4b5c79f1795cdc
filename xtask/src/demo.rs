//! The shop example, from nothing to its records.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use signal_hook::consts::{SIGINT, SIGTERM};
use waybill_testkit::{Daemon, Kafka, Postgres, output, psql};

const TOPICS: [&str; 3] = ["shop.public.stock", "shop.public.orders", "shop.public.clicks"];

pub fn run(waybill: &Path, keep: bool) -> Result<()> {
    // An interrupted step fails, and everything started so far is dropped on the way out.
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let step = |title: &str| {
        if interrupted.load(Ordering::Relaxed) {
            bail!("interrupted");
        }
        println!("\n== {title}");
        Ok(())
    };
    let outcome = show(waybill, keep, step);
    if interrupted.load(Ordering::Relaxed) {
        eprintln!("interrupted; nothing is left running");
        std::process::exit(130);
    }
    outcome
}

fn show(waybill: &Path, keep: bool, step: impl Fn(&str) -> Result<()>) -> Result<()> {
    let example = crate::cargo::root().join("examples/shop");
    let read = |name| std::fs::read_to_string(example.join(name));
    let file = example.join("pipeline.yaml");

    step("Starting a throwaway PostgreSQL")?;
    let postgres = Postgres::start("")?;
    psql(&postgres.url("postgres"), "CREATE DATABASE shop")?;
    let url = postgres.url("shop");
    psql(&url, &read("schema.sql")?)?;
    step("Starting a throwaway Kafka")?;
    let Kafka { brokers, daemon: kafka, .. } = Kafka::start("")?;

    step("Running examples/shop/pipeline.yaml")?;
    print!("{}", read("pipeline.yaml")?);
    let (waybill_path, file, variable) =
        (waybill.to_string_lossy(), file.to_string_lossy(), format!("DATABASE_URL={url}"));
    let line = [&*waybill_path, "run", &file, "--set", &variable, "--brokers", &brokers];
    let pipeline = Daemon::start(Daemon::new_folder("demo")?, "TERM", None, line)?;
    pipeline.wait_until("the snapshot", || pipeline.log().contains("streaming from slot"))?;

    step("Making changes")?;
    print!("{}", read("changes.sql")?);
    let end = psql(&url, &(read("changes.sql")? + "SELECT pg_current_wal_lsn();"))?;
    let confirmed = format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots");
    pipeline.wait_until("the changes to be committed", || {
        psql(&url, &confirmed).is_ok_and(|answer| answer == "t")
    })?;

    step("What a read_committed consumer sees")?;
    for topic in TOPICS {
        let tail = ["tail", topic, "--brokers", &brokers, "--from-beginning", "--until-caught-up"];
        print!("{}", output(Command::new(waybill).args(tail))?);
    }

    if !keep {
        return step("Cleaning up; `cargo xtask demo --keep` leaves it all running");
    }
    step("Still running")?;
    println!("change rows:    psql {url}");
    println!("watch records:  {waybill_path} tail {} --brokers {brokers}", TOPICS.join(" "));
    println!("waybill's log:  {}", pipeline.folder().join("log").display());
    let daemons = [Some(pipeline), Some(postgres.daemon), kafka].into_iter().flatten();
    let ids = daemons.map(|daemon| Ok(daemon.detach()?.to_string())).collect::<Result<Vec<_>>>()?;
    println!("stop it all:    kill {}", ids.join(" "));
    Ok(())
}
