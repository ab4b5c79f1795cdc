//! Finding out where to start, from the checkpoint and the slot.

use serde_json::value::RawValue;
use waybill_core::{Error, Result, Resume, SnapshotMode, Withheld};

use crate::Settings;
use crate::ledger::{self, Ledger, Pending, Progress};
use crate::lsn::Lsn;
use crate::slot::{self, Identity, START_OVER, Slot};
use crate::watch::{Watch, entry_of};
use crate::wire::Connection;

pub(crate) struct Starter<'a> {
    pub settings: &'a Settings,
    pub control: &'a mut Connection,
    pub replication: Option<&'a mut Connection>,
    pub watch: &'a mut Watch,
}

impl Starter<'_> {
    pub fn find_start(&mut self, resume: Resume<&RawValue>) -> Result<Progress> {
        let name = self.settings.slot_name();
        let uses_slot = self.settings.streams() && !self.settings.dry_run;
        let slot = if uses_slot { Slot::find(self.control, &name)? } else { None };
        match (resume, slot) {
            (Resume::Fresh | Resume::Untracked, None) => self.afresh(),
            (Resume::Fresh, Some(_)) => Err(Error::stop(format!(
                "slot `{name}` exists, but the pipeline has no checkpoint, so what was delivered from it is unknown"
            ))
            .fix(format!(
                "if this is the wrong cluster, correct `brokers`; if the slot is another reader's, \
                 choose another `slot`; to go on from it, run `waybill adopt`; to start over, run \
                 SELECT pg_drop_replication_slot('{name}'); and `waybill reset`"
            ))),
            (Resume::Untracked, Some(slot)) => self.at_slot(&slot),
            (Resume::From(checkpoint), slot) => match (ledger::parse(checkpoint)?, slot) {
                ((ledger, Some(lsn)), _) => self.at_checkpoint(ledger, lsn),
                // The last run ended before its slot was made, or just after.
                ((_, None), None) => self.afresh(),
                ((ledger, None), Some(slot)) => {
                    let lsn = slot.start(&ledger.database)?;
                    self.at_checkpoint(ledger, lsn)
                }
            },
        }
    }

    fn afresh(&mut self) -> Result<Progress> {
        self.watch.publications.create_missing(self.control)?;
        let mut ledger = self.ledger_of_now()?;
        if self.settings.snapshot != SnapshotMode::Never {
            let pending = Pending { live: true, ..Pending::default() };
            ledger.snapshot = ledger
                .tables
                .keys()
                .filter(|&&oid| self.settings.is_in_scope(oid))
                .map(|&oid| (oid, pending.clone()))
                .collect();
        }
        Ok(Progress::new(ledger, None))
    }

    pub fn ledger_of_now(&mut self) -> Result<Ledger> {
        let (survey, _) = self.watch.publish(self.control, self.settings, false)?;
        if self.watch.is_behind {
            return Err(Error::retry("not every table is published yet"));
        }
        let identity = self.replication.as_deref_mut().map(Identity::of).transpose()?;
        let (system, timeline) =
            identity.map(|found| (found.system, found.timeline)).unwrap_or_default();
        Ok(Ledger {
            system,
            timeline,
            database: self.control.value("SELECT current_database()")?,
            slot: self.settings.streams().then(|| self.settings.slot_name()),
            publications: self.watch.publications.oids(),
            newest_table: survey.newest,
            tables: survey.tables.iter().map(|table| (table.oid, entry_of(table))).collect(),
            snapshot: Default::default(),
            withheld: self
                .watch
                .withheld(self.control, self.settings, None, Withheld::default())?
                .into(),
        })
    }

    fn at_checkpoint(&mut self, mut ledger: Ledger, lsn: Lsn) -> Result<Progress> {
        let wanted = self.settings.streams().then(|| self.settings.slot_name());
        if ledger.slot != wanted {
            let describe = |slot: &Option<String>| {
                slot.as_ref().map_or("`snapshot: only`".into(), |name| format!("slot `{name}`"))
            };
            let message = format!(
                "the checkpoint was made with {}, and the file now has {}",
                describe(&ledger.slot),
                describe(&wanted)
            );
            return Err(Error::stop(message).fix(format!("change the file back; {START_OVER}")));
        }
        if let Some((replication, name)) = self.replication.as_deref_mut().zip(wanted) {
            let identity = Identity::of(replication)?;
            identity.check_continues(replication, &ledger, lsn)?;
            slot::check_covers(self.control, &name, &ledger.database, lsn)?;
            ledger.timeline = identity.timeline;
        }
        let mut progress = Progress::new(ledger, Some(lsn));
        self.watch.poll(self.control, self.settings, &mut progress)?;
        Ok(progress)
    }

    /// With no checkpoint, the slot itself says where to go on.
    fn at_slot(&mut self, slot: &Slot) -> Result<Progress> {
        if !self.settings.keeps_publications() {
            let ledger = self.ledger_of_now()?;
            let lsn = slot.start(&ledger.database)?;
            return Ok(Progress::new(ledger, Some(lsn)));
        }
        let note = self.watch.publications.found.first().and_then(|found| found.comment.clone());
        let Some(note) = note.and_then(|note| RawValue::from_string(note).ok()) else {
            return Err(Error::stop(format!(
                "slot `{}` belongs to a pipeline that delivers to Kafka, which would miss whatever is read from it here",
                slot.name
            ))
            .fix("give this pipeline another `name`, or look at the records with --dry-run"));
        };
        let (ledger, _) = ledger::parse(&note)?;
        let lsn = slot.start(&ledger.database)?;
        self.at_checkpoint(ledger, lsn)
    }
}
