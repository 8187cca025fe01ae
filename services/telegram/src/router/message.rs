//! This module decides who may talk, which messages are meant for the agent, and what the agent reads of
//! them.

use everturn_channel::IncomingMessage;
use everturn_contracts::{conversation::Policy, hook::Routed};
use everturn_sdk::Failure;
use everturn_telegram_contract::{Message, User};

use super::{NOT_ALLOWED, NOT_UNDERSTOOD, Route, Said, content, mentions::Bot};

impl Route<'_> {
    pub(super) async fn message(&self, said: Said) -> Result<Routed, Failure> {
        // The allowed users may have changed since this delivery was stored.
        let is_allowed = |user: &User| self.api.settings.allowed_users.contains(&user.id);
        let Some(sender) = said.message.from.clone().filter(is_allowed) else {
            return Ok(Routed::ignored(NOT_ALLOWED));
        };
        let album = self.album(said).await?;
        // An album's caption may be on any of its pictures.
        let Some(said) = album.iter().find(|said| said.message.text.is_some()).or(album.first()) else {
            return Ok(Routed::ignored(NOT_UNDERSTOOD));
        };
        let message = &said.message;
        let (text, is_private) = (message.text.as_deref().unwrap_or_default(), message.chat.is_private());
        let mut captions = album.iter().filter_map(|said| said.message.text.as_deref());
        let needs_name = !is_private && captions.clone().any(|text| text.contains('@'));
        let username = if needs_name { self.api.username(self.attempt).await? } else { None };
        let bot = Bot(username.as_deref());
        let command = bot.command(text).filter(|_| message.forward_origin.is_none());
        let is_addressed = is_private
            || command.is_some()
            || captions.any(|text| bot.is_mentioned(text))
            || self.is_reply(message);
        // An answer needs no mention, unless it looks as if it were meant for somebody else.
        let is_for_others = content::original(&said.json).is_some() || text.starts_with(['@', '/']);
        let is_answer = !said.is_edit
            && (is_addressed || !is_for_others)
            && self.current()?.question_for(&sender.id.to_string()).await?.is_some();
        if !(is_addressed || is_answer) {
            return Ok(Routed::ignored("not_directed"));
        }
        match command.as_deref() {
            _ if said.is_edit => self.edit(said, &sender).await,
            Some("new") => self.renew().await,
            Some("stop") => self.stop().await,
            _ => self.ask(&album, said, &sender, is_answer.then_some(bot)).await,
        }
    }

    fn is_reply(&self, message: &Message) -> bool {
        let author = message.reply_to_message.as_ref().and_then(|original| original.from.as_ref());
        author.is_some_and(|author| Some(author.id) == self.api.bot_id())
    }

    /// Appends an album, or a message alone, of which `said` is the main part. `answering` is set if it answers a question.
    async fn ask(
        &self,
        album: &[Said],
        said: &Said,
        sender: &User,
        answering: Option<Bot<'_>>,
    ) -> Result<Routed, Failure> {
        let (message, is_to_bot) = (&said.message, self.is_reply(&said.message));
        let mut pieces: Vec<_> = album.iter().map(|said| content::of(&said.json)).collect();
        // Each picture of a forwarded album names the same origin.
        pieces.dedup();
        let text = content::lines(pieces);
        let original = content::original(&said.json).filter(|_| !is_to_bot);
        let with_files: Vec<_> = album.iter().map(|said| &said.json).chain(original).collect();
        let attachments = self.attachments(&with_files).await;
        let reply =
            content::reply_note(&said.json, is_to_bot).filter(|_| !(is_to_bot && answering.is_some()));
        let mut incoming = match answering {
            _ if text.is_empty() && attachments.is_empty() => {
                let Some(note) = content::event_note(&said.json) else {
                    return Ok(Routed::ignored(NOT_UNDERSTOOD));
                };
                IncomingMessage { policy: Policy::Context, ..incoming_message(message, sender, &note) }
            }
            // An answer may have to fit a schema, so it goes without its sender's name and the mention.
            Some(bot) => {
                let answer = if message.chat.is_private() { &text } else { bot.strip_mention(&text) };
                let text = content::lines(reply.into_iter().chain([answer.to_owned()]));
                IncomingMessage { text, ..incoming_message(message, sender, "") }
            }
            None => incoming_message(message, sender, content::lines(reply.into_iter().chain([text])).trim()),
        };
        incoming.attachments = attachments;
        self.current()?.direct(message.chat.is_private()).append_message(&self.address, incoming).await
    }

    /// Appends an edit as context. An edit never starts a conversation, so it cannot bring back anything that
    /// was erased.
    async fn edit(&self, said: &Said, sender: &User) -> Result<Routed, Failure> {
        let (conversation, text) = (self.current()?, content::of(&said.json));
        // A live location is edited every few seconds, and would fill the conversation.
        if text.is_empty() || !said.json["location"].is_null() || conversation.thread().await?.messages == 0 {
            return Ok(Routed::ignored("nothing_to_edit"));
        }
        let text = format!("[An earlier message was edited, and now reads:]\n{text}");
        let incoming_message =
            IncomingMessage { policy: Policy::Context, ..incoming_message(&said.message, sender, &text) };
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
