//! The router appends each stored webhook to its sender's conversation.

use everturn_channel::{
    Conversation, IncomingMessage, PendingDeliveries, ROUTING_TERMS, open_connection, read_delivery,
};
use everturn_contracts::{
    conversation::Policy,
    hook::{self, HookEvent, Received, Routed},
};
use everturn_sdk::prelude::*;
use everturn_secrets::Keyring;

use crate::{SMS, webhook::Text};

pub struct Router {
    pub keyring: Keyring,
}

impl Processor for Router {
    const NAME: &'static str = "router";
    const STREAMS: Streams = Streams::Under(hook::KIND, SMS);
    const ALL_HISTORY: bool = true;

    type State = PendingDeliveries;
    type Emits = Nothing;
    type Performs = (Received,);

    fn on_event(
        &self,
        pending: &PendingDeliveries,
        recorded: &Recorded<HookEvent>,
        effects: &mut Effects<Self>,
    ) {
        pending.discard_routed(recorded.offset, effects);
    }

    fn reconcile(&self, pending: &PendingDeliveries, plan: &mut Plan<Self>) {
        pending.keep_order(plan);
    }
}

impl Performs<Received> for Router {
    fn terms(&self, _: &Received) -> Terms {
        ROUTING_TERMS
    }

    async fn perform(&self, attempt: &Attempt<Self, Received>) -> Result<Routed, Failure> {
        let stream = attempt.stream();
        let (name, _) = hook::parts(stream).ok_or_else(|| Failure::permanent("not_a_router", stream))?;
        let connected = open_connection(attempt.store(), &self.keyring, SMS, stream.project(), name).await?;
        let Text { id, chat, from, text } = Text::parse(&read_delivery(attempt).await?)?;
        let message = IncomingMessage {
            reference: id,
            sender: from.clone(),
            is_from_bot: false,
            text,
            attachments: Vec::new(),
            policy: Policy::Queue,
        };
        // The chat names the conversation, and the number is the address to which replies go.
        Conversation::of(attempt, &connected, &chat)?.append_message(&from, message).await
    }
}
