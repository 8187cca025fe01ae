//! This module makes one attempt to post one message.

use std::time::Duration;

use everturn_channel::{
    Choices, NextPost, Outgoing, Post, Posted, best_effort, markdown::Part, read_approval, read_link,
};
use everturn_sdk::{Attempt, Failure, Performs, Recovery, Terms};
use everturn_telegram_contract::KIND;
use serde_json::{Value, json};

use super::Responder;
use crate::{
    Address,
    api::{Api, BAD_REQUEST, SEND},
    buttons, html,
};

/// Telegram accepts about one message a second in a chat.
const PART_GAP: Duration = Duration::from_secs(1);
const EDIT: &str = "editMessageText";

pub(super) struct Posting<'a> {
    pub attempt: &'a Attempt<Responder, Post>,
    pub api: Api,
    pub address: Address,
    pub next: NextPost<'a>,
}

impl Performs<Post> for Responder {
    /// A post is repeated when its outcome is unknown, because Telegram cannot be asked whether it has a
    /// message.
    fn terms(&self, post: &Post) -> Terms {
        post.terms(Recovery::Repeat)
    }

    async fn perform(&self, attempt: &Attempt<Self, Post>) -> Result<Posted, Failure> {
        let (connection, address) = attempt.state.thread.address()?;
        let next = attempt.state.next();
        let next = next.ok_or_else(|| Failure::permanent("nothing_to_post", "the outbox is empty"))?;
        let (store, project) = (attempt.store(), attempt.stream().project());
        let posting = Posting { attempt, api: self.0.open(store, project, connection).await?, address, next };
        if next.part > 0 {
            tokio::time::sleep(PART_GAP).await;
        }
        match next.outgoing {
            Outgoing::Text(markdown) => posting.text(markdown, None).await,
            Outgoing::Question(question) => {
                posting.text(&question.text, Some(buttons::choices(attempt.stream(), question))).await
            }
            Outgoing::QuestionClosed { question, chosen } => {
                Ok(posting.close(question, chosen.as_deref()).await)
            }
            Outgoing::Files { text, files } => posting.files(text, files).await,
            Outgoing::Progress(markdown) => posting.progress(markdown).await,
            Outgoing::Ask(id) => {
                let call = read_approval(store, project, id).await?;
                let (text, keyboard) = buttons::question(id, call.as_ref(), &posting.api.settings);
                let question = with_keyboard(formatted(address, &text), keyboard);
                Ok(posted(&posting.api.call_for(attempt, SEND, &question).await?, false))
            }
            Outgoing::Close(id) => {
                let text = buttons::outcome(read_approval(store, project, id).await?.as_ref());
                Ok(posting.edit_text(&text).await)
            }
            Outgoing::Link(id) => {
                let Some(link) = read_link(store, project, KIND, id).await? else {
                    return Ok(Posted::default());
                };
                // A user's private chat with the bot has the user's own id.
                let Ok(chat_id) = link.recipient.parse() else { return Ok(Posted::default()) };
                Posting { address: Address::of_chat(chat_id), ..posting }.text(&link.markdown, None).await
            }
            // This channel shows no drafts.
            Outgoing::Draft(_) | Outgoing::Retract => Ok(Posted::default()),
        }
    }
}

impl Posting<'_> {
    /// Sends the next part of a text. The keyboard goes under the last.
    async fn text(&self, markdown: &str, keyboard: Option<Value>) -> Result<Posted, Failure> {
        let parts = html::split(markdown);
        let Some(part) = parts.get(self.next.part) else { return Ok(Posted::default()) };
        let has_more = self.next.part + 1 < parts.len();
        Ok(posted(&self.send_part(part, keyboard.filter(|_| !has_more)).await?, has_more))
    }

    /// Sends a part, and sends it again as plain text after any 400, because Telegram words its refusal of markup
    /// in many ways.
    pub async fn send_part(&self, part: &Part, keyboard: Option<Value>) -> Result<Value, Failure> {
        let Self { attempt, api, address, .. } = self;
        match api
            .call_for(attempt, SEND, &with_keyboard(formatted(*address, &part.markup), keyboard.clone()))
            .await
        {
            Err(Failure::Permanent(fault)) if fault.code == BAD_REQUEST => {
                api.call_for(attempt, SEND, &with_keyboard(plain(*address, &part.plain), keyboard)).await
            }
            answer => answer,
        }
    }

    /// Removes a question's buttons. A press leaves no message in the chat, so the choice takes their place.
    async fn close(&self, question: &Choices, chosen: Option<&str>) -> Posted {
        let answered = html::split(&question.text).pop().zip(chosen);
        let text = answered.map(|(last, chosen)| format!("{}\n\n✓ {}", last.markup, html::escape(chosen)));
        match text.filter(|text| html::fits(text)) {
            Some(text) => self.edit_text(&text).await,
            None => self.edit("editMessageReplyMarkup", json!({"chat_id": self.address.chat_id})).await,
        }
    }

    async fn progress(&self, markdown: &str) -> Result<Posted, Failure> {
        let Some(part) = html::split(markdown).into_iter().next() else { return Ok(Posted::default()) };
        if self.next.replaces.is_some() {
            return Ok(self.edit_text(&part.markup).await);
        }
        let mut report = formatted(self.address, &part.markup);
        report["disable_notification"] = true.into();
        match self.api.call_for(self.attempt, SEND, &report).await {
            // No message should wait while a report is tried again. The next report is posted in its place.
            Err(Failure::Transient { .. } | Failure::Unknown(_)) => Ok(Posted::default()),
            sent => Ok(posted(&sent?, false)),
        }
    }

    /// Replaces the earlier message's text. It has no keyboard, so any buttons go.
    async fn edit_text(&self, html: &str) -> Posted {
        self.edit(EDIT, formatted(Address::of_chat(self.address.chat_id), html)).await
    }

    async fn edit(&self, method: &'static str, mut edit: Value) -> Posted {
        edit["message_id"] = self.next.replaces.and_then(|id| id.parse::<i64>().ok()).into();
        let api = self.api.clone();
        best_effort(self.attempt, async move { api.call(method, &edit).await }).await;
        Posted::default()
    }
}

pub(super) fn posted(sent: &Value, has_more: bool) -> Posted {
    Posted { reference: sent["message_id"].as_i64().map(|id| id.to_string()), has_more }
}

fn with_keyboard(mut message: Value, keyboard: Option<Value>) -> Value {
    if let Some(keyboard) = keyboard {
        message["reply_markup"] = keyboard;
    }
    message
}

/// Builds a message without previews, because Telegram would fetch whatever URL the model wrote.
fn plain(address: Address, text: &str) -> Value {
    let mut message = json!(address);
    message["text"] = text.into();
    message["link_preview_options"] = json!({"is_disabled": true});
    message
}

fn formatted(address: Address, html: &str) -> Value {
    let mut message = plain(address, html);
    message["parse_mode"] = "HTML".into();
    message
}
