//! The sessions that are open. Each lives until the turns that used it have ended, and a little longer.

use std::{
    cmp::Reverse,
    collections::HashMap,
    ops::Deref,
    sync::{Arc, Weak},
    time::Duration,
};

use everturn_sdk::{Failure, FairPool, Host, Permit, Task};
use everturn_tools_contract::limits;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

use super::{
    endpoint::{Endpoint, Key},
    session::Session,
};

/// How long a caller waits while every session is in use, and how often it looks for one that no longer is.
const ROOM_TIME: Duration = Duration::from_secs(30);
const ROOM_CHECK: Duration = Duration::from_millis(50);
/// The shortest pause between two looks at whether a session's turns have ended.
const TURN_CHECK: Duration = Duration::from_secs(1);

pub(super) struct Sessions {
    idle_time: Duration,
    remote: FairPool,
    programs: FairPool,
    open: Mutex<Open>,
}

type Open = HashMap<Key, SessionEntry>;
type Slot = OnceCell<Arc<Session>>;

struct SessionEntry {
    slot: Weak<Slot>,
    project: String,
    is_program: bool,
    used_at: Instant,
    /// This task keeps the session open after its last use.
    holder: Option<Task>,
    _permit: Permit,
}

/// Room for one session, which may not have been started yet.
pub(super) struct Reservation<'a> {
    sessions: &'a Sessions,
    key: Key,
    slot: Arc<Slot>,
}

/// One attempt's use of a session.
pub(super) struct SessionGuard<'a> {
    reservation: Reservation<'a>,
    session: Arc<Session>,
    host: Host,
}

impl Sessions {
    pub fn new(idle_time: Duration) -> Self {
        Self {
            idle_time,
            remote: FairPool::with_headroom(limits::MCP_SESSIONS as u64),
            programs: FairPool::with_headroom(limits::MCP_PROGRAMS as u64),
            open: Mutex::default(),
        }
    }

    /// Closes an unused session if that is what makes room, and otherwise waits for the project's turn.
    pub async fn reserve(
        &self,
        project: &str,
        key: Key,
        is_program: bool,
    ) -> Result<Reservation<'_>, Failure> {
        let (pool, deadline) = (self.pool(is_program), Instant::now() + ROOM_TIME);
        let (mut acquiring, mut permit) = (std::pin::pin!(pool.acquire(project, 1)), None);
        loop {
            {
                let open = &mut *self.open.lock();
                let has_ended = |slot: &Slot| slot.get().is_some_and(|session| session.has_ended());
                open.retain(|_, entry| entry.slot.upgrade().is_some_and(|slot| !has_ended(&slot)));
                if let Some(slot) = open.get(&key).and_then(|entry| entry.slot.upgrade()) {
                    return Ok(Reservation { sessions: self, key, slot });
                }
                if let Some(permit) = permit.or_else(|| acquiring.as_mut().now_or_never()) {
                    let slot = Arc::default();
                    let entry = SessionEntry {
                        slot: Arc::downgrade(&slot),
                        project: project.to_owned(),
                        is_program,
                        used_at: Instant::now(),
                        holder: None,
                        _permit: permit,
                    };
                    open.insert(key, entry);
                    return Ok(Reservation { sessions: self, key, slot });
                }
                if Instant::now() >= deadline {
                    return Err(Failure::transient(
                        "tool_busy",
                        "all of this worker's MCP sessions are in use",
                    ));
                }
                self.close_one_for(open, project, is_program);
            }
            permit = timeout(ROOM_CHECK, &mut acquiring).await.ok();
        }
    }

    fn pool(&self, is_program: bool) -> &FairPool {
        if is_program { &self.programs } else { &self.remote }
    }

    /// Closes one unused session, of the project itself or of one that has more sessions than it.
    fn close_one_for(&self, open: &mut Open, project: &str, is_program: bool) {
        let pool = self.pool(is_program);
        let own = pool.held_by(project);
        // Only its holder refers to a session that no attempt uses.
        let is_idle = |entry: &SessionEntry| entry.holder.is_some() && entry.slot.strong_count() == 1;
        let candidates = open.iter().filter(|(_, entry)| entry.is_program == is_program && is_idle(entry));
        let candidates =
            candidates.filter(|(_, entry)| entry.project == project || pool.held_by(&entry.project) > own);
        // A session that has only listed its functions has no state to lose.
        let has_served =
            |slot: Arc<Slot>| slot.get().is_some_and(|session| session.conversations.has_callers());
        let worth = |entry: &SessionEntry| {
            (
                Reverse(pool.held_by(&entry.project)),
                entry.slot.upgrade().is_some_and(has_served),
                entry.used_at,
            )
        };
        if let Some(key) = candidates.min_by_key(|(_, entry)| worth(entry)).map(|(key, _)| *key) {
            open.remove(&key);
        }
    }
}

