//! Lists and calls the functions of MCP servers, and reports on their health.

mod allowed;
mod call;
mod callers;
mod connect;
mod content;
mod conversations;
mod endpoint;
mod failure;
mod health;
mod listing;
mod program;
mod questions;
mod report;
mod rounds;
mod session;
mod sessions;
mod unconnected;
mod wire;

use std::time::Duration;

use everturn_contracts::conversation::Principal;
use everturn_sdk::Failure;
use serde_json::json;

pub use self::allowed::AllowedCommand;
pub(crate) use self::{
    call::{SESSION_LOST, call},
    listing::{list, listing_terms},
    report::serve_reports,
};
use self::{
    endpoint::{Clients, Endpoint},
    health::Health,
    sessions::{SessionGuard, Sessions},
};
use crate::dispatch::Dispatch;

/// All that one worker keeps about MCP servers.
pub(crate) struct Servers {
    commands: Vec<AllowedCommand>,
    clients: Clients,
    sessions: Sessions,
    health: Health,
}

impl Servers {
    pub fn new(commands: Vec<AllowedCommand>, idle_time: Duration) -> Self {
        Self {
            commands,
            clients: Clients::default(),
            sessions: Sessions::new(idle_time),
            health: Health::default(),
        }
    }
}

impl<'a, O> Dispatch<'a, O> {
    /// Returns the caller's session with the server, and waits for at most `wait_limit` if it must be
    /// started.
    ///
    /// A server may keep state in a session, so each principal has its own, and so has each conversation that
    /// has no principal.
    async fn session(
        &self,
        endpoint: &Endpoint,
        principal: Option<&Principal>,
        wait_limit: Duration,
    ) -> Result<SessionGuard<'a>, Failure> {
        let (servers, attempt) = (&self.tools.servers, self.attempt);
        let is_shared = self.access.tool.shared_session;
        let is_for_conversation = self.is_mounted || (principal.is_none() && !is_shared);
        let conversation = is_for_conversation.then(|| (attempt.stream().path(), attempt.incarnation()));
        let owner = json!([principal.filter(|_| !is_shared), conversation]);
        let (project, key) = (attempt.stream().project(), endpoint.key_for(&owner));
        let reservation =
            attempt.queue_for(servers.sessions.reserve(project, key, endpoint.is_program())).await?;
        if !reservation.is_open() {
            servers.health.check(endpoint).await?;
        }
        everturn_sdk::host::may_act(attempt).await?;
        servers.health.within(endpoint, wait_limit, reservation.open(endpoint)).await
    }
}
