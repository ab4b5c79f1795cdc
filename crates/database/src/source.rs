//! The part of a database source that is the same for every database.

use serde_json::value::RawValue;
use waybill_core::{Batch, Error, Flow, Recovery, Result, Resume, Source, StateReader, Stop};

use crate::tables::{StatusBoard, StoredState};
use crate::{Lease, LockConnection, SentPart};

/// Starts sessions on one kind of database. It lives through every recovery.
pub trait Connector: Send {
    type Connection: LockConnection;
    type Session: Session;

    /// Tries once to take the pipeline's lock, without waiting for it. It is called first in each
    /// attempt. `standby` is the connection that the previous call gave back, if it did.
    fn try_lease(
        &mut self,
        standby: Option<Self::Connection>,
        stop: &Stop,
    ) -> Result<LeaseAttempt<Self::Connection>>;

    /// Starts a session, as [`Source::open`] describes. `lease` is None in a dry run.
    fn open(
        &mut self,
        lease: Option<&Lease<Self::Connection>>,
        resume: Resume<&RawValue>,
        stored: StoredState,
        stop: &Stop,
    ) -> Result<Self::Session>;

    /// Removes what an attempt leaves in the database. It is called at the end of each attempt,
    /// after the session and the lease are dropped.
    fn clean_up(&mut self) {}
}

/// One run of a database source, from a checkpoint to the next error.
pub trait Session: Send {
    /// Reads from the snapshot or the log, as [`Source::read`] describes. It is not called again
    /// after an error.
    fn read(&mut self, batch: &mut Batch) -> Result<Flow>;
}

/// The result of [`Connector::try_lease`].
pub enum LeaseAttempt<C: LockConnection> {
    Acquired(Lease<C>),
    /// Another instance holds the lock. The connection is reused for the next try.
    Taken(C),
    /// This is a dry run.
    NotNeeded,
}

/// A [`Connector`] as a source for the engine.
pub struct DatabaseSource<C: Connector> {
    connector: C,
    stop: Stop,
    stored: StoredState,
    sent_part: Option<SentPart>,
    board: StatusBoard,
    // Declared before the lease, so that the session is dropped first.
    session: Option<C::Session>,
    lease: Option<Lease<C::Connection>>,
    /// The connection on which to try for the lock again, while another instance holds it.
    standby: Option<C::Connection>,
}

impl<C: Connector> DatabaseSource<C> {
    pub fn new(connector: C, board: StatusBoard) -> Self {
        Self {
            connector,
            stop: Stop::default(),
            stored: StoredState::default(),
            sent_part: None,
            board,
            session: None,
            lease: None,
            standby: None,
        }
    }
}

impl<C: Connector> Source for DatabaseSource<C> {
    fn lease(&mut self, stop: &Stop) -> Result<waybill_core::Lease> {
        self.stop = stop.clone();
        match self.connector.try_lease(self.standby.take(), stop)? {
            LeaseAttempt::Acquired(lease) => self.lease = Some(lease),
            LeaseAttempt::NotNeeded => {}
            LeaseAttempt::Taken(connection) => {
                self.standby = Some(connection);
                self.board.clear();
                return Ok(waybill_core::Lease::Taken);
            }
        }
        Ok(waybill_core::Lease::Held)
    }

    fn restore_state(&mut self, read: StateReader<'_>) -> Result<()> {
        self.stored = StoredState::read(read)?;
        Ok(())
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        let mut stored = std::mem::take(&mut self.stored);
        self.sent_part = stored.sent_part.take();
        self.session =
            Some(self.connector.open(self.lease.as_ref(), resume, stored, &self.stop)?);
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        let Some(session) = &mut self.session else {
            return Err(Error::retry("the database source is not open"));
        };
        let Some(lease) = &self.lease else { return session.read(batch) };
        lease.check()?;
        let flow = session.read(batch);
        if let Some(sent_part) = &mut self.sent_part {
            sent_part.drop_from(batch);
        }
        if flow.as_ref().is_err_and(|error| error.recovery() == Recovery::Stop) {
            // A server can report a takeover of the stream with the same code as a gap in the log.
            // If the lease is gone, it was a takeover, and this instance stands by.
            lease.with_connection(LockConnection::ping)?;
        }
        flow
    }

    fn close(&mut self) {
        self.session = None;
        self.lease = None;
        self.standby = None;
        self.connector.clean_up();
    }
}
