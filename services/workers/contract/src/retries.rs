//! Remembers what failed turns have done, so that their retries do not do it again.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::{board::Doubt, limits};

/// A dangerous call that has happened, or may have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Effect {
    pub call: Doubt,
    /// The offset of the event that holds its result. It has none while it is uncertain.
    pub result: Option<u64>,
}

/// A run's effects, by the offsets of their calls.
pub(crate) type Effects = BTreeMap<u64, Effect>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailedRuns {
    /// Each has its turns and its effects, and the oldest comes first.
    runs: VecDeque<(Vec<u64>, Effects)>,
    /// The effects of the turns up to this one may have been forgotten.
    forgotten_through: u64,
}

impl FailedRuns {
    pub fn add(&mut self, turns: Vec<u64>, effects: Effects) {
        if effects.is_empty() {
            return;
        }
        self.runs.push_back((turns, effects));
        while self.runs.iter().map(|(_, effects)| effects.len()).sum::<usize>() > limits::TURN_STEPS
            && let Some((turns, _)) = self.runs.pop_front()
        {
            self.forgotten_through = turns.into_iter().fold(self.forgotten_through, u64::max);
        }
    }

    /// Returns the effects of some failed turns, or `None` if they are no longer known.
    pub fn effects_of(&self, retried: &[u64]) -> Option<Effects> {
        let runs = self.runs.iter().filter(|(turns, _)| turns.iter().any(|turn| retried.contains(turn)));
        let is_known = retried.iter().all(|turn| *turn > self.forgotten_through);
        is_known.then(|| runs.flat_map(|(_, effects)| effects.clone()).collect())
    }

    pub fn effects_mut(&mut self) -> impl Iterator<Item = &mut Effects> {
        self.runs.iter_mut().map(|(_, effects)| effects)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_whose_effects_were_pushed_out_is_not_taken_for_one_that_had_none() {
        let effect = Effect { call: Doubt { name: "pay".to_owned(), digest: None }, result: None };
        let effects = |count: usize| Effects::from_iter((0..count as u64).map(|call| (call, effect.clone())));
        let mut failed = FailedRuns::default();
        failed.add(vec![2, 3], effects(1));
        assert_eq!(failed.effects_of(&[3]), Some(effects(1)));

        failed.add(vec![9], effects(limits::TURN_STEPS));
        assert_eq!((failed.effects_of(&[3]), failed.effects_of(&[5])), (None, Some(effects(0))));
    }
}
