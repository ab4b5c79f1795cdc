//! Finding out where to start, from the checkpoint and the slot.

use serde_json::value::RawValue;
use waybill_core::{Error, ExcludedColumns, Result, Resume};
use waybill_database::SnapshotMode;

use crate::Settings;
use crate::checkpoint::{self, PendingSnapshot, Progress, SourceState};
use crate::discovery::{TableDiscovery, publication_entry};
use crate::lsn::Lsn;
use crate::slot::{self, START_OVER, Slot, SystemIdentity};
use crate::wire::Connection;

/// What is needed to find a session's first position.
pub(crate) struct Startup<'a> {
    pub settings: &'a Settings,
    pub control: &'a mut Connection,
    pub replication: Option<&'a mut Connection>,
    pub discovery: &'a mut TableDiscovery,
}

impl Startup<'_> {
    /// Decides where to start, and fails if the checkpoint and the slot disagree.
    pub fn find_start(&mut self, resume: Resume<&RawValue>) -> Result<Progress> {
        let name = self.settings.slot_name();
        let uses_slot = self.settings.streams() && !self.settings.options.dry_run;
        let slot = if uses_slot { Slot::find(self.control, &name)? } else { None };
        match (resume, slot) {
            (Resume::Fresh | Resume::Untracked, None) => self.first_start(),
            (Resume::Fresh, Some(_)) => Err(Error::stop(format!(
                "slot `{name}` exists, but the pipeline has no checkpoint, so what was delivered \
                 from it is unknown"
            ))
            .fix(format!(
                "if this is the wrong cluster, correct `brokers`; if the slot is another reader's, \
                 choose another `slot`; to go on from it, run `waybill adopt`; to start over, run \
                 SELECT pg_drop_replication_slot('{name}'); and `waybill reset`"
            ))),
            (Resume::Untracked, Some(slot)) => self.at_slot(&slot),
            (Resume::From(checkpoint), slot) => match (checkpoint::parse(checkpoint)?, slot) {
                ((state, Some(lsn)), _) => self.at_checkpoint(state, lsn),
                // The last run ended before its slot was made, or just after.
                ((_, None), None) => self.first_start(),
                ((state, None), Some(slot)) => {
                    let lsn = slot.start(&state.database)?;
                    self.at_checkpoint(state, lsn)
                }
            },
        }
    }

    /// Starts with no slot: creates the publications, and schedules the first snapshot.
    fn first_start(&mut self) -> Result<Progress> {
        self.discovery.publications.create_missing(self.control)?;
        let mut state = self.current_state()?;
        if self.settings.options.snapshot != SnapshotMode::Never {
            let pending = PendingSnapshot { live: true, ..PendingSnapshot::default() };
            state.snapshot = state
                .tables
                .keys()
                .filter(|&&oid| self.settings.is_in_scope(oid))
                .map(|&oid| (oid, pending.clone()))
                .collect();
        }
        Ok(Progress::new(state, None))
    }

    /// Publishes the selected tables, and returns a state that captures them with no snapshot.
    pub fn current_state(&mut self) -> Result<SourceState> {
        let (scan, _) = self.discovery.publish(self.control, self.settings, false)?;
        if self.discovery.is_behind {
            return Err(Error::retry("not every table is published yet"));
        }
        let identity = self.replication.as_deref_mut().map(SystemIdentity::of).transpose()?;
        let (system, timeline) =
            identity.map(|found| (found.system, found.timeline)).unwrap_or_default();
        Ok(SourceState {
            system,
            timeline,
            database: self.control.value("SELECT current_database()")?,
            slot: self.settings.streams().then(|| self.settings.slot_name()),
            publications: self.discovery.publications.oids(),
            newest_table: scan.max_oid,
            tables: scan.tables.iter().map(|table| (table.oid, publication_entry(table))).collect(),
            snapshot: Default::default(),
            withheld: self
                .discovery
                .withheld(self.control, self.settings, None, ExcludedColumns::default())?
                .into(),
        })
    }

    /// Resumes at `lsn`, after checking that the settings, the server and the slot still allow it.
    fn at_checkpoint(&mut self, mut state: SourceState, lsn: Lsn) -> Result<Progress> {
        let wanted = self.settings.streams().then(|| self.settings.slot_name());
        if state.slot != wanted {
            let describe = |slot: &Option<String>| {
                slot.as_ref().map_or("`snapshot: only`".into(), |name| format!("slot `{name}`"))
            };
            let message = format!(
                "the checkpoint was made with {}, and the file now has {}",
                describe(&state.slot),
                describe(&wanted)
            );
            return Err(Error::stop(message).fix(format!("change the file back; {START_OVER}")));
        }
        if let Some(replication) = self.replication.as_deref_mut()
            && let Some(name) = wanted
        {
            let identity = SystemIdentity::of(replication)?;
            identity.check_continues(replication, &state, lsn)?;
            slot::check_covers(self.control, &name, &state.database, lsn)?;
            state.timeline = identity.timeline;
        }
        let mut progress = Progress::new(state, Some(lsn));
        self.discovery.poll(self.control, self.settings, &mut progress)?;
        Ok(progress)
    }

    /// Resumes at the slot's own position, for a pipeline that keeps no checkpoint.
    fn at_slot(&mut self, slot: &Slot) -> Result<Progress> {
        if !self.settings.manages_publications() {
            let state = self.current_state()?;
            let lsn = slot.start(&state.database)?;
            return Ok(Progress::new(state, Some(lsn)));
        }
        let comment =
            self.discovery.publications.found.first().and_then(|found| found.comment.clone());
        let Some(comment) = comment.and_then(|comment| RawValue::from_string(comment).ok()) else {
            return Err(Error::stop(format!(
                "slot `{}` belongs to a pipeline that delivers to Kafka, which would miss whatever \
                 is read from it here",
                slot.name
            ))
            .fix("give this pipeline another `name`, or look at the records with --dry-run"));
        };
        let (state, _) = checkpoint::parse(&comment)?;
        let lsn = slot.start(&state.database)?;
        self.at_checkpoint(state, lsn)
    }
}
