//! rmcp's two transports, wrapped so that a call's arguments go out exactly as they were written.
//!
//! rmcp holds arguments as parsed JSON, which rounds a long integer and respells `1.10`. A request that
//! would change in that way carries [`ExactArguments`], and is written here. So is one whose answer may be large, since
//! rmcp would read that without waiting for memory.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use everturn_http::{Body, Collected, Limits, Response, SendError, sse};
use everturn_sdk::{Payload, text};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{
    Client, StatusCode,
    header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER},
};
use rmcp::{
    RoleClient,
    model::{ClientJsonRpcMessage, ClientRequest, GetExtensions, JsonRpcMessage, ServerJsonRpcMessage},
    transport::{
        Transport,
        async_rw::AsyncRwTransport,
        streamable_http_client::{
            HttpStatusError, SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
            StreamableHttpResponseLimits,
        },
    },
};
use sse_stream::Sse;
use tokio::{
    io::{AsyncWriteExt, Sink},
    process::{ChildStdin, ChildStdout},
    sync::Mutex,
};

use super::connect::MESSAGE_BYTES;
use crate::room::{LONGEST_WAIT, Pauses, Room};

/// An answer is in memory as its bytes, as rmcp's types, as a tree of JSON and as the result.
pub(super) const ANSWER_COPIES: u64 = 4;

type Headers = HashMap<HeaderName, HeaderValue>;
type HttpResult<T> = Result<T, StreamableHttpError<reqwest::Error>>;

#[derive(Clone)]
pub(super) struct ExactArguments(pub Payload);

/// Marks a request whose answer must wait for memory.
#[derive(Clone)]
pub(super) struct Metered {
    pub room: Room,
    /// The call's timeout, which also bounds the reading of its response.
    pub timeout: Duration,
}

fn extension<T: Send + Sync + 'static>(message: &ClientJsonRpcMessage) -> Option<&T> {
    let JsonRpcMessage::Request(sent) = message else { return None };
    sent.request.extensions().get()
}

fn exact_json(message: &ClientJsonRpcMessage) -> serde_json::Result<String> {
    let Some(ExactArguments(arguments)) = extension(message) else { return serde_json::to_string(message) };
    let mut members: BTreeMap<String, Payload> = Payload::new(message)?.decode()?;
    let mut params: BTreeMap<String, Payload> = members.remove("params").unwrap_or_default().decode()?;
    params.insert("arguments".to_owned(), arguments.clone());
    members.insert("params".to_owned(), Payload::new(&params)?);
    serde_json::to_string(&members)
}

/// A program's standard output and input.
pub(super) struct PipeTransport {
    reader: AsyncRwTransport<RoleClient, ChildStdout, Sink>,
    stdin: Option<Arc<Mutex<ChildStdin>>>,
    pauses: Pauses,
}

impl PipeTransport {
    pub fn new(stdout: ChildStdout, stdin: ChildStdin, pauses: Pauses) -> Self {
        let reader =
            AsyncRwTransport::new_client(stdout, tokio::io::sink()).with_max_line_length(MESSAGE_BYTES);
        Self { reader, stdin: Some(Arc::new(Mutex::new(stdin))), pauses }
    }
}

impl Transport<RoleClient> for PipeTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let stdin = self.stdin.clone();
        async move {
            let line = exact_json(&message)? + "\n";
            stdin.ok_or(io::ErrorKind::NotConnected)?.lock().await.write_all(line.as_bytes()).await
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.pauses.over().await;
        self.reader.receive().await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.stdin = None;
        Ok(())
    }
}

#[derive(Clone)]
pub(super) struct HttpTransport {
    pub client: Client,
    /// Counts the sessions that the server has handed out, since rmcp replaces a lost one without a word.
    pub generation: Arc<AtomicU32>,
}

