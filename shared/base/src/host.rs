use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::StdRng};
use tokio::{task::JoinHandle, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::Timestamp;

/// The clock, the randomness and the tasks of one process.
///
/// Everything ambient goes through here, so that the same code runs under virtual time and a
/// simulated crash really stops it.
#[derive(Clone)]
pub struct Host(Arc<Inner>);

struct Inner {
    /// Under simulation: what the wall clock showed at an instant of tokio's virtual time.
    origin: Option<(Timestamp, Instant)>,
    rng: Mutex<StdRng>,
    alive: CancellationToken,
}

impl Host {
    pub fn system() -> Self {
        Self::new(None, StdRng::from_os_rng())
    }

    /// A host whose wall clock shows `now` and then follows tokio's time.
    pub fn simulated(seed: u64, now: Timestamp) -> Self {
        Self::new(Some((now, Instant::now())), StdRng::seed_from_u64(seed))
    }

    fn new(origin: Option<(Timestamp, Instant)>, rng: StdRng) -> Self {
        Self(Arc::new(Inner { origin, rng: Mutex::new(rng), alive: CancellationToken::new() }))
    }

    pub fn now(&self) -> Timestamp {
        match self.0.origin {
            Some((time, instant)) => time + instant.elapsed(),
            #[expect(clippy::disallowed_methods, reason = "the one reading of the system clock")]
            None => Timestamp::default() + std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH).unwrap_or_default(),
        }
    }

    pub async fn sleep_until(&self, time: Timestamp) {
        // The wall clock can be set, and the machine can sleep, while the monotonic clock waits.
        const RECHECK: Duration = Duration::from_secs(60);
        while self.now() < time {
            tokio::time::sleep(time.since(self.now()).min(RECHECK)).await;
        }
    }

    /// Fit for secrets on a system host.
    pub fn random<const N: usize>(&self) -> [u8; N] {
        self.0.rng.lock().random()
    }

    /// Runs `work` until it ends, the returned task is dropped, or the host is killed.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Task {
        let alive = self.0.alive.clone();
        let work = Box::pin(work);
        Task(Some(tokio::spawn(async move {
            tokio::select! {
                biased;
                () = alive.cancelled() => {}
                () = work => {}
            }
        })))
    }

    /// Stops every task at its next await, with no chance to clean up.
    pub fn kill(&self) {
        self.0.alive.cancel();
    }

    pub fn is_killed(&self) -> bool {
        self.0.alive.is_cancelled()
    }
}

#[must_use = "dropping a task stops it"]
pub struct Task(Option<JoinHandle<()>>);

impl Task {
    pub fn detach(mut self) {
        self.0 = None;
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some(handle) = &self.0 {
            handle.abort();
        }
    }
}
