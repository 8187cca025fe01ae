use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Poll, Waker},
    time::Duration,
};

use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::StdRng};
use tokio::{task::JoinHandle, time::Instant};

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
    is_stopped: AtomicBool,
    /// The tasks that were woken while the host was stopped.
    stalled: Mutex<Vec<Waker>>,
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
        Self(Arc::new(Inner {
            origin,
            rng: Mutex::new(rng),
            is_stopped: AtomicBool::new(false),
            stalled: Mutex::default(),
        }))
    }

    pub fn now(&self) -> Timestamp {
        match self.0.origin {
            Some((time, instant)) => time + instant.elapsed(),
            #[expect(clippy::disallowed_methods, reason = "the one reading of the system clock")]
            None => {
                Timestamp::default()
                    + std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH).unwrap_or_default()
            }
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

    /// Runs `work` until it ends or the returned task is dropped.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Task {
        let (host, mut work) = (self.0.clone(), Box::pin(work));
        Task(Some(tokio::spawn(poll_fn(move |context| {
            if host.is_stopped.load(Ordering::Acquire) {
                let mut stalled = host.stalled.lock();
                if host.is_stopped.load(Ordering::Acquire) {
                    stalled.push(context.waker().clone());
                    return Poll::Pending;
                }
            }
            work.as_mut().poll(context)
        }))))
    }

    /// Stops every task at its next await, as SIGSTOP would. Without a thaw, that is a crash.
    pub fn freeze(&self) {
        self.0.is_stopped.store(true, Ordering::Release);
    }

    pub fn thaw(&self) {
        let mut stalled = self.0.stalled.lock();
        self.0.is_stopped.store(false, Ordering::Release);
        stalled.drain(..).for_each(Waker::wake);
    }

    pub fn is_frozen(&self) -> bool {
        self.0.is_stopped.load(Ordering::Acquire)
    }
}

#[must_use = "dropping a task stops it"]
pub struct Task(Option<JoinHandle<()>>);

impl Task {
    pub fn detach(mut self) {
        self.0 = None;
    }

    pub fn abort(&self) {
        if let Some(handle) = &self.0 {
            handle.abort();
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.abort();
    }
}
