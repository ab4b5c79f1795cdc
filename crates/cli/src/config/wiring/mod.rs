//! From an outline to a pipeline: reading each part's settings, and deciding where row changes
//! become messages.
//!
//! That happens at the first part after the source, since a function sees only bytes and a script
//! only rows. The settings for it are those of the sink that the rows are bound for.

mod checks;

use waybill_core::Problem;
use waybill_engine::{Condition, OnRefusal, Target};
use waybill_format::{Layout, TopicRank};
use waybill_function::OnFailure;
use waybill_kafka::SinkSettings;
use waybill_script::Script;

use super::outline::{Outline, Role};
use super::reader::Reader;
use super::script::{self, Fed};
use super::sink::{self, Sink};
use super::{
    Context, Destination, Outlet, Pipeline, Source, Vertex, Work, Writing, function, source,
};

/// What was read of each part, by its index in the outline.
struct Parts<'a> {
    outline: &'a Outline,
    scripts: Vec<Option<Script>>,
    sources: Vec<Option<Source>>,
    functions: Vec<Option<waybill_function::Settings>>,
    sinks: Vec<Option<Sink>>,
    /// For a part at which row changes arrive, the sink whose settings they are written with.
    authors: Vec<Option<usize>>,
    drops: Vec<bool>,
}

pub fn wire(reader: &mut Reader<'_>, context: &Context<'_>, outline: &Outline) -> Option<Pipeline> {
    let mut parts = Parts::read(reader, context, outline);
    parts.check_sources(reader);
    parts.check_sinks(reader);
    let kafka = parts.one_producer(reader).filter(|_| !context.overrides.purpose.dry_run);
    (!reader.problems.iter().any(Problem::is_error)).then(|| parts.into_pipeline(kafka))
}

impl<'a> Parts<'a> {
    fn read(reader: &mut Reader<'_>, context: &Context<'_>, outline: &'a Outline) -> Self {
        let all = || outline.parts.iter().enumerate();
        let scripts = Vec::from_iter(all().map(|(_, part)| {
            part.is_script().then(|| script::read(reader, &part.node, context.overrides))?
        }));
        let sources = Vec::from_iter(all().map(|(index, part)| {
            let fed = script_after(outline, index)
                .map_or(Fed::None, |next| scripts[next].as_ref().map_or(Fed::Spoiled, Fed::Script));
            (part.role == Role::Source).then(|| source::read(reader, context, part, fed))?
        }));
        let authors = Vec::from_iter(all().map(|(index, part)| {
            let gives_rows = |feeder: usize| {
                sources[feeder].as_ref().is_some_and(|source| source.rows().is_some())
            };
            let sinks = outline
                .reach(&[index])
                .into_iter()
                .filter(|&other| outline.parts[other].role == Role::Sink);
            let author =
                sinks.min_by_key(|&sink| (outline.parts[sink].kind.value != "kafka", sink));
            author.filter(|_| part.is_script() || outline.feeders(index).any(gives_rows))
        }));
        let (mut functions, mut sinks, mut drops) = (Vec::new(), Vec::new(), Vec::new());
        for (index, part) in all() {
            let has_fallback = part.role == Role::Sink && outline.leaving(index).next().is_some();
            let scripted = Vec::from_iter(
                all().filter(|(other, part)| part.is_script() && authors[*other] == Some(index)),
            );
            let own_scripts =
                Vec::from_iter(scripted.iter().filter_map(|(other, _)| scripts[*other].as_ref()));
            let is_function = part.is_function() && part.role != Role::Source;
            functions.push(
                is_function.then(|| function::read(reader, context, part, has_fallback)).flatten(),
            );
            sinks.push(part.role.is_sink().then(|| {
                sink::read(reader, context, part, (!scripted.is_empty()).then_some(&own_scripts))
            }));
            drops.push(
                !is_function
                    && function::retry(reader, part.retry.as_ref(), has_fallback).on_failure
                        == OnFailure::Drop,
            );
        }
        Self { outline, scripts, sources, functions, sinks, authors, drops }
    }

