//! The protocols of maps, in their three modes, and of transformers.

use numaflow::proto::map::map_client::MapClient;
use numaflow::proto::map::{self, MapRequest, MapResponse, TransmissionStatus, map_request};
use numaflow::proto::source_transformer::source_transform_client::SourceTransformClient;
use numaflow::proto::source_transformer::{
    self as transformer, SourceTransformRequest, SourceTransformResponse, source_transform_request,
};
use waybill_core::{Error, Result, Stop};

use crate::Settings;
use crate::link::{Link, MAX_MESSAGE};
use crate::server_info::MapMode;
use crate::step::{Answer, Conversation, Round};
use crate::stream::{Duplex, Wait};
use crate::view::{Reply, View};

pub struct Map {
    mode: MapMode,
    streams: Vec<Duplex<MapRequest, MapResponse>>,
}

impl Map {
    pub fn start(settings: &Settings, stop: &Stop) -> Result<(Link, Box<dyn Conversation>)> {
        let link = Link::start(settings, stop, async |channel| {
            Ok(MapClient::new(channel).is_ready(()).await?.get_ref().ready)
        })?;
        let streams = link.channels.iter().map(|channel| {
            let mut client = MapClient::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE);
            Duplex::open(
                MapRequest { handshake: Some(map::Handshake { sot: true }), ..Default::default() },
                async move |requests| client.map_fn(requests).await,
                |answer| answer.handshake.is_some_and(|handshake| handshake.sot),
                Wait { timeout: settings.timeout, stop },
            )
        });
        let map = Self { mode: link.info.map_mode(), streams: streams.collect::<Result<_>>()? };
        Ok((link, Box::new(map)))
    }
}

impl Conversation for Map {
    fn ask(&mut self, round: &mut Round<'_>, wait: Wait<'_>) -> Result<()> {
        let mut owed = vec![0; self.streams.len()];
        for ((id, view), index) in round.questions().zip((0..self.streams.len()).cycle()) {
            let View { keys, value, event_time, watermark, headers, metadata } = view;
            let request = Some(map_request::Request {
                keys,
                value,
                event_time,
                watermark,
                headers,
                metadata,
            });
            self.streams[index].send(MapRequest { request, id, ..Default::default() });
            owed[index] += 1;
        }
        for (stream, mut owed) in self.streams.iter_mut().zip(owed).filter(|(_, owed)| *owed > 0) {
            if self.mode == MapMode::Batch {
                stream.send(MapRequest {
                    status: Some(TransmissionStatus { eot: true }),
                    ..Default::default()
                });
            }
            while owed > 0 || self.mode == MapMode::Batch {
                let MapResponse { results, id, status, .. } = stream.next(wait)?;
                let is_end = status.is_some_and(|status| status.eot);
                if is_end && self.mode == MapMode::Batch {
                    if owed > 0 {
                        return Err(Error::retry(format!(
                            "it left {owed} message(s) of a batch unanswered"
                        )));
                    }
                    break;
                }
                let replies = results.into_iter().map(|it| Reply {
                    keys: it.keys,
                    value: it.value,
                    tags: it.tags,
                    event_time: None,
                    metadata: it.metadata,
                });
                round.gather(&id, replies)?;
                if is_end || self.mode != MapMode::Stream {
                    round.answer(&id, Answer::Gathered)?;
                    owed -= 1;
                }
            }
        }
        Ok(())
    }
}

pub struct Transformer(Vec<Duplex<SourceTransformRequest, SourceTransformResponse>>);

impl Transformer {
    pub fn start(settings: &Settings, stop: &Stop) -> Result<(Link, Box<dyn Conversation>)> {
        let link = Link::start(settings, stop, async |channel| {
            Ok(SourceTransformClient::new(channel).is_ready(()).await?.get_ref().ready)
        })?;
        let streams = link.channels.iter().map(|channel| {
            let mut client =
                SourceTransformClient::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE);
            Duplex::open(
                SourceTransformRequest {
                    request: None,
                    handshake: Some(transformer::Handshake { sot: true }),
                },
                async move |requests| client.source_transform_fn(requests).await,
                |answer| answer.handshake.is_some_and(|handshake| handshake.sot),
                Wait { timeout: settings.timeout, stop },
            )
        });
        let transformer = Self(streams.collect::<Result<_>>()?);
        Ok((link, Box::new(transformer)))
    }
}

impl Conversation for Transformer {
    fn ask(&mut self, round: &mut Round<'_>, wait: Wait<'_>) -> Result<()> {
        let mut asked = Vec::new();
        for ((id, view), index) in round.questions().zip((0..self.0.len()).cycle()) {
            let View { keys, value, event_time, watermark, headers, metadata } = view;
            let request = Some(source_transform_request::Request {
                keys,
                value,
                event_time,
                watermark,
                headers,
                id,
                metadata,
            });
            self.0[index].send(SourceTransformRequest { request, handshake: None });
            asked.push(index);
        }
        for index in asked {
            let SourceTransformResponse { results, id, .. } = self.0[index].next(wait)?;
            let replies = results.into_iter().map(|it| Reply {
                keys: it.keys,
                value: it.value,
                tags: it.tags,
                event_time: it.event_time,
                metadata: it.metadata,
            });
            round.gather(&id, replies)?;
            round.answer(&id, Answer::Gathered)?;
        }
        Ok(())
    }
}
