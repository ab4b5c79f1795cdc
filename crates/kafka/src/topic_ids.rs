//! Topic ids, which tell a topic from an earlier one of the same name.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};

use rdkafka::bindings as rd;
use rdkafka::types::{RDKafka, RDKafkaAdminOp, RDKafkaRespErr};
use waybill_core::{Error, Result};
use waybill_kafka_client::{REQUEST_TIMEOUT, from_code};

use crate::topics::Admin;

/// By topic name.
pub type TopicIds = BTreeMap<String, String>;

impl Admin {
    /// The ids of those topics that exist. Brokers older than 2.8 give all the same one.
    pub fn topic_ids<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<TopicIds> {
        let names = Vec::from_iter(names.into_iter().filter_map(|name| CString::new(name).ok()));
        if names.is_empty() {
            return Ok(TopicIds::new());
        }
        describe(self.client.inner().native_ptr(), &names).map_err(|code| {
            let code = code.into();
            from_code(code, format!("the ids of topics cannot be read: {code}"))
        })
    }

    /// Calls for a retry if one of these topics now has another id.
    pub fn check_same_topics(&self, known: &TopicIds) -> Result<()> {
        let now = self.topic_ids(known.keys().map(String::as_str))?;
        match now.iter().find(|&(name, id)| known.get(name) != Some(id)) {
            Some((name, _)) => Err(Error::retry(format!("topic `{name}` has a new id"))),
            None => Ok(()),
        }
    }
}

/// The safe bindings cannot describe a topic.
#[expect(unsafe_code)]
fn describe(client: *mut RDKafka, names: &[CString]) -> Result<TopicIds, RDKafkaRespErr> {
    use RDKafkaRespErr::*;
    let mut pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    // SAFETY: `client` outlives the call. librdkafka copies the request's arguments, so they are
    // destroyed after it. All that is read belongs to `event`, which is checked for null and for
    // success, and is copied before that is destroyed.
    unsafe {
        let queue = rd::rd_kafka_queue_new(client);
        let options = rd::rd_kafka_AdminOptions_new(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_ANY);
        let topics =
            rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), names.len());
        rd::rd_kafka_DescribeTopics(client, topics, options, queue);
        rd::rd_kafka_TopicCollection_destroy(topics);
        rd::rd_kafka_AdminOptions_destroy(options);
        let event = rd::rd_kafka_queue_poll(queue, REQUEST_TIMEOUT.as_millis() as i32);
        let mut code = RD_KAFKA_RESP_ERR__TIMED_OUT;
        if !event.is_null() {
            code = rd::rd_kafka_event_error(event);
        }
        let mut ids = TopicIds::new();
        if code == RD_KAFKA_RESP_ERR_NO_ERROR {
            let (result, mut count) = (rd::rd_kafka_event_DescribeTopics_result(event), 0);
            let described = rd::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            for topic in (0..count).map(|index| *described.add(index)) {
                let error = rd::rd_kafka_error_code(rd::rd_kafka_TopicDescription_error(topic));
                if error == RD_KAFKA_RESP_ERR_NO_ERROR {
                    let name = CStr::from_ptr(rd::rd_kafka_TopicDescription_name(topic));
                    let id = rd::rd_kafka_TopicDescription_topic_id(topic);
                    let high = rd::rd_kafka_Uuid_most_significant_bits(id);
                    let low = rd::rd_kafka_Uuid_least_significant_bits(id);
                    ids.insert(name.to_string_lossy().into(), format!("{high:016x}{low:016x}"));
                }
            }
        }
        rd::rd_kafka_event_destroy(event);
        rd::rd_kafka_queue_destroy(queue);
        if code == RD_KAFKA_RESP_ERR_NO_ERROR { Ok(ids) } else { Err(code) }
    }
}
