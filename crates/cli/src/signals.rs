//! SIGINT and SIGTERM.

use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use waybill_core::{Error, Result, Stop};

/// The time that a clean stop may take, well within the 30 seconds that Kubernetes allows.
const GRACE: Duration = Duration::from_secs(15);

/// The first signal asks for a stop. A second, or a server that holds the stop up, ends the
/// process: the next run resumes from the checkpoint either way.
pub fn stop_on_signal() -> Result<Stop> {
    let mut signals = Signals::new([SIGINT, SIGTERM])
        .map_err(|error| Error::stop(format!("signals cannot be handled: {error}")))?;
    let stop = Stop::default();
    let requester = stop.clone();
    std::thread::spawn(move || {
        let mut signals = signals.forever();
        signals.next();
        requester.request();
        std::thread::spawn(|| {
            std::thread::sleep(GRACE);
            exit_now();
        });
        signals.next();
        exit_now();
    });
    Ok(stop)
}

fn exit_now() {
    tracing::warn!("leaving without a last commit; the next run sends what is outstanding");
    std::process::exit(0);
}
