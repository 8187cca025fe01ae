//! This module makes one attempt to post one message.

use std::time::Duration;

use everturn_channel::{Outgoing, Post, Posted, best_effort, markdown::Part, read_approval, read_link};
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

type Posting = Attempt<Responder, Post>;

impl Performs<Post> for Responder {
    /// A post is repeated when its outcome is unknown, because Telegram cannot be asked whether it has a
    /// message.
    fn terms(&self, post: &Post) -> Terms {
        post.terms(Recovery::Repeat)
    }

    async fn perform(&self, attempt: &Posting) -> Result<Posted, Failure> {
        let (connection, address) = attempt.state.thread.address()?;
        let next = attempt.state.next();
        let next = next.ok_or_else(|| Failure::permanent("nothing_to_post", "the outbox is empty"))?;
        let (store, project) = (attempt.store(), attempt.stream().project());
        let (api, mut has_more) = (self.0.open(store, project, connection).await?, false);
        let sent = match next.outgoing {
            Outgoing::Text(markdown) => {
                let parts = html::split(markdown);
                let Some(part) = parts.get(next.part) else { return Ok(Posted::default()) };
                has_more = next.part + 1 < parts.len();
                if next.part > 0 {
                    tokio::time::sleep(PART_GAP).await;
                }
                send_part(attempt, &api, address, part).await?
            }
            Outgoing::Ask(id) => {
                let call = read_approval(store, project, id).await?;
                let (text, keyboard) = buttons::question(id, call.as_ref(), &api.settings);
                let mut question = formatted(address, &text);
                if let Some(keyboard) = keyboard {
                    question["reply_markup"] = keyboard;
                }
                api.call_for(attempt, SEND, &question).await?
            }
            Outgoing::Close(id) => {
                let text = buttons::outcome(read_approval(store, project, id).await?.as_ref());
                // An edit without a keyboard removes the buttons.
                let mut edit = formatted(Address { message_thread_id: None, ..address }, &text);
                edit["message_id"] = next.replaces.and_then(|id| id.parse::<i64>().ok()).into();
                best_effort(attempt, async move { api.call("editMessageText", &edit).await }).await;
                return Ok(Posted::default());
            }
            Outgoing::Link(id) => {
                let Some(link) = read_link(store, project, KIND, id).await? else {
                    return Ok(Posted::default());
                };
                // A user's private chat with the bot has the user's own id.
                let (Ok(chat_id), Some(part)) = (link.recipient.parse(), html::split(&link.markdown).pop())
                else {
                    return Ok(Posted::default());
                };
                send_part(attempt, &api, Address { chat_id, message_thread_id: None }, &part).await?
            }
            // This channel shows no drafts.
            _ => return Ok(Posted::default()),
        };
        Ok(Posted { reference: sent["message_id"].as_i64().map(|id| id.to_string()), has_more })
    }
}

/// Sends a part, and sends it again as plain text after any 400, because Telegram words its refusal of markup
/// in many ways.
async fn send_part(attempt: &Posting, api: &Api, address: Address, part: &Part) -> Result<Value, Failure> {
    match api.call_for(attempt, SEND, &formatted(address, &part.markup)).await {
        Err(Failure::Permanent(fault)) if fault.code == BAD_REQUEST => {
            api.call_for(attempt, SEND, &plain(address, &part.plain)).await
        }
        answer => answer,
    }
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
