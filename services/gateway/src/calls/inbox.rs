//! Listing what needs a person. A tray only refers to calls, so each is read from its conversation.

use everturn_base::{EventSet, StreamId, limits};
use everturn_contracts::{
    calls::Call,
    conversation::Principal,
    inbox::{Closed, OpenItems, Opened, Tray},
};
use everturn_journal::{Append, NewEvent, Stream};
use futures::future::try_join_all;
use tokio::time::Instant;

use super::track::Tracked;
use crate::{
    conversations::{self, is_of},
    page::Page,
    problem::Result,
    store::{FILLING_TIME, READ_TOGETHER, Store, append, gateway, unless_damaged},
};

pub(super) struct Search<'a> {
    pub tray: Tray,
    /// Whether to look only at the items that are still open.
    pub is_open: bool,
    pub conversation: Option<&'a str>,
    pub user: Option<&'a str>,
    pub tenant: Option<&'a str>,
    pub before: Option<u64>,
    pub limit: usize,
    /// How far each call is followed.
    pub may_matter: fn(&Call) -> bool,
}

impl Search<'_> {
    /// Newest first. `show` may leave a call out.
    pub async fn run<T>(
        &self,
        store: &Store,
        project: &str,
        show: impl Fn(&StreamId, Call) -> Option<T>,
    ) -> Result<Page<T>> {
        let (tray, started) = (store.0.stream(&self.tray.stream(project)?), Instant::now());
        let head = store.promptly(async { Ok(tray.refresh().await?) }).await?;
        let (mut items, mut bytes) = (Vec::new(), 0);
        let mut before = self.before.unwrap_or(u64::MAX).min(head.offset + 1);
        while before > head.incarnation + 1 {
            if started.elapsed() > FILLING_TIME {
                return Ok(Page { items, next: Some(before.to_string()) });
            }
            let (references, reached) = store.promptly(self.references(&tray, before)).await?;
            let reads: Vec<_> = references
                .iter()
                .map(|(offset, item)| unless_damaged(self.read(&tray, *offset, item)))
                .collect();
            for ((offset, item), call) in references.iter().zip(store.promptly(try_join_all(reads)).await?) {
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

    /// Some of the items before an offset, newest first, and the offset down to which they are all.
    async fn references(&self, tray: &Stream, before: u64) -> Result<(Vec<(u64, Opened)>, u64)> {
        let is_wanted =
            |item: &Opened| self.conversation.is_none_or(|id| conversations::id_of(&item.conversation) == id);
        let (mut found, mut reached): (Vec<_>, _) = if self.is_open {
            let view = tray.view::<OpenItems>("open-items").await?;
            let open = view.state.0.range(..before).rev().filter(|(_, item)| is_wanted(item));
            (open.take(READ_TOGETHER + 1).map(|(offset, item)| (*offset, item.clone())).collect(), 0)
        } else {
            let after = before.saturating_sub(limits::PAGE_ITEMS as u64);
            let events = tray.read_page(after, (before - 1 - after) as usize).await?;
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

    async fn read(&self, tray: &Stream, offset: u64, item: &Opened) -> Result<Option<Call>> {
        let conversation = tray.journal().stream(&item.conversation);
        let tracked = Tracked::read(&conversation, item.call, self.may_matter).await?;
        // A removed conversation has no event left that could close its items.
        if tracked.is_none() && self.is_open {
            let closed = Closed { conversation: item.conversation.clone(), call: item.call };
            let event = NewEvent::new(gateway(), &closed)?.with_key(format!("gone#{offset}"));
            let incarnation = Some(tray.head().await?.incarnation);
            let _closed_by_somebody = append(tray, Append { incarnation, ..Append::of([event]) }).await?;
        }
        Ok(tracked.map(|tracked| tracked.call))
    }
}
