//! waybill and a well-tuned Debezium by turns, on the same servers. `docs/benchmarks.md` has the
//! method.

mod tools;
mod topics;
mod workloads;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use waybill_testkit::{Kafka, Postgres, install, psql};

use crate::tools::{Debezium, Tool, Waybill};
use crate::workloads::{Measure, Round, Workload};

/// The JVM needs two whole runs to reach its speed.
const WARM_UP_ROUNDS: usize = 2;
const ROUNDS: usize = 3;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Arguments {
    #[arg(hide = true)]
    waybill: PathBuf,
    /// All of them, if none is named
    workloads: Vec<Workload>,
    /// Leave Debezium out, for profiling
    #[arg(long)]
    alone: bool,
}

fn main() -> Result<()> {
    let Arguments { waybill, mut workloads, alone } = Arguments::parse();
    if workloads.is_empty() {
        workloads = Workload::value_variants().into();
    }
    let postgres = Postgres::start("shared_buffers = 512MB\nmax_wal_size = 8GB\nautovacuum = off")?;
    let kafka = Kafka::start("log.segment.delete.delay.ms=0")?;
    let mut tools: Vec<Box<dyn Tool>> = vec![Box::new(Waybill::new(waybill))];
    if !alone {
        tools.push(Box::new(Debezium::start(&kafka.brokers)?));
    }

    let mut samples: BTreeMap<(Workload, Measure), Vec<Vec<f64>>> = BTreeMap::new();
    for workload in workloads {
        for number in 0..WARM_UP_ROUNDS + ROUNDS {
            let round = Round { workload, number, postgres: &postgres, brokers: &kafka.brokers };
            for (index, figures) in round.run(&mut tools)? {
                let kind = if number < WARM_UP_ROUNDS { "warm-up" } else { "round" };
                eprintln!("{workload:?} {kind} {number}, {}: {figures:.1?}", tools[index].name());
                for (measure, figure) in figures.into_iter().filter(|_| number >= WARM_UP_ROUNDS) {
                    let by_tool = samples.entry((workload, measure));
                    by_tool.or_insert_with(|| vec![Vec::new(); tools.len()])[index].push(figure);
                }
            }
        }
    }

    println!(
        "\n{} cores; PostgreSQL {}; Debezium {}. Medians of {ROUNDS}, with ranges.\n",
        std::thread::available_parallelism()?,
        psql(&postgres.url("postgres"), "SHOW server_version")?,
        install::DEBEZIUM_VERSION,
    );
    println!("| Measure | waybill | Debezium | Times better |\n|---|---|---|---|");
    for ((workload, measure), by_tool) in samples {
        println!("{}", row(workload, measure, by_tool));
    }
    Ok(())
}

fn row(workload: Workload, measure: Measure, mut by_tool: Vec<Vec<f64>>) -> String {
    by_tool.iter_mut().for_each(|figures| figures.sort_by(f64::total_cmp));
    let median = |figures: &[f64]| figures[figures.len() / 2];
    let cell = |figures: &Vec<f64>| {
        let digits = usize::from(median(figures) < 100.0);
        format!(
            "{:.digits$} ({:.digits$} to {:.digits$})",
            median(figures),
            figures[0],
            figures[figures.len() - 1]
        )
    };
    let ratio = by_tool.get(1).map(|peer| {
        let ratio = median(&by_tool[0]) / median(peer);
        format!("{:.1}", if measure == Measure::Rate { ratio } else { 1.0 / ratio })
    });
    let (name, peer) = (format!("{workload:?}").to_lowercase(), by_tool.get(1).map(cell));
    let cells = [
        format!("`{name}`, {}", measure.unit()),
        cell(&by_tool[0]),
        peer.unwrap_or_default(),
        ratio.unwrap_or_default(),
    ];
    format!("| {} |", cells.join(" | "))
}
