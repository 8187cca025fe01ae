//! The processor of conversations: it raises and withdraws notifications, and hosts `notify`.
//! No event of a turn without tools wakes it.

mod state;
mod wording;

use everturn_capabilities::host;
use everturn_contracts::{
    calls::{ToolCall, ToolResult},
    conversation,
    notification::{Kind, Raised, Withdrawn},
};
use everturn_processor::{
    Attempt, Effects, Failure, Performs, Plan, Processor, Recorded, Streams, Terms, events,
};
use serde_json::json;

use self::state::State;
use crate::outside::{Outside, unavailable};

pub(crate) struct Notifier(pub Outside);

events! {
    pub(crate) enum Emitted { Raised(Raised), Withdrawn(Withdrawn) }
}

impl Processor for Notifier {
    const NAME: &'static str = "notifier";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);

    type State = State;
    type Emits = Emitted;
    type Performs = (ToolCall,);

    fn on_event(&self, state: &State, recorded: &Recorded<host::Event>, effects: &mut Effects<Self>) {
        let conversation = effects.stream();
        for (kind, call) in &state.just_withdrawn {
            let Ok(notification) = kind.stream(conversation, *call) else { continue };
            effects.add_dependent(&notification);
            effects.post(&notification, Withdrawn { id: notification.name().to_owned() });
        }
        if let Some((kind, id, call)) = &state.just_raised
            && let Ok(notification) = kind.stream(conversation, *id)
            && let Some(raised) = wording::raised(*kind, conversation, *id, call, recorded.time)
        {
            effects.add_dependent(&notification);
            effects.post_birth(&notification, raised);
        }
    }

    fn reconcile(&self, state: &State, plan: &mut Plan<Self>) {
        state.host.reconcile(plan);
    }
}

/// A call only checks. Its success is what raises the notification, so no repeat raises a second.
impl Performs<ToolCall> for Notifier {
    fn claims(&self, call: &ToolCall) -> bool {
        state::is_notify(call)
    }

    fn terms(&self, call: &ToolCall) -> Terms {
        host::terms(call)
    }

    async fn perform(&self, attempt: &Attempt<Self, ToolCall>) -> Result<ToolResult, Failure> {
        if let Some(tool) = attempt.request.target.tool() {
            host::definition(attempt, &attempt.state.host, tool).await?;
        }
        host::traced(attempt.id, &attempt.request, self.check(attempt)).await
    }
}

impl Notifier {
    async fn check(&self, attempt: &Attempt<Self, ToolCall>) -> Result<ToolResult, Failure> {
        wording::Message::of(&attempt.request)
            .map_err(|invalid| host::bounded(Failure::permanent("invalid_arguments", invalid)))?;
        if attempt.state.too_many.contains(&attempt.id) {
            let limit = everturn_base::limits::NOTIFICATIONS_PER_HOUR;
            let reason = format!("this conversation has asked for {limit} notifications in the last hour");
            return Err(Failure::permanent("too_many_notifications", reason));
        }
        let devices = self.0.devices(attempt.journal(), attempt.stream().project())?;
        let recipients = devices.registry().await.map_err(unavailable)?.state.recipients(Kind::Message);
        Ok(host::keep(attempt, json!({"status": "queued", "devices": recipients.len()}).to_string()).await)
    }
}