impl HttpTransport {
    /// Posts a message as it is written, and returns the same errors as rmcp's own client.
    async fn post_exactly(
        &self,
        uri: &str,
        json: String,
        Metered { room, timeout }: Metered,
        session: Option<Arc<str>>,
        headers: Headers,
    ) -> HttpResult<StreamableHttpPostResponse> {
        let mut request = self.client.post(uri).headers(headers.into_iter().collect()).body(json);
        request = request
            .header(CONTENT_TYPE, "application/json")
            .header(ACCEPT, "text/event-stream, application/json");
        if let Some(session) = &session {
            request = request.header("mcp-session-id", &**session);
        }
        let response =
            room.meter(Response::<Body>::from(request.send().await?), MESSAGE_BYTES, ANSWER_COPIES);
        let timeout = timeout + LONGEST_WAIT;
        let (status, retry_after) = (response.status, response.header(RETRY_AFTER).map(str::to_owned));
        let media_type = text::essence(response.header(CONTENT_TYPE).unwrap_or_default());
        let failed = StreamableHttpError::HttpStatus(HttpStatusError::new(status.as_u16(), retry_after));
        match status {
            StatusCode::NOT_FOUND if session.is_some() => return Err(StreamableHttpError::SessionExpired),
            StatusCode::ACCEPTED | StatusCode::NO_CONTENT => return Ok(StreamableHttpPostResponse::Accepted),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                return Err(failed);
            }
            _ => {}
        }
        if status.is_success() && media_type == "text/event-stream" {
            let events =
                sse::events(response.body, sse::Limits { silence: timeout, event_bytes: MESSAGE_BYTES });
            let events = events.map_ok(for_rmcp).map_err(|error| SseError::Body(error.into()));
            return Ok(StreamableHttpPostResponse::Sse(events.boxed(), None));
        }
        let body = match response.body.collect(Limits { time: timeout, body_bytes: MESSAGE_BYTES }).await {
            Collected { bytes, error: None } => bytes,
            Collected { error: Some(SendError::TooLarge(max_size)), .. } => {
                return Err(StreamableHttpError::ResponseBodyTooLarge { max_size });
            }
            Collected { error: Some(error), .. } => return Err(io::Error::other(error).into()),
        };
        match serde_json::from_slice(&body) {
            Ok(message @ JsonRpcMessage::Error(_)) => Ok(StreamableHttpPostResponse::Json(message, None)),
            parsed if status.is_success() => Ok(StreamableHttpPostResponse::Json(parsed?, None)),
            _ if status.is_client_error() => {
                let text = format!("HTTP {status}: {}", String::from_utf8_lossy(&body));
                Err(StreamableHttpError::UnexpectedServerResponse(text.into()))
            }
            _ => Err(failed),
        }
    }
}

fn for_rmcp(sse::Event { event, data, id, retry }: sse::Event) -> Sse {
    let retry = retry.and_then(|pause| pause.as_millis().try_into().ok());
    Sse { event: Some(event), data: Some(data), id: Some(id).filter(|id| !id.is_empty()), retry }
}

impl StreamableHttpClient for HttpTransport {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> HttpResult<StreamableHttpPostResponse> {
        self.post_message_with_response_limits(uri, message, session, token, headers, Default::default())
            .await
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> HttpResult<StreamableHttpPostResponse> {
        if let Some(metered) = extension::<Metered>(&message).cloned() {
            return self.post_exactly(&uri, exact_json(&message)?, metered, session, headers).await;
        }
        let is_start = matches!(&message, JsonRpcMessage::Request(sent)
            if matches!(sent.request, ClientRequest::InitializeRequest(_)));
        let response = self
            .client
            .post_message_with_response_limits(uri, message, session, token, headers, limits)
            .await?;
        if let StreamableHttpPostResponse::Json(_, Some(_)) | StreamableHttpPostResponse::Sse(_, Some(_)) =
            &response
        {
            self.generation.fetch_add(u32::from(is_start), Ordering::Relaxed);
        }
        Ok(response)
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> HttpResult<()> {
        self.client.delete_session(uri, session, token, headers).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> HttpResult<BoxStream<'static, Result<Sse, SseError>>> {
        self.client
            .get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, MESSAGE_BYTES)
            .await
    }
}
