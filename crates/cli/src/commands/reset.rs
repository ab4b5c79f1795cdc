//! `waybill reset`

use waybill_config::{Pipeline, Source};
use waybill_core::Stop;
use waybill_runtime::reset::Reset;

use super::FileArguments;
use crate::report::Failure;
use crate::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
}

pub fn reset(arguments: &Arguments) -> Result<(), Failure> {
    let pipeline = arguments.file.load_for_admin()?;
    let stop = Stop::default();
    let reset = Reset::prepare(&pipeline, &stop)?;
    if !arguments.yes {
        confirm(&pipeline, &reset.objects()?)?;
    }
    for group in reset.kept_groups() {
        terminal::say(&format!(
            "group `{group}` keeps its offsets, as others may use it; `start` overrides them"
        ));
    }
    for object in reset.run()? {
        terminal::say(&format!("dropped {object}"));
    }
    terminal::say(&format!(
        "pipeline `{}` starts over at its next run; its {} are untouched",
        pipeline.name,
        if pipeline.postgres.is_some() { "target tables" } else { "data topics" }
    ));
    Ok(())
}

fn confirm(pipeline: &Pipeline, objects: &[String]) -> Result<(), Failure> {
    let name = &pipeline.name;
    let objects = if objects.is_empty() { "nothing".into() } else { objects.join(", ") };
    let losses = String::from_iter(
        pipeline.sources().filter_map(Source::effect_of_reset).map(|it| format!("; {it}")),
    );
    let warning = format!("resetting `{name}` drops {objects}{losses}");
    super::confirm(pipeline, &warning)
}
