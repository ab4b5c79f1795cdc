//! Reading the catalog: which tables there are, and what the log does not say about them.

mod scan;
mod shape;
mod types;

use std::time::{Duration, Instant};

use waybill_core::Result;

use crate::wire::Connection;
pub use scan::{CatalogScan, CatalogTable, Publication};
pub use shape::{KeyOrder, Shape, TableDefinition};
pub use types::TypeCache;

const VISIBILITY_WAIT: Duration = Duration::from_secs(5);

/// A commit is streamed a moment before other sessions can see it, or longer with synchronous
/// standbys; until then the catalog would lack a type or a key that it made.
pub fn await_visibility(control: &mut Connection, xid: u64) -> Result<()> {
    let running = format!(
        "SELECT count(*) FROM pg_locks WHERE locktype = 'transactionid' AND transactionid = '{xid}'"
    );
    let start = Instant::now();
    while control.value::<u32>(&running)? > 0 && start.elapsed() < VISIBILITY_WAIT {
        control.stop().sleep(Duration::from_millis(2))?;
    }
    Ok(())
}
