//! Taking over another reader's slot, and handing it back to Debezium.

use serde_json::json;
use waybill_core::{Error, Result, Stop};
use waybill_database::tables::{StoredState, Tables};
use waybill_database::{DebeziumOffset, SentPart, StoreAdoption};

use crate::discovery::TableDiscovery;
use crate::lsn::Lsn;
use crate::publication::Publications;
use crate::slot::{self, Slot};
use crate::start::Startup;
use crate::wire::{Connection, Purpose, identifier};
use crate::{Settings, lease};

/// Gives `store` a first checkpoint, from which the slot is read with no snapshot. Returns a
/// description of that position.
pub fn adopt(
    settings: &Settings,
    offset: Option<&DebeziumOffset>,
    stop: &Stop,
    store: StoreAdoption<'_>,
) -> Result<String> {
    if settings.slot.is_none() || settings.publication.is_none() || !settings.streams() {
        let message = "adopting needs the `slot`, and the `publication` that it was read with";
        let fix = "set both on the source: a publication that is younger than the slot's position \
                   would stop its decoding";
        return Err(Error::stop(message).fix(fix));
    }
    let _lease = lease::take(settings, stop)?;
    let control = &mut Connection::open(&settings.url, Purpose::Control, stop)?;
    let name = settings.slot_name();
    let slot = Slot::find(control, &name)?.ok_or_else(|| {
        Error::stop(format!("slot `{name}` does not exist")).fix("correct `slot`")
    })?;
    slot.check_unused()?;
    let discovery = &mut TableDiscovery::new(Publications::find(control, settings)?);
    let replication = &mut Connection::open(&settings.url, Purpose::Replication, stop)?;
    let confirmed = slot.start(&control.value::<String>("SELECT current_database()")?)?;
    // The slot can lag behind the offset, since Debezium confirms to it only now and then.
    let lsn =
        confirmed.max(offset.and_then(|it| it.number("lsn_commit")).map(Lsn).unwrap_or_default());
    if lsn > slot::end_of_log(control)? {
        return Err(Error::stop(format!(
            "Debezium's offset, {lsn}, is past the end of the server's log"
        ))
        .fix("correct the URL, or name the right connector with --connector"));
    }
    let tables = Tables::restore(&StoredState::default(), &settings.options)?;
    let mut startup = Startup { settings, control, replication: Some(replication), discovery };
    let mut progress = startup.capture_all(tables, Some(lsn), false)?;
    if replication.version >= 17 && !replication.is_standby {
        replication
            .query(&format!("ALTER_REPLICATION_SLOT {} (FAILOVER true)", identifier(&name)))?;
    }
    store(&*progress.new_position(), offset.and_then(sent_part))?;
    Ok(format!("slot `{name}` at {lsn}"))
}

/// An offset from which Debezium sends every transaction that commits after `lsn`. It has no
/// `lsn_proc`, since Debezium would skip a change at that position, with all before it.
pub fn offset_at(Lsn(lsn): Lsn) -> DebeziumOffset {
    DebeziumOffset(json!({"lsn": lsn, "lsn_commit": lsn}))
}

fn sent_part(offset: &DebeziumOffset) -> Option<SentPart> {
    // A transaction's start has the position of its first change, which was then not yet sent.
    let is_at_change =
        matches!(offset.text("messageType"), Some("INSERT" | "UPDATE" | "DELETE" | "TRUNCATE"));
    Some(SentPart {
        numbers: vec![offset.number("txId")?],
        log_file: None,
        position: offset.number("lsn")?,
        rows: if is_at_change { offset.number("lsn_events_processed").unwrap_or(1) } else { 0 },
    })
}
