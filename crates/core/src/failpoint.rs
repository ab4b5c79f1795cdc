//! Named points at which a test can crash the process. They need the `failpoints` feature.
//!
//! `WAYBILL_FAILPOINT` is `name:n` to crash the nth time that the point is reached, or
//! `name:records` to crash in the first commit that holds records. The second form exists because
//! the number of empty commits before that one depends on the clock.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

enum Trigger {
    Nth(u64),
    Records,
}

static REACHED: AtomicU64 = AtomicU64::new(0);
static HAS_RECORDS: AtomicBool = AtomicBool::new(false);

fn armed() -> Option<&'static (String, Trigger)> {
    static ARMED: LazyLock<Option<(String, Trigger)>> = LazyLock::new(|| {
        let setting = std::env::var("WAYBILL_FAILPOINT").ok()?;
        let (name, trigger) = setting.split_once(':')?;
        let trigger = if trigger == "records" {
            Trigger::Records
        } else {
            Trigger::Nth(trigger.parse().ok()?)
        };
        Some((name.into(), trigger))
    });
    if cfg!(feature = "failpoints") { ARMED.as_ref() } else { None }
}

/// Aborts the process, with no clean-up, if the failpoint `name` is armed and due.
pub fn reach(name: &str) {
    let Some((armed_name, trigger)) = armed() else { return };
    if armed_name != name {
        return;
    }
    let is_due = match trigger {
        Trigger::Nth(nth) => REACHED.fetch_add(1, Ordering::Relaxed) + 1 == *nth,
        Trigger::Records => HAS_RECORDS.load(Ordering::Relaxed),
    };
    if is_due {
        eprintln!("failpoint {name}");
        std::process::abort();
    }
}

/// Notes that records have been sent. Returns whether to commit them at once, so that the crash
/// falls within a backlog however fast the machine is.
pub fn on_records_sent() -> bool {
    let is_armed = matches!(armed(), Some((_, Trigger::Records)));
    if is_armed {
        HAS_RECORDS.store(true, Ordering::Relaxed);
    }
    is_armed
}

/// Whether `WAYBILL_PLANTED_BUG` names this bug. A planted bug shows that the torture run's checker
/// can fail. Always false without the `failpoints` feature.
pub fn is_planted(name: &str) -> bool {
    cfg!(feature = "failpoints")
        && std::env::var_os("WAYBILL_PLANTED_BUG").is_some_and(|planted| planted == name)
}
