//! The HTTP source. Each request is a source transaction, and is answered once that is committed.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::value::RawValue;
use waybill_core::calendar::now_micros;
use waybill_core::{
    Batch, Commit, Decoder, Diagnostic, Error, Flow, Lease, Position, Record, RecordLocation,
    Result, Resume, Source, StateReader, Stop, Unit, lock,
};

use crate::Settings;
use crate::inbox::{Caller, Inbox, QueuedRequest, Verdict};
use crate::window::{Entry, Window};

const POLL_TIMEOUT: Duration = Duration::from_millis(50);
/// The source's part of the checkpoint. It is constant, because requests cannot be read again.
const CHECKPOINT: &str = r#"{"http":{}}"#;

/// A source whose records are the bodies of POST requests.
pub struct HttpSource {
    pub(crate) inbox: Arc<Inbox>,
    name: Arc<str>,
    decoder: Option<Box<dyn Decoder>>,
    state: Arc<Mutex<State>>,
    /// How many requests have been read, which is also the newest request's number.
    requests: u64,
}

/// State that the source shares with its positions.
struct State {
    /// The prefix of the names of this source's state entries.
    prefix: String,
    window: Window,
    /// Requests that are read and not yet committed, in order.
    pending: VecDeque<Pending>,
}

struct Pending {
    number: u64,
    /// The request's idempotency key, if any, which enters the window at the commit.
    entry: Option<Entry>,
    caller: Caller,
}

impl HttpSource {
    pub(crate) fn new(settings: Settings, decoder: Option<Box<dyn Decoder>>) -> Self {
        let state = State {
            prefix: format!("keys/{}/", settings.name),
            window: Window::default(),
            pending: VecDeque::new(),
        };
        Self {
            name: settings.name.as_str().into(),
            inbox: Inbox::new(settings).into(),
            decoder,
            state: Arc::new(state.into()),
            requests: 0,
        }
    }

    /// Appends a request as a transaction of its own, or answers at once if it is a duplicate.
    fn append(
        &mut self,
        QueuedRequest { mut message, id, caller }: QueuedRequest,
        batch: &mut Batch,
    ) -> Result<()> {
        let mut state = lock(&self.state);
        let now = now_seconds();
        let key = caller.permit.key;
        if key.is_some_and(|key| state.window.contains(&key, now)) {
            caller.respond(Verdict::Duplicate);
            return Ok(());
        }
        self.requests += 1;
        state.pending.push_back(Pending {
            number: self.requests,
            entry: key.map(|key| (key, now)),
            caller,
        });
        drop(state);
        message.location = Some(RecordLocation::new(&self.name, Unit::Request, self.requests));
        match &mut self.decoder {
            Some(decoder) => decoder.decode(None, &id, &message, batch)?,
            None => batch.push(Record::Message(message)),
        }
        batch
            .commit(Arc::new(RequestPosition { state: self.state.clone(), number: self.requests }));
        Ok(())
    }
}

fn now_seconds() -> u32 {
    (now_micros() / 1_000_000) as u32
}

impl Source for HttpSource {
    fn lease(&mut self, _: &Stop) -> Result<Lease> {
        Ok(Lease::NotOffered)
    }

    fn restore_state(&mut self, state_entries: StateReader<'_>) -> Result<()> {
        let mut state = lock(&self.state);
        state.window = Window::from_pages(&state_entries(&state.prefix)?, now_seconds())?;
        Ok(())
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        match resume {
            Resume::From(json) if json.get() != CHECKPOINT => {
                return Err(Error::foreign_checkpoint("an HTTP source"));
            }
            Resume::Untracked => tracing::info!(
                "idempotency keys last only as long as this run, as no checkpoint is kept"
            ),
            Resume::From(_) | Resume::Fresh => {}
        }
        Ok(())
    }

    fn read(&mut self, batch: &mut Batch) -> Result<Flow> {
        let mut wait = POLL_TIMEOUT;
        while let Some(waiting) = self.inbox.take(wait) {
            // Wait only for the first request.
            wait = Duration::ZERO;
            if !waiting.caller.is_disconnected() {
                self.append(waiting, batch)?;
            }
            if batch.is_full() {
                break;
            }
        }
        // Never report a backlog: that would delay the commit that the clients are waiting for.
        Ok(if self.inbox.settings.until_caught_up && !batch.is_full() {
            Flow::Finished
        } else {
            Flow::Live
        })
    }

    fn close(&mut self) {
        lock(&self.state).pending.clear();
    }
}

impl Drop for HttpSource {
    fn drop(&mut self) {
        self.inbox.close();
    }
}

/// The position after the request with this number.
struct RequestPosition {
    state: Arc<Mutex<State>>,
    number: u64,
}

impl Position for RequestPosition {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        RawValue::from_string(CHECKPOINT.into())
    }

    fn attach(&self, commit: &mut Commit) -> Result<()> {
        let state = lock(&self.state);
        let entries = state
            .pending
            .iter()
            .take_while(|pending| pending.number <= self.number)
            .filter_map(|pending| pending.entry);
        let pages = state.window.pages_with(entries).into_iter();
        commit
            .state_entries
            .extend(pages.map(|(slot, page)| (format!("{}{slot}", state.prefix), page)));
        Ok(())
    }

    fn confirm(self: Arc<Self>) {
        let mut state = lock(&self.state);
        while let Some(Pending { entry, caller, .. }) =
            state.pending.pop_front_if(|pending| pending.number <= self.number)
        {
            if let Some(entry) = entry {
                state.window.push(entry);
            }
            caller.respond(Verdict::Committed);
        }
    }

    fn refuse(&self, reason: &Diagnostic) -> bool {
        let mut state = lock(&self.state);
        let found = state.pending.binary_search_by_key(&self.number, |pending| pending.number);
        let Some(pending) = found.ok().and_then(|index| state.pending.remove(index)) else {
            return false;
        };
        let reason = format!("nothing was committed, as a record cannot be sent: {reason}");
        pending.caller.respond(Verdict::Refused(reason));
        true
    }
}
