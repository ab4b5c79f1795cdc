//! 500-byte EBCDIC records, decoded to JSON on one core.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use waybill_testkit::{Daemon, install, output};

use crate::results::{Figures, Measure};

const RECORDS: usize = 1_000_000;
/// The pictures of one group of fields. Five groups make 40 fields in 500 bytes, with no
/// filler.
const GROUP: [&str; 8] =
    ["9(9)", "X(25)", "X(30)", "X(10)", "X(10)", "S9(9)V99 COMP-3", "S9(9) COMP", "S9(4)V99"];
const GROUPS: usize = 5;
const PIPELINE: &str = "{name: bench, \
    source: {file: {path: data, decode: records, copybook: layout}}, sink: blackhole}";

pub const TITLES: [&str; 2] = ["waybill", "Cobrix"];

/// The record file, and the Java program that reads it with Cobrix.
pub struct RecordsBenchmark(TempDir);

impl RecordsBenchmark {
    pub fn prepare() -> Result<Self> {
        let folder = Daemon::new_folder("records")?;
        let entry = |(number, picture)| format!("       05 FIELD-NUMBER-{number} PIC {picture}.\n");
        let copybook: String = GROUP.repeat(GROUPS).into_iter().enumerate().map(entry).collect();
        std::fs::write(
            folder.path().join("layout"),
            format!("       01 DATA-RECORD.\n{copybook}"),
        )?;
        std::fs::write(folder.path().join("Decode.java"), include_str!("Decode.java"))?;
        std::fs::write(folder.path().join("pipeline.yaml"), PIPELINE)?;
        let mut data = BufWriter::new(std::fs::File::create(folder.path().join("data"))?);
        for number in 0..RECORDS * GROUPS {
            data.write_all(&group(number))?;
        }
        data.into_inner()?.sync_all()?;

        Ok(Self(folder))
    }

    pub fn round(&self, waybill: &Path, is_alone: bool) -> Result<Vec<(usize, Figures)>> {
        let on_one_core = |program: &Path| {
            let mut command = Command::new("taskset");
            command.args(["-c", "0"]).arg(program).current_dir(&self.0);
            command
        };
        let rate =
            |elapsed: Duration| vec![(Measure::Rate, RECORDS as f64 / elapsed.as_secs_f64())];
        let start = Instant::now();
        let ended = on_one_core(waybill).args(["run", "pipeline.yaml"]).output()?;
        let mut figures = vec![(0, rate(start.elapsed()))];
        let log = String::from_utf8_lossy(&ended.stderr);
        ensure!(
            ended.status.success() && log.contains(&format!("delivered {RECORDS} records")),
            "{log}"
        );
        if !is_alone {
            let mut java = on_one_core(&install::java()?);
            let printed =
                output(java.arg("-cp").arg(install::cobrix()?.join("lib/*")).arg("Decode.java"))?;
            let values = format!("{} ", RECORDS * GROUPS * GROUP.len());
            let nanos = printed.trim().strip_prefix(&values).with_context(|| printed.clone())?;
            figures.push((1, rate(Duration::from_nanos(nanos.parse()?))));
        }
        Ok(figures)
    }
}

/// Valid bytes for the fields of `GROUP`, which vary with `number`.
fn group(number: usize) -> [u8; 100] {
    let digit = |place: usize| (number / 10usize.pow(place as u32 % 7) % 10) as u8;
    let mut bytes = std::array::from_fn(|at| match at {
        0..9 | 94.. => 0xF0 | digit(at),
        9..84 if at % 8 == 0 => 0x40,
        9..84 => 0xC1 + digit(at) % 9,
        _ => digit(at) << 4 | digit(at + 1),
    });
    // The last nibble of the packed decimal is its sign.
    bytes[89] = bytes[89] & 0xF0 | 0xC;
    bytes
}
