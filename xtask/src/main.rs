//! The project's chores. This crate builds with Rust alone, so that it can install the rest.

mod cargo;
mod demo;
mod fuzz;
mod licences;
mod lints;

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::Parser;
use waybill_testkit::install;

use crate::cargo::{built, cargo, cargo_command, run};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run a small pipeline on a throwaway PostgreSQL and Kafka, and show its records
    Demo {
        /// Leave everything running, and print how to connect
        #[arg(long)]
        keep: bool,
    },
    /// Run the lints and all tests, as CI does
    Test {
        /// Run only the tests whose names contain this, and no lints
        filter: Option<String>,
    },
    /// Run only the tests that need no server
    Unit {
        /// Run only the tests whose names contain this
        filter: Option<String>,
    },
    /// Run only the lints
    Lint,
    /// Run the integration tests on the oldest and the newest PostgreSQL that waybill supports
    PostgresVersions,
    /// Inflict faults, and then DDL, on a pipeline under load, and audit what it delivers
    Torture {
        /// The number of faults, and also of DDL events
        #[arg(long, default_value_t = 300)]
        faults: u32,
        /// Decides the faults' order and lengths
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[arg(long, default_value = "postgres", value_parser = ["postgres", "mysql", "mariadb"])]
        source: String,
        /// The brokers' release, and so their transaction protocol
        #[arg(long, default_value = "4", value_parser = ["4", "4-old-protocol", "3"])]
        kafka: String,
    },
    /// Feed the producer arbitrary responses from brokers, guided by coverage
    Fuzz {
        #[arg(long, default_value_t = 300)]
        seconds: u32,
    },
    /// Check Cargo.lock against a copy of the RustSec advisory database, with no network
    Audit { database: PathBuf },
    /// Run the long tests of bounded memory, on a release build
    Soak,
    /// Run waybill beside Debezium, and print the ratios
    Bench {
        /// Run only these: bulk, oltp, snapshot, latency, mysql-bulk, mysql-snapshot,
        /// scale, tables, distance, producer, script, avro, headers, sink, tail, records, copy,
        /// http, backfill, repair, large-values
        #[arg(allow_hyphen_values = true)]
        workloads: Vec<String>,
    },
}

const INTEGRATION_TESTS: [&str; 6] = ["test", "--locked", "--workspace", "--test", "it", "--"];

/// Integration tests that use no PostgreSQL, or use it only as a bystander.
const WITHOUT_POSTGRES: [&str; 9] = [
    "mysql",
    "mariadb",
    "file_source::",
    "functions::",
    "graphs::",
    "http::",
    "kafka_source::",
    "control::",
    "secured_kafka::",
];

fn main() -> Result<()> {
    let task = Task::parse();
    install::build_tools()?;
    match task {
        Task::Demo { keep } => {
            cargo(&["build", "--locked"])?;
            demo::run(&built("debug/waybill"), keep)
        }
        Task::Test { filter } => {
            if filter.is_none() {
                lints::run_all()?;
            }
            install::postgres()?;
            install::mysql()?;
            install::mariadb()?;
            install::kafka()?;
            cargo(&["test", "--locked", "--workspace", "--", &filter.unwrap_or_default()])
        }
        Task::Unit { filter } => cargo(&[
            "test",
            "--locked",
            "--workspace",
            "--lib",
            "--bins",
            "--",
            "--skip",
            "real_broker",
            &filter.unwrap_or_default(),
        ]),
        Task::Lint => lints::run_all(),
        Task::PostgresVersions => {
            for version in [install::OLDEST_POSTGRES, install::NEWEST_POSTGRES] {
                let skipped = WITHOUT_POSTGRES.iter().flat_map(|prefix| ["--skip", prefix]);
                run(cargo_command(&INTEGRATION_TESTS)
                    .args(skipped)
                    .env("WAYBILL_TEST_POSTGRES", version.to_string()))?;
            }
            Ok(())
        }
        Task::Torture { faults, seed, source, kafka } => {
            // The filter `torture::postgres` also selects the run through Kafka to a second database.
            for module in ["torture", "mirror::model"] {
                run(cargo_command(&INTEGRATION_TESTS)
                    .args(["--nocapture", &format!("{module}::{source}")])
                    .env("WAYBILL_TEST_KAFKA", &kafka)
                    .env("WAYBILL_TORTURE_FAULTS", faults.to_string())
                    .env("WAYBILL_TORTURE_SEED", seed.to_string()))?;
            }
            Ok(())
        }
        Task::Fuzz { seconds } => fuzz::run_for(seconds),
        Task::Audit { database } => run(Command::new(install::cargo_audit()?)
            .args(["audit", "--no-fetch", "--db"])
            .arg(std::path::absolute(database)?)),
        Task::Soak => {
            cargo(&["build", "--locked", "--release"])?;
            run(cargo_command(&INTEGRATION_TESTS)
                .args(["--nocapture", "--ignored", "soak::"])
                .env("WAYBILL_TEST_PROGRAM", built("release/waybill")))
        }
        Task::Bench { workloads } => {
            cargo(&["build", "--locked", "--release", "-p", "waybill-cli", "-p", "waybill-bench"])?;
            run(Command::new(built("release/waybill-bench"))
                .arg(built("release/waybill"))
                .args(workloads))
        }
    }
}
