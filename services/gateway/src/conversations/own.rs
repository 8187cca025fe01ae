//! Shows a user's chat token that user's conversations.

use std::{collections::BTreeMap, sync::Arc};

use everturn_base::{Invalid, Recorded, Reducer, Skip, Timestamp};
use everturn_contracts::{
    conversation::{ConversationEvent, Policy, Principal},
    overview::Overview,
    turns::Status,
};
use everturn_conversation::binding::Binding;
use everturn_descriptor::api::Page;
use everturn_journal::{Append, Folded, NewEvent, Stream};
use everturn_projects_contract::user_list::{ConversationsUnlisted, ListEntry};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{id_of, user_lists};
use crate::http::{
    problem::Result,
    store::{FILLING_TIME, READ_TOGETHER, Store, append, gateway, unless_damaged},
};

#[derive(Serialize)]
pub(super) struct OwnConversation {
    id: String,
    title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    created_at: Timestamp,
    active_at: Timestamp,
}

/// The title that the user may see. It never comes from a message that the transcript hides from them.
#[derive(Clone, Default, Serialize, Deserialize)]
struct UsersTitle(Option<String>);

impl Reducer for UsersTitle {
    type Consumes = ConversationEvent;

    fn reduce(&mut self, recorded: &Recorded<ConversationEvent>) -> std::result::Result<(), Skip> {
        let gives_title = match &recorded.event {
            ConversationEvent::Message(said) => {
                self.0.is_none() && said.policy != Policy::Context && said.result_of.is_none()
            }
            event => matches!(event, ConversationEvent::Titled(_)),
        };
        if gives_title {
            let mut alone = Overview::default();
            alone.reduce(recorded)?;
            self.0 = alone.title;
        }
        Ok(())
    }
}

/// What an entry of the list leads to.
#[derive(Default)]
enum Found {
    Own(OwnConversation),
    /// The conversation was removed, or somebody else was first to bind it.
    Gone,
    /// It may yet be bound to the user.
    #[default]
    Unbound,
}

async fn find(stream: Stream, entry: ListEntry, user: &Principal) -> Result<Found> {
    stream.refresh().await?;
    let Folded { offset, incarnation, state } = stream.view::<Overview>("overview").await?;
    let title = stream.view::<UsersTitle>("users-title").await?.state;
    let last = stream.event_at(offset).await?;
    // This is read last, so the others cannot be of a later incarnation than the one that it vouches for.
    let binding = Binding::of(&stream).await?;
    Ok(match (&*binding.state, last) {
        _ if binding.incarnation != entry.incarnation => Found::Gone,
        (Binding::Bound(owner), Some(last)) if owner == user && incarnation == entry.incarnation => {
            Found::Own(OwnConversation {
                id: id_of(stream.id()),
                title: Arc::unwrap_or_clone(title).0,
                status: state.status(),
                created_at: entry.created_at,
                active_at: last.time,
            })
        }
        (Binding::Bound(owner), _) if owner != user => Found::Gone,
        _ => Found::Unbound,
    })
}

/// Reads a place in the list, which is a time of creation in microseconds and a conversation's id.
fn parse_cursor(cursor: &str) -> std::result::Result<(i64, String), Invalid> {
    let parse =
        |(time, id): (&str, &str)| Some((time.parse().ok()?, String::from_utf8(hex::decode(id).ok()?).ok()?));
    let place = cursor.split_once('.').and_then(parse);
    place.ok_or_else(|| Invalid::new("cursor", "is not one that this list gave"))
}

/// Returns a page of a user's conversations, newest first. It reads only the conversations on that page.
pub(super) async fn page(
    store: &Store,
    project: &str,
    user: &Principal,
    cursor: Option<&str>,
    limit: usize,
) -> Result<Page<OwnConversation>> {
    let before = cursor.map(parse_cursor).transpose()?;
    store.with_deadline(user_lists::filled(&store.0, project)).await?;
    let (list, list_stream) = store.with_deadline(user_lists::read(&store.0, project, user)).await?;
    let mut left = Vec::new();
    for (id, entry) in &list.state.conversations {
        let place = (entry.created_at.as_micros(), id.as_str());
        if before.as_ref().is_none_or(|(time, id)| place < (*time, id.as_str())) {
            left.push((place, *entry));
        }
    }
    left.sort_unstable_by_key(|(place, _)| *place);

    let (mut items, mut gone, mut reached, started) = (Vec::new(), BTreeMap::new(), None, Instant::now());
    while !left.is_empty() && items.len() < limit && started.elapsed() < FILLING_TIME {
        let batch = left.split_off(left.len().saturating_sub(READ_TOGETHER.min(limit - items.len())));
        let mut reads = Vec::new();
        for ((_, id), entry) in &batch {
            reads.push(unless_damaged(find(store.conversation(project, id)?, *entry, user)));
        }
        let found = store.with_deadline(try_join_all(reads)).await?;
        for ((place, entry), found) in batch.into_iter().zip(found).rev() {
            reached = Some(place);
            match found {
                Found::Own(own) => items.push(own),
                Found::Gone => {
                    gone.insert(place.1.to_owned(), entry.incarnation);
                }
                Found::Unbound => {}
            }
        }
    }
    if !gone.is_empty() {
        let event = NewEvent::new(gateway(), &ConversationsUnlisted { conversations: gone })?;
        let fact = Append { incarnation: Some(list.incarnation), ..Append::of([event]) };
        // This only spares later lists some reads, so a full project must still get its page.
        let _stored_or_not = store.with_deadline(append(&list_stream, fact)).await;
    }
    let next = reached.filter(|_| !left.is_empty()).map(|(time, id)| format!("{time}.{}", hex::encode(id)));
    Ok(Page { items, next })
}
