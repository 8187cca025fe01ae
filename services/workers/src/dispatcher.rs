//! The processor, which says from a conversation's board what is on offer, what is watched and what is owed.

use everturn_contracts::{
    calls::{CallEvent, ToolCall},
    conversation,
    work::{Released, RunEnded, Unclaimed},
};
use everturn_sdk::{
    Failure, Keeper, Keeps, Offers, Plan, Processor, Settled, StreamId, Streams, events, is_suspended,
};
use everturn_workers_contract::{
    Board, BoardEvent, HeldLease, LeaseId, Offer, Written,
    dispatch::{Offered, Work},
    is_to_worker, limits, upkeep,
};

use crate::exchange::{Exchange, Held, Need, OfferGuard};

pub struct Dispatcher(pub Exchange);

events! {
    pub enum Emitted {
        Unclaimed(Unclaimed),
        Released(Released),
        Settled(Settled<ToolCall>),
        RunEnded(RunEnded),
    }
}

/// The job that closes a cancelled turn's live model steps, which have these offsets.
#[derive(PartialEq)]
struct CloseSteps(Vec<u64>);

impl Processor for Dispatcher {
    const NAME: &'static str = "dispatcher";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);
    const ADDRESSED_ONLY: bool = true;

    type State = Board;
    type Emits = Emitted;
    type Performs = ();

    fn wakes_for(&self, event: &BoardEvent) -> bool {
        match event {
            BoardEvent::Call(CallEvent::Requested(call)) => is_to_worker(call),
            BoardEvent::Call(CallEvent::Started(_) | CallEvent::Progressed(_))
            | BoardEvent::Message(_)
            | BoardEvent::Joined(_)
            | BoardEvent::Paused(_)
            | BoardEvent::Spent(_)
            | BoardEvent::TaskFinished(_)
            | BoardEvent::Forked(_) => false,
            // A parked turn has no `due` entry, and any of these may end its wait.
            _ => true,
        }
    }

    fn reconcile(&self, board: &Board, plan: &mut Plan<Self>) {
        for held in board.leases() {
            plan.keep(held);
        }
        let steps = board.cancelled_live_steps();
        if !steps.is_empty() {
            plan.keep(CloseSteps(steps));
        }
        for time in board.due_times() {
            let _seen_in_the_offers_and_the_tidying = plan.is_due(time);
        }
        let owed = board.tidy(plan.now());
        let is_tidy = owed.is_empty();
        for written in owed {
            match written {
                Written::Released(released) => plan.emit(released),
                Written::Settled(settled) => {
                    plan.settle::<ToolCall>(settled.request, settled.attempt, settled.outcome)
                }
                Written::RunEnded(ended) => plan.emit(ended),
            }
        }
        let mut offers = board.offers(plan.now());
        offers.retain(|offer| !plan.is_imported(offer.work));
        if offers.is_empty() || is_suspended(plan) {
            return;
        }
        for offer in offers {
            if is_tidy && !offer.is_noted && plan.is_due(offer.since + limits::UNCLAIMED_AFTER) {
                plan.emit(Unclaimed { work: offer.work, name: offer.name.clone() });
            }
            // Noting it must not make it another offer, which a second worker would be sent too.
            plan.offer(Offer { is_noted: false, ..offer });
        }
    }
}

impl Offers<Offer> for Dispatcher {
    type Guard = OfferGuard;

    fn offer(&self, stream: &StreamId, offer: &Offer) -> OfferGuard {
        let Offer { work, kind, name, preferred_build, refused_builds, since, .. } = offer.clone();
        let offered = Offered { work: Work { stream: stream.clone(), offset: work }, since };
        self.0.offer(Need { kind, name, preferred_build, refused_builds }, offered)
    }
}

/// The runner drops a job while the broker is away, and when its stream moves. So only time in which a claim could
/// have been heard counts against a lease.
impl Keeps<HeldLease> for Dispatcher {
    async fn keep(&self, keeper: &Keeper<Self>, held: &HeldLease) -> Result<(), Failure> {
        let (stream, HeldLease { lease, name, is_cancelled, .. }) = (keeper.stream(), held.clone());
        let id = LeaseId::new(stream.id(), &lease);
        let watched = Held { nonce: lease.nonce, worker: lease.worker, name, is_cancelled };
        self.0.until_lapsed(stream.id().project(), &watched).await;
        let lapsed = upkeep::lapse(stream.raw(), &id).await;
        lapsed.map_err(|problem| Failure::transient("not_lapsed", format!("{problem:?}")))
    }
}

impl Keeps<CloseSteps> for Dispatcher {
    async fn keep(&self, keeper: &Keeper<Self>, _: &CloseSteps) -> Result<(), Failure> {
        let closed = upkeep::close_cancelled_steps(keeper.stream().raw()).await;
        closed.map_err(|problem| Failure::transient("not_closed", format!("{problem:?}")))
    }
}
