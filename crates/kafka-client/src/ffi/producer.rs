//! The producer's calls that the safe bindings lack, or make slowly.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::{Producer, ProducerContext, ThreadedProducer};
use rdkafka::types::{RDKafkaQueue, RDKafkaRespErr, RDKafkaTopic};
use rdkafka::{Offset, TopicPartitionList};
use rdkafka_sys::bindings::{self as c, rd_kafka_vtype_t::*};
use waybill_core::MessageRef;

/// Leaves the choice of partition to the partitioner.
const RD_KAFKA_PARTITION_UA: i32 = -1;

/// Direct access to a producer, with cached topic handles and a private log queue.
pub struct RawProducer<C: ProducerContext<DeliveryOpaque = ()> + 'static> {
    producer: Arc<ThreadedProducer<C>>,
    topics: HashMap<String, NonNull<RDKafkaTopic>>,
    /// The most recently used topic, which saves a hash lookup for most records.
    last_topic: Option<(String, NonNull<RDKafkaTopic>)>,
    log: *mut RDKafkaQueue,
}

// SAFETY: librdkafka's topic and queue handles may be used from any thread.
unsafe impl<C: ProducerContext<DeliveryOpaque = ()>> Send for RawProducer<C> {}

impl<C: ProducerContext<DeliveryOpaque = ()>> RawProducer<C> {
    /// Redirects the producer's log to a queue that only [`Self::drain_log`] reads.
    pub fn new(producer: Arc<ThreadedProducer<C>>) -> Self {
        let client = producer.client().native_ptr();
        // SAFETY: the client is alive. The queue is ours until `drop`.
        let log = unsafe {
            let log = c::rd_kafka_queue_new(client);
            c::rd_kafka_set_log_queue(client, log);
            log
        };
        Self { producer, topics: HashMap::new(), last_topic: None, log }
    }

    /// Calls `read` with the facility and text of each line logged since the last call. The safe
    /// bindings deliver log lines on another thread, which may be too late to stop a commit.
    pub fn drain_log(&self, mut read: impl FnMut(&str, &str)) {
        // SAFETY: the queue is alive. An event owns its texts, and is destroyed after they are
        // read.
        unsafe {
            while let Some(event) = NonNull::new(c::rd_kafka_queue_poll(self.log, 0)) {
                let (mut facility, mut text, mut level) = (ptr::null(), ptr::null(), 0);
                if c::rd_kafka_event_log(event.as_ptr(), &mut facility, &mut text, &mut level) == 0
                {
                    let [facility, text] =
                        [facility, text].map(|it| CStr::from_ptr(it).to_string_lossy());
                    read(&facility, &text);
                }
                c::rd_kafka_event_destroy(event.as_ptr());
            }
        }
    }

