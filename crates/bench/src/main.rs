//! waybill and a well-tuned Debezium by turns, on the same servers. `docs/benchmarks.md` has the
//! method.

mod events;
mod records;
mod tools;
mod topics;
mod workloads;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use waybill_testkit::{Connect, Kafka, Postgres, install, psql};

use crate::events::Copying;
use crate::tools::{Debezium, Encoding, Tool, Waybill};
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
    let own = |encoding| Box::new(Waybill::new(&waybill, encoding)) as Box<dyn Tool>;
    let mut with_peer = vec![own(Encoding::Debezium)];
    if !alone && workloads.iter().any(|&workload| workload < Workload::Script) {
        with_peer.push(Box::new(Debezium(Connect::start(&kafka.brokers)?)));
    }

    let mut rows = Vec::new();
    for workload in workloads {
        let mut encodings = match workload {
            Workload::Avro => [Encoding::Avro, Encoding::Json, Encoding::AvroWithHeaders],
            _ => [Encoding::Script, Encoding::Debezium, Encoding::Json],
        }
        .map(own);
        let tools = match workload {
            Workload::Script | Workload::Avro => &mut encodings[..],
            Workload::Records | Workload::Copy | Workload::Http => &mut with_peer[..1],
            _ => &mut with_peer[..],
        };
        let copying =
            (workload == Workload::Copy).then(|| Copying::prepare(&kafka.brokers)).transpose()?;
        let titles = Vec::from_iter(
            tools.iter().map(|tool| tool.title()).chain(copying.as_ref().map(|_| "a loop in Java")),
        );
        let mut samples: BTreeMap<Measure, Vec<Vec<f64>>> = BTreeMap::new();
        for number in 0..WARM_UP_ROUNDS + ROUNDS {
            let results = match workload {
                Workload::Records => vec![(0, records::decode(&waybill)?)],
                Workload::Http => vec![(0, events::http(&waybill, &kafka.brokers, number)?)],
                _ if let Some(copying) = &copying => copying.round(&waybill, number)?,
                _ => Round { workload, number, postgres: &postgres, brokers: &kafka.brokers }
                    .run(tools)?,
            };
            for (index, figures) in results {
                let kind = if number < WARM_UP_ROUNDS { "warm-up" } else { "round" };
                eprintln!("{workload:?} {kind} {number}, {}: {figures:.1?}", titles[index]);
                for (measure, figure) in figures.into_iter().filter(|_| number >= WARM_UP_ROUNDS) {
                    samples.entry(measure).or_insert_with(|| vec![Vec::new(); titles.len()])[index]
                        .push(figure);
                }
            }
        }
        for (measure, by_tool) in samples {
            let title = format!("`{}`, {}", format!("{workload:?}").to_lowercase(), measure.unit());
            let peers = titles
                .iter()
                .zip(&by_tool)
                .skip(1)
                .map(|(&title, figures)| Some((title, &figures[..])));
            let peers = peers.chain((titles.len() == 1).then_some(None));
            rows.extend(peers.map(|peer| row(&title, measure, &by_tool[0], peer)));
        }
    }

    println!(
        "\n{} cores; PostgreSQL {}; Debezium {}. Medians of {ROUNDS}, with ranges.\n",
        std::thread::available_parallelism()?,
        psql(&postgres.url("postgres"), "SHOW server_version")?,
        install::DEBEZIUM_VERSION
    );
    println!(
        "| Measure | waybill | Beside | Its figure | Times better |\n|---|---|---|---|---|\n{}",
        rows.join("\n")
    );
    Ok(())
}

fn row(title: &str, measure: Measure, own: &[f64], peer: Option<(&str, &[f64])>) -> String {
    let summarise = |figures: &[f64]| {
        let mut sorted = figures.to_vec();
        sorted.sort_by(f64::total_cmp);
        let (least, median, most) = (sorted[0], sorted[sorted.len() / 2], sorted[sorted.len() - 1]);
        let digits = usize::from(median < 100.0);
        (median, format!("{median:.digits$} ({least:.digits$} to {most:.digits$})"))
    };
    let (median, cell) = summarise(own);
    let Some((name, (other, other_cell))) = peer.map(|(name, figures)| (name, summarise(figures)))
    else {
        return format!("| {title} | {cell} | | | |");
    };
    let ratio = if measure == Measure::Rate { median / other } else { other / median };
    format!("| {title} | {cell} | {name} | {other_cell} | {ratio:.2} |")
}
