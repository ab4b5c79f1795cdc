//! `waybill verify`

use waybill_core::{Error, Stop};
use waybill_runtime::checkpoint::Endpoints;
use waybill_runtime::preflight;
use waybill_runtime::verify::{Summary, Verifier, encoding_of};

use super::FileArguments;
use crate::report::{self, Failure};
use crate::terminal::{self, ProgressDisplay, print};

pub fn verify(file: &FileArguments) -> Result<(), Failure> {
    let mut pipeline = file.load_for_admin()?;
    let stop = Stop::default();
    let endpoints = Endpoints::of(&pipeline).map_err(report::mistake)?;
    let findings = preflight::run(&mut pipeline, &stop)?;
    let config = encoding_of(&pipeline).map_err(report::mistake)?;
    report::show(&findings.diagnostics)?;

    let verifier = Verifier { pipeline: &pipeline, endpoints, config, stop: &stop };
    let mut display = ProgressDisplay::default();
    let Summary { tables, rows, differences } =
        verifier.run(findings.tables, &mut |progress| display.show(progress), &mut |line| {
            print(line.as_bytes())
        })?;
    if differences > 0 {
        let message = format!("{differences} key(s) differ between {rows} rows and their topics");
        let fix = "`waybill snapshot FILE TABLE` sends missing and different rows again; \
                   an extra key needs a tombstone from any producer";
        return Err(Error::stop(message).fix(fix).into());
    }
    terminal::say(&format!("ok: {rows} rows of {tables} table(s) match their topics"));
    Ok(())
}
