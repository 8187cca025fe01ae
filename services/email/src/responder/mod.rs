//! The responder sends a conversation's replies as mail.

mod compose;
mod files;
mod smtp;
mod state;

use std::time::Duration;

use everturn_channel::{
    NextPost, Outgoing, Post, Posted, PostsLapsed, ThreadBound, read_approval, read_link,
};
use everturn_contracts::conversation;
use everturn_email_contract::KIND;
use everturn_sdk::{
    Attempt, Backoff, Event, Failure, Performs, Plan, Processor, Recovery, Streams, Terms, events,
};

use self::{
    compose::{Attached, Reply},
    state::State,
};
use crate::{
    Thread,
    account::{Account, Accounts},
    digest,
};

const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(10 * 60) };

pub(crate) struct Responder(pub Accounts);

events! {
    pub enum Emitted { Post(Post), PostsLapsed(PostsLapsed) }
}

impl Processor for Responder {
    /// This name is stored in the journal, so it must not follow the name of the type.
    const NAME: &'static str = "facet";
    const STREAMS: Streams = Streams::Under(conversation::KIND, KIND);
    const BIRTH: Option<&'static str> = Some(ThreadBound::TYPE);

    type State = State;
    type Emits = Emitted;
    type Performs = (Post,);

    fn reconcile(&self, state: &State, plan: &mut Plan<Self>) {
        state.outbox.plan(plan);
    }
}

impl Performs<Post> for Responder {
    /// An SMTP server cannot be asked what it has accepted. A repeat has the same Message-ID, so mailboxes
    /// recognise it.
    fn terms(&self, post: &Post) -> Terms {
        Terms { backoff: BACKOFF, ..post.terms(Recovery::Repeat) }
    }

    async fn perform(&self, attempt: &Attempt<Self, Post>) -> Result<Posted, Failure> {
        let (outbox, project) = (&attempt.state.outbox, attempt.stream().project());
        let (connection, Thread { token }) = outbox.thread.address()?;
        // There is no addressee until a mail in this thread has been admitted for an answer.
        let (Some(next), Some(headers)) = (outbox.next(), attempt.state.addressee(attempt.request.cause))
        else {
            return Ok(Posted::default());
        };
        let Some(markdown) = markdown_of(attempt, next, &headers.from).await? else {
            return Ok(Posted::default());
        };
        let (files, has_more) = match next.outgoing {
            Outgoing::Files { files, .. } => files::of_part(files, next.part),
            _ => (&[][..], false),
        };
        let attached = files::read(attempt, files).await?;
        let account = self.0.open(attempt.store(), project, connection).await?;
        let key = digest(&attempt.idempotency_key());
        let reply = Reply {
            settings: &account.settings,
            headers,
            token: &token,
            key: &key[..16],
            date: attempt.now(),
        };
        let text = |attached| files::with_notes(&markdown, files, attached);
        let id = match send(attempt, &account, &reply, &text(&attached), &attached).await {
            // A server may refuse a file for its size or its type, and the words should still arrive.
            Err(Failure::Permanent(_)) if !attached.is_empty() => {
                send(attempt, &account, &reply, &text(&[]), &[]).await
            }
            sent => sent,
        }?;
        // The outbox would later edit a question that has a reference, and a mail cannot be edited.
        let is_final = matches!(next.outgoing, Outgoing::Text(_) | Outgoing::Files { .. });
        Ok(Posted { reference: is_final.then_some(id), has_more })
    }
}

/// Returns the words of a mail to `to`, or `None` if mail cannot show this message.
async fn markdown_of(
    attempt: &Attempt<Responder, Post>,
    next: NextPost<'_>,
    to: &str,
) -> Result<Option<String>, Failure> {
    let (store, project) = (attempt.store(), attempt.stream().project());
    Ok(match next.outgoing {
        Outgoing::Ask(id) => {
            let call = read_approval(store, project, id).await?;
            let tool = call.map_or_else(|| "a tool".to_owned(), |call| format!("`{}`", call.tool));
            Some(format!(
                "I need approval to call {tool}, and will go on once that is decided. An operator can answer with `everturn approvals`; the id is `{id}`."
            ))
        }
        // A mail has one recipient, who must be the user whose account it is.
        Outgoing::Link(id) => {
            let link = read_link(store, project, KIND, id).await?;
            link.filter(|link| to.eq_ignore_ascii_case(&link.recipient)).map(|link| link.markdown)
        }
        Outgoing::Files { text, .. } => Some(if next.part == 0 { text.clone() } else { String::new() }),
        other => other.as_markdown(),
    })
}

/// Sends one mail, and returns its Message-ID.
async fn send(
    attempt: &Attempt<Responder, Post>,
    account: &Account,
    reply: &Reply<'_>,
    markdown: &str,
    attached: &[Attached<'_>],
) -> Result<String, Failure> {
    let (id, mail) = reply.write(markdown, attached)?;
    if let Err(failure) = smtp::send(attempt, account, &reply.headers.from, &mail).await {
        tracing::warn!(stream = %attempt.stream(), error = %failure, "sending a mail failed");
        return Err(failure);
    }
    Ok(id)
}
