//! This processor watches conversations. It raises and withdraws notifications, and hosts the `notify` tool.
//! A turn without tools never wakes it.

mod state;
mod text;

use everturn_contracts::calls::{CallEvent, HostEvent, ToolCall};
use everturn_devices_contract::notification::{DOMAIN, Kind, Raised, Withdrawn};
use everturn_sdk::{
    Effects, Failure, Recorded, events,
    host::{self, Reply, ToolAttempt, ToolHost, Tools},
};
use serde_json::json;

use self::state::State;
use crate::outbound::{Outbound, unavailable};

pub(crate) struct Notifier(pub Outbound);

events! {
    pub(crate) enum Emitted { Raised(Raised), Withdrawn(Withdrawn) }
}

impl Tools for Notifier {
    const NAME: &'static str = "notifier";

    type State = State;
    type Emits = Emitted;
    type Performs = (ToolCall,);

    fn domain(&self) -> &str {
        DOMAIN
    }

    /// Any call can raise or withdraw a notification, but not by being requested or attempted.
    fn wakes_for(&self, event: &host::Event) -> bool {
        match event {
            host::Event::Call(HostEvent::Call(
                CallEvent::Requested(_)
                | CallEvent::Started(_)
                | CallEvent::AttemptFailed(_)
                | CallEvent::Deferred(_)
                | CallEvent::Progressed(_),
            ))
            | host::Event::Mount(_) => false,
            host::Event::Call(_) => true,
        }
    }

    fn on_event(
        &self,
        state: &State,
        recorded: &Recorded<host::Event>,
        effects: &mut Effects<ToolHost<Self>>,
    ) {
        let conversation = effects.stream();
        if everturn_contracts::recording::is_trial(conversation) {
            return;
        }
        for (kind, subject) in &state.just_withdrawn {
            let Ok(notification) = kind.stream(conversation, *subject) else { continue };
            effects.add_dependent(&notification);
            effects.post(&notification, Withdrawn { id: notification.name().to_owned() });
        }
        if let Some((kind, id, call)) = &state.just_raised
            && let Some((notification, raised)) = text::raised(*kind, conversation, *id, call, recorded.time)
        {
            effects.add_dependent(&notification);
            effects.post_birth(&notification, raised);
        }
    }

    /// A call only validates its arguments. Its recorded success raises the notification, so a repeated
    /// attempt cannot raise a second one.
    async fn call(&self, attempt: &ToolAttempt<Self>) -> Result<Reply, Failure> {
        text::Message::of(&attempt.request)
            .map_err(|invalid| Failure::permanent("invalid_arguments", invalid))?;
        if attempt.state.too_many.contains(&attempt.id) {
            let limit = everturn_devices_contract::limits::NOTIFICATIONS_PER_HOUR;
            let reason = format!("this conversation has asked for {limit} notifications in the last hour");
            return Err(Failure::permanent("too_many_notifications", reason));
        }
        let devices = self.0.devices(attempt.store(), attempt.stream().project())?;
        let recipients = devices.registry().await.map_err(unavailable)?.state.recipients(Kind::Message);
        Ok(json!({"status": "queued", "devices": recipients.len()}).to_string().into())
    }
}
