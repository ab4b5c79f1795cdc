//! Types for programs that work with waybill, under the names that the IBM Streams Kafka toolkit
//! gives them.
//!
//! The `create_message_*` functions build the JSON that a pipeline's `POST /control` takes.
//!
//! ```
//! use waybill_sender::{OFFSET_BEGINNING, create_message_add_topic_partition};
//!
//! assert_eq!(
//!     create_message_add_topic_partition("orders", 0, OFFSET_BEGINNING),
//!     r#"{"action":"ADD","topicPartitionOffsets":[{"topic":"orders","partition":0,"offset":-2}]}"#,
//! );
//! ```

#![warn(missing_docs)]

mod control;
mod message;

pub use control::*;
pub use message::*;
