//! The sinks that keep no checkpoint: `log`, `blackhole` and `--dry-run`.

use std::io::{self, Write};

use waybill_core::{Error, Opened, Outbox, Result, Resume, Sink, Stop};
use waybill_format::line::Shown;

pub enum LocalSink {
    RecordLines,
    Log { lines: u64 },
    Blackhole,
}

impl Sink for LocalSink {
    fn open(&mut self, _: &Stop, _: bool) -> Result<Opened> {
        Ok(Opened { checkpoint: Resume::Untracked, gate: None, time_limit: None })
    }

    fn send(&mut self, messages: &Outbox) -> Result<()> {
        let mut text = Vec::new();
        for message in messages.messages() {
            let shown = || Shown {
                topic: message.topic,
                partition: message.partition,
                offset: None,
                timestamp_millis: Some(message.timestamp_millis),
                key: message.key,
                value: message.value,
                headers: message.headers().collect(),
            };
            match self {
                Self::RecordLines => shown().write_record_line(&mut text),
                Self::Log { lines } => {
                    shown().write_log_line(&mut text, &format!("out-{lines}-0"));
                    *lines += 1;
                }
                Self::Blackhole => break,
            }
        }
        print(&text)
    }

    fn commit(&mut self, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn close(&mut self) {}
}

/// A reader that has had enough, such as `head`, ends the run quietly.
pub fn print(bytes: &[u8]) -> Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Error::interrupted(),
        _ => Error::stop(format!("standard output cannot be written: {error}")),
    })
}
