//! Benchmarks waybill and a well-tuned Debezium in turn, on the same servers. `docs/benchmarks.md`
//! describes the method.

mod databases;
mod events;
mod mirror;
mod ordered;
mod pipeline;
mod producer;
mod records;
mod results;
mod server_alone;
mod tables;
mod tools;
mod topics;
mod workloads;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use waybill_testkit::{Connect, Kafka, install};

use crate::databases::{Load, Server};
use crate::events::CopyBenchmark;
use crate::mirror::Mirror;
use crate::ordered::SinkBenchmark;
use crate::pipeline::Servers;
use crate::results::{Figures, Measure, Row};
use crate::tools::{Debezium, Encoding, OTHER_BUILD, Tool, Waybill};
use crate::workloads::{Round, Workload};

/// The JVM needs two whole runs to reach its full speed.
const WARM_UP_ROUNDS: usize = 2;

/// The loads of the `scale` workload. The first is the baseline for the others.
const SCALES: [(&str, Load); 4] = [
    ("`bulk`", Load::BULK),
    ("ten times the rows", Load { transactions: 10_000, ..Load::BULK }),
    ("1,000 tables", Load { tables: 1000, ..Load::BULK }),
    (
        "800 rows of 1 MB",
        Load { transactions: 800, rows_per_transaction: 1, note_hashes: 31_250, tables: 1 },
    ),
];

/// The delays of the `distance` workload in milliseconds, each with a name and a title.
const DISTANCES: [(u64, [&str; 2]); 3] =
    [(10, ["far", "10 ms"]), (1, ["near", "1 ms"]), (0, ["here", "no delay"])];

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Arguments {
    #[arg(hide = true)]
    waybill: PathBuf,
    /// The workloads to run. The default is all of them
    workloads: Vec<Workload>,
    /// Leave Debezium out, for profiling
    #[arg(long)]
    alone: bool,
    /// Run another build of waybill too, to see what a change does
    #[arg(long, value_name = "PROGRAM")]
    beside: Option<PathBuf>,
    /// The number of measured rounds. A small difference needs many
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// The number of rows in `backfill` and `repair`
    #[arg(long, default_value_t = 10_000_000)]
    rows: usize,
    /// Draw the ratios to Debezium in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

fn main() -> Result<()> {
    let mut arguments = Arguments::parse();
    if arguments.workloads.is_empty() {
        arguments.workloads = Workload::value_variants().into();
    }
    let delays = DISTANCES.map(|(millis, _)| Duration::from_millis(millis));
    let (kafka, distant_brokers) =
        Kafka::start_at_distances("log.segment.delete.delay.ms=0", &delays)?;
    let mut rows = Vec::new();
    let mut versions = String::new();
    for source in ["postgres", "mysql"] {
        let workloads = Vec::from_iter(
            arguments.workloads.iter().copied().filter(|workload| workload.source() == source),
        );
        if workloads.is_empty() {
            continue;
        }
        let mut bench = Bench {
            arguments: &arguments,
            kafka: &kafka,
            distant_brokers: &distant_brokers,
            server: Server::start(source)?,
            tools: Vec::new(),
        };
        versions += &format!("{}; ", bench.server.version()?);
        bench.tools.push(bench.waybill(Encoding::Debezium));
        if !arguments.alone && workloads.iter().any(|&workload| workload < Workload::Scale) {
            let exactly_once = "exactly.once.source.support=enabled";
            let connect = Connect::start(&kafka.brokers, &[source], exactly_once)?;
            bench.tools.push(Box::new(Debezium(connect)));
        }
        if let Some(program) = &arguments.beside {
            bench.tools.push(Box::new(Waybill::new(program, Encoding::OtherBuild)));
        }
        for workload in workloads {
            rows.extend(bench.run(workload)?);
        }
    }
    let cores = std::thread::available_parallelism()?;
    let debezium = install::DEBEZIUM_VERSION;
    print!(
        "\n{cores} cores; {versions}Debezium {debezium}. Medians of {}, with ranges.\n\n{}",
        arguments.rounds,
        results::table(&rows)
    );
    if let Some(path) = arguments.chart {
        std::fs::write(path, results::chart(&rows)?)?;
    }
    Ok(())
}

/// The database server and the tools for the workloads of one kind of source.
struct Bench<'a> {
    arguments: &'a Arguments,
    kafka: &'a Kafka,
    /// The broker's address at each of `DISTANCES`.
    distant_brokers: &'a [String],
    server: Server,
    /// waybill first, then the tools that it is compared with.
    tools: Vec<Box<dyn Tool>>,
}

