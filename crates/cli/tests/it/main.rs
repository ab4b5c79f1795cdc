//! The binary against real servers. One test program, so that there is one link step and the
//! servers are shared.

mod admin;
mod avro;
mod commands;
mod control;
mod crash;
mod debezium;
mod docs;
mod faults;
mod file_source;
mod files;
mod functions;
mod graphs;
mod harness;
mod headers;
mod http;
mod kafka_source;
mod limits;
mod messages;
mod mysql;
mod recovery;
mod registry;
mod scripts;
mod secured_kafka;
mod security;
mod sender;
mod shipping;
mod snapshot;
mod soak;
mod standby;
mod stream;
mod switching;
mod tables;
mod torture;
mod types;
mod verify;
