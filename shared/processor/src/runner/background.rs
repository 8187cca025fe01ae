//! The background lane: for each type of job, one runs and the latest waits.

use std::{any::TypeId, collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use everturn_base::Task;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Seat;
use crate::{Processor, effects::Job};

pub(super) struct Lanes<P>(BTreeMap<TypeId, (Arc<Lane<P>>, Task)>);

struct Lane<P> {
    latest: Mutex<Option<Job<P>>>,
    bell: Notify,
}

impl<P> Default for Lanes<P> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<P: Processor> Lanes<P> {
    pub fn submit(&mut self, lane: TypeId, job: Job<P>, processor: &Arc<P>, seat: &Seat) {
        let (lane, _) = self.0.entry(lane).or_insert_with(|| {
            let lane = Arc::new(Lane { latest: Mutex::new(None::<Job<P>>), bell: Notify::new() });
            let (jobs, processor) = (lane.clone(), processor.clone());
            let (stream, lease) = (seat.stream.id().clone(), seat.fence.lease.clone());
            let running = async move {
                loop {
                    jobs.bell.notified().await;
                    lease.held().await;
                    let Some(job) = jobs.latest.lock().take() else { continue };
                    let _cosmetic =
                        AssertUnwindSafe(job(processor.clone(), stream.clone())).catch_unwind().await;
                }
            };
            (lane, seat.host().spawn(running))
        });
        *lane.latest.lock() = Some(job);
        lane.bell.notify_one();
    }
}
