//! The sessions that are open. Each lives while it is used, and for a little longer.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use everturn_base::{Host, Task, limits};
use everturn_processor::Failure;
use parking_lot::Mutex;
use rmcp::{Peer, RoleClient, model::ClientConfig, service::RunningService};
use tokio::sync::OnceCell;

use super::program::Program;

pub(super) type Key = [u8; 32];

/// Dropping it ends the session, and the program with all that it started.
pub(super) struct Session {
    pub service: RunningService<RoleClient, ClientConfig>,
    pub _program: Option<Program>,
}

pub(super) struct Sessions {
    idle_time: Duration,
    open: Mutex<HashMap<Key, Entry>>,
}

type Slot = OnceCell<Session>;

struct Entry {
    slot: Weak<Slot>,
    /// Holds the slot for a while after its last use.
    linger: Option<Task>,
}

/// One attempt's use of a session.
pub(super) struct Lease<'a> {
    pub peer: Peer<RoleClient>,
    /// What a signature for this server names it.
    pub audience: String,
    sessions: &'a Sessions,
    host: Host,
    key: Key,
    slot: Arc<Slot>,
}

impl Sessions {
    pub fn new(idle_time: Duration) -> Self {
        Self { idle_time, open: Mutex::default() }
    }

    /// `start` runs only if there is no session, and for one caller at a time.
    pub async fn lease(
        &self,
        host: &Host,
        key: Key,
        audience: String,
        start: impl Future<Output = Result<Session, Failure>>,
    ) -> Result<Lease<'_>, Failure> {
        let slot = self.slot(key)?;
        let peer = slot.get_or_try_init(|| start).await?.service.peer().clone();
        Ok(Lease { peer, audience, sessions: self, host: host.clone(), key, slot })
    }

    fn slot(&self, key: Key) -> Result<Arc<Slot>, Failure> {
        let mut open = self.open.lock();
        let has_ended = |slot: &Slot| slot.get().is_some_and(|session| session.service.is_transport_closed());
        open.retain(|_, entry| entry.slot.upgrade().is_some_and(|slot| !has_ended(&slot)));
        if let Some(slot) = open.get(&key).and_then(|entry| entry.slot.upgrade()) {
            return Ok(slot);
        }
        if open.len() >= limits::MCP_SESSIONS {
            // Only its linger holds a session that no attempt uses.
            let idle =
                open.iter().find(|(_, entry)| entry.linger.is_some() && entry.slot.strong_count() == 1);
            let busy = || {
                Failure::transient("tool_busy", format!("{} MCP sessions are in use", limits::MCP_SESSIONS))
            };
            let idle = *idle.ok_or_else(busy)?.0;
            open.remove(&idle);
        }
        let slot = Arc::default();
        open.insert(key, Entry { slot: Arc::downgrade(&slot), linger: None });
        Ok(slot)
    }
}

impl Lease<'_> {
    /// Later attempts get a new session.
    pub fn retire(&self) {
        self.sessions.open.lock().retain(|_, entry| !self.is_of(entry));
    }

    fn is_of(&self, entry: &Entry) -> bool {
        entry.slot.as_ptr() == Arc::as_ptr(&self.slot)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        if let Some(entry) = self.sessions.open.lock().get_mut(&self.key).filter(|entry| self.is_of(entry)) {
            let (slot, idle_time) = (self.slot.clone(), self.sessions.idle_time);
            entry.linger = Some(self.host.spawn(async move {
                tokio::time::sleep(idle_time).await;
                drop(slot);
            }));
        }
    }
}
