//! Keeps the list of each user's conversations.
//!
//! A project has no such lists until its first chat token for a user is issued, so they cost other projects no write.
//! The gateway then reads the project's conversations once, and from then on lists each one as it is bound.

use std::collections::HashMap;

use everturn_base::Timestamp;
use everturn_contracts::{
    conversation::{self, Principal, PrincipalSet},
    limits,
};
use everturn_conversation::binding::Binding;
use everturn_descriptor::api;
use everturn_journal::{Append, Folded, Journal, NewEvent, Outcome, Stream};
use everturn_projects_contract::user_list::{self, ConversationListed, ListsKept, UserList};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::http::{
    problem::{Code, Problem, Result},
    store::{FILLING_TIME, append_work, gateway, unless_damaged},
    tenancy::may_be_a_users,
};

/// How many earlier conversations are read at once to fill the lists.
const FILLED_TOGETHER: usize = 8;

/// The projects whose lists this gateway is filling. Each channel closes when that has ended.
#[derive(Default)]
struct Fillings(Mutex<HashMap<String, watch::Receiver<()>>>);

/// Returns a user's list, and the stream that holds it.
pub(crate) async fn read(
    journal: &Journal,
    project: &str,
    user: &Principal,
) -> Result<(Folded<UserList>, Stream)> {
    let stream = journal.stream(&user_list::stream(project, user)?);
    stream.refresh().await?;
    Ok((stream.view("user-list").await?, stream))
}

async fn kept(journal: &Journal, project: &str) -> Result<Option<ListsKept>> {
    Ok(journal.cached_definition::<ListsKept>(project, ListsKept::NAME).await?.map(|it| it.definition))
}

async fn is_complete(journal: &Journal, project: &str) -> Result<bool> {
    Ok(kept(journal, project).await?.is_some_and(|kept| kept.is_complete))
}

async fn record(journal: &Journal, project: &str, kept: ListsKept) -> Result<()> {
    let stream = journal.definition::<ListsKept>(project, ListsKept::NAME)?;
    let event =
        NewEvent::new(gateway(), &kept)?.with_key(if kept.is_complete { "complete" } else { "begun" });
    append_work(&stream, Append::of([event]), 0, Ok(())).await.map(drop)
}

/// A conversation that is being bound to a principal.
pub(super) struct Listing<'a> {
    pub conversation: &'a Stream,
    pub incarnation: u64,
    pub principal: &'a Principal,
    /// The user's own chat token creates it.
    pub is_by_user: bool,
}

impl Listing<'_> {
    /// Lists the conversation, and runs the write that binds it.
    pub async fn around(&self, binding: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
        let is_listed = self.add_if_kept().await?;
        let outcome = binding.await?;
        // The lists may have been begun, and filled, between the look above and the write.
        if !is_listed && matches!(outcome, Outcome::Committed(_)) {
            self.add_if_kept().await?;
        }
        Ok(outcome)
    }

    /// Lists the conversation if its project keeps lists, and returns whether it did.
    pub async fn add_if_kept(&self) -> Result<bool> {
        let (journal, id) = (self.conversation.journal(), self.conversation.id());
        let is_wanted = may_be_a_users(id)
            && !self.principal.is_stand_in()
            && (self.is_by_user || kept(journal, id.project()).await?.is_some());
        if is_wanted {
            Box::pin(self.add(journal.host().now())).await?;
        }
        Ok(is_wanted)
    }

    async fn add(&self, created_at: Timestamp) -> Result<()> {
        let Self { conversation, incarnation, principal, is_by_user } = *self;
        let (journal, id) = (conversation.journal(), conversation.id());
        let listed =
            ConversationListed { conversation: id.name().to_owned(), incarnation, created_at, is_by_user };
        loop {
            let (list, stream) = read(journal, id.project(), principal).await?;
            if list.state.has(id.name(), incarnation) {
                return Ok(());
            }
            if is_by_user && let Some(wait) = list.state.wait_to_create(created_at) {
                let detail = format!(
                    "this user has created {} conversations in a day, which is the limit `USER_CONVERSATIONS_A_DAY`. \
                    Nobody can raise it; write in one that exists",
                    limits::USER_CONVERSATIONS_A_DAY
                );
                return Err(api::Problem::new(Code::RATE_LIMITED, detail).retry_after(wait).into());
            }
            let append = Append {
                expect_offset: is_by_user.then_some(list.offset),
                ..Append::of([NewEvent::new(gateway(), &listed)?])
            };
            if !matches!(append_work(&stream, append, 0, Ok(())).await?, Outcome::Moved { .. }) {
                return Ok(());
            }
        }
    }
}

