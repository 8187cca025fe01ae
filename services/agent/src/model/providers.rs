//! The real models: one streamed HTTP request a call.

use std::time::Duration;

use everturn_base::limits::OUTPUT_BYTES;
use everturn_contracts::model::{ModelName, Provider};
use reqwest::{RequestBuilder, Response, StatusCode};
use serde_json::Value;
use tokio::time::timeout;

use super::{
    Completion, Listener, ModelError, Models, Prompt, ProviderSettings, anthropic, chat, demo,
    draft::{Decode, Draft},
    failure::Failure,
    functions, gemini, responses,
    route::Route,
    sse::{self, Events},
};

/// How long the end of a body may trail the reply's last event.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const READ_BACK_TIMEOUT: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const ERROR_BODY_BYTES: usize = 64 * 1024;

pub struct Providers {
    client: reqwest::Client,
    chat: Route,
    responses: Route,
    anthropic: Route,
    gemini: Route,
}

impl Providers {
    /// Fails on a malformed URL or key. A missing key only fails the calls that need it.
    pub fn new(settings: &ProviderSettings) -> anyhow::Result<Self> {
        let client = everturn_http::client_builder()
            // reqwest would pass `x-api-key` on to another host.
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .tcp_nodelay(true)
            // A compressing proxy holds deltas back.
            .no_gzip()
            .build()?;
        Ok(Self {
            client,
            chat: Route::new(Provider::OpenAi, settings)?,
            responses: Route::new(Provider::OpenAiResponses, settings)?,
            anthropic: Route::new(Provider::Anthropic, settings)?,
            gemini: Route::new(Provider::Gemini, settings)?,
        })
    }

    fn route(&self, provider: Provider) -> &Route {
        match provider {
            Provider::OpenAi => &self.chat,
            Provider::OpenAiResponses => &self.responses,
            Provider::Anthropic => &self.anthropic,
            Provider::Gemini => &self.gemini,
        }
    }

    /// Tries the address and the key without spending tokens. False if the server lists no models.
    pub async fn probe(&self, provider: Provider) -> Result<bool, ModelError> {
        let route = self.route(provider);
        match send(self.client.get(route.models_url()), route, PROBE_TIMEOUT).await {
            Ok(_) => Ok(true),
            Err(Failure::Status {
                status: StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED, ..
            }) => Ok(false),
            Err(failure) => Err(failure.into_error(route)),
        }
    }

    /// What [`Models::stream`] sends. The demo model is sent nothing, and shows as Chat Completions.
    pub fn body(&self, prompt: &Prompt) -> Result<Value, ModelError> {
        let (route, model) = match &prompt.model {
            ModelName::Hosted { provider, name } => (self.route(*provider), name.as_str()),
            ModelName::Demo => (&self.chat, "demo"),
        };
        body(route, model, prompt).map_err(|failure| failure.into_error(route))
    }

    async fn ask(
        &self,
        route: &Route,
        model: &str,
        prompt: &Prompt,
        listener: &mut dyn Listener,
    ) -> Result<Completion, Failure> {
        let body = body(route, model, prompt)?;
        let mut decoder: Box<dyn Decode> = match route.provider {
            Provider::OpenAi => Box::new(chat::Decoder::new(&prompt.functions)),
            Provider::OpenAiResponses => Box::new(responses::Decoder::new(body["background"] == true)),
            Provider::Anthropic => Box::<anthropic::Decoder>::default(),
            Provider::Gemini => Box::<gemini::Decoder>::default(),
        };
        let request = self.client.post(route.url(model)).json(&body);
        drop(body);
        let mut events = Events::new(send(request, route, prompt.stall_timeout).await?);

        let mut draft = Draft::default();
        let stopped = pump(&mut events, &mut *decoder, &mut draft, prompt.stall_timeout, listener).await;
        if draft.is_over {
            tokio::spawn(timeout(DRAIN_TIMEOUT, events.drain()));
        } else {
            drop(events);
        }
        let native = decoder.end(&mut draft);
        draft.tell(listener).await;
        functions::restore_names(&mut draft.calls, &prompt.functions, route.provider);
        draft.complete(native, stopped)
    }

