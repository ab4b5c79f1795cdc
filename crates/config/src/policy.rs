//! What a pipeline does about a record or a transaction that it cannot deliver.

use waybill_engine::{OnBadRecord, OnLargeTransaction, Policy};

use crate::key::{Defaulted, key, keys};
use crate::reader::{Reader, Section};
use crate::types::Choice;

const BAD_RECORD_ACTIONS: Choice<OnBadRecord> =
    Choice(&[("halt", OnBadRecord::Halt), ("dead-letter", OnBadRecord::DeadLetter)]);
const LARGE_TRANSACTION_ACTIONS: Choice<OnLargeTransaction> =
    Choice(&[("halt", OnLargeTransaction::Halt), ("split", OnLargeTransaction::Split)]);

keys! {
    pub KEYS: "Failure policy", "guarantees.md";
    /// What a record that cannot be delivered does: `halt` stops the pipeline, and `dead-letter`
    /// sends a description of the record to the dead-letter topic.
    ON_BAD_RECORD: Defaulted<OnBadRecord> =
        key("on_bad_record", &BAD_RECORD_ACTIONS).default("halt");
    /// What a source transaction that outlasts Kafka's transaction timeout does: `halt` stops the
    /// pipeline, and `split` delivers the transaction in several commits.
    ON_LARGE_TRANSACTION: Defaulted<OnLargeTransaction> =
        key("on_large_transaction", &LARGE_TRANSACTION_ACTIONS).default("halt");
}

pub fn read(reader: &mut Reader<'_>, section: &Section) -> Policy {
    Policy {
        on_bad_record: reader.value(section, ON_BAD_RECORD),
        on_large_transaction: reader.value(section, ON_LARGE_TRANSACTION),
    }
}
