//! The router: one stream for each connection, whose mail it takes to the threads' conversations.

mod budget;
mod threads;

use everturn_channel::{Arrivals, Conversation, ROUTING, Said};
use everturn_contracts::{
    conversation::Policy,
    hook::{self, HookEvent, Received, Routed},
};
use everturn_hooks::email::KIND;
use everturn_processor::{
    Attempt, Effects, Failure, Performs, Plan, Processor, Recorded, Reducer, Skip, Streams, Terms, events,
};
use serde::{Deserialize, Serialize};

use self::{
    budget::{Budget, Spent},
    threads::Threads,
};
use crate::{
    Letter,
    account::{Account, Accounts},
    mail::{Head, content},
};

pub(crate) struct Router(pub Accounts);

type Routing = Attempt<Router, Received>;

events! {
    pub enum RouterEvent { Hook(HookEvent), Spent(Spent) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Tray {
    arrivals: Arrivals,
    budget: Budget,
}

impl Reducer for Tray {
    type Consumes = RouterEvent;

    fn reduce(&mut self, recorded: &Recorded<RouterEvent>) -> Result<(), Skip> {
        match &recorded.event {
            RouterEvent::Hook(event) => self.arrivals.apply(recorded.offset, event),
            RouterEvent::Spent(spent) => self.budget.apply(spent),
        }
        Ok(())
    }
}

impl Processor for Router {
    const NAME: &'static str = "router";
    const STREAMS: Streams = Streams::Under(hook::KIND, KIND);
    const ALL_HISTORY: bool = true;

    type State = Tray;
    type Emits = Spent;
    type Performs = (Received,);

    fn on_event(&self, tray: &Tray, recorded: &Recorded<RouterEvent>, effects: &mut Effects<Self>) {
        tray.arrivals.discard_routed(recorded.offset, effects);
    }

    fn reconcile(&self, tray: &Tray, plan: &mut Plan<Self>) {
        tray.arrivals.keep_order(plan);
    }
}

impl Performs<Received> for Router {
    fn terms(&self, _: &Received) -> Terms {
        ROUTING
    }

    async fn perform(&self, attempt: &Routing) -> Result<Routed, Failure> {
        let stream = attempt.stream();
        let (name, _) = hook::parts(stream).ok_or_else(|| Failure::permanent("not_a_router", stream))?;
        let account = self.0.open(attempt.journal(), stream.project(), name).await?;
        route(attempt, &account, &everturn_channel::content(attempt).await?).await
    }
}

async fn route(attempt: &Routing, account: &Account, raw: &[u8]) -> Result<Routed, Failure> {
    let Account { settings, connected, .. } = account;
    let Some(head) = Head::parse(raw) else { return Ok(Routed::ignored("not_understood")) };
    let mut unanswered = head.automation(settings);
    let letter = match head.admit(settings) {
        Ok(letter) if unanswered != Some("own_mail") => letter,
        other => return Ok(Routed::ignored(unanswered.or(other.err()).unwrap_or_default())),
    };
    let (threads, tags) = (Threads::of(attempt), head.tags().collect());
    let found = threads.find(tags, &letter).await?;
    let thread = match (found, unanswered) {
        (Some(thread), _) => thread,
        (None, Some(reason)) => return Ok(Routed::ignored(reason)),
        (None, None) => threads.begin().await?,
    };
    threads.remember(&letter, &thread).await?;

    let conversation = Conversation::of(attempt, connected, &thread.token)?;
    let is_first = conversation.thread().await?.messages == 0;
    if unanswered.is_none() {
        let spent =
            Spent { delivery: attempt.id, token: thread.token.clone(), at: conversation.arrived_at().await? };
        if attempt.state.budget.allows(&spent, settings.replies_per_hour) {
            attempt.record("reply", spent).await?;
            conversation.append(&thread, "letter", &letter).await?;
        } else {
            tracing::warn!(stream = %attempt.stream(), "the reply budget is spent, so a mail gets no answer");
            unanswered = Some("reply_budget_spent");
        }
    }
    let (body, attachments) = content::read(raw, (!is_first).then_some(&settings.address));
    let Letter { from, subject, message_id, .. } = letter;
    let said = Said {
        reference: message_id.unwrap_or_else(|| format!("delivery {}", attempt.id)),
        sender: from.to_ascii_lowercase(),
        is_from_bot: unanswered.is_some(),
        text: format!("From: {from}\nSubject: {subject}\n\n{body}"),
        attachments,
        policy: if unanswered.is_some() { Policy::Context } else { Policy::Queue },
    };
    let routed = conversation.transcribe(&thread, said).await?;
    Ok(unanswered.map_or(routed, Routed::ignored))
}