    async fn stored_result(
        &self,
        response: &str,
        id: &str,
    ) -> Result<Option<Result<String, String>>, Failure> {
        let request = self.client.get(self.responses.stored_url(response));
        let response = match send(request, &self.responses, READ_BACK_TIMEOUT).await {
            Err(Failure::Status { status: StatusCode::NOT_FOUND, .. }) => return Ok(None),
            sent => sent?,
        };
        let (body, is_whole) = sse::body(response, 4 * OUTPUT_BYTES, READ_BACK_TIMEOUT).await;
        match serde_json::from_slice(&body) {
            Ok(stored) => responses::read_back(&stored, id),
            Err(_) if body.len() == 4 * OUTPUT_BYTES => Err(Failure::TooLong),
            Err(error) if is_whole => Err(Failure::Garbled(error.to_string())),
            Err(_) => Err(Failure::Unfinished),
        }
    }
}

fn body(route: &Route, model: &str, prompt: &Prompt) -> Result<Value, Failure> {
    Ok(match route.provider {
        Provider::OpenAi => chat::body(prompt, model, route.is_vendor)?,
        Provider::OpenAiResponses => responses::body(prompt, model),
        Provider::Anthropic => anthropic::body(prompt, model),
        Provider::Gemini => gemini::body(prompt, model),
    })
}

async fn send(mut request: RequestBuilder, route: &Route, patience: Duration) -> Result<Response, Failure> {
    for (name, value) in route.headers()? {
        request = request.header(name, value);
    }
    let response = timeout(patience, request.send()).await.map_err(|_| Failure::Stalled(patience))??;
    if response.status().is_success() {
        return Ok(response);
    }
    let (status, headers) = (response.status(), response.headers().clone());
    let (body, is_whole) = sse::body(response, ERROR_BODY_BYTES, patience).await;
    let mut body = String::from_utf8_lossy(&body).into_owned();
    if !is_whole {
        // The start of a key that the cut fell in could not be recognised, and so not hidden.
        let key_bytes = route.key.as_ref().map_or(0, String::len);
        body.truncate(body.floor_char_boundary(body.len().saturating_sub(key_bytes)));
    }
    Err(Failure::from_status(status, &headers, body))
}

/// Decodes events until the reply is over or the stream stops.
async fn pump(
    events: &mut Events,
    decoder: &mut dyn Decode,
    draft: &mut Draft,
    stall_timeout: Duration,
    listener: &mut dyn Listener,
) -> Result<(), Failure> {
    while !draft.is_over {
        // Before the first text a keep-alive may be the only sign of a model that thinks or searches.
        let patience = match draft.finish {
            Some(_) => DRAIN_TIMEOUT,
            None if draft.has_text && !draft.awaits_hosted() => stall_timeout,
            None => Duration::MAX,
        };
        let progress = async {
            while let Some(event) = events.next(stall_timeout).await? {
                if draft.read(&event, decoder)? {
                    return Ok::<_, Failure>(true);
                }
            }
            Ok(false)
        };
        if !timeout(patience, progress).await.map_err(|_| Failure::Stalled(stall_timeout))?? {
            break;
        }
        draft.tell(listener).await;
    }
    Ok(())
}

#[async_trait::async_trait]
impl Models for Providers {
    async fn stream(&self, prompt: &Prompt, listener: &mut dyn Listener) -> Result<Completion, ModelError> {
        let ModelName::Hosted { provider, name } = &prompt.model else {
            return Ok(demo::stream(prompt, listener).await);
        };
        let route = self.route(*provider);
        self.ask(route, name, prompt, listener).await.map_err(|failure| failure.into_error(route))
    }

    async fn read_back(
        &self,
        model: &ModelName,
        response: &str,
        id: &str,
    ) -> Result<Option<Result<String, String>>, ModelError> {
        let ModelName::Hosted { provider: Provider::OpenAiResponses, .. } = model else { return Ok(None) };
        self.stored_result(response, id).await.map_err(|failure| failure.into_error(&self.responses))
    }
}
