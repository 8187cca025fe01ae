//! Holds what one attempt needs to reach its tool.

use std::time::Duration;

use everturn_contracts::{calls::ToolCall, tool::ToolRef};
use everturn_sdk::{
    Attempt, Failure,
    host::{self, Reply, ToolHost},
};

use crate::{
    access::{Access, Purpose},
    answer::{Answer, scrubbed},
    processor::Tools,
    room::Room,
};

pub(crate) struct Dispatch<'a, O> {
    pub tools: &'a Tools,
    pub attempt: &'a Attempt<ToolHost<Tools>, O>,
    pub is_mounted: bool,
    pub access: Access,
    pub room: Room,
}

impl<'a, O> Dispatch<'a, O> {
    pub async fn new(
        tools: &'a Tools,
        attempt: &'a Attempt<ToolHost<Tools>, O>,
        source: &ToolRef,
    ) -> Result<Self, Failure> {
        let (stream, tool) = (attempt.stream(), host::definition(attempt, &attempt.state, source).await?);
        let key = format!("{}/{}", attempt.idempotency_key(), attempt.number);
        let purpose = Purpose { stream: stream.path(), offset: attempt.id, key };
        let access =
            Access::new(attempt.store(), &tools.keyring, stream.project(), (&source.name, tool), purpose)
                .await?;
        let room = Room::new(attempt.store().host(), stream.project());
        // The answer stays in memory until the host has stored it.
        attempt.hold(room.clone());
        Ok(Self { tools, attempt, is_mounted: source.is_mounted, access, room })
    }
}

impl Dispatch<'_, ToolCall> {
    /// Returns whether an operator approved the call. A call that needs an approval starts only once it has
    /// it, and a user's approval does not lift an operator's rule.
    pub fn is_approved(&self) -> bool {
        self.attempt.request.approval.as_ref().is_some_and(|needed| !needed.user_may_approve)
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.attempt.request.timeout_seconds)
    }

    /// Removes the secrets from a call's answer or its failure.
    pub async fn scrub(self, answer: Result<Answer, Failure>) -> Result<Reply, Failure> {
        let Answer { content, is_whole, is_for_user } =
            answer.map_err(|failure| self.access.scrub_failure(failure))?;
        let content = scrubbed(&self.access.scrubber, content).await;
        Ok(match (is_whole, is_for_user) {
            (false, _) => Reply::Excerpt(content.text),
            (true, false) => Reply::Whole(content),
            (true, true) => Reply::ForUser(content),
        })
    }
}
