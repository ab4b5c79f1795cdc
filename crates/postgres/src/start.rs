//! Finding out where to start, from the checkpoint and the slot.

use serde_json::value::RawValue;
use waybill_core::{Error, Result, Resume};
use waybill_database::SnapshotMode;
use waybill_database::tables::Tables;

use crate::Settings;
use crate::checkpoint::{self, Progress, SourceState, TableDetails, WholeCheckpoint};
use crate::discovery::{TableDiscovery, log_position};
use crate::lsn::Lsn;
use crate::slot::{self, Slot, SystemIdentity};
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
    pub fn find_start(
        &mut self,
        resume: Resume<&RawValue>,
        tables: Tables<TableDetails>,
    ) -> Result<Progress> {
        let name = self.settings.slot_name();
        let uses_slot = self.settings.streams() && !self.settings.options.dry_run;
        let slot = if uses_slot { Slot::find(self.control, &name)? } else { None };
        match (resume, slot) {
            (Resume::Fresh | Resume::Untracked, None) => self.first_start(tables),
            (Resume::Fresh, Some(_)) => Err(Error::stop(format!(
                "slot `{name}` exists, but the pipeline has no checkpoint, so what was delivered \
                 from it is unknown"
            ))
            .fix(format!(
                "if this is the wrong cluster, correct `brokers`; if the slot is another reader's, \
                 choose another `slot`; to go on from it, run `waybill adopt`; to start over, run \
                 SELECT pg_drop_replication_slot('{name}'); and `waybill reset`"
            ))),
            (Resume::Untracked, Some(slot)) => self.at_slot(&slot, tables),
            (Resume::From(checkpoint), slot) => {
                let checkpoint = checkpoint::parse(checkpoint)?;
                let lsn = match (checkpoint.lsn, slot) {
                    (Some(lsn), _) => lsn,
                    // The last run ended before its slot was made, or just after.
                    (None, None) => return self.first_start(tables),
                    (None, Some(slot)) => slot.start(&checkpoint.postgres.database)?,
                };
                self.at_checkpoint(checkpoint.postgres, tables, lsn)
            }
        }
    }

    /// Starts with no slot: creates the publications, and schedules the first snapshot.
    fn first_start(&mut self, tables: Tables<TableDetails>) -> Result<Progress> {
        self.discovery.publications.create_missing(self.control)?;
        self.capture_all(tables, None, self.settings.options.snapshot != SnapshotMode::Never)
    }

    /// Publishes the selected tables, and returns a state that captures them from `lsn` on.
    pub fn capture_all(
        &mut self,
        tables: Tables<TableDetails>,
        lsn: Option<Lsn>,
        has_snapshot: bool,
    ) -> Result<Progress> {
        let since = log_position(self.control, self.settings)?;
        let mut progress = Progress::new(self.current_state()?, tables, None);
        let observation = self.discovery.observe(self.control, self.settings, since)?;
        observation.start_with(has_snapshot, self.settings, &mut progress);
        // The fingerprints must be older than the snapshot, and no newer than the stream.
        if lsn.is_none() {
            observation.apply(self.settings, &mut progress);
        }
        self.discovery.track_withheld(self.control, self.settings, &mut progress)?;
        Ok(Progress::new(SourceState::clone(&progress.state), progress.tables, lsn))
    }

    /// Publishes the selected tables, and describes the server as it is now.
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
            is_standby: self.control.is_standby,
            database: self.control.value("SELECT current_database()")?,
            slot: self.settings.streams().then(|| self.settings.slot_name()),
            publications: self.discovery.publications.oids(),
            newest_table: scan.max_oid,
            ..SourceState::default()
        })
    }

    /// Resumes at `lsn`, after checking that the settings, the server and the slot still allow it.
    fn at_checkpoint(
        &mut self,
        mut state: SourceState,
        tables: Tables<TableDetails>,
        lsn: Lsn,
    ) -> Result<Progress> {
        check_same_slot(self.settings, &state)?;
        if let Some(replication) = self.replication.as_deref_mut()
            && let Some(name) = &state.slot
        {
            let identity = SystemIdentity::of(replication)?;
            identity.check_continues(replication, &state, lsn)?;
            slot::check_covers(self.control, name, &state.database, lsn)?;
            state.timeline = identity.timeline;
            state.is_standby = self.control.is_standby;
        }
        let mut progress = Progress::new(state, tables, Some(lsn));
        self.discovery.poll(self.control, self.settings, &mut progress)?;
        Ok(progress)
    }

    /// Resumes at the slot's own position, for a pipeline that keeps no checkpoint.
    fn at_slot(&mut self, slot: &Slot, mut tables: Tables<TableDetails>) -> Result<Progress> {
        if !self.settings.manages_publications() {
            let lsn = slot.start(&self.control.value::<String>("SELECT current_database()")?)?;
            return self.capture_all(tables, Some(lsn), false);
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
        let WholeCheckpoint { checkpoint, table_states, withheld } =
            serde_json::from_str(comment.get()).map_err(checkpoint::unreadable)?;
        tables.set_withheld(withheld);
        for stored in table_states {
            tables.edit(&stored.name.clone(), |state| *state = stored);
        }
        let lsn = slot.start(&checkpoint.postgres.database)?;
        self.at_checkpoint(checkpoint.postgres, tables, lsn)
    }
}

/// Fails if the file names another slot than the checkpoint does.
pub fn check_same_slot(settings: &Settings, state: &SourceState) -> Result<()> {
    let wanted = settings.streams().then(|| settings.slot_name());
    if state.slot == wanted {
        return Ok(());
    }
    let describe = |slot: &Option<String>| {
        slot.as_ref().map_or("`snapshot: only`".into(), |name| format!("slot `{name}`"))
    };
    let message = format!(
        "the checkpoint was made with {}, and the file now has {}",
        describe(&state.slot),
        describe(&wanted)
    );
    Err(Error::stop(message).fix("change the file back; or start over with `waybill reset`"))
}
