//! Named moments at which a test can crash the process. Release builds have none.

/// Dies as if by `kill -9` when `WAYBILL_FAILPOINT` is `name:n` and this is the nth time here.
#[cfg(debug_assertions)]
pub fn reach(name: &str) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    static ARMED: LazyLock<Option<(String, u64)>> = LazyLock::new(|| {
        let setting = std::env::var("WAYBILL_FAILPOINT").ok()?;
        let (name, nth) = setting.split_once(':')?;
        Some((name.into(), nth.parse().ok()?))
    });
    static REACHED: AtomicU64 = AtomicU64::new(0);

    if let Some((armed, nth)) = &*ARMED
        && armed == name
        && REACHED.fetch_add(1, Ordering::Relaxed) + 1 == *nth
    {
        eprintln!("failpoint {name}");
        std::process::abort();
    }
}

#[cfg(not(debug_assertions))]
pub fn reach(_name: &str) {}

/// Whether `WAYBILL_PLANTED_BUG` names this bug, which shows that the torture run's checker can fail.
/// Never in a release build.
pub fn is_planted(name: &str) -> bool {
    cfg!(debug_assertions)
        && std::env::var_os("WAYBILL_PLANTED_BUG").is_some_and(|planted| planted == name)
}
