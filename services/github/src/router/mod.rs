//! The router has one stream for each repository, and appends each mention to the conversation of its issue.

mod context;
mod remark;

use everturn_channel::{Conversation, PendingDeliveries, ROUTING_TERMS};
use everturn_contracts::hook::{self, HookEvent, Received, Redelivered, Redelivery, Routed};
use everturn_github_contract::limits;
use everturn_github_contract::{Deletion, Event, KIND, Repository};
use everturn_sdk::{
    Attempt, Effects, Failure, Nothing, Performs, Plan, Processor, Recorded, Recovery, Streams, Terms,
};

use crate::{
    api::{Api, GitHub},
    events::CommentDeleted,
    marker::Marker,
    redelivery,
    repositories::Watchers,
    responder::Issue,
};

pub(crate) struct Router(pub GitHub);

impl Processor for Router {
    const NAME: &'static str = "router";
    const STREAMS: Streams = Streams::Under(hook::KIND, KIND);
    const ALL_HISTORY: bool = true;

    type State = PendingDeliveries;
    type Emits = Nothing;
    type Performs = (Received, Redelivery);

    fn on_event(
        &self,
        deliveries: &PendingDeliveries,
        recorded: &Recorded<HookEvent>,
        effects: &mut Effects<Self>,
    ) {
        deliveries.discard_routed(recorded.offset, effects);
    }

    fn reconcile(&self, deliveries: &PendingDeliveries, plan: &mut Plan<Self>) {
        deliveries.keep_order(plan);
    }
}

impl Router {
    async fn api<'a, O: Sync>(&'a self, attempt: &'a Attempt<Self, O>) -> Result<Api<'a>, Failure> {
        let stream = attempt.stream();
        let (name, _) = hook::parts(stream).ok_or_else(|| Failure::permanent("not_a_router", stream))?;
        self.0.open(attempt, name).await
    }
}

impl Performs<Received> for Router {
    fn terms(&self, _: &Received) -> Terms {
        ROUTING_TERMS
    }

    async fn perform(&self, attempt: &Attempt<Self, Received>) -> Result<Routed, Failure> {
        let api = self.api(attempt).await?;
        let Ok(event) = serde_json::from_slice::<Event>(&everturn_channel::read_delivery(attempt).await?)
        else {
            return Ok(Routed::ignored("not_understood"));
        };
        // The allowed repositories may have changed since this delivery was stored.
        if !api.settings.allows(&event.repository().full_name) {
            return Ok(Routed::ignored("repository_not_allowed"));
        }
        let route = Route { attempt, api: &api };
        match event {
            Event::Remark(remark) => route.remark(&remark).await,
            Event::Deletion(deletion) => route.deletion(&deletion).await,
            Event::Push(push) => Watchers::of(attempt).await?.notify_of(&push).await,
        }
    }
}

impl Performs<Redelivery> for Router {
    fn terms(&self, _: &Redelivery) -> Terms {
        Terms { recovery: Recovery::Repeat, max_failures: limits::GITHUB_ATTEMPTS, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, Redelivery>) -> Result<Redelivered, Failure> {
        Ok(Redelivered { deliveries: redelivery::redeliver_failed(&self.api(attempt).await?).await? })
    }
}

/// This holds what is needed to route one delivery.
struct Route<'a> {
    attempt: &'a Attempt<Router, Received>,
    api: &'a Api<'a>,
}

impl<'a> Route<'a> {
    /// Returns the issue's conversation, which its review threads share. It is named by the repository's id,
    /// which survives a rename.
    fn conversation(
        &self,
        repository: &Repository,
        number: u64,
    ) -> Result<Conversation<'a, Router, Received>, Failure> {
        Conversation::of(self.attempt, &self.api.connected, &format!("{}:{number}", repository.id))
    }

    /// Records a deletion. Otherwise a comment that is deleted before its write is confirmed would look as if
    /// it had never been written.
    async fn deletion(&self, deletion: &Deletion) -> Result<Routed, Failure> {
        let conversation = self.conversation(&deletion.repository, deletion.number)?;
        let issue = conversation.view::<Issue>(Issue::VIEW).await?;
        let is_marked = |reference: &str| {
            Marker::new(&self.api.connected, reference).version_in(&deletion.first_line).is_some()
        };
        let Some(owed) = issue.comment_for(is_marked) else { return Ok(Routed::ignored("nothing_owed")) };
        let login = self.api.login().await?;
        if !deletion.author.login.eq_ignore_ascii_case(&login) {
            return Ok(Routed::ignored("not_our_comment"));
        }
        if deletion.deleter.login.eq_ignore_ascii_case(&login) && issue.is_silent(owed) {
            return Ok(Routed::ignored("own_message"));
        }
        conversation.append(&issue.address, "deleted", &CommentDeleted { owed }).await
    }
}
