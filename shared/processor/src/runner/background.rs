//! Runs background jobs. For each type of job, one runs and the latest waits.

use std::{any::TypeId, collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use everturn_base::Task;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::ActorContext;
use crate::{Processor, effects::Job};

pub(super) struct Lanes<P>(BTreeMap<TypeId, (Arc<Lane<P>>, Task)>);

struct Lane<P> {
    latest: Mutex<Option<Job<P>>>,
    wake_up: Notify,
}

impl<P> Default for Lanes<P> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<P: Processor> Lanes<P> {
    pub fn submit(&mut self, lane: TypeId, job: Job<P>, processor: &Arc<P>, context: &ActorContext) {
        let (lane, _) = self.0.entry(lane).or_insert_with(|| {
            let lane = Arc::new(Lane { latest: Mutex::new(None::<Job<P>>), wake_up: Notify::new() });
            let (jobs, processor) = (lane.clone(), processor.clone());
            let (stream, lease) = (context.stream.id().clone(), context.fence.lease.clone());
            let running = async move {
                loop {
                    jobs.wake_up.notified().await;
                    lease.held().await;
                    let Some(job) = jobs.latest.lock().take() else { continue };
                    let _cosmetic =
                        AssertUnwindSafe(job(processor.clone(), stream.clone())).catch_unwind().await;
                }
            };
            (lane, context.host().spawn(running))
        });
        *lane.latest.lock() = Some(job);
        lane.wake_up.notify_one();
    }
}
