//! Erases what a user has outside their conversations: schedules, chat tokens, their list and devices.

use std::collections::{BTreeMap, BTreeSet};

use everturn_contracts::{
    conversation::{self, Principal},
    overview::Overview,
};
use everturn_devices_contract::Devices;
use everturn_projects_contract::{
    token::{self, Reach, Token},
    user_list,
};
use everturn_scheduler_contract::{
    Timetable,
    schedule::{self, Schedule},
};
use everturn_sdk::{Batch, Failure, Store, StreamHandle, StreamId, Timestamp};
use everturn_secrets::Keyring;

/// One user, and the conversations that are being erased with them.
pub(crate) struct User<'a> {
    pub store: &'a Store,
    pub project: &'a str,
    pub principal: &'a Principal,
    /// What the user has begun since this time is kept.
    pub until: Timestamp,
    pub conversations: &'a BTreeMap<StreamId, u64>,
}

/// The vault's errors pass, so the erasure is tried again.
pub(crate) fn vault_failure(error: everturn_secrets::Error) -> Failure {
    Failure::transient("erasure_failed", error)
}

/// Removes one incarnation of a stream, and waits until nothing of it is left. Returns whether it is gone.
pub(crate) async fn erase_stream(stream: &StreamHandle) -> Result<bool, Failure> {
    stream.remove().await?;
    stream.purge_removed().await?;
    stream.is_removed().await
}

impl User<'_> {
    /// Erases each schedule that runs for the user or writes to one of the conversations, and returns their number.
    pub async fn erase_schedules(&self) -> Result<usize, Failure> {
        let found = self
            .store
            .search_until(self.project, schedule::KIND, self.until, |it: &Schedule| self.owns(it))
            .await?;
        let mut erased = 0;
        for (id, &incarnation) in &found {
            let stream = self.store.open_incarnation(id, incarnation);
            stream.refresh().await?;
            // A name may have passed to somebody else. Then only its history goes, and what is in force is put back.
            let is_to_come = |it: &Schedule| it.at.is_none_or(|at| at > self.store.host().now());
            let kept = latest_schedule(&stream).await?.filter(|it| !self.owns(it) && is_to_come(it));
            stream.remove().await?;
            match kept {
                Some(kept) => drop(self.store.open(id).await?.write(Batch::new().unkeyed(&kept)).await?),
                None => erased += 1,
            }
            stream.purge_removed().await?;
            stream.close().await;
        }
        Ok(erased)
    }

    fn owns(&self, schedule: &Schedule) -> bool {
        let is_target = |id: &StreamId| {
            schedule.conversation.as_deref() == Some(id.name()) && schedule.channel.as_deref() == id.channel()
        };
        schedule.principal.as_ref() == Some(self.principal) || self.conversations.keys().any(is_target)
    }

    /// Erases each chat token that is for the user or for one of the conversations, or is named after the user and is
    /// not another user's. Returns their number.
    pub async fn erase_tokens(&self) -> Result<usize, Failure> {
        let names = self.conversations.keys().filter(|id| id.channel().is_none()).map(StreamId::name);
        let names = BTreeSet::from_iter(names);
        let may_be_theirs = |token: &Token| {
            let is_named = is_named_after(&token.name, &self.principal.user);
            token.pin.as_ref().is_some_and(|pin| match &pin.reach {
                Reach::Conversation { conversation, .. } => is_named || names.contains(conversation.as_str()),
                Reach::User { principal } => principal == self.principal,
            })
        };
        let mut erased = 0;
        for (id, incarnation) in
            self.store.search_until(self.project, token::KIND, self.until, may_be_theirs).await?
        {
            let stream = self.store.open_incarnation(&id, incarnation);
            stream.refresh().await?;
            let pin = stream.event::<Token>(incarnation + 1).await?.and_then(|token| token.pin);
            if let Some(Reach::Conversation { conversation: name, .. }) = pin.map(|pin| pin.reach)
                && !names.contains(name.as_str())
            {
                let pinned = self.store.open(&conversation::stream(self.project, &name)?).await?;
                let owner = pinned.view::<Overview>("overview").await?.state.principal.clone();
                if owner.is_some_and(|owner| owner != *self.principal) {
                    continue;
                }
            }
            erased += usize::from(erase_stream(&stream).await?);
            stream.close().await;
        }
        Ok(erased)
    }

    /// Erases the list of the user's conversations, unless it has some that the user has begun since.
    pub async fn erase_list(&self) -> Result<(), Failure> {
        let stream = self.store.open(&user_list::stream(self.project, self.principal)?).await?;
        let list = stream.view::<user_list::UserList>("user-list").await?.state;
        if list.conversations.values().all(|entry| entry.created_at <= self.until) {
            erase_stream(&stream).await?;
        }
        stream.close().await;
        Ok(())
    }

    /// Deletes each device that is named after the user, with its push token, and returns their number.
    pub async fn erase_devices(&self, keyring: &Keyring) -> Result<usize, Failure> {
        let devices = Devices::new(self.store.raw(), keyring, self.project)?;
        let registry = devices.registry().await.map_err(vault_failure)?.state;
        let in_time =
            registry.0.iter().filter(|(_, device)| device.enrolled_at <= self.until).map(|(name, _)| name);
        let names = Vec::from_iter(in_time.filter(|name| is_named_after(name, &self.principal.user)));
        for name in &names {
            devices.delete(name).await.map_err(vault_failure)?;
        }
        Ok(names.len())
    }
}

async fn latest_schedule(stream: &StreamHandle) -> Result<Option<Schedule>, Failure> {
    let timetable = stream.view::<Timetable>("timetable").await?.state;
    Ok(timetable.current.as_ref().map(|current| current.schedule.clone()))
}

/// Returns whether a name is a user's id, or begins with it as `ada-phone` and `ada's tablet` do. A dot or an `@`
/// does not end the id, since `ada.lee` and `ada@example.com` are likely to be other people.
fn is_named_after(name: &str, user: &str) -> bool {
    name.strip_prefix(user)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '-', '\'', '’', '/', ':']))
}
