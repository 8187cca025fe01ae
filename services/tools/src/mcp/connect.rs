//! Starts a session, over HTTP or with a program, in whichever revision of MCP the server speaks.

use std::sync::{Arc, atomic::AtomicU32};

use everturn_contracts::limits;
use everturn_sdk::{Failure, Task};
use rmcp::{
    ClientHandler, ClientLifecycleMode, ClientServiceExt, ErrorData, Peer, RoleClient,
    model::{
        ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationCapability,
        FormElicitationCapability, Implementation, ProgressNotificationParam, ProtocolVersion,
        SubscriptionFilter,
    },
    service::{ClientInitializeError, NotificationContext, RequestContext},
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};

use super::{
    callers::Callers,
    conversations::SessionConversations,
    endpoint::{Endpoint, Route},
    failure,
    program::Program,
    questions::cancelled,
    session::Session,
    wire::{HttpTransport, PipeTransport},
};
use crate::room::Pauses;

/// A server may give a result twice: as text, and as structured content.
pub(super) const MESSAGE_BYTES: usize = 3 * limits::RESULT_BYTES;

/// Everturn's side of a session.
pub(super) struct Client {
    conversations: Arc<SessionConversations>,
    pub callers: Callers,
}

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = ClientCapabilities::default();
        capabilities.elicitation =
            Some(ElicitationCapability::new().with_form(FormElicitationCapability::default()));
        ClientConfig::new(capabilities, Implementation::new("everturn", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.conversations.announce_change().await;
    }

    async fn on_progress(&self, report: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        self.callers.report(report).await;
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let asking = self.callers.ask(context.extensions.get(), serde_json::json!(request));
        let response = context.ct.run_until_cancelled(asking).await.flatten().unwrap_or_else(cancelled);
        serde_json::from_value(response).map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }
}

enum ConnectError {
    Handshake(Box<ClientInitializeError>),
    NoProgram(std::io::Error),
}

impl Endpoint {
    /// Tries `initialize` first, since an older server may ignore a request that it does not know, while a
    /// server that speaks only the revision 2026-07-28 must refuse this one at once.
    pub async fn connect(&self) -> Result<Session, Failure> {
        // The handshake is boxed, because otherwise it is copied into every future above it and overflows a
        // thread's stack.
        let first = match Box::pin(self.handshake(ClientLifecycleMode::Initialize)).await {
            Ok(session) => return Ok(session),
            Err(ConnectError::Handshake(error)) => *error,
            Err(ConnectError::NoProgram(error)) => {
                return Err(Failure::permanent(
                    "tool_unreachable",
                    format!("the server cannot be started: {error}"),
                ));
            }
        };
        if failure::may_speak_another_revision(&first) {
            let discover =
                ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
            if let Ok(session) = Box::pin(self.handshake(discover)).await {
                return Ok(session);
            }
        }
        Err(failure::of_start(first))
    }

    async fn handshake(&self, lifecycle: ClientLifecycleMode) -> Result<Session, ConnectError> {
        let conversations = Arc::new(SessionConversations::new(self.store.clone(), self.name.clone()));
        let client = Client { conversations: conversations.clone(), callers: Callers::default() };
        let generation = Arc::new(AtomicU32::new(u32::from(self.is_program())));
        let pauses = Pauses::default();
        let (service, program) = match &self.route {
            Route::Http { client: http, url, headers } => {
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(
                        headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect(),
                    )
                    // The worker bounds its attempts already, and a call that queued here would time out unsent.
                    .max_concurrent_requests(usize::from(u16::MAX))
                    .max_sse_event_size(MESSAGE_BYTES)
                    .max_json_response_size(MESSAGE_BYTES);
                let wire = HttpTransport { client: http.clone(), generation: generation.clone() };
                let transport = StreamableHttpClientTransport::with_client(wire, config);
                (client.serve_with_lifecycle(transport, lifecycle).await, None)
            }
            Route::Program { command, variables } => {
                let (program, stdout, stdin) =
                    Program::start(self.store.host(), command, variables).map_err(ConnectError::NoProgram)?;
                (
                    client
                        .serve_with_lifecycle(PipeTransport::new(stdout, stdin, pauses.clone()), lifecycle)
                        .await,
                    Some(program),
                )
            }
        };
        match service {
            Ok(service) => {
                let subscription = self.subscribe(service.peer(), &conversations);
                Ok(Session::new(
                    self,
                    service,
                    conversations,
                    generation,
                    self.is_program().then_some(pauses),
                    (program, subscription),
                ))
            }
            Err(error) => {
                if let Some(program) =
                    program.filter(|_| !matches!(error, ClientInitializeError::JsonRpcError(_)))
                {
                    let stderr = self.scrubber.scrub(&program.stop_and_read_stderr().await);
                    tracing::warn!(server = self.name, ?stderr, "an MCP server did not start");
                }
                Err(ConnectError::Handshake(Box::new(error)))
            }
        }
    }

    /// Subscribes to changes of the server's functions. Since the revision 2026-07-28, a server announces
    /// them only to a client that asks.
    fn subscribe(&self, peer: &Peer<RoleClient>, conversations: &Arc<SessionConversations>) -> Option<Task> {
        let info = peer.peer_info().filter(|info| !info.protocol_version.has_initialize())?;
        info.capabilities.tools.as_ref()?.list_changed.filter(|may_change| *may_change)?;
        let (peer, conversations) = (peer.clone(), conversations.clone());
        Some(self.store.host().spawn(async move {
            // If this fails or ends, changes are still noticed when a listing has grown old.
            let Ok(mut changes) =
                peer.listen(SubscriptionFilter::builder().tools_list_changed().build()).await
            else {
                return;
            };
            while let Ok(Some(_)) = changes.next().await {
                conversations.announce_change().await;
            }
        }))
    }
}
