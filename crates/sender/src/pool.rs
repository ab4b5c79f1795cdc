//! Producers, kept from one parent to the next.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use waybill_core::{Result, lock};
use waybill_kafka_client::Client;

use crate::producer::Producer;
use crate::{Parent, Transaction};

/// Every transactional id is this, a part unique to the process, a dot and a small number. Grant
/// Write and Describe on it as a prefix.
pub const TRANSACTIONAL_ID_PREFIX: &str = "waybill-sender.";

/// Well short of the time after which brokers forget an id.
const MAX_IDLE: Duration = Duration::from_secs(3600);

static PROCESS: LazyLock<String> = LazyLock::new(|| uuid::Uuid::now_v7().simple().to_string());
static TAKEN_SLOTS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// The producers of a service. Make one, and clone it freely. It holds as many as there have been
/// parents at once.
#[derive(Clone, Default)]
pub struct Senders(Arc<Pool>);

#[derive(Default)]
pub(crate) struct Pool {
    idle: Mutex<Vec<Pooled>>,
    plain: Mutex<Vec<(Arc<Client>, Arc<Producer>)>>,
}

/// A transactional producer, which one parent holds at a time.
pub(crate) struct Pooled {
    pub client: Arc<Client>,
    pub producer: Producer,
    /// Those that held a message.
    pub commits: u64,
    since: Instant,
    // After the producer, so that it is freed only when that has gone.
    _slot: Slot,
}

/// The lowest number that no living producer has, so that brokers see few ids.
struct Slot(usize);

impl Slot {
    fn take() -> Self {
        let mut taken = lock(&TAKEN_SLOTS);
        let free = (0..taken.len()).find(|number| !taken.contains(number)).unwrap_or(taken.len());
        taken.insert(free);
        Self(free)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        lock(&TAKEN_SLOTS).remove(&self.0);
    }
}

impl Senders {
    /// Connects to nothing until a sender is asked for.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes a transaction that has begun the parent of senders.
    pub fn begin<T: Transaction>(&self, transaction: T) -> Parent<T> {
        Parent::new(self.0.clone(), transaction)
    }
}

impl std::fmt::Debug for Senders {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Senders").finish_non_exhaustive()
    }
}

impl Pool {
    /// With a transaction begun. It blocks.
    pub fn take(&self, client: &Arc<Client>) -> Result<Pooled> {
        let take_idle = || lock(&self.idle).extract_if(.., |idle| idle.client == *client).next();
        if let Some(idle) = std::iter::from_fn(take_idle)
            .find(|idle| idle.since.elapsed() < MAX_IDLE && idle.producer.begin().is_ok())
        {
            return Ok(idle);
        }
        let slot = Slot::take();
        let producer = Producer::start(
            client,
            Some(&format!("{TRANSACTIONAL_ID_PREFIX}{}.{}", *PROCESS, slot.0)),
        )?;
        producer.begin().map(|()| Pooled {
            client: client.clone(),
            producer,
            commits: 0,
            since: Instant::now(),
            _slot: slot,
        })
    }

    /// Its transaction must have been committed. It blocks.
    pub fn give_back(&self, pooled: Pooled) {
        if pooled.producer.has_ended_cleanly(pooled.commits) {
            lock(&self.idle).push(Pooled { since: Instant::now(), ..pooled });
        }
    }

    /// One that all parents share. It blocks.
    pub fn plain(&self, client: &Arc<Client>) -> Result<Arc<Producer>> {
        let mut plain = lock(&self.plain);
        plain.retain(|(_, producer)| !producer.is_broken());
        if let Some((_, producer)) = plain.iter().find(|(known, _)| known == client) {
            return Ok(producer.clone());
        }
        let producer = Arc::new(Producer::start(client, None)?);
        plain.push((client.clone(), producer.clone()));
        Ok(producer)
    }
}
