//! This module handles what people tell Everturn itself, which is commands and presses of buttons.

use std::sync::Arc;

use everturn_channel::{ANOTHER_PERSON, Notice, QUESTION_CLOSED};
use everturn_contracts::{
    approval::Verdict,
    conversation::CancelRequested,
    hook::Routed,
    turns::{OpenTurns, Wait},
};
use everturn_sdk::Failure;
use everturn_telegram_contract::Click;
use serde_json::json;

use super::{NOT_ALLOWED, Renewed, Route, renewed_thread};
use crate::buttons;

const NOT_AN_APPROVER: &str = "not_an_approver";

impl Route<'_> {
    pub(super) async fn stop(&self) -> Result<Routed, Failure> {
        self.cancel_turns().await?;
        // The notice is sent even if nothing was running, because an earlier attempt may have done the
        // stopping.
        self.current()?.append(&self.address, "notice", &Notice { text: "Stopped.".to_owned() }).await
    }

    pub(super) async fn renew(&self) -> Result<Routed, Failure> {
        self.cancel_turns().await?;
        let delivery = self.attempt.id;
        self.attempt.record("new", Renewed { thread: self.address.thread(), delivery }).await?;
        let notice = Notice { text: "This is a new conversation.".to_owned() };
        self.conversation(&renewed_thread(self.address, delivery))?
            .append(&self.address, "notice", &notice)
            .await
    }

    pub(super) async fn click(&self, click: &Click) -> Result<Routed, Failure> {
        let routed = match click.data.as_deref().filter(|data| data.starts_with(buttons::CHOICE)) {
            Some(data) => self.choose(click, data).await?,
            None if self.api.settings.approvers.contains(&click.from.id) => self.decide(click).await?,
            None => Routed::ignored(NOT_AN_APPROVER),
        };
        let text = match &routed {
            Routed::Ignored { reason } => match reason.as_str() {
                NOT_AN_APPROVER => "You may not approve or reject this.",
                NOT_ALLOWED | ANOTHER_PERSON => "This question is for somebody else.",
                _ => "This can no longer be answered.",
            },
            _ => "",
        };
        self.attempt.may_act().await;
        // The button spins until this is answered.
        self.api
            .call_in_background("answerCallbackQuery", json!({"callback_query_id": click.id, "text": text}));
        Ok(routed)
    }

    async fn choose(&self, click: &Click, data: &str) -> Result<Routed, Failure> {
        let allowed =
            click.message.as_ref().filter(|_| self.api.settings.allowed_users.contains(&click.from.id));
        let Some(message) = allowed else { return Ok(Routed::ignored(NOT_ALLOWED)) };
        let conversation = self.current()?.direct(message.chat.is_private());
        let Some((question, index)) = buttons::read_choice(conversation.id(), data) else {
            return Ok(Routed::ignored(QUESTION_CLOSED));
        };
        let (sender, reference) = (click.from.id.to_string(), message.message_id.to_string());
        conversation.choose(&self.address, question, index, &sender, reference).await
    }

    async fn decide(&self, click: &Click) -> Result<Routed, Failure> {
        let turns = self.open_turns().await?;
        for wait in turns.0.values().flat_map(|open| &open.turn.waiting_for) {
            let Wait::Approval { id } = wait else { continue };
            let is_pressed = |verdict: &Verdict| click.data == Some(buttons::data(*verdict, id));
            if let Some(verdict) = [Verdict::Approve, Verdict::Reject].into_iter().find(is_pressed) {
                return self.current()?.decide(id, verdict, &click.from.id.to_string()).await;
            }
        }
        Ok(Routed::ignored("approval_closed"))
    }

    /// Cancels the newest turn first, so that no queued turn starts when the one before it ends.
    async fn cancel_turns(&self) -> Result<(), Failure> {
        let (conversation, turns) = (self.current()?, self.open_turns().await?);
        for turn in turns.0.keys().rev().copied() {
            conversation.append(&self.address, &format!("cancel-{turn}"), &CancelRequested { turn }).await?;
        }
        Ok(())
    }

    async fn open_turns(&self) -> Result<Arc<OpenTurns>, Failure> {
        self.current()?.view("open-turns").await
    }
}
