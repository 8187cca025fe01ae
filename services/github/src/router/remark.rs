//! This module decides which remarks are requests, and who may make one.

use everturn_channel::IncomingMessage;
use everturn_contracts::{conversation::Policy, hook::Routed};
use everturn_github_contract::{MARKER, Permission, Remark};
use everturn_sdk::Failure;
use serde_json::Value;

use super::Route;
use crate::{
    api::Call,
    events::{Address, Response, Review},
    markdown, repositories,
    responder::Issue,
};

impl Route<'_> {
    pub(super) async fn remark(&self, remark: &Remark) -> Result<Routed, Failure> {
        let login = self.api.login().await?;
        if remark.author.login.eq_ignore_ascii_case(&login) {
            return Ok(Routed::ignored("own_message"));
        }
        let Some(intent) = Intent::of(remark, &login) else { return Ok(Routed::ignored("not_directed")) };
        if !self.may_ask(remark).await? {
            return Ok(Routed::ignored("sender_not_allowed"));
        }
        let address =
            Address { repository: remark.repository.full_name.clone(), number: remark.topic.number };
        let mut conversation = self.conversation(&remark.repository, address.number)?;
        let issue = conversation.view::<Issue>(Issue::VIEW).await?;
        let context = self.context(remark, &address, issue.seen.as_ref(), &login).await?;
        let response = Response {
            turn: None,
            reference: remark.reference.clone(),
            address: address.clone(),
            asker: Some(remark.author.login.clone()),
            review_thread: remark.review_thread.as_ref().map(|thread| thread.root),
            reviewed: context.head.filter(|_| intent == Intent::Review),
        };
        conversation.add_companion_event("response", &response);
        // Only an App may make check runs.
        if response.reviewed.is_some() && self.api.is_app() {
            conversation.add_companion_event("review", &Review(response));
        }
        conversation.add_companion_event("seen", &context.seen);
        repositories::mount(self.attempt, &conversation, &address).await?;
        conversation.append_message(&address, incoming_message(remark, context.text)).await
    }

    /// Asks GitHub for the author's permission, because a payload's `author_association` does not tell a
    /// reader from a writer.
    async fn may_ask(&self, remark: &Remark) -> Result<bool, Failure> {
        let (settings, login) = (&self.api.settings, &remark.author.login);
        if settings.guests.iter().any(|guest| guest.eq_ignore_ascii_case(login)) {
            return Ok(true);
        }
        let asking =
            Call::repository(&remark.repository.full_name, format!("/collaborators/{login}/permission"));
        let permission = match self.api.json::<Value>(&asking).await {
            Ok(mut answer) => serde_json::from_value(answer["permission"].take()).ok(),
            // GitHub may refuse this call to a token. Then only what the association proves counts.
            Err(Failure::Permanent(_)) => match remark.association.as_str() {
                "OWNER" => Some(Permission::Admin),
                "COLLABORATOR" if remark.repository.is_personal() => Some(Permission::Write),
                "COLLABORATOR" => Some(Permission::Read),
                _ => None,
            },
            Err(failure) => return Err(failure),
        };
        Ok(permission >= Some(settings.permission))
    }
}

#[derive(PartialEq)]
enum Intent {
    Answer,
    Review,
}

impl Intent {
    fn of(remark: &Remark, login: &str) -> Option<Self> {
        if let Some(reviewer) = &remark.reviewer {
            return reviewer.eq_ignore_ascii_case(login).then_some(Self::Review);
        }
        let rest = markdown::after_mention(&remark.text, login.trim_end_matches("[bot]"))?.to_lowercase();
        let mut words =
            rest.split(|c: char| !c.is_alphanumeric()).filter(|word| !["", "please"].contains(word));
        Some(if words.next() == Some("review") { Self::Review } else { Self::Answer })
    }
}

fn incoming_message(remark: &Remark, context: String) -> IncomingMessage {
    let author = &remark.author;
    let request = match remark.reviewer {
        Some(_) => format!("{} asks you to review this pull request.", author.login),
        None => format!("{} writes:\n{}", author.login, remark.text),
    };
    IncomingMessage {
        reference: remark.reference.clone(),
        // The id is used because a login can pass to somebody else.
        sender: author.id.to_string(),
        // A bot with a token looks like a person, apart from its marker.
        is_from_bot: author.is_bot() || remark.text.starts_with(MARKER),
        text: context + &request,
        attachments: Vec::new(),
        policy: Policy::Queue,
    }
}
