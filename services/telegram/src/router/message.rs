//! This module decides who may talk, which messages are meant for the agent, and what the agent reads of
//! them.

use everturn_channel::IncomingMessage;
use everturn_contracts::{conversation::Policy, hook::Routed};
use everturn_sdk::Failure;
use everturn_telegram_contract::{Message, User};

use super::{NOT_UNDERSTOOD, Route, mentions::Bot};

impl Route<'_> {
    pub(super) async fn message(&self, message: &Message, is_edit: bool) -> Result<Routed, Failure> {
        // The allowed users may have changed since this delivery was stored.
        let sender = message.from.as_ref().filter(|user| self.api.settings.allowed_users.contains(&user.id));
        let Some(sender) = sender else { return Ok(Routed::ignored("sender_not_allowed")) };
        let (text, is_private) = (message.text.as_deref().unwrap_or_default(), message.chat.is_private());
        let needs_name = !is_private && text.contains('@');
        let username = if needs_name { self.api.username(self.attempt).await? } else { None };
        let bot = Bot(username.as_deref());
        let command = bot.command(text).filter(|_| message.forward_origin.is_none());
        if !(is_private || command.is_some() || bot.is_mentioned(text) || self.is_reply(message)) {
            return Ok(Routed::ignored("not_directed"));
        }
        match command.as_deref() {
            _ if is_edit => self.edit(message, sender, text).await,
            Some("new") => self.renew().await,
            Some("stop") => self.stop().await,
            _ => self.ask(message, sender, text).await,
        }
    }

    fn is_reply(&self, message: &Message) -> bool {
        let author = message.reply_to_message.as_ref().and_then(|original| original.from.as_ref());
        author.is_some_and(|author| Some(author.id) == self.api.bot_id())
    }

    async fn ask(&self, message: &Message, sender: &User, text: &str) -> Result<Routed, Failure> {
        let (attachment, mut text) = (self.attachment(message).await, text.to_owned());
        if let Some(content) = message.other_content() {
            text += &format!("\n[The message holds {content}, which cannot be shown here.]");
        }
        if text.is_empty() && attachment.is_none() {
            return Ok(Routed::ignored(NOT_UNDERSTOOD));
        }
        let incoming_message = IncomingMessage {
            attachments: attachment.into_iter().collect(),
            ..incoming_message(message, sender, text.trim())
        };
        self.current()?
            .direct(message.chat.is_private())
            .append_message(&self.address, incoming_message)
            .await
    }

    /// Appends an edit as context. An edit never starts a conversation, so it cannot bring back anything that
    /// was erased.
    async fn edit(&self, message: &Message, sender: &User, text: &str) -> Result<Routed, Failure> {
        let conversation = self.current()?;
        if text.is_empty() || conversation.thread().await?.messages == 0 {
            return Ok(Routed::ignored("nothing_to_edit"));
        }
        let text = format!("[An earlier message was edited, and now reads:]\n{text}");
        let incoming_message =
            IncomingMessage { policy: Policy::Context, ..incoming_message(message, sender, &text) };
        conversation.append_message(&self.address, incoming_message).await
    }
}

/// Builds the message. Several people share a group's conversation, so there the text names the speaker.
fn incoming_message(message: &Message, sender: &User, text: &str) -> IncomingMessage {
    let name: String = sender.first_name.chars().filter(|c| !c.is_control()).collect();
    IncomingMessage {
        reference: message.message_id.to_string(),
        sender: sender.id.to_string(),
        is_from_bot: sender.is_bot,
        text: if message.chat.is_private() {
            text.to_owned()
        } else {
            format!("{name} ({}): {text}", sender.id)
        },
        attachments: Vec::new(),
        policy: Policy::Queue,
    }
}
