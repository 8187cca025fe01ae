//! One attempt at one message.

use std::time::Duration;

use everturn_channel::{Outgoing, Post, Posted, approval, markdown::Part, tidy};
use everturn_processor::{Attempt, Failure, Performs, Recovery, Terms};
use serde_json::{Value, json};

use super::Facet;
use crate::{
    Address,
    api::{Api, BAD_REQUEST, SEND},
    buttons, html,
};

/// Telegram takes about one message a second in a chat.
const PART_GAP: Duration = Duration::from_secs(1);

type Posting = Attempt<Facet, Post>;

impl Performs<Post> for Facet {
    /// Telegram cannot be asked whether it has a message.
    fn terms(&self, post: &Post) -> Terms {
        post.terms(Recovery::Repeat)
    }

    async fn perform(&self, attempt: &Posting) -> Result<Posted, Failure> {
        let (connection, address) = attempt.state.thread.address()?;
        let next = attempt.state.next();
        let next = next.ok_or_else(|| Failure::permanent("nothing_to_post", "the outbox is empty"))?;
        let (journal, project) = (attempt.journal(), attempt.stream().project());
        let (api, mut has_more) = (self.0.open(journal, project, connection).await?, false);
        let sent = match next.outgoing {
            Outgoing::Text(markdown) => {
                let parts = html::split(markdown);
                let Some(part) = parts.get(next.part) else { return Ok(Posted::default()) };
                has_more = next.part + 1 < parts.len();
                if next.part > 0 {
                    tokio::time::sleep(PART_GAP).await;
                }
                say(attempt, &api, address, part).await?
            }
            Outgoing::Ask(id) => {
                let call = approval(journal, project, id).await?;
                let (text, keyboard) = buttons::question(id, call.as_ref(), &api.settings);
                let mut question = formatted(address, &text);
                if let Some(keyboard) = keyboard {
                    question["reply_markup"] = keyboard;
                }
                api.act(attempt, SEND, &question).await?
            }
            Outgoing::Close(id) => {
                let text = buttons::outcome(approval(journal, project, id).await?.as_ref());
                // An edit with no keyboard takes the buttons away.
                let mut edit = formatted(Address { message_thread_id: None, ..address }, &text);
                edit["message_id"] = next.replaces.and_then(|id| id.parse::<i64>().ok()).into();
                tidy(attempt, async move { api.call("editMessageText", &edit).await }).await;
                return Ok(Posted::default());
            }
            // This channel shows no drafts.
            Outgoing::Draft(_) | Outgoing::Retract => return Ok(Posted::default()),
        };
        Ok(Posted { reference: sent["message_id"].as_i64().map(|id| id.to_string()), has_more })
    }
}

/// Telegram has many ways to word its refusal of markup, so any 400 is worth a try without it.
async fn say(attempt: &Posting, api: &Api, address: Address, part: &Part) -> Result<Value, Failure> {
    match api.act(attempt, SEND, &formatted(address, &part.markup)).await {
        Err(Failure::Permanent(fault)) if fault.code == BAD_REQUEST => {
            api.act(attempt, SEND, &plain(address, &part.plain)).await
        }
        answer => answer,
    }
}

/// For a preview, Telegram would fetch whatever address the model wrote.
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
