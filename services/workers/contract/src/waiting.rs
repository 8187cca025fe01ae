//! Decides whether a turn whose steps wait keeps its worker, or is parked.

use std::ops::ControlFlow::{self, Break, Continue};

use everturn_base::{Invalid, Timestamp};
use everturn_contracts::{
    calls::Gate,
    conversation::{PauseReason, TurnsPaused},
    work::{Release, StepKind},
};
use everturn_descriptor::{api::Result, suspension::is_suspended};

use crate::{
    Holder,
    closing::lost,
    commit::Draft,
    limits,
    protocol::{WaitStatus, Waited, Waiting},
};

impl Holder {
    /// Waits until one of some steps can go on, or parks the turn.
    pub async fn wait(&self, waiting: &Waiting) -> Result<Waited> {
        if waiting.keys.is_empty() || waiting.keys.len() > limits::TURN_STEPS {
            return Err(Invalid::new("keys", format!("must have 1 to {} items", limits::TURN_STEPS)).into());
        }
        let (journal, host) = (self.stream.journal(), self.stream.journal().host());
        let give_up_at = host.now() + if waiting.may_park { limits::SHORT_WAIT } else { limits::LONG_WAIT };
        let is_suspended = is_suspended(journal, self.id.stream.project()).await?;
        loop {
            let seen = self.stream.head().await?.offset;
            let look = |draft: &mut Draft| self.look(draft, waiting, is_suspended, give_up_at);
            let next_look = match self.decide(look).await? {
                Break(waited) => return Ok(waited),
                Continue(time) => time,
            };
            tokio::select! {
                biased;
                () = self.stream.wait_past(seen) => {}
                () = host.sleep_until(next_look) => {}
            }
        }
    }

    /// Answers a wait, or returns the time at which to look again.
    fn look(
        &self,
        draft: &mut Draft,
        Waiting { keys, may_park }: &Waiting,
        is_suspended: bool,
        give_up_at: Timestamp,
    ) -> Result<ControlFlow<Waited, Timestamp>> {
        let (board, now) = (draft.board.clone(), draft.now);
        let (work, run) = board.run_held_by(&self.id)?;
        // A step that has no record was held back by a pause or a suspension.
        let is_held_back = board.is_paused || is_suspended;
        let may_go_on = |key: &&String| {
            run.is_cancelled || run.step(key).map_or(!is_held_back, |(_, step)| board.may_go_on(step, now))
        };
        let ready = Vec::from_iter(keys.iter().filter(may_go_on).cloned());
        if !ready.is_empty() {
            return Ok(Break(Waited { status: WaitStatus::Ready, keys: ready }));
        }
        let steps = Vec::from_iter(keys.iter().filter_map(|key| run.step(key)));
        let timer = steps.iter().filter_map(|(_, step)| step.until).min().filter(|time| *time <= give_up_at);
        let is_call_under_way = steps.iter().any(|(_, step)| {
            let call = step.call.and_then(|call| board.calls.open.get(&call));
            let is_everturns = matches!(step.kind, StepKind::Call | StepKind::Agent);
            call.map_or(is_everturns, |it| {
                it.gate == Gate::Guarded || (is_everturns && it.gate == Gate::Open)
            })
        });
        let lease = board.work.get(&work).and_then(|work| work.lease.as_ref());
        let is_busy = run.open_model_steps().next().is_some()
            || lease.is_some_and(|lease| board.running_under(lease).next().is_some());
        let may_park = *may_park && !is_busy;
        if now < give_up_at && (!may_park || timer.is_some() || is_call_under_way) {
            return Ok(Continue(timer.unwrap_or(give_up_at)));
        }
        if !may_park {
            return Ok(Break(Waited { status: WaitStatus::Pending, keys: Vec::new() }));
        }
        let is_all_recorded = steps.len() == keys.len();
        let steps = steps.iter().filter(|_| is_all_recorded).map(|(offset, _)| *offset).collect();
        draft.add_all(board.release(work, Release::Parked { steps }, &lost()))?;
        if board.is_paused {
            draft.add(&TurnsPaused { turns: run.turns.clone(), reason: PauseReason::Paused })?;
        }
        Ok(Break(Waited { status: WaitStatus::Parked, keys: Vec::new() }))
    }
}
