//! Starting where a Debezium connector stopped, and telling it where waybill did.

use std::sync::Arc;

use serde_json::json;
use waybill_core::{Error, Result};
use waybill_database::tables::{StoredState, Tables};
use waybill_database::{DebeziumOffset, SentPart, StoreAdoption};

use crate::checkpoint::{CommittedPosition, MysqlPosition, SourceCheckpoint, SourceState};
use crate::gtid::GtidSet;
use crate::wire::Connection;
use crate::{Settings, catalog, connector, server, tracking};

/// Gives `store` a first checkpoint at the GTIDs of Debezium's offset, and describes it.
pub fn adopt(
    control: &mut Connection,
    settings: &Settings,
    offset: Option<&DebeziumOffset>,
    store: StoreAdoption<'_>,
) -> Result<String> {
    if !settings.streams() {
        return Err(Error::stop("`snapshot: only` reads no log, so it has no position to adopt"));
    }
    let offset = offset.ok_or_else(|| {
        Error::stop(
            "the server keeps no position for a reader, and no offset of Debezium's was found",
        )
        .fix("save the answer to GET /connectors/NAME/offsets, and pass --offsets FILE")
    })?;
    let gtids = offset.text("gtids").and_then(GtidSet::parse).ok_or_else(|| {
        Error::stop("Debezium's offset has no GTIDs").fix(
            "turn GTIDs on, restart the connector with a new snapshot or with no offset, and adopt \
             once it has sent a change",
        )
    })?;
    server::check_no_gap(control, &gtids)?;
    let sent_part = sent_part(control, offset, &gtids)?;
    let mut tables = Tables::restore(&StoredState::default(), &settings.options)?;
    let captured = connector::captured(settings, &catalog::list(control)?);
    tracking::start(&captured, settings, &mut tables);
    for name in &captured {
        tables.edit(name, |state| state.snapshot = None);
    }
    let description = format!("the GTIDs `{gtids}`");
    let mysql = Arc::new(SourceState::of(settings));
    let checkpoint = SourceCheckpoint { gtids: Some(gtids), mysql, ..SourceCheckpoint::default() };
    let committed = CommittedPosition::default();
    store(&MysqlPosition { checkpoint, mark: tables.mark(), committed }, sent_part)?;
    Ok(description)
}

/// The offset from which Debezium sends what follows the checkpoint.
pub fn offset_at(checkpoint: &SourceCheckpoint) -> Option<DebeziumOffset> {
    let (gtids, place) = checkpoint.gtids.as_ref().zip(checkpoint.place.as_ref())?;
    let offset = json!({"file": place.file, "pos": place.offset, "gtids": gtids.to_string()});
    Some(DebeziumOffset(offset))
}

/// What Debezium sent of the transaction after `gtids`. Its offset counts the events from the
/// transaction's start, and the rows of the next event.
fn sent_part(
    control: &mut Connection,
    offset: &DebeziumOffset,
    gtids: &GtidSet,
) -> Result<Option<SentPart>> {
    let (Some(file), Some(start), Some(sent_events)) =
        (offset.text("file"), offset.number("pos"), offset.number("event"))
    else {
        return Ok(None);
    };
    let found = event_after(control, file, start, sent_events)?;
    let Some((position, server_id)) =
        found.filter(|&(_, id)| offset.number("server_id").is_none_or(|it| it == u64::from(id)))
    else {
        tracing::warn!(
            "the place in `{file}` at which Debezium stopped cannot be found on this server, so its \
             last transaction is sent again whole"
        );
        return Ok(None);
    };
    Ok(Some(SentPart {
        numbers: gtids.next_numbers(),
        log_file: Some((file.into(), server_id)),
        position,
        rows: offset.number("row").unwrap_or(0),
    }))
}

/// The position and the server id of the event that follows `count` others from `start`. `None` if
/// the file is not here, or the transaction there is shorter or compressed.
fn event_after(
    control: &mut Connection,
    file: &str,
    mut start: u64,
    mut count: u64,
) -> Result<Option<(u64, u32)>> {
    const PAGE: usize = 1000;
    // The statement takes no hexadecimal literal.
    if file.contains(['\'', '\\']) {
        return Ok(None);
    }
    let mut is_first = true;
    loop {
        let statement = format!("SHOW BINLOG EVENTS IN '{file}' FROM {start} LIMIT {PAGE}");
        let events = control.try_query(&statement)?.unwrap_or_default();
        for event in &events {
            let [_, position, kind, server_id, end, ..] = &event[..] else { return Ok(None) };
            match (&**kind, std::mem::take(&mut is_first)) {
                ("Transaction_payload", _) | ("Gtid", false) => return Ok(None),
                // In another server's file of this name, no transaction starts here.
                (kind, true) if !["Query", "Gtid"].contains(&kind) => return Ok(None),
                // MariaDB sends these only to a reader that asks for them.
                ("Annotate_rows", _) => {}
                _ if count == 0 => return Ok(position.parse().ok().zip(server_id.parse().ok())),
                _ => count -= 1,
            }
            start = end.parse().unwrap_or_default();
        }
        if events.len() < PAGE {
            return Ok(None);
        }
    }
}
