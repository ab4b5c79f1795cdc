//! The user's choices for what cannot be delivered as it is.

/// What to do with a record that cannot be sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnBadRecord {
    #[default]
    Halt,
    DeadLetter,
}

/// What to do with a source transaction that cannot be committed within the sink's time limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnLargeTransaction {
    #[default]
    Halt,
    Split,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Policy {
    pub on_bad_record: OnBadRecord,
    pub on_large_transaction: OnLargeTransaction,
}