    /// Queues a record. The safe `send` takes the topic by name, so for each record librdkafka
    /// would take the client's write lock and search its list of topics.
    pub fn produce(&mut self, message: &MessageRef<'_>) -> Result<(), Code> {
        let topic = self.topic(message.topic)?;
        let (key, key_length) = pointer_and_length(message.key);
        let (value, value_length) = pointer_and_length(message.value);
        let mut headers: *mut c::rd_kafka_headers_t = ptr::null_mut();
        // SAFETY: the client and the topic live as long as `self`. Each argument has the type that
        // its tag asks for, and all bytes are copied before the calls return. The list of headers
        // is librdkafka's if it takes the record, and is destroyed here if it does not.
        unsafe {
            for (name, value) in message.raw_headers() {
                if headers.is_null() {
                    headers = c::rd_kafka_headers_new(4);
                }
                let (value, length) = pointer_and_length(value);
                c::rd_kafka_header_add(
                    headers,
                    name.as_ptr().cast(),
                    name.len() as isize,
                    value.cast(),
                    length as isize,
                );
            }
            #[rustfmt::skip]
            let result = c::rd_kafka_producev(
                self.producer.client().native_ptr(),
                RD_KAFKA_VTYPE_RKT, topic.as_ptr(),
                RD_KAFKA_VTYPE_PARTITION, message.partition.unwrap_or(RD_KAFKA_PARTITION_UA),
                RD_KAFKA_VTYPE_MSGFLAGS, c::RD_KAFKA_MSG_F_COPY,
                RD_KAFKA_VTYPE_KEY, key, key_length,
                RD_KAFKA_VTYPE_VALUE, value, value_length,
                RD_KAFKA_VTYPE_TIMESTAMP, message.timestamp_millis,
                RD_KAFKA_VTYPE_HEADERS, headers,
                RD_KAFKA_VTYPE_END,
            );
            if result == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
                return Ok(());
            }
            if !headers.is_null() {
                c::rd_kafka_headers_destroy(headers);
            }
            Err(result.into())
        }
    }

    /// The handle of a topic, created on first use.
    fn topic(&mut self, name: &str) -> Result<NonNull<RDKafkaTopic>, Code> {
        if let Some((last_name, topic)) = &self.last_topic
            && last_name == name
        {
            return Ok(*topic);
        }
        let topic = match self.topics.get(name) {
            Some(&known) => known,
            None => {
                let text = CString::new(name).or(Err(Code::InvalidTopic))?;
                // SAFETY: the client is alive, and copies the name. With no settings it uses its
                // own.
                let new = unsafe {
                    c::rd_kafka_topic_new(
                        self.producer.client().native_ptr(),
                        text.as_ptr(),
                        ptr::null_mut(),
                    )
                };
                *self
                    .topics
                    .entry(name.into())
                    .or_insert(NonNull::new(new).ok_or(Code::InvalidTopic)?)
            }
        };
        let mut last_name = self.last_topic.take().map(|(text, _)| text).unwrap_or_default();
        name.clone_into(&mut last_name);
        self.last_topic = Some((last_name, topic));
        Ok(topic)
    }

    /// Returns whether every record has been acknowledged, or has had its failure reported.
    ///
    /// The safe `flush` polls for a full 100 ms whenever a record is in flight, which makes a
    /// small commit take 100 ms in place of about 3.
    pub fn flush(&self, millis: i32) -> bool {
        // SAFETY: the client is alive, and librdkafka allows this call from any thread. The
        // producer's own thread serves the reports that it waits for.
        let result = unsafe { c::rd_kafka_flush(self.producer.client().native_ptr(), millis) };
        result == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR
    }

    /// The last stable offset of a topic's first partition. The safe `fetch_watermarks` would also
    /// request the start offset.
    pub fn stable_offset(&self, topic: &str, timeout: Duration) -> Option<i64> {
        let mut list = TopicPartitionList::with_capacity(1);
        list.add_partition_offset(topic, 0, Offset::End).ok()?;
        let millis = timeout.as_millis().try_into().ok()?;
        // SAFETY: the client and the list are alive, and the call keeps neither.
        let result = unsafe {
            c::rd_kafka_offsets_for_times(self.producer.client().native_ptr(), list.ptr(), millis)
        };
        if result != RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            return None;
        }
        list.elements().first()?.offset().to_raw().filter(|&offset| offset >= 0)
    }
}

impl<C: ProducerContext<DeliveryOpaque = ()>> Drop for RawProducer<C> {
    fn drop(&mut self) {
        // SAFETY: the client outlives these calls, and logs to its own queue again before ours
        // goes.
        unsafe {
            c::rd_kafka_set_log_queue(self.producer.client().native_ptr(), ptr::null_mut());
            c::rd_kafka_queue_destroy(self.log);
        }
        for topic in self.topics.values() {
            // SAFETY: each handle was made once, and the client outlives this call.
            unsafe { c::rd_kafka_topic_destroy(topic.as_ptr()) };
        }
    }
}

fn pointer_and_length(bytes: Option<&[u8]>) -> (*const u8, usize) {
    bytes.map_or((ptr::null(), 0), |bytes| (bytes.as_ptr(), bytes.len()))
}
