//! Asking the brokers what this client may do, so that a missing grant is named before it is used.

use std::ffi::{CStr, CString};

use rdkafka::bindings as rd;
use rdkafka::types::{RDKafka, RDKafkaAdminOp, RDKafkaRespErr};
use waybill_core::Result;
use waybill_kafka_client::{Acl, REQUEST_TIMEOUT, Resource};

use crate::topics::Admin;

pub const READING: &[&str] = &["Read", "Describe"];
pub const WRITING: &[&str] = &["Write", "Describe"];
pub const CHECKPOINTING: &[&str] = &["Read", "Write", "Describe", "DescribeConfigs"];

impl Admin {
    /// Passes where the brokers do not tell, as for a topic that does not exist.
    pub fn require(&self, resource: Resource<'_>, operations: &[&str]) -> Result<()> {
        let (Resource::Topic(name) | Resource::Group(name)) = resource else { return Ok(()) };
        let is_group = matches!(resource, Resource::Group(_));
        let Some(allowed) = allowed(self.client.inner().native_ptr(), name, is_group) else {
            return Ok(());
        };
        let lacking = Vec::from_iter(
            operations
                .iter()
                .copied()
                .filter(|wanted| !allowed.iter().any(|it| it.eq_ignore_ascii_case(wanted))),
        );
        if lacking.is_empty() {
            Ok(())
        } else {
            Err(self.settings.refusal(Acl { resource, operations: &lacking }))
        }
    }

    pub fn require_reading<'a>(&self, topics: impl IntoIterator<Item = &'a str>) -> Result<()> {
        topics.into_iter().try_for_each(|topic| self.require(Resource::Topic(topic), READING))
    }
}

/// The safe bindings cannot describe a topic or a group.
#[expect(unsafe_code)]
fn allowed(client: *mut RDKafka, name: &str, is_group: bool) -> Option<Vec<String>> {
    use RDKafkaRespErr::*;
    let name = CString::new(name).ok()?;
    let mut names = [name.as_ptr()];
    // SAFETY: `client` outlives the call. librdkafka copies the request's arguments, so they are
    // destroyed after it. All that is read belongs to `event`, is checked for null, and is copied
    // before that is destroyed.
    unsafe {
        let queue = rd::rd_kafka_queue_new(client);
        let options = rd::rd_kafka_AdminOptions_new(client, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_ANY);
        rd::rd_kafka_error_destroy(rd::rd_kafka_AdminOptions_set_include_authorized_operations(
            options, 1,
        ));
        if is_group {
            rd::rd_kafka_DescribeConsumerGroups(client, names.as_mut_ptr(), 1, options, queue);
        } else {
            let topics = rd::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), 1);
            rd::rd_kafka_DescribeTopics(client, topics, options, queue);
            rd::rd_kafka_TopicCollection_destroy(topics);
        }
        rd::rd_kafka_AdminOptions_destroy(options);
        let event = rd::rd_kafka_queue_poll(queue, REQUEST_TIMEOUT.as_millis() as i32);
        let (mut count, mut length, mut error, mut list) =
            (0, 0, std::ptr::null(), std::ptr::null());
        if !event.is_null() && rd::rd_kafka_event_error(event) == RD_KAFKA_RESP_ERR_NO_ERROR {
            if is_group {
                let groups = rd::rd_kafka_DescribeConsumerGroups_result_groups(
                    rd::rd_kafka_event_DescribeConsumerGroups_result(event),
                    &mut count,
                );
                if count > 0 {
                    error = rd::rd_kafka_ConsumerGroupDescription_error(*groups);
                    list = rd::rd_kafka_ConsumerGroupDescription_authorized_operations(
                        *groups,
                        &mut length,
                    );
                }
            } else {
                let topics = rd::rd_kafka_DescribeTopics_result_topics(
                    rd::rd_kafka_event_DescribeTopics_result(event),
                    &mut count,
                );
                if count > 0 {
                    error = rd::rd_kafka_TopicDescription_error(*topics);
                    list =
                        rd::rd_kafka_TopicDescription_authorized_operations(*topics, &mut length);
                }
            }
        }
        let word = |index| {
            CStr::from_ptr(rd::rd_kafka_AclOperation_name(*list.add(index)))
                .to_string_lossy()
                .replace('_', "")
        };
        let allowed = match rd::rd_kafka_error_code(error) {
            RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED
            | RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED => Some(Vec::new()),
            RD_KAFKA_RESP_ERR_NO_ERROR if !list.is_null() && length > 0 => {
                Some((0..length).map(word).collect())
            }
            _ => None,
        };
        rd::rd_kafka_event_destroy(event);
        rd::rd_kafka_queue_destroy(queue);
        allowed
    }
}
