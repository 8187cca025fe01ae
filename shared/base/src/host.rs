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

use crate::{Budget, FairPool, Timestamp};

/// The clock, the randomness, the memory and the tasks of one process.
///
/// All access to them goes through this type, so that the same code runs under virtual time and a simulated crash
/// really stops it.
#[derive(Clone)]
pub struct Host(Arc<Inner>);

struct Inner {
    /// Under simulation, this pairs a wall-clock time with an instant of tokio's virtual time.
    origin: Option<(Timestamp, Instant)>,
    rng: Mutex<StdRng>,
    budget: Budget,
    is_stopped: AtomicBool,
    /// The tasks that were woken while the host was stopped.
    stalled: Mutex<Vec<Waker>>,
}

impl Host {
    /// Makes a host with the machine's clock and randomness.
    pub fn system() -> Self {
        Self::new(None, StdRng::from_os_rng())
    }

    /// Makes a host whose wall clock shows `now` and then follows tokio's time.
    pub fn simulated(seed: u64, now: Timestamp) -> Self {
        Self::new(Some((now, Instant::now())), StdRng::seed_from_u64(seed))
    }

    fn new(origin: Option<(Timestamp, Instant)>, rng: StdRng) -> Self {
        Self(Arc::new(Inner {
            origin,
            rng: Mutex::new(rng),
            budget: Budget::unbounded(),
            is_stopped: AtomicBool::new(false),
            stalled: Mutex::default(),
        }))
    }

    /// Returns the wall-clock time.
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

    /// Waits until the wall clock shows `time`.
    pub async fn sleep_until(&self, time: Timestamp) {
        // The wall clock can be set, and the machine can sleep, while the monotonic clock waits.
        const RECHECK: Duration = Duration::from_secs(60);
        while self.now() < time {
            tokio::time::sleep(time.since(self.now()).min(RECHECK)).await;
        }
    }

    /// Returns random bytes. On a system host they are safe to use as secrets.
    pub fn random<const N: usize>(&self) -> [u8; N] {
        self.0.rng.lock().random()
    }

    /// Returns the bytes of memory that the process has for work. Take a permit before you hold something large, and
    /// never wait for a second permit while you hold one.
    pub fn memory(&self) -> &FairPool {
        self.0.budget.work()
    }

    /// Returns the process's whole budget of memory, of which [`Host::memory`] is one pool.
    pub fn budget(&self) -> &Budget {
        &self.0.budget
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

    /// Starts `work` on a task of its own, and returns its result. Unlike a plain future, it goes on while the caller
    /// is not polled, so it may hold what others wait for. The result is `None` if the process is ending.
    pub fn run<T, F>(&self, work: F) -> impl Future<Output = Option<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let (sender, result) = tokio::sync::oneshot::channel();
        let task = self.spawn(async move { drop(sender.send(work.await)) });
        async move {
            let _until_the_result = task;
            result.await.ok()
        }
    }

    /// Stops every task at its next await, as SIGSTOP would. Without a thaw, that is a crash.
    pub fn freeze(&self) {
        self.0.is_stopped.store(true, Ordering::Release);
    }

    /// Lets the tasks go on after [`Host::freeze`].
    pub fn thaw(&self) {
        let mut stalled = self.0.stalled.lock();
        self.0.is_stopped.store(false, Ordering::Release);
        stalled.drain(..).for_each(Waker::wake);
    }

    /// Returns whether the tasks are stopped.
    pub fn is_frozen(&self) -> bool {
        self.0.is_stopped.load(Ordering::Acquire)
    }
}

/// Work that [`Host::spawn`] has started. It stops when this is dropped.
#[must_use = "dropping a task stops it"]
pub struct Task(Option<JoinHandle<()>>);

impl Task {
    /// Lets the work run on with no owner.
    pub fn detach(mut self) {
        self.0 = None;
    }

    /// Stops the work at its next await.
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
