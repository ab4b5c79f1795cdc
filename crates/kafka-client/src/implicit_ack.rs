//! Records that librdkafka reports as written, though no broker said so.
//!
//! If a batch fails and the partition's next one succeeds, librdkafka concludes that the first was
//! written after all, since brokers refuse a gap in the sequence numbers. But a broker that holds
//! nothing from this producer in the partition takes any number (KAFKA-15591). So if the first batch
//! finds a new topic or leader not ready, and the second finds it ready, the first is lost.
//!
//! Such a record has no offset in its delivery report. A producer that gets no reports of success
//! sees only a line in the `eos` debug log.

use waybill_core::Error;

/// Whether a log line of this facility tells of such records.
pub fn is_logged_by(facility: &str) -> bool {
    matches!(facility, "IMPLICITACK" | "DUPSEQ")
}

pub fn error() -> Error {
    Error::retry("a broker took a later batch, but never confirmed an earlier one")
}
