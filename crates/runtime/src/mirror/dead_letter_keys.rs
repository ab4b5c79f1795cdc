//! The rows of one table that have become dead letters.

use std::sync::Arc;

use waybill_core::{BloomFilter, Change, Result, Stop, Table, Values};
use waybill_format::{EncodingConfig, RecordEncoder};
use waybill_kafka::TopicScanner;

use super::digest::digest;
use crate::dead_letters::read_letters;

pub struct DeadLetterKeys {
    /// Writes a row's key as its dead letter has it.
    encoder: RecordEncoder,
    keys: BloomFilter,
}

impl DeadLetterKeys {
    /// Reads the topic of the sink that `config` is for, which gets the pipeline's dead letters.
    pub fn read(
        config: &EncodingConfig,
        table: &Arc<Table>,
        since_millis: i64,
        scanner: &TopicScanner,
        stop: &Stop,
    ) -> Result<Self> {
        let name = Some(table.to_string());
        let mut keys = BloomFilter::default();
        let extents = scanner.extents(std::slice::from_ref(&config.dead_letter_topic))?;
        read_letters(scanner, &extents, stop, &mut |letter| {
            if letter.table == name
                && letter.time_millis >= since_millis
                && let Some(key) = letter.key
            {
                keys.insert(digest(key));
            }
            Ok(())
        })?;
        Ok(Self { encoder: RecordEncoder::new(config.clone(), std::slice::from_ref(table)), keys })
    }

    pub fn has_row(&mut self, change: &Change, values: &Values) -> Result<bool> {
        let key = self.encoder.dead_letter_key(change, values)?;
        Ok(key.is_some_and(|key| self.keys.may_contain(digest(key))))
    }
}