impl Bench<'_> {
    fn waybill(&self, encoding: Encoding) -> Box<dyn Tool> {
        Box::new(Waybill::new(&self.arguments.waybill, encoding))
    }

    fn run(&mut self, workload: Workload) -> Result<Vec<Row>> {
        let program = &self.arguments.waybill;
        let brokers = &self.kafka.brokers;
        let rounds = self.arguments.rounds.into();
        let encodings: &[_] = match workload {
            Workload::Avro => &[Encoding::Avro, Encoding::Json, Encoding::AvroWithHeaders],
            Workload::Script => &[Encoding::Script, Encoding::Json],
            Workload::Headers => &[Encoding::Debezium, Encoding::NoHeaders],
            _ => &[],
        };
        let mut encodings = Vec::from_iter(encodings.iter().map(|&it| self.waybill(it)));
        let round = |number, load| Round { workload, number, load, server: &self.server, brokers };
        let tools = if encodings.is_empty() { &mut self.tools[..] } else { &mut encodings[..] };
        let servers = Servers { server: &self.server, brokers };
        let mirror = Mirror { servers, rows: self.arguments.rows };
        match workload {
            // These two are long, so each runs once.
            Workload::Backfill => {
                let mut programs = vec![program.as_path()];
                programs.extend(self.arguments.beside.as_deref());
                let all = mirror.backfill(&programs)?;
                let rows = mirror::BACKFILLS.iter().enumerate().flat_map(|(index, name)| {
                    let peer = all.get(1).map(|other| (OTHER_BUILD, &other[index]));
                    rows_of_one_run(name, &all[0][index], peer)
                });
                Ok(rows.collect())
            }
            Workload::Repair => {
                let all = mirror.repair(program)?;
                Ok(all.iter().flat_map(|(name, own)| rows_of_one_run(name, own, None)).collect())
            }
            Workload::Tables => {
                let all = tables::run(&servers, program)?;
                Ok(all.iter().flat_map(|(name, own)| rows_of_one_run(name, own, None)).collect())
            }
            Workload::LargeValues => measure(workload, rounds, &mirror::LARGE_VALUES, |number| {
                mirror.large_values(program, number)
            }),
            Workload::Distance => {
                let distant =
                    DISTANCES.iter().zip(self.distant_brokers).map(|(&(_, names), address)| {
                        Box::new(
                            Waybill::new(program, Encoding::Debezium).at_distance(names, address),
                        ) as Box<dyn Tool>
                    });
                let mut tools = Vec::from_iter(distant);
                measure(workload, rounds, &DISTANCES.map(|(_, [_, title])| title), |number| {
                    round(number, Load::BULK).run(&mut tools)
                })
            }
            Workload::Producer => {
                let samples = producer::samples();
                measure(workload, rounds, &producer::TITLES, |number| {
                    producer::round(self.kafka, &samples, number)
                })
            }
            Workload::Sink => {
                let sinks = SinkBenchmark::prepare(servers, program, self.arguments.alone)?;
                measure(workload, rounds, &ordered::SINK_TITLES, |number| sinks.round(number))
            }
            Workload::Tail => measure(workload, rounds, &ordered::TAIL_TITLES, |number| {
                ordered::tail(servers, program, number)
            }),
            Workload::Records => {
                let file = records::RecordsBenchmark::prepare()?;
                measure(workload, rounds, &records::TITLES, |_| {
                    file.round(program, self.arguments.alone)
                })
            }
            Workload::Http => measure(workload, rounds, &["waybill"], |number| {
                Ok(vec![(0, events::http(program, brokers, number)?)])
            }),
            Workload::Copy => {
                let copying = CopyBenchmark::prepare(brokers)?;
                measure(workload, rounds, &["waybill", "a loop in Java"], |number| {
                    copying.round(program, number)
                })
            }
            // Each load runs once, after one extra round that warms the broker up.
            Workload::Scale => {
                let loads = [SCALES[0]].into_iter().chain(SCALES);
                let all = loads
                    .enumerate()
                    .map(|(number, (name, load))| {
                        let (_, figures) = round(number, load).run(&mut tools[..1])?.remove(0);
                        eprintln!("scale, {name}: {figures:.1?}");
                        Ok(figures)
                    })
                    .collect::<Result<Vec<_>>>()?;
                let scaled =
                    SCALES.iter().zip(&all[1..]).skip(1).flat_map(|((name, _), figures)| {
                        rows_of_one_run(name, figures, Some((SCALES[0].0, &all[1])))
                    });
                Ok(scaled.collect())
            }
            _ => {
                let mut titles = Vec::from_iter(tools.iter().map(|tool| tool.title()));
                titles.extend(server_alone::TITLES.iter().filter(|_| workload.has_server_alone()));
                measure(workload, rounds, &titles, |number| round(number, Load::BULK).run(tools))
            }
        }
    }
}

/// A row for each figure of a workload that ran once. `peer` has the same measures as `own`.
fn rows_of_one_run(name: &str, own: &Figures, peer: Option<(&'static str, &Figures)>) -> Vec<Row> {
    let row = |(index, &(measure, figure)): (usize, &(Measure, f64))| Row {
        workload: name.into(),
        measure,
        own: vec![figure],
        peer: peer.map(|(title, figures)| (title, vec![figures[index].1])),
    };
    own.iter().enumerate().map(row).collect()
}

/// Runs the warm-up and measured rounds of a workload. `round` runs one of them, and returns each
/// tool's figures with the tool's index in `titles`.
fn measure(
    workload: Workload,
    rounds: usize,
    titles: &[&'static str],
    mut round: impl FnMut(usize) -> Result<Vec<(usize, Figures)>>,
) -> Result<Vec<Row>> {
    let name =
        workload.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    let mut samples: BTreeMap<Measure, Vec<Vec<f64>>> = BTreeMap::new();
    for number in 0..WARM_UP_ROUNDS + rounds {
        for (index, figures) in round(number)? {
            let kind = if number < WARM_UP_ROUNDS { "warm-up" } else { "round" };
            eprintln!("{name} {kind} {number}, {}: {figures:.1?}", titles[index]);
            if number < WARM_UP_ROUNDS {
                continue;
            }
            for (measure, figure) in figures {
                samples.entry(measure).or_insert_with(|| vec![Vec::new(); titles.len()])[index]
                    .push(figure);
            }
        }
    }
    let mut rows = Vec::new();
    for (measure, by_tool) in samples {
        let row = |peer| Row { workload: name.clone(), measure, own: by_tool[0].clone(), peer };
        let peers = titles.iter().zip(&by_tool).skip(1).filter(|(_, figures)| !figures.is_empty());
        if peers.clone().count() == 0 {
            rows.push(row(None));
        }
        for (&title, figures) in peers {
            rows.push(row(Some((title, figures.clone()))));
        }
    }
    Ok(rows)
}
