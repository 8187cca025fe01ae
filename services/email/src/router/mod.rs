//! The router has one stream for each connection, and appends each mail to its thread's conversation.

mod budget;
mod threads;

use everturn_channel::{Conversation, IncomingMessage, PendingDeliveries, ROUTING_TERMS};
use everturn_contracts::{
    conversation::Policy,
    hook::{self, HookEvent, Received, Routed},
};
use everturn_email_contract::KIND;
use everturn_sdk::{
    Attempt, Effects, Failure, Performs, Plan, Processor, Recorded, Reducer, Skip, Streams, Terms, events,
};
use serde::{Deserialize, Serialize};

use self::{
    budget::{Budget, BudgetSpent},
    threads::Threads,
};
use crate::{
    ReplyHeaders,
    account::{Account, Accounts},
    mail::{
        Headers, content,
        quotes::{self, Answered},
    },
};

pub(crate) struct Router(pub Accounts);

type Routing = Attempt<Router, Received>;

events! {
    pub enum RouterEvent { Hook(HookEvent), BudgetSpent(BudgetSpent) }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    arrivals: PendingDeliveries,
    budget: Budget,
}

impl Reducer for State {
    type Consumes = RouterEvent;

    fn reduce(&mut self, recorded: &Recorded<RouterEvent>) -> Result<(), Skip> {
        match &recorded.event {
            RouterEvent::Hook(event) => self.arrivals.apply(recorded.offset, event),
            RouterEvent::BudgetSpent(spent) => self.budget.apply(spent),
        }
        Ok(())
    }
}

impl Processor for Router {
    const NAME: &'static str = "router";
    const STREAMS: Streams = Streams::Under(hook::KIND, KIND);
    const ALL_HISTORY: bool = true;

    type State = State;
    type Emits = BudgetSpent;
    type Performs = (Received,);

    fn on_event(&self, state: &State, recorded: &Recorded<RouterEvent>, effects: &mut Effects<Self>) {
        state.arrivals.discard_routed(recorded.offset, effects);
    }

    fn reconcile(&self, state: &State, plan: &mut Plan<Self>) {
        state.arrivals.keep_order(plan);
    }
}

impl Performs<Received> for Router {
    fn terms(&self, _: &Received) -> Terms {
        ROUTING_TERMS
    }

    async fn perform(&self, attempt: &Routing) -> Result<Routed, Failure> {
        let stream = attempt.stream();
        let (name, _) = hook::parts(stream).ok_or_else(|| Failure::permanent("not_a_router", stream))?;
        let account = self.0.open(attempt.store(), stream.project(), name).await?;
        route(attempt, &account, &everturn_channel::read_delivery(attempt).await?).await
    }
}

async fn route(attempt: &Routing, account: &Account, raw: &[u8]) -> Result<Routed, Failure> {
    let Account { settings, connected, .. } = account;
    let Some(parsed) = Headers::parse(raw) else { return Ok(Routed::ignored("not_understood")) };
    let mut unanswered = parsed.automatic_reason(settings);
    let headers = match parsed.admit(settings) {
        Ok(headers) if unanswered != Some("own_mail") => headers,
        other => return Ok(Routed::ignored(unanswered.or(other.err()).unwrap_or_default())),
    };
    let (threads, tags) = (Threads::of(attempt), parsed.tags().collect());
    let found = threads.find(tags, &headers).await?;
    let thread = match (found, unanswered) {
        (Some(thread), _) => thread,
        (None, Some(reason)) => return Ok(Routed::ignored(reason)),
        (None, None) => threads.begin().await?,
    };
    threads.remember(&headers, &thread).await?;

    let conversation = Conversation::of(attempt, connected, &thread.token)?;
    let is_first = conversation.thread().await?.messages == 0;
    if unanswered.is_none() {
        let spent =
            BudgetSpent { delivery: attempt.id, token: thread.token.clone(), at: attempt.requested_at };
        if attempt.state.budget.allows(&spent, settings.replies_per_hour) {
            attempt.record("reply", spent).await?;
            conversation.append(&thread, "letter", &headers).await?;
        } else {
            tracing::warn!(stream = %attempt.stream(), "the reply budget is spent, so a mail gets no answer");
            unanswered = Some("reply_budget_spent");
        }
    }
    let ReplyHeaders { from, subject, message_id, references } = headers;
    let answered =
        Answered { own_address: &settings.address, message_id: references.last().map(String::as_str) };
    let (body, attachments) = content::read(raw, (!is_first).then_some(answered));
    let sender = from.to_ascii_lowercase();
    // An answer to a question must stand alone, to be one of its choices or to fit its schema.
    let is_answer = !is_first
        && unanswered.is_none()
        && !body.is_empty()
        && conversation.question_for(&sender).await?.is_some();
    let text = if is_answer {
        quotes::without_signature(&body).to_owned()
    } else {
        format!("From: {from}\nSubject: {subject}\n\n{body}")
    };
    let incoming = IncomingMessage {
        reference: message_id.unwrap_or_else(|| format!("delivery {}", attempt.id)),
        sender,
        is_from_bot: unanswered.is_some(),
        text,
        attachments,
        policy: if unanswered.is_some() { Policy::Context } else { Policy::Queue },
    };
    let routed = conversation.append_message(&thread, incoming).await?;
    Ok(unanswered.map_or(routed, Routed::ignored))
}
