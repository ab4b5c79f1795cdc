//! One job's topics, as a `read_committed` consumer sees them.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use pollster::block_on;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use waybill_testkit::wait_for;

const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Topics {
    names: Vec<String>,
    /// The number of partitions of each topic.
    partitions: i32,
    admin: AdminClient<DefaultClientContext>,
    consumer: BaseConsumer,
}

impl Topics {
    pub fn create(brokers: &str, names: Vec<String>) -> Result<Self> {
        let mut config = ClientConfig::new();
        let partitions = if names.len() < 100 { 3 } else { 1 };
        let admin: AdminClient<_> = config.set("bootstrap.servers", brokers).create()?;
        let wanted: Vec<_> = names
            .iter()
            .map(|name| NewTopic::new(name, partitions, TopicReplication::Fixed(1)))
            .collect();
        for created in block_on(admin.create_topics(&wanted, &AdminOptions::new()))? {
            created.map_err(|error| anyhow!("{error:?}"))?;
        }
        config
            .set("group.id", "bench")
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed");
        config.set("enable.partition.eof", "true").set("fetch.queue.backoff.ms", "1");
        let topics = Self { names, partitions, admin, consumer: config.create()? };
        wait_for("the topics' leaders", || Ok(topics.stable_offsets().ok()))?;
        Ok(topics)
    }

    fn partitions(&self, at: Offset) -> Result<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for name in &self.names {
            list.add_partition_range(name, 0, self.partitions - 1);
        }
        list.set_all_offsets(at)?;
        Ok(list)
    }

    /// The sum of the last stable offsets, which counts commit markers as well as records.
    pub fn stable_offsets(&self) -> Result<i64> {
        let ends = self.consumer.offsets_for_times(self.partitions(Offset::End)?, TIMEOUT)?;
        let offsets = ends
            .elements()
            .into_iter()
            .map(|end| end.error().map(|()| end.offset().to_raw().unwrap_or_default()));
        Ok(offsets.sum::<Result<_, _>>()?)
    }

    /// Waits for the first commit. Returns its time, and roughly how many records it held.
    pub fn first_commit(&self) -> Result<(Instant, usize)> {
        let offsets = wait_for("a commit", || {
            Ok(Some(self.stable_offsets()?).filter(|&offsets| offsets > 0))
        })?;
        Ok((Instant::now(), offsets as usize))
    }

    /// Waits until the last stable offsets reach `records` and stop moving, and returns when they
    /// last moved. Polling the offsets takes less CPU from the tool than consuming the records.
    pub fn settled(&self, records: usize) -> Result<Instant> {
        let mut offsets = 0;
        let mut moved = Instant::now();
        while offsets < records as i64 || moved.elapsed() < Duration::from_secs(1) {
            ensure!(moved.elapsed() < TIMEOUT, "delivery stalled at {offsets} of {records}");
            std::thread::sleep(Duration::from_millis(40));
            let now = self.stable_offsets()?;
            if std::mem::replace(&mut offsets, now) != now {
                moved = Instant::now();
            }
        }
        Ok(moved)
    }

    /// Assigns every partition to the consumer, from the beginning.
    pub fn rewind(&self) -> Result<()> {
        Ok(self.consumer.assign(&self.partitions(Offset::Beginning)?)?)
    }

    /// Calls `read` with the next record's value, or returns `None` at the end of a partition.
    pub fn next<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<Option<T>> {
        match self
            .consumer
            .poll(TIMEOUT)
            .ok_or_else(|| anyhow!("timed out waiting for a record"))?
        {
            Err(KafkaError::PartitionEOF(_)) => Ok(None),
            record => Ok(Some(read(record?.payload().unwrap_or_default()))),
        }
    }

    /// Counts the committed records by consuming all of them.
    pub fn count(&self) -> Result<usize> {
        self.rewind()?;
        let partitions = self.names.len() * self.partitions as usize;
        let until_an_end =
            |_| std::iter::from_fn(|| self.next(|_| 1).transpose()).sum::<Result<usize>>();
        (0..partitions).map(until_an_end).sum()
    }

    pub fn delete(self) -> Result<()> {
        drop(self.consumer);
        let names: Vec<_> = self.names.iter().map(String::as_str).collect();
        Ok(block_on(self.admin.delete_topics(&names, &AdminOptions::new())).map(drop)?)
    }
}
