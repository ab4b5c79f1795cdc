//! Where a partition starts and ends.

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use waybill_kafka_client::{REQUEST_TIMEOUT, Reader};

/// A partition's start and end offsets. The end depends on the reader's isolation level.
///
/// `fetch_watermarks` sends both requests at once, and if only the first fails it can report a full
/// partition as empty.
pub fn of(reader: &Reader, topic: &str, partition: i32) -> KafkaResult<(i64, i64)> {
    let ask = |side| {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, partition, side)?;
        let answers = reader.offsets_for_times(list, REQUEST_TIMEOUT)?;
        match answers.find_partition(topic, partition).map(|it| it.error().map(|()| it.offset())) {
            Some(Ok(Offset::Offset(offset))) => Ok(offset),
            Some(Err(error)) => Err(error),
            _ => Err(KafkaError::OffsetFetch(Code::OffsetNotAvailable)),
        }
    };
    Ok((ask(Offset::Beginning)?, ask(Offset::End)?))
}
