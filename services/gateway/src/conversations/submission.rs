//! Writes messages, whichever route they came by: it admits them, stores their files, and appends them.

use std::time::Duration;

use everturn_conversation::binding::{Binding, Speaker};
use everturn_descriptor::api::store::in_time;
use everturn_journal::{Append, Folded, Outcome, Stream};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::{
    attachments::{self, Upload},
    binding::append_messages,
    user_lists::Listing,
};
use crate::{
    admission::{Admission, Work, admit},
    http::{
        caller::Caller,
        problem::{Code, Problem, Result},
        store::{append_work, earlier_outcome},
    },
};

/// How long the files and their message may take to be written, even if nobody waits for them any more.
pub(super) const UPLOAD_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Submission {
    /// The event that creates the conversation comes first, if there is a message among the others.
    pub append: Append,
    pub speakers: Vec<Speaker>,
    pub uploads: Vec<Upload>,
    /// The size of the events.
    pub bytes: usize,
}

impl Submission {
    /// Writes the events, unless `checked` or a limit refuses them. A repeat of what was accepted before gets its
    /// first outcome, even if it would be refused now.
    pub async fn write(self, caller: &Caller, stream: &Stream, checked: Result<()>) -> Result<Outcome> {
        // This comes first, because not even a repeat may learn anything about another tenant's conversation.
        caller.enter_conversation(stream, true).await?;
        let admitted = match checked {
            Ok(()) => Box::pin(admit(caller, stream, Work::Events(&self.append.events))).await,
            Err(refusal) => Err(refusal),
        };
        let admission = match admitted {
            Ok(admission) => admission,
            Err(refusal) => return append_work(stream, self.append, self.bytes, Err(refusal)).await,
        };
        if self.uploads.is_empty() {
            return Box::pin(self.store(caller, stream, admission)).await;
        }
        // Only the files of stored messages count against a limit, so a caller who hangs up must not leave others.
        let ((sender, outcome), caller, own) = (oneshot::channel(), caller.clone(), stream.clone());
        let storing = async move {
            let stored =
                in_time(own.journal(), UPLOAD_TIME, Box::pin(self.store(&caller, &own, admission))).await;
            let _nobody_waits = sender.send(stored);
        };
        stream.journal().host().spawn(everturn_journal::memory::inherit(storing).in_current_span()).detach();
        outcome.await.map_err(|_| Problem::new(Code::BROKER_UNAVAILABLE, "the gateway is stopping"))?
    }

    async fn store(self, caller: &Caller, stream: &Stream, admission: Admission) -> Result<Outcome> {
        let stored = self.store_files(caller, stream).await;
        let Self { append, speakers, bytes, .. } = self;
        let outcome = append_messages(caller, stream, append, &speakers, bytes, stored).await;
        if !matches!(outcome, Ok(Outcome::Committed(_))) {
            admission.refund();
        }
        outcome
    }

    async fn store_files(&self, caller: &Caller, stream: &Stream) -> Result<()> {
        if self.uploads.is_empty() || earlier_outcome(stream, self.append.clone()).await?.is_some() {
            return Ok(());
        }
        // These are early checks, which spare the files. The append makes the final ones.
        let Folded { incarnation, state, .. } = Binding::of(stream).await?;
        state.admit(&self.speakers)?;
        if let Some(principal) = caller.user().filter(|_| state.principal().is_none()) {
            Listing { conversation: stream, incarnation, principal, is_by_user: true }.add_if_kept().await?;
        }
        stream.check_room(self.bytes).await?;
        attachments::store(stream, &self.uploads).await
    }
}
