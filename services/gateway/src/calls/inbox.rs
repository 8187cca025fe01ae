//! Listing what needs a person. An inbox only refers to calls, so each is read from its conversation.

use everturn_base::{EventSet, StreamId, limits};
use everturn_contracts::{calls::Call, conversation::Principal};
use everturn_descriptor::api::Page;
use everturn_journal::{Append, NewEvent, Stream};
use everturn_projects_contract::{
    inbox::{Closed, Inbox, OpenItems, Opened},
    user_list::UserList,
};
use futures::future::try_join_all;
use tokio::time::Instant;

use super::track::Tracked;
use crate::{
    conversations::{self, is_of, user_lists},
    http::{
        caller::Caller,
        problem::Result,
        store::{FILLING_TIME, READ_TOGETHER, Store, append, gateway, unless_damaged},
    },
};

pub(super) struct Search<'a> {
    pub caller: &'a Caller,
    pub inbox: Inbox,
    /// Whether to look only at the items that are still open.
    pub is_open: bool,
    pub conversation: Option<&'a str>,
    pub user: Option<&'a str>,
    pub tenant: Option<&'a str>,
    pub before: Option<u64>,
    pub limit: usize,
    /// Each call's later events are read for as long as this returns true.
    pub may_matter: fn(&Call) -> bool,
}

impl Search<'_> {
    /// Returns a page of the matching calls, newest first. `show` may leave a call out.
    pub async fn run<T>(
        &self,
        store: &Store,
        project: &str,
        show: impl Fn(&StreamId, Call) -> Option<T>,
    ) -> Result<Page<T>> {
        self.caller.own_tenant("tenant", self.tenant.map(str::to_owned))?;
        let (inbox, started) = (store.0.stream(&self.inbox.stream(project)?), Instant::now());
        let head = store.with_deadline(async { Ok(inbox.refresh().await?) }).await?;
        // A user's list spares the reads of other users' conversations.
        let mut own = None;
        if let Some(user) = self.caller.user().filter(|_| self.conversation.is_none()) {
            store.with_deadline(user_lists::filled(&store.0, project)).await?;
            own = Some(store.with_deadline(user_lists::read(&store.0, project, user)).await?.0.state);
        }
        let (mut items, mut bytes) = (Vec::new(), 0);
        let mut before = self.before.unwrap_or(u64::MAX).min(head.offset + 1);
        while before > head.incarnation + 1 {
            if started.elapsed() > FILLING_TIME {
                return Ok(Page { items, next: Some(before.to_string()) });
            }
            let (references, reached) =
                store.with_deadline(self.references(&inbox, before, own.as_deref())).await?;
            let reads: Vec<_> = references
                .iter()
                .map(|(offset, item)| unless_damaged(self.read(&inbox, *offset, item)))
                .collect();
            for ((offset, item), call) in
                references.iter().zip(store.with_deadline(try_join_all(reads)).await?)
            {
                let Some(call) = call.filter(|call| self.is_for(call.principal.as_ref())) else { continue };
                let size = call.arguments.json().len();
                let Some(shown) = show(&item.conversation, call) else { continue };
                if items.len() == self.limit || bytes > limits::PAGE_BYTES {
                    return Ok(Page { items, next: Some((offset + 1).to_string()) });
                }
                items.push(shown);
                bytes += size;
            }
            before = reached;
        }
        Ok(Page { items, next: None })
    }

    fn is_for(&self, principal: Option<&Principal>) -> bool {
        is_of(principal, self.user, self.tenant)
    }

    /// Returns some of the items before an offset, newest first, and the offset down to which that list is complete.
    async fn references(
        &self,
        inbox: &Stream,
        before: u64,
        own: Option<&UserList>,
    ) -> Result<(Vec<(u64, Opened)>, u64)> {
        let is_wanted = |item: &Opened| {
            self.conversation.is_none_or(|id| conversations::id_of(&item.conversation) == id)
                && own.is_none_or(|own| own.conversations.contains_key(item.conversation.name()))
        };
        let (mut found, mut reached): (Vec<_>, _) = if self.is_open {
            let view = inbox.view::<OpenItems>("open-items").await?;
            let open = view.state.0.range(..before).rev().filter(|(_, item)| is_wanted(item));
            (open.take(READ_TOGETHER + 1).map(|(offset, item)| (*offset, item.clone())).collect(), 0)
        } else {
            let after = before.saturating_sub(limits::PAGE_ITEMS as u64);
            let events = inbox.read_page(after, (before - 1 - after) as usize).await?;
            let opened =
                events.iter().rev().filter_map(|event| Some((event.offset, Opened::decode(event)?.ok()?)));
            (opened.filter(|(offset, item)| *offset < before && is_wanted(item)).collect(), after + 1)
        };
        if let Some((first_left_out, _)) = found.get(READ_TOGETHER) {
            reached = first_left_out + 1;
        }
        found.truncate(READ_TOGETHER);
        Ok((found, reached))
    }

    async fn read(&self, inbox: &Stream, offset: u64, item: &Opened) -> Result<Option<Call>> {
        let conversation = inbox.journal().stream(&item.conversation);
        let tracked = Tracked::read(&conversation, item.call, self.may_matter).await?;
        // A removed conversation has no event left that could close its items.
        if tracked.is_none() && self.is_open {
            let closed = Closed { conversation: item.conversation.clone(), call: item.call };
            let event = NewEvent::new(gateway(), &closed)?.with_key(format!("gone#{offset}"));
            let incarnation = Some(inbox.head().await?.incarnation);
            let _closed_by_somebody = append(inbox, Append { incarnation, ..Append::of([event]) }).await?;
        }
        let is_shown = tracked.is_some() && self.caller.owns(&conversation).await?;
        Ok(tracked.filter(|_| is_shown).map(|tracked| tracked.call))
    }
}
