//! The conversations that use one session.

use std::collections::HashMap;

use everturn_contracts::mounts::FunctionsChanged;
use everturn_conversation::output::Turns;
use everturn_sdk::{Batch, Store, StreamId, retry_while_unavailable};
use parking_lot::Mutex;
use tokio::time::Instant;

/// Past this many, the conversation that used the session longest ago is forgotten.
const MAX_CONVERSATIONS: usize = 1024;

pub(super) struct SessionConversations {
    store: Store,
    server: String,
    known: Mutex<HashMap<StreamId, ConversationUse>>,
}

#[derive(Clone)]
struct ConversationUse {
    incarnation: u64,
    seen_at: Instant,
    /// The conversation has not been told of a change since it last used the session.
    awaits_changes: bool,
    /// The turn that last made a call, until it has ended, with the session's generation at that call.
    called: Option<(u64, u32)>,
}

impl SessionConversations {
    pub fn new(store: Store, server: String) -> Self {
        Self { store, server, known: Mutex::default() }
    }

    /// Adds a conversation, which from now on is told when the server's functions change.
    pub fn add(&self, stream: &StreamId, incarnation: u64) {
        let mut known = self.known.lock();
        let called = known.remove(stream).and_then(|usage| usage.called);
        if known.len() == MAX_CONVERSATIONS
            && let Some(oldest) =
                known.iter().min_by_key(|(_, usage)| usage.seen_at).map(|(id, _)| id.clone())
        {
            known.remove(&oldest);
        }
        known.insert(
            stream.clone(),
            ConversationUse { incarnation, seen_at: Instant::now(), awaits_changes: true, called },
        );
    }

    /// Notes a call, and returns whether the turn's call before it reached this same session.
    pub fn note_call(&self, stream: &StreamId, turn: u64, generation: u32) -> bool {
        let earlier =
            self.known.lock().get_mut(stream).and_then(|usage| usage.called.replace((turn, generation)));
        earlier == Some((turn, generation))
    }

    pub fn has_callers(&self) -> bool {
        self.known.lock().values().any(|usage| usage.called.is_some())
    }

    pub async fn is_any_turn_open(&self) -> bool {
        let turn_of = |(id, usage): (&StreamId, &ConversationUse)| Some((id.clone(), usage.called?));
        let turns: Vec<_> = self.known.lock().iter().filter_map(turn_of).collect();
        for (id, called) in turns {
            let turn = async {
                let turns = Turns(self.store.open(&id).await?.raw().clone());
                retry_while_unavailable(|| turns.get(called.0)).await
            };
            if matches!(turn.await, Ok(Some(turn)) if turn.ended_at.is_none()) {
                return true;
            }
            if let Some(usage) = self.known.lock().get_mut(&id) {
                usage.called.take_if(|latest| *latest == called);
            }
        }
        false
    }

    /// Tells each conversation that the functions have changed. It does so once, however often the server
    /// repeats itself.
    pub async fn announce_change(&self) {
        let waiting = |(id, usage): (&StreamId, &mut ConversationUse)| {
            std::mem::take(&mut usage.awaits_changes).then(|| (id.clone(), usage.incarnation))
        };
        let waiting: Vec<_> = self.known.lock().iter_mut().filter_map(waiting).collect();
        for (id, incarnation) in waiting {
            let changed = Batch::new().unkeyed(&FunctionsChanged { server: self.server.clone() });
            if let Err(failure) = self.store.open_incarnation(&id, incarnation).write(changed).await {
                tracing::warn!(stream = %id, ?failure, "a conversation was not told that a server's functions changed");
            }
        }
    }
}
