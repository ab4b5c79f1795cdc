//! `waybill verify`

use waybill_config::Pipeline;
use waybill_core::{Error, Stop};
use waybill_runtime::checkpoint::Endpoints;
use waybill_runtime::preflight;
use waybill_runtime::target::{self, TargetSummary};
use waybill_runtime::verify::{Summary, Verifier, check_comparable};

use super::FileArguments;
use crate::report::{self, Failure};
use crate::terminal::{self, ProgressDisplay, print};

pub fn verify(file: &FileArguments) -> Result<(), Failure> {
    let mut pipeline = file.load_for_admin()?;
    let stop = Stop::default();
    if pipeline.postgres.is_some() {
        return verify_target(pipeline, &stop);
    }
    let endpoints = Endpoints::of(&pipeline).map_err(report::mistake)?;
    let findings = preflight::run(&mut pipeline, &stop)?;
    check_comparable(&pipeline).map_err(report::mistake)?;
    report::show(&findings.diagnostics)?;
    let mut display = ProgressDisplay::default();
    let mut verifier = Verifier {
        pipeline: &pipeline,
        endpoints,
        stop: &stop,
        on_progress: &mut |progress| display.show(progress),
        on_difference: &mut |line| print(line.as_bytes()),
    };
    let summary = verifier.run(&findings.tables)?;
    let Summary { tables, rows, differences, skipped, .. } = &summary;
    for line in skipped {
        tracing::warn!("{line}");
    }
    if *differences > 0 {
        let message = format!("{differences} key(s) differ between {rows} rows and their topics");
        return Err(Error::stop(message).fix(repair_command(file, &summary)).into());
    }
    if tables.is_empty() {
        return Err(Error::stop("no table can be compared").into());
    }
    let exception =
        if skipped.is_empty() { "" } else { ", apart from what is listed as not compared" };
    terminal::say(&format!(
        "ok: {rows} rows of {} table(s) match their topics{exception}",
        tables.len()
    ));
    Ok(())
}

fn verify_target(mut pipeline: Pipeline, stop: &Stop) -> Result<(), Failure> {
    let findings = preflight::run(&mut pipeline, stop)?;
    report::show(&findings.diagnostics)?;
    let TargetSummary { tables, rows, differences, not_compared } =
        target::verify(&pipeline, &findings.tables, stop)?;
    if not_compared > 0 {
        tracing::warn!(
            "{not_compared} row(s) are not compared: they keep changing, or are bad records"
        );
    }
    if !differences.is_empty() {
        print((differences.join("\n") + "\n").as_bytes())?;
        let message =
            format!("{} row(s) differ between the source and the target", differences.len());
        let fix = "correct them in the target; or empty its tables, and run `waybill reset`";
        return Err(Error::stop(message).fix(fix).into());
    }
    terminal::say(&format!("ok: {rows} rows of {tables} table(s) match the target"));
    Ok(())
}

fn repair_command(file: &FileArguments, summary: &Summary) -> String {
    let mut command = format!("run `waybill repair {}", shell_word(&file.file.to_string_lossy()));
    if summary.differing_tables.is_empty() {
        return command
            + "` to send the rows; with `mirror: false` it deletes extra keys only of tables \
                          that you name";
    }
    for table in &summary.differing_tables {
        let parts = [&table.schema, &table.table].map(|part| pattern_part(part));
        command += &format!(" {}", shell_word(&parts.join(".")));
    }
    command += "`";
    if summary.needs_claim {
        command += "; if no other producer wrote the extra keys, add --claim";
    }
    command
}

/// A schema's or a table's name, quoted unless it means only itself in a pattern.
fn pattern_part(name: &str) -> String {
    if name.chars().all(|c| c.is_alphanumeric() || c == '_') {
        name.into()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

fn shell_word(text: &str) -> String {
    if text.chars().all(|c| c.is_alphanumeric() || "_-./".contains(c)) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
