//! Holds the offers of a partition's streams, which outlast their actors.

use everturn_base::Timestamp;
use everturn_fleet::Waiting;

use crate::{
    Processor,
    offer::AnyOffer,
    runner::{ActorContext, actor::Owed},
};

impl Owed {
    /// Marks the stream's `due` entry, so that the next owner wakes the stream and makes its offers too.
    pub(in crate::runner) fn wait_for_taker(&mut self) {
        self.timer = Some((self.timer.map_or(Timestamp::NEVER, |(time, _)| time), Waiting::Taker));
    }
}

impl ActorContext {
    /// Withdraws the stream's offers that are no longer wanted, and makes those that are new.
    pub(in crate::runner) fn align_offers<P: Processor>(
        &mut self,
        wanted: Vec<Box<dyn AnyOffer<P>>>,
        processor: &P,
    ) {
        if wanted.is_empty() && !self.has_offers {
            return;
        }
        let key = (self.processor, self.stream.id().clone());
        let taken =
            self.table.state.lock().partitions.get_mut(&self.partition).and_then(|it| it.offers.remove(&key));
        self.has_offers = false;
        // The processor's own code runs here, so the lock is not held.
        let mut made = taken.unwrap_or_default();
        made.retain(|made| wanted.iter().any(|offer| offer.equals(made)));
        for offer in wanted {
            if !made.iter().any(|made| offer.equals(made)) {
                made.push(offer.make(processor, &key.1));
            }
        }
        let mut state = self.table.state.lock();
        if let Some(partition) = state.partitions.get_mut(&self.partition)
            && partition.fence.epoch == self.fence.epoch
            && !made.is_empty()
        {
            partition.offers.insert(key, made);
            self.has_offers = true;
        }
    }
}
