//! The pipeline of a script that runs by itself.

use std::path::Path;

use waybill_engine::{Condition, OnReject, Policy, Target};
use waybill_format::EncodingConfig;
use waybill_kafka::Client;
use waybill_script::Script;

use crate::context::Overrides;
use crate::names::check_pipeline_name;
use crate::pipeline::{Destination, EncoderSpec, Loaded, Output, Pipeline, Source, Vertex, Work};
use crate::reader::{Reader, Section};
use crate::script::{self, DownstreamScript};
use crate::yaml::{Node, Yaml};
use crate::{client, registry, sink, source};

/// The file beside a script from which SQData's engine takes its librdkafka settings.
const CLIENT_FILE: &str = "sqdata_kafka_producer.conf";

pub fn load(reader: &mut Reader<'_>, path: &Path, overrides: &Overrides) -> Option<Loaded> {
    let script = script::load(reader, path, None, overrides)?;
    let url = script.source_url().clone();
    let Some(settings) = source_settings(&script, overrides) else {
        let file = path.file_name().unwrap_or_default().display();
        let fix = format!(
            "name it in a pipeline file, whose source takes this one's place: \
             `steps: [{{script: {file}}}]`"
        );
        return Some(Loaded::Step(
            url.error("the script reads no file, so it cannot run by itself").fix(fix),
        ));
    };
    let name = script
        .job_name()
        .cloned()
        .unwrap_or_else(|| url.with(path.file_stem().unwrap_or_default().to_string_lossy().into()));
    let name = check_pipeline_name(name.with(name.value.replace(['#', '$', '@', ' '], "_")))
        .map_err(|diagnostic| diagnostic.fix("give the script a JOBNAME of letters and digits"));
    let name = reader.note(name)?;
    let client = client(reader, &script, overrides);
    let mut sink = sink::producer_settings(reader, &Section::empty(&url.span), &name, client);
    sink::apply_script_urls(&mut sink, &script);
    let mut lacks_brokers = None;
    if !overrides.purpose.dry_run && sink.client.brokers().is_empty() {
        lacks_brokers = script.target_urls().next().map(|url| {
            url.error("the script names no broker, so it cannot run by itself")
                .fix("write kafka://host:port/…, or pass --brokers")
        });
    }

    let source = Source::File(source::file::read(
        reader,
        &url.span,
        &settings,
        DownstreamScript::Script(&script),
        overrides,
    )?);
    let edges = vec![(Condition::default(), Target::Output(0))];
    let vertex = Vertex {
        name: "in".into(),
        work: Work::Source(source),
        encoder: None,
        edges,
        unreadable: None,
    };
    let mut config = EncodingConfig { is_scripted: true, ..EncodingConfig::new(&name) };
    registry::configure(
        reader,
        &mut config,
        None,
        &[&script],
        overrides,
        overrides.purpose.dry_run,
    );
    let encoder = EncoderSpec {
        config,
        script: Some((script, 0)),
        takes_rows: true,
        is_for_kafka: true,
        output: 0,
    };
    let (destination, kafka) = if overrides.purpose.dry_run {
        (Destination::RecordLines, None)
    } else {
        (Destination::Kafka, Some(sink))
    };
    let output =
        Output { name: "out".into(), destination, encoder, on_reject: OnReject::BadRecord };
    let pipeline = Pipeline {
        postgres: None,
        name,
        policy: Policy::default(),
        vertices: vec![vertex],
        outputs: vec![output],
        kafka,
    };
    Some(lacks_brokers.map_or(Loaded::Pipeline(pipeline.into()), Loaded::Step))
}

/// The `file` section that `file://path?key=value&…` stands for. None for any other URL.
fn source_settings(script: &Script, overrides: &Overrides) -> Option<Node> {
    let url = script.source_url();
    let rest = match url.value.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("file") => rest,
        Some(_) => return None,
        None => &url.value,
    };
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mapped = || {
        overrides
            .variables
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(path))
            .map(|(_, file)| file.as_str())
    };
    let path = if path.to_ascii_uppercase().starts_with("DD:") { mapped()? } else { path };

    let mut pairs: Vec<_> = query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| pair.split_once('=').unwrap_or((pair, "true")))
        .collect();
    pairs.push(("path", path));
    if pairs.iter().all(|(key, _)| !key.eq_ignore_ascii_case("decode")) {
        pairs.push(("decode", if script.record_size().is_some() { "records" } else { "journal" }));
    }
    let scalar = |text: &str| url.with(Yaml::Scalar(Ok(text.into())).into());
    Some(
        url.with(
            Yaml::Map(pairs.into_iter().map(|(key, value)| (scalar(key), scalar(value))).collect())
                .into(),
        ),
    )
}

fn client(reader: &mut Reader<'_>, script: &Script, overrides: &Overrides) -> Client {
    let file = reader.folder.join(CLIENT_FILE);
    let mut client =
        if file.exists() { client::from_file(reader, &file) } else { Client::default() };
    let mut named = script
        .target_urls()
        .map(|url| url.with(&url.value.brokers))
        .filter(|brokers| !brokers.value.is_empty());
    match (&overrides.brokers, named.next()) {
        (Some(brokers), _) => client.set_brokers(brokers),
        (None, Some(first)) => {
            client.set_brokers(std::slice::from_ref(first.value));
            if !first.value.split(',').all(client::is_broker) {
                reader.report(
                    first.error("this has no broker's address").fix("write kafka://host:port/…"),
                );
            }
            if let Some(other) = named.find(|other| !other.value.eq_ignore_ascii_case(first.value))
            {
                let message = "this names other brokers than the first target, \
                               and a transaction is on one cluster";
                reader.report(other.error(message).fix("name the same, or none"));
            }
        }
        (None, None) => {}
    }
    client
}
