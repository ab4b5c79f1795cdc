//! 500-byte EBCDIC records, decoded to JSON on one core.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use waybill_testkit::Daemon;

use crate::results::{Figures, Measure};

const RECORDS: usize = 1_000_000;
/// The pictures of one group of fields. Five groups make 40 fields in 500 bytes, with no
/// filler.
const GROUP: [&str; 8] =
    ["9(9)", "X(25)", "X(30)", "X(10)", "X(10)", "S9(9)V99 COMP-3", "S9(9) COMP", "S9(4)V99"];
const GROUPS: usize = 5;
const PIPELINE: &str = "{name: bench, \
    source: {file: {path: data, decode: records, copybook: layout}}, sink: blackhole}";

/// Writes the record file, and times waybill as it decodes the file.
pub fn decode(waybill: &Path) -> Result<Figures> {
    let folder = Daemon::new_folder("records")?;
    let entry = |(number, picture)| format!("       05 FIELD-NUMBER-{number} PIC {picture}.\n");
    let copybook: String = GROUP.repeat(GROUPS).into_iter().enumerate().map(entry).collect();
    std::fs::write(folder.path().join("layout"), copybook)?;
    std::fs::write(folder.path().join("pipeline.yaml"), PIPELINE)?;
    let mut data = BufWriter::new(std::fs::File::create(folder.path().join("data"))?);
    for number in 0..RECORDS * GROUPS {
        data.write_all(&group(number))?;
    }
    data.into_inner()?.sync_all()?;

    let start = Instant::now();
    let mut command = Command::new("taskset");
    let output = command
        .args(["-c", "0"])
        .arg(waybill)
        .args(["run", "pipeline.yaml"])
        .current_dir(&folder)
        .output()?;
    let elapsed = start.elapsed();
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success() && log.contains(&format!("delivered {RECORDS} records")),
        "{log}"
    );
    Ok(vec![(Measure::Rate, RECORDS as f64 / elapsed.as_secs_f64())])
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