impl<'a> Reservation<'a> {
    pub fn is_open(&self) -> bool {
        self.slot.initialized()
    }

    /// Starts a session only if there is none, and for one caller at a time.
    pub async fn open(self, endpoint: &Endpoint) -> Result<SessionGuard<'a>, Failure> {
        let session =
            self.slot.get_or_try_init(|| async { endpoint.connect().await.map(Arc::new) }).await?.clone();
        Ok(SessionGuard { reservation: self, session, host: endpoint.store.host().clone() })
    }
}

impl Deref for SessionGuard<'_> {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Drop for SessionGuard<'_> {
    fn drop(&mut self) {
        let Reservation { sessions, key, slot } = &self.reservation;
        let mut open = sessions.open.lock();
        let Some(entry) = open.get_mut(key).filter(|entry| entry.slot.as_ptr() == Arc::as_ptr(slot)) else {
            return;
        };
        if self.session.has_ended() {
            open.remove(key);
            return;
        }
        let (slot, conversations, idle_time) =
            (slot.clone(), self.session.conversations.clone(), sessions.idle_time);
        entry.used_at = Instant::now();
        entry.holder = Some(self.host.spawn(async move {
            tokio::time::sleep(idle_time).await;
            // A turn may wait for a person for hours, and its next call may rely on its last.
            while conversations.is_any_turn_open().await {
                tokio::time::sleep(idle_time.max(TURN_CHECK)).await;
            }
            drop(slot);
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reserves room for a program, and leaves it as a session that nobody uses is left.
    async fn leave_idle(sessions: &Sessions, project: &str, number: u8) {
        let Reservation { key, slot, .. } = sessions.reserve(project, [number; 32], true).await.unwrap();
        let holder = Host::system().spawn(async move {
            let _slot = slot;
            std::future::pending::<()>().await;
        });
        sessions.open.lock().get_mut(&key).unwrap().holder = Some(holder);
    }

    #[tokio::test(start_paused = true)]
    async fn a_project_with_many_sessions_closes_its_own_and_gives_way_to_another() {
        let sessions = Sessions::new(Duration::MAX);
        leave_idle(&sessions, "quiet", 0).await;
        for number in 1..=100 {
            leave_idle(&sessions, "loud", number).await;
        }
        assert!(sessions.open.lock().contains_key(&[0; 32]));
        for number in 101..110 {
            leave_idle(&sessions, "quiet", number).await;
        }
        assert_eq!(["quiet", "loud"].map(|project| sessions.programs.held_by(project)), [10, 14]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_project_whose_calls_hang_leaves_room_for_anothers_session() {
        let (sessions, mut hanging) = (Sessions::new(Duration::MAX), 0);
        let mut reservations = Vec::new();
        while let Ok(reservation) = sessions.reserve("loud", [hanging; 32], true).await {
            reservations.push(reservation);
            hanging += 1;
        }
        assert_eq!(hanging, 24);
        assert!(sessions.reserve("quiet", [255; 32], true).now_or_never().unwrap().is_ok());
    }
}
