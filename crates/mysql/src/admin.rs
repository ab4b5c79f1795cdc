//! What is done to a pipeline from outside: looking at it, and starting over.

use serde_json::value::RawValue;
use waybill_core::{Result, SourceStatus, Stop, Withheld, lock};
use waybill_database::Lease;

use crate::checkpoint::SourceCheckpoint;
use crate::wire::Connection;
use crate::{Settings, lease, server};

pub fn status(
    settings: &Settings,
    checkpoint: Option<&RawValue>,
    stop: &Stop,
) -> Result<SourceStatus> {
    let (control, _) = &mut Connection::choose(&settings.url, stop)?;
    let stored = checkpoint.map(SourceCheckpoint::parse).transpose()?.unwrap_or_default();
    let is_running = lease::is_held(control, settings)?;
    if let Some(delivered) = stored.gtids.as_ref().filter(|_| !is_running) {
        server::check_continues(control, delivered)?;
    }
    let place = stored.place.clone().or_else(|| lock(&settings.committed).clone());
    let is_level = stored.gtids.is_some() && stored.covers(&server::executed(control)?);
    Ok(SourceStatus {
        is_running,
        lag_bytes: if is_level {
            Some(0)
        } else {
            place.map_or(Ok(None), |place| server::bytes_after(control, &place))?
        },
        retained_bytes: None,
        position: stored.gtids.map(String::from),
        tables_to_snapshot: stored.mysql.snapshot.len(),
    })
}

/// Returns a test of whether a checkpoint holds all that is committed now.
pub fn catch_up_target(
    settings: &Settings,
    stop: &Stop,
) -> Result<impl Fn(&RawValue) -> bool + use<>> {
    let end = server::executed(&mut Connection::choose(&settings.url, stop)?.0)?;
    Ok(move |checkpoint: &RawValue| {
        SourceCheckpoint::parse(checkpoint)
            .is_ok_and(|stored| stored.covers(&end) && stored.mysql.snapshot.is_empty())
    })
}

pub fn withheld(checkpoint: &RawValue) -> Result<Withheld> {
    Ok(SourceCheckpoint::parse(checkpoint)?.mysql.withheld.clone())
}

/// Calls `then` while holding the lease. The server itself has nothing to drop.
pub fn reset(
    settings: &Settings,
    stop: &Stop,
    then: impl FnOnce() -> Result<Option<String>>,
) -> Result<Vec<String>> {
    let _lease = lease::take(Connection::choose(&settings.url, stop)?.0, settings)?
        .map_err(|_| Lease::refusal(&settings.pipeline))?;
    Ok(Vec::from_iter(then()?))
}
