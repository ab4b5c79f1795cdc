//! Writing a pipeline's first checkpoint from the position at which another reader stopped, and
//! Debezium's offset from a checkpoint.

mod offsets;

use serde_json::json;
use waybill_config::Pipeline;
use waybill_core::{Commit, Diagnostic, Error, Result, Resume, Sink, Stop};
use waybill_database::tables::{Condition, TableStatus};
use waybill_engine::Checkpoint;
use waybill_kafka::{KafkaSink, TopicScanner};

use self::offsets::Search;
use crate::checkpoint::{self, Endpoints};

/// The ends of a pipeline that can adopt a position.
pub fn endpoints(pipeline: &Pipeline) -> Result<Endpoints, Diagnostic> {
    if pipeline.sources().count() > 1 {
        return Err(Diagnostic::error(
            "this command is for a pipeline whose only source is a database",
        ));
    }
    Endpoints::of(pipeline)
}

/// What the user says of Debezium's offset.
pub struct OffsetHints<'a> {
    /// The file or the topic that holds the offset.
    pub place: Option<&'a str>,
    /// The connector's name, if it is not the pipeline's.
    pub connector: Option<&'a str>,
}

/// Writes the checkpoint, and returns a description of its position.
pub fn adopt(
    pipeline: &Pipeline,
    endpoints: Endpoints,
    hints: &OffsetHints<'_>,
    stop: &Stop,
) -> Result<String> {
    let search = Search {
        place: hints.place,
        connector: hints.connector.unwrap_or(&pipeline.name),
        server: server_name(pipeline),
    };
    let found = search.run(&TopicScanner::new(&endpoints.kafka.client)?, stop)?;
    let offset = found.as_ref().map(|(offset, _)| offset);
    offset.map(|offset| offset.check_snapshot_ended()).transpose()?;
    let topic = endpoints.kafka.checkpoint_topic();
    let mut sink = KafkaSink::new(endpoints.kafka);
    let position = endpoints.database.adopt(offset, stop, &mut |position, sent_part| {
        if !matches!(sink.open(stop, false)?.checkpoint, Resume::Fresh) {
            return Err(Error::stop("the pipeline has a checkpoint already").fix(format!(
                "if Debezium has run since, delete the topic `{topic}`; if not, run the pipeline"
            )));
        }
        let checkpoint = position
            .to_json()
            .and_then(|json| serde_json::to_vec(&Checkpoint::new(1, json, None)))
            .map_err(|error| Error::stop(error.to_string()))?;
        let state_entries = sent_part.iter().map(|part| part.to_entry()).collect();
        let mut commit = Commit { checkpoint, state_entries, ..Commit::default() };
        position.attach(&mut commit)?;
        sink.commit(&commit)
    })?;
    let Some((_, place)) = found else {
        tracing::warn!(
            "no offset of a connector `{}` was found, so what the slot's last reader sent and did \
             not confirm is sent again",
            search.connector
        );
        return Ok(position);
    };
    Ok(format!("Debezium's offset in {place} ({position})"))
}

/// The body of the request that makes a Debezium connector go on where the pipeline stopped.
pub fn debezium_offsets(pipeline: &Pipeline, endpoints: &Endpoints, stop: &Stop) -> Result<String> {
    let unread = || {
        Error::stop("the pipeline has read nothing of the log")
            .fix("resume the connector with the offsets that it has")
    };
    let stored = checkpoint::read(pipeline, 0, stop)?.filter(|stored| stored.commits > 1);
    let stored = stored.ok_or_else(unread)?;
    if endpoints.database.status(Some(&stored.position), stop)?.is_running {
        return Err(Error::stop("the pipeline is running, so its position still moves")
            .fix("stop every instance of it"));
    }
    let is_unread = |status: &TableStatus| status.state == Condition::Backfilling;
    if stored.is_split || stored.state.statuses()?.iter().any(is_unread) {
        return Err(Error::stop("the pipeline stopped within a snapshot or a split transaction")
            .fix("run it with --until-caught-up"));
    }
    let offset = endpoints.database.debezium_offset(&stored.position)?.ok_or_else(unread)?;
    let partition = json!({"server": server_name(pipeline)});
    Ok(json!({"offsets": [{"partition": partition, "offset": offset.0}]}).to_string())
}

/// What Debezium calls `topic.prefix`, by which it stores its offset.
fn server_name(pipeline: &Pipeline) -> &str {
    pipeline.outputs[pipeline.dead_letter_output()].encoder.config.server_name()
}
