//! The user's choices for what cannot be delivered as it is.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnBadRecord {
    #[default]
    Halt,
    DeadLetter,
}

/// What to do with a source transaction that no single commit has time for.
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
