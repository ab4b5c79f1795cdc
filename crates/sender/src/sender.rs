//! Senders, and what those of one parent have in common.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::watch;
use waybill_core::lock;

use crate::error::kafka;
use crate::pool::{Pool, PooledProducer};
use crate::producer::Producer;
use crate::{Error, Message};

/// From [`Parent::sender`](crate::Parent::sender) or
/// [`Parent::independent_sender`](crate::Parent::independent_sender).
#[derive(Clone)]
pub struct Sender(pub(crate) Route);

#[derive(Clone)]
pub(crate) enum Route {
    Independent(Arc<Producer>),
    /// The parent's Kafka transaction at this index.
    Kafka(Arc<ParentState>, usize),
    Database(Arc<ParentState>),
}

pub(crate) struct ParentState {
    pub id: String,
    /// None once the parent has begun to end.
    pub work: Mutex<Option<PendingWork>>,
    pub deliveries: Arc<watch::Sender<Deliveries>>,
}

#[derive(Default)]
pub(crate) struct PendingWork {
    pub branches: Vec<Branch>,
    pub for_database: Vec<Message>,
}

#[derive(Default)]
pub(crate) struct Deliveries {
    pub in_flight: usize,
    /// The first.
    pub failure: Option<String>,
}

/// One Kafka transaction. Dropping it aborts that, on a thread of its own.
pub(crate) struct Branch {
    pub pool: Arc<Pool>,
    pub pooled: Option<PooledProducer>,
    /// The brokers' clock runs from then.
    pub first_sent: Option<Instant>,
}

impl ParentState {
    pub fn fail(&self, error: Error) -> Error {
        self.deliveries.send_modify(|deliveries| {
            _ = deliveries.failure.get_or_insert_with(|| error.to_string())
        });
        error
    }
}

impl Branch {
    /// The rest of its time limit is for the two commits.
    pub fn is_overdue(&self) -> bool {
        self.pooled.as_ref().zip(self.first_sent).is_some_and(|(pooled, first_sent)| {
            first_sent.elapsed() > pooled.producer.transactions.timeout.mul_f32(0.8)
        })
    }

    /// It blocks.
    pub fn commit(mut self) -> waybill_core::Result<()> {
        let Some(pooled) = self.pooled.take() else { return Ok(()) };
        let committed = pooled.producer.transactions.commit(self.first_sent.is_some(), || Ok(()));
        committed.inspect_err(|_| pooled.producer.abort())?;
        self.pool.give_back(pooled);
        Ok(())
    }

    /// It blocks. A producer is not used again after an abort, whose request may linger.
    pub fn abort(mut self) {
        match self.first_sent {
            Some(_) => self.pooled.take().into_iter().for_each(|pooled| pooled.producer.abort()),
            None => _ = self.commit(),
        }
    }
}

impl Drop for Branch {
    fn drop(&mut self) {
        if let pooled @ Some(_) = self.pooled.take() {
            let branch = Self { pool: self.pool.clone(), pooled, first_sent: self.first_sent };
            std::thread::spawn(move || branch.abort());
        }
    }
}

impl Sender {
    /// Returns once Kafka has the message; or, through the database, at once. To send many at a
    /// time, await them together.
    ///
    /// If this sender depends on its parent, a failure fails that too, even if it is ignored here.
    pub async fn send(&self, message: Message) -> Result<(), Error> {
        let validation_error = message.validation_error().map(kafka);
        let outcome = match &self.0 {
            Route::Independent(producer) => {
                validation_error.map_or_else(|| Ok(producer.send(&message, None, |_| ())), Err)?
            }
            Route::Kafka(state, _) | Route::Database(state)
                if let Some(validation_error) = validation_error =>
            {
                return Err(state.fail(validation_error));
            }
            Route::Database(state) => {
                return lock(&state.work)
                    .as_mut()
                    .map(|work| work.for_database.push(message))
                    .ok_or(Error::Ended);
            }
            Route::Kafka(state, index) => {
                let mut work = lock(&state.work);
                let Some(Branch { pooled: Some(pooled), first_sent, .. }) =
                    work.as_mut().map(|work| &mut work.branches[*index])
                else {
                    return Err(Error::Ended);
                };
                first_sent.get_or_insert_with(Instant::now);
                let deliveries = state.deliveries.clone();
                deliveries.send_modify(|deliveries| deliveries.in_flight += 1);
                pooled.producer.send(&message, Some(&state.id), move |result| {
                    deliveries.send_modify(|deliveries| {
                        deliveries.in_flight -= 1;
                        deliveries.failure = deliveries
                            .failure
                            .take()
                            .or(result.as_ref().err().map(ToString::to_string));
                    });
                })
            }
        };
        outcome.await.map_err(|_| Error::Ended)?.map_err(kafka)
    }
}

/// Senders are equal if they send through the same producer, in the same transaction.
impl PartialEq for Sender {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Route::Independent(a), Route::Independent(b)) => Arc::ptr_eq(a, b),
            (Route::Kafka(a, i), Route::Kafka(b, j)) => Arc::ptr_eq(a, b) && i == j,
            (Route::Database(a), Route::Database(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl std::fmt::Debug for Sender {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sender").finish_non_exhaustive()
    }
}
