//! Finds the workers whose connection has closed, so that only their term is waited out, and not a whole lease.
//!
//! Safety does not rest on what the broker says here. A worker stops acting when its term ends, whether or not it
//! knows that its connection has closed.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use everturn_base::{KeyRevision, Signal, Task};
use everturn_broker::Connection;
use everturn_journal::Journal;
use tokio::{sync::Notify, time::Instant};

use crate::{
    LEASE,
    view::{Peer, View},
};

/// A worker that has only lost its connection has at least this long to make another.
const TIME_TO_RECONNECT: Duration = Duration::from_millis(250);

pub(crate) struct Hangups {
    journal: Journal,
    /// This holds one watch for each worker's latest heartbeat.
    watches: BTreeMap<String, Watch>,
    pub found: Arc<Notify>,
}

struct Watch {
    revision: KeyRevision,
    is_gone: Signal<bool>,
    _task: Task,
}

impl Hangups {
    pub fn new(journal: Journal) -> Self {
        Self { journal, watches: BTreeMap::new(), found: Arc::default() }
    }

    /// Watches the other workers' latest heartbeats. It leaves out those from before our own last failure, because
    /// their workers may still be on their way back from the same outage.
    pub fn follow(&mut self, view: &View, own_id: &str, failed_at: Option<Instant>) {
        let is_watched = |id: &str, peer: &Peer| {
            id != own_id && !view.is_dead(id) && failed_at.is_none_or(|failed| peer.seen_at > failed)
        };
        self.watches.retain(|id, watch| {
            view.workers.get(id).is_some_and(|peer| peer.revision == watch.revision && is_watched(id, peer))
        });
        for (id, peer) in &view.workers {
            if is_watched(id, peer)
                && !self.watches.contains_key(id)
                && let Some(heartbeat) = view.heartbeat(id)
                && let (Some(connection), Some(term)) = (&heartbeat.connection, heartbeat.term())
            {
                // The worker counts its term from before it sent the heartbeat, so for it the term ends sooner.
                let watch = self.watch(peer.revision, connection.clone(), peer.seen_at + term);
                self.watches.insert(id.clone(), watch);
            }
        }
    }

    /// Returns whether the worker has hung up, and the term of its heartbeat at `revision` is over.
    pub fn is_gone(&self, id: &str, revision: KeyRevision) -> bool {
        self.watches.get(id).is_some_and(|watch| watch.revision == revision && watch.is_gone.get())
    }

    fn watch(&self, revision: KeyRevision, connection: Connection, term_ends: Instant) -> Watch {
        let is_gone = Signal::new(false);
        let (journal, verdict, found) = (self.journal.clone(), is_gone.clone(), self.found.clone());
        let task = self.journal.host().spawn(async move {
            // The verdict takes at least the time to reconnect, so it does not come before the term's end. The next
            // heartbeat usually comes before this sleep ends, so a healthy fleet asks nothing.
            tokio::time::sleep_until(term_ends - TIME_TO_RECONNECT).await;
            if tokio::time::timeout(LEASE, stays_away(&journal, &connection)).await.is_ok() {
                verdict.set(true);
                found.notify_one();
            }
        });
        Watch { revision, is_gone, _task: task }
    }
}

/// Waits until the client has hung up, and has not come back in the time that this takes.
async fn stays_away(journal: &Journal, connection: &Connection) {
    let mut was_away = false;
    loop {
        let is_away = journal.has_hung_up(connection).await;
        if was_away && is_away {
            return;
        }
        was_away = is_away;
        tokio::time::sleep(TIME_TO_RECONNECT).await;
    }
}
