//! The terminal. Data goes to standard output, and the log and progress to standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tracing::Level;
use waybill_core::{Error, ReadProgress, Reading, Result};

const LOG_PROGRESS_EVERY: Duration = Duration::from_secs(5);
const FILE_BAR: &str = "file {bar:30} {bytes}/{total_bytes}  {eta} left  {wide_msg}";
const SNAPSHOT_BAR: &str = "snapshot {bar:30} {human_pos}/{human_len} rows  {eta} left  {wide_msg}";

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static IS_JSON: OnceLock<()> = OnceLock::new();

pub fn has_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Writes a line to standard error, above the progress bar. A closed
/// standard error is no reason to stop.
pub fn say(text: &str) {
    if is_json() {
        return tracing::info!("{text}");
    }
    _ = AboveBars.write_all(format!("{text}\n").as_bytes());
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start_logging(is_json: bool) {
    let level = std::env::var("WAYBILL_LOG").ok().and_then(|level| level.parse().ok());
    let logger = tracing_subscriber::fmt()
        .with_max_level(level.unwrap_or(Level::INFO))
        .with_target(false)
        .with_writer(|| AboveBars)
        .log_internal_errors(false);
    if is_json {
        _ = IS_JSON.set(());
        BARS.set_draw_target(indicatif::ProgressDrawTarget::hidden());
        logger.json().flatten_event(true).init();
    } else {
        logger.with_ansi(has_colour()).init();
    }
}

pub fn is_json() -> bool {
    IS_JSON.get().is_some()
}

/// Shows the progress of a long read: as a bar on a terminal, and otherwise as log lines.
#[derive(Default)]
pub struct ProgressDisplay {
    bar: Option<ProgressBar>,
    logged: Option<Instant>,
}

impl ProgressDisplay {
    pub fn show(&mut self, progress: &ReadProgress) {
        let ReadProgress { reading, name, done, total, finished } = progress;
        let (title, unit, template) = match reading {
            Reading::Snapshot => ("snapshot", "rows", SNAPSHOT_BAR),
            Reading::File => ("file", "bytes", FILE_BAR),
        };
        if *finished {
            *self = Self::default();
            tracing::info!("{title} read: {} {unit}", HumanCount(*done));
        } else if !BARS.is_hidden() {
            let bar = self.bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template(template)
                    .unwrap_or_else(|_| ProgressStyle::default_bar());
                BARS.add(
                    ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear),
                )
            });
            bar.set_length(*total.max(done));
            bar.set_position(*done);
            bar.set_message(name.escape_debug().to_string());
        } else if *done > 0
            && (total != done || *reading == Reading::Snapshot)
            && self.logged.is_none_or(|logged| logged.elapsed() > LOG_PROGRESS_EVERY)
        {
            self.logged = Some(Instant::now());
            let total = if total > done {
                format!(" of about {}", HumanCount(*total))
            } else {
                String::new()
            };
            tracing::info!("{title}: {}{total} {unit}, now in `{name}`", HumanCount(*done));
        }
    }
}

/// Writes to standard output. A closed pipe, as `head` leaves it, ends the run quietly.
pub fn print(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::interrupted(),
        _ => Error::stop(format!("standard output cannot be written: {error}")),
    })
}
