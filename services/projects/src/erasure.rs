//! Carries out erasures. An erasure ends only when nothing of its conversations is left on the broker.

use std::collections::{BTreeMap, BTreeSet};

use everturn_agent_contract::{ledger::Ledger, memory::Place};
use everturn_contracts::conversation::{self, Message, Principal, PrincipalSet};

use everturn_projects_contract::erasure::{self, Erasure, UserErased};
use everturn_scheduler_contract::schedule::ScriptDue;
use everturn_sdk::{
    Attempt, Failure, Performs, Processor, Stateless, Store, StreamId, Streams, Terms, Timestamp, events,
    retry_while_unavailable,
};
use everturn_secrets::{Keyring, Vault};
use parking_lot::Mutex;

use crate::{
    belongings::{User, erase_stream, vault_failure},
    cases, memories,
    removal::until_done,
};

pub(crate) struct Eraser {
    pub keyring: Keyring,
}

impl Processor for Eraser {
    const NAME: &'static str = "erasure";
    const STREAMS: Streams = Streams::Kind(erasure::KIND);
    const CLEANS_UP: bool = true;

    type State = Stateless;
    type Emits = UserErased;
    type Performs = (Erasure,);
}

impl Performs<Erasure> for Eraser {
    fn terms(&self, _: &Erasure) -> Terms {
        until_done()
    }

    async fn perform(&self, attempt: &Attempt<Self, Erasure>) -> Result<u64, Failure> {
        let erased = match &attempt.request {
            Erasure::Conversation { stream, incarnation } => {
                erase_conversation(
                    attempt.store(),
                    Place { conversation: stream.clone(), incarnation: *incarnation },
                )
                .await
            }
            Erasure::Principal(principal) => self.erase_principal(attempt, principal, Timestamp::NEVER).await,
            Erasure::PrincipalUntil { principal, until } => {
                self.erase_principal(attempt, principal, *until).await
            }
        };
        erased.map_err(Failure::wait_for_repair)
    }
}

impl Eraser {
    async fn erase_principal(
        &self,
        attempt: &Attempt<Self, Erasure>,
        principal: &Principal,
        until: Timestamp,
    ) -> Result<u64, Failure> {
        let (store, project) = (attempt.store(), attempt.stream().project());
        let vault = Vault::new(store.raw(), &self.keyring);
        let (mut report, mut erased, mut gone) = (UserErased::default(), 0, BTreeMap::new());
        let holders = vault.account_holders(project, &principal.user).await.map_err(vault_failure)?;
        let tenants = Mutex::new(BTreeSet::from_iter(holders.into_iter().map(|holder| holder.tenant)));
        // A conversation could be forked, or written to by a schedule, before it is removed. So a second round follows.
        for _ in 0..2 {
            let mut found = conversations_of(store, project, principal, until, &tenants).await?;
            found.retain(|id, incarnation| gone.get(id) != Some(&*incarnation));
            // Only the conversations lead to these, so they go first, or a crash would leave them behind.
            let user = User { store, project, principal, until, conversations: &found };
            report.schedules += user.erase_schedules().await?;
            report.tokens += user.erase_tokens().await?;
            report.cases += cases::erase_of_user(store, (project, principal), &found, until).await?;
            erased += erase(store, &found).await?;
            user.erase_list().await?;
            gone = found;
        }
        report.memory_lines = memories::erase_memory(store, project, principal, until).await?;
        report.accounts = vault.erase_accounts(project, principal, until).await.map_err(vault_failure)?;
        let others = tenants.into_inner().into_iter().filter(|tenant| *tenant != principal.tenant);
        report.same_user = others.map(|tenant| Principal { tenant, user: principal.user.clone() }).collect();
        // A device has no tenant, so its name says whose it is only if no other user has that id.
        if report.same_user.is_empty() {
            let user = User { store, project, principal, until, conversations: &gone };
            report.devices = user.erase_devices(&self.keyring).await?;
        }
        let ledger = Ledger::of(store.raw(), project)?;
        retry_while_unavailable(|| ledger.erase(principal)).await?;
        attempt.record_at_end(move |has_succeeded| Vec::from_iter(has_succeeded.then_some(report)));
        Ok(erased)
    }
}

async fn erase_conversation(store: &Store, place: Place) -> Result<u64, Failure> {
    let erased = erase(store, &BTreeMap::from([(place.conversation.clone(), place.incarnation)])).await?;
    memories::erase_lines_of(store, &place).await?;
    cases::erase_of_conversation(store, &place.conversation, place.incarnation).await?;
    Ok(erased)
}

/// Erases the given incarnation of each conversation, and returns how many of them are gone.
async fn erase(store: &Store, conversations: &BTreeMap<StreamId, u64>) -> Result<u64, Failure> {
    let mut erased = 0;
    for (id, &incarnation) in conversations {
        let stream = store.open_incarnation(id, incarnation);
        erased += u64::from(erase_stream(&stream).await?);
        stream.close().await;
    }
    Ok(erased)
}

events! {
    enum NamesPrincipal { Set(PrincipalSet), Message(Message), Script(ScriptDue) }
}

/// Finds the principal's conversations, and adds to `tenants` each one in which a user has the principal's id.
async fn conversations_of(
    store: &Store,
    project: &str,
    principal: &Principal,
    until: Timestamp,
    tenants: &Mutex<BTreeSet<Option<String>>>,
) -> Result<BTreeMap<StreamId, u64>, Failure> {
    let is_theirs = |event: &NamesPrincipal| {
        let named = match event {
            NamesPrincipal::Set(set) => Some(&set.principal),
            NamesPrincipal::Message(message) => message.principal.as_ref(),
            NamesPrincipal::Script(due) => due.principal.as_ref(),
        };
        let Some(named) = named.filter(|named| named.user == principal.user) else { return false };
        tenants.lock().insert(named.tenant.clone());
        named == principal
    };
    store.search_until(project, conversation::KIND, until, is_theirs).await
}