    /// Its `partitions` are left to be filled in.
    fn one_producer(&mut self, reader: &mut Reader<'_>) -> Option<SinkSettings> {
        let mut all = self
            .sinks
            .iter()
            .zip(&self.outline.parts)
            .filter_map(|(sink, part)| Some((sink.as_ref()?.kafka.as_ref()?, part)));
        let (first, first_part) = all.next()?;
        let mut shared = first.clone();
        let has_rows = |(part, sink): &(usize, &Sink)| {
            self.authors.contains(&Some(*part)) && !sink.layout.is_scripted
        };
        let sinks =
            self.sinks.iter().enumerate().filter_map(|(part, sink)| Some((part, sink.as_ref()?)));
        shared.formats = sinks
            .filter(has_rows)
            .flat_map(|(_, sink)| &sink.kafka)
            .flat_map(|own| own.formats.clone())
            .collect();
        for (settings, part) in all {
            shared.max_transaction_timeout =
                shared.max_transaction_timeout.min(settings.max_transaction_timeout);
            if settings.client != first.client {
                let error = part.kind.error(format!("this sink reaches Kafka in another way than `{}`, and a pipeline has one transaction", first_part.name.value));
                reader.problems.push(error.fix("give both the same brokers and client settings; for another cluster, add a pipeline"));
            }
        }
        for (script, author) in self
            .scripts
            .iter()
            .zip(&self.authors)
            .filter_map(|(script, author)| script.as_ref().zip(*author))
        {
            sink::suit_script(&mut shared, script);
            self.sinks[author]
                .iter_mut()
                .flat_map(|sink| &mut sink.kafka)
                .for_each(|settings| sink::suit_script(settings, script));
        }
        Some(shared)
    }

    /// The sink that a script writes straight into, which saves a copy of every message.
    fn fused_sink(&self, script: usize) -> Option<usize> {
        let [edge] = Vec::from_iter(self.outline.leaving(script))[..] else { return None };
        let is_alone = self.outline.feeders(edge.to).count() == 1
            && self.outline.leaving(edge.to).next().is_none();
        (self.outline.parts[script].is_script()
            && edge.condition.takes_all()
            && is_alone
            && self.is_outlet(edge.to))
        .then_some(edge.to)
    }

    fn is_outlet(&self, part: usize) -> bool {
        self.sinks[part].as_ref().is_some_and(|sink| sink.destination.is_some())
    }

    fn is_vertex(&self, part: usize) -> bool {
        // A fallback is given the message that was refused, so that must exist apart from the row.
        let writes_ahead =
            self.authors[part].is_some() && self.outline.leaving(part).next().is_some();
        if self.is_outlet(part) { writes_ahead } else { self.fused_sink(part).is_none() }
    }

    fn outlet(&self, part: usize) -> Target {
        Target::Outlet((0..part).filter(|&other| self.is_outlet(other)).count())
    }

    fn target(&self, part: usize) -> Target {
        match self.is_vertex(part) {
            true => Target::Vertex((0..part).filter(|&other| self.is_vertex(other)).count()),
            false => self.outlet(self.fused_sink(part).unwrap_or(part)),
        }
    }

    /// How the rows that arrive at a part are written.
    fn row_writing(&mut self, part: usize) -> Option<Writing> {
        let author = self.sinks[self.authors[part]?].as_ref()?;
        let script = self.scripts[part].take().zip(self.outline.feeders(part).next());
        Some(Writing {
            layout: author.layout.clone(),
            script,
            takes_rows: true,
            is_for_kafka: author.kafka.is_some(),
        })
    }

