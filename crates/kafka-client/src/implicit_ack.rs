//! Implicit acks: records that librdkafka reports as written, though no broker acknowledged them.
//!
//! If a batch fails and the partition's next batch succeeds, librdkafka concludes that the first
//! was written after all, since brokers reject a gap in the sequence numbers. But a broker that
//! holds nothing from this producer in the partition accepts any sequence number (KAFKA-15591). So
//! if a new topic or leader is not ready for the first batch, and is ready for the second, the
//! first batch is lost.
//!
//! Such a record has no offset in its delivery report. A producer that has turned off reports of
//! success sees only a line in the `eos` debug log.

use waybill_core::Error;

/// Whether a librdkafka log line with this facility reports an implicit ack.
pub fn is_logged_by(facility: &str) -> bool {
    matches!(facility, "IMPLICITACK" | "DUPSEQ")
}

/// The error that fails a transaction with an implicitly acknowledged record.
pub fn error() -> Error {
    Error::retry("a broker took a later batch, but never confirmed an earlier one")
}
