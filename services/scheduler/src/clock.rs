//! The processor of schedules' streams: one durable timer each, and one firing at a time.

use std::time::Duration;

use everturn_base::limits;
use everturn_contracts::schedule::{self, Fired, Firing};
use everturn_processor::{Attempt, Backoff, Failure, Performs, Plan, Processor, Recovery, Streams, Terms};
use everturn_schedules::{Timetable, Timing};

pub(crate) struct Clock;

impl Processor for Clock {
    const NAME: &'static str = "clock";
    const STREAMS: Streams = Streams::Kind(schedule::KIND);
    /// Most schedules wait for far longer than they work, and there may be very many.
    const LINGER: Duration = Duration::from_secs(2);

    type State = Timetable;
    type Emits = Firing;
    type Performs = (Firing,);

    fn reconcile(&self, state: &Timetable, plan: &mut Plan<Self>) {
        if !state.open.is_empty() {
            // Each must know what the one before it began.
            return state.open.keys().skip(1).for_each(|firing| plan.hold(*firing));
        }
        if let Some((current, at)) = state.current.as_ref().zip(state.next_at())
            && plan.is_due(at)
            && let Ok(timing) = Timing::of(&current.schedule)
        {
            plan.start(Firing { due: Some(timing.due(at, plan.now())) });
        }
    }
}

impl Performs<Firing> for Clock {
    fn terms(&self, _: &Firing) -> Terms {
        Terms {
            expires_in: limits::FIRING_WAIT,
            recovery: Recovery::Repeat,
            // Only a full storage makes it try again, and each try is recorded in the reserve.
            backoff: Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(10 * 60) },
            ..Terms::default()
        }
    }

    async fn perform(&self, attempt: &Attempt<Self, Firing>) -> Result<Fired, Failure> {
        crate::deliver::fire(attempt).await
    }
}
