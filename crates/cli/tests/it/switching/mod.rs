//! A first pipeline from `init`, and the switch from Debezium.

mod cut_over;
mod init;
mod same_records;