    fn vertex(&mut self, part: usize) -> Vertex {
        let mut writing = self.row_writing(part);
        // Each sink numbers what reaches it.
        writing.iter_mut().for_each(|writing| writing.layout.transaction_headers = false);
        let (work, edges) = if self.is_outlet(part) {
            (Work::Nothing, vec![(Condition::default(), self.outlet(part))])
        } else {
            let work = self.sources[part]
                .take()
                .map(Work::Source)
                .or(self.functions[part].take().map(Work::Function));
            (
                work.unwrap_or(Work::Nothing),
                self.outline
                    .leaving(part)
                    .map(|edge| (edge.condition.clone(), self.target(edge.to)))
                    .collect(),
            )
        };
        let unreadable = script_after(self.outline, part).map(|script| self.target(script));
        Vertex {
            name: self.outline.parts[part].name.value.clone(),
            work,
            writing,
            edges,
            unreadable,
        }
    }

    fn sink_outlet(&mut self, part: usize) -> Option<Outlet> {
        let Sink { destination, layout, kafka, .. } = self.sinks[part].as_ref()?;
        let destination = (*destination)?;
        let mut passing = Writing {
            layout: layout.clone(),
            script: None,
            takes_rows: false,
            is_for_kafka: kafka.is_some(),
        };
        if passing.layout.passing.topic_rank == TopicRank::Lowest
            && !self.authors.contains(&Some(part))
        {
            passing.layout.passing.topic_rank = TopicRank::AboveTables;
        }
        let writer = self
            .outline
            .feeders(part)
            .find(|&feeder| self.fused_sink(feeder).is_some())
            .unwrap_or(part);
        let writing = if self.is_vertex(part) { None } else { self.row_writing(writer) };
        let on_refusal = match self.outline.leaving(part).next() {
            _ if self.drops[part] => OnRefusal::Drop,
            Some(edge) => OnRefusal::Fallback(self.target(edge.to)),
            None => OnRefusal::BadRecord,
        };
        Some(Outlet {
            name: self.outline.parts[part].vertex.clone(),
            destination,
            writing: writing.unwrap_or(passing),
            on_refusal,
        })
    }

    fn into_pipeline(mut self, mut kafka: Option<SinkSettings>) -> Pipeline {
        let Outline { name, policy, parts, .. } = self.outline;
        for (index, source) in self.sources.iter_mut().enumerate() {
            if let Some(Source::Database(database, _)) = source {
                database.set_exclusions(
                    self.sinks.iter().flatten().flat_map(|sink| sink.layout.exclusions()).collect(),
                );
            }
            if let Some(Source::Kafka { settings, .. }) = source {
                settings.sink = kafka.as_ref().map(|sink| sink.client.clone());
                let fed =
                    self.outline.leaving(index).filter_map(|edge| self.sinks[edge.to].as_ref());
                let fed = fed.filter(|sink| {
                    sink.kafka
                        .as_ref()
                        .is_some_and(|own| own.client.brokers() == settings.client.brokers())
                });
                settings.fed_topics = fed.filter_map(|sink| sink.layout.topic.clone()).collect();
            }
        }
        if let Some(kafka) = &mut kafka {
            let outlets = self.sinks.iter().flatten().filter(|sink| sink.destination.is_some());
            kafka.partitions =
                outlets.map(|sink| sink.kafka.as_ref().and_then(|own| own.partitions[0])).collect();
        }
        let vertices = Vec::from_iter((0..parts.len()).filter(|&part| self.is_vertex(part)));
        let vertices = vertices.into_iter().map(|part| self.vertex(part)).collect();
        let mut outlets =
            Vec::from_iter((0..parts.len()).filter_map(|part| self.sink_outlet(part)));
        if outlets.is_empty() {
            let writing = Writing {
                layout: Layout::new(name),
                script: None,
                takes_rows: false,
                is_for_kafka: false,
            };
            outlets.push(Outlet {
                name: "dead-letter".into(),
                destination: Destination::Log,
                writing,
                on_refusal: OnRefusal::BadRecord,
            });
        }
        Pipeline { name: name.clone(), policy: *policy, vertices, outlets, kafka }
    }
}

fn script_after(outline: &Outline, part: usize) -> Option<usize> {
    outline.leaving(part).map(|edge| edge.to).find(|&next| outline.parts[next].is_script())
}
