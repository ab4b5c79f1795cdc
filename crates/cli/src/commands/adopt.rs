//! `waybill adopt`

use waybill_core::Stop;
use waybill_runtime::{adopt, preflight};

use super::FileArguments;
use crate::report::{self, Failure};
use crate::terminal;

pub fn adopt(file: &FileArguments) -> Result<(), Failure> {
    let mut pipeline = file.load_for_admin()?;
    let stop = Stop::default();
    let endpoints = adopt::endpoints(&pipeline).map_err(report::mistake)?;
    report::show(&preflight::run(&mut pipeline, &stop)?.diagnostics)?;
    let start = adopt::adopt(endpoints, &stop)?;
    terminal::say(&format!(
        "ok: pipeline `{}` goes on from {start}, with no snapshot",
        pipeline.name
    ));
    Ok(())
}
