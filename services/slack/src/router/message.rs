//! This module decides who may talk, which messages are meant for the agent, and what the agent reads of
//! them.

use everturn_channel::{Conversation, IncomingMessage};
use everturn_contracts::{conversation::Policy, hook::Routed};
use everturn_sdk::Failure;
use everturn_slack_contract::{Message, Settings};

use super::{
    Routing,
    ambient::{self, Choice},
    files,
};
use crate::{
    Address,
    api::{Api, Identity},
    mrkdwn,
};

const SLACKBOT: &str = "USLACKBOT";
const NAME_CHARS: usize = 80;

pub(super) struct Incoming {
    pub message: Message,
    pub is_mention: bool,
    /// This is the sender's workspace, unless the message names one.
    pub team: Option<String>,
    /// The channel is shared with another organisation.
    pub is_shared: bool,
}

impl Incoming {
    pub async fn route(self, attempt: &Routing, api: &Api, bot: Identity) -> Result<Routed, Failure> {
        let message = &self.message;
        let sender = match self.sender(&api.settings, &bot) {
            Ok(sender) => sender,
            Err(reason) => return Ok(Routed::ignored(reason)),
        };
        let address = Address { channel: message.channel.clone(), thread_ts: message.thread().to_owned() };
        let conversation = Conversation::of(attempt, &api.connected, &address.thread())?;
        let is_directed = self.is_directed(&bot)
            || (message.thread_ts.is_some() && conversation.thread().await?.last_asked.is_some());
        let policy = if is_directed {
            Policy::Queue
        } else if self.is_from_bot() || !api.settings.ambient_channels.contains(&message.channel) {
            return Ok(Routed::ignored("not_directed"));
        } else {
            match ambient::choose(attempt, api, message).await? {
                Ok(Choice::Speak) => Policy::Queue,
                Ok(Choice::React) => Policy::Context,
                Err(reason) => return Ok(Routed::ignored(reason)),
            }
        };
        let incoming = IncomingMessage {
            reference: message.ts.clone(),
            sender: sender.to_owned(),
            is_from_bot: self.is_from_bot(),
            text: self.text(sender, &bot),
            attachments: files::fetch(attempt, api, &message.files).await,
            policy,
        };
        conversation.direct(message.is_direct()).append_message(&address, incoming).await
    }

    /// Returns the sender, or the reason why they are ignored.
    fn sender(&self, settings: &Settings, bot: &Identity) -> Result<&str, &'static str> {
        let Self { message, .. } = self;
        let ids = || message.user.iter().chain(&message.bot_id);
        if ids().any(|id| bot.user_id.iter().chain(&bot.bot_id).any(|own| own == id)) {
            return Err("own_message");
        }
        let channels = &settings.allowed_channels;
        if !message.is_direct() && !channels.is_empty() && !channels.contains(&message.channel) {
            return Err("channel_not_allowed");
        }
        let is_listed = ids().any(|id| settings.allowed_users.contains(id) || settings.guests.contains(id));
        let is_allowed = is_listed || (settings.allowed_users.is_empty() && self.is_from_member(bot));
        ids().next().filter(|_| is_allowed).map(String::as_str).ok_or("sender_not_allowed")
    }

    fn is_from_member(&self, bot: &Identity) -> bool {
        let Message { user_team, user_profile, team, files, .. } = &self.message;
        let named = user_team.as_ref().or(user_profile.as_ref().and_then(|profile| profile.team.as_ref()));
        let named = named.or(team.as_ref()).or(files.first().and_then(|file| file.user_team.as_ref()));
        let is_own_team = match (named.or(self.team.as_ref()), bot.team_id.as_ref().or(self.team.as_ref())) {
            (Some(senders), Some(own)) => senders == own,
            _ => !self.is_shared,
        };
        is_own_team && !self.is_from_bot()
    }

    fn is_from_bot(&self) -> bool {
        self.message.bot_id.is_some() || self.message.user.as_deref() == Some(SLACKBOT)
    }

    /// Returns whether the message is meant for the agent. A mention also arrives as a plain message, and
    /// only the first of the two is stored.
    fn is_directed(&self, bot: &Identity) -> bool {
        let Message { text, parent_user_id, .. } = &self.message;
        let addresses = |user: &String| {
            parent_user_id.as_ref() == Some(user)
                || text.as_ref().is_some_and(|text| mrkdwn::mentions(text, user))
        };
        self.is_mention || self.message.is_direct() || bot.user_id.as_ref().is_some_and(addresses)
    }

    /// Returns the text for the model. Several people may share a thread in a channel, so there it names the
    /// speaker.
    fn text(&self, sender: &str, bot: &Identity) -> String {
        let Message { text, user_profile, files, .. } = &self.message;
        let mut text = mrkdwn::to_plain_text(text.as_deref().unwrap_or_default(), bot.user_id.as_deref());
        if text.is_empty() && files.is_empty() {
            text = "@you".to_owned();
        }
        let name = user_profile.as_ref().and_then(|profile| profile.real_name.as_deref());
        let name =
            name.map(|name| name.chars().filter(|c| !c.is_control()).take(NAME_CHARS).collect::<String>());
        match name {
            _ if self.message.is_direct() => text,
            Some(name) => format!("{name} (@{sender}): {text}"),
            None => format!("@{sender}: {text}"),
        }
    }
}
