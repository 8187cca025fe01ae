//! The real models: one streamed HTTP request a call.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Poll, ready},
    time::Duration,
};

use everturn_contracts::model::{ModelName, Provider};
use futures::StreamExt;
use genai::chat::{ChatStream, CollectorSink, RawFrameData};
use tokio::time::{Sleep, sleep};
use tracing::{Dispatch, dispatcher};

use super::{
    Completion, ModelError, Models, Prompt, ProviderSettings,
    decode::{Decoder, OnText},
    demo, encode,
    failure::Failure,
    route::Route,
};

/// How long the end of a body may trail the reply's last event.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Providers {
    client: genai::Client,
    openai: Route,
    anthropic: Route,
    gemini: Route,
}

impl Providers {
    /// Fails on a malformed URL or key. A missing key only fails the calls that need it.
    pub fn new(settings: &ProviderSettings) -> anyhow::Result<Self> {
        let http = everturn_http::client_builder()
            // reqwest would pass `x-api-key` on to another host.
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .tcp_nodelay(true)
            // A compressing proxy holds deltas back.
            .no_gzip()
            .build()?;
        Ok(Self {
            client: genai::Client::builder().with_reqwest(http).build()?,
            openai: Route::new(Provider::OpenAi, settings)?,
            anthropic: Route::new(Provider::Anthropic, settings)?,
            gemini: Route::new(Provider::Gemini, settings)?,
        })
    }

    async fn request(
        &self,
        route: &Route,
        model: &str,
        prompt: &Prompt,
        on_text: &mut OnText<'_>,
    ) -> Result<Completion, Failure> {
        let target = encode::target(route, model)?;
        let frames = Arc::new(CollectorSink::new());
        let options = encode::options(route, model, prompt).with_raw_frame_sink_arc(frames.clone());
        let started = self.client.exec_chat_stream(target, encode::request(prompt), Some(&options));
        let mut stream = started.await.map_err(|error| Failure::Unsendable(error.to_string()))?.stream;

        let mut decoder = Decoder::new(route.provider);
        let stopped = pump(&mut stream, &frames, &mut decoder, prompt.stall_timeout, on_text).await;
        if decoder.is_over() {
            // genai reads no further than the last event. While the body is held, hyper reads its
            // end and returns the connection to the pool; dropping it now would close it.
            tokio::spawn(async move {
                sleep(DRAIN_TIMEOUT).await;
                drop(stream);
            });
        }
        decoder.end(stopped)
    }
}

/// Drives the stream and decodes the frames that it leaves in the sink, until either stops.
async fn pump(
    stream: &mut ChatStream,
    frames: &CollectorSink,
    decoder: &mut Decoder,
    stall_timeout: Duration,
    on_text: &mut OnText<'_>,
) -> Result<(), Failure> {
    // Before the first text a keep-alive may be the only sign of a model that thinks. After it, it is none.
    let mut stall: Option<Pin<Box<Sleep>>> = None;
    poll_fn(|context| {
        loop {
            // genai logs error bodies whole, and a server may echo the key in one.
            let polled = dispatcher::with_default(&Dispatch::none(), || stream.poll_next_unpin(context));
            for frame in frames.take() {
                let is_progress = matches!(&frame.data, RawFrameData::Json(data) if data["type"] != "ping");
                let mut has_text = stall.is_some();
                decoder.read(frame, &mut |text| {
                    has_text = true;
                    on_text(text);
                })?;
                if is_progress && (has_text || decoder.has_finished()) {
                    stall = Some(Box::pin(sleep(if decoder.has_finished() {
                        DRAIN_TIMEOUT
                    } else {
                        stall_timeout
                    })));
                }
                if decoder.is_over() {
                    return Poll::Ready(Ok(()));
                }
            }
            if polled.is_pending()
                && stall.as_mut().is_some_and(|stall| stall.as_mut().poll(context).is_ready())
            {
                return Poll::Ready(Err(Failure::Stalled(stall_timeout)));
            }
            match ready!(polled) {
                None => return Poll::Ready(Ok(())),
                Some(Err(genai::Error::WebStream { error, .. })) => {
                    return Poll::Ready(Err(Failure::from_transport(&*error, stall_timeout)));
                }
                // genai's reading of a frame that the decoder has judged already.
                Some(_) => {}
            }
        }
    })
    .await
}

#[async_trait::async_trait]
impl Models for Providers {
    async fn read_back(
        &self,
        _: &ModelName,
        _: &str,
        _: &str,
    ) -> Result<Option<Result<String, String>>, ModelError> {
        Ok(None)
    }

    async fn stream(
        &self,
        prompt: &Prompt,
        listener: &mut dyn super::Listener,
    ) -> Result<Completion, ModelError> {
        let on_text = &mut |text: &str| listener.text(text);
        let ModelName::Hosted { provider, name } = &prompt.model else {
            return Ok(demo::stream(prompt, on_text).await);
        };
        let route = match provider {
            Provider::OpenAi | Provider::OpenAiResponses => &self.openai,
            Provider::Anthropic => &self.anthropic,
            Provider::Gemini => &self.gemini,
        };
        self.request(route, name, prompt, on_text).await.map_err(|failure| failure.into_error(route))
    }
}
