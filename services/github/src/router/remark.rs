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
        let address =
            Address { repository: remark.repository.full_name.clone(), number: remark.topic.number };
        let mut conversation = self.conversation(&remark.repository, address.number)?;
        let issue = conversation.view::<Issue>(Issue::VIEW).await?;
        let (intent, thread) =
            (Intent::of(remark, &login), remark.review_thread.as_ref().map(|thread| thread.root));
        // With no mention, a comment answers only where its author was asked, and only if it addresses nobody else.
        let may_answer = remark.may_be_answer()
            && (intent.is_some()
                || (issue.is_asking(&remark.author.login, thread)
                    && !remark.text.trim_start().starts_with('@')));
        let is_answer =
            may_answer && conversation.question_for(&remark.author.id.to_string()).await?.is_some();
        if intent.is_none() && !is_answer {
            return Ok(Routed::ignored("not_directed"));
        }
        if !self.may_ask(remark).await? {
            return Ok(Routed::ignored("sender_not_allowed"));
        }
        let mut response = Response {
            turn: None,
            reference: remark.reference.clone(),
            address: address.clone(),
            asker: Some(remark.author.login.clone()),
            review_thread: thread,
            reviewed: None,
        };
        if is_answer {
            conversation.add_companion_event("response", &response);
            return conversation
                .append_message(&address, incoming_message(remark, bare_answer(&remark.text, &login)))
                .await;
        }
        let context = self.context(remark, &address, issue.seen.as_ref(), &login).await?;
        response.reviewed = context.head.filter(|_| intent == Some(Intent::Review));
        conversation.add_companion_event("response", &response);
        // Only an App may make check runs.
        if response.reviewed.is_some() && self.api.is_app() {
            conversation.add_companion_event("review", &Review(response));
        }
        conversation.add_companion_event("seen", &context.seen);
        repositories::mount(self.attempt, &conversation, &address).await?;
        let marked = context.marked.map(|remarks| format!("\n\n{remarks}")).unwrap_or_default();
        let text = context.text + &request(remark) + &marked;
        conversation.append_message(&address, incoming_message(remark, text)).await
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

fn request(Remark { author, reviewer, text, .. }: &Remark) -> String {
    match reviewer {
        Some(_) => format!("{} asks you to review this pull request.", author.login),
        None => format!("{} writes:\n{text}", author.login),
    }
}

/// Removes the quotation and the mention that an answer may begin with, so that it can be one of the question's
/// choices or fit its schema.
fn bare_answer(text: &str, login: &str) -> String {
    let is_quoted = |line: &&str| line.starts_with('>') || line.trim().is_empty();
    // Answers between quotations need them.
    let rest = Vec::from_iter(text.lines().skip_while(is_quoted));
    let rest = if rest.iter().any(|line| line.starts_with('>')) { text.to_owned() } else { rest.join("\n") };
    let (first, others) = rest.trim().split_once(char::is_whitespace).unwrap_or_default();
    let name = first.strip_prefix('@').unwrap_or_default().trim_end_matches([',', ':']);
    let is_mention = name.trim_end_matches("[bot]").eq_ignore_ascii_case(login.trim_end_matches("[bot]"));
    let bare = if is_mention { others.trim() } else { rest.trim() };
    (if bare.is_empty() { text } else { bare }).to_owned()
}

fn incoming_message(remark: &Remark, text: String) -> IncomingMessage {
    let author = &remark.author;
    IncomingMessage {
        reference: remark.reference.clone(),
        // The id is used because a login can pass to somebody else.
        sender: author.id.to_string(),
        // A bot with a token looks like a person, apart from its marker.
        is_from_bot: author.is_bot() || remark.text.starts_with(MARKER),
        text,
        attachments: Vec::new(),
        policy: Policy::Queue,
    }
}
