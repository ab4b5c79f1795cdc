//! Where the Kafka source's offsets are stored.

/// Where the offsets that decide a restart are kept. The choice depends on the pipeline's sink.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OffsetStore {
    /// In the consumer group, committed by the sink's transaction on the same cluster.
    Transaction,
    /// In the checkpoint, because the sink is on another cluster. The offsets are also committed to
    /// the group afterwards, for lag monitoring.
    Checkpoint,
    /// In the consumer group, committed after delivery, because there is no Kafka sink.
    Group,
    /// Nowhere: this is a dry run.
    Nothing,
}
