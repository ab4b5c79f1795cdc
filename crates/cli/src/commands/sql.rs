//! `waybill sql`

use crate::report::Failure;
use crate::terminal::print;

#[derive(clap::Args)]
pub struct Arguments {
    /// Refuse a message of more bytes than this. The default suits Kafka's own limit
    #[arg(long, value_name = "BYTES", default_value_t = 1_000_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(100..=1_000_000_000))]
    max_bytes: u32,
}

pub fn sql(arguments: &Arguments) -> Result<(), Failure> {
    Ok(print(waybill_postgres::send_definition(arguments.max_bytes).as_bytes())?)
}
