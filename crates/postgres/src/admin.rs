//! Administrative commands: reporting a pipeline's status, and starting over.

use serde_json::value::RawValue;
use waybill_core::{Error, Result, Stop};
use waybill_database::{CatchUpTarget, SnapshotMode, SourceStatus};

use crate::Settings;
use crate::checkpoint::{self, SourceCheckpoint};

use crate::lease;
use crate::lsn::Lsn;
use crate::publication::{self, Publications};
use crate::slot::{self, LOG_WRITTEN, Slot};

use crate::wire::{Connection, Purpose, cell, literal};

/// Measures the slot's lag. It fails if the pipeline is stopped, and its slot no longer holds the
/// changes after the checkpoint.
pub fn status(
    settings: &Settings,
    checkpoint: Option<&RawValue>,
    stop: &Stop,
) -> Result<SourceStatus> {
    let control = &mut Connection::open_often(&settings.url, stop)?;
    let distances = format!(
        "SELECT greatest({LOG_WRITTEN} - confirmed_flush_lsn, 0)::int8,
            ({LOG_WRITTEN} - restart_lsn)::int8
         FROM pg_replication_slots WHERE slot_name = {}",
        literal(&settings.slot_name())
    );
    let rows = if settings.streams() { control.query(&distances)? } else { Vec::new() };
    let SourceCheckpoint { lsn, postgres: state, .. } =
        checkpoint.map(checkpoint::parse).transpose()?.unwrap_or_default();
    let is_running = lease::is_held_by_another(control, settings)?;
    // Check only a stopped pipeline: a running one's slot moves while its checkpoint is being read.
    if !is_running
        && let Some(slot) = &state.slot
        && let Some(lsn) = lsn
    {
        slot::check_covers(control, slot, &state.database, lsn)?;
    }
    Ok(SourceStatus {
        is_running,
        lag_bytes: cell(&rows, 0).ok(),
        retained_bytes: cell(&rows, 1).ok(),
        position: lsn.map(|lsn| lsn.to_string()),
        tables_to_snapshot: state.version_1.snapshot.len(),
    })
}

/// Returns a test of whether a checkpoint covers every transaction committed so far. It also writes
/// to the log, so that a running pipeline commits soon.
pub fn catch_up_target(settings: &Settings, stop: &Stop) -> Result<CatchUpTarget> {
    let control = &mut Connection::open(&settings.url, Purpose::Control, stop)?;
    let end = if settings.streams() { slot::end_of_log(control)? } else { Lsn::default() };
    if !control.is_standby {
        control.query("SELECT pg_current_xact_id()")?;
    }
    Ok(Box::new(move |checkpoint: &RawValue| {
        checkpoint::parse(checkpoint).is_ok_and(|it| {
            // A pipeline that has no stream, or is of an earlier release, does not watch for DDL.
            let watches = it.postgres.slot.is_some() && it.postgres.version_1.tables.is_empty();
            it.lsn >= Some(end) && (it.catalog_lsn >= Some(end) || !watches)
        })
    }))
}

/// Makes a running pipeline commit or recover soon. A standby cannot be written to, so there the
/// pipeline's stream is ended.
pub fn wake(settings: &Settings, stop: &Stop) -> Result<()> {
    let control = &mut Connection::open(&settings.url, Purpose::Control, stop)?;
    if control.is_standby {
        return lease::end_stream(control, &settings.slot_name());
    }
    control.query("SELECT pg_current_xact_id()").map(drop)
}

/// What a pipeline has made in the database, or has adopted.
struct Owned {
    slot: Option<Slot>,
    publications: Vec<String>,
    /// waybill's publications that only the administrator can drop.
    kept: Vec<String>,
}

impl Owned {
    fn find(
        control: &mut Connection,
        settings: &Settings,
        checkpoint: Option<&RawValue>,
    ) -> Result<Self> {
        // Look for waybill's own publications whatever the settings are: earlier settings may have
        // created them.
        let mut own = Settings { publication: None, ..settings.clone() };
        own.options.snapshot = SnapshotMode::Initial;
        let (mut publications, mut kept) = (Vec::new(), Vec::new());
        if settings.publication != Some(own.publication_stem()) {
            let found = Publications::find(control, &own)?;
            *(if found.may_alter() { &mut publications } else { &mut kept }) = found.own_names();
        }
        let name = settings.slot_name();
        let stored = checkpoint.and_then(|json| checkpoint::parse(json).ok()?.postgres.slot);
        // A slot that the user named may be another reader's, such as Debezium's.
        let is_own =
            settings.slot.is_none() || !publications.is_empty() || stored.as_ref() == Some(&name);
        let slot = if is_own { Slot::find(control, &name)? } else { None };
        let database: String = control.value("SELECT current_database()")?;
        if slot.as_ref().is_some_and(|slot| slot.database != Some(database)) {
            return Err(Error::stop(format!("slot `{name}` belongs to another database"))
                .fix("correct the URL, or choose another `slot`"));
        }
        Ok(Self { slot, publications, kept })
    }

    fn names(&self) -> Vec<String> {
        let slot = self.slot.iter().map(|slot| format!("slot `{}`", slot.name));
        slot.chain(self.publications.iter().map(|name| format!("publication `{name}`"))).collect()
    }
}

/// The objects that [`reset`] would drop.
pub fn owned_objects(
    settings: &Settings,
    checkpoint: Option<&RawValue>,
    stop: &Stop,
) -> Result<Vec<String>> {
    let control = &mut Connection::open(&settings.url, Purpose::Control, stop)?;
    Ok(Owned::find(control, settings, checkpoint)?.names())
}

/// Drops the pipeline's own slot and publications, then calls `drop_checkpoint` while still holding
/// the lease. Returns the names of what was dropped.
pub fn reset(
    settings: &Settings,
    checkpoint: Option<&RawValue>,
    stop: &Stop,
    drop_checkpoint: impl FnOnce() -> Result<()>,
) -> Result<Vec<String>> {
    let control = &mut Connection::open(&settings.url, Purpose::Control, stop)?;
    let _lease = lease::take(settings, stop)?;
    let owned = Owned::find(control, settings, checkpoint)?;
    if let Some(slot) = &owned.slot {
        slot.check_unused()?;
        control.query(&format!("SELECT pg_drop_replication_slot({})", literal(&slot.name)))?;
    } else if let Some(Slot { name, .. }) = Slot::find(control, &settings.slot_name())? {
        tracing::warn!(
            "slot `{name}` is kept, as nothing shows that this pipeline made or adopted it; if no \
             reader needs it, run SELECT pg_drop_replication_slot('{name}');"
        );
    }
    publication::drop_all(control, &owned.publications)?;
    for name in &owned.kept {
        tracing::warn!("publication `{name}` is kept, as only the administrator can drop it");
    }
    publication::drop_dry_runs(control, None)?;
    drop_checkpoint()?;
    Ok(owned.names())
}
