//! This module decides who may talk, and which messages are meant for the agent.

use everturn_channel::{Conversation, IncomingMessage};
use everturn_contracts::{connection, conversation::Policy, hook::Routed};
use everturn_sdk::{Failure, Timestamp};
use everturn_slack_contract::{File, KIND, Message, Settings, time_of};

use super::{
    Routing,
    ambient::{self, Choice},
    earlier::{self, Earlier},
    files, wording,
};
use crate::{
    Address,
    api::{Api, Identity},
    content, mrkdwn,
};

/// Slack writes its own notices as these users.
const SYSTEM_USERS: [&str; 2] = ["USLACKBOT", "USLACK"];
/// This many files are fetched from the earlier messages of a thread. The others are only named.
const EARLIER_FILES: usize = 4;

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
        let is_reply = message.thread() != message.ts;
        let last_asked = if is_reply || message.edited.is_some() {
            conversation.thread().await?.last_asked.as_ref().map(|(ts, _)| time_of(ts))
        } else {
            None
        };
        // Slack reports every edit of a mention as another mention.
        if message.edited.is_some()
            && (!self.mentions(&bot)
                || message.sent_at() <= last_asked.flatten()
                || message.sent_at() <= erased_at(attempt, api, &address).await?)
        {
            return Ok(Routed::ignored("edit"));
        }
        let policy = match self.policy(attempt, api, &bot, last_asked.is_some()).await? {
            Ok(policy) => policy,
            Err(reason) => return Ok(Routed::ignored(reason)),
        };
        let earlier = if is_reply && last_asked.is_none() && policy == Policy::Queue {
            earlier::read(attempt, api, &bot, message, erased_at(attempt, api, &address).await?).await?
        } else {
            Earlier::default()
        };
        let mut wanted: Vec<_> = files_of(message).collect();
        wanted.extend(earlier.messages.iter().rev().flat_map(files_of).take(EARLIER_FILES));
        let may_answer = last_asked.is_some() && policy == Policy::Queue;
        let text = if may_answer && conversation.question_for(sender).await?.is_some() {
            wording::answer(api, &bot, message).await
        } else {
            wording::text(api, &bot, message, &earlier).await
        };
        let incoming = IncomingMessage {
            reference: message.ts.clone(),
            sender: sender.to_owned(),
            is_from_bot: self.is_from_bot(),
            text,
            attachments: files::fetch(attempt, api, &wanted).await?,
            policy,
        };
        conversation.direct(message.is_direct()).append_message(&address, incoming).await
    }

    /// Decides whether the message starts a turn or is only kept. The inner error is the reason for ignoring it.
    async fn policy(
        &self,
        attempt: &Routing,
        api: &Api,
        bot: &Identity,
        has_joined: bool,
    ) -> Result<Result<Policy, &'static str>, Failure> {
        let message = &self.message;
        if message.is_direct() || self.mentions(bot) {
            return Ok(Ok(Policy::Queue));
        }
        if message.thread() != message.ts && mrkdwn::addresses_somebody(&content::own_words(message)) {
            return Ok(if has_joined { Ok(Policy::Context) } else { Err("not_directed") });
        }
        if has_joined || (bot.user_id.is_some() && message.parent_user_id == bot.user_id) {
            return Ok(Ok(Policy::Queue));
        }
        if self.is_from_bot() || !api.settings.ambient_channels.contains(&message.channel) {
            return Ok(Err("not_directed"));
        }
        Ok(ambient::choose(attempt, api, message).await?.map(|choice| match choice {
            Choice::Speak => Policy::Queue,
            Choice::React => Policy::Context,
        }))
    }

    /// Returns the sender, or the reason why they are ignored.
    pub fn sender(&self, settings: &Settings, bot: &Identity) -> Result<&str, &'static str> {
        let Self { message, .. } = self;
        let ids = || message.user.iter().chain(&message.bot_id);
        if bot.wrote(message) {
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
        self.message.bot_id.is_some() || self.message.senders().any(|id| SYSTEM_USERS.contains(&id))
    }

    /// Returns whether the sender mentions the bot. A mention also arrives as a plain message, and only the first
    /// of the two is stored.
    fn mentions(&self, bot: &Identity) -> bool {
        let is_in_words = |user: &String| mrkdwn::mentions(&content::own_words(&self.message), user);
        self.is_mention || bot.user_id.as_ref().is_some_and(is_in_words)
    }
}

fn files_of(message: &Message) -> impl Iterator<Item = File> {
    message.files.iter().cloned().chain(content::forwarded_files(message))
}

/// Returns when the thread's conversation was last erased, if it ever was.
async fn erased_at(attempt: &Routing, api: &Api, address: &Address) -> Result<Option<Timestamp>, Failure> {
    let id = connection::conversation(&api.connected.project, KIND, &api.connected.name, &address.thread());
    let id = id.map_err(|invalid| Failure::permanent("thread_unusable", invalid))?;
    attempt.store().open(&id).await?.previous_removal_time().await
}
