//! A transaction with senders, and the order in which they end.

use std::sync::{Arc, Mutex};

use waybill_core::lock;

use crate::error::kafka;
use crate::pool::Pool;
use crate::sender::{Branch, ParentState, PendingWork, Route};
use crate::{Call, Config, Error, Sender, Transaction};

/// A transaction and the senders that depend on it, from [`Senders::begin`](crate::Senders::begin).
/// Dropping it, as on an error or a panic, rolls the transaction back and aborts its Kafka
/// transactions.
#[must_use = "dropping it rolls it back"]
pub struct Parent<T: Transaction> {
    transaction: T,
    pool: Arc<Pool>,
    guard: ParentGuard,
}

/// Ends the parent's state when it is dropped, even if senders still hold that state.
struct ParentGuard(Arc<ParentState>);

impl ParentGuard {
    /// Takes the pending work. Every later send fails with [`Error::Ended`].
    fn take(&self) -> PendingWork {
        lock(&self.0.work).take().unwrap_or_default()
    }
}

impl Drop for ParentGuard {
    fn drop(&mut self) {
        self.take();
    }
}

impl<T: Transaction> Parent<T> {
    pub(crate) fn new(pool: Arc<Pool>, transaction: T) -> Self {
        let state = ParentState {
            id: uuid::Uuid::now_v7().to_string(),
            work: Mutex::new(Some(PendingWork::default())),
            deliveries: Arc::default(),
        };
        Self { transaction, pool, guard: ParentGuard(state.into()) }
    }

    /// The parent's id, which is the `waybill.txn` header of the messages that it sends straight to
    /// Kafka.
    pub fn id(&self) -> &str {
        &self.guard.0.id
    }

    /// The wrapped transaction, for the caller's own statements. A rollback to a savepoint does not
    /// take messages back.
    pub fn transaction(&mut self) -> &mut T {
        &mut self.transaction
    }

    /// A sender whose messages are published only if the parent commits. The first call for a
    /// configuration begins a Kafka transaction, and later calls share it. If that Kafka
    /// transaction cannot begin, the parent's commit fails too.
    pub async fn sender(&mut self, config: &Config) -> Result<Sender, Error> {
        let state = self.guard.0.clone();
        let Some(client) = config.0.clone() else { return Ok(Sender(Route::Database(state))) };
        let uses_client =
            |branch: &Branch| branch.pooled.as_ref().is_some_and(|pooled| pooled.client == client);
        let known =
            lock(&state.work).as_ref().and_then(|work| work.branches.iter().position(uses_client));
        if let Some(index) = known {
            return Ok(Sender(Route::Kafka(state, index)));
        }
        let pool = self.pool.clone();
        let taken = blocking(move || {
            pool.take(&client).map(|pooled| Branch { pool, pooled: Some(pooled), first_sent: None })
        })
        .await;
        let branch = taken.map_err(|error| state.fail(kafka(error)))?;
        let index = lock(&state.work).as_mut().map(|work| {
            work.branches.push(branch);
            work.branches.len() - 1
        });
        Ok(Sender(Route::Kafka(state, index.ok_or(Error::Ended)?)))
    }

    /// A regular, idempotent sender. Its messages are published at once, and survive a rollback.
    pub async fn independent_sender(&mut self, config: &Config) -> Result<Sender, Error> {
        let client = config.0.clone().ok_or_else(|| {
            Error::Config(
                "a sender through the database cannot be independent of its parent".into(),
            )
        })?;
        let pool = self.pool.clone();
        blocking(move || pool.independent(&client))
            .await
            .map(|producer| Sender(Route::Independent(producer)))
            .map_err(kafka)
    }

    /// Waits until Kafka holds every message, commits the parent, and then commits Kafka.
    ///
    /// Do not cancel this future. If it is dropped while the parent commits, the Kafka transactions
    /// are aborted even though the parent may commit.
    pub async fn commit(self) -> Result<(), Error> {
        let Self { mut transaction, guard, .. } = self;
        let PendingWork { branches, for_database } = guard.take();
        let prepared = async {
            for call in for_database.into_iter().map(Call::of) {
                let sent = transaction.send(&call).await.ok_or_else(|| {
                    Error::Config("this parent cannot send through the database".into())
                })?;
                sent.map_err(|error| Error::Parent(error.into()))?;
            }
            let mut deliveries = guard.0.deliveries.subscribe();
            let settled = deliveries
                .wait_for(|deliveries| deliveries.in_flight == 0 || deliveries.failure.is_some())
                .await;
            if let Some(reason) = &settled.map_err(kafka)?.failure {
                return Err(Error::Kafka(reason.clone()));
            }
            if branches.iter().any(Branch::is_overdue) {
                let reason = "the parent has taken too long for `transaction.timeout.ms`";
                return Err(Error::Kafka(reason.into()));
            }
            Ok(())
        };
        let committed = match prepared.await {
            Ok(()) => transaction.commit().await.map_err(|error| Error::Parent(error.into())),
            Err(error) => {
                _ = transaction.rollback().await;
                Err(error)
            }
        };
        if let Err(error) = committed {
            abort_all(branches).await;
            return Err(error);
        }
        // One failure must not keep the others from committing.
        let failures = blocking(move || {
            Vec::from_iter(branches.into_iter().filter_map(|branch| branch.commit().err()))
        })
        .await;
        failures.first().map_or(Ok(()), |error| Err(Error::OnlyParentCommitted(error.to_string())))
    }

    /// Aborts the Kafka transactions, and rolls the parent back.
    pub async fn rollback(self) -> Result<(), Error> {
        let branches = self.guard.take().branches;
        abort_all(branches).await;
        self.transaction.rollback().await.map_err(|error| Error::Parent(error.into()))
    }
}

impl<T: Transaction> std::fmt::Debug for Parent<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Parent").field("id", &self.id()).finish_non_exhaustive()
    }
}

async fn abort_all(branches: Vec<Branch>) {
    blocking(move || {
        for branch in branches {
            branch.abort();
        }
    })
    .await
}

/// Runs `work` on Tokio's blocking pool. Once begun, it finishes even if the future is dropped.
async fn blocking<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> R {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and this task with it.
        Err(Err(_)) => std::future::pending().await,
    }
}
