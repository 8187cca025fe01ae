//! What a turn's open calls are waiting for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Wait;
use crate::{
    account,
    calls::{CallEvent, Origin},
    question::Question,
    task,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct CallWaits {
    /// The open calls, each with the approvals that it waits for.
    approvals: BTreeMap<u64, Vec<String>>,
    /// Those of the open calls that are guards'.
    guards: BTreeSet<u64>,
    accounts: BTreeMap<u64, Vec<account::Request>>,
    pub questions: BTreeMap<u64, Question>,
    /// The workers that the turn's run, or some of its calls, wait for.
    pub unclaimed: BTreeMap<u64, Vec<Wait>>,
}

impl CallWaits {
    pub fn has_call(&self, call: u64) -> bool {
        self.approvals.contains_key(&call)
    }

    /// Folds the event at `offset` for the turn `turn`.
    pub fn follow_call(&mut self, turn: u64, offset: u64, event: &CallEvent) {
        let call = event.call(offset);
        match event {
            CallEvent::Requested(request) if request.turns.contains(&turn) => {
                self.approvals.insert(call, Vec::new());
                if matches!(request.origin, Origin::Guard { .. }) {
                    self.guards.insert(call);
                }
            }
            CallEvent::Asked(asked) if let Some(ids) = self.approvals.get_mut(&call) => {
                ids.push(asked.id.clone())
            }
            CallEvent::Decided(_) if let Some(ids) = self.approvals.get_mut(&call) => ids.clear(),
            CallEvent::AccountNeeded(needed) if self.has_call(call) => {
                self.accounts.insert(call, vec![needed.request.clone().for_readers()]);
            }
            CallEvent::AccountConnected(_) => {
                self.accounts.remove(&call);
            }
            CallEvent::QuestionAsked(asked) if asked.turns.contains(&turn) => {
                self.questions.insert(call, asked.shown(offset));
            }
            CallEvent::QuestionClosed(_) => {
                self.questions.remove(&call);
            }
            CallEvent::Settled(_) => {
                self.approvals.remove(&call);
                self.guards.remove(&call);
                self.unclaimed.remove(&call);
                self.accounts.remove(&call);
                self.questions.remove(&call);
            }
            _ => {}
        }
    }

    pub fn follow_task(&mut self, task: &task::Waiting) {
        self.approvals.insert(task.call, task.approvals.clone());
        self.accounts.insert(task.call, task.accounts.clone());
        let workers = task.workers.iter().map(|name| Wait::Worker { name: name.clone(), error: None });
        self.unclaimed.insert(task.call, workers.collect());
    }

    pub fn for_people(&self) -> impl Iterator<Item = Wait> {
        let approvals = self.approvals.iter().flat_map(|(call, ids)| {
            let is_review = self.guards.contains(call);
            ids.iter()
                .cloned()
                .map(move |id| if is_review { Wait::Review { id } } else { Wait::Approval { id } })
        });
        let accounts = self.accounts.values().flatten().cloned().map(Wait::Account);
        let mut questions: Vec<_> = self.questions.values().cloned().collect();
        questions.sort_by_key(|question| question.id.parse::<u64>().ok());
        approvals.chain(questions.into_iter().map(Wait::Question)).chain(accounts)
    }
}
