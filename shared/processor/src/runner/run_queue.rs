//! Shares a worker's processor time between projects.
//!
//! Tokio runs tasks in the order in which they were woken. One project that wakes thousands would make every step of
//! another's turn wait for them all, and the feeds and heartbeats too. So a woken task first waits here, and only a few
//! at a time are handed to Tokio.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use everturn_base::FairQueue;
use parking_lot::Mutex;

/// This many tasks may be in Tokio's own queue. Those that are running do not count, so every thread is kept busy.
const SCHEDULED: u64 = 8;

#[derive(Clone)]
pub(super) struct RunQueue(Arc<Mutex<FairQueue<Arc<QueuedTask>>>>);

struct QueuedTask {
    queue: RunQueue,
    project: Box<str>,
    tokio_waker: Waker,
    stage: Mutex<Stage>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unwoken,
    Waiting,
    Scheduled,
    Ended,
}

impl RunQueue {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(FairQueue::new(SCHEDULED))))
    }

    /// Runs `work` in a project's turns. The result must be a task of its own, because a future that is woken and then
    /// not polled would keep its place.
    pub fn in_turns<F: Future<Output = ()>>(
        &self,
        project: &str,
        work: F,
    ) -> impl Future<Output = ()> + use<F> {
        let (queue, project) = (self.clone(), Box::from(project));
        async move {
            let tokio_waker = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
            let stage = Mutex::new(Stage::Unwoken);
            let task = EndOnDrop(Arc::new(QueuedTask { queue, project, tokio_waker, stage }));
            let (waker, mut work) = (Waker::from(task.0.clone()), pin!(work));
            waker.wake_by_ref();
            poll_fn(|_| {
                if !task.0.advance(Stage::Scheduled, Stage::Unwoken) {
                    return Poll::Pending;
                }
                task.0.give_place_back();
                work.as_mut().poll(&mut Context::from_waker(&waker))
            })
            .await;
        }
    }

    /// Hands tasks to Tokio while there are places. The lock is not held meanwhile, since a runtime that is shutting
    /// down drops a task when it is woken.
    fn schedule(&self) {
        loop {
            let Some(task) = self.0.lock().pop() else { return };
            if task.advance(Stage::Waiting, Stage::Scheduled) {
                task.tokio_waker.wake_by_ref();
            } else {
                self.0.lock().replace(&task.project, 1, 0);
            }
        }
    }
}

impl QueuedTask {
    /// Moves on from a stage, and returns whether the task was at it.
    fn advance(&self, from: Stage, to: Stage) -> bool {
        let mut stage = self.stage.lock();
        let was_there = *stage == from;
        if was_there {
            *stage = to;
        }
        was_there
    }

    fn give_place_back(&self) {
        self.queue.0.lock().replace(&self.project, 1, 0);
        self.queue.schedule();
    }
}

impl Wake for QueuedTask {
    fn wake(self: Arc<Self>) {
        if self.advance(Stage::Unwoken, Stage::Waiting) {
            self.queue.0.lock().push(&self.project, 1, self.clone());
            self.queue.schedule();
        }
    }
}

struct EndOnDrop(Arc<QueuedTask>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        let stage = std::mem::replace(&mut *self.0.stage.lock(), Stage::Ended);
        if stage == Stage::Scheduled {
            self.0.give_place_back();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

    use tokio::task::{JoinSet, yield_now};

    use super::*;

    const STEPS: u64 = 10;

    /// Starts a thousand tasks that are always ready to run, and returns the count of their steps.
    async fn crowd(queue: &RunQueue, tasks: &mut JoinSet<()>) -> Arc<AtomicU64> {
        let steps = Arc::new(AtomicU64::new(0));
        for _ in 0..1000 {
            let steps = steps.clone();
            tasks.spawn(queue.in_turns("loud", async move {
                loop {
                    steps.fetch_add(1, Relaxed);
                    wake_self().await;
                }
            }));
        }
        while steps.load(Relaxed) < 2000 {
            yield_now().await;
        }
        steps
    }

    async fn wake_self() {
        let mut has_waited = false;
        poll_fn(|context| {
            if std::mem::replace(&mut has_waited, true) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    #[tokio::test]
    async fn each_step_of_a_project_waits_for_only_a_few_of_anothers_thousand_tasks() {
        let (queue, mut tasks) = (RunQueue::new(), JoinSet::new());
        let loud_steps = crowd(&queue, &mut tasks).await;
        let quiet = queue.in_turns("quiet", async move {
            let before = loud_steps.load(Relaxed);
            for _ in 0..STEPS {
                wake_self().await;
            }
            let waited_for = loud_steps.load(Relaxed) - before;
            assert!((STEPS..=STEPS * 2 * SCHEDULED).contains(&waited_for), "{waited_for}");
        });
        tokio::spawn(quiet).await.unwrap();
    }

    #[tokio::test]
    async fn aborted_tasks_give_their_places_back() {
        let (queue, mut tasks) = (RunQueue::new(), JoinSet::new());
        crowd(&queue, &mut tasks).await;
        tasks.shutdown().await;
        let waiters = queue.0.lock();
        assert_eq!((waiters.held_by("loud"), waiters.waiting()), (0, 0));
    }
}