/// Lists a fork for its principal, if it has one.
pub(super) async fn add_fork(fork: &Stream) -> Result<()> {
    let Folded { incarnation, state, .. } = Binding::of(fork).await?;
    if let Binding::Bound(principal) = &*state {
        Listing { conversation: fork, incarnation, principal, is_by_user: false }.add_if_kept().await?;
    }
    Ok(())
}

/// Makes the project keep lists from now on. It does not wait until they are filled.
pub(crate) async fn begin(journal: &Journal, project: &str) -> Result<()> {
    if !is_complete(journal, project).await? {
        record(journal, project, ListsKept { is_complete: false }).await?;
        start_filling(journal, project);
    }
    Ok(())
}

/// Waits a short while for the lists to be filled. If the gateway that was filling them has died, this one takes over.
pub(crate) async fn filled(journal: &Journal, project: &str) -> Result<()> {
    if is_complete(journal, project).await? {
        return Ok(());
    }
    let _ended_or_late = tokio::time::timeout(FILLING_TIME, start_filling(journal, project).changed()).await;
    if is_complete(journal, project).await? {
        return Ok(());
    }
    let detail =
        "the project's earlier conversations are still being sorted by user, which happens once; try again";
    Err(Problem::new(Code::GATEWAY_BUSY, detail))
}

fn start_filling(journal: &Journal, project: &str) -> watch::Receiver<()> {
    let start = || {
        let ((running, ended), own, project) = (watch::channel(()), journal.clone(), project.to_owned());
        let filling = async move {
            if let Err(problem) = fill(&own, &project).await {
                tracing::warn!(project, ?problem, "the lists of users' conversations were not filled");
            }
            own.attached::<Fillings>().0.lock().remove(&project);
            drop(running);
        };
        journal.host().spawn(filling).detach();
        ended
    };
    journal.attached::<Fillings>().0.lock().entry(project.to_owned()).or_insert_with(start).clone()
}

async fn fill(journal: &Journal, project: &str) -> Result<()> {
    record(journal, project, ListsKept { is_complete: false }).await?;
    let is_a_users = |set: &PrincipalSet| !set.principal.is_stand_in();
    let bound = journal.streams_holding(project, conversation::KIND, Timestamp::NEVER, is_a_users).await?;
    let ids = Vec::from_iter(bound.into_keys().filter(may_be_a_users));
    futures::stream::iter(ids)
        .map(|id| unless_damaged(add_earlier(journal.stream(&id))))
        .buffer_unordered(FILLED_TOGETHER)
        .try_collect::<()>()
        .await?;
    record(journal, project, ListsKept { is_complete: true }).await
}

async fn add_earlier(conversation: Stream) -> Result<()> {
    conversation.refresh().await?;
    let Folded { incarnation, state, .. } = Binding::of(&conversation).await?;
    if let (Binding::Bound(principal), Some(first)) = (&*state, conversation.event_at(incarnation + 1).await?)
    {
        Listing { conversation: &conversation, incarnation, principal, is_by_user: false }
            .add(first.time)
            .await?;
    }
    conversation.release().await;
    Ok(())
}
