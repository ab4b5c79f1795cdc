//! The protocol of sinks.

use numaflow::proto::sink::sink_client::SinkClient;
use numaflow::proto::sink::{
    Handshake, SinkRequest, SinkResponse, Status, TransmissionStatus, sink_request,
};
use waybill_core::{Error, Result, Stop};

use crate::Settings;
use crate::connection::{Connection, MAX_MESSAGE_BYTES};
use crate::round::{Answer, Protocol, Round};
use crate::stream::{BidiStream, Wait};
use crate::view::View;

pub struct Sink(BidiStream<SinkRequest, SinkResponse>);

impl Sink {
    pub fn start(settings: &Settings, stop: &Stop) -> Result<(Connection, Box<dyn Protocol>)> {
        let connection = Connection::start(settings, stop, async |channel| {
            Ok(SinkClient::new(channel).is_ready(()).await?.get_ref().ready)
        })?;
        let mut client = SinkClient::new(connection.channels[0].clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        let stream = BidiStream::open(
            SinkRequest { handshake: Some(Handshake { sot: true }), ..Default::default() },
            async move |requests| client.sink_fn(requests).await,
            |answer| answer.handshake.is_some_and(|handshake| handshake.sot),
            Wait { timeout: settings.timeout, stop },
        )?;
        Ok((connection, Box::new(Self(stream))))
    }
}

impl Protocol for Sink {
    fn exchange(&mut self, round: &mut Round<'_>, wait: Wait<'_>) -> Result<()> {
        for (id, View { keys, value, event_time, watermark, headers, metadata }) in round.requests()
        {
            let request = Some(sink_request::Request {
                keys,
                value,
                event_time,
                watermark,
                id,
                headers,
                metadata,
            });
            self.0.send(SinkRequest { request, ..Default::default() });
        }
        self.0.send(SinkRequest {
            status: Some(TransmissionStatus { eot: true }),
            ..Default::default()
        });
        loop {
            let SinkResponse { results, status, .. } = self.0.next(wait)?;
            for result in results {
                let answer = match Status::try_from(result.status) {
                    Ok(Status::Success) => Answer::Success,
                    Ok(Status::Failure | Status::Nack) => Answer::Failed(result.err_msg),
                    Ok(Status::Fallback) => Answer::Fallback,
                    _ => {
                        return Err(Error::stop(
                            "it answered `serve` or `on_success`, which waybill does not run",
                        )
                        .fix("answer with success, failure or fallback"));
                    }
                };
                round.answer(&result.id, answer)?;
            }
            if status.is_some_and(|status| status.eot) {
                return Ok(());
            }
        }
    }
}
