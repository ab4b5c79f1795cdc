//! Each request is a source transaction, and is answered when that is committed.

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
use crate::inbox::{Caller, Inbox, Verdict, Waiting};
use crate::window::{Entry, Window};

const WAIT: Duration = Duration::from_millis(50);
/// The source's part of the checkpoint: it has no position.
const STORED: &str = r#"{"http":{}}"#;

pub struct HttpSource {
    pub(crate) inbox: Arc<Inbox>,
    name: Arc<str>,
    decoder: Option<Box<dyn Decoder>>,
    books: Arc<Mutex<Books>>,
    requests: u64,
}

struct Books {
    /// What the names of its memos start with.
    prefix: String,
    window: Window,
    /// Read, and not yet committed. In order.
    open: VecDeque<Open>,
}

struct Open {
    number: u64,
    entry: Option<Entry>,
    caller: Caller,
}

impl HttpSource {
    pub(crate) fn new(settings: Settings, decoder: Option<Box<dyn Decoder>>) -> Self {
        let books = Books {
            prefix: format!("keys/{}/", settings.name),
            window: Window::default(),
            open: VecDeque::new(),
        };
        Self {
            name: settings.name.as_str().into(),
            inbox: Inbox::new(settings).into(),
            decoder,
            books: Arc::new(books.into()),
            requests: 0,
        }
    }

    fn take(
        &mut self,
        Waiting { mut message, id, caller }: Waiting,
        batch: &mut Batch,
    ) -> Result<()> {
        let (mut books, now) = (lock(&self.books), now_seconds());
        let key = caller.ticket.key;
        if key.is_some_and(|key| books.window.holds(&key, now)) {
            caller.tell(Verdict::Repeated);
            return Ok(());
        }
        self.requests += 1;
        books.open.push_back(Open {
            number: self.requests,
            entry: key.map(|key| (key, now)),
            caller,
        });
        drop(books);
        message.location = Some(RecordLocation::new(&self.name, Unit::Request, self.requests));
        match &mut self.decoder {
            Some(decoder) => decoder.decode(None, &id, &message, batch)?,
            None => batch.push(Record::Message(message)),
        }
        batch.commit(Arc::new(After { books: self.books.clone(), number: self.requests }));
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
        let mut books = lock(&self.books);
        books.window = Window::from_pages(&state_entries(&books.prefix)?, now_seconds())?;
        Ok(())
    }

    fn open(&mut self, resume: Resume<&RawValue>) -> Result<()> {
        match resume {
            Resume::From(json) if json.get() != STORED => {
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
        let mut wait = WAIT;
        while let Some(waiting) = self.inbox.take(std::mem::take(&mut wait)) {
            if !waiting.caller.has_left() {
                self.take(waiting, batch)?;
            }
            if batch.is_full() {
                break;
            }
        }
        // Never a backlog: its clients are waiting for the commit.
        Ok(if self.inbox.settings.until_caught_up && !batch.is_full() {
            Flow::Finished
        } else {
            Flow::Live
        })
    }

    fn close(&mut self) {
        lock(&self.books).open.clear();
    }
}

impl Drop for HttpSource {
    fn drop(&mut self) {
        self.inbox.close();
    }
}

struct After {
    books: Arc<Mutex<Books>>,
    number: u64,
}

impl Position for After {
    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        RawValue::from_string(STORED.into())
    }

    fn attach(&self, commit: &mut Commit) -> Result<()> {
        let books = lock(&self.books);
        let entries = books
            .open
            .iter()
            .take_while(|open| open.number <= self.number)
            .filter_map(|open| open.entry);
        let pages = books.window.pages_with(entries).into_iter();
        commit
            .state_entries
            .extend(pages.map(|(place, page)| (format!("{}{place}", books.prefix), page)));
        Ok(())
    }

    fn confirm(self: Arc<Self>) {
        let mut books = lock(&self.books);
        while let Some(Open { entry, caller, .. }) =
            books.open.pop_front_if(|open| open.number <= self.number)
        {
            entry.into_iter().for_each(|entry| books.window.push(entry));
            caller.tell(Verdict::Committed);
        }
    }

    fn refuse(&self, reason: &Diagnostic) -> bool {
        let mut books = lock(&self.books);
        let found = books.open.binary_search_by_key(&self.number, |open| open.number);
        let open = found.ok().and_then(|index| books.open.remove(index));
        open.map(|open| {
            open.caller.tell(Verdict::Refused(format!(
                "nothing was committed, as a record cannot be sent: {reason}"
            )))
        })
        .is_some()
    }
}
