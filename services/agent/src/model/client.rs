//! Calls a real model with one streamed HTTP request, and sends it again in another form if the provider
//! refuses the first.

use std::{sync::Arc, time::Duration};

use everturn_contracts::model::Api;
use everturn_http::{
    Body, Collected, Connections, Limits, Method, Network, Response, SendError, StatusCode, Url,
};
use everturn_sdk::limits::OUTPUT_BYTES;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    Completion, Listener, ModelError, Models, Prompt, anthropic, chat, demo,
    draft::{Decode, PartialReply},
    events::Events,
    failure::{self, RequestError},
    functions, gemini,
    request::{Encoded, Request},
    responses,
    workarounds::{Refusal, Workaround},
};
use crate::provider::Endpoint;

/// How long the end of a body may trail the reply's last event.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// A model call is harmless to repeat, so connections are kept for long, which saves a handshake on most turns.
const CONNECTIONS: Connections =
    Connections { connect_time: Duration::from_secs(15), idle_time: Duration::from_secs(90) };
const READ_BACK_TIMEOUT: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const ERROR_BODY_BYTES: usize = 64 * 1024;
/// How many other forms of one request are tried.
const MAX_WORKAROUNDS: usize = 8;

pub struct Client(everturn_http::Client);

/// Returns the body that a prompt is first sent with.
pub fn body(endpoint: &Endpoint, prompt: &Prompt) -> Result<Value, ModelError> {
    let mut body =
        Request::new(endpoint, prompt).encode().map_err(|failure| failure.into_error(endpoint))?.body;
    endpoint.complete_body(&mut body);
    Ok(body)
}

impl Client {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self(everturn_http::Client::new(Arc::new(Network::with(CONNECTIONS)?))))
    }

    /// Tries the address and the key without spending tokens. Returns false if the server lists no models.
    pub async fn probe(&self, endpoint: &Endpoint) -> Result<bool, ModelError> {
        match self.send(endpoint, endpoint.url_of(["models"]), None, PROBE_TIMEOUT).await {
            Ok(_) => Ok(true),
            Err(RequestError::Status {
                status: StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED,
                ..
            }) => Ok(false),
            Err(failure) => Err(failure.into_error(endpoint)),
        }
    }

    /// Asks until the provider accepts a form of the request, or its refusal suggests no other.
    async fn ask(
        &self,
        endpoint: &Endpoint,
        prompt: &Prompt,
        listener: &mut dyn Listener,
    ) -> Result<Completion, RequestError> {
        let (mut request, mut tried) = (Request::new(endpoint, prompt), Vec::<Workaround>::new());
        let mut last_refusal = None;
        loop {
            let failure = match self.ask_once(endpoint, &request, &tried, listener).await {
                Err(failure) if tried.len() < MAX_WORKAROUNDS => failure,
                ended => return ended,
            };
            let Some((status, text)) = failure.refusal() else { return Err(failure) };
            if last_refusal.as_ref() == Some(&text)
                && let Some(useless) = tried.last_mut()
            {
                useless.is_permanent = false;
            }
            let sent = request.encode()?.body;
            let limit = [
                "/max_tokens",
                "/max_completion_tokens",
                "/max_output_tokens",
                "/generationConfig/maxOutputTokens",
            ]
            .iter()
            .find_map(|field| u32::try_from(sent.pointer(field)?.as_u64()?).ok());
            let refusal = Refusal {
                request: &request,
                declared_api: endpoint.api,
                status,
                text: &text,
                is_overflow: failure.is_overflow(),
                limit,
            };
            let changed = |workaround: Workaround| {
                let mut changed = request.clone();
                workaround.change.apply_to(&mut changed);
                let is_new = !tried.iter().any(|old| old.change.rules_out(&workaround.change));
                (is_new && changed.encode().is_ok_and(|encoded| encoded.body != sent))
                    .then_some((changed, workaround))
            };
            let Some((changed, workaround)) = refusal.workarounds().into_iter().find_map(changed) else {
                return Err(failure);
            };
            (request, last_refusal) = (changed, Some(text));
            tried.push(workaround);
        }
    }

    async fn ask_once(
        &self,
        endpoint: &Endpoint,
        request: &Request<'_>,
        tried: &[Workaround],
        listener: &mut dyn Listener,
    ) -> Result<Completion, RequestError> {
        let (prompt, Encoded { mut body, prefix, deferred }) = (request.prompt, request.encode()?);
        endpoint.complete_body(&mut body);
        let mut draft = PartialReply::new(prompt, &deferred);
        let mut decoder: Box<dyn Decode> = match request.api {
            Api::OpenAi => Box::new(chat::Decoder::new(&prompt.functions)),
            Api::OpenAiResponses => Box::new(responses::Decoder::new(body["background"] == true)),
            Api::Anthropic => Box::<anthropic::Decoder>::default(),
            Api::Gemini => Box::<gemini::Decoder>::default(),
        };
        let url = endpoint.url(request.api, request.model);
        let mut events = Events::new(self.send(endpoint, url, Some(body), prompt.stall_timeout).await?);

        let stopped =
            read_events(&mut events, &mut *decoder, &mut draft, prompt.stall_timeout, listener).await;
        if draft.is_over {
            tokio::spawn(events.drain(DRAIN_TIMEOUT));
        } else {
            drop(events);
        }
        let stopped = match stopped {
            // Some servers refuse a request in the first event of a stream.
            Err(RequestError::ErrorEvent(event)) if !draft.has_begun() => {
                return Err(RequestError::RefusedInStream(event));
            }
            stopped => stopped,
        };
        let native = decoder.end(&mut draft);
        draft.end_text();
        draft.notify(listener).await;
        functions::restore_names(&mut draft.calls, &prompt.functions, request.api);
        let completion = draft.complete(native, stopped)?;
        for Workaround { change, .. } in tried.iter().filter(|workaround| workaround.is_permanent) {
            if endpoint.workarounds.remember(request, change) {
                tracing::warn!(model = %prompt.model, ?change, "a model refused a request, and is asked in another way from now on");
            }
        }
        Ok(Completion { provenance: Some(request.provenance(prefix)), ..completion })
    }

    async fn stored_result(
        &self,
        endpoint: &Endpoint,
        response: &str,
        id: &str,
    ) -> Result<Option<Result<String, String>>, RequestError> {
        let mut url = endpoint.url_of(["responses", response]);
        for results in ["web_search_call.action.sources", "code_interpreter_call.outputs"] {
            url.query_pairs_mut().append_pair("include[]", results);
        }
        let response = match self.send(endpoint, url, None, READ_BACK_TIMEOUT).await {
            Err(RequestError::Status { status: StatusCode::NOT_FOUND, .. }) => return Ok(None),
            sent => sent?,
        };
        let limits = Limits { time: READ_BACK_TIMEOUT, body_bytes: 4 * OUTPUT_BYTES };
        let Collected { bytes, error } = response.body.collect(limits).await;
        match (serde_json::from_slice(&bytes), error) {
            (Ok(stored), _) => responses::read_back(&stored, id),
            (Err(error), None) => Err(RequestError::Garbled(error.to_string())),
            (Err(_), Some(SendError::TooLarge(_))) => Err(RequestError::TooLong),
            (Err(_), Some(_)) => Err(RequestError::Unfinished),
        }
    }

    /// Sends a POST if there is a body, and otherwise a GET. Any status but a success is an error.
    async fn send(
        &self,
        endpoint: &Endpoint,
        url: Url,
        body: Option<Value>,
        time: Duration,
    ) -> Result<Response<Body>, RequestError> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        endpoint.check_egress(method.as_str(), &url).map_err(RequestError::Unsent)?;
        let mut request = everturn_http::Request::new(method, url);
        request.reach = endpoint.reach;
        request.check_reach()?;
        request.headers = endpoint.headers().map_err(RequestError::Unsent)?;
        if let Some(body) = body {
            request = request.json(&body);
        }
        endpoint.sign(&mut request).await.map_err(RequestError::Unsent)?;
        let response = self.0.open(request, time).await?;
        if response.status.is_success() {
            return Ok(response);
        }
        let (status, retry_after) = (response.status, failure::retry_after(&response));
        let Collected { bytes, error } =
            response.body.collect(Limits { time, body_bytes: ERROR_BODY_BYTES }).await;
        let mut body = String::from_utf8_lossy(&bytes).into_owned();
        if error.is_some() {
            // If the cut fell inside a key, its beginning would not be recognised, and so would not be hidden.
            body.truncate(body.floor_char_boundary(body.len().saturating_sub(endpoint.longest_secret())));
        }
        Err(RequestError::Status { status, retry_after, body })
    }
}

