//! The processor for schedules' streams. It keeps one durable timer for each schedule, and runs one firing at a time.

use std::time::Duration;

use everturn_scheduler_contract::limits;
use everturn_scheduler_contract::{
    Timetable, Timing,
    schedule::{self, Fired, Firing},
};
use everturn_sdk::{
    Attempt, Backoff, Failure, Performs, Plan, Processor, Recovery, Streams, Terms, is_suspended,
};

pub(crate) struct Clock;

impl Processor for Clock {
    const NAME: &'static str = "clock";
    const STREAMS: Streams = Streams::Kind(schedule::KIND);
    /// A stream leaves memory quickly, because most schedules are idle nearly all the time and there may be very many.
    const LINGER: Duration = Duration::from_secs(2);

    type State = Timetable;
    type Emits = Firing;
    type Performs = (Firing,);

    fn reconcile(&self, state: &Timetable, plan: &mut Plan<Self>) {
        if !state.open.is_empty() {
            // Firings run one at a time, because each must know what work the previous one began.
            let may_run = usize::from(!is_suspended(plan));
            return state.open.keys().skip(may_run).for_each(|firing| plan.hold(*firing));
        }
        if let Some((current, at)) = state.current.as_ref().zip(state.next_at())
            && plan.is_due(at)
            && !is_suspended(plan)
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
            // A firing is retried only when it meets a limit, and each retry is recorded, even in a full storage's reserve.
            backoff: Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(10 * 60) },
            ..Terms::default()
        }
    }

    async fn perform(&self, attempt: &Attempt<Self, Firing>) -> Result<Fired, Failure> {
        crate::deliver::fire(attempt).await
    }
}
