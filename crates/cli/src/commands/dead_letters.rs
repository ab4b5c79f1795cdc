//! `waybill dead-letters`

use serde_json::json;
use waybill_config::{Pipeline, Purpose};
use waybill_core::{Error, Stop};
use waybill_runtime::dead_letters::{DeadLetters, Letter, Resent, check_has_topic};
use waybill_runtime::preflight;

use super::FileArguments;
use crate::report::{self, Failure};
use crate::signals::stop_on_signal;
use crate::terminal::{self, print};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: FileArguments,
    /// Send them again, and take them off the list
    #[arg(long)]
    resend: bool,
    /// Take them off the list unsent; with --resend, only those that cannot be sent again
    #[arg(long)]
    discard: bool,
    /// Also list those that were sent again or discarded
    #[arg(long, conflicts_with_all = ["resend", "discard"])]
    all: bool,
    /// List them as JSON lines
    #[arg(long, conflicts_with_all = ["resend", "discard"])]
    json: bool,
}

pub fn dead_letters(arguments: &Arguments) -> Result<(), Failure> {
    let Arguments { file, resend, discard, .. } = arguments;
    let pipeline = file.load(Purpose { is_admin: !(resend | discard), ..Purpose::default() })?;
    check_has_topic(&pipeline).map_err(report::mistake)?;
    let stop = stop_on_signal()?;
    let letters = DeadLetters::of(&pipeline, &stop)?;
    if resend | discard {
        return deal_with(letters, pipeline, [*resend, *discard], &stop);
    }
    let mut count = 0;
    letters.list(arguments.all, &stop, &mut |letter| {
        count += 1;
        print(
            format!("{}\n", if arguments.json { as_json(&letter) } else { as_text(&letter) })
                .as_bytes(),
        )
    })?;
    terminal::say(&format!("{count} dead letter(s)"));
    Ok(())
}

fn deal_with(
    letters: DeadLetters,
    mut pipeline: Pipeline,
    flags: [bool; 2],
    stop: &Stop,
) -> Result<(), Failure> {
    let findings = preflight::run(&mut pipeline, stop)?;
    report::show(&findings.diagnostics)?;
    let Resent { rows, messages, rejected, discarded } =
        letters.resend(pipeline, &findings.tables, flags, print, stop)?;
    terminal::say(&format!(
        "{} message(s) sent, and {discarded} dead letter(s) discarded",
        messages - rejected
    ));
    if rows > 0 {
        terminal::say(&format!(
            "the pipeline sends {rows} row(s) as they are now, at once or when it next runs; \
             `waybill status` shows how far it is"
        ));
    }
    if rejected > 0 {
        return Err(Error::stop(format!("{rejected} message(s) became dead letters again"))
            .fix("list them to see why")
            .into());
    }
    Ok(())
}

fn as_json(letter: &Letter) -> String {
    let Letter {
        place: (partition, offset),
        time_millis,
        origin,
        reason,
        position,
        table,
        op,
        key,
        topic,
        ..
    } = letter;
    json!({
        "partition": partition,
        "offset": offset,
        "time": time_millis,
        "origin": origin,
        "table": table,
        "op": op,
        "topic": topic,
        "key": key,
        "position": position,
        "reason": reason,
    })
    .to_string()
}

fn as_text(letter: &Letter) -> String {
    let time = jiff::Timestamp::from_millisecond(letter.time_millis).unwrap_or_default();
    let what =
        [Some(&letter.origin), letter.op.as_ref(), letter.topic.as_ref(), letter.key.as_ref()];
    let what = Vec::from_iter(what.into_iter().flatten().map(String::as_str)).join(" ");
    format!("{time:.0}  {what}: {}", letter.reason).replace(char::is_control, "\u{FFFD}")
}
