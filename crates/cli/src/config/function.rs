//! User functions: what to run, and what to do when it fails.

use std::time::Duration;

use waybill_core::Diagnostic;
use waybill_function::{Launch, OnFailure, Retry, Role as Calling, Settings};

use super::raw_graph::{Part, RawGraph, Role};
use super::reader::{Reader, Section};
use super::yaml::{Node, Yaml};
use super::{Context, Form, Overrides, encoding, secrets};

pub const KEYS: [&str; 9] = [
    "command",
    "args",
    "env",
    "sidecar",
    "timeout",
    "batch_size",
    "retryStrategy",
    "image",
    "envFrom",
];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// A `--function` flag.
#[derive(Clone)]
pub struct Mapping {
    /// Of a vertex or an image.
    pub name: String,
    pub command: String,
}

/// The names that `--function` can give a part, the most exact first.
fn names(part: &Part) -> Vec<&str> {
    let mut names = vec![&*part.name.value];
    if let Yaml::Map(pairs) = &*part.node.value
        && let Some((_, image)) = pairs.iter().find(|(key, _)| key.value.is_word("image"))
        && let Yaml::Scalar(Ok(image)) = &*image.value
    {
        let start = image.rfind('/').map_or(0, |slash| slash + 1);
        let end = image[start..].find([':', '@']).map_or(image.len(), |length| start + length);
        names.extend([image, &image[..end], &image[start..], &image[start..end]]);
    }
    names
}

pub fn report_unused(reader: &mut Reader<'_>, graph: &RawGraph, overrides: &Overrides) {
    let mut known =
        Vec::from_iter(graph.parts.iter().filter(|part| part.is_function()).flat_map(names));
    known.dedup();
    for Mapping { name, .. } in overrides
        .functions
        .iter()
        .filter(|mapping| graph.is_whole && !known.contains(&&*mapping.name))
    {
        reader.diagnostics.push(
            Diagnostic::error(format!(
                "--function names `{name}`, which is no function's vertex or image"
            ))
            .suggest(name, &known),
        );
    }
}

pub fn read(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    has_fallback: bool,
) -> Option<Settings> {
    let node = match &*part.node.value {
        Yaml::Scalar(_) | Yaml::List(_) => part.node.with(
            Yaml::Map(vec![(
                part.node.with(Yaml::Scalar(Ok("command".into())).into()),
                part.node.clone(),
            )])
            .into(),
        ),
        _ if part.role.is_sink() => reader.split(&part.node, &encoding::KEYS).1,
        _ => part.node.clone(),
    };
    let section = reader.section(&part.kind.span, &node, &KEYS);
    let environment = environment(reader, context, part, &section);
    let timeout = reader.duration(section.get("timeout")).filter(|timeout| !timeout.is_zero());
    let batch_size = reader.number(section.get("batch_size"), 1..=1_000_000);
    let retry = retry(reader, part.retry.as_ref().or(section.get("retryStrategy")), has_fallback);
    Some(Settings {
        name: part.name.value.clone(),
        role: match part.role {
            Role::Source => Calling::Source,
            Role::Transformer => Calling::Transformer,
            Role::Step => Calling::Map,
            Role::Sink => Calling::Sink,
            Role::Fallback => Calling::Fallback,
        },
        launch: launch(reader, context, part, &section, &environment)?,
        environment,
        timeout: context.overrides.function_timeout.or(timeout).unwrap_or(DEFAULT_TIMEOUT),
        batch_size: batch_size.unwrap_or(part.limits.batch_size),
        read_timeout: part.limits.read_timeout,
        retry,
        has_fallback,
    })
}

