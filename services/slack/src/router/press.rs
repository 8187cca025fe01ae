//! This module handles the press of a button, which gives a verdict or answers a question.

use everturn_channel::{ANOTHER_PERSON, Conversation, QUESTION_CLOSED};
use everturn_contracts::{approval::Verdict, hook::Routed};
use everturn_sdk::Failure;
use everturn_slack_contract::{Click, Message};
use serde_json::json;

use super::{Routing, message::Incoming};
use crate::{
    Address,
    api::Api,
    responder::{APPROVE, CHOOSE, REJECT},
};

const NOT_AN_APPROVER: &str = "not_an_approver";

pub(super) async fn route(attempt: &Routing, api: &Api, click: Click) -> Result<Routed, Failure> {
    let Click { user, channel, message, actions } = click;
    let (Some(channel), Some(message), Some(action)) = (channel, message, actions.first()) else {
        return Ok(Routed::ignored("not_understood"));
    };
    let address = Address { channel: channel.id, thread_ts: message.thread().to_owned() };
    let conversation = Conversation::of(attempt, &api.connected, &address.thread())?;
    let (name, id) = (action.action_id.as_str(), action.value.as_deref().unwrap_or_default());
    let routed = match (name, name.strip_prefix(CHOOSE).and_then(|index| index.parse().ok())) {
        (APPROVE | REJECT, _) if !api.settings.approvers.contains(&user.id) => {
            Routed::ignored(NOT_AN_APPROVER)
        }
        (APPROVE, _) => conversation.decide(id, Verdict::Approve, &user.id).await?,
        (REJECT, _) => conversation.decide(id, Verdict::Reject, &user.id).await?,
        (_, Some(index)) => {
            // A question in a thread that a schedule opened is put to nobody in particular.
            let (channel, user_team) = (address.channel.clone(), user.team_id);
            let press = Message { channel, user: Some(user.id.clone()), user_team, ..Message::default() };
            let press = Incoming { message: press, is_mention: false, team: None, is_shared: false };
            match press.sender(&api.settings, &api.identity(attempt).await?) {
                Ok(sender) => conversation.choose(&address, id, index, sender, message.ts).await?,
                Err(reason) => Routed::ignored(reason),
            }
        }
        _ => Routed::ignored("not_understood"),
    };
    if let Some(text) = explanation(&routed) {
        attempt.may_act().await;
        let hint = json!({"channel": address.channel, "thread_ts": address.thread_ts, "user": user.id, "text": text});
        api.call_in_background("chat.postEphemeral", hint);
    }
    Ok(routed)
}

/// Returns what to tell a person, alone, whose press did nothing.
fn explanation(routed: &Routed) -> Option<&'static str> {
    let Routed::Ignored { reason } = routed else { return None };
    match reason.as_str() {
        NOT_AN_APPROVER => Some("You are not one of the people who may approve or reject this."),
        ANOTHER_PERSON => Some("This question was put to somebody else."),
        QUESTION_CLOSED => Some("This question can no longer be answered."),
        _ => None,
    }
}
