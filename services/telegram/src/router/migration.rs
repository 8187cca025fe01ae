//! A group gets a new id when it becomes a supergroup. This module lets it keep its conversation.

use everturn_contracts::hook::{self, Routed};
use everturn_sdk::{Failure, event};
use everturn_telegram_contract::KIND;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Route, State};
use crate::Address;

/// The chat was a group, and goes on with that group's conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Migrated {
    /// The conversation's name within its connection.
    pub thread: String,
}
event!(Migrated = "telegram/migrated");

impl Route<'_> {
    pub(super) async fn migrate(&self, from: i64) -> Result<Routed, Failure> {
        if self.attempt.state.inherited.is_some() {
            return Ok(Routed::ignored("already_migrated"));
        }
        let connected = &self.api.connected;
        let router = hook::stream(&connected.project, KIND, &connected.name, &from.to_string());
        let router = router.map_err(|invalid| Failure::permanent("thread_unusable", invalid))?;
        let router = self.attempt.store().open(&router).await?;
        router.refresh().await?;
        let group = router.view::<State>("telegram-router").await?.state;
        // After an outage, the group's last messages may still be on their way to its conversation.
        if !group.arrivals.is_empty() {
            return Err(Failure::transient("group_busy", "the group's earlier updates have not been routed"));
        }
        let thread = group.thread_of(Address::of_chat(from));
        let conversation = self.conversation(&thread)?;
        if conversation.thread().await?.bound.is_none() {
            return Ok(Routed::ignored("nothing_to_migrate"));
        }
        let moved = conversation.move_to(&self.address).await?;
        self.attempt.record("migrated", Migrated { thread }).await?;
        Ok(moved)
    }
}
