//! One open session with a server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::Duration,
};

use everturn_contracts::limits;
use everturn_sdk::{Failure, Host, Payload, Task};
use rmcp::{
    RoleClient, ServiceError,
    model::{ClientRequest, GetExtensions, ServerPeerInfo, ServerResult},
    service::{PeerRequestOptions, RequestHandle, RunningService},
};
use serde_json::{Map, Value, json};

use super::{
    callers::Caller,
    connect::Client,
    conversations::SessionConversations,
    endpoint::Endpoint,
    failure,
    program::Program,
    wire::{ANSWER_COPIES, ExactArguments, Metered},
};
use crate::room::{Pauses, Room};

/// An open session. Dropping it ends the session, and the program with all that it started.
pub(super) struct Session {
    service: RunningService<RoleClient, Client>,
    host: Host,
    project: String,
    pub conversations: Arc<SessionConversations>,
    generation: Arc<AtomicU32>,
    /// All of the server's functions have been listed in this session.
    pub has_listed: AtomicBool,
    is_broken: AtomicBool,
    /// A program has one pipe for all its answers, so they all pause when one waits for memory.
    pipe: Option<Pauses>,
    _running: (Option<Program>, Option<Task>),
}

/// Why a request has no result.
pub(super) struct RequestError {
    pub failure: Failure,
    /// The server did answer, with a JSON-RPC error.
    pub is_error_reply: bool,
}

impl From<Failure> for RequestError {
    fn from(failure: Failure) -> Self {
        Self { failure, is_error_reply: false }
    }
}

impl From<RequestError> for Failure {
    fn from(error: RequestError) -> Self {
        error.failure
    }
}

impl Session {
    pub fn new(
        endpoint: &Endpoint,
        service: RunningService<RoleClient, Client>,
        conversations: Arc<SessionConversations>,
        generation: Arc<AtomicU32>,
        pipe: Option<Pauses>,
        running: (Option<Program>, Option<Task>),
    ) -> Self {
        Self {
            service,
            host: endpoint.store.host().clone(),
            project: endpoint.project.clone(),
            conversations,
            generation,
            has_listed: false.into(),
            is_broken: false.into(),
            pipe,
            _running: running,
        }
    }

    pub fn info(&self) -> Option<Arc<ServerPeerInfo>> {
        self.service.peer().peer_info()
    }

    /// Returns 0 if the server keeps no sessions, and otherwise a number that grows each time that the server
    /// replaces this one.
    pub fn generation(&self) -> u32 {
        self.generation.load(Ordering::Relaxed)
    }

    /// Returns whether later calls need a new session. Calls under way keep this one until they end.
    pub fn has_ended(&self) -> bool {
        self.is_broken.load(Ordering::Relaxed) || self.service.is_transport_closed()
    }

    /// Asks for a page of functions, and returns it with the memory that it takes.
    pub async fn list(&self, params: Value, timeout: Duration) -> Result<(Value, Room), RequestError> {
        let room = Room::new(&self.host, &self.project);
        Ok((self.send_metered(request("tools/list", params)?, timeout, &room, None).await?, room))
    }

    /// Reads a resource that a call's result links to.
    pub async fn read(&self, uri: &Value, timeout: Duration, room: &Room) -> Result<Value, RequestError> {
        self.send_metered(request("resources/read", json!({"uri": uri}))?, timeout, room, None).await
    }

    /// Calls a function with exactly these arguments. `params` has the request's other members.
    pub async fn call(
        &self,
        mut params: Map<String, Value>,
        arguments: &Payload,
        caller: &Caller,
        timeout: Duration,
        room: &Room,
    ) -> Result<Value, RequestError> {
        let parsed: Value =
            arguments.decode().map_err(|error| Failure::permanent("invalid_arguments", error))?;
        let is_respelled = Payload::new(&parsed).ok().as_ref() != Some(arguments);
        params.insert("arguments".to_owned(), parsed);
        let mut request = request("tools/call", params.into())?;
        if is_respelled {
            request.extensions_mut().insert(ExactArguments(arguments.clone()));
        }
        self.send_metered(request, timeout, room, Some(caller)).await
    }

    async fn send_metered(
        &self,
        mut request: ClientRequest,
        timeout: Duration,
        room: &Room,
        caller: Option<&Caller>,
    ) -> Result<Value, RequestError> {
        // A call's response stays silent while its user is asked.
        let asking = caller.map_or(Duration::ZERO, |_| limits::TOOL_WAIT);
        request.extensions_mut().insert(Metered { room: room.clone(), timeout: timeout + asking });
        let answer = self.send(request, timeout, &room.pauses, caller).await?;
        if let Some(pipe) = &self.pipe {
            room.add_arrived(bytes_in(&answer) * ANSWER_COPIES, pipe).await;
        }
        Ok(answer)
    }

    /// Sends a request. After a 404, rmcp starts a new session and repeats only the request that got it.
    async fn send(
        &self,
        request: ClientRequest,
        timeout: Duration,
        pauses: &Pauses,
        caller: Option<&Caller>,
    ) -> Result<Value, RequestError> {
        let (options, pauses) =
            (PeerRequestOptions::with_timeout(timeout), self.pipe.as_ref().unwrap_or(pauses));
        let sending = self.service.peer().send_request_with_option(request, options);
        let (sent, asking) = match caller {
            Some(caller) => {
                (self.service.service().callers.register(caller, sending).await, caller.asking.clone())
            }
            None => (sending.await, Pauses::default()),
        };
        let answer = match sent {
            Ok(sent) => response(sent, timeout, pauses, &asking).await.map_err(failure::of_request),
            Err(_) => Err(Failure::transient("tool_unreachable", "the server's session has ended").into()),
        };
        // With no answer at all, the server may be stuck or gone.
        if let Err(RequestError {
            failure: Failure::Unknown(_) | Failure::Transient { .. },
            is_error_reply: false,
        }) = &answer
        {
            self.is_broken.store(true, Ordering::Relaxed);
        }
        Ok(serde_json::to_value(answer?).map_err(failure::unreadable)?)
    }
}

/// Waits for a response. rmcp's own time-out cannot be paused, so it is used only to cancel a request that is late.
async fn response(
    mut sent: RequestHandle<RoleClient>,
    timeout: Duration,
    pauses: &Pauses,
    asking: &Pauses,
) -> Result<ServerResult, ServiceError> {
    if let Some(received) = pauses.within_besides(asking, timeout, &mut sent.rx).await {
        return received.unwrap_or(Err(ServiceError::TransportClosed));
    }
    sent.options.timeout = Some(Duration::ZERO);
    match sent.await_response().await {
        Err(ServiceError::Timeout { .. }) => Err(ServiceError::Timeout { timeout }),
        just_in_time => just_in_time,
    }
}

fn bytes_in(value: &Value) -> u64 {
    let own = size_of::<Value>() as u64;
    match value {
        Value::String(text) => own + text.len() as u64,
        Value::Array(items) => own + items.iter().map(bytes_in).sum::<u64>(),
        Value::Object(members) => {
            own + members.iter().map(|(name, it)| name.len() as u64 + bytes_in(it)).sum::<u64>()
        }
        _ => own,
    }
}

fn request(method: &str, params: Value) -> Result<ClientRequest, Failure> {
    serde_json::from_value(json!({"method": method, "params": params}))
        .map_err(|error| Failure::permanent("invalid_arguments", error))
}
