//! `waybill adopt`

use waybill_core::{Commit, Diagnostic, Error, Resume, Sink, Stop};
use waybill_engine::Checkpoint;

use super::{FileArguments, stored};

use crate::inspection::inspect;
use crate::report::{self, Failure};
use crate::terminal;

pub fn adopt(file: &FileArguments) -> Result<(), Failure> {
    let (mut pipeline, stop) = (file.load_for_admin()?, Stop::default());
    let (_, database, mut sink) = stored::ends(&pipeline)?;
    if !database.can_adopt() || pipeline.sources().count() > 1 {
        return Err(report::mistake(Diagnostic::error(
            "this command is for a pipeline whose only source is PostgreSQL",
        )));
    }
    report::show(&inspect(&mut pipeline, &stop)?.diagnostics)?;
    let start = database.adopt(&stop, &mut |position| {
        if !matches!(sink.open(&stop, false)?.checkpoint, Resume::Fresh) {
            return Err(Error::stop("the pipeline has a checkpoint already")
                .fix("run it; or give this one another `name`"));
        }
        let checkpoint = serde_json::to_vec(&Checkpoint::new(1, position, None))
            .map_err(|error| Error::stop(error.to_string()))?;
        sink.commit(&Commit { checkpoint, ..Commit::default() })
    })?;
    terminal::say(&format!(
        "ok: pipeline `{}` goes on from {start}, with no snapshot",
        pipeline.name
    ));
    Ok(())
}
