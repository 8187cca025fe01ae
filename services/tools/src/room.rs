//! Makes a tool's answer wait for room in memory, and keeps that wait out of the call's time-out.
//!
//! An answer's size is known only once the tool has acted. So a call holds no memory while it waits for its tool, and
//! the rest of a large answer stays in the connection until there is room for it.

use std::{pin::pin, sync::Arc, time::Duration};

use everturn_http::{Body, Response, SendError, header::CONTENT_LENGTH};
use everturn_sdk::{Growing, Host};
use futures::stream;
use tokio::{
    sync::{Mutex, watch},
    time::{Instant, timeout},
};

/// The longest that one call waits for memory. It is well within the time after which a call is overdue.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(5 * 60);
/// An answer this small never waits.
const SMALL_BYTES: u64 = 32 * 1024;
/// An answer of unknown length asks for room in steps of this size.
const STEP_BYTES: u64 = 128 * 1024;
/// No server gives up on its reader this soon.
const HARMLESS_WAIT: Duration = Duration::from_secs(1);
/// A time-out that a pause has put off is looked at no more often than this.
const RECHECK: Duration = Duration::from_millis(100);

/// The time for which answers were not read, for want of memory, or for which a server has waited for the user.
#[derive(Clone, Default)]
pub(crate) struct Pauses(watch::Sender<Paused>);

#[derive(Default)]
struct Paused {
    earlier: Duration,
    /// When the present pause began, and how many answers wait in it.
    present: Option<(Instant, usize)>,
}

pub(crate) struct Pause<'a>(&'a Pauses);

impl Pauses {
    pub fn begin(&self) -> Pause<'_> {
        self.0.send_modify(|paused| paused.present.get_or_insert((Instant::now(), 0)).1 += 1);
        Pause(self)
    }

    fn total(&self) -> Duration {
        let paused = self.0.borrow();
        paused.earlier + paused.present.map(|(since, _)| since.elapsed()).unwrap_or_default()
    }

    /// Waits until no answer waits for memory.
    pub async fn over(&self) {
        let _sender_is_here = self.0.subscribe().wait_for(|paused| paused.present.is_none()).await.is_ok();
    }

    /// Runs `work` for at most `time`, not counting pauses. Returns `None` if the time ran out.
    pub async fn within<T>(&self, time: Duration, work: impl Future<Output = T>) -> Option<T> {
        self.within_besides(&Self::default(), time, work).await
    }

    /// Works like [`Pauses::within`], and does not count the pauses of `asking` either, however long they are.
    pub async fn within_besides<T>(
        &self,
        asking: &Self,
        time: Duration,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let asked_before = asking.total();
        let (began, before, mut left, mut work) = (Instant::now(), self.total(), time, pin!(work));
        loop {
            if let Ok(output) = timeout(left, &mut work).await {
                return Some(output);
            }
            let used = began.elapsed().saturating_sub(self.total().saturating_sub(before).min(LONGEST_WAIT));
            let used = used.saturating_sub(asking.total().saturating_sub(asked_before));
            left = time.checked_sub(used).filter(|left| !left.is_zero())?.max(RECHECK);
        }
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|paused| match paused.present.take() {
            Some((since, 1)) => paused.earlier += since.elapsed(),
            present => paused.present = present.map(|(since, waiting)| (since, waiting - 1)),
        });
    }
}

/// The memory of one call's answers. It is given back when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Room {
    memory: Arc<Mutex<Growing>>,
    pub pauses: Pauses,
}

impl Room {
    pub fn new(host: &Host, project: &str) -> Self {
        Self { memory: Arc::new(Mutex::new(host.budget().growing(project))), pauses: Pauses::default() }
    }

    /// Returns whether the call has waited for so long that its server may have hung up because of that.
    pub fn has_waited(&self) -> bool {
        self.pauses.total() >= HARMLESS_WAIT
    }

    /// Waits for room for `bytes` more. Returns false if the call has waited for too long.
    async fn add(&self, bytes: u64) -> bool {
        let (mut memory, _pause) = (self.memory.lock().await, self.pauses.begin());
        let wanted = memory.amount() + bytes;
        timeout(LONGEST_WAIT.saturating_sub(self.pauses.total()), memory.grow_to(wanted)).await.is_ok()
    }

    /// Waits for room for an answer that has arrived already. Its connection is not read meanwhile.
    pub async fn add_arrived(&self, bytes: u64, connection: &Pauses) {
        if bytes > SMALL_BYTES {
            let _pause = connection.begin();
            // Dropping the answer would lose it for little gain, so it goes on even if no room came.
            self.add(bytes).await;
        }
    }

    /// Makes a body wait for room as it is read. Each of its bytes, up to `most_bytes`, counts `copies` times.
    pub fn meter(&self, response: Response<Body>, most_bytes: usize, copies: u64) -> Response<Body> {
        let declared: u64 = response.header(CONTENT_LENGTH).and_then(|it| it.parse().ok()).unwrap_or(0);
        let Response { status, headers, body } = response;
        let start = (self.clone(), body, 0_u64, 0_u64);
        let chunks = stream::try_unfold(start, move |(room, mut body, received, mut covered)| async move {
            let known = declared.max(received).min(most_bytes as u64);
            if known > covered.max(SMALL_BYTES) {
                let wanted = known.next_multiple_of(STEP_BYTES);
                if !room.add((wanted - covered) * copies).await {
                    return Err(SendError::Interrupted("the worker had no memory for the answer".to_owned()));
                }
                covered = wanted;
            }
            let Some(chunk) = body.chunk(Duration::MAX).await? else { return Ok(None) };
            let received = received + chunk.len() as u64;
            Ok(Some((chunk, (room, body, received, covered))))
        });
        Response { status, headers, body: Body::from_stream(chunks) }
    }
}
