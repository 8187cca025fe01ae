//! The responder sends a conversation's replies as mail.

mod compose;
mod smtp;
mod state;

use std::time::Duration;

use everturn_channel::{Outgoing, Post, Posted, PostsLapsed, ThreadBound, read_approval, read_link};
use everturn_contracts::conversation;
use everturn_email_contract::KIND;
use everturn_sdk::{
    Attempt, Backoff, Event, Failure, Performs, Plan, Processor, Recovery, Streams, Terms, events,
};

use self::{compose::Reply, state::State};
use crate::{Thread, account::Accounts, digest};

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
        let (markdown, is_question) = match outbox.next().map(|next| next.outgoing) {
            Some(Outgoing::Text(markdown)) => (markdown.clone(), false),
            Some(Outgoing::Ask(id)) => {
                let call = read_approval(attempt.store(), project, id).await?;
                let tool = call.map_or_else(|| "a tool".to_owned(), |call| format!("`{}`", call.tool));
                (
                    format!(
                        "I need approval to call {tool}, and will go on once that is decided. An operator can answer with `everturn approvals`; the id is `{id}`."
                    ),
                    true,
                )
            }
            Some(Outgoing::Link(id)) => {
                let to = attempt.state.addressee(attempt.request.cause).map(|headers| &headers.from);
                match read_link(attempt.store(), project, KIND, id).await? {
                    // A mail has one recipient, who must be the user whose account it is.
                    Some(link) if to.is_some_and(|to| to.eq_ignore_ascii_case(&link.recipient)) => {
                        (link.markdown, true)
                    }
                    _ => return Ok(Posted::default()),
                }
            }
            _ => return Ok(Posted::default()),
        };
        // There is no addressee until a mail in this thread has been admitted for an answer.
        let Some(headers) = attempt.state.addressee(attempt.request.cause) else {
            return Ok(Posted::default());
        };
        let account = self.0.open(attempt.store(), project, connection).await?;
        let settings = &account.settings;
        let id = format!(
            "{token}.{}@{}",
            &digest(&attempt.idempotency_key())[..16],
            settings.local_and_domain().1
        );
        let mail =
            Reply { settings, headers, token: &token, id: &id, date: attempt.now() }.write(&markdown)?;
        if let Err(failure) = smtp::send(attempt, &account, &headers.from, &mail).await {
            tracing::warn!(stream = %attempt.stream(), error = %failure, "sending a mail failed");
            return Err(failure);
        }
        // The outbox would later edit a question that has a reference, and a mail cannot be edited.
        Ok(Posted { reference: (!is_question).then_some(id), has_more: false })
    }
}
