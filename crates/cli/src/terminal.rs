//! Standard error: the log, and a snapshot's progress.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};
use tracing::Level;
use waybill_core::SnapshotProgress;

const LOG_PROGRESS_EVERY: Duration = Duration::from_secs(5);
const BAR: &str = "snapshot {bar:30} {human_pos}/{human_len} rows  {eta} left  {wide_msg}";

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn has_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Writes above the progress bar. A closed standard error is no reason to stop.
pub fn say(text: &str) {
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

pub fn start_logging() {
    let level = std::env::var("WAYBILL_LOG").ok().and_then(|level| level.parse().ok());
    tracing_subscriber::fmt()
        .with_max_level(level.unwrap_or(Level::INFO))
        .with_target(false)
        .with_ansi(has_colour())
        .with_writer(|| AboveBars)
        .log_internal_errors(false)
        .init();
}

/// A bar on a terminal, and otherwise a log line now and then.
#[derive(Default)]
pub struct SnapshotDisplay {
    bar: Option<ProgressBar>,
    logged: Option<Instant>,
}

impl SnapshotDisplay {
    pub fn show(&mut self, progress: &SnapshotProgress) {
        let SnapshotProgress { table, rows, estimated_rows, finished } = progress;
        if *finished {
            *self = Self::default();
            tracing::info!("snapshot read: {} rows", HumanCount(*rows));
        } else if !BARS.is_hidden() {
            let bar = self.bar.get_or_insert_with(|| {
                let style = ProgressStyle::with_template(BAR)
                    .unwrap_or_else(|_| ProgressStyle::default_bar());
                BARS.add(
                    ProgressBar::new(0)
                        .with_style(style)
                        .with_finish(indicatif::ProgressFinish::AndClear),
                )
            });
            bar.set_length(*estimated_rows.max(rows));
            bar.set_position(*rows);
            bar.set_message(table.escape_debug().to_string());
        } else if self.logged.is_none_or(|logged| logged.elapsed() > LOG_PROGRESS_EVERY) {
            self.logged = Some(Instant::now());
            let total = if estimated_rows > rows {
                format!(" of about {}", HumanCount(*estimated_rows))
            } else {
                String::new()
            };
            tracing::info!("snapshot: {}{total} rows, now in `{table}`", HumanCount(*rows));
        }
    }
}
