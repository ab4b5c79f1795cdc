//! The protocols of maps, in their three modes, and of transformers.

use numaflow::proto::map::map_client::MapClient;
use numaflow::proto::map::{self, MapRequest, MapResponse, TransmissionStatus, map_request};
use numaflow::proto::source_transformer::source_transform_client::SourceTransformClient;
use numaflow::proto::source_transformer::{
    self as transformer, SourceTransformRequest, SourceTransformResponse, source_transform_request,
};
use waybill_core::{Error, Result, Stop};

use crate::Settings;
use crate::connection::{Connection, MAX_MESSAGE_BYTES};
use crate::round::{Answer, Protocol, Round};
use crate::server_info::MapMode;
use crate::stream::{BidiStream, Wait};
use crate::view::{Reply, View};

/// The map protocol, with one stream for each of the function's processes.
pub struct Map {
    mode: MapMode,
    streams: Vec<BidiStream<MapRequest, MapResponse>>,
}

impl Map {
    pub fn start(settings: &Settings, stop: &Stop) -> Result<(Connection, Box<dyn Protocol>)> {
        let connection = Connection::start(settings, stop, async |channel| {
            Ok(MapClient::new(channel).is_ready(()).await?.get_ref().ready)
        })?;
        let streams = connection.channels.iter().map(|channel| {
            let mut client =
                MapClient::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
            BidiStream::open(
                MapRequest { handshake: Some(map::Handshake { sot: true }), ..Default::default() },
                async move |requests| client.map_fn(requests).await,
                |answer| answer.handshake.is_some_and(|handshake| handshake.sot),
                Wait { timeout: settings.timeout, stop },
            )
        });
        let map =
            Self { mode: connection.info.map_mode(), streams: streams.collect::<Result<_>>()? };
        Ok((connection, Box::new(map)))
    }
}

impl Protocol for Map {
    fn exchange(&mut self, round: &mut Round<'_>, wait: Wait<'_>) -> Result<()> {
        let mut pending = vec![0; self.streams.len()];
        for ((id, view), index) in round.requests().zip((0..self.streams.len()).cycle()) {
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
            pending[index] += 1;
        }
        for (stream, mut pending) in
            self.streams.iter_mut().zip(pending).filter(|(_, pending)| *pending > 0)
        {
            if self.mode == MapMode::Batch {
                stream.send(MapRequest {
                    status: Some(TransmissionStatus { eot: true }),
                    ..Default::default()
                });
            }
            while pending > 0 || self.mode == MapMode::Batch {
                let MapResponse { results, id, status, .. } = stream.next(wait)?;
                let is_end = status.is_some_and(|status| status.eot);
                if is_end && self.mode == MapMode::Batch {
                    if pending > 0 {
                        return Err(Error::retry(format!(
                            "it left {pending} message(s) of a batch unanswered"
                        )));
                    }
                    break;
                }
                let replies = results.into_iter().map(|result| Reply {
                    keys: result.keys,
                    value: result.value,
                    tags: result.tags,
                    event_time: None,
                    metadata: result.metadata,
                });
                round.add_replies(&id, replies)?;
                if is_end || self.mode != MapMode::Stream {
                    round.answer(&id, Answer::Success)?;
                    pending -= 1;
                }
            }
        }
        Ok(())
    }
}

/// The source transformer protocol, with one stream for each of the function's processes.
pub struct Transformer(Vec<BidiStream<SourceTransformRequest, SourceTransformResponse>>);

impl Transformer {
    pub fn start(settings: &Settings, stop: &Stop) -> Result<(Connection, Box<dyn Protocol>)> {
        let connection = Connection::start(settings, stop, async |channel| {
            Ok(SourceTransformClient::new(channel).is_ready(()).await?.get_ref().ready)
        })?;
        let streams = connection.channels.iter().map(|channel| {
            let mut client = SourceTransformClient::new(channel.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES);
            BidiStream::open(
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
        Ok((connection, Box::new(transformer)))
    }
}

impl Protocol for Transformer {
    fn exchange(&mut self, round: &mut Round<'_>, wait: Wait<'_>) -> Result<()> {
        let mut stream_indexes = Vec::new();
        for ((id, view), index) in round.requests().zip((0..self.0.len()).cycle()) {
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
            stream_indexes.push(index);
        }
        for index in stream_indexes {
            let SourceTransformResponse { results, id, .. } = self.0[index].next(wait)?;
            let replies = results.into_iter().map(|result| Reply {
                keys: result.keys,
                value: result.value,
                tags: result.tags,
                event_time: result.event_time,
                metadata: result.metadata,
            });
            round.add_replies(&id, replies)?;
            round.answer(&id, Answer::Success)?;
        }
        Ok(())
    }
}