fn launch(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    section: &Section,
    environment: &[(String, String)],
) -> Option<Launch> {
    let mut words = |key| {
        Vec::from_iter(
            section
                .get(key)
                .map(|node| reader.texts(node))
                .into_iter()
                .flatten()
                .map(|word| expand(&word.value, environment)),
        )
    };
    let (command, arguments) = (words("command"), words("args"));
    let in_shell = |script: &str, arguments: &[String]| {
        let script = if arguments.is_empty() { script.into() } else { format!(r#"{script} "$@""#) };
        [&["sh".into(), "-c".into(), script, part.name.value.clone()], arguments].concat()
    };
    let mappings = &context.overrides.functions;
    if let Some(mapping) = names(part)
        .into_iter()
        .find_map(|name| mappings.iter().rfind(|mapping| mapping.name == name))
    {
        // Arguments that go with a `command` go when it is replaced.
        let arguments = if command.is_empty() { &arguments[..] } else { &[] };
        return Some(match mapping.command.strip_prefix("sidecar:") {
            Some(folder) => Launch::Sidecar(folder.into()),
            None => Launch::Command {
                line: in_shell(&mapping.command, arguments),
                folder: Default::default(),
            },
        });
    }
    if let Some(node) = section.get("sidecar") {
        reader.refuse(section, &["command"], |_| {
            Diagnostic::error("a sidecar is started by something else")
                .fix("keep `command` or `sidecar`")
        });
        return reader.text(node).map(|folder| Launch::Sidecar(reader.folder.join(folder.value)));
    }
    let line = match section.get("command").map(|node| &*node.value) {
        Some(Yaml::Scalar(_)) => in_shell(command.first()?, &arguments),
        _ => [&command[..], &arguments].concat(),
    };
    let purpose = context.overrides.purpose;
    if command.is_empty() && !purpose.is_admin && !(purpose.dry_run && part.role.is_sink()) {
        let (name, span) =
            (names(part).pop()?, section.get("image").map_or(&part.kind.span, |image| &image.span));
        let error = Diagnostic::error(format!(
            "function `{}` has no command, and waybill pulls no image",
            part.name.value
        ));
        reader.diagnostics.push(error.at(span).fix(format!(
            "pass --function {name}='COMMAND', or --function {name}=sidecar:DIR; or add `command`"
        )));
    }
    Some(Launch::Command { line, folder: reader.folder.clone() })
}

fn environment(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    section: &Section,
) -> Vec<(String, String)> {
    let vertex_key = if context.form == Form::MonoVertex {
        "NUMAFLOW_MONO_VERTEX_NAME"
    } else {
        "NUMAFLOW_VERTEX_NAME"
    };
    let given = [
        ("NUMAFLOW_NAMESPACE", "default"),
        ("NUMAFLOW_PIPELINE_NAME", &context.name),
        (vertex_key, &part.vertex),
    ];
    let mut environment = Vec::from(given.map(|(name, value)| (name.to_owned(), value.to_owned())));
    for node in section.get("envFrom").map_or(&[][..], Reader::items) {
        let from = reader.section(&node.span, node, &["secretRef", "configMapRef", "prefix"]);
        let prefix = from
            .get("prefix")
            .and_then(|node| reader.text(node))
            .map(|text| text.value)
            .unwrap_or_default();
        let pairs = from
            .either(["secretRef", "configMapRef"])
            .and_then(|node| secrets::all(reader, node, context.overrides));
        environment.extend(
            pairs.into_iter().flatten().map(|(name, value)| (format!("{prefix}{name}"), value)),
        );
    }
    match section.get("env") {
        Some(node) if let Yaml::List(variables) = &*node.value => {
            for node in variables {
                let variable = variable(reader, node, context.overrides, &environment);
                environment.extend(variable);
            }
        }
        Some(node) => environment.extend(
            reader
                .entries(node)
                .into_iter()
                .filter_map(|(name, node)| Some((name.value, reader.text(&node)?.value))),
        ),
        None => {}
    }
    environment
}

/// One entry of a container's `env`.
fn variable(
    reader: &mut Reader<'_>,
    node: &Node,
    overrides: &Overrides,
    earlier: &[(String, String)],
) -> Option<(String, String)> {
    let section = reader.section(&node.span, node, &["name", "value", "valueFrom"]);
    let name = reader.required(&section, "name", "NAME").and_then(|node| reader.text(node))?.value;
    let Some(from) = section.get("valueFrom") else {
        return Some((
            name,
            section
                .get("value")
                .and_then(|node| reader.text(node))
                .map(|text| expand(&text.value, earlier))
                .unwrap_or_default(),
        ));
    };
    let (kind, node) = reader
        .variant(from, &["secretKeyRef", "configMapKeyRef", "fieldRef", "resourceFieldRef"])?;
    if !kind.value.ends_with("KeyRef") {
        reader.diagnostics.push(
            kind.warning(format!("`{name}` is not set, as there is no pod here")).fix("export it"),
        );
        return None;
    }
    Some((name, secrets::value(reader, &node, overrides)?.value))
}

/// Fills `$(NAME)` as Kubernetes does: one that is not known stays, and `$$(` is `$(`.
fn expand(text: &str, environment: &[(String, String)]) -> String {
    /// Each variable can hold earlier ones many times over.
    const MAX_BYTES: usize = 128 << 10;
    let mut pieces = text.split("$(");
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let known = piece.split_once(')').and_then(|(name, rest)| {
            Some((&environment.iter().rfind(|(known, _)| known == name)?.1, rest))
        });
        match known {
            _ if filled.ends_with('$') => filled.extend(["(", piece]),
            Some((value, rest)) if filled.len() < MAX_BYTES => filled.extend([value, rest]),
            _ => filled.extend(["$(", piece]),
        }
    }
    filled
}

pub fn retry(reader: &mut Reader<'_>, node: Option<&Node>, has_fallback: bool) -> Retry {
    let mut retry = Retry::default();
    let Some(node) = node else { return retry };
    let strategy = reader.section(&node.span, node, &["backoff", "onFailure"]);
    let choices =
        [("retry", OnFailure::Retry), ("fallback", OnFailure::Fallback), ("drop", OnFailure::Drop)];
    retry.on_failure =
        reader.choice(strategy.get("onFailure"), &choices).unwrap_or(retry.on_failure);
    if retry.on_failure == OnFailure::Fallback && !has_fallback {
        reader.refuse(&strategy, &["onFailure"], |_| {
            Diagnostic::error("`onFailure: fallback` needs a sink with a `fallback`")
                .fix("add one, or write `retry` or `drop`")
        });
    }
    let Some(node) = strategy.get("backoff") else { return retry };
    let backoff =
        reader.section(&node.span, node, &["interval", "steps", "factor", "cap", "jitter"]);
    Retry {
        interval: reader.duration(backoff.get("interval")).unwrap_or(retry.interval),
        steps: reader.number(backoff.get("steps"), 0..=u32::MAX),
        factor: reader.fraction(backoff.get("factor"), 1.0..=1000.0).unwrap_or(retry.factor),
        cap: reader.duration(backoff.get("cap")),
        jitter: reader.fraction(backoff.get("jitter"), 0.0..=1.0).unwrap_or(retry.jitter),
        ..retry
    }
}

#[test]
fn variables_are_filled_as_in_kubernetes() {
    let environment = [("A".into(), "1".into()), ("A".into(), "2".into())];
    assert_eq!(expand("$(A)x$(B)$$(A)$(", &environment), "2x$(B)$(A)$(");
}
