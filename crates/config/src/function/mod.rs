//! User functions: what to run, and what to do when it fails.

mod environment;
pub mod retry;

use std::path::PathBuf;
use std::time::Duration;

use waybill_core::{Diagnostic, Located};
use waybill_function::{Launch, Role as FunctionRole, Settings};

use self::environment::{Variables, expand};
use crate::context::{Context, FunctionOverride, Overrides};
use crate::encoding;
use crate::key::{Defaulted, Key, Shape, ValueType, key, keys};
use crate::raw_graph::{Part, RawGraph, Role};
use crate::reader::{Reader, Section};
use crate::types::{FilePath, Forms, Integer, List, Object, OpenObject, STRING, TimeSpan};
use crate::yaml::{Node, Yaml};

/// The value of `function`.
pub const COMMAND_OR_SETTINGS: Forms = Forms(|| command_or(Object(&KEYS)));

keys! {
    pub KINDS: "Kinds of function", "user-functions.md";
    /// A program that speaks Numaflow's protocol: its settings, or only its command.
    FUNCTION: Key<Node> = key("function", &COMMAND_OR_SETTINGS);
    /// Numaflow's name for `function`. Keys that only Kubernetes uses are ignored.
    CONTAINER: Key<Node> = key("container", &Forms(|| command_or(OpenObject(&KEYS))));
}

keys! {
    pub SINK_KINDS: "Kinds of sink function", "user-functions.md";
    /// A program that speaks Numaflow's protocol: its settings, or only its command.
    SINK_FUNCTION: Key<Node> = key("function", &Forms(|| command_or(Object(&SINK_KEYS))));
    /// Numaflow's name for `function`. Keys that only Kubernetes uses are ignored.
    SINK_CONTAINER: Key<Node> = key("container", &Forms(|| command_or(OpenObject(&SINK_KEYS))));
}

keys! {
    SINK_KEYS: "Sink function", "user-functions.md", and KEYS, and encoding::KEYS;
}

keys! {
    KEYS: "Function", "user-functions.md", and environment::KEYS, and retry::KEYS;
    /// The program to run, in the folder of the pipeline file. Text that is no list goes to `sh
    /// -c`.
    COMMAND: Key<Vec<String>> = key("command", &List(&STRING));
    /// More arguments for the program.
    ARGS: Key<Vec<String>> = key("args", &List(&STRING));
    /// In place of `command`: the folder with the sockets of a function that something else runs.
    SIDECAR: Key<Located<PathBuf>> = key("sidecar", &FilePath);
    /// How long the function may be silent while it owes an answer, before it is restarted.
    /// `--function-timeout` overrides it.
    TIMEOUT: Defaulted<Duration> = key("timeout", &TimeSpan).default("60s");
    /// How many messages the function gets at once. With 1, calls are made in order. The default
    /// is 500, or `limits.readBatchSize`.
    BATCH_SIZE: Key<usize> = key("batch_size", &Integer(1..=1_000_000));
    /// A name that `--function` can refer to. No image is pulled.
    IMAGE: Key<String> = key("image", &STRING);
}

fn command_or(settings: impl ValueType) -> Vec<Shape> {
    vec![List(&STRING).shape(), settings.shape()]
}

pub fn read(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    has_fallback: bool,
) -> Option<Settings> {
    let node = match &*part.node.value {
        Yaml::Scalar(_) | Yaml::List(_) => {
            let key = part.node.with(Yaml::Scalar(Ok(COMMAND.name().into())).into());
            part.node.with(Yaml::Map(vec![(key, part.node.clone())]).into())
        }
        _ if part.role.is_sink() => reader.split(&part.node, &encoding::KEYS.names()).1,
        _ => part.node.clone(),
    };
    let span = &part.kind.span;
    let section = reader.section(span, &node, &KEYS.names());
    let environment = environment::read(reader, context, part, &section);
    let mut timeout = reader.value(&section, TIMEOUT);
    if timeout.is_zero() {
        timeout = reader.value(&Section::empty(span), TIMEOUT);
    }
    let batch_size = reader.get(&section, BATCH_SIZE);
    let strategy = part.retry.as_ref().or(section.get(retry::STRATEGY));
    let retry = retry::read(reader, span, strategy, has_fallback);
    Some(Settings {
        name: part.name.value.clone(),
        role: match part.role {
            Role::Source => FunctionRole::Source,
            Role::Transformer => FunctionRole::Transformer,
            Role::Step => FunctionRole::Map,
            Role::Sink => FunctionRole::Sink,
            Role::Fallback => FunctionRole::Fallback,
        },
        launch: launch(reader, context, part, &section, &environment)?,
        environment,
        timeout: context.overrides.function_timeout.unwrap_or(timeout),
        batch_size: batch_size.unwrap_or(part.limits.batch_size),
        read_timeout: part.limits.read_timeout,
        retry,
        has_fallback,
    })
}

