//! Sees an erasure through: it ends only when nothing of its conversations is left on the broker.

use std::collections::BTreeMap;

use everturn_contracts::{
    conversation::{self, Message, Principal, PrincipalSet},
    erasure::{self, Erasure},
};
use everturn_journal::Journal;
use everturn_processor::{
    Attempt, Failure, Nothing, Performs, Processor, Stateless, StreamId, Streams, Terms, events,
};

use crate::{
    DOMAIN,
    removal::{may_pass, until_done},
};

pub(crate) struct Eraser;

impl Processor for Eraser {
    const NAME: &'static str = "erasure";
    const STREAMS: Streams = Streams::Kind(erasure::KIND);

    type State = Stateless;
    type Emits = Nothing;
    type Performs = (Erasure,);
}

impl Performs<Erasure> for Eraser {
    fn terms(&self, _: &Erasure) -> Terms {
        until_done()
    }

    async fn perform(&self, attempt: &Attempt<Self, Erasure>) -> Result<u64, Failure> {
        let principal = match &attempt.request {
            Erasure::Conversation { stream, incarnation } => {
                return erase(attempt, &BTreeMap::from([(stream.clone(), *incarnation)])).await;
            }
            Erasure::Principal(principal) => principal,
        };
        let (journal, project) = (attempt.journal(), attempt.stream().project());
        let found = conversations_of(journal, project, principal).await.map_err(may_pass)?;
        if found.is_empty() {
            return Ok(0);
        }
        let erased = erase(attempt, &found).await?;
        // Any of them could be forked until it was removed.
        let mut forks = conversations_of(journal, project, principal).await.map_err(may_pass)?;
        forks.retain(|id, _| !found.contains_key(id));
        Ok(erased + erase(attempt, &forks).await?)
    }
}

/// Takes each conversation's incarnation, and returns how many of them are gone.
async fn erase(attempt: &Attempt<Eraser, Erasure>, doomed: &BTreeMap<StreamId, u64>) -> Result<u64, Failure> {
    let mut erased = 0;
    for (id, &incarnation) in doomed {
        attempt.may_act().await;
        let stream = attempt.journal().stream(id);
        stream.remove_incarnation(DOMAIN, incarnation).await.map_err(may_pass)?;
        stream.purge_removed().await.map_err(may_pass)?;
        erased += u64::from(stream.head().await.map_err(may_pass)?.incarnation > incarnation);
        stream.release().await;
    }
    Ok(erased)
}

events! {
    enum Voice { Set(PrincipalSet), Message(Message) }
}

async fn conversations_of(
    journal: &Journal,
    project: &str,
    principal: &Principal,
) -> everturn_journal::Result<BTreeMap<StreamId, u64>> {
    let is_theirs = |voice: &Voice| match voice {
        Voice::Set(set) => set.principal == *principal,
        Voice::Message(message) => message.principal.as_ref() == Some(principal),
    };
    journal.streams_holding(project, conversation::KIND, is_theirs).await
}
