//! The facet: what a thread's conversation says, as mail.

mod compose;
mod smtp;
mod state;

use std::time::Duration;

use everturn_channel::{Bound, Lapsed, Outgoing, Post, Posted, approval};
use everturn_contracts::conversation;
use everturn_hooks::email::KIND;
use everturn_processor::{
    Attempt, Backoff, Event, Failure, Performs, Plan, Processor, Recovery, Streams, Terms, events,
};

use self::{compose::Reply, state::Correspondence};
use crate::{Thread, account::Accounts, digest};

const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(10 * 60) };

pub(crate) struct Facet(pub Accounts);

events! {
    pub enum Emitted { Post(Post), Lapsed(Lapsed) }
}

impl Processor for Facet {
    const NAME: &'static str = "facet";
    const STREAMS: Streams = Streams::Under(conversation::KIND, KIND);
    const BIRTH: Option<&'static str> = Some(Bound::TYPE);

    type State = Correspondence;
    type Emits = Emitted;
    type Performs = (Post,);

    fn reconcile(&self, state: &Correspondence, plan: &mut Plan<Self>) {
        state.outbox.plan(plan);
    }
}

impl Performs<Post> for Facet {
    /// SMTP cannot be asked what it has taken. A repeat has the same Message-ID, by which mailboxes know it.
    fn terms(&self, post: &Post) -> Terms {
        Terms { backoff: BACKOFF, ..post.terms(Recovery::Repeat) }
    }

    async fn perform(&self, attempt: &Attempt<Self, Post>) -> Result<Posted, Failure> {
        let (outbox, project) = (&attempt.state.outbox, attempt.stream().project());
        let (connection, Thread { token }) = outbox.thread.address()?;
        let (markdown, is_question) = match outbox.next().map(|next| next.outgoing) {
            Some(Outgoing::Text(markdown)) => (markdown.clone(), false),
            Some(Outgoing::Ask(id)) => {
                let call = approval(attempt.journal(), project, id).await?;
                let tool = call.map_or_else(|| "a tool".to_owned(), |call| format!("`{}`", call.tool));
                (
                    format!(
                        "I need approval to call {tool}, and will go on once that is decided. An operator can answer with `everturn approvals`; the id is `{id}`."
                    ),
                    true,
                )
            }
            _ => return Ok(Posted::default()),
        };
        // With none, no mail has been admitted for an answer here.
        let Some(letter) = attempt.state.addressee(attempt.request.cause) else {
            return Ok(Posted::default());
        };
        let account = self.0.open(attempt.journal(), project, connection).await?;
        let settings = &account.settings;
        let id = format!(
            "{token}.{}@{}",
            &digest(&attempt.idempotency_key())[..16],
            settings.local_and_domain().1
        );
        let mail =
            Reply { settings, letter, token: &token, id: &id, date: attempt.now() }.write(&markdown)?;
        if let Err(failure) = smtp::send(attempt, &account, &letter.from, &mail).await {
            if let Failure::Permanent(fault) | Failure::Unknown(fault) | Failure::Transient { fault, .. } =
                &failure
            {
                tracing::warn!(stream = %attempt.stream(), error = fault.message, "sending a mail failed");
            }
            return Err(failure);
        }
        // A question with a reference would be closed later, and a mail cannot be changed.
        Ok(Posted { reference: (!is_question).then_some(id), has_more: false })
    }
}