/// Reports each `--function` flag that names no function of the pipeline.
pub fn report_unused_overrides(reader: &mut Reader<'_>, graph: &RawGraph, overrides: &Overrides) {
    if !graph.is_whole {
        return;
    }
    let functions = graph.parts.iter().filter(|part| part.is_function());
    let mut known: Vec<_> = functions.flat_map(override_names).collect();
    known.dedup();
    for FunctionOverride { name, .. } in &overrides.functions {
        if !known.contains(&name.as_str()) {
            let message =
                format!("--function names `{name}`, which is no function's vertex or image");
            reader.report(Diagnostic::error(message).suggest(name, &known));
        }
    }
}

/// The names by which `--function` can refer to a part, the most exact first.
fn override_names(part: &Part) -> Vec<&str> {
    let mut names = vec![&*part.name.value];
    if let Yaml::Map(pairs) = &*part.node.value
        && let Some((_, image)) = pairs.iter().find(|(key, _)| key.value.is_word(IMAGE.name()))
        && let Yaml::Scalar(Ok(image)) = &*image.value
    {
        let start = image.rfind('/').map_or(0, |slash| slash + 1);
        let end = image[start..].find([':', '@']).map_or(image.len(), |length| start + length);
        names.extend([image, &image[..end], &image[start..], &image[start..end]]);
    }
    names
}

fn launch(
    reader: &mut Reader<'_>,
    context: &Context<'_>,
    part: &Part,
    section: &Section,
    environment: &Variables,
) -> Option<Launch> {
    let [command, arguments] = [COMMAND, ARGS].map(|key| {
        let words = reader.get(section, key).unwrap_or_default();
        words.iter().map(|word| expand(word, environment)).collect::<Vec<_>>()
    });
    let in_shell = |script: &str, arguments: &[String]| {
        let script = if arguments.is_empty() { script.into() } else { format!(r#"{script} "$@""#) };
        [&["sh".into(), "-c".into(), script, part.name.value.clone()], arguments].concat()
    };
    let flags = &context.overrides.functions;
    let flag_for = |name| flags.iter().rfind(|flag| flag.name == name);
    if let Some(flag) = override_names(part).into_iter().find_map(flag_for) {
        // The flag replaces `command`, and so also the `args` that were written for that command.
        let arguments = if command.is_empty() { &arguments[..] } else { &[] };
        return Some(match flag.command.strip_prefix("sidecar:") {
            Some(folder) => Launch::Sidecar(folder.into()),
            None => {
                Launch::Command { line: in_shell(&flag.command, arguments), folder: PathBuf::new() }
            }
        });
    }
    if section.has(SIDECAR) {
        reader.refuse(section, &[COMMAND.name()], |_| {
            Diagnostic::error("a sidecar is started by something else")
                .fix("keep `command` or `sidecar`")
        });
        return reader.get(section, SIDECAR).map(|folder| Launch::Sidecar(folder.value));
    }
    let line = if section.get(COMMAND).is_some_and(|node| node.value.is_scalar()) {
        in_shell(command.first()?, &arguments)
    } else {
        [&command[..], &arguments].concat()
    };
    let purpose = context.overrides.purpose;
    let is_started = !(purpose.is_admin || purpose.dry_run && part.role.is_sink());
    if command.is_empty() && is_started {
        let name = override_names(part).pop()?;
        let span = section.get(IMAGE).map_or(&part.kind.span, |image| &image.span);
        let message =
            format!("function `{}` has no command, and waybill pulls no image", part.name.value);
        reader.report(Diagnostic::error(message).at(span).fix(format!(
            "pass --function {name}='COMMAND', or --function {name}=sidecar:DIR; or add `command`"
        )));
    }
    Some(Launch::Command { line, folder: reader.folder.clone() })
}
