//! Reaching a server, over HTTP or by starting its program.

use std::{collections::BTreeMap, time::Duration};

use everturn_base::limits;
use everturn_capabilities::host;
use everturn_contracts::{egress::Address, secret::Destination};
use everturn_processor::Failure;
use everturn_secrets::Plaintext;
use rmcp::{
    ServiceExt,
    model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion},
    transport::{
        StreamableHttpClientTransport, async_rw::AsyncRwTransport,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use super::{
    AllowedCommand, failure,
    program::{self, Program},
    sessions::{Key, Lease, Session, Sessions},
};
use crate::{dispatch::Dispatch, http};

const START_TIME: Duration = Duration::from_secs(45);
/// A server may give a result twice: as text, and as structured content.
const MESSAGE_BYTES: usize = 3 * limits::RESULT_BYTES;

pub(crate) struct Servers {
    commands: Vec<AllowedCommand>,
    sessions: Sessions,
    client: OnceCell<reqwest::Client>,
}

impl Servers {
    pub fn new(commands: Vec<AllowedCommand>, idle_time: Duration) -> Self {
        Self { commands, sessions: Sessions::new(idle_time), client: OnceCell::new() }
    }
}

type Filled = BTreeMap<String, Plaintext>;

impl<'a, O> Dispatch<'a, O> {
    /// The rules and the secrets are judged for each use, even of a session that is open.
    pub(super) async fn session(&mut self, is_approved: bool) -> Result<Lease<'a>, Failure> {
        let (servers, tool) = (&self.tools.servers, self.tool.clone());
        let (audience, filled) = match tool.command.first() {
            Some(name) => {
                program::check(&servers.commands, &tool)?;
                let destination = Destination::Program(name);
                (destination.origin(), self.fill(&tool.env, destination).await?)
            }
            None => {
                let url = self.declared_url()?;
                self.check_egress("POST", &url, Address::Declared, is_approved)?;
                (url.to_string(), self.fill(&tool.headers, Destination::Declared(&url)).await?)
            }
        };
        host::may_act(self.attempt).await?;
        // Unboxed, the handshake is copied into every future above it, and overflows a thread's stack.
        let start = async {
            if tool.command.is_empty() {
                Box::pin(self.connect(&audience, &filled)).await
            } else {
                Box::pin(self.start(&filled)).await
            }
        };
        let start = async {
            let late = format!("the server did not start a session in {} s", START_TIME.as_secs());
            tokio::time::timeout(START_TIME, start)
                .await
                .map_err(|_| Failure::permanent("tool_unreachable", late))?
        };
        let host = self.attempt.journal().host();
        servers.sessions.lease(host, self.session_key(&filled), audience.clone(), start).await
    }

    /// A session serves one declaration in one project, with the secrets' present values.
    fn session_key(&self, filled: &Filled) -> Key {
        let stream = self.attempt.stream();
        let conversation = self.is_mounted.then(|| stream.path());
        let filled: Vec<_> = filled.iter().map(|(name, value)| (name, value.expose())).collect();
        let identity =
            json!([stream.project(), conversation, self.name, self.tool.url, self.tool.command, filled]);
        Sha256::digest(identity.to_string()).into()
    }

    async fn connect(&self, url: &str, headers: &Filled) -> Result<Session, Failure> {
        let client = self.tools.servers.client.get_or_try_init(async || http::client_builder().build()).await;
        let client = client.map_err(|error| Failure::permanent("tool_unreachable", error))?;
        let headers = http::header_map(headers)?;
        let config = StreamableHttpClientTransportConfig::with_uri(url)
            .custom_headers(headers.iter().map(|(name, value)| (name.clone(), value.clone())).collect())
            // The worker bounds its attempts already, and a call that queued here would time out unsent.
            .max_concurrent_requests(usize::from(u16::MAX))
            .max_sse_event_size(MESSAGE_BYTES)
            .max_json_response_size(MESSAGE_BYTES);
        let transport = StreamableHttpClientTransport::with_client(client.clone(), config);
        Ok(Session {
            service: introduction().serve(transport).await.map_err(failure::of_start)?,
            _program: None,
        })
    }

    async fn start(&self, variables: &Filled) -> Result<Session, Failure> {
        let (program, stdout, stdin) =
            Program::start(self.attempt.journal().host(), &self.tool.command, variables).map_err(
                |error| {
                    Failure::permanent("tool_unreachable", format!("the server cannot be started: {error}"))
                },
            )?;
        let transport = AsyncRwTransport::new_client(stdout, stdin).with_max_line_length(MESSAGE_BYTES);
        match introduction().serve(transport).await {
            Ok(service) => Ok(Session { service, _program: Some(program) }),
            Err(error) => {
                let stderr = self.scrubber.scrub(&program.last_words().await);
                tracing::warn!(server = self.name, ?stderr, "an MCP server did not start");
                Err(failure::of_start(error))
            }
        }
    }
}

fn introduction() -> ClientConfig {
    ClientConfig::new(
        ClientCapabilities::default(),
        Implementation::new("everturn", env!("CARGO_PKG_VERSION")),
    )
    .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
}