/// Decodes events until the reply is over or the stream stops.
async fn read_events(
    events: &mut Events,
    decoder: &mut dyn Decode,
    draft: &mut PartialReply,
    stall_timeout: Duration,
    listener: &mut dyn Listener,
) -> Result<(), RequestError> {
    while !draft.is_over {
        // A keep-alive may be the only sign of a model that thinks, searches or holds an argument back.
        // In the middle of a text it is no sign of progress.
        let time_limit = if draft.has_reason() {
            DRAIN_TIMEOUT
        } else if draft.is_in_text {
            stall_timeout
        } else {
            Duration::MAX
        };
        let progress = async {
            while let Some(event) = events.next(stall_timeout).await? {
                if draft.read(&event, decoder)? {
                    return Ok::<_, RequestError>(true);
                }
            }
            Ok(false)
        };
        if !timeout(time_limit, progress).await.map_err(|_| RequestError::Stalled(stall_timeout))?? {
            break;
        }
        draft.notify(listener).await;
    }
    Ok(())
}

#[async_trait::async_trait]
impl Models for Client {
    async fn stream(
        &self,
        endpoint: Option<&Endpoint>,
        prompt: &Prompt,
        listener: &mut dyn Listener,
    ) -> Result<Completion, ModelError> {
        let Some(endpoint) = endpoint else { return Ok(demo::stream(prompt, listener).await) };
        let asked = self.ask(endpoint, prompt, listener).await;
        if let Err(RequestError::Status { status, .. }) = &asked {
            listener.refused(status.as_u16());
        }
        asked.map_err(|failure| failure.into_error(endpoint))
    }

    async fn read_back(
        &self,
        endpoint: &Endpoint,
        response: &str,
        id: &str,
    ) -> Result<Option<Result<String, String>>, ModelError> {
        self.stored_result(endpoint, response, id).await.map_err(|failure| failure.into_error(endpoint))
    }
}
