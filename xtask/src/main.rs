//! The project's chores. This crate builds with Rust alone, so that it can install the rest.

mod demo;
mod licences;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use waybill_testkit::{install, output};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run a small pipeline on a throwaway PostgreSQL and Kafka, and show its records
    Demo {
        /// Leave everything running, and print how to connect
        #[arg(long)]
        keep: bool,
    },
    /// Run the lints and all tests
    Test {
        /// Run only the tests whose names contain this, and no lints
        filter: Option<String>,
    },
    /// Inflict faults on a pipeline under load, and audit what it delivers
    Torture {
        #[arg(long, default_value_t = 300)]
        faults: u32,
        /// Fixes their order and lengths
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[arg(long, default_value = "postgres", value_parser = ["postgres", "mysql", "mariadb"])]
        source: String,
    },
    /// Check Cargo.lock against a copy of the RustSec advisory database, with no network
    Audit { database: PathBuf },
    /// Run the long tests of bounded memory, on a release build
    Soak,
    /// Run waybill beside Debezium, and print the ratios
    Bench {
        /// Run only these: bulk, oltp, snapshot, latency, mysql-bulk, mysql-snapshot, scale, script, avro, records, copy, http
        #[arg(allow_hyphen_values = true)]
        workloads: Vec<String>,
    },
}

const INTEGRATION_TESTS: [&str; 7] =
    ["test", "--locked", "--workspace", "--test", "it", "--", "--nocapture"];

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
                cargo(&["fmt", "--all", "--check"])?;
                cargo(&[
                    "clippy",
                    "--locked",
                    "--workspace",
                    "--all-targets",
                    "--",
                    "-D",
                    "warnings",
                ])?;
                lint_python()?;
                check_licences()?;
            }
            install::postgres()?;
            install::mysql()?;
            install::mariadb()?;
            install::kafka()?;
            cargo(&["test", "--locked", "--workspace", "--", &filter.unwrap_or_default()])
        }
        Task::Torture { faults, seed, source } => run(cargo_command(&INTEGRATION_TESTS)
            .arg(format!("torture::{source}"))
            .env("WAYBILL_TORTURE_FAULTS", faults.to_string())
            .env("WAYBILL_TORTURE_SEED", seed.to_string())),
        Task::Audit { database } => run(Command::new(install::cargo_audit()?)
            .args(["audit", "--no-fetch", "--no-yanked", "--db"])
            .arg(std::path::absolute(database)?)),
        Task::Soak => {
            cargo(&["build", "--locked", "--release"])?;
            run(cargo_command(&INTEGRATION_TESTS)
                .args(["--ignored", "soak::"])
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

fn lint_python() -> Result<()> {
    let tools = install::python()?;
    run(Command::new(tools.join("ruff")).args(["check", "--no-cache"]))?;
    run(Command::new(tools.join("ruff")).args(["format", "--no-cache", "--check"]))?;
    let source = ["examples", "crates/function/src"];
    run(Command::new(tools.join("mypy"))
        .args(["--strict", "--ignore-missing-imports", "--cache-dir"])
        .arg(built("mypy"))
        .args(source))
}

fn check_licences() -> Result<()> {
    let tree =
        "tree --locked --workspace --all-features --target all --prefix none --format {p}|{l}";
    licences::check(&output(cargo_command(&Vec::from_iter(tree.split(' '))).current_dir(root()))?)
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("")
}

fn built(program: &str) -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into())).join(program)
}

fn cargo(arguments: &[&str]) -> Result<()> {
    run(&mut cargo_command(arguments))
}

fn cargo_command(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // `cargo run` describes this package in variables that some build scripts watch, and they
    // would run again after every plain `cargo` command.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            command.env_remove(name);
        }
    }
    command.args(arguments);
    command
}

fn run(command: &mut Command) -> Result<()> {
    let line = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
    let status =
        command.current_dir(root()).status().with_context(|| format!("cannot run {line}"))?;
    ensure!(status.success(), "{line} failed");
    Ok(())
}
