//! The PostgreSQL source: a snapshot, and the `pgoutput` stream that meets it.

mod catalog;
mod changes;
mod deferred_keys;
mod emitted;
mod inspect;
mod lease;
mod ledger;
mod lsn;
mod partitions;
mod pgoutput;
mod publication;
mod replication;
mod session;
mod settings;
mod slot;
mod snapshot;
mod source;
mod start;
mod upkeep;
mod url;
mod value;
mod watch;
mod wire;
mod withheld;

pub use emitted::send_definition;
pub use inspect::inspect;
pub use settings::Settings;
pub use source::PostgresSource;
pub use upkeep::{adopt, milestone, owned_objects, reset, standing, withheld};
pub use url::Url;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, ..Default::default() }
}
